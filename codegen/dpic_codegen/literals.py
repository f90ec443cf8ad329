"""Numbers that a language reads back exactly, and users' text that stays text."""

import math
import re
from decimal import Decimal

from dpic.base.errors import DpicError
from dpic.base.floats import shortest
from dpic.base.signature import ActionValue
from dpic_codegen.syntax import Syntax

# Harmless alone, but "??/" is a backslash to C, and "</script>" or "<!--" breaks a web page's script.
_ACTIVE = re.compile(r"[^ -~]|\\|(?<=\?)\?|<(?=[/!])")


def number(syntax: Syntax, value: float, kind: str, variant: str = "") -> str:
    """A value of the kind "float" or "double"."""
    if math.isinf(value):
        return "-" * (value < 0) + syntax("infinity", kind)
    if kind == "float" and syntax["typed"]:
        return syntax("float", variant, digits=shortest(value, "float32"))
    return syntax("double", digits=_DECIMALS[syntax["decimals"]](syntax, value + 0.0))


def _exact(syntax: Syntax, value: float) -> str:
    return repr(value)


def _close(syntax: Syntax, value: float) -> str:
    """For a parser that may misround a decimal that lies nearly halfway between two doubles."""
    error = abs(Decimal(repr(value)) - Decimal(value))
    return repr(value) if error < Decimal(math.ulp(math.nextafter(value, 0))) * 4 / 10 else f"{value:.16e}"


def _short(syntax: Syntax, value: float) -> str:
    """For a parser that scales the digits by a power of ten, which is exact only if both are doubles."""
    text = repr(value)
    _, digits, exponent = Decimal(text).as_tuple()
    if len(digits) <= 15 and abs(int(exponent)) <= 22 and sum(map(str.isdigit, text)) <= 18:
        return text
    top, bottom = value.as_integer_ratio()
    zeros = (top & -top).bit_length() - 1
    return syntax("scaled", integer=top >> zeros, exponent=zeros + 1 - bottom.bit_length())


_DECIMALS = {"exact": _exact, "close": _close, "short": _short}


def comment(syntax: Syntax, text: str) -> str:
    """A comment in ASCII that ends where its line does, whatever the text."""
    return syntax("comment", text=_ACTIVE.sub(lambda match: f"(U+{ord(match[0]):04X})", text)).rstrip()


def string(syntax: Syntax, text: str) -> str:
    """A string literal in ASCII, which means the same in whatever encoding the file is read."""

    def escaped(match: re.Match[str]) -> str:
        character, code = match[0], ord(match[0])
        escape: str = syntax["escape"]
        if character in '\\"':
            return "\\" + character
        if syntax["escapes_bytes"]:
            return "".join(escape % byte for byte in character.encode())
        if code <= 0xFFFF:
            return escape % code
        high, low = divmod(code - 0x10000, 0x400)
        pair = escape % (0xD800 + high) + escape % (0xDC00 + low)
        return syntax("wide_escape", digits=f"{code:06x}", surrogates=pair)

    return '"' + re.sub(f'"|{_ACTIVE.pattern}', escaped, text) + '"'


def action_value(syntax: Syntax, value: ActionValue) -> str:
    if isinstance(value, str):
        return string(syntax, value)
    if isinstance(value, bool):
        return syntax("true" if value else "false")
    if isinstance(value, float):
        return number(syntax, value, "double")
    if 0 < syntax["integer_bits"] < abs(value).bit_length():
        raise DpicError(f"this target's numbers cannot hold the action {value}; make the labels text")
    return str(value)

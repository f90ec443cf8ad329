"""Numbers that a language reads back exactly, and users' text that stays text."""

import math
import re
from decimal import Decimal

from dpic.policy.actions import ActionValue
from dpic.policy.errors import DpicError
from dpic.policy.floats import shortest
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
    """A comment that ends where its line does, whatever the text."""

    def shown(match: re.Match[str]) -> str:
        return match[0] if _is_letter(match[0]) else f"(U+{ord(match[0]):04X})"

    return syntax("comment", text=_ACTIVE.sub(shown, text)).rstrip()


def string(syntax: Syntax, text: str) -> str:
    def escaped(match: re.Match[str]) -> str:
        character = match[0]
        if character == "\\":
            return "\\\\"
        if syntax["escapes_bytes"]:
            return "".join(syntax["escape"] % byte for byte in character.encode())
        is_plain = _is_letter(character) or character > "\uffff"
        return character if is_plain else syntax["escape"] % ord(character)

    return '"' + _ACTIVE.sub(escaped, text).replace('"', '\\"') + '"'


def _is_letter(character: str) -> bool:
    return not character.isascii() and character.isprintable()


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

"""Rule text's lines, lists, names and numbers."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import TracebackType
from typing import cast

from dpic.base.errors import DpicError, suggestion
from dpic.policy.wording import STATEMENTS, word

VERSION = 3

JUMP = "go to part"
HEADINGS = (
    "format",
    "precision",
    "weights",
    "inputs",
    "whole",
    "category",
    "action",
    "output",
    "scores",
    "outputs",
    "start",
    "divide",
)
_WITH_COLON = (*HEADINGS, "feature", "tree", "part", "rule", "leaf")

# An open quote runs to the end of its line, so that no part of a line is scanned twice.
QUOTED = r"""'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?"""
_MARKS = re.compile(rf"{QUOTED}|[-+<>!=]?=|[][(),;:#@]")
_KEYWORD = re.compile(r"(else\s+if|go\s*to\s+part|[a-z]+)(?=[\s:(]|$)(?!\s*[-+]?=)", re.IGNORECASE)
_TYPOGRAPHY = {"≤": "<=", "≥": ">=", "≠": "!=", "−": "-", "×": "*", "\xa0": " ", "&&": " and ", "||": " or "}
_TYPOGRAPHY |= {"“": '"', "”": '"', "‘": "'", "’": "'"}
_TYPESET = re.compile(rf"{QUOTED}|{'|'.join(map(re.escape, _TYPOGRAPHY))}")
_ENCLOSING = re.compile(r"""['"()[\]]""")
# Nearly every line of a large file: a test, an `else`, a leaf or its statistics, just as dpic writes them.
_AS_WRITTEN = re.compile(
    r"( *+)(?:(if|elif) (-?\w[\w\[\] <=>*.+-]*\w):|(else):|(\w+ \+?= [\w =.,+-]+  @\d+)  #.*"
    r"|leaf (\d+): (\w[\w .,+-]*\w))",
    re.ASCII,
)


class LineError(DpicError):
    """A mistake whose message names its line."""


@dataclass(slots=True)
class Line:
    """`keyword text`, or for a heading `keyword name: text`. An error raised `with` a line names it."""

    number: int
    indent: int
    keyword: str
    text: str
    name: str = ""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        if isinstance(error, DpicError) and not isinstance(error, LineError):
            raise self.error(str(error)) from error

    def error(self, message: str) -> LineError:
        return LineError(f"line {self.number}: {message}")


def lines_of(text: str) -> Iterator[Line]:
    """The statements and headings. What follows the colon of an `if` or `else` is a statement of its own."""
    for number, raw in enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1):
        if not (match := _AS_WRITTEN.fullmatch(raw)):
            yield from _as_typed(number, raw)
            continue
        margin, branch, test, otherwise, actions, tag, statistics = match.groups("")
        keyword = "leaf" if tag else branch or otherwise
        yield Line(number, len(margin), keyword, test or actions or statistics, tag)


def _as_typed(number: int, raw: str) -> Iterator[Line]:
    raw = _TYPESET.sub(lambda match: _TYPOGRAPHY.get(match[0], match[0]), raw)
    indent = len(raw[: len(raw) - len(raw.lstrip())].expandtabs(4))
    pieces = split(split(raw, "#")[0].strip().rstrip(";"), ":")
    for place, piece in enumerate(pieces):
        match = _KEYWORD.match(piece)
        keyword = "".join(match[0].lower().split()) if match else ""
        keyword = {"elseif": "elif", "gotopart": JUMP}.get(keyword, keyword)
        rest = piece[match.end() :].strip() if match else piece
        if keyword in _WITH_COLON and place == 0 and len(pieces) > 1:
            yield Line(number, indent, keyword, ":".join(pieces[1:]), rest)
            return
        if keyword in STATEMENTS or keyword == JUMP:
            yield Line(number, indent, keyword, rest)
        elif piece:
            yield Line(number, indent, "", piece)


def split(text: str, *marks: str) -> list[str]:
    """The stripped pieces between marks that stand outside quotes and brackets."""
    if marks != ("=",) and not _ENCLOSING.search(text):  # "=" is also a part of "+="
        for mark in marks[1:]:
            text = text.replace(mark, marks[0])
        return list(map(str.strip, text.split(marks[0])))
    pieces, start, depth = [], 0, 0
    for match in _MARKS.finditer(text):
        depth += (match[0] in "([") - (match[0] in ")]")
        if match[0] in marks and (depth <= 0 or match[0] == "#"):
            pieces.append(text[start : match.start()].strip())
            start = match.end()
    return [*pieces, text[start:].strip()]


def items(text: str) -> list[str]:
    return [item for item in split(text, ",", ";") if item]


def unquoted(text: str) -> str:
    if not text.startswith(("'", '"')):
        return text
    if not isinstance(name := literal(text), str):
        raise DpicError(f"{text[:40]} is not one name in quotes")
    return name


def literal(text: str) -> int | float | str | None:
    """The number, truth value or quoted text that this is, if it is one."""
    if not re.fullmatch(rf"{QUOTED}|True|False|[-+]?[\d.]+([eE][-+]?\d+)?", text):
        return None
    try:
        return cast("int | float | str | None", ast.literal_eval(text))
    except (SyntaxError, ValueError):
        return None


def number(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if math.isnan(value):
        raise DpicError(f"{text[:40]!r} is not a number")
    return value


class Choices:
    """Finds a name's place in a list: as it is spelled, else by an alias, else in any letter case."""

    def __init__(self, what: str, names: Sequence[str], aliases: Sequence[str] = ()) -> None:
        self.what, self.names = what, names
        self.places = {name: place for known in (aliases, names) for place, name in enumerate(known)}

    def __getitem__(self, text: str) -> int:
        name = unquoted(text)
        if name in self.places:
            return self.places[name]
        alike = {place for known, place in self.places.items() if known.casefold() == name.casefold()}
        if len(alike) != 1:
            hint = suggestion(name, self.names) or f"; there are {', '.join(map(word, self.names[:12]))}"
            raise DpicError(f"there is no {self.what} {name[:40]!r}{hint}")
        return alike.pop()

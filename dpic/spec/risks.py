"""The `[[risk]]` tables: how seldom an episode may fail."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from dpic.base.errors import DpicError
from dpic.spec.rules import RuleFile, Table, check_keys, place

DEFAULT_CONFIDENCE = 0.99
MAX_RISKS = 100
MAX_VARIED = 64

Ranges = Mapping[str, tuple[float, float]]


@dataclass(frozen=True)
class Risk:
    """At most the share `at_most` of episodes has a step after which `fails` holds.

    Each episode draws the environment's keyword arguments in `vary` uniformly from their ranges. `where` is
    its place in its file, for messages.
    """

    name: str
    fails: str
    at_most: float
    confidence: float
    vary: Ranges
    line: int | None
    where: str


def read_risks(file: RuleFile) -> tuple[Risk, ...]:
    """A file's risks. Their conditions stay text until there is an environment to give the names."""
    if len(file.risks) > MAX_RISKS:
        raise DpicError(f"{file.path}: a file may have {MAX_RISKS} risks")
    risks: dict[str, Risk] = {}
    for number, table in enumerate(file.risks):
        line, name = file.lines.get(("risk", number)), table.get("name", f"risk {number + 1}")
        where = file.path + (f":{line}" if line else "") + f", risk {str(name)[:100]!r}"
        with place(where):
            risk = _risk(table, name, line, where)
            if risks.setdefault(name, risk) is not risk:
                raise DpicError("two risks have this name")
    return tuple(risks.values())


def _risk(table: Table, name: str, line: int | None, where: str) -> Risk:
    check_keys(table, ("name", "fails", "at_most", "confidence", "vary"))
    for key in ("fails", "at_most"):
        if key not in table:
            raise DpicError(f"it has no {key!r}")
    for key, text in (("name", name), ("fails", table["fails"])):
        if not isinstance(text, str):
            raise DpicError(f"{key!r} must be text in quotes")
    at_most, confidence = table["at_most"], table.get("confidence", DEFAULT_CONFIDENCE)
    if _is_number(at_most) and at_most == 0:
        raise DpicError("no number of episodes shows a rate of 0; give a small share, or prove a [[claim]]")
    if not (_is_number(at_most) and 1e-300 < at_most < 1):
        raise DpicError("'at_most' must be a share of episodes between 0 and 1, such as 0.05")
    if not (_is_number(confidence) and 0.5 < confidence < 1):
        raise DpicError("'confidence' must lie between 0.5 and 1, such as 0.99")
    return Risk(name, table["fails"], at_most, confidence, _ranges(table.get("vary", {})), line, where)


def _ranges(table: object) -> Ranges:
    if not isinstance(table, Mapping) or len(table) > MAX_VARIED:
        raise DpicError(f"'vary' takes up to {MAX_VARIED} ranges, each written vary.NAME = [low, high]")
    for name, ends in table.items():
        with place(f"vary.{name}"):
            if not (isinstance(ends, list | tuple) and len(ends) == 2 and all(map(_is_number, ends))):
                raise DpicError("this must be a range of finite numbers, written [low, high]")
            if ends[0] > ends[1]:
                raise DpicError("the range is empty; write its lower end first")
    return {name: (float(low), float(high)) for name, (low, high) in table.items()}


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < math.ldexp(1, 1000)

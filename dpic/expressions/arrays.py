"""Expressions on many observations at once. `rows` has an observation a row, in the inputs' precision."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpic.expressions import expression as ex

Rows = NDArray[np.floating]


def value_of(value: ex.Value, rows: Rows, decisions: NDArray[Any] | None = None) -> NDArray[np.float64]:
    """A value for each row."""
    with np.errstate(all="ignore"):
        return _value_of(value, rows, decisions)


def _value_of(value: ex.Value, rows: Rows, decisions: NDArray[Any] | None) -> NDArray[np.float64]:
    def inner(part: ex.Value) -> NDArray[np.float64]:
        return _value_of(part, rows, decisions)

    match value:
        case ex.Input(index):
            return rows[:, index].astype(np.float64)
        case ex.Number(number):
            return np.full(len(rows), number)
        case ex.Action(index, table):
            assert decisions is not None
            chosen = decisions[:, index]
            return np.asarray(chosen if table is None else np.take(table, chosen), dtype=np.float64)
        case ex.Abs(part):
            return np.abs(inner(part))
        case ex.Quotient(part, divisor):
            return inner(part) / divisor
        case ex.Sum(weights, parts):
            return reduce(np.add, map(np.multiply, weights, map(inner, parts)))
        case ex.Feature(_, part):
            return inner(part)
        case ex.Product(left, right):
            return inner(left) * inner(right)
        case ex.Ratio(left, right):
            return inner(left) / inner(right)
        case ex.Power(part, exponent):
            return reduce(np.multiply, [inner(part)] * exponent)
        case ex.Sqrt(part):
            return np.sqrt(inner(part))
        case ex.Conditional(test, then, otherwise):
            # Each row takes one branch only, since nested conditionals may be a whole tree.
            passes, values = holds(test, rows, decisions), np.empty(len(rows))
            for part, here in ((then, passes), (otherwise, ~passes)):
                if here.any():
                    values[here] = _value_of(part, rows[here], None if decisions is None else decisions[here])
            return values
    beats = np.less if isinstance(value, ex.Min) else np.greater
    return reduce(lambda best, part: np.where(beats(part, best), part, best), map(inner, value.parts))


def holds(condition: ex.Condition, rows: Rows, decisions: NDArray[Any] | None = None) -> NDArray[np.bool_]:
    """Whether a condition holds, for each row."""
    match condition:
        case ex.Compare(name, left, right):
            return np.asarray(
                ex.COMPARISONS[name](value_of(left, rows, decisions), value_of(right, rows, decisions))
            )
        case ex.Among(value, values):
            return np.isin(value_of(value, rows, decisions), values)
        case ex.IsNan(value):
            return np.isnan(value_of(value, rows, decisions))
        case ex.Not(part):
            return ~holds(part, rows, decisions)
    every = isinstance(condition, ex.AllOf)
    parts = (holds(part, rows, decisions) for part in condition.parts)
    return reduce(np.logical_and if every else np.logical_or, parts, np.full(len(rows), every))

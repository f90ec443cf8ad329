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
            return np.abs(value_of(part, rows, decisions))
        case ex.Quotient(part, divisor):
            with np.errstate(all="ignore"):
                return value_of(part, rows, decisions) / divisor
    parts = (value_of(part, rows, decisions) for part in value.parts)
    with np.errstate(all="ignore"):
        if isinstance(value, ex.Sum):
            return reduce(np.add, map(np.multiply, value.weights, parts))
        beats = np.less if isinstance(value, ex.Min) else np.greater
        return reduce(lambda best, part: np.where(beats(part, best), part, best), parts)


def holds(condition: ex.Condition, rows: Rows, decisions: NDArray[Any] | None = None) -> NDArray[np.bool_]:
    """Whether a condition holds, for each row."""
    match condition:
        case ex.Compare(name, left, right):
            return np.asarray(
                ex.COMPARISONS[name](value_of(left, rows, decisions), value_of(right, rows, decisions))
            )
        case ex.IsNan(value):
            return np.isnan(value_of(value, rows, decisions))
        case ex.Not(part):
            return ~holds(part, rows, decisions)
    every = isinstance(condition, ex.AllOf)
    parts = (holds(part, rows, decisions) for part in condition.parts)
    return reduce(np.logical_and if every else np.logical_or, parts, np.full(len(rows), every))

"""Interval arithmetic (Moore, 1966): bounds on values over one box or over arrays of boxes.

Rounding never reverses an order, so doing a sum's own double operations on the ends of its parts bounds it
with no error term. The bounds are reached if no input is read twice.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy import inf

from dpic.base.floats import Precision
from dpic.base.spans import Span
from dpic.expressions import expression as ex

Bounds = Sequence[Any]
"""Begins with the least number, the greatest, and whether NaN is possible. With no number: inf, -inf."""

Lookup = Callable[[ex.Input | ex.Action], Bounds]
Atom = ex.Compare | ex.IsNan

_PIECES = 64


def outcomes(atom: Atom, lookup: Lookup) -> tuple[Any, Any]:
    """Whether the atom may be true, and whether it may be false. A no is certain."""
    with np.errstate(all="ignore"):
        if isinstance(atom, ex.IsNan):
            low, high, nan = _bounds(atom.part, lookup)
            return nan, low <= high
        low, high, nan = _bounds(atom.left, lookup)
        right_low, right_high, right_nan = _bounds(atom.right, lookup)
    numbers = (low <= high) & (right_low <= right_high)
    if atom.operator == "<":
        true, false = low < right_high, high >= right_low
    elif atom.operator == "<=":
        true, false = low <= right_high, high > right_low
    else:
        true, false = (low <= right_high) & (right_low <= high), (low < right_high) | (right_low < high)
    return numbers & true, (numbers & false) | nan | right_nan


def _bounds(value: ex.Value, lookup: Lookup) -> Bounds:
    match value:
        case ex.Number(number):
            return number, number, False
        case ex.Input() | ex.Action():
            return lookup(value)[:3]
        case ex.Sum(weights, parts):
            return reduce(_added, map(_scaled, weights, (_bounds(part, lookup) for part in parts)))
        case ex.Quotient(part, divisor):
            low, high, nan = _bounds(part, lookup)
            return (
                (low / divisor, high / divisor, nan) if divisor > 0 else (high / divisor, low / divisor, nan)
            )
        case ex.Abs(part):
            low, high, nan = _bounds(part, lookup)
            return np.maximum(np.maximum(low, -high), 0.0), np.maximum(-low, high), nan
    sign = 1 if isinstance(value, ex.Min) else -1  # the greatest is minus the least of the negatives
    return _scaled(sign, reduce(_least, (_scaled(sign, _bounds(part, lookup)) for part in value.parts)))


def _least(first: Bounds, second: Bounds) -> Bounds:
    """Where the second is NaN, the first stands."""
    (low, high, nan), (other_low, other_high, other_nan) = first, second
    top = np.where(other_nan, high, np.minimum(high, other_high))
    return _only_if(low <= high, np.minimum(low, other_low), top, nan)


def _scaled(weight: float, bounds: Bounds) -> Bounds:
    low, high, nan = bounds
    if weight == 0:
        return _only_if((low < inf) & (high > -inf), 0.0, 0.0, nan | (low == -inf) | (high == inf))
    return (weight * low, weight * high, nan) if weight > 0 else (weight * high, weight * low, nan)


def _added(first: Bounds, second: Bounds) -> Bounds:
    (low, high, nan), (other_low, other_high, other_nan) = first, second
    cancels = ((high == inf) & (other_low == -inf)) | ((low == -inf) & (other_high == inf))
    # A low end of inf - inf means that one side is inf or NaN throughout, and so is the sum. Likewise above.
    return np.fmin(low + other_low, inf), np.fmax(high + other_high, -inf), nan | other_nan | cancels


def _only_if(numbers: Any, low: Any, high: Any, nan: Any) -> Bounds:
    return np.where(numbers, low, inf), np.where(numbers, high, -inf), nan


def solutions(atom: Atom, precision: Precision) -> Span | None:
    """The values that make an atom of one variable true, or None if bounds cannot settle that.

    Floats are ranked by their bits, and ranges of ranks are cut up until the atom is constant on each.
    """
    bits = np.dtype(precision).str.replace("f", "i")

    def floats(ranks: Any) -> Any:
        return np.copysign(np.abs(ranks).astype(bits).view(precision), ranks).astype(np.float64)

    top = int(np.array(inf, precision).view(bits))
    first, last = np.array([-top, 1]), np.array([0, top])
    true: list[list[int]] = []
    while len(first):
        if len(first) > _PIECES:
            return None
        width = ((last - first) // _PIECES + 1)[:, None]
        starts = first[:, None] + width * np.arange(_PIECES)
        inside = starts <= last[:, None]
        first, last = starts[inside], np.minimum(starts + width - 1, last[:, None])[inside]
        bounds = floats(first), floats(last), np.zeros(len(first), dtype=bool)
        may_hold, may_fail = outcomes(atom, lambda _, bounds=bounds: bounds)  # type: ignore[misc]
        true += np.column_stack([first, last])[~may_fail].tolist()
        first, last = first[may_hold & may_fail], last[may_hold & may_fail]
    firsts, afters = {start for start, _ in true}, {end + 1 for _, end in true}
    starts, ends = (np.array(sorted(ranks), dtype=np.int64) for ranks in (firsts - afters, afters - firsts))
    return Span.of(
        zip(floats(starts).tolist(), floats(ends - 1).tolist(), strict=True), isinstance(atom, ex.IsNan)
    )

"""Interval arithmetic (Moore, 1966): bounds on values over one box or over arrays of boxes.

Rounding never reverses an order, so doing a sum's own double operations on the ends of its parts bounds it
with no error term. The same goes for products, quotients and roots. A divisor's sign matters even at zero, so
ends are ordered with -0 below 0. At a single point, the bounds are the value itself.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, assert_never

import numpy as np
from numpy import inf

from dpic.base.floats import Precision, floor_to
from dpic.base.spans import NAN, Span
from dpic.expressions import expression as ex

Bounds = Sequence[Any]
"""Begins with the least number, the greatest, and whether NaN is possible. With no number: inf, -inf."""

Lookup = Callable[[ex.Input | ex.Action], Bounds]
Atom = ex.Compare | ex.IsNan

_PIECES = 64


@dataclass(frozen=True)
class Crossed(ex.Compare):
    """`left < right` once `left` is rounded down to float32: no output lies between the two limits.

    Neither is ever NaN. It stands only as the atom of a `Test`, since `ex.holds` does not know it.
    """


def outcomes(atom: Atom, lookup: Lookup) -> tuple[Any, Any]:
    """Whether the atom may be true, and whether it may be false. A no is certain.

    An end of zero that `lookup` gives stands for both zeros, as in a `Span`.
    """
    with np.errstate(all="ignore"):
        return signed_outcomes(atom, lambda variable: with_both_zeros(lookup(variable)))


def with_both_zeros(bounds: Bounds) -> Bounds:
    return -(0.0 - bounds[0]), bounds[1] + 0.0, bounds[2]


def signed_outcomes(condition: ex.Condition, lookup: Lookup) -> tuple[Any, Any]:
    """As `outcomes`, for ends whose signs are meant. The caller silences numpy's warnings."""
    match condition:
        case Crossed(_, upper, lower):
            (low, high, _), (other_low, other_high, _) = bounds_of(upper, lookup), bounds_of(lower, lookup)
            return floor_to(low, "float32") < other_high, floor_to(high, "float32") >= other_low
        case ex.Compare(name, left, right):
            return compared(name, bounds_of(left, lookup), bounds_of(right, lookup))
        case ex.IsNan(part):
            low, high, nan = bounds_of(part, lookup)
            return nan, low <= high
        case ex.Not(part):
            return signed_outcomes(part, lookup)[::-1]
        case ex.Among(part, values):
            bounds = bounds_of(part, lookup)
            return joined(False, (compared("==", bounds, (value, value, False)) for value in values))
        case ex.AllOf(parts) | ex.AnyOf(parts):
            return joined(isinstance(condition, ex.AllOf), (signed_outcomes(part, lookup) for part in parts))
    assert_never(condition)


def joined(is_all: bool, parts: Iterable[tuple[Any, Any]]) -> tuple[Any, Any]:
    """The outcomes of a conjunction or a disjunction, from those of its parts."""
    true, false = is_all, not is_all
    for may_hold, may_fail in parts:
        true, false = (true & may_hold, false | may_fail) if is_all else (true | may_hold, false & may_fail)
    return true, false


def compared(name: str, left: Bounds, right: Bounds) -> tuple[Any, Any]:
    (low, high, nan), (right_low, right_high, right_nan) = left, right
    numbers = (low <= high) & (right_low <= right_high)
    if name == "<":
        true, false = low < right_high, high >= right_low
    elif name == "<=":
        true, false = low <= right_high, high > right_low
    else:
        true, false = (low <= right_high) & (right_low <= high), (low < right_high) | (right_low < high)
    return numbers & true, (numbers & false) | nan | right_nan


def bounds_of(value: ex.Value, lookup: Lookup) -> Bounds:
    match value:
        case ex.Number(number):
            return number, number, False
        case ex.Input() | ex.Action():
            return lookup(value)
        case ex.Sum(weights, parts):
            return reduce(_added, map(_scaled, weights, (bounds_of(part, lookup) for part in parts)))
        case ex.Quotient(part, divisor):
            low, high, nan = bounds_of(part, lookup)
            return (
                (low / divisor, high / divisor, nan) if divisor > 0 else (high / divisor, low / divisor, nan)
            )
        case ex.Abs(part):
            return _absolute(bounds_of(part, lookup))
        case ex.Min(parts) | ex.Max(parts):
            return reduce(
                least if isinstance(value, ex.Min) else greatest, (bounds_of(p, lookup) for p in parts)
            )
        case ex.Feature(_, part):
            return bounds_of(part, lookup)
        case ex.Product(left, right):
            return _product(bounds_of(left, lookup), bounds_of(right, lookup))
        case ex.Ratio(left, right):
            return _ratio(bounds_of(left, lookup), bounds_of(right, lookup))
        case ex.Power(part, exponent):
            base = bounds_of(part, lookup)
            low, high, nan = base if exponent % 2 else _absolute(base)
            bottom, top = (reduce(np.multiply, [end] * exponent) for end in (low, high))
            return _only_if(low <= high, bottom, top, nan)
        case ex.Sqrt(part):
            low, high, nan = bounds_of(part, lookup)
            return _only_if(high >= 0, np.sqrt(np.where(low < 0, -0.0, low)), np.sqrt(high), nan | (low < 0))
        case ex.Conditional(test, then, otherwise):
            return chosen(
                signed_outcomes(test, lookup), bounds_of(then, lookup), bounds_of(otherwise, lookup)
            )
    assert_never(value)


def chosen(test: tuple[Any, Any], then: Bounds, otherwise: Bounds) -> Bounds:
    """Bounds on `then if test else otherwise`, given the test's outcomes."""
    (low, high, nan), (other_low, other_high, other_nan) = (
        _only_if(may, bounds[0], bounds[1], may & bounds[2])
        for may, bounds in zip(test, (then, otherwise), strict=True)
    )
    return _lower(low, other_low), _higher(high, other_high), nan | other_nan


def least(first: Bounds, second: Bounds) -> Bounds:
    """Bounds on Python's `min`. Unless the second is less, the first stands."""
    (low, high, nan), (other_low, other_high, other_nan) = first, second
    bottom = np.where(other_low < high, _lower(low, other_low), low)
    top = np.where(
        other_nan | (high <= other_high), high, np.where(low <= other_high, other_high + 0.0, other_high)
    )
    return _only_if(low <= high, bottom, top, nan)


def greatest(first: Bounds, second: Bounds) -> Bounds:
    return _scaled(-1, least(_scaled(-1, first), _scaled(-1, second)))


def _lower(one: Any, other: Any) -> Any:
    return np.where((one < other) | ((one == other) & np.signbit(one)), one, other)


def _higher(one: Any, other: Any) -> Any:
    return -_lower(-one, -other)


def _absolute(bounds: Bounds) -> Bounds:
    low, high, nan = bounds
    return np.maximum(np.maximum(low, -high), 0.0) + 0.0, np.maximum(-low, high) + 0.0, nan


def _scaled(weight: float, bounds: Bounds) -> Bounds:
    low, high, nan = bounds
    if weight == 0:
        return _product((weight, weight, False), bounds)
    return (weight * low, weight * high, nan) if weight > 0 else (weight * high, weight * low, nan)


def _product(first: Bounds, second: Bounds) -> Bounds:
    may, must = _undefined(_extremes(first), _extremes(second)[::-1])
    return _only_if(
        _numbers(first, second) & ~must, *_corners(np.multiply, first, second), may | first[2] | second[2]
    )


def _ratio(first: Bounds, second: Bounds) -> Bounds:
    may, must = _undefined(_extremes(first), _extremes(second))
    low, high = _corners(np.divide, first, second)
    has_pole = (np.signbit(second[0]) != np.signbit(second[1])) & ((first[0] != 0) | (first[1] != 0))
    low, high = np.where(has_pole, -inf, low), np.where(has_pole, inf, high)
    return _only_if(_numbers(first, second) & ~must, low, high, may | first[2] | second[2])


def _numbers(first: Bounds, second: Bounds) -> Any:
    return (first[0] <= first[1]) & (second[0] <= second[1])


def _extremes(bounds: Bounds) -> tuple[Any, Any]:
    """For zero and for infinity: whether some number within the bounds is that, and whether every one is."""
    low, high, _ = bounds
    zero = (low <= 0) & (high >= 0), (low == 0) & (high == 0)
    infinite = (low == -inf) | (high == inf), (low == inf) | (high == -inf)
    return zero, infinite


def _undefined(first: tuple[Any, Any], second: tuple[Any, Any]) -> list[Any]:
    """Whether some pair of numbers, and whether every pair, has no result. Takes matched `_extremes`."""
    return [np.logical_or(first[0][how] & second[0][how], first[1][how] & second[1][how]) for how in (0, 1)]


def _corners(operation: np.ufunc, first: Bounds, second: Bounds) -> tuple[Any, Any]:
    """The least and greatest result at the ends. With a zero for NaN, the operation is monotone in each."""
    results = []
    for one in first[:2]:
        for other in second[:2]:
            zero = np.copysign(0.0, one) * np.copysign(1.0, other)
            results.append(np.where(np.isnan(result := operation(one, other)), zero, result))
    return reduce(_lower, results), reduce(_higher, results)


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
        if (first == last).any():  # the two zeros differ, which a span cannot say
            return None
    firsts, afters = {start for start, _ in true}, {end + 1 for _, end in true}
    starts, ends = (np.array(sorted(ranks), dtype=np.int64) for ranks in (firsts - afters, afters - firsts))
    at_nan = bool(outcomes(atom, lambda _: NAN)[0])
    return Span.of(zip(floats(starts).tolist(), floats(ends - 1).tolist(), strict=True), at_nan)

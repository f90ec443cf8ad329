"""The checker's own arithmetic: intervals and affine forms, for many boxes at once.

Rounding to nearest keeps order, so an operation on the ends of intervals bounds the doubles that it gives.
Each rounding of an affine form, and of the operation that it stands for, is added to the form's error.
Callers turn NumPy's floating-point warnings off: what overflows, or is NaN, only loses the affine part.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpic.base.floats import floor_to
from dpic.expressions import operators as op

Floats = NDArray[np.float64]

ROUNDING = 2.0**-45  # 256 roundings: more than a sum over the most variables that a system has
TINY, HUGE = 1e-100, 1e100  # TINY is more than all that underflows, while nothing exceeds HUGE
LIBRARY_ERROR = 1e-14  # trusted of sin and cos; of exp, relative to its value


@dataclass(eq=False)
class Form:
    """For each box, a number from `low` to `high` and within `error` of `terms · (1, e₁, e₂, ...)`.

    Each e is a variable of the box, scaled to run from -1 to 1. The last axis of each array is the box.
    `size` is at least the error plus the terms' sizes. If the number may be NaN, so are `low` and `high`.
    """

    low: Floats
    high: Floats
    terms: Floats
    error: Floats
    size: Floats
    constant: float | None = None


def number(value: float, n_variables: int) -> Form:
    """A constant. NaN stands for any value at all."""
    ends, terms, known = np.array([value]), np.zeros((1 + n_variables, 1)), abs(value) <= HUGE
    terms[0], error = value if known else 0.0, np.array([0.0 if known else math.inf])
    return Form(ends, ends, terms, error, np.abs(terms[0]) + error, None if math.isnan(value) else value)


def around(low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """The middle of an interval, and no less than the distance from there to either end."""
    middle = 0.5 * low + 0.5 * high
    return middle, np.maximum(high - middle, middle - low) * (1 + 2.0**-51)


def variable(box: Floats, axis: int) -> Form:
    """One variable of boxes, which are `box[low or high, variable, box]`."""
    terms = np.zeros((1 + box.shape[1], box.shape[2]))
    terms[0], terms[1 + axis] = around(*box[:, axis])
    return _settled(box[0, axis], box[1, axis], terms, 0.0)


def _settled(low: Any, high: Any, terms: Floats, error: Any) -> Form:
    """Round outward, and let each of the interval and the affine form narrow or replace the other."""
    spread = np.abs(terms[1:]).sum(axis=0)
    size = np.abs(terms[0]) + spread + error
    error = error + ROUNDING * size + TINY
    affine, reach = (size <= HUGE) & (2 * error < high - low), spread + error
    least, most = np.maximum(low, terms[0] - reach), np.minimum(high, terms[0] + reach)
    if affine.all():
        return Form(least, most, terms, error, size * (1 + ROUNDING) + TINY)
    (middle, radius), bounded = around(low, high), np.maximum(np.abs(low), np.abs(high)) <= HUGE
    terms = np.where(affine, terms, 0.0)
    terms[0] += np.where(bounded & ~affine, middle, 0.0)
    error = np.where(affine, error, np.where(bounded, radius, math.inf))
    size = (np.abs(terms).sum(axis=0) + error) * (1 + ROUNDING)
    return Form(np.where(affine, least, low), np.where(affine, most, high), terms, error, size)


def linear(
    parts: Iterable[tuple[Any, Form]],
    offset: Any = 0.0,
    error: Any = 0.0,
    low: Any = -math.inf,
    high: Any = math.inf,
) -> Form:
    """A number from `low` to `high`, within `error` of `offset` plus a weighted sum in real arithmetic."""
    terms: Any = 0.0
    error = error + ROUNDING * np.abs(offset)
    for weight, part in parts:
        terms = terms + weight * part.terms
        error = error + np.where(weight == 0, 0.0, np.abs(weight) * (part.error + ROUNDING * part.size))
    terms = terms + np.zeros(np.shape(error))
    terms[0] += offset
    return _settled(low, high, terms, error)


def product(a: Form, b: Form, slack: float = ROUNDING) -> Form:
    """A product in real arithmetic, or with no `slack` in double."""
    (a_middle, a_radius), (b_middle, b_radius) = around(a.low, a.high), around(b.low, b.high)
    low, high = _corners(op.MULTIPLY, a, b)
    for zero, other in ((a, b), (b, a)):
        undefined = (zero.low <= 0) & (zero.high >= 0) & (np.isinf(other.low) | np.isinf(other.high))
        low = np.where(undefined, math.nan, low)
    low, high = np.maximum(low, 0.0) if a is b else low, np.where(np.isnan(low), math.nan, high)
    if slack:
        low, high = low - slack * np.abs(low) - TINY, high + slack * np.abs(high) + TINY
    return linear([(b_middle, a), (a_middle, b)], -a_middle * b_middle, a_radius * b_radius, low, high)


def _corners(operator: int, a: Form, b: Form) -> tuple[Floats, Floats]:
    meaning = op.OPERATORS[operator].meaning
    values = np.array([meaning(x, y) for x in (a.low, a.high) for y in (b.low, b.high)])
    return values.min(axis=0), values.max(axis=0)


def applied(operator: int, *operands: Form) -> Form:
    """An operation in double, other than a minimum or a maximum."""
    a, b = operands[0], operands[-1]
    # The two zeros are not told apart, so nothing is known of a quotient by either.
    if a.constant is not None and b.constant is not None and (operator != op.DIVIDE or b.constant):
        return number(op.compute(operator, *(a.constant, b.constant)[: len(operands)]), len(a.terms) - 1)
    if operator == op.MULTIPLY:
        return product(a, b, 0.0)
    if operator in (op.ADD, op.SUBTRACT):
        return linear(
            [(1.0, a), (1.0 if operator == op.ADD else -1.0, b)], 0.0, 0.0, *_corners(operator, a, b)
        )
    middle, radius = around(a.low, a.high)
    if operator == op.DIVIDE:
        # For steps da and db from the middles, the tangent is out by (ratio db - da) db / (b divisor).
        (divisor, reach), least = around(b.low, b.high), np.maximum(b.low, -b.high)
        ratio, (low, high) = middle / divisor, np.where(least > 0, _corners(operator, a, b), math.nan)
        error = np.where(
            least >= TINY, (radius + np.abs(ratio) * reach) / least * (reach / np.abs(divisor)), math.inf
        )
        return linear([(1 / divisor, a), (-ratio / divisor, b)], ratio, error, low, high)
    low, high, value, slope, error = _function(operator, a.low, a.high, middle, radius)
    low, high = np.where(np.isnan(low) | np.isnan(high), math.nan, [low, high])
    error = error + ROUNDING * (np.abs(value) + np.abs(slope * middle))
    return linear([(slope, a)], value - slope * middle, error, low, high)


def _function(operator: int, low: Floats, high: Floats, middle: Floats, radius: Floats) -> tuple[Any, ...]:
    """A function's bounds; a line's value at the middle and its slope; and how far the two are apart."""
    match operator:
        case op.NEGATE:
            return -high, -low, -middle, -1.0, 0.0
        case op.ABSOLUTE:
            slope = np.where(low >= 0, 1.0, np.where(high <= 0, -1.0, (high + low) / (high - low)))
            error = 0.5 * np.maximum((1 - slope) * np.maximum(high, 0), (1 + slope) * np.maximum(-low, 0))
            least = np.maximum(np.maximum(low, -high), 0.0)
            return least, np.maximum(high, -low), slope * middle + error, slope, error
        case op.FLOAT32:
            least, most = (end.astype(np.float32).astype(np.float64) for end in (low, high))
            error = 2.0**-24 * np.maximum(np.maximum(-low, high), np.maximum(-least, most)) + 2.0**-149
            return least, most, middle, 1.0, error
        case op.FLOOR32:
            least, most = floor_to(low, "float32"), floor_to(high, "float32")
            error = 2.0**-24 * np.maximum(-least, high) + 2.0**-149
            return least, most, middle - error, 1.0, error
        case op.FLOOR:
            return np.floor(low), np.floor(high), middle - 0.5, 1.0, 0.5
        case op.SQRT:
            least, value = np.sqrt(low), np.sqrt(middle)
            return least, np.sqrt(high), value, 0.5 / value, (radius / low) * (radius / least) / 8
        case op.EXP:
            least, value, most, slack = np.exp(low), np.exp(middle), np.exp(high), 3 * LIBRARY_ERROR
            error = most * (radius * radius / 2 + slack * (1 + radius))
            return (
                np.minimum(least, HUGE) * (1 - slack) - TINY,
                most * (1 + slack) + TINY,
                value,
                value,
                error,
            )
        case op.SIN | op.COS:
            sine, cosine = np.sin(middle), np.cos(middle)
            value, slope = (sine, cosine) if operator == op.SIN else (cosine, -sine)
            bend = np.minimum(np.abs(value) + LIBRARY_ERROR + radius, 1.0)
            error = bend * radius * radius / 2 + LIBRARY_ERROR * (2.5 + radius)
            reach = (np.abs(slope) * radius + error) * (1 + ROUNDING)
            return np.maximum(value - reach, -1.0), np.minimum(value + reach, 1.0), value, slope, error
    raise AssertionError(f"the checker does not know operator {operator}")

"""Affine arithmetic (de Figueiredo and Stolfi, 2004) beside intervals, over sets of states."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from dpic.base.floats import floor_to
from dpic.expressions import operators as op
from dpic_verify.closed_loop.certificate.flow.zonotopes import (
    FEW,
    HUGE,
    MANY,
    TINY,
    Array,
    Sets,
    middle_and_radius,
    plus,
    times,
)

_LIBRARY_ERROR = 1e-14  # trusted of sin and cos, and of exp relative to its value


class Line(NamedTuple):
    """At each state x of a set, a number is within `error` of `value + slopes @ (x - centre)`."""

    value: Array
    slopes: Array
    error: Array


@dataclass(eq=False)
class Form:
    """A number near a line, and from `low` to `high`. Those are NaN if it may be NaN or overflow.

    `size` bounds the sum of the line's terms, to which rounding errors are in proportion.
    """

    low: Array
    high: Array
    line: Line
    size: Array
    is_narrow: bool = False


class Arithmetic:
    """Operations in real numbers if `outward` is 1, and in double if it is 0.

    Rounding to nearest never reverses an order, so the doubles' intervals are computed in double.
    """

    def __init__(self, sets: Sets, outward: float) -> None:
        self.sets, self._way, self._zero = sets, outward, np.zeros(len(sets))

    def number(self, value: float) -> Form:
        all_of_it = self._zero + value
        line = Line(all_of_it, np.zeros(self.sets.low.shape), self._zero)
        return Form(all_of_it, all_of_it, line, np.abs(all_of_it), True)

    def variable(self, row: int) -> Form:
        low, high, slopes = self.sets.low[:, row], self.sets.high[:, row], np.zeros(self.sets.low.shape)
        slopes[:, row] = 1
        rounding = FEW * np.maximum(np.abs(low), np.abs(high)) + TINY
        return self._form(low, high, Line(self.sets.centre[:, row], slopes, rounding))

    def _form(self, low: Array, high: Array, line: Line) -> Form:
        """Where the interval says as much as the line, only that is kept."""
        size = np.abs(line.value) + line.error + (np.abs(line.slopes) * self.sets.extent).sum(axis=1)
        largest = np.maximum(np.abs(low), np.abs(high))
        keeps = (np.maximum(size, largest) <= HUGE) & (2 * line.error < high - low)
        if not keeps.all():
            low, high, largest = np.where(largest <= HUGE, (low, high, largest), np.nan)
            value, error, size = np.where(
                keeps, (line.value, line.error, size), (*middle_and_radius(low, high), largest)
            )
            line = Line(value, np.where(keeps[:, None], line.slopes, 0), error)
        return Form(low, high, line, size)

    def _line(self, terms: Sequence[tuple[Array, Form]], shift: Array, error: Array) -> Line:
        """A weighted sum plus `shift`, give or take `error`."""
        value, slopes, size = shift, np.zeros(()), np.abs(shift) + error
        for weight, form in terms:
            value, slopes = value + weight * form.line.value, slopes + weight[:, None] * form.line.slopes
            error, size = error + np.abs(weight) * form.line.error, size + np.abs(weight) * form.size
        return Line(value, slopes, error + len(terms) * FEW * size + TINY)

    def _range(self, line: Line) -> tuple[Array, Array]:
        reach = np.abs(line.slopes[:, None] @ self.sets.generators).sum(axis=(1, 2)) + line.error
        reach += (np.abs(line.slopes) * (self.sets.radius + MANY * self.sets.extent)).sum(axis=1)
        reach = reach * (1 + MANY) + FEW * np.abs(line.value) + TINY
        return line.value - reach, line.value + reach

    def narrow(self, form: Form) -> Form:
        """Narrow a form's interval to what its line gives over the set."""
        if not form.is_narrow:
            low, high = self._range(form.line)
            form.low, form.high, form.is_narrow = np.maximum(form.low, low), np.minimum(form.high, high), True
        return form

    def sum(self, weights: Sequence[float], parts: Sequence[Form], is_real: bool = False) -> Form:
        way, lows, highs = is_real or self._way, [], []
        terms = [(self._zero + weight, part) for weight, part in zip(weights, parts, strict=True)]
        for weight, (factor, part) in zip(weights, terms, strict=True):
            rounds = way * (abs(weight) != 1)
            lows.append(times(factor, part.low if weight > 0 else part.high, -rounds))
            highs.append(times(factor, part.high if weight > 0 else part.low, rounds))
        low, high = reduce(lambda a, b: plus(a, b, -way), lows), reduce(lambda a, b: plus(a, b, way), highs)
        return self._form(low, high, self._line(terms, self._zero, self._zero))

    def gap(self, a: Form, b: Form) -> Form:
        """The real `a - b`."""
        return self.narrow(self.sum((1, -1), (a, b), is_real=True))

    def add(self, a: Form, b: Form) -> Form:
        return self.sum((1, 1), (a, b))

    def product(self, a: Form, b: Form, divide: bool = False) -> Form:
        self.narrow(a), self.narrow(b)
        corners = np.array([a.low, a.low, a.high, a.high]), np.array([b.low, b.high, b.low, b.high])
        low = times(*corners, -self._way, divide).min(axis=0)
        high = times(*corners, self._way, divide).max(axis=0)
        if divide:
            b = self.curve(op.DIVIDE, b)
            low = np.where(np.isnan(b.low), np.nan, low)
        a_middle, a_radius = middle_and_radius(a.low, a.high)
        b_middle, b_radius = middle_and_radius(b.low, b.high)
        both, error = a_middle * b_middle, a_radius * b_radius
        lift = error / 2 * (a is b)  # a square is never below its tangent
        line = self._line([(b_middle, a), (a_middle, b)], lift - both, error - lift + FEW * np.abs(both))
        return self._form(np.maximum(low, 0) if a is b else low, high, line)

    def maximum(self, a: Form, b: Form, sign: int = 1) -> Form:
        """`a` plus the positive part of `b - a`, which is near its chord. A sign of -1 gives the minimum."""
        self.narrow(a), self.narrow(b)
        for lower, upper in ((a, b), (b, a)):
            if (lower.high <= upper.low).all():  # either may be infinite
                return upper if sign > 0 else lower
        gap = self.gap(b, a) if sign > 0 else self.gap(a, b)
        under, over = np.maximum(-gap.low, 0), np.maximum(gap.high, 0)
        share = np.where(over == 0, 0, over / (under + over))
        half = np.maximum((1 - share) * over, share * under) / 2
        line, pick = self._line([(1 - share, a), (share, b)], sign * half, half), (np.minimum, np.maximum)
        return self._form(pick[sign > 0](a.low, b.low), pick[sign > 0](a.high, b.high), line)

    def minimum(self, a: Form, b: Form) -> Form:
        return self.maximum(a, b, -1)

    def absolute(self, a: Form) -> Form:
        form = self.maximum(self.narrow(a), self.sum((-1,), (a,)))
        return self._form(np.maximum(form.low, 0), form.high, form.line)

    def to_float32(self, a: Form) -> Form:
        low, high = np.array([self.narrow(a).low, a.high]).astype(np.float32).astype(np.float64)
        error = 2.0**-24 * np.maximum(np.abs(a.low), np.abs(a.high)) + 2.0**-149
        return self._form(low, high, self._line([(self._zero + 1, a)], self._zero, error))

    def floor32(self, a: Form) -> Form:
        low, high = floor_to(np.array([self.narrow(a).low, a.high]), "float32")
        error = 2.0**-24 * np.maximum(np.abs(a.low), np.abs(a.high)) + 2.0**-149
        return self._form(low, high, self._line([(self._zero + 1, a)], -error, error))

    def negative(self, a: Form) -> Form:
        return self.sum((-1,), (a,))

    def floor(self, a: Form) -> Form:
        line = self._line([(self._zero + 1, self.narrow(a))], self._zero - 0.5, self._zero + 0.5)
        return self._form(np.floor(a.low), np.floor(a.high), line)

    def curve(self, operator: int, a: Form) -> Form:
        """A smooth function, by its tangent at the middle. DIVIDE stands for the reciprocal."""
        middle, radius = middle_and_radius(self.narrow(a).low, a.high)
        points = np.array([a.low, middle, a.high])
        values = 1 / points if operator == op.DIVIDE else op.OPERATORS[operator].meaning(points)
        value, low, high = values[1], values.min(axis=0), values.max(axis=0)
        if operator in (op.SIN, op.COS):
            # Taylor's remainder has a mean of the second derivative, within radius / 3 of that at the middle.
            slope = np.cos(middle) if operator == op.SIN else -np.sin(middle)
            under, over = (radius**2 / 2 * np.clip(radius / 3 + way * value, 0, 1) for way in (1, -1))
            slack, reach = 4 * _LIBRARY_ERROR * (1 + radius) ** 2, np.abs(slope) * radius
            is_monotone = np.abs(slope) > radius + slack
            low = np.maximum(np.where(is_monotone, low, value - reach - under) - slack, -1)
            high = np.minimum(np.where(is_monotone, high, value + reach + over) + slack, 1)
        else:  # monotone, and convex or concave, so the tangent is furthest at an end
            slope = {op.EXP: value, op.SQRT: 0.5 / value, op.DIVIDE: -value * value}[operator]
            rest = values - value - slope * (points - middle)
            under, over = -rest.min(axis=0), rest.max(axis=0)
            slack = 8 * _LIBRARY_ERROR * (np.abs(low) + np.abs(high) + np.abs(slope) * radius)
            if operator == op.EXP:
                low, high = low * (1 - 4 * _LIBRARY_ERROR) - TINY, high * (1 + 4 * _LIBRARY_ERROR) + TINY
                low = np.maximum(low, 0)
            elif operator == op.DIVIDE or self._way:
                low, high = low - FEW * np.abs(low), high + FEW * np.abs(high)
            if operator == op.DIVIDE:
                low = np.where(((a.low > 0) | (a.high < 0)) & (a.size <= HUGE), low, np.nan)
        error = (under + over) / 2 + slack + FEW * (np.abs(value) + np.abs(slope * middle))
        line = self._line([(slope, a)], value - slope * middle + (over - under) / 2, error)
        return self._form(np.where(a.size <= HUGE, low, np.nan), high, line)

    def one_of(self, options: Sequence[tuple[Array, Form]]) -> Form:
        """A form that holds each option, in the sets that it marks as possible."""
        options = [(where, self.narrow(form)) for where, form in options if where.any()]
        if len(options) == 1:
            return options[0][1]
        marks = np.array([where for where, _ in options])
        slopes = np.where(marks[..., None], [form.line.slopes for _, form in options], 0).sum(axis=0)
        slopes, bounds = slopes / marks.sum(axis=0)[:, None], []
        for _, form in options:
            value, own, error = form.line
            bounds.append([form.low, form.high, *self._range(Line(value, own - slopes, error))])
        lows = np.where(marks[:, None], np.array(bounds)[:, ::2], np.inf).min(axis=0)
        highs = np.where(marks[:, None], np.array(bounds)[:, 1::2], -np.inf).max(axis=0)
        value, error = middle_and_radius(lows[1], highs[1])
        return self._form(lows[0], highs[0], Line(value, slopes, error))

"""Interval branch and bound: cut a box up until bounds rule each piece out, or a point meets a formula.

The method is SIVIA (Jaulin and Walter, 1993), breadth first and on thousands of boxes at once.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from dpic.base import floats
from dpic.base.spans import ANYTHING, Span, finite
from dpic.expressions import expression as ex
from dpic.policy.boxes import Box
from dpic.policy.decision import clamped
from dpic_verify.logic import intervals
from dpic_verify.logic.formulas import Every, Formula, Test, Within, every, holds, literals
from dpic_verify.logic.intervals import Bounds
from dpic_verify.logic.points import point_in
from dpic_verify.subject import AtLeaf, Clock, Point, Subject, Undecided

_FEWEST, _MOST = 128, 4096  # boxes at once: numpy's overhead below, the cache above
_MOST_CELLS = 4_000_000  # waiting, over all boxes and inputs
_WIDE = 256.0  # a range whose ends are further apart than this factor is cut at their geometric mean


class _Boxes(NamedTuple):
    """A row for each box, and a column for each input that is read. `cuts` counts those made so far."""

    low: Any
    high: Any
    nan: Any
    cuts: Any

    def at(self, rows: Any) -> _Boxes:
        return _Boxes(*(array[rows] for array in self))


class _Intervals:
    """The `Arithmetic` in which a shield acts on bounds."""

    minimum, maximum = staticmethod(intervals.least), staticmethod(intervals.greatest)
    select = staticmethod(intervals.chosen)

    def __init__(self, lookup: intervals.Lookup) -> None:
        self._lookup = lookup

    def number(self, value: float) -> Bounds:
        return value, value, False

    def to_float32(self, value: Bounds) -> Bounds:
        return *floats.narrowed(np.broadcast_arrays(*value[:2]), "float32").astype(np.float64), False

    def floor32(self, value: Bounds) -> Bounds:
        return floats.floor_to(value[0], "float32"), floats.floor_to(value[1], "float32"), False

    def negative(self, value: Bounds) -> Bounds:
        return -value[1], -value[0], False

    def less(self, left: Bounds, right: Bounds) -> tuple[Any, Any]:
        return intervals.compared("<", left, right)

    def condition(self, condition: ex.Condition) -> tuple[Any, Any]:
        return intervals.signed_outcomes(condition, self._lookup)

    def value(self, value: ex.Value) -> Bounds:
        return intervals.bounds_of(value, self._lookup)


class Paving:
    """A search that can be taken up again. The formula reads no action but outputs at a known leaf."""

    def __init__(self, subject: Subject, formula: Formula, box: Box, near: Sequence[float] | None) -> None:
        self.subject, self.box, self.near = subject, box, near
        self.read = sorted({index for part in literals(formula) for index in self._reads(part)})
        self.column = {index: place for place, index in enumerate(self.read)}
        self.is_whole = np.array([index in subject.whole for index in self.read], dtype=bool)
        spans = [box.get(index, ANYTHING) for index in self.read]
        gaps = (
            Within(index, span, span.complement(subject.precision))
            for index, span in zip(self.read, spans, strict=True)
            if span.gaps
        )
        self.formula = every([formula, *gaps])
        self._columns = {part: [self.column[i] for i in self._reads(part)] for part in literals(self.formula)}
        ends = (np.array([[span[end] for span in spans]], kind) for end, kind in enumerate("dd?"))
        low, high, nan = intervals.with_both_zeros(tuple(ends))
        first = _Boxes(np.where(self.is_whole, low + 0.0, low), high, nan, np.zeros(nan.shape, np.int32))
        self._pending, self._waiting, self._is_stuck = deque([first]), 1, False
        self._rng = np.random.default_rng(0)

    def _reads(self, part: Within | Test) -> Iterable[int]:
        return [part.index] if isinstance(part, Within) else ex.inputs_in(self.subject.behind(part.atom))

    def run(self, budget: int, clock: Clock) -> Point | None:
        """A point, or None if there is none. Raises `Undecided` after so many boxes."""
        while self._pending and budget > 0 and self._waiting * len(self.read) < _MOST_CELLS:
            clock.left()
            boxes = self._pending.popleft()
            while self._pending and len(boxes.low) < _MOST // 2:
                boxes = _together([boxes, self._pending.popleft()])
            budget, self._waiting = budget - max(len(boxes.low), _FEWEST), self._waiting - len(boxes.low)
            with np.errstate(all="ignore"):
                may_hold, matters = self._outcomes(boxes)
                if not may_hold.any():
                    continue
                boxes, matters = boxes.at(may_hold), matters[may_hold]
                if point := self._sampled(boxes):
                    return point
                boxes = self._refined(boxes, matters)
            self._waiting += len(boxes.low)
            self._pending += (boxes.at(slice(at, at + _MOST)) for at in range(0, len(boxes.low), _MOST))
        if self._pending or self._is_stuck:
            raise Undecided("bounds do not settle it")
        return None

    def _outcomes(self, boxes: _Boxes) -> tuple[Any, Any]:
        """Where the formula may hold, and for each box the inputs of the tests that it leaves open."""
        count, matters = len(boxes.low), np.zeros(boxes.nan.shape, dtype=bool)

        @cache
        def lookup(variable: ex.Input | ex.Action) -> Bounds:
            if isinstance(variable, ex.Input):
                return [array[:, self.column[variable.index]] for array in boxes[:3]]
            assert isinstance(variable, AtLeaf)
            return self._output(variable, lookup)

        def outcomes(formula: Formula) -> tuple[Any, Any]:
            if isinstance(formula, Within):
                bounds = lookup(ex.Input(formula.index))
                true, false = _meets(bounds, formula.span), _meets(bounds, formula.outside)
            elif isinstance(formula, Test):
                true, false = intervals.signed_outcomes(formula.atom, lookup)[:: 1 if formula.truth else -1]
            else:
                return intervals.joined(isinstance(formula, Every), map(outcomes, formula.parts))
            matters[:, self._columns[formula]] |= np.reshape(true & false, (-1, 1))
            return true, false

        return np.broadcast_to(outcomes(self.formula)[0], count), matters

    def _output(self, output: AtLeaf, lookup: intervals.Lookup) -> Bounds:
        ops: Any = _Intervals(lookup)
        own = ops.number(output.constant)
        if output.formula:
            low, high, nan = ops.value(output.formula)
            own = intervals.chosen((nan, low <= high), own, (low, high, False))
        bounds: Bounds = clamped(ops, *self.subject.slots[output.index], own)
        return bounds

    def _sampled(self, boxes: _Boxes) -> Point | None:
        """Try a point of each box, or several: each input is an end, any value, or of everyday size."""
        low, high, nan, _ = boxes = boxes.at(np.arange(max(len(boxes.low), 2 * _FEWEST)) % len(boxes.low))
        kind, share, size = self._rng.random((3, *low.shape))
        everyday = (2 * share - 1) * 10 ** (4 * size - 1) + self._origin
        values = np.where(kind < 0.3, everyday, low * (1 - share) + high * share)
        values = np.where(self.is_whole, np.round(values) + 0.0, values)
        values = floats.narrowed(values, self.subject.precision).astype(np.float64)
        values = np.where((kind > 0.85) | ~(values > low), low, values)
        values = np.where((abs(kind - 0.75) < 0.1) | (values > high), high, values)
        is_nan = (low > high) | (nan & (share < 0.1))
        points = _Boxes(np.where(is_nan, np.inf, values), np.where(is_nan, -np.inf, values), is_nan, None)
        hits = np.where(is_nan, np.nan, values)[self._outcomes(points)[0]]
        if not len(hits):
            return None
        point = point_in(self.box, self.subject, self.near)
        for index, value in zip(
            self.read, hits[abs(hits - self._origin).sum(axis=1).argsort()[0]], strict=True
        ):
            point[index] = float(value)
        if not self._holds(point):
            return None
        return self._plainer(point) if self.near is None else point

    @property
    def _origin(self) -> Any:
        return (
            0.0
            if self.near is None
            else np.nan_to_num([self.near[index] for index in self.read], posinf=0, neginf=0)
        )

    def _holds(self, point: Point) -> bool:
        inside = all(point[index] in self.box.get(index, ANYTHING) for index in self.read)
        return (
            inside and self.subject.allows(point) and holds(self.formula, point, self.subject.outcome(point))
        )

    def _plainer(self, point: Point) -> Point:
        """The point, with as few digits in each input as still meet the formula."""
        for index in self.read * 2:  # one that has become plainer may let another
            values = (floats.nearest(value, self.subject.precision) for value in _roundings(point[index]))
            trials = ([*point[:index], value, *point[index + 1 :]] for value in values)
            point = next(filter(self._holds, trials), point)
        return point

    def _refined(self, boxes: _Boxes, matters: Any) -> _Boxes:
        """Each box cut along the input that matters and has been cut least; again, while they are few."""
        kept = (matters & _is_wide(boxes)).any(axis=1)
        self._is_stuck |= not kept.all()
        boxes, matters, done = boxes.at(kept), matters[kept], []
        while len(boxes.low):
            columns = np.where(matters & _is_wide(boxes), boxes.cuts, 2**30).argmin(axis=1)
            boxes, matters = self._halved(boxes, columns), np.tile(matters, (2, 1))
            goes_on = (matters & _is_wide(boxes)).any(axis=1) & (len(boxes.low) < _FEWEST)
            done.append(boxes.at(~goes_on))
            boxes, matters = boxes.at(goes_on), matters[goes_on]
            if sum(len(each.low) for each in done) >= _FEWEST:
                break
        return _together([*done, boxes])

    def _halved(self, boxes: _Boxes, columns: Any) -> _Boxes:
        """NaN is set apart first, then the signs, and then the numbers of one sign are halved."""
        at = np.arange(len(columns)), columns
        low, high, nan, cuts = (array[at] for array in boxes)
        is_negative, is_mixed = np.signbit(high), np.signbit(low) != np.signbit(high)
        inner, outer = self._middle(np.minimum(abs(low), abs(high)), np.maximum(abs(low), abs(high)))
        last = np.where(is_mixed, -0.0, np.where(is_negative, -outer, inner))
        first = np.where(is_mixed, 0.0, np.where(is_negative, -inner, outer))
        # Of whole numbers, zero is only ever positive.
        floor = np.floor(np.where(is_mixed, -1.0, last)) + 0.0
        last = np.where(self.is_whole[columns], floor, last)
        following = np.ceil(floats.above(floor, self.subject.precision)) + 0.0
        first = np.where(self.is_whole[columns], following, first)
        left, right = (_Boxes(*map(np.copy, boxes)) for _ in range(2))
        left.high[at], left.nan[at] = np.where(nan, high, last), False
        right.low[at], right.high[at] = np.where(nan, np.inf, first), np.where(nan, -np.inf, high)
        left.cuts[at] = right.cuts[at] = cuts + 1
        return _together([left, right])

    def _middle(self, small: Any, large: Any) -> tuple[Any, Any]:
        """Two neighbouring values between two sizes. Infinity, and zero among tiny numbers, are set apart."""
        precision = self.subject.precision
        base = np.where(large > _WIDE, np.maximum(small, 1.0), small)
        is_wide = (large > _WIDE * base) & ((base > 0) | (large < 1 / _WIDE))
        middle = np.where(is_wide, 2 ** np.round((np.log2(base) + np.log2(large)) / 2), small / 2 + large / 2)
        middle = np.where(large == np.inf, finite(precision).high, middle)
        middle = np.clip(floats.floor_to(middle, precision), small, floats.below(large, precision))
        return middle, floats.above(middle, precision)


def _together(parts: Sequence[_Boxes]) -> _Boxes:
    return _Boxes(*map(np.concatenate, zip(*parts, strict=True)))


def _is_wide(boxes: _Boxes) -> Any:
    """Whether an input has more than one value in a box."""
    low, high, nan, _ = boxes
    return (low < high) | ((low == high) & (nan | (np.signbit(low) != np.signbit(high))))


def _meets(bounds: Bounds, span: Span) -> Any:
    low, high, nan = bounds
    starts, ends = np.array([*span.ranges, (math.nan, math.nan)]).T
    return (nan & span.nan) | ((low <= high) & (starts[np.searchsorted(ends, low)] <= high))


def _roundings(value: float) -> Iterator[float]:
    yield from (0.0, math.copysign(1.0, value))
    if value and math.isfinite(value):
        yield from map(float, (math.floor(value), math.ceil(value)) if abs(value) < 1000 else ())
        yield from (float(f"{value:.{digits}e}") for digits in range(6))

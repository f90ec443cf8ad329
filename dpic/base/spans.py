"""Sets of the values that one input can take."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from dpic.base import floats
from dpic.base.floats import Precision

Range = tuple[float, float]


class Span(NamedTuple):
    """The values from `low` to `high`, but for those strictly inside a gap; and NaN, if `nan`.

    Every end is a member, and a value of the input's precision. With no number, `low` is infinity and
    `high` minus infinity. An empty span is false.
    """

    low: float
    high: float
    nan: bool
    gaps: tuple[Range, ...] = ()

    @classmethod
    def of(cls, ranges: Iterable[Range], nan: bool) -> Span:
        """The union of closed ranges."""
        low, high, gaps = math.inf, -math.inf, []
        for start, end in sorted(pair for pair in ranges if pair[0] <= pair[1]):
            if low > high:
                low = start
            elif start > high:
                gaps.append((high, start))
            high = max(high, end)
        return cls(low, high, nan, tuple(gaps))

    @property
    def ranges(self) -> list[Range]:
        ends = [self.low, *(end for gap in self.gaps for end in gap), self.high]
        return list(zip(ends[::2], ends[1::2], strict=True)) if self.low <= self.high else []

    def __bool__(self) -> bool:
        return self.nan or self.low <= self.high

    def __contains__(self, value: Any) -> bool:
        return self.nan if math.isnan(value) else self.nearest(value) == value

    def __and__(self, other: Span) -> Span:
        low, high, nan, gaps = self
        other_low, other_high, other_nan, other_gaps = other
        if gaps or other_gaps:
            return Span.of(_overlaps(self.ranges, other.ranges), nan and other_nan)
        low, high = low if low > other_low else other_low, high if high < other_high else other_high
        return Span(low, high, nan and other_nan) if low <= high else NAN if nan and other_nan else NOTHING

    def __or__(self, other: Span) -> Span:
        return Span.of(self.ranges + other.ranges, self.nan or other.nan)

    def complement(self, precision: Precision) -> Span:
        ranges = self.ranges
        if not ranges:
            return Span(-math.inf, math.inf, not self.nan)
        outside = [(step(low, 1, precision), step(high, -1, precision)) for low, high in self.gaps]
        if self.low > -math.inf:
            outside.append((-math.inf, step(self.low, -1, precision)))
        if self.high < math.inf:
            outside.append((step(self.high, 1, precision), math.inf))
        return Span.of(outside, not self.nan)

    def nearest(self, value: float) -> float:
        """The member nearest to a number of the precision; NaN if the span has no number."""
        if self.low > self.high:
            return math.nan
        for low, high in self.gaps:
            if low < value < high:
                return low if value - low <= high - value else high
        return min(max(value, self.low), self.high)


ANYTHING = Span(-math.inf, math.inf, True)
NAN = Span(math.inf, -math.inf, True)
NOTHING = Span(math.inf, -math.inf, False)


def finite(precision: Precision) -> Span:
    return Span(step(-math.inf, 1, precision), step(math.inf, -1, precision), False)


@lru_cache(maxsize=4096)  # rules name few numbers many times, and numpy is slow on one at a time
def step(value: float, direction: int, precision: Precision) -> float:
    """The next value of a precision, up for 1 and down for -1."""
    return float((floats.above if direction > 0 else floats.below)(value, precision))


def _overlaps(first: list[Range], second: list[Range]) -> Iterable[Range]:
    """What two sorted lists of ranges share, among some empty ranges."""
    while first and second:
        yield max(first[-1][0], second[-1][0]), min(first[-1][1], second[-1][1])
        (first if first[-1][0] > second[-1][0] else second).pop()

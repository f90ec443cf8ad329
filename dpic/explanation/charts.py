"""Measured returns, and the axes that the report draws them on."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Return:
    """A mean return with its 95% interval. A teacher has no leaves."""

    name: str
    mean: float
    low: float
    high: float
    leaves: int | None


def return_in(figures: Any, name: str, leaves: Any, keys: tuple[str, str]) -> list[Return]:
    """The mean and interval under two keys, if they are there. A file's provenance may hold anything."""
    if not isinstance(figures, Mapping) or not (
        leaves is None or (type(leaves) is int and 0 < leaves < 2**53)
    ):
        return []
    try:
        mean = float(figures[keys[0]])
        low, high = map(float, figures.get(keys[1]) or (mean, mean))
    except (KeyError, TypeError, ValueError, OverflowError):
        return []
    return [Return(name, mean, low, high, leaves)] if all(abs(v) < 1e300 for v in (mean, low, high)) else []


@dataclass(frozen=True)
class Axis:
    ticks: tuple[float, ...]
    logarithmic: bool = False

    def __call__(self, value: float, start: float, end: float) -> float:
        """The place of a value, where the first and last ticks are at `start` and `end`."""
        points = self.ticks[0], self.ticks[-1], value
        first, last, at = map(math.log, points) if self.logarithmic else points
        return round(start + (end - start) * (at - first) / (last - first), 1)


def return_axis(returns: Sequence[Return]) -> Axis:
    """A few round numbers that enclose every interval."""
    ends = [end for figure in returns for end in (figure.low, figure.mean, figure.high)]
    low, high = min(ends), max(ends)
    span = max(high - low, abs(high) / 50, 1e-9)
    power = 10.0 ** math.floor(math.log10(span / 4))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= span / 4)
    first, last = math.floor((low - span / 20) / step), math.ceil((high + span / 20) / step)
    return Axis(tuple(step * count for count in range(first, last + 1)))


def size_axis(sizes: Sequence[int]) -> Axis:
    """Powers of two."""
    first = min(sizes).bit_length() - 1
    last = max((max(sizes) - 1).bit_length(), first + 1)
    step = math.ceil((last - first) / 7)
    return Axis(tuple(2**power for power in range(first, last + step, step)), logarithmic=True)

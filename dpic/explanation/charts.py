"""Measured returns, and the axes that the report draws them on."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Figures = Mapping[str, Any]  # a policy's provenance, or the fields of an evaluation


@dataclass(frozen=True)
class Return:
    """A mean return with its 95% interval. A teacher has no leaves."""

    name: str
    mean: float
    low: float
    high: float
    leaves: int | None


@dataclass(frozen=True)
class Comparison:
    """Returns that were measured alike, with the teacher's if it is known, and the words that say how."""

    trees: list[Return]
    teacher: list[Return]
    how: str


def compared(trees: Iterable[tuple[str, Any, Figures]], setting: Figures, recorded: bool) -> Comparison:
    """From each tree's name, leaves and figures. `setting` has the teacher's, and the environment."""
    returns = [
        found
        for name, leaves, figures in trees
        if type(leaves) is int and 0 < leaves < 2**53
        for found in _return(name, leaves, figures.get("mean_return"), figures.get("interval"))
    ]
    teacher = _return("teacher", None, setting.get("teacher_return"), setting.get("teacher_interval"))
    how = f"over {setting.get('episodes')} episodes of {setting.get('environment')}"
    return Comparison(returns, teacher, f"{how}, as recorded in distilling" if recorded else how)


def swept(provenance: Figures) -> Comparison:
    """The sizes that `dpic distill --sweep` tried."""
    sizes = provenance.get("sizes")
    rows = [size for size in sizes if isinstance(size, dict)] if isinstance(sizes, list) else []
    return compared((("", size.get("leaves"), size) for size in rows), provenance, recorded=True)


def _return(name: str, leaves: int | None, mean: Any, interval: Any) -> list[Return]:
    """The return, if these are numbers. A file's provenance may hold anything."""
    try:
        middle, low, high = map(float, (mean, *(interval or (mean, mean))))
    except (TypeError, ValueError, OverflowError):
        return []
    return [Return(name, middle, low, high, leaves)] if abs(middle) + abs(low) + abs(high) < 1e300 else []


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

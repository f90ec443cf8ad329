"""What a policy takes and what it gives: its inputs, and its discrete heads or continuous outputs."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from dpic.base.errors import DpicError
from dpic.base.floats import FLOAT32_MAX, PRECISIONS, Precision, representable

ActionValue = int | float | str | bool


def texts(items: Iterable[object], what: str) -> tuple[str, ...]:
    """Plain strings that UTF-8 can hold."""
    found = tuple(items)
    if not all(isinstance(item, str) and item.encode(errors="replace").decode() == item for item in found):
        raise DpicError(f"{what} must be text")
    return tuple(map(str, found))


@dataclass(frozen=True)
class Whole:
    """An input that is a whole number from `low` to `high`. A category's numbers have no order."""

    low: int
    high: int
    is_category: bool = False

    def __post_init__(self) -> None:
        for name in ("low", "high"):
            object.__setattr__(self, name, operator.index(getattr(self, name)))
        object.__setattr__(self, "is_category", bool(self.is_category))
        if not -(2**64) <= self.low <= self.high <= 2**64:
            raise DpicError("a range of whole numbers needs its lower end first, and both within 2**64")


@dataclass(frozen=True)
class Inputs:
    """Names are any text and need not differ. A wider input means its nearest value in the precision.

    `whole` is empty, or has for each input None or the whole numbers that it can be. Proofs cover only those.
    """

    names: tuple[str, ...]
    precision: Precision = "float32"
    whole: tuple[Whole | None, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "names", texts(self.names, "input names"))
        if not self.names:
            raise DpicError("a policy needs at least one input")
        if self.precision not in PRECISIONS:
            raise DpicError(f"the precision is {self.precision!r}, not float32 or float64")
        object.__setattr__(self, "whole", tuple(self.whole) if any(self.whole) else ())
        if len(self.whole) not in (0, len(self.names)):
            raise DpicError(f"there are {len(self.names)} inputs, but ranges for {len(self.whole)}")

    def __len__(self) -> int:
        return len(self.names)

    @classmethod
    def numbered(cls, count: int, precision: Precision = "float32") -> Inputs:
        return cls(tuple(f"x[{index}]" for index in range(count)), precision)


@dataclass(frozen=True)
class Head:
    """A discrete choice. `values` are what the policy returns, and `labels` what people call them."""

    name: str
    values: tuple[ActionValue, ...]
    labels: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        values = [v.item() if isinstance(v, np.generic) else v for v in self.values]
        if not all(type(v) in (int, str, bool) or (type(v) is float and math.isfinite(v)) for v in values):
            raise DpicError(f"the values of {self.name!r} must be finite numbers or text")
        if all(type(v) is float and v.is_integer() and abs(v) < 2**31 for v in values):
            values = [int(v) for v in values]
        object.__setattr__(self, "values", tuple(values))
        object.__setattr__(self, "labels", texts(tuple(self.labels) or map(str, values), "action labels"))
        texts([self.name, *map(str, values)], "an action's name and values")
        if not values or len(self.labels) != len(values):
            raise DpicError(f"{self.name!r} has {len(values)} actions and {len(self.labels)} labels")
        if len(set(values)) != len(values) or len(set(self.labels)) != len(values):
            raise DpicError(f"two actions of {self.name!r} have the same value or label")

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def is_integer(self) -> bool:
        """Whether a 32-bit integer holds each value. If not, typed targets return the action's index."""
        return all(type(value) is int and abs(value) < 2**31 for value in self.values)

    @classmethod
    def numbered(cls, count: int, name: str = "action") -> Head:
        return cls(name, tuple(range(count)))


@dataclass(frozen=True)
class Output:
    """A continuous action: always a finite float32 from `low` to `high`."""

    name: str
    low: float = -FLOAT32_MAX
    high: float = FLOAT32_MAX

    def __post_init__(self) -> None:
        texts([self.name], "an action's name")
        object.__setattr__(self, "low", max(float(self.low), -FLOAT32_MAX))
        object.__setattr__(self, "high", min(float(self.high), FLOAT32_MAX))
        if not (self.low <= self.high and representable([self.low, self.high], "float32")):
            raise DpicError(f"the bounds of {self.name!r} must be float32 values, the lower one first")


def head_columns(sizes: Iterable[int]) -> list[slice]:
    """Each head's columns in a row of costs or scores, where heads of these sizes stand side by side."""
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


def joint_actions(heads: Sequence[Head]) -> list[tuple[int, ...]]:
    """Every combination of the heads' indices, the last changing fastest. Its place is its joint index."""
    return list(np.ndindex(*(len(head) for head in heads)))

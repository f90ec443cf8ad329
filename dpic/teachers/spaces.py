"""Gymnasium and Gym spaces, live or pickled, as the columns of a flat row."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from dpic.base.errors import DpicError
from dpic.base.signature import Whole, head_columns
from dpic.files.pickles import Record

MAX_COLUMNS = 1 << 20
MAX_PARTS = 4096
_SPACES = ("Box", "Discrete", "MultiDiscrete", "MultiBinary", "Dict", "Tuple")


@dataclass(frozen=True, eq=False)
class Part:
    """An array in a row. `low` and `high` are its flat bounds, both included."""

    key: str
    kind: Literal["box", "discrete", "binary"]
    shape: tuple[int, ...]
    low: np.ndarray
    high: np.ndarray
    is_image: bool = False
    is_integer: bool = False  # said only of a box

    @classmethod
    def unbounded(cls, shape: tuple[int, ...], key: str = "", is_image: bool = False) -> "Part":
        high = np.full(_size(shape), np.inf)
        return cls(key, "box", shape, -high, high, is_image)

    @property
    def counts(self) -> tuple[int, ...]:
        """How many values each discrete or binary column has."""
        return tuple(int(count) for count in self.high - self.low + 1)

    @property
    def one_hot_size(self) -> int:
        """The size once each discrete column is spread over a column for each of its values."""
        return sum(self.counts) if self.kind == "discrete" else len(self.low)


@dataclass(frozen=True, eq=False)
class Layout:
    """Parts side by side."""

    parts: tuple[Part, ...]

    @classmethod
    def flat(cls, size: int) -> "Layout":
        return cls((Part.unbounded((size,)),))

    @property
    def low(self) -> np.ndarray:
        return np.concatenate([part.low for part in self.parts])

    @property
    def high(self) -> np.ndarray:
        return np.concatenate([part.high for part in self.parts])

    @property
    def size(self) -> int:
        return sum(len(part.low) for part in self.parts)

    @property
    def one_hot_size(self) -> int:
        return sum(part.one_hot_size for part in self.parts)

    @property
    def whole(self) -> tuple[Whole | None, ...]:
        """For each column, its range if it is a whole number."""
        return tuple(
            Whole(int(low), int(high), part.kind == "discrete")
            if part.kind != "box" or part.is_integer
            else None
            for part in self.parts
            for low, high in zip(part.low, part.high, strict=True)
        )

    @property
    def heads(self) -> tuple[int, ...]:
        """As actions: the size of each head, or none if they are continuous."""
        continuous = {part.kind == "box" for part in self.parts}
        if len(continuous) > 1:
            raise DpicError("the actions are part discrete and part continuous; a tree takes one kind")
        return () if True in continuous else tuple(count for part in self.parts for count in part.counts)

    @property
    def has_image(self) -> bool:
        return any(part.is_image for part in self.parts)

    def columns(self) -> list[np.ndarray]:
        """Each part's columns in the row, in the part's shape."""
        pairs = zip(self.parts, head_columns(len(part.low) for part in self.parts), strict=True)
        return [np.arange(own.start, own.stop).reshape(part.shape) for part, own in pairs]

    def sample(self, count: int) -> np.ndarray:
        """The same plausible rows each time, for finding out what a function does."""
        random = np.random.default_rng(0)
        blocks = []
        for part in self.parts:
            size = (count, len(part.low))
            if part.kind == "box" and not part.is_image:
                blocks.append(np.clip(random.normal(size=size), part.low, part.high))
            else:
                low, high = np.nan_to_num(part.low, neginf=0), np.nan_to_num(part.high, posinf=1)
                blocks.append(np.floor(random.uniform(low, high + 1, size)))
        return np.hstack(blocks).astype(np.float32)


def layout_of(space: Any) -> Layout:
    parts: list[Part] = []
    pending = [("", space)]
    for _ in range(MAX_PARTS):
        key, space = pending.pop()
        kind, fields = _describe(space)
        if kind in ("Dict", "Tuple"):
            inner = fields["spaces"].items() if kind == "Dict" else enumerate(fields["spaces"])
            pending += reversed([(f"{key}.{name}".lstrip(".")[:200], each) for name, each in inner])
        else:
            parts.append(_part(key, kind, fields))
        if len(pending) > MAX_PARTS or Layout(tuple(parts)).size > MAX_COLUMNS:
            break
        if not pending:
            return Layout(tuple(parts))
    raise DpicError(f"a space has more than the limit of {MAX_PARTS} parts or {MAX_COLUMNS:,} numbers")


def _describe(space: Any) -> tuple[str, dict[str, Any]]:
    names = [space.name] if isinstance(space, Record) else [cls.__name__ for cls in type(space).__mro__]
    for name in names:
        if name in _SPACES:
            return name, space.state if isinstance(space, Record) else vars(space)
    raise DpicError(f"a teacher cannot work with a space of type {names[0][:60]!r}")


def _part(key: str, kind: str, fields: dict[str, Any]) -> Part:
    if kind == "Box":
        low, high = _numbers(fields["low"]), _numbers(fields["high"])
        if low.shape != high.shape or not low.size or not (low <= high).all():
            raise DpicError("a space's bounds do not match")
        is_image = low.ndim == 3 and fields["low"].dtype == np.uint8 and not low.any() and (high == 255).all()
        is_integer = np.asarray(fields["low"]).dtype.kind in "biu"
        return Part(key, "box", low.shape, low.ravel(), high.ravel(), bool(is_image), is_integer)
    if kind == "MultiBinary":
        shape = tuple(map(int, fields.get("_shape") or fields["shape"]))
        return Part(key, "binary", shape, np.zeros(_size(shape)), np.ones(_size(shape)))
    counts = _numbers(fields["n" if kind == "Discrete" else "nvec"])
    if not counts.size or not ((counts >= 1) & (counts <= MAX_COLUMNS)).all():
        raise DpicError(f"a discrete space must have from 1 to {MAX_COLUMNS:,} values")
    low = np.broadcast_to(_numbers(fields.get("start", 0)), counts.shape).ravel()
    return Part(key, "discrete", counts.shape, low, low + counts.ravel() - 1)


def _numbers(value: Any) -> np.ndarray:
    if not isinstance(value, int | np.number | np.ndarray):  # a pickled list could stand for any size
        raise DpicError("a space's bounds are not numbers")
    with np.errstate(invalid="ignore"):
        return np.asarray(value, np.float64)


def _size(shape: tuple[int, ...]) -> int:
    if len(shape) > 32 or not 0 < math.prod(shape) <= MAX_COLUMNS:
        raise DpicError(f"an observation or action must have from 1 to {MAX_COLUMNS:,} numbers")
    return math.prod(shape)

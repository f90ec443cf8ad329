"""All of a tree's regions at once: which of them a formula may hold in."""

from __future__ import annotations

from functools import reduce
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpic.policy import expression as ex
from dpic.policy.boxes import Box, Region, regions, turn_condition
from dpic.policy.floats import Precision
from dpic.policy.spans import ANYTHING, Span
from dpic.policy.tree import Tree
from dpic_verify.choices import TooEntangled
from dpic_verify.cubes import bounds_in
from dpic_verify.formulas import Every, Formula, Test, Within, actions_read, every, inputs_read, lowered
from dpic_verify.intervals import Bounds, outcomes

Rows = NDArray[np.int64]

_SPARE_REGIONS = 50_000  # beyond one a leaf, for trees whose splits share children
_MOST_BOUNDS = 30_000_000


def all_regions(tree: Tree, precision: Precision) -> list[Region]:
    """Raises `TooEntangled` if they are too many to hold."""
    found, size = [], 0
    for region in regions(tree, precision):
        found.append(region)
        size += len(region.box) + len(region.turns)
        if size > _MOST_BOUNDS or len(found) > tree.n_leaves + _SPARE_REGIONS:
            raise TooEntangled
    return found


def turns_of(region: Region, tree: Tree, precision: Precision) -> Formula:
    """What a region asks besides its box."""
    return every(lowered(turn_condition(tree, *turn), precision) for turn in region.turns)


class Table:
    """A row for each region, and, made when first needed, a column of bounds for each input."""

    def __init__(self, tree: Tree, precision: Precision) -> None:
        self.regions = all_regions(tree, precision)
        boxes = [region.box for region in self.regions]
        self.leaf = np.array([region.leaf for region in self.regions])
        self.share = tree.share[self.leaf]
        self._spans = list(chain.from_iterable(box.values() for box in boxes))
        self._rows = np.repeat(np.arange(len(boxes)), list(map(len, boxes)))
        inputs = np.fromiter(chain.from_iterable(boxes), np.int64, len(self._spans))
        self._order = np.argsort(inputs.astype(np.min_scalar_type(inputs.max(initial=0))), kind="stable")
        self._starts = [0, *np.bincount(inputs).cumsum().tolist()]
        self._columns: dict[int, Bounds] = {}
        self.is_plain = not tree.sums  # whether bounds say all that the regions ask of the inputs read so far

    def column(self, index: int) -> Bounds:
        if index not in self._columns:
            count = len(self.regions)
            column = np.full(count, -np.inf), np.full(count, np.inf), np.ones(count, dtype=bool)
            if index + 1 < len(self._starts) and len(
                at := self._order[self._starts[index] : self._starts[index + 1]]
            ):
                *values, gaps = zip(*map(self._spans.__getitem__, at.tolist()), strict=True)
                self.is_plain &= not any(gaps)
                for bounds, value in zip(column, values, strict=True):
                    bounds[self._rows[at]] = value
            self._columns[index] = column
        return self._columns[index]

    def meeting(self, box: Box, rows: Rows) -> Rows:
        """The rows whose bounds meet a box."""
        for index, span in box.items():
            rows = rows[self._meets(index, span, rows)]
        return rows

    def _meets(self, index: int, span: Span, rows: Rows) -> Any:
        low, high, nan = (bounds[rows] for bounds in self.column(index))
        meets = nan & span.nan
        for start, end in span.ranges:
            meets |= np.maximum(low, start) <= np.minimum(high, end)
        return meets

    def may_hold(self, formula: Formula, box: Box, rows: Rows) -> Any:
        """For rows that meet the box: false only if the formula holds nowhere in their common part."""

        def clipped(variable: ex.Input | ex.Action) -> Bounds:
            if not isinstance(variable, ex.Input):
                return [np.full(len(rows), bound) for bound in bounds_in(box, variable)]
            span = box.get(variable.index, ANYTHING)
            low, high, nan = (bounds[rows] for bounds in self.column(variable.index))
            low, high = np.maximum(low, span.low), np.minimum(high, span.high)
            return np.where(low > high, np.inf, low), np.where(low > high, -np.inf, high), nan & span.nan

        match formula:
            case Within(index, span):
                return self._meets(index, span & box.get(index, ANYTHING), rows)
            case Test(atom, truth):
                return outcomes(atom, clipped)[not truth]
        is_every = isinstance(formula, Every)
        parts = (self.may_hold(part, box, rows) for part in formula.parts)
        return reduce(np.logical_and if is_every else np.logical_or, parts, np.full(len(rows), is_every))


def bounds_decide(formula: Formula, box: Box) -> bool:
    """Whether `may_hold` is also right when it says yes, in a table that is plain."""
    return _read_once(formula, box) is not None


def _read_once(formula: Formula, box: Box) -> set[int] | None:
    """The inputs read, unless two parts that must hold together read the same one, or bounds are loose."""
    if isinstance(formula, Within):
        return {formula.index}
    if isinstance(formula, Test):
        read = inputs_read(formula.atom)
        is_order = isinstance(formula.atom, ex.Compare) and formula.atom.operator != "=="
        has_abs = any(isinstance(node, ex.Abs) for node in ex.walk(formula.atom))
        has_gaps = any(box.get(index, ANYTHING).gaps for index in read)
        is_loose = has_abs or has_gaps or actions_read(formula.atom) or len(set(read)) < len(read)
        return set(read) if is_order and not is_loose else None
    seen: set[int] = set()
    for part in formula.parts:
        inner = _read_once(part, box)
        if inner is None or (isinstance(formula, Every) and seen & inner):
            return None
        seen |= inner
    return seen

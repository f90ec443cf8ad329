"""All of a tree's regions at once: which of them a formula may hold in."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache, reduce
from itertools import dropwhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpic.base.floats import Precision
from dpic.base.spans import ANYTHING, Span
from dpic.expressions import expression as ex
from dpic.policy.boxes import Box, Region, branching, turn_condition
from dpic.policy.tree import Tree
from dpic_verify.logic.cubes import bounds_in
from dpic_verify.logic.formulas import Every, Formula, Test, Within, actions_read, every, lowered
from dpic_verify.logic.intervals import Bounds, outcomes
from dpic_verify.step.choices import TooComplex

Rows = NDArray[np.int64]

_SPARE_REGIONS = 50_000  # beyond one a leaf, for trees whose splits share children

_Path = tuple[Any, int, Any] | None
"""The path before its last step; then an input and its span, or `~split` and whether it goes left there."""


def turns_of(region: Region, tree: Tree, precision: Precision) -> Formula:
    """What a region asks besides its box."""
    return every(_turn(tree, *turn, precision) for turn in region.turns)


@lru_cache(maxsize=4096)
def _turn(tree: Tree, split: int, goes_left: bool, precision: Precision) -> Formula:
    return lowered(turn_condition(tree, split, goes_left), precision)


class Table:
    """A row for each region, depth first, and, made when first needed, a column of bounds for each input.

    Raises `TooComplex` if the regions are too many.
    """

    def __init__(self, tree: Tree, precision: Precision) -> None:
        self._paths: list[_Path] = []
        self._changes: dict[int, dict[int, Span]] = defaultdict(lambda: {0: ANYTHING})  # from each row on
        self.leaf = np.array(self._descend(tree, precision))
        self.share = tree.share[self.leaf]
        self._columns: dict[int, Bounds] = {}
        self.is_plain = not tree.sums  # whether bounds say all that the regions ask of the inputs read so far

    def _descend(self, tree: Tree, precision: Precision) -> list[int]:
        """Each row's leaf. Unlike `regions`, it copies no box: it changes one and changes it back."""
        splits, ways_on, most = tree.splits, branching(tree, precision), tree.n_leaves + _SPARE_REGIONS
        paths, changes, leaves, box = self._paths, self._changes, list[int](), dict[int, Span]()
        pending: list[tuple[int | None, _Path]] = [(tree.root, None)]
        while pending:
            node, path = pending.pop()
            if path and path[1] >= 0:
                box[path[1]] = changes[path[1]][len(leaves)] = path[2]
            if node is None:
                continue
            if node < 0:
                leaves.append(~node)
                paths.append(path)
                if len(leaves) > most:
                    raise TooComplex
            elif (term := splits[node][0]) < 0:
                pending += (splits[node][4], (path, ~node, False)), (splits[node][3], (path, ~node, True))
            else:
                pending.append((None, (None, term, before := box.get(term, ANYTHING))))
                for child, span in ways_on(node, before):
                    if span:
                        pending.append((child, (path, term, span)))
        return leaves

    def above(self, row: int) -> Sequence[_Path]:
        """The paths to the nodes above a row's leaf, from the first split on a sum down."""
        paths, path = list[tuple[Any, int, Any]](), self._paths[row]
        while path:
            paths.append(path)
            path = path[0]
        return list(dropwhile(lambda each: each[1] >= 0, reversed(paths[1:])))

    def region(self, row: int, start: _Path = None) -> Region:
        """A row's own region, or that of a path that is `above` it."""
        box, turns, path = dict[int, Span](), [], start or self._paths[row]
        while path:
            path, index, step = path
            if index < 0:
                turns.append((~index, step))
            else:
                box.setdefault(index, step)
        return Region(int(self.leaf[row]), box, tuple(reversed(turns)))

    def column(self, index: int) -> Bounds:
        if index not in self._columns:
            starts = [*self._changes[index], len(self.leaf)]
            lengths = np.array(list(map(operator.sub, starts[1:], starts)))
            *values, gaps = zip(*self._changes[index].values(), strict=True)
            self.is_plain &= not any(gaps)
            self._columns[index] = [np.array(each).repeat(lengths) for each in values]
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


def _reaches_bounds(node: ex.Expression) -> bool:
    """Whether it is known to take the ends of its interval, given that its parts do."""
    if isinstance(node, ex.Power):
        return isinstance(node.part, ex.Input)
    return type(node) in (ex.Compare, ex.Number, ex.Input, ex.Sum, ex.Quotient, ex.Min, ex.Max)


def _read_once(formula: Formula, box: Box) -> set[int] | None:
    """The inputs read, unless two parts that must hold together read the same one, or bounds are loose."""
    if isinstance(formula, Within):
        return {formula.index}
    if isinstance(formula, Test):
        read = ex.inputs_read(formula.atom)
        is_order = isinstance(formula.atom, ex.Compare) and formula.atom.operator != "=="
        is_monotone = all(map(_reaches_bounds, ex.walk(formula.atom)))
        has_gaps = any(box.get(index, ANYTHING).gaps for index in read)
        is_loose = not is_monotone or has_gaps or actions_read(formula.atom) or len(set(read)) < len(read)
        return set(read) if is_order and not is_loose else None
    seen: set[int] = set()
    for part in formula.parts:
        inner = _read_once(part, box)
        if inner is None or (isinstance(formula, Every) and seen & inner):
            return None
        seen |= inner
    return seen

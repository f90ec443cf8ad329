"""Branch and bound (Land and Doig, 1960) over cells: boxes in which an ensemble's scores are constant.

A box is halved at one of the trees' splits until bounds on its scores rule it out, or it is a cell. The
halvings form a tree of their own, which can be added to the ensemble to change its scores on chosen cells.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dpic.base.floats import Precision, above
from dpic.expressions.arrays import Rows
from dpic.policy.bodies import Ensemble, Member
from dpic.policy.tree import Tree

Indices = NDArray[np.intp]
Wanted = Callable[[Rows, Rows], NDArray[np.bool_]]
"""From the least and greatest scores of some boxes, a row each, whether each may hold a wanted cell."""

# Work is counted in boxes times their size, which is the number of trees and inputs, so that every machine
# stops at the same place. A model within these two limits is searched to the end, whatever the budget.
FEW_CELLS = 1 << 18
_MOST_WORK = 100_000_000
_WORK_AT_ONCE = 100_000


class _Boxes(NamedTuple):
    """A row a box. An input may be from `low` to `high`, which are NaN where it can be no number."""

    number: Indices  # the box's node in the tree of halvings
    node: Indices  # for each tree, the deepest node that all of the box is known to reach
    low: Rows
    high: Rows
    nan: NDArray[np.bool_]

    def take(self, rows: Any) -> _Boxes:
        return _Boxes(*(array[rows] for array in self))


class _Nodes:
    """All trees' nodes in one numbering, with the least and greatest leaf under each.

    A tree that adds to several scores counts as one tree for each.
    """

    def __init__(self, ensemble: Ensemble) -> None:
        self.ensemble = ensemble
        trees = [
            (m.tree, m.column + k, leaves) for m in ensemble.members for k, leaves in enumerate(m.score.T)
        ]
        self.roots = np.cumsum([0, *(tree.n_splits + tree.n_leaves for tree, _, _ in trees[:-1])])
        parts = [
            _laid_out(tree, leaves, root) for (tree, _, leaves), root in zip(trees, self.roots, strict=True)
        ]
        term, self.threshold, self.nan_left, self.left, self.right, least, most = map(
            np.concatenate, zip(*parts, strict=True)
        )
        self.least, self.most = least.astype(ensemble.precision), most.astype(ensemble.precision)
        self.spread = most - least
        self.inputs = np.union1d(term[self.spread > 0], [0])
        self.term = np.searchsorted(self.inputs, term)
        columns = np.array([column for _, column, _ in trees])
        self.trees_of = [np.flatnonzero(columns == column) for column in range(len(ensemble.base))]

    def count_cells(self) -> int:
        """An upper bound, which stops growing once it is past `FEW_CELLS`."""
        count, splits = 1, self.spread > 0
        for term in range(len(self.inputs)):
            own = splits & (self.term == term)
            thresholds, nan_left = self.threshold[own], self.nan_left[own]
            nan_apart = thresholds[~nan_left].max(initial=-math.inf) >= thresholds[nan_left].min(
                initial=math.inf
            )
            count *= len(np.unique(thresholds)) + 1 + int(nan_apart)
            if count > FEW_CELLS:
                break
        return count

    def descend(self, boxes: _Boxes) -> None:
        """Move each box down each tree, past the splits that send all of it one way."""
        flat = boxes.node.reshape(-1)
        moving = np.flatnonzero(self.spread[flat] > 0)
        while len(moving):
            node = flat[moving]
            place = moving // len(self.roots) * len(self.inputs) + self.term[node]
            threshold, nan_left, nan = self.threshold[node], self.nan_left[node], boxes.nan.take(place)
            left = (boxes.low.take(place) <= threshold) | (nan & nan_left)
            right = (boxes.high.take(place) > threshold) | (nan & ~nan_left)
            decided = np.flatnonzero(left != right)
            node, moving = node[decided], moving[decided]
            flat[moving] = child = np.where(left[decided], self.left[node], self.right[node])
            moving = moving[self.spread[child] > 0]

    def summed(self, values: Rows, boxes: _Boxes) -> Rows:
        """The scores, in the ensemble's order and precision. Rounding is monotonic, so bounds stay bounds."""
        totals = np.tile(self.ensemble.base.astype(values.dtype), (len(boxes.node), 1))
        for column, trees in enumerate(self.trees_of):
            terms = np.column_stack([totals[:, column], values[boxes.node[:, trees]]])
            totals[:, column] = np.add.accumulate(terms, axis=1)[:, -1]
        return totals / self.ensemble.divisor.astype(values.dtype)


def _laid_out(tree: Tree, leaves: Rows, root: int) -> tuple[NDArray[Any], ...]:
    """A tree's splits, then its leaves in reverse, so that `~leaf` counts from the end."""
    least = tree.fold(leaves.tolist(), lambda _, left, right: min(left, right))
    most = tree.fold(leaves.tolist(), lambda _, left, right: max(left, right))
    children = (root + child % len(least) for child in (tree.left, tree.right))
    splits = (tree.term, tree.threshold, tree.nan_left, *children)
    padded = (np.concatenate([array, np.zeros(tree.n_leaves, array.dtype)]) for array in splits)
    return *padded, np.array(least), np.array(most)


@dataclass(frozen=True)
class Cells:
    """The wanted cells that a search found, a row each. Unless it is `complete`, there may be more."""

    scores: Rows
    complete: bool
    _numbers: Indices
    _nodes: _Nodes
    _halved: Indices  # box `_halved[k]` was halved at the split `_at[k]`, into boxes 2k + 1 and 2k + 2
    _at: Indices

    def example(self, cell: int, count: int, precision: Precision) -> list[float]:
        """An input in a cell, of `count` values: whole numbers near zero, where the cell has them."""
        low, high, nodes = np.full(count, -math.inf), np.full(count, math.inf), self._nodes
        box = int(self._numbers[cell])
        empty = np.zeros(count, bool)
        while box:
            halving, is_right = divmod(box - 1, 2)
            box, split = int(self._halved[halving]), self._at[halving]
            term, threshold = nodes.inputs[nodes.term[split]], nodes.threshold[split]
            if is_right:
                low[term] = max(low[term], float(above(threshold, precision)))
                empty[term] |= threshold == math.inf
            else:
                high[term] = min(high[term], threshold)
        whole = np.clip(0, np.ceil(low), np.floor(high))
        value = np.where((low <= whole) & (whole <= high), whole, np.clip(0, low, high))
        return list(np.where(empty | (low > high), math.nan, value + 0.0).tolist())

    def member(self, added: Rows) -> Member:
        """A tree that adds its row of `added` to the scores of each cell, and nothing elsewhere."""
        nodes, size, changed = self._nodes, 2 * len(self._halved) + 1, added.any(axis=1)
        nothing = size  # one leaf stands for every box without a change
        kept = np.zeros(size, bool)
        boxes = self._numbers[changed]
        while len(boxes):
            kept[boxes] = True
            boxes = np.unique(self._halved[(boxes[boxes > 0] - 1) // 2])
        order = np.append(np.flatnonzero(kept), nothing)
        place = np.full(size + 1, len(order) - 1)
        place[order] = np.arange(len(order))

        halvings = np.flatnonzero(kept[self._halved])
        splits, (left, right, at) = place[self._halved[halvings]], np.full((3, len(order)), -1)
        left[splits], right[splits] = place[2 * halvings + 1], place[2 * halvings + 2]
        at[splits] = self._at[halvings]
        score = np.zeros((len(order), added.shape[1]))
        score[place[self._numbers[changed]]] = added[changed]
        tree, leaves = Tree.from_nodes(
            term=nodes.inputs[nodes.term[at]],
            threshold=nodes.threshold[at],
            nan_left=nodes.nan_left[at],
            left=left,
            right=right,
            weight=order == nothing,
        )
        return Member(tree, score[leaves])


def search(ensemble: Ensemble, precision: Precision, wanted: Wanted, budget: int) -> Cells:
    """The `wanted` cells, depth first, until the work passes `budget`. `precision` is the inputs'."""
    nodes = _Nodes(ensemble)
    shape = 1, len(nodes.inputs)
    size = len(nodes.roots) + len(nodes.inputs)
    if nodes.count_cells() <= min(FEW_CELLS, _MOST_WORK // size):
        budget = max(budget, 100 * _MOST_WORK)
    everything = np.full(shape, -math.inf), np.full(shape, math.inf), np.ones(shape, bool)
    pending = [_Boxes(np.zeros(1, np.intp), nodes.roots[None].copy(), *everything)]
    numbers, scores, halved, at = [], [], [], []
    count, at_once = 1, max(16, _WORK_AT_ONCE // size)
    while pending and budget > 0 and count < 8 * FEW_CELLS:
        boxes = pending.pop()
        if len(boxes.number) > at_once:
            pending.append(boxes.take(slice(at_once, None)))
            boxes = boxes.take(slice(at_once))
        budget -= size * max(16, len(boxes.number))
        nodes.descend(boxes)
        least, most = nodes.summed(nodes.least, boxes), nodes.summed(nodes.most, boxes)
        widest = boxes.node[np.arange(len(least)), nodes.spread[boxes.node].argmax(axis=1)]
        is_wanted, is_cell = wanted(least, most), nodes.spread[widest] == 0
        numbers.append(boxes.number[is_wanted & is_cell])
        scores.append(least[is_wanted & is_cell])
        rest = np.flatnonzero(is_wanted & ~is_cell)
        halved.append(boxes.number[rest])
        at.append(widest[rest])
        if len(rest):
            pending.append(
                _halves(boxes.take(rest.repeat(2)), nodes, widest[rest].repeat(2), count, precision)
            )
            count += 2 * len(rest)
    join = np.concatenate
    return Cells(join(scores), not pending, join(numbers), nodes, join(halved), join(at))


def _halves(twice: _Boxes, nodes: _Nodes, splits: Indices, first: int, precision: Precision) -> _Boxes:
    """Each pair of equal boxes becomes the left and right side of its split, numbered from `first`."""
    rows, threshold = np.arange(len(splits)), nodes.threshold[splits]
    place, is_left = (rows, nodes.term[splits]), rows % 2 == 0
    low, high = twice.low[place], twice.high[place]
    has_numbers = np.where(is_left, low <= threshold, high > threshold)
    low = np.where(is_left, low, np.maximum(low, above(threshold, precision)))
    high = np.where(is_left, np.minimum(high, threshold), high)
    twice.low[place], twice.high[place] = np.where(has_numbers, (low, high), math.nan)
    twice.nan[place] &= nodes.nan_left[splits] == is_left
    return twice._replace(number=first + rows)

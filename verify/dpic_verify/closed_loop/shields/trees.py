"""A small tree over the policy's inputs whose leaves allow only what is safe in every cell that they touch.

As in dtControl (Ashok et al., 2020), it compresses a table of allowed actions. It may allow less than the
table, and anything where the table has no cell, so its size does not depend on the cells' number.
"""

from __future__ import annotations

import heapq
import itertools
from dataclasses import dataclass, field, replace

import numpy as np

from dpic.base.deadline import check_time
from dpic.tape.program import Floats, Integers
from dpic_verify.closed_loop.shields.images import Mask

_MOST_DEPTH = 32
_THRESHOLDS = 96  # that are tried on each input
_OVERGROWTH = 2


@dataclass(frozen=True, eq=False)
class Table:
    """For each cell, the box of `inputs` that it may show, its weight, and its kind.

    A kind has a row of the options that are `safe`, and of those that are also `usable` under the rules.
    If there are `ranges`, a leaf must allow just one of those rows of options.
    """

    inputs: Floats
    weights: Floats
    kinds: Integers
    safe: Mask
    usable: Mask
    ranges: Mask | None

    def labels(self, present: Mask) -> tuple[Mask, Mask]:
        """For each row of kinds: the most that suits them all, and whether it leaves each kind an action."""
        common = present.astype(np.float32) @ ~self.safe == 0
        if self.ranges is not None:
            sizes = ((~common).astype(np.float32) @ self.ranges.T == 0) * self.ranges.sum(axis=1)
            common = self.ranges[sizes.argmax(axis=1)] & sizes.any(axis=1)[:, None]
        return common, ((common.astype(np.float32) @ self.usable.T > 0) | ~present).all(axis=1)

    def suits(self, label: Mask) -> Mask:
        """The kinds for which some options are all safe, and one is usable."""
        return np.asarray(self.safe[:, label].all(axis=1) & self.usable[:, label].any(axis=1))


@dataclass(eq=False)
class Node:
    """`label` is what it allows as a leaf, and `loss` the weight of the safe options that it then withholds.

    It is in `conflict` if no label suits all of its `cells`. A split goes left where its input is at most its
    threshold. `weights` has each cell's own where the cell's middle comes here, else 0.
    """

    cells: Integers
    weights: Floats
    label: Mask
    loss: float
    conflict: bool
    depth: int
    input: int = 0
    threshold: float = 0.0
    children: list[Node] = field(default_factory=list)

    def leaves(self) -> list[Node]:
        return [leaf for child in self.children for leaf in child.leaves()] or [self]


def grown(table: Table, splits: int) -> Node:
    """A tree with more than so many splits, for `pruned`. Conflicts are split first, then great losses."""
    best = table.labels(np.eye(len(table.safe), dtype=np.bool_))[0].sum(axis=1)
    order = itertools.count()

    def node(cells: Integers, weights: Floats, depth: int) -> Node:
        counts = np.bincount(table.kinds[cells], minlength=len(best))
        totals = np.bincount(table.kinds[cells], weights, len(best))
        [label], [is_fit] = table.labels(counts[None] > 0)
        loss = totals @ (best - label.sum())
        if not is_fit:  # the cells that its label does not suit are given up
            labels = table.labels(np.eye(len(best), dtype=np.bool_)[counts > 0])[0]
            label = max(labels, key=lambda own: counts @ table.suits(own))
            loss = table.safe.shape[1] * (1 + counts @ ~table.suits(label) / len(table.kinds))
        own = Node(cells, weights, label, float(loss), not is_fit, depth)
        if loss > 0 and depth < _MOST_DEPTH:
            heapq.heappush(queue, (-own.loss, next(order), own))
        return own

    queue: list[tuple[float, int, Node]] = []
    root, left = (
        node(np.arange(len(table.kinds)), table.weights / table.weights.sum(), 0),
        _OVERGROWTH * splits,
    )
    while queue and left:
        check_time()
        own = heapq.heappop(queue)[2]
        gain, own.input, own.threshold = max(_best_split(table, own, k) for k in range(table.inputs.shape[2]))
        if gain > -np.inf:
            low, high = table.inputs[own.cells, :, own.input].T
            is_left = _middles(low, high) <= own.threshold
            sides = (low <= own.threshold, is_left), (high > own.threshold, ~is_left)
            own.children = [
                node(own.cells[at], (own.weights * mine)[at], own.depth + 1) for at, mine in sides
            ]
            left -= 1
    return root


def _middles(low: Floats, high: Floats) -> Floats:
    return np.asarray(low.clip(-1e300, 1e300) / 2 + high.clip(-1e300, 1e300) / 2)


def _best_split(table: Table, node: Node, index: int) -> tuple[float, int, float]:
    """The gain, the input and the threshold.

    The gain is in options allowed, plus the fall in Gini impurity: across a slanting boundary, a split allows
    more only after the next one.
    """
    low, high = table.inputs[node.cells, :, index].T
    ends = np.unique(high[:: 1 + len(high) // 4096])
    ends = ends[ends < min(high.max(), np.inf)]
    ends = ends[:: 1 + len(ends) // _THRESHOLDS]
    if not len(ends):
        return -np.inf, index, 0.0
    kinds, n_kinds = table.kinds[node.cells], len(table.safe)
    weights = 1 / np.bincount(kinds)[kinds] if node.conflict else node.weights

    def up_to(values: Floats, weights: Floats | None = None) -> tuple[Floats, Floats]:
        """For each threshold and kind, the total of the values that are at most it, and of the others."""
        places = np.searchsorted(ends, values) * n_kinds + kinds
        totals = np.bincount(places, weights, (len(ends) + 1) * n_kinds).reshape(-1, n_kinds).cumsum(axis=0)
        return totals[:-1], totals[-1] - totals[:-1]

    gains, shrinks = np.zeros(len(ends)), np.ones(len(ends), np.bool_)
    for counts, totals in zip(
        (up_to(low)[0], up_to(high)[1]), up_to(_middles(low, high), weights), strict=True
    ):
        (labels, is_fit), total = table.labels(counts > 0), totals.sum(axis=1)
        allowed = is_fit * (1 if node.conflict else labels.sum(axis=1))
        gains += total * allowed + ((totals @ table.safe) ** 2).sum(axis=1) / (total + 1e-300)
        shrinks &= counts.sum(axis=1) < len(kinds)
    gains[~shrinks] = -np.inf
    return float(gains.max()), index, float(ends[gains.argmax()])


def pruned(node: Node, price: float) -> tuple[Node, float]:
    """The subtree with the least sum of its losses and a price for each split, and that sum."""
    parts = [pruned(child, price) for child in node.children]
    cost = price + sum(cost for _, cost in parts)
    if parts and (cost < node.loss or (node.conflict and price < 1)):
        return replace(node, children=[child for child, _ in parts]), cost
    return replace(node, children=[]), node.loss

"""Splits on sets of a category's values.

The values are put in an order, and cut as a number would be. With two actions or one output, the order of
their means gives the best set (Breiman and others, 1984). With more, it is the order along the first
principal component (Coppersmith, Hong and Hosking, 1999), improved by Chou's iteration (1991).
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dpic.expressions.expression import Among, Input
from dpic.learn.fit.criteria import SQUARED, Statistics, best_cuts
from dpic.learn.fit.cuts import AxisSearch, Candidate
from dpic.learn.fit.draft import Node, Split, Term, leaves, nodes, routed_leaves
from dpic.learn.fit.histograms import sum_by
from dpic.policy.tree import condition_of, split_on

_ORDERS = 3
_ORDERED_BY_CHANCE = 1e-3


def listed_in(term: Term) -> tuple[int, tuple[float, ...]] | None:
    """The input and the values, if this is the term of a split on a set."""
    match condition_of(term):
        case Among(Input(index), values):
            return index, values
    return None


def on_set(index: int, values: Sequence[float]) -> Split:
    """Left where an input has one of these values."""
    return Split(split_on(Among(Input(index), tuple(values))), 0.5)


@dataclass(frozen=True, eq=False)
class Category:
    """The input at `index`. Each sample's value is `values[codes[sample]]`."""

    index: int
    values: np.ndarray
    codes: np.ndarray

    @classmethod
    def of(cls, obs: np.ndarray, index: int) -> Category:
        return cls(index, *np.unique(obs[:, index], return_inverse=True))

    def seen_in(self, rows: np.ndarray) -> list[float]:
        return list(self.values[np.unique(self.codes[rows])].tolist())

    def parting(self, one: np.ndarray, other: np.ndarray) -> tuple[Split, bool]:
        """A split between two sets of rows with no value in common, and whether `one` goes right.

        It lists the side with fewer values, so unseen ones join the other. If the sides are two long runs, as
        a count or a position gives, the values do have an order, and a threshold says the same more briefly.
        """
        sides = self.seen_in(one), self.seen_in(other)
        low, high = sorted(sides)
        if low[-1] < high[0] and math.comb(len(low) + len(high), len(low)) > 2 / _ORDERED_BY_CHANCE:
            return Split.between(Input(self.index), low[-1], high[0]), low is sides[1]
        swapped = len(sides[1]) < len(sides[0])
        return on_set(self.index, sides[swapped]), swapped

    def best_set(self, stats: Statistics, rows: np.ndarray) -> tuple[float, np.ndarray]:
        """The gain of the best set that is found, and whether each row's value is in it."""
        codes, sums = self.codes[rows], np.zeros((len(self.values), stats.table.shape[1]))
        sum_by(codes, stats.table, rows, sums)
        seen = np.flatnonzero(sums[:, -1])
        sums, best, chosen = sums[seen], -np.inf, np.zeros(len(self.values), bool)
        mass, means = _means(sums, stats)
        keys = means @ _principal_axis(means, mass)
        for _ in range(_ORDERS):
            order, gain, places = keys.argsort(kind="stable"), np.empty(1), np.zeros((1, 2), np.int64)
            best_cuts(sums[order][None], stats.bounds, stats.kind, stats.min_leaf, gain, places)
            if gain[0] <= best:
                break
            best, chosen[seen[order]] = float(gain[0]), np.arange(len(order)) <= places[0, 0]
            keys = -(sums @ _savings(sums, chosen[seen], stats)) / mass
        return best, chosen[codes]

    def optimism(self, stats: Statistics, rows: np.ndarray, inside: np.ndarray) -> float:
        """How much of a set's gain is lost when each row goes where the other rows of its value would.

        This is leave-one-out validation. Without it, a category of many values would win by learning noise.
        """
        codes, table = self.codes[rows], stats.table[rows].astype(np.float64)
        saving = table @ _savings(table, inside, stats)
        total, is_alone = np.bincount(codes, saving)[codes], np.bincount(codes)[codes] == 1
        return float(saving @ ((total > 0) - np.where(is_alone, 0.5, total - saving > 0)))


def _means(sums: np.ndarray, stats: Statistics) -> tuple[np.ndarray, np.ndarray]:
    """Each value's weight, and its mean of each output, or each action's share of its costs."""
    columns = sums[:, : stats.bounds[-1]]
    weights = columns[:, 0::2] if stats.kind == SQUARED else columns.sum(axis=1, keepdims=True)
    weights = np.maximum(weights, 1e-100)
    return weights.sum(axis=1), (columns[:, 1::2] if stats.kind == SQUARED else columns) / weights


def _principal_axis(points: np.ndarray, mass: np.ndarray) -> np.ndarray:
    centred = points - np.average(points, axis=0, weights=mass)
    axis: np.ndarray = np.linalg.eigh(centred.T * mass @ centred)[1][:, -1]
    return axis if axis[np.abs(axis).argmax()] > 0 else -axis  # its sign depends on the library


def _savings(sums: np.ndarray, inside: np.ndarray, stats: Statistics) -> np.ndarray:
    """What a unit of each column saves by joining the rows of `sums` that are `inside`, and not the rest."""
    return np.asarray(stats.slope(sums[~inside].sum(axis=0)) - stats.slope(sums[inside].sum(axis=0)))


def category_of(term: Term, categories: Mapping[int, Category]) -> Category | None:
    """The category that a split tests, by a set or by a threshold."""
    if isinstance(term, Input):
        return categories.get(term.index)
    return categories.get(listed[0]) if (listed := listed_in(term)) else None


@dataclass(frozen=True, eq=False)
class SetSearch:
    """Finds splits on single inputs, with sets for those that are categories."""

    axis: AxisSearch
    categories: Mapping[int, Category]

    def candidates(self, parts: Sequence[np.ndarray], parent: Candidate | None = None) -> list[Candidate]:
        found = self.axis.candidates(parts, parent)
        return list(map(self._improved, found)) if self.categories else found

    def _improved(self, candidate: Candidate) -> Candidate:
        rows, stats = candidate.rows, self.axis.stats
        best = replace(candidate, split=partial(self._restated, candidate))
        for category in self.categories.values():
            if len(category.values) > 2:  # a threshold parts two values in the only way
                gain, inside = category.best_set(stats, rows)
                if gain > best.gain and (gain := gain - category.optimism(stats, rows, inside)) > best.gain:
                    best = replace(best, gain=gain, split=partial(_parting, category, rows, inside))
        return best

    def _restated(self, candidate: Candidate) -> Split:
        category = category_of((split := candidate.split()).term, self.categories)
        return category.parting(*split.divide(self.axis.obs, candidate.rows))[0] if category else split


def _parting(category: Category, rows: np.ndarray, inside: np.ndarray) -> Split:
    return category.parting(rows[inside], rows[~inside])[0]


def regroup(root: Node, obs: np.ndarray, rows: np.ndarray, categories: Mapping[int, Category]) -> None:
    """Where a subtree tests only one category, leave it one leaf for each action, and list no value twice."""
    splits = [node for node in nodes(root) if node.split]
    sole: dict[Node, Category | None] = {}
    for node in reversed(splits):
        assert node.split is not None
        own = category_of(node.split.term, categories)
        sole[node] = own if all(sole.get(child, own) is own for child in node.children) else None
    pending = [(root, rows)]
    while pending:
        node, rows = pending.pop()
        if node.split is None:
            continue
        if not (category := sole[node]) or len(leaves(node)) == 2:
            pending += zip(node.children, node.split.divide(obs, rows), strict=True)
        elif any(each.split and listed_in(each.split.term) for each in nodes(node)):
            groups: dict[object, list[float]] = {}
            for leaf, here in routed_leaves(node, obs, rows):
                groups.setdefault(leaf.value, []).extend(category.seen_in(here))
            (last, _), *others = sorted(groups.items(), key=lambda group: -len(group[1]))
            chain = Node(last)
            for value, members in others:
                chain = Node(None, on_set(category.index, members), (Node(value), chain))
            node.become(chain)

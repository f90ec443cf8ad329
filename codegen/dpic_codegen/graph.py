"""A tree made ready for code generation.

Leaves that act alike get the same number, their code, and splits that cannot change the code are dropped.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dpic.expressions import expression as ex
from dpic.expressions.expression import Sum
from dpic.policy.policy import Policy
from dpic.policy.tree import Tree


class Split(NamedTuple):
    """A child is a later split's index, or `~code`. A share is of all samples."""

    term: int | Sum
    threshold: float
    nan_left: bool
    left: int
    right: int
    left_share: float = 0.0
    right_share: float = 0.0

    @property
    def sides(self) -> tuple[int, int]:
        """The child that NaN does not take, which a plain comparison selects, and the other."""
        return (self.right, self.left) if self.nan_left else (self.left, self.right)


@dataclass(frozen=True)
class Graph:
    splits: list[Split]
    root: int

    @cached_property
    def sizes(self) -> list[int]:
        """How many splits are at and under each split, a shared one counting for each way to it."""
        return self.totals([1] * len(self.splits))

    def totals(self, weights: Sequence[int]) -> list[int]:
        """As `sizes`, with a weight for each split."""
        totals = list(weights)
        for index, split in reversed(list(enumerate(self.splits))):
            under = sum(totals[child] for child in split.sides if child >= 0)
            totals[index] = min(totals[index] + under, 1 << 60)
        return totals

    @cached_property
    def heights(self) -> list[int]:
        """The most splits on a path from each split."""
        heights = [0] * len(self.splits)
        for index, split in reversed(list(enumerate(self.splits))):
            heights[index] = 1 + max(heights[child] if child >= 0 else 0 for child in split.sides)
        return heights

    def size(self, node: int = 0) -> int:
        return self.sizes[node] if node >= 0 and self.splits else 0

    def height(self, node: int = 0) -> int:
        return self.heights[node] if node >= 0 and self.splits else 0

    @property
    def mean_depth(self) -> float:
        return sum(split.left_share + split.right_share for split in self.splits)

    @property
    def has_sums(self) -> bool:
        return any(isinstance(split.term, Sum) for split in self.splits)


def graph_of(tree: Tree, codes: Sequence[int]) -> Graph:
    """A tree's graph, given a code for each leaf."""
    all_left = (tree.nan_left & (tree.threshold == np.inf)).tolist()
    # For each node, the first split at or under it that matters, or else `~code`.
    same = tree.fold((~code for code in codes), lambda at, a, b: a if a == b or all_left[at] else at)
    share = tree.fold(tree.share.tolist(), lambda _, left, right: min(1.0, left + right))

    reached, kept = {same[tree.root]}, []
    for index, (*_, left, right) in enumerate(tree.splits):
        if index in reached:
            kept.append(index)
            reached.update((same[left], same[right]))
    number = {index: place for place, index in enumerate(kept)}
    splits = []
    for index in kept:
        term, threshold, nan_left, left, right = tree.splits[index]
        children = number.get(same[left], same[left]), number.get(same[right], same[right])
        compared = term if term >= 0 else tree.sums[~term]
        splits.append(Split(compared, threshold, nan_left, *children, share[left], share[right]))
    return Graph(splits, 0 if splits else same[tree.root])


def nodes_of(policy: Policy) -> list[ex.Expression]:
    """The parts of a policy's sums, shield and features. Those of a feature come once."""
    wholes = [*policy.expressions, *(feature.part for feature in policy.features)]
    return [node for whole in wholes for node in ex.walk(whole, into_features=False)]


def tests_of(policy: Policy) -> list[ex.Compare | ex.Among | ex.IsNan]:
    """Each test that a policy makes, other than a split's own comparison."""
    return [node for node in nodes_of(policy) if isinstance(node, ex.Compare | ex.Among | ex.IsNan)]


def joined(graphs: Sequence[Graph]) -> tuple[list[Split], list[int]]:
    """The splits of several graphs in one list, and where each graph starts. A lone leaf gets a split."""
    splits: list[Split] = []
    roots = []
    for graph in graphs:
        roots.append(start := len(splits))
        for split in graph.splits or [Split(0, 0.0, False, graph.root, graph.root)]:
            left, right = (child + start if child >= 0 else child for child in (split.left, split.right))
            splits.append(split._replace(left=left, right=right) if start else split)
    return splits, roots


def by_levels(graph: Graph) -> tuple[list[Split], list[int]]:
    """The splits of a graph that shares none, level after level, and the bounds of the levels."""
    splits: list[Split] = []
    order, levels = [0], [0]
    while levels[-1] < len(order):
        levels.append(len(order))
        for split in (graph.splits[node] for node in order[levels[-2] : levels[-1]]):
            children = []
            for child in (split.left, split.right):
                children.append(len(order) if child >= 0 else child)
                order += [child] * (child >= 0)
            splits.append(split._replace(left=children[0], right=children[1]))
    return splits, levels

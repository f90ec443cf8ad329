"""Splits on category sets, or with a number that means missing, lowered to tests of thresholds."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dpic.base.floats import Precision, below
from dpic.policy.bodies import Member
from dpic.policy.tree import Node, Tree


@dataclass(frozen=True)
class Route:
    """Where a split sends each value. The side can change only just above one of `edges`."""

    goes_left: Callable[[float], bool]
    edges: Iterable[float]


def edges_around(values: ArrayLike, precision: Precision) -> list[float]:
    """The edges that set each of some values apart, and that end a range just below each."""
    exact = np.ravel(np.asarray(values, dtype=np.float64))
    return [*below(exact, precision).tolist(), *exact.tolist()]


def member(
    *,
    term: ArrayLike,
    threshold: ArrayLike,
    nan_left: ArrayLike,
    left: ArrayLike,
    right: ArrayLike,
    weight: ArrayLike,
    score: NDArray[np.floating],
    column: int = 0,
    routes: Mapping[int, Route] | None = None,
) -> Member:
    """A tree from arrays with an entry a node, as for `Tree.from_nodes`. `routes` replace some splits."""
    columns = [np.asarray(array) for array in (term, threshold, nan_left, left, right)]
    if len(score) != len(columns[0]):
        raise ValueError("a tree's node arrays differ in length")
    if routes:
        nodes: list[Node] = list(zip(*(array.tolist() for array in columns), strict=True))
        for index, route in routes.items():
            _lower(nodes, index, route)
        weight = np.pad(np.asarray(weight), (0, len(nodes) - len(score)))
        columns = [np.array(array) for array in zip(*nodes, strict=True)]
    term, threshold, nan_left, left, right = columns
    weight = np.maximum(weight, 0)  # sample weights and hessians can be negative
    tree, leaves = Tree.from_nodes(
        term=term, threshold=threshold, nan_left=nan_left, left=left, right=right, weight=weight
    )
    return Member(tree, score[leaves].reshape(len(leaves), -1).astype(np.float64), column)


def _lower(nodes: list[Node], index: int, route: Route) -> None:
    """Replace a node with a binary search over the ranges that go the same way."""
    term, _, _, left, right = nodes[index]

    def child(value: float) -> int:
        return left if route.goes_left(value) else right

    steps = [(end, child(end)) for end in sorted({*route.edges, math.inf})]
    ranges = [step for step, following in pairwise(steps) if step[1] != following[1]] + steps[-1:]
    targets, nan_child = [target for _, target in ranges], child(math.nan)
    if len(ranges) == 1:
        nodes[index] = term, math.inf, False, targets[0], nan_child
        return
    nan_range = targets.index(nan_child)  # NaN follows the first range that ends where it should

    def search(first: int, last: int) -> int:
        if first == last:
            return targets[first]
        middle = (first + last) // 2
        children = search(first, middle), search(middle + 1, last)
        nodes.append((term, ranges[middle][0], first <= nan_range <= middle, *children))
        return len(nodes) - 1

    search(0, len(ranges) - 1)
    nodes[index] = nodes.pop()

"""A tree while it is being worked on: linked nodes that may be changed in place."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from dpic.expressions import arrays
from dpic.expressions.expression import Input, Number, Sum, Value
from dpic.policy.tree import Tree

Term = Input | Sum


def term_values(term: Term, obs: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A term as the Policy computes it, for some rows, without copying their other inputs."""
    if isinstance(term, Input):
        return np.asarray(obs[:, term.index][rows])
    with np.errstate(all="ignore"):
        parts = (_part_values(part, obs, rows) for part in term.parts)
        return np.asarray(reduce(np.add, map(np.multiply, np.array(term.weights), parts)))


def _part_values(part: Value, obs: np.ndarray, rows: np.ndarray) -> np.ndarray | float:
    if isinstance(part, Input):
        return np.asarray(obs[:, part.index][rows])
    return part.value if isinstance(part, Number) else arrays.value_of(part, obs[rows])


@dataclass(frozen=True)
class Split:
    """Left where the term is at most the threshold. NaN goes right, as a plain comparison sends it."""

    term: Term
    threshold: float

    @classmethod
    def between(cls, term: Term, below: float, above: float) -> Split:
        """At the shortest decimal that sends `below` left and `above` right; of several, the most central."""
        stored = np.float32 if isinstance(term, Input) else float
        if below <= 0 < above:
            return cls(term, 0.0)
        low = below if below > -math.inf else 2 * above - 1
        high = above if above < math.inf else 2 * below + 1
        # The gap holds at most one multiple of the first power of ten, and at least one of the second.
        coarse = -math.floor(math.log10(high - low)) - 1
        for decimals in (coarse, coarse + 1):
            for near in ((low + high) / 2, low):
                short = round(near, decimals)
                if abs(short) < 3.4e38 and below <= (threshold := float(stored(short))) < above:
                    return cls(term, threshold)
        return cls(term, below)

    def divide(self, obs: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows that go left, and those that go right."""
        goes_left = term_values(self.term, obs, rows) <= self.threshold
        return rows.compress(goes_left), rows.compress(~goes_left)


@dataclass(eq=False, repr=False)
class Node:
    """A split with two children, or a leaf with a `value`: action indices, or constants and formulas."""

    value: Hashable = None
    split: Split | None = None
    children: tuple[Node, ...] = ()

    def become(self, other: Node) -> None:
        self.value, self.split, self.children = other.value, other.split, other.children


def nodes(root: Node) -> Iterator[Node]:
    """Depth first and left first. A node's children are read only after the caller has had it."""
    pending = [root]
    while pending:
        yield (node := pending.pop())
        pending += reversed(node.children)


def leaves(root: Node) -> list[Node]:
    return [node for node in nodes(root) if node.split is None]


def routed(root: Node, obs: np.ndarray, rows: np.ndarray) -> Iterator[tuple[Node, np.ndarray]]:
    """The nodes in the order of `nodes`, each with the rows that reach it. The caller may change a node."""
    pending = [(root, rows)]
    while pending:
        node, rows = pending.pop()
        yield node, rows
        if node.split is not None:
            left, right = node.split.divide(obs, rows)
            pending += (node.children[1], right), (node.children[0], left)


def routed_leaves(root: Node, obs: np.ndarray, rows: np.ndarray) -> Iterator[tuple[Node, np.ndarray]]:
    return ((node, here) for node, here in routed(root, obs, rows) if node.split is None)


def from_tree(tree: Tree, values: Sequence[Hashable]) -> Node:
    """The nodes of a tree whose splits share no children, given each leaf's value."""
    made = {~leaf: Node(value) for leaf, value in enumerate(values)}
    for index in reversed(range(tree.n_splits)):
        _, threshold, _, left, right = tree.splits[index]
        made[index] = Node(None, Split(tree.term_of(index), threshold), (made.pop(left), made.pop(right)))
    return made[tree.root]


def to_tree(root: Node, leaf_weights: Sequence[float]) -> Tree:
    """The flat form. Its leaves, like their weights, are in the order of `leaves`."""
    order = list(nodes(root))
    number = {node: index for index, node in enumerate(order)}
    term, left, right = (np.full(len(order), -1) for _ in range(3))
    threshold, weight = np.zeros((2, len(order)))
    sums: list[Sum] = []
    for index, node in enumerate(order):
        if node.split is not None:
            if isinstance(node.split.term, Sum):
                sums.append(node.split.term)
            term[index] = node.split.term.index if isinstance(node.split.term, Input) else -len(sums)
            threshold[index] = node.split.threshold
            left[index], right[index] = number[node.children[0]], number[node.children[1]]
    weight[left < 0] = leaf_weights
    nan_left = np.zeros(len(order), bool)
    return Tree.from_nodes(
        term=term, threshold=threshold, nan_left=nan_left, left=left, right=right, weight=weight, sums=sums
    )[0]

"""Trees as the arrays that compiled episodes walk. They are data, so another tree needs no other code."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dpic.base.floats import narrowed
from dpic.base.kernels import inner
from dpic.expressions.expression import Feature, Input, Number, Sum
from dpic.policy.bodies import Body, ContinuousTree, DiscreteTree, Ensemble
from dpic.policy.policy import Policy
from dpic.policy.tree import Tree
from dpic.tape.program import Floats, Integers

ONE = -1
"""In place of an input: a number that multiplies nothing."""


class Forest(NamedTuple):
    """Bodies side by side. `bodies[k]` has the places at which one starts in `nodes`, `reads` and `numbers`.

    A node is (first, end, input, nan_left, left, right), and a body's first nodes are its roots. `first` is
    the place of a split's threshold or of a leaf's constant. A sum's weights follow up to `end`, and `reads`
    has the input of each. A split without a sum reads `input`. A child `~k` is a leaf, whose columns are the
    nodes from k on. A root is (0, 0, columns of each leaf, 0, first split or leaf, 0).
    """

    bodies: Integers
    nodes: Integers
    reads: Integers
    numbers: Floats


@inner
def walk(forest: Forest, trees: int, bodies: Integers, due: Floats, inputs: Floats, leaves: Floats) -> None:
    """Write the columns of the `leaves` that each lane's body reaches, if the lane is `due`.

    `inputs` starts a row early, with ONE's, which holds 1. Unsigned indices save a test for their sign.
    """
    starts, nodes, reads, numbers = forest
    at = np.uint64
    for signed in range(len(bodies)):
        lane = at(signed)
        if not due[lane]:
            continue
        body, column = at(bodies[lane]), 0
        base, read, number = starts[body, 0], starts[body, 1], starts[body, 2]
        for root in range(base, base + trees):
            child, left = nodes[at(root), 4], nodes[at(root), 2]
            while left:
                node = at(base + (child if child >= 0 else ~child))
                first, own = nodes[node, 0], numbers[at(number + nodes[node, 0])]
                if nodes[node, 2] >= 0:
                    value = inputs[at(nodes[node, 2] - ONE), lane] if child >= 0 else own
                else:
                    value = -0.0
                    for k in range(first + 1, nodes[node, 1]):
                        value += numbers[at(number + k)] * inputs[at(reads[at(read + k)] - ONE), lane]
                if child >= 0:
                    goes_left = (value <= own) | ((value != value) & (nodes[node, 3] != 0))
                    child = nodes[node, at(5 - goes_left)]
                else:
                    leaves[at(column), lane] = value if value == value else own
                    child, column, left = child - 1, column + 1, left - 1


class Shape:
    """A body for a policy, split into its structure and the `numbers` that a search may change.

    Those are, split by split, the threshold and then its sum's weights; and then, for each output of each
    leaf, the weights of its formula or else its constant. For each of them, `inputs` has the input that it
    multiplies, or ONE, and `owners` has its split, or `~leaf`. Each feature in the policy's own sums is read
    as one more input, and so is each sum of anything else. Those are `nested`, and their weights are fixed.
    """

    def __init__(self, policy: Policy, body: Body | None = None) -> None:
        self._policy, self._body = policy, body or policy.body
        parts = (part for total in policy.sums for part in total.parts if isinstance(part, Feature))
        self.nested: dict[Sum | Feature, int] = {part: k for k, part in enumerate(dict.fromkeys(parts))}
        self._reads: list[int] = []
        self._numbers: list[float] = []
        tables = _leaf_tables(policy, self._body)
        self.n_trees, self.n_columns = len(tables), sum(table.shape[1] for _, table in tables)
        self._nodes = [0] * 6 * len(tables)
        for root, (tree, table) in enumerate(tables):
            self._add(root, tree, table)

    def _add(self, root: int, tree: Tree, table: NDArray[Any]) -> None:
        splits, columns = len(self._nodes) // 6, table.shape[1]
        leaves = splits + tree.n_splits
        child = [*range(splits, leaves), *(~(leaves + columns * k) for k in reversed(range(len(table))))]
        self._nodes[6 * root : 6 * root + 6] = 0, 0, columns, 0, child[tree.root], 0
        for term, threshold, nan_left, left, right in tree.splits:
            span = self._entry(threshold, tree.sums[~term] if term < 0 else None)
            self._nodes += (*span, term, nan_left, child[left], child[right])
        formulas = self._body.formula if isinstance(self._body, ContinuousTree) else None
        for leaf, row in enumerate(table.tolist()):
            for column, constant in enumerate(row):
                formula = formulas[leaf][column] if formulas else None
                self._nodes += (*self._entry(constant, formula), -1 if formula else 0, 0, 0, 0)

    def _entry(self, number: float, total: Sum | None) -> tuple[int, int]:
        first = len(self._numbers)
        self._numbers.append(number)
        self._reads.append(ONE)
        if total and all(isinstance(part, Input | Number | Feature) for part in total.parts):
            for weight, part in zip(total.weights, total.parts, strict=True):
                self._numbers.append(weight * part.value if isinstance(part, Number) else weight)
                self._reads.append(self._place(part))
        elif total:
            self._numbers.append(1.0)
            self._reads.append(self._place(total))
        return first, len(self._numbers)

    def _place(self, value: Any) -> int:
        if isinstance(value, Input | Number):
            return value.index if isinstance(value, Input) else ONE
        return len(self._policy.inputs) + self.nested.setdefault(value, len(self.nested))

    @cached_property
    def _free(self) -> Integers:
        """For each number that may change: its place, its owner, and for a leaf's constant its output."""
        body, free = self._body, list[tuple[int, int, int]]()
        assert not isinstance(body, Ensemble)
        splits = body.tree.n_splits
        for node in range(splits + (body.constant.size if isinstance(body, ContinuousTree) else 0)):
            first, end = self._nodes[6 * node + 6 : 6 * node + 8]
            leaf, output = divmod(node - splits, self.n_columns)
            weights = [p for p in range(first + 1, end) if self._reads[p] < len(self._policy.inputs)]
            if node < splits:
                free += [(place, node, -1) for place in (first, *weights)]
            else:
                free += [(p, ~leaf, -1) for p in weights] if end > first + 1 else [(first, ~leaf, output)]
        return np.array(free, np.int64).reshape(-1, 3).T

    @property
    def numbers(self) -> Floats:
        return np.take(self._numbers, self._free[0, :])

    @property
    def inputs(self) -> Integers:
        return np.take(self._reads, self._free[0, :])

    @property
    def owners(self) -> Integers:
        return np.array(self._free[1])

    def _filled(self, numbers: ArrayLike) -> Floats:
        """All numbers for each row of free ones. Each that differs is rounded to what a policy can hold."""
        own, (places, _, outputs) = self.numbers, self._free
        given = np.array(numbers, np.float64, ndmin=2)
        if given.shape[1:] != own.shape or np.isnan(given).any():
            raise ValueError(f"a candidate must be {len(own)} numbers, none of them NaN")
        most = float(np.finfo(np.float32).max)
        ranges = np.array([*((output.low, output.high) for output in self._policy.outputs), (-most, most)])
        rounded = narrowed(given.clip(*ranges[outputs].T), "float32")
        filled = np.tile(self._numbers, (len(given), 1))
        filled[:, places] = np.where(given == own, own, rounded)
        return filled

    def body(self, numbers: ArrayLike) -> DiscreteTree | ContinuousTree:
        """The tree that plays exactly as a candidate with these numbers does."""
        body, filled = self._body, self._filled(numbers)[0].tolist()
        assert not isinstance(body, Ensemble)
        spans = list(zip(self._nodes[6::6], self._nodes[7::6], strict=True))
        parts: list[Any] = [*map(Input, range(len(self._policy.inputs))), *self.nested, Number(1)]

        def total(first: int, end: int) -> Sum | None:
            reads = self._reads[first + 1 : end]
            if reads and isinstance(whole := parts[reads[0]], Sum):
                return whole
            return Sum(tuple(filled[first + 1 : end]), tuple(parts[k] for k in reads)) if reads else None

        count, sums = body.tree.n_splits, dict[Sum, int]()
        firsts, totals = np.array([filled[first] for first, _ in spans]), [total(*span) for span in spans]
        terms = [
            term if own is None else ~sums.setdefault(own, len(sums))
            for term, own in zip(body.tree.term, totals, strict=False)
        ]
        tree = replace(body.tree, term=np.array(terms), threshold=firsts[:count], sums=tuple(sums))
        if isinstance(body, DiscreteTree):
            return replace(body, tree=tree)
        formula = [tuple(totals[k : k + self.n_columns]) for k in range(count, len(spans), self.n_columns)]
        return ContinuousTree(tree, firsts[count:].reshape(body.constant.shape), tuple(formula))

    def candidates(self, numbers: ArrayLike) -> Forest:
        """A body for each row of numbers. They share the structure."""
        filled, own = self._filled(numbers), Shape.joined([self])
        bodies = np.zeros((len(filled), 3), np.int64)
        bodies[:, 2] = np.arange(len(filled)) * filled.shape[1]
        return own._replace(bodies=bodies, numbers=filled.ravel())

    @staticmethod
    def joined(shapes: Sequence[Shape]) -> Forest:
        bodies, nodes, reads, numbers = [], list[int](), list[int](), list[float]()
        for shape in shapes:
            bodies.append((len(nodes) // 6, len(reads), len(numbers)))
            nodes += shape._nodes
            reads += shape._reads
            numbers += shape._numbers
        return Forest(
            np.array(bodies, np.int64).reshape(-1, 3),
            np.array(nodes, np.int64).reshape(-1, 6),
            np.array(reads, np.int64),
            np.array(numbers, np.float64),
        )


def _leaf_tables(policy: Policy, body: Body) -> list[tuple[Tree, NDArray[Any]]]:
    """Each tree, with the columns of its leaves that `lowering.decided` takes."""
    if isinstance(body, Ensemble):
        return [(member.tree, member.score) for member in body.members]
    if isinstance(body, ContinuousTree):
        return [(body.tree, body.constant)]
    if not policy.guards:
        return [(body.tree, body.action)]
    return [(body.tree, np.hstack([body.action, replace(policy, body=body).leaf_merit]))]

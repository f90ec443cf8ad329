"""A tree as a matrix of weights on standardised inputs, and the way to and from a policy's body."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from dpic.base.floats import FLOAT32_MAX
from dpic.expressions.expression import Input, Number, Sum, value_of
from dpic.learn.fit import draft
from dpic.learn.fit.draft import Node, Split, Term
from dpic.learn.fit.goals import Body, Goal, Targets
from dpic.policy.bodies import ContinuousTree, DiscreteTree

_RESOLUTION = 0.002  # of a saved weight, in standard units
_RIDGE = 0.01  # on the inputs' correlations, so that a direction of little variance is not blown up


@dataclass(frozen=True, eq=False)
class Units:
    """The inputs that sums may read, and the centre and spread of those and of each continuous output."""

    inputs: np.ndarray
    centre: np.ndarray
    spread: np.ndarray
    low: np.ndarray
    high: np.ndarray
    output_centre: np.ndarray
    output_spread: np.ndarray

    @classmethod
    def of(cls, obs: np.ndarray, goal: Goal) -> Self:
        """Inputs that are constant, or anywhere not finite, are left out."""
        inputs = np.flatnonzero(np.isfinite(obs).all(axis=0) & (obs != obs[0]).any(axis=0))
        values = obs[:, inputs].astype(np.float64)
        outputs = [np.empty(0)] * 4
        if isinstance(goal, Targets):
            low, high, actions = (each.astype(np.float64) for each in (goal.low, goal.high, goal.actions))
            spread = np.maximum(
                actions.std(axis=0), np.where(high - low < FLOAT32_MAX, (high - low) / 100, 0)
            )
            outputs = [low, high, actions.mean(axis=0), np.where(spread > 0, spread, 1)]
        return cls(inputs, values.mean(axis=0), values.std(axis=0), *outputs)

    def rows(self, obs: np.ndarray) -> np.ndarray:
        """The standardised inputs, and then a column of ones."""
        rows = np.ones((len(obs), len(self.inputs) + 1), np.float32)
        rows[:, :-1] = np.nan_to_num((obs[:, self.inputs] - self.centre) / self.spread).clip(-1e3, 1e3)
        return rows

    def outputs(self, actions: np.ndarray) -> np.ndarray:
        return np.asarray(((actions - self.output_centre) / self.output_spread).clip(-1e30, 1e30), np.float32)


def second_moments(rows: np.ndarray) -> np.ndarray:
    return np.asarray(rows.T @ rows / len(rows) + _RIDGE * np.eye(rows.shape[1]))


def whitening(rows: np.ndarray) -> np.ndarray:
    """The symmetric matrix that leaves the columns of the rows uncorrelated."""
    variances, axes = np.linalg.eigh(second_moments(rows))
    return np.asarray(axes / np.sqrt(variances) @ axes.T, np.float32)


@dataclass(frozen=True, eq=False)
class Model:
    """`weights` has a row for each split, which goes left unless it is positive, and then one for each output
    of each leaf. A discrete leaf has no rows, but its `actions`. `children` are numbered as in a `Tree`.
    """

    units: Units
    children: np.ndarray
    weights: np.ndarray
    actions: np.ndarray
    costs: np.ndarray | None = None  # as in a `DiscreteTree`

    @classmethod
    def of(cls, body: Body, units: Units) -> Self:
        """Inputs that the units leave out count as zero."""
        tree, places = body.tree, {index: place for place, index in enumerate(units.inputs.tolist())}

        def row(term: Term | None, offset: float) -> np.ndarray:
            weights = np.zeros(len(places))
            total = Sum((1.0,), (term,)) if isinstance(term, Input) else term
            for weight, part in zip(total.weights, total.parts, strict=True) if total else ():
                if not isinstance(part, Input):
                    offset += weight * value_of(part, ())
                elif part.index in places:
                    weights[places[part.index]] += weight
            return np.append(weights * units.spread, np.clip(offset + weights @ units.centre, -1e30, 1e30))

        rows = [row(tree.term_of(split), -threshold) for split, threshold in enumerate(tree.threshold)]
        rows = [each / (np.linalg.norm(each) or 1) for each in rows]
        if isinstance(body, ContinuousTree):
            for constants, formulas in zip(body.constant, body.formula, strict=True):
                offsets = [
                    0 if each else constant for each, constant in zip(formulas, constants, strict=True)
                ]
                own = map(row, formulas, offsets - units.output_centre)
                rows += map(np.divide, own, units.output_spread)
        weights = np.reshape(rows, (-1, len(places) + 1))
        leaves = (body.action, body.cost) if isinstance(body, DiscreteTree) else (np.empty(0), None)
        return cls(units, np.column_stack([tree.left, tree.right]), weights, *leaves)

    @property
    def n_splits(self) -> int:
        return len(self.children)

    @property
    def n_outputs(self) -> int:
        return len(self.units.low)

    @cached_property
    def paths(self) -> np.ndarray:
        """`paths[side, split, leaf]` is 1 if the way to the leaf goes to that side of the split."""
        paths = np.zeros((2, self.n_splits, self.n_splits + 1), np.float32)
        for split in reversed(range(self.n_splits)):
            for side, child in enumerate(self.children[split]):
                if child < 0:
                    paths[side, split, ~child] = 1
                else:
                    paths[side, split] = paths[:, child].sum(axis=0)
        return paths

    def reached(self, goes_right: np.ndarray) -> np.ndarray:
        """Whether each sample, a column, reaches each leaf, given where it would go at each split."""
        return np.asarray(self.paths[0].T @ goes_right + self.paths[1].T @ ~goes_right == 0)

    def margins(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self.weights[: self.n_splits] @ rows.T)

    def normalised(self, rows: np.ndarray) -> Self:
        """The same tree, with each split scaled to a mean margin of 1 on the rows that reach it."""
        margins, weights = self.margins(rows), self.weights.copy()
        here = self.paths.sum(axis=0) @ self.reached(margins > 0) + 1e-3
        weights[: self.n_splits] /= np.average(np.abs(margins), 1, here, keepdims=True) + 1e-30
        return replace(self, weights=weights)

    def body(self, rows: np.ndarray) -> Body:
        """The tree with short float32 weights. `rows` give the leaves' shares, and their constants."""
        units, count = self.units, self.n_splits
        reached = self.reached(self.margins(rows) > 0)
        nodes = {~leaf: Node(leaf) for leaf in range(count + 1)}
        for split in reversed(range(count)):
            test, is_swapped = self._split(self.weights[split])
            left, right = (nodes[child] for child in self.children[split][:: -1 if is_swapped else 1])
            nodes[split] = Node(None, test, (left, right)) if test else left
        root = nodes[0 if count else ~0]
        order = np.array([leaf.value for leaf in draft.leaves(root)])
        tree = draft.to_tree(root, reached.sum(axis=1)[order])
        if not self.n_outputs:
            return DiscreteTree(tree, self.actions[order], None if self.costs is None else self.costs[order])
        constants, formulas = np.empty((len(order), self.n_outputs)), []
        for place, leaf in enumerate(order):
            own = self.weights[count:].reshape(count + 1, self.n_outputs, -1)[leaf]
            means = own @ rows[reached[leaf] | ~reached[leaf].any()].mean(axis=0)
            means = means * units.output_spread + units.output_centre
            constants[place] = list(map(_rounded, means, _RESOLUTION * units.output_spread))
            formulas.append(tuple(map(self._formula, own, units.output_centre, units.output_spread)))
        return ContinuousTree(tree, constants.clip(units.low, units.high).astype(np.float32), tuple(formulas))

    def _split(self, row: np.ndarray) -> tuple[Split | None, bool]:
        """The test, whose main weight is 1, and whether that swaps its sides. None if it reads no input."""
        if not row[:-1].any():
            return None, bool(row[-1] > 0)
        main = np.abs(row[:-1]).argmax()
        scale = self.units.spread[main] / row[main]
        terms, offset = self._terms(row * scale, _RESOLUTION * self.units.spread[main])
        if len(terms) == 1:
            return Split(terms[0][1], float(np.float32(-offset))), bool(scale < 0)
        return Split(Sum(*zip(*terms, strict=True)), -offset), bool(scale < 0)

    def _formula(self, row: np.ndarray, centre: float, spread: float) -> Sum | None:
        row = row * spread
        terms, offset = self._terms(np.append(row[:-1], row[-1] + centre), _RESOLUTION * spread)
        return Sum(*zip(*terms, *[(1.0, Number(offset))] * bool(offset), strict=True)) if terms else None

    def _terms(self, row: np.ndarray, resolution: float) -> tuple[list[tuple[float, Input]], float]:
        """Each (weight, input) in the environment's units, and the offset."""
        units = self.units
        weights = np.array(list(map(_rounded, row[:-1] / units.spread, resolution / units.spread)))
        weights = weights.clip(-FLOAT32_MAX, FLOAT32_MAX).astype(np.float32)
        pairs = zip(weights.tolist(), units.inputs.tolist(), strict=True)
        terms = [(weight, Input(index)) for weight, index in pairs if weight]
        return terms, _rounded(row[-1] - weights @ units.centre, resolution)


def _rounded(value: float, tolerance: float) -> float:
    return round(float(value), -math.floor(math.log10(2 * tolerance)))

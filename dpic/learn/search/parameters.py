"""A tree's thresholds and weights as one vector, scaled by the states that reach each node."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from dpic.expressions.expression import Input, Number, Sum, value_of
from dpic.learn.fit.draft import Split, term_values
from dpic.learn.fit.goals import Body
from dpic.learn.search.settings import Plan
from dpic.policy.bodies import ContinuousTree
from dpic.policy.policy import Policy
from dpic.policy.tree import condition_of


@dataclass(frozen=True, eq=False)
class Affine:
    """A split's test (left where it is not positive) or a leaf's output, as a function of some inputs:

    `scale × (numbers[0] + numbers[1:] · (inputs - centre) / spread)`
    """

    node: int  # a split's index, or ~leaf
    output: int
    inputs: np.ndarray
    centre: np.ndarray
    spread: np.ndarray
    scale: float
    start: np.ndarray  # the numbers of the tree as it is
    free_weights: bool  # if not, only `numbers[0]` may move

    def unscaled(
        self, numbers: np.ndarray, resolution: float, dense: bool
    ) -> tuple[list[tuple[float, Any]], float]:
        """Each (weight, input), and the offset, rounded to `resolution`. A test's main weight is ±1."""
        scale, weights = self.scale, numbers[1:] / self.spread
        if self.node >= 0 and not dense:
            scale = 1 / abs(weights[np.abs(numbers[1:]).argmax()])
        weights = weights * scale
        if resolution:
            weights = np.array(list(map(_rounded, weights, 2 * resolution * scale / self.spread)))
        offset = _rounded(numbers[0] * scale - (weights * self.centre).sum(), resolution * scale)
        pairs = zip(weights.astype(np.float32).tolist(), self.inputs.tolist(), strict=True)
        return [(weight, Input(index)) for weight, index in pairs if weight or dense], offset


class Parameters:
    """The affine functions of a policy's tree, or of a random part of a large one, given its own states."""

    def __init__(self, policy: Policy, obs: np.ndarray, plan: Plan, rng: np.random.Generator) -> None:
        assert isinstance(policy.body, Body)
        self._base, self._outputs, self._plan, self._rng = policy.body, policy.outputs, plan, rng
        self.policy = policy
        self._whole = {index: own for index, own in enumerate(policy.inputs.whole) if own}
        self._categories = [index for index, own in self._whole.items() if own.is_category]
        self._is_finite = np.isfinite(obs).all(axis=0)  # at any weight, another input would swamp a sum
        tree, self._states = policy.body.tree, dict[int, np.ndarray]()
        self._terms = [tree.term_of(index) for index in range(tree.n_splits)]
        rows = {tree.root: np.arange(len(obs))}
        for index, (_, threshold, _, left, right) in enumerate(tree.splits):
            rows[left], rows[right] = Split(self._terms[index], threshold).divide(obs, rows[index])
        scales = policy.decisions(obs).std(axis=0, dtype=np.float64).tolist()
        found = [
            affine
            for node, here in rows.items()
            if len(here) >= 4
            for states in [_finite(obs[here])]
            for affine in (self._of_split(node, states) if node >= 0 else self._of_leaf(node, states, scales))
        ]
        # Nodes that more states reach are likelier to be among those that are tuned.
        found.sort(key=lambda affine: rng.exponential() / math.sqrt(len(rows[affine.node])))
        counts = np.cumsum([len(affine.start) if affine.free_weights else 1 for affine in found])
        self.affines = found[: counts.searchsorted(plan.settings.most_parameters, side="right")]
        ends = np.cumsum([len(affine.start) for affine in self.affines])
        self.slices = [slice(end - len(a.start), end) for a, end in zip(self.affines, ends, strict=True)]

    @cached_property
    def start(self) -> np.ndarray:
        """The vector of the tree as it is."""
        return np.concatenate([affine.start for affine in self.affines])

    @property
    def free(self) -> np.ndarray:
        """Which of the vector's numbers may move."""
        return np.concatenate([[True] + [each.free_weights] * len(each.inputs) for each in self.affines])

    @cached_property
    def _correlations(self) -> dict[Affine, np.ndarray]:
        scaled = {
            each: (self._states[each.node][:, each.inputs] - each.centre) / each.spread
            for each in self.affines
            if each.node < 0
        }
        return {each: rows.T @ rows / len(rows) for each, rows in scaled.items()}

    def saturation(self, vectors: np.ndarray) -> np.ndarray:
        """For each row, the root mean square of the most clipped formula, as if its bounds were -1 and 1."""
        most = np.zeros(len(vectors))
        for affine, numbers in zip(self.affines, self.slices, strict=True):
            if affine.node < 0:
                output, weights = self._outputs[affine.output], vectors[:, numbers][:, 1:]
                offsets = affine.scale * vectors[:, numbers.start] - (output.low / 2 + output.high / 2)
                variances = affine.scale**2 * np.abs(
                    (weights @ self._correlations[affine] * weights).sum(axis=1)
                )
                most = np.maximum(
                    most, np.sqrt(offsets**2 + variances) / (output.high / 2 - output.low / 2 or 1)
                )
        return most

    def tree(self, vector: np.ndarray, resolution: float = 0.0, dense: bool = False) -> Body:
        """The tree for a vector, which holds the numbers of each affine function in turn.

        If `dense`, sums keep their zeros and their scale, and every test stays the way round that it is.
        """
        base, flat = self._base, self._base.tree
        terms, thresholds = list(self._terms), flat.threshold.copy()
        children = np.column_stack([flat.left, flat.right])
        if isinstance(base, ContinuousTree):
            constants, formulas = base.constant.copy(), list(map(list, base.formula))
        for affine, numbers in zip(self.affines, self.slices, strict=True):
            node, (parts, offset) = affine.node, affine.unscaled(vector[numbers], resolution, dense)
            if node < 0:
                bounds = self._outputs[affine.output]
                total = (
                    Sum(*zip(*parts, *[(1.0, Number(offset))] * bool(offset or dense), strict=True))
                    if parts
                    else None
                )
                formulas[~node][affine.output] = total
                if total is None:
                    constants[~node, affine.output] = np.float32(offset).clip(bounds.low, bounds.high)
            elif len(parts) > 1 or (dense and (affine.free_weights or parts[0][0] != 1)):
                terms[node], thresholds[node] = Sum(*zip(*parts, strict=True)), -offset
            elif parts:
                [(sign, terms[node])] = parts
                is_whole = parts[0][1].index in self._whole and not dense
                thresholds[node] = np.float32(math.floor(-offset / sign) if is_whole else -offset / sign)
                children[node] = children[node] if sign > 0 else children[node, ::-1]
        sums = tuple(dict.fromkeys(term for term in terms if isinstance(term, Sum)))
        codes: Any = [term.index if isinstance(term, Input) else ~sums.index(term) for term in terms]
        flat = replace(
            flat, term=codes, threshold=thresholds, left=children[:, 0], right=children[:, 1], sums=sums
        )
        if isinstance(base, ContinuousTree):
            return ContinuousTree(flat, constants, tuple(map(tuple, formulas)))
        return replace(base, tree=flat)

    def _of_split(self, node: int, states: np.ndarray) -> list[Affine]:
        term, threshold = self._terms[node], self._base.tree.threshold[node]
        if condition_of(term):
            return []
        if isinstance(term, Input) and term.index in self._whole:
            threshold = np.floor(threshold) + 0.5  # as far from one neighbour as from the other
        values = term_values(term, states, np.arange(len(states))) - threshold
        if len(np.unique(values)) <= 2:  # a flag has one threshold worth having
            return []
        # A change of weights turns the boundary about the states that lie near it.
        centre = states[np.abs(values) <= np.quantile(np.abs(values), 0.3)].mean(axis=0)
        # A quotient's few huge values would make a mean far too long a step.
        scale = min(np.abs(values).mean(), np.quantile(np.abs(values), 0.9) or np.inf)
        return [self._affine(node, 0, term, -threshold, scale, centre, states.std(axis=0))]

    def _of_leaf(self, node: int, states: np.ndarray, scales: list[float]) -> list[Affine]:
        if not isinstance(self._base, ContinuousTree):
            return []
        found, centre, spread = [], states.mean(axis=0), states.std(axis=0)
        self._states[node] = states
        for index, (output, formula) in enumerate(zip(self._outputs, self._base.formula[~node], strict=True)):
            offset = 0.0 if formula else self._base.constant[~node, index]
            quarter = output.high / 4 - output.low / 4
            if scale := scales[index] or (quarter if quarter < 1e30 else 1.0):
                found.append(self._affine(node, index, formula, offset, scale, centre, spread))
        return found

    def _affine(
        self,
        node: int,
        output: int,
        term: Any,
        offset: float,
        scale: float,
        centre: np.ndarray,
        spread: np.ndarray,
    ) -> Affine:
        """Where weights are free, the function also gets some further inputs, at weight zero."""
        weights = np.zeros(len(centre))
        total = Sum((1.0,), (term,)) if isinstance(term, Input) else term
        for weight, part in zip(total.weights, total.parts, strict=True) if total else ():
            if isinstance(part, Input):
                weights[part.index] += weight
            else:
                offset += weight * value_of(part, ())
        inputs = np.flatnonzero(weights)
        may_sum = self._plan.splits == "linear" if node >= 0 else self._plan.linear_leaves
        if free := may_sum and not np.isin(inputs, self._categories).any():
            unused = np.flatnonzero((spread > 0) & (weights == 0) & self._is_finite)
            others = self._rng.permutation(np.setdiff1d(unused, self._categories))
            inputs = np.sort(
                np.append(inputs, others[: max(self._plan.settings.inputs_tried - len(inputs), 0)])
            )
        spread = np.where(spread > 0, spread, 1.0)[inputs]
        start = np.append(offset + (weights * centre).sum(), weights[inputs] * spread) / scale
        return Affine(node, output, inputs, centre[inputs], spread, scale, start, free)


def _finite(obs: np.ndarray) -> np.ndarray:
    """In double, with a column's finite extremes in place of infinities. NaN goes right, as infinity does."""
    states = obs.astype(np.float64)
    for index in np.flatnonzero(~np.isfinite(states).all(axis=0)):
        column = states[:, index]
        finite = column[np.isfinite(column)]
        states[:, index] = np.fmin(column, finite.max()).clip(min=finite.min()) if len(finite) else 0
    return states


def _rounded(value: float, tolerance: float) -> float:
    return round(float(value), -math.floor(math.log10(tolerance))) if tolerance else float(value)

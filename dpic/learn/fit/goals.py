"""What a tree is fitted to: the costs of discrete actions, or continuous targets.

The first is cost-sensitive classification, and the second weighted least squares. Each gives the best leaf
value for some samples, and the loss of any value. Growing, pruning and refitting need no more than that.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from dpic.base.errors import DpicError
from dpic.base.floats import FLOAT32_MAX, narrowed
from dpic.expressions.expression import Sum
from dpic.learn.fit import criteria, linear_leaves
from dpic.learn.fit.costs import cheapest, cloning_costs, head_columns
from dpic.learn.fit.criteria import Statistics
from dpic.learn.fit.draft import term_values
from dpic.learn.fit.histograms import column_sums
from dpic.policy.bodies import ContinuousTree, DiscreteTree
from dpic.policy.tree import Tree

CRITERIA = {
    "error": criteria.MINIMUM,
    "entropy": criteria.ENTROPY,
    "cost": criteria.MINIMUM,
    "cost_entropy": criteria.ENTROPY,
    "cost_harmonic": criteria.HARMONIC,
}
DEFAULT_CRITERION = "cost_harmonic"


class _Weighted:
    """Samples with weights. No weights means that each counts once."""

    weight: np.ndarray | None
    best: np.ndarray

    def _check_weight(self, samples: int) -> None:
        if samples == 0:
            raise DpicError("there are no samples to fit")
        if self.weight is not None:
            weight = np.asarray(self.weight, np.float64)
            if weight.shape != (samples,) or not (np.isfinite(weight) & (weight >= 0)).all():
                raise DpicError(f"sample weights must be {samples} finite numbers, none of them negative")
            if not weight.any():
                raise DpicError("all sample weights are zero")
            # Scaling by a power of two is exact, and keeps products within float32.
            object.__setattr__(self, "weight", np.ldexp(weight, -math.frexp(weight.max())[1]))

    def all_rows(self) -> np.ndarray:
        """The samples that count."""
        return np.arange(len(self.best)) if self.weight is None else np.flatnonzero(self.weight)

    def mass(self, rows: np.ndarray) -> float:
        return len(rows) if self.weight is None else float(self.weight[rows].sum())

    def settled(self, rows: np.ndarray) -> bool:
        """Whether one leaf is the best for each of these samples."""
        return all((self.best[some] == self.best[rows[:1]]).all() for some in (rows[:16], rows))

    def _weighted(self, table: np.ndarray) -> np.ndarray:
        if self.weight is None:
            return table
        return np.asarray(np.multiply(table, self.weight[:, None], out=np.empty(table.shape, np.float32)))


@dataclass(frozen=True, eq=False)
class Costs(_Weighted):
    """`table[sample, column]` is the cost of an action, with the heads side by side. A leaf holds indices."""

    table: np.ndarray
    heads: tuple[int, ...]
    weight: np.ndarray | None = None
    max_terms: int | None = None  # in one sum of the tree

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "table", np.require(narrowed(self.table, "float32"), requirements=["C", "W"])
        )
        object.__setattr__(self, "heads", tuple(map(int, self.heads)))
        if self.table.shape[1:] != (sum(self.heads),) or min(self.heads, default=0) < 1:
            raise DpicError(f"costs of shape {self.table.shape} do not fit heads of {self.heads} actions")
        self._check_weight(len(self.table))
        if not 0 <= self.table.min() <= self.table.max() < np.inf:
            raise DpicError("costs must be finite, and none of them negative")

    def take(self, rows: np.ndarray) -> Self:
        return replace(
            self, table=self.table[rows], weight=None if self.weight is None else self.weight[rows]
        )

    @cached_property
    def best(self) -> np.ndarray:  # type: ignore[override]
        return cheapest(self.table, self.heads).astype(np.min_scalar_type(max(self.heads)))

    @cached_property
    def _totals(self) -> np.ndarray:
        return self._weighted(self.table)

    def statistics(self, criterion: str, min_leaf: int = 1) -> Statistics:
        if criterion not in CRITERIA:
            raise DpicError(f"the criterion is {criterion!r}, not one of {', '.join(CRITERIA)}")
        stats = Statistics.blank(len(self.table), self.heads, CRITERIA[criterion], min_leaf)
        columns = self._totals
        if criterion in ("error", "entropy"):
            wrong = cloning_costs(self.best, self.heads)
            columns = self._weighted(wrong if criterion == "error" else 1 - wrong)
        stats.table[:, : sum(self.heads)] = columns
        return stats

    def best_leaf(self, obs: np.ndarray, rows: np.ndarray) -> tuple[int, ...]:
        sums = column_sums(self._totals, rows)
        return tuple(int(sums[columns].argmin()) for columns in head_columns(self.heads))

    def losses(self, value: Any, obs: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """What a leaf costs on each of these samples, times the sample's weight."""
        total = np.zeros(len(rows))
        for columns, action in zip(head_columns(self.heads), value, strict=True):
            total += self._totals[:, columns.start + action][rows]
        return total

    def body(self, tree: Tree, values: Sequence[Any], parts: Sequence[np.ndarray]) -> DiscreteTree:
        means = [column_sums(self._totals, rows) / (self.mass(rows) or 1) for rows in parts]
        return DiscreteTree(tree, np.array(values), np.array(means))


@dataclass(frozen=True, eq=False)
class Targets(_Weighted):
    """An output `a` costs `curvature × (a - actions)²`. A leaf holds a (constant, formula) an output."""

    actions: np.ndarray
    low: np.ndarray
    high: np.ndarray
    curvature: np.ndarray | None = None
    linear: bool = False
    weight: np.ndarray | None = None
    max_terms: int | None = None  # in one sum of the tree

    def __post_init__(self) -> None:
        object.__setattr__(self, "actions", narrowed(self.actions, "float32"))
        for name in ("low", "high"):  # as in a Policy, whose outputs are always finite
            bound = narrowed(getattr(self, name), "float32").clip(-FLOAT32_MAX, FLOAT32_MAX)
            object.__setattr__(self, name, bound)
        if not self.actions.shape[1:] == self.low.shape == self.high.shape or self.actions.ndim != 2:
            raise DpicError(f"actions of shape {self.actions.shape} do not fit {len(self.low)} outputs")
        self._check_weight(len(self.actions))
        curvature = np.broadcast_to(1 if self.curvature is None else self.curvature, self.actions.shape)
        object.__setattr__(self, "curvature", narrowed(curvature, "float32"))
        if not (np.isfinite(self.actions).all() and 0 <= curvature.min() <= curvature.max() < np.inf):
            raise DpicError("continuous actions must be finite, and their curvature finite and not negative")

    def take(self, rows: np.ndarray) -> Self:
        curvature, weight = (None if a is None else a[rows] for a in (self.curvature, self.weight))
        return replace(self, actions=self.actions[rows], curvature=curvature, weight=weight)

    @property
    def best(self) -> np.ndarray:  # type: ignore[override]
        return self.actions

    @cached_property
    def stakes(self) -> np.ndarray:
        """What a unit of squared error costs, for each sample and output."""
        assert self.curvature is not None
        return self._weighted(self.curvature)

    @cached_property
    def _decimals(self) -> list[int]:
        """Constants are rounded to well under a hundredth of their output's spread."""
        spreads = self.actions.std(axis=0, dtype=np.float64)
        return [2 - math.floor(math.log10(spread)) if spread else 45 for spread in spreads]

    def statistics(self, criterion: str, min_leaf: int = 1) -> Statistics:
        """Squared error, whatever the criterion."""
        samples, outputs = self.actions.shape
        stats = Statistics.blank(samples, (2,) * outputs, criteria.SQUARED, min_leaf)
        centre = self.actions.mean(axis=0, dtype=np.float64).astype(np.float32)
        stats.table[:, 0 : 2 * outputs : 2] = self.stakes
        stats.table[:, 1 : 2 * outputs : 2] = self.stakes * (self.actions - centre)
        return stats

    def best_leaf(self, obs: np.ndarray, rows: np.ndarray) -> tuple[tuple[float, Sum | None], ...]:
        value = []
        for output, (low, high) in enumerate(zip(self.low.tolist(), self.high.tolist(), strict=True)):
            target, stake = self.actions[:, output][rows], self.stakes[:, output][rows].astype(np.float64)
            mean = float((stake * target).sum() / (stake.sum() or 1))
            constant = min(max(float(np.float32(round(mean, self._decimals[output]))), low), high)
            formula = (
                linear_leaves.formula(obs, rows, target, stake, low, high, self.max_terms)
                if self.linear
                else None
            )
            value.append((constant, formula))
        return tuple(value)

    def losses(self, value: Any, obs: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """What a leaf costs on each of these samples, times the sample's weight."""
        total = np.zeros(len(rows))
        for output, (constant, formula) in enumerate(value):
            action: Any = np.float64(constant)
            if formula is not None:
                values = term_values(formula, obs, rows)
                action = np.where(np.isnan(values), constant, values).clip(
                    self.low[output], self.high[output]
                )
            total += self.stakes[:, output][rows] * (action - self.actions[:, output][rows]) ** 2
        return total

    def body(self, tree: Tree, values: Sequence[Any], parts: Sequence[np.ndarray]) -> ContinuousTree:
        constants = np.array([[constant for constant, _ in leaf] for leaf in values])
        return ContinuousTree(
            tree, constants, tuple(tuple(formula for _, formula in leaf) for leaf in values)
        )


Goal = Costs | Targets
Body = DiscreteTree | ContinuousTree


def leaf_values(body: Body) -> list[tuple[Any, ...]]:
    """The value of each of a body's leaves, as `Costs` and `Targets` take them."""
    if isinstance(body, DiscreteTree):
        return [tuple(action) for action in body.action.tolist()]
    rows = zip(body.constant.tolist(), body.formula, strict=True)
    return [tuple(zip(constants, formulas, strict=True)) for constants, formulas in rows]

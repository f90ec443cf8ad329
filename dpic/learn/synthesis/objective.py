"""What makes one tree better than another: first the claims, then the return."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dpic.learn.features.adapters import ColumnEvaluator
from dpic.learn.fit.goals import Body
from dpic.learn.search.budget import BudgetedEvaluator
from dpic.learn.search.variants import Variants
from dpic.learn.synthesis.margins import Margins
from dpic.rollout.episodes import Episodes


class Score(NamedTuple):
    """Less is better, and an earlier field counts before any later one."""

    lost: float  # the share of the steps that failures cut off
    deficit: float  # of the claims' margins
    cost: float  # minus the mean return

    @property
    def is_safe(self) -> bool:
        return self.lost == 0 and self.deficit <= 0

    def leads(self, other: "Score", share: float) -> bool:
        """Whether the first field that differs is less by this share of its size."""
        for own, others in zip(self, other, strict=True):
            if own != others:
                return own < others - share * abs(others)
        return False


@dataclass(frozen=True)
class Objective:
    """The mean return, among trees whose margins are at least those `wanted`. With None, the margins."""

    evaluator: BudgetedEvaluator
    seeds: Sequence[int]  # of the episodes by which trees of different generations are compared
    margins: Margins | None = None
    wanted: np.ndarray | float | None = 0.0
    saturation: float = math.inf  # the most that tuning may raise `Parameters.saturation` to
    only: int | None = None  # the one output that tuning may change, if not all
    horizon: float = 1.0  # the share of each episode that is played

    def quick(self, trees: Sequence[Body] | Variants) -> list[Score]:
        """From the hardest trials and a few fresh episodes, so only for comparing these trees."""
        count = -(-len(self.seeds) // self.evaluator.settings.quick_ratio)
        return self._scores(trees, self.evaluator.search_seeds(count, always=True), everywhere=False)

    def full(self, trees: Sequence[Body]) -> list[Score]:
        """From all trials and the same episodes each time. The first tree's worst become the hardest."""
        return self._scores(trees, self.seeds, everywhere=True)

    def best(self, trees: Sequence[Body]) -> Body:
        """Of equals, the first."""
        scores = self.full(trees)
        return trees[scores.index(min(scores))]

    def states(self, *trees: Body) -> np.ndarray:
        """Some of what the trees see."""
        evaluator = self.evaluator
        seeds = self.seeds[: -(-min(16, len(self.seeds)) // len(trees))]
        inner, jobs = evaluator.inner.shortened(self.horizon), [(tree, seeds) for tree in trees]
        played = Episodes.joined(evaluator.charge(inner.play(jobs, evaluator.settings.states)))
        inputs = len(inner.columns.raw.inputs) if isinstance(inner, ColumnEvaluator) else None
        rows = played.observations[(np.abs(played.observations[:, :inputs]) < 1e15).all(axis=1)]
        return evaluator.rng.permutation(rows)[: evaluator.settings.states]

    def refreshed(self) -> "Objective":
        """With other episodes: fresh ones, and under a risk some that have failed."""
        return replace(self, seeds=self.evaluator.search_seeds(len(self.seeds), always=True))

    def shortened(self, horizon: float) -> "Objective":
        if horizon == 1:
            return self
        return replace(self, horizon=horizon, margins=self.margins and self.margins.shortened(horizon))

    def _scores(
        self, trees: Sequence[Body] | Variants, seeds: Sequence[int], everywhere: bool
    ) -> list[Score]:
        table = np.zeros((len(trees), 3))
        if self.margins:
            before = self.margins.spent
            lost, margins = self.margins.play(trees, everywhere)
            self.evaluator.steps += self.margins.spent - before
            if everywhere:
                self.margins.focus(lost[0], margins[0], self.evaluator.settings.hardest_trials)
            deficits = ((0.0 if self.wanted is None else self.wanted) - margins).clip(min=0).sum(axis=2)
            table[:, 0], table[:, 1] = lost.mean(axis=1), deficits.mean(axis=1) + deficits.max(axis=1)
            if self.wanted is None:  # the geometric mean, since each claim has its own units
                table[:, 2] = -np.exp(np.log(margins.min(axis=1).clip(min=1e-30)).mean(axis=1))
                return [Score(*row) for row in table.tolist()]
        # Returns only part trees that the claims leave level.
        _, level, counts = np.unique(table, axis=0, return_inverse=True, return_counts=True)
        needed = np.flatnonzero(~table.any(axis=1) | (counts[level.ravel()] > 1) | everywhere)
        if len(needed):
            some = (
                replace(trees, vectors=trees.vectors[needed])
                if isinstance(trees, Variants)
                else [trees[k] for k in needed.tolist()]
            )
            table[needed, 2] = -self.evaluator.mean_returns(
                some, np.tile(seeds, (len(needed), 1)), self.horizon
            )
        return [Score(*row) for row in table.tolist()]

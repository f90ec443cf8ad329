"""The batch evaluator as stages use it: with fresh training seeds, and a count of the steps spent."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from dpic.base.progress import Progress, quiet
from dpic.learn.fit.goals import Body
from dpic.learn.search.penalty import Penalty
from dpic.learn.search.settings import Plan
from dpic.learn.search.variants import Variants
from dpic.rollout.compiled import CompiledEvaluator
from dpic.rollout.episodes import Episodes
from dpic.rollout.evaluator import Evaluator, Job
from dpic.rollout.joint import combined, parts_of
from dpic.rollout.seeds import training_seeds


class BudgetedEvaluator:
    """One run's plan, random numbers and account of steps. Returns have the `penalty` of its risks."""

    def __init__(self, inner: Evaluator, plan: Plan, progress: Progress = quiet) -> None:
        self.inner, self.plan, self.settings = inner, plan, plan.settings
        self.seeds, self.rng = training_seeds(plan.seed), np.random.default_rng([plan.seed, 1])
        self.spent, self.penalty = 0, Penalty(plan)
        self._progress, self._stage = progress, ""
        self._recent = np.zeros(2)  # steps and episodes, with older batches counting less

    @property
    def left(self) -> int:
        return self.plan.steps - self.spent

    @property
    def episode_steps(self) -> float:
        """The mean length of recent episodes."""
        return float(self._recent[0] / self._recent[1])

    def episodes_in(self, steps: float, least: int = 1, most: int = 1 << 30) -> int:
        return min(max(int(steps / self.episode_steps), least), most)

    def fresh_seeds(self, count: int) -> list[int]:
        return list(itertools.islice(self.seeds, count))

    def search_seeds(self, count: int, always: bool = False) -> list[int]:
        """Seeds to improve a tree on, and not to measure it: where failures are rare, some failed before.

        A search that compares trees on only a few episodes needs those `always`.
        """
        replayed = self.penalty.replayed(count, self.rng) if always or self.penalty.is_rare else []
        return replayed + self.fresh_seeds(count - len(replayed))

    def play(self, jobs: Sequence[Job], states: int = 0, raw: bool = False) -> list[Episodes]:
        """`raw` returns are the environment's own, with no penalty."""
        played = self.charge(self.inner.play(jobs, states))
        penalised = self.penalty.applied(played, [seeds for _, seeds in jobs])
        return played if raw else penalised

    def mean_returns(
        self, trees: Sequence[Body] | Variants, seeds: np.ndarray, horizon: float = 1
    ) -> np.ndarray:
        """Each tree's, on its row of seeds, in episodes that are cut off after a share `horizon`."""
        inner = self.inner if horizon == 1 else self.inner.shortened(horizon)
        if isinstance(trees, Variants) and (parts := compiled_parts(inner)):
            played = [combined([part.play_numbers(*trees.numbered, seeds) for part in parts])]
        else:
            played = inner.play(list(zip(trees, seeds.tolist(), strict=True)))
        played = self.penalty.applied(self.charge(played), list(seeds))
        returns = np.concatenate([part.returns for part in played])
        return np.asarray(returns.reshape(seeds.shape).mean(axis=1))

    def compare(
        self, trees: Sequence[Body], episodes: int, states: int = 0, raw: bool = False
    ) -> list[Episodes]:
        """Play the trees on the same fresh seeds, and record about `states` states of each."""
        seeds = self.fresh_seeds(episodes)
        return self.play([(tree, seeds) for tree in trees], math.ceil(states / episodes), raw)

    def charge(self, played: list[Episodes]) -> list[Episodes]:
        steps, episodes = sum(part.steps for part in played), sum(len(part.lengths) for part in played)
        self.spent += steps
        self._recent = 0.7 * self._recent + (steps, episodes)
        self.announce(self._stage)
        return played

    def announce(self, stage: str) -> None:
        self._stage = stage
        self._progress(stage, min(self.spent / self.plan.steps, 1.0))


def compiled_parts(evaluator: Evaluator) -> list[CompiledEvaluator]:
    """Those of a joint evaluator, or the evaluator itself. None unless all are compiled."""
    parts = [part for part in parts_of(evaluator) if isinstance(part, CompiledEvaluator)]
    return parts if len(parts) == len(parts_of(evaluator)) else []

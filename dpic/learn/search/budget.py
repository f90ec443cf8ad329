"""The batch evaluator as stages use it: with fresh training seeds, and a count of the steps spent."""

import itertools
import math
from collections.abc import Sequence
from time import monotonic
from weakref import WeakKeyDictionary

import numpy as np

from dpic.base.deadline import check_time
from dpic.base.progress import Progress, quiet
from dpic.learn.features.adapters import ColumnEvaluator
from dpic.learn.fit.goals import Body
from dpic.learn.search.penalty import Penalty
from dpic.learn.search.settings import Plan
from dpic.learn.search.variants import Variants
from dpic.rollout.compiled import CompiledEvaluator
from dpic.rollout.episodes import Act, Episodes, play
from dpic.rollout.evaluator import Evaluator, Job
from dpic.rollout.joint import combined, parts_of
from dpic.rollout.seeds import training_seeds
from dpic.rollout.task import Task


class BudgetedEvaluator:
    """One run's plan, random numbers and account of steps. Returns have the `penalty` of its risks.

    `steps` have been played. Stages pace themselves by `spent`, `left` and `episode_steps`, which are in
    steps too, but under a limit of time follow the clock.
    """

    def __init__(self, inner: Evaluator, plan: Plan, progress: Progress = quiet) -> None:
        self.inner, self.plan, self.settings = inner, plan, plan.settings
        self.seeds, self.rng = training_seeds(plan.seed), np.random.default_rng([plan.seed, 1])
        self.steps, self.penalty = 0, Penalty(plan)
        self.best: Body | None = None  # the tree that the run would give now
        self._progress, self._stage = progress, ""
        self._recent = np.zeros(2)  # steps and episodes, with older batches counting less
        self._began, self._rate = monotonic(), plan.steps / plan.time.left if plan.time else 0.0
        self._step_cost = plan.steps / plan.time.most_steps if plan.time else 1
        self._timed = np.zeros(2)  # what recent batches cost by the clock, and their steps
        self._totals = WeakKeyDictionary[Body, tuple[float, int]]()  # of returns, and of episodes

    @property
    def spent(self) -> int:
        return int(max(self.steps * self._step_cost, (monotonic() - self._began) * self._rate))

    @property
    def left(self) -> int:
        return self.plan.steps - self.spent

    @property
    def episode_steps(self) -> float:
        """The mean cost of recent episodes, which is their length unless time is limited."""
        cost = max(self._step_cost, self._timed[0] / self._timed[1]) if self._timed.all() else 1
        return float(cost * self._recent[0] / self._recent[1])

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
        began = monotonic()
        played = self.inner.play(jobs, states)
        self._note([tree for tree, _ in jobs], played, began)
        penalised = self.penalty.applied(played, [seeds for _, seeds in jobs])
        return played if raw else penalised

    def mean_returns(
        self, trees: Sequence[Body] | Variants, seeds: np.ndarray, horizon: float = 1
    ) -> np.ndarray:
        """Each tree's, on its row of seeds, in episodes that are cut off after a share `horizon`."""
        inner = self.inner if horizon == 1 else self.inner.shortened(horizon)
        began = monotonic()
        if isinstance(trees, Variants) and (parts := compiled_parts(inner)):
            played = [combined([part.play_numbers(*trees.numbered, seeds) for part in parts])]
        else:
            played = inner.play(list(zip(trees, seeds.tolist(), strict=True)))
        self._note([] if isinstance(trees, Variants) or horizon < 1 else trees, played, began)
        played = self.penalty.applied(played, list(seeds))
        returns = np.concatenate([part.returns for part in played])
        return np.asarray(returns.reshape(seeds.shape).mean(axis=1))

    def compare(
        self, trees: Sequence[Body], episodes: int, states: int = 0, raw: bool = False
    ) -> list[Episodes]:
        """Play the trees on the same fresh seeds, and record about `states` states of each."""
        seeds = self.fresh_seeds(episodes)
        return self.play([(tree, seeds) for tree in trees], math.ceil(states / episodes), raw)

    def visit(self, task: Task, act: Act, rows: int, most: float) -> Episodes:
        """Recorded episodes in this process, until they hold so many rows or the clock has spent `most`."""
        end = self.spent + most

        def enough(_: list[float], lengths: list[int]) -> bool:
            return sum(lengths) >= rows or (bool(self.plan.time) and self.spent >= end)

        return self.charge([play(task, act, self.seeds, record=True, enough=enough)])[0]

    def charge(self, played: list[Episodes]) -> list[Episodes]:
        steps, episodes = sum(part.steps for part in played), sum(len(part.lengths) for part in played)
        self.steps += steps
        self._recent = 0.7 * self._recent + (steps, episodes)
        self.announce(self._stage)
        return played

    def announce(self, stage: str) -> None:
        """The best tree's return is over all that it has played, and so high if few episodes chose it."""
        self._stage = stage
        if self.best is not None and self.best in self._totals:
            total, count = self._totals[self.best]
            stage += f", best return {total / count:.4g} in {count:,} episode{'s' * (count > 1)}"
        self._progress(stage, min(self.spent / self.plan.steps, 1.0))
        check_time()

    def _note(self, trees: Sequence[Body], played: list[Episodes], began: float) -> None:
        for tree, part in zip(trees, played, strict=False):
            total, count = self._totals.get(tree, (0.0, 0))
            self._totals[tree] = total + sum(part.returns.tolist()), count + len(part.returns)
        if cost := (monotonic() - began) * self._rate:  # a batch is forgotten over a tenth of the run
            self._timed *= math.exp(-10 * cost / self.plan.steps)
            self._timed += cost, sum(part.steps for part in played)
        self.charge(played)


def compiled_parts(evaluator: Evaluator) -> list[CompiledEvaluator]:
    """Those of a joint evaluator, or the evaluator itself. None unless all are compiled."""
    evaluator = evaluator.inner if isinstance(evaluator, ColumnEvaluator) else evaluator
    parts = [part for part in parts_of(evaluator) if isinstance(part, CompiledEvaluator)]
    return parts if len(parts) == len(parts_of(evaluator)) else []

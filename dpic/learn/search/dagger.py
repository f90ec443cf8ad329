"""The stages that imitate a teacher: DAgger (Ross, Gordon and Bagnell, 2011), with costs from its advantages.

Each round fits trees to all states so far, and the teacher labels the states that those trees reach. As in
VIPER (Bastani, Pu and Solar-Lezama, 2018), the result is the best tree of any round and not the last.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from dpic.learn.fit import fitting
from dpic.learn.fit.goals import Body
from dpic.learn.search.budget import BudgetedEvaluator
from dpic.learn.search.dataset import Dataset, Label
from dpic.learn.search.racing import race
from dpic.learn.search.settings import Plan
from dpic.rollout.episodes import Episodes
from dpic.rollout.workers import Workers


@dataclass
class Dagger:
    """The data so far, and each tree's mean return. `round`, `select` and `tidy` are stages."""

    label: Label
    data: Dataset
    workers: Workers
    returns: dict[Body, float] = field(default_factory=dict)
    low_reward: float = -math.inf  # the teacher's rewards ahead are rarely lower
    before_falls: Dataset | None = None
    domain: Dataset | None = None  # every observation, where there are few
    rounds: int = 0  # how many there will be, if that is known
    _fitted: list[list[Body]] = field(default_factory=list)  # each round's trees
    _next: Callable[[], list[Body]] | None = None

    def round(self, _: Body, steps: float, evaluator: BudgetedEvaluator) -> Body:
        """Fit a tree for each α, play them, and add their states. Gives the best tree of any round.

        After the first rounds, one round's states change the data little. So the next trees are fitted
        without them, while these play.
        """
        settings = evaluator.settings
        self._fitted.append(trees := (self._next or self._fits(evaluator))())
        self._next = (
            self._fits(evaluator) if settings.first_rounds <= len(self._fitted) < self.rounds else None
        )
        episodes = evaluator.episodes_in(steps / len(trees), most=settings.round_episodes)
        played = evaluator.compare(trees, episodes, self._rows(evaluator.plan) // len(trees))
        self._add(Episodes.joined(played), evaluator)
        self.returns |= {tree: part.returns.mean() for tree, part in zip(trees, played, strict=True)}
        return self._best_first()[0]

    def select(self, _: Body, steps: float, evaluator: BudgetedEvaluator) -> Body:
        """The winner of a race among the better half of the trees, or as many as the steps allow."""
        entrants = evaluator.episodes_in(steps / 3, most=(len(self.returns) + 1) // 2)
        return race(self._best_first()[:entrants], steps, evaluator)

    def tidy(self, tree: Body, steps: float, evaluator: BudgetedEvaluator) -> Body:
        """The same actions on its own and earlier trees' states, with no idle split and short thresholds."""
        settings = evaluator.settings
        episodes = evaluator.episodes_in(steps, most=settings.sure_episodes)
        [played] = evaluator.compare([tree], episodes, settings.tidy_rows)
        data = Dataset.joined([self.data.sample(settings.tidy_rows, evaluator.rng), self.label(played)])
        data = data.beside(self.domain)
        return fitting.tidy(tree, data.obs, data.goal, whole=evaluator.plan.whole)

    def _rows(self, plan: Plan) -> int:
        """The most in one fit."""
        rows = max(plan.settings.rows_a_leaf * plan.max_leaves, plan.settings.least_rows)
        return int(min(rows, plan.settings.most_cells // self.data.obs.shape[1]))

    def _fits(self, evaluator: BudgetedEvaluator) -> Callable[[], list[Body]]:
        plan, settings = evaluator.plan, evaluator.settings
        size = min(self._rows(plan), int(settings.fit_share * len(self.data.obs)) + 1)
        samples = [
            self._sample(size, share, evaluator.rng).regularised(alpha).beside(self.domain)
            for alpha, share in zip(settings.alphas, settings.fall_shares, strict=True)
        ]
        is_warm = plan.max_leaves > settings.warm_start_leaves and len(self._fitted) >= settings.first_rounds
        starts: Sequence[Body | None] = self._fitted[-1] if is_warm else [None] * len(samples)
        return self.workers.later(partial(fit, plan), list(zip(samples, starts, strict=True)))

    def _add(self, played: Episodes, evaluator: BudgetedEvaluator) -> None:
        """Label the states. Those before a fall in reward are also drawn apart, by the depth of the fall.

        This is prioritised replay. Costs say which mistakes the teacher minds, and not which end in a crash.
        """
        new = self.label(played)
        self.data = Dataset.joined([self.data, new])
        depth = (self.low_reward - played.rewards_ahead).clip(min=0)
        if depth.any():
            share, copies = evaluator.settings.fall_rows
            count = min(int(share * len(depth)) + 1, copies * int(np.count_nonzero(depth)))
            falls = new.take(evaluator.rng.choice(len(depth), count, p=depth / depth.sum()))
            self.before_falls = Dataset.joined([self.before_falls, falls]) if self.before_falls else falls

    def _sample(self, size: int, fall_share: float, rng: np.random.Generator) -> Dataset:
        if not (self.before_falls and int(fall_share * size)):
            return self.data.sample(size, rng)
        falls = self.before_falls.sample(int(fall_share * size), rng)
        return Dataset.joined([falls, self.data.sample(size - len(falls.obs), rng)])

    def _best_first(self) -> list[Body]:
        return sorted(self.returns, key=self.returns.__getitem__)[::-1]  # of equals, the latest first


def fit(plan: Plan, job: tuple[Dataset, Body | None]) -> Body:
    """A tree for some data: afresh, or from an earlier tree."""
    data, start = job
    method = fitting.fit if start is None else partial(fitting.refit, start)
    return method(data.obs, data.goal, plan.max_leaves, splits=plan.splits, whole=plan.whole)

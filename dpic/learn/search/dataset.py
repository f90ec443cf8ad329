"""States, with the cost of each action in them by the teacher."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from dpic.learn.fit import costs
from dpic.learn.fit.goals import Costs, Goal, Targets
from dpic.learn.teaching import Expert
from dpic.rollout.episodes import Episodes

_DOMAIN_WEIGHT = 0.01


@dataclass(frozen=True, eq=False)
class Dataset:
    obs: np.ndarray
    goal: Goal

    @classmethod
    def labelled(
        cls, teacher: Expert, linear_leaves: bool, episodes: Episodes, max_terms: int | None = None
    ) -> Self:
        """The recorded states of some episodes, with the teacher's advantages or continuous actions."""
        if teacher.heads:
            table = costs.advantage_costs(teacher.scores(episodes), teacher.heads)
            return cls(episodes.observations, Costs(table, teacher.heads, max_terms=max_terms))
        actions = teacher.actions(episodes)
        goal = Targets(
            actions, *teacher.bounds, teacher.curvature(episodes, actions), linear_leaves, max_terms=max_terms
        )
        return cls(episodes.observations, goal)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        goal = parts[0].goal
        names = ("table",) if isinstance(goal, Costs) else ("actions", "curvature")
        columns: Any = {name: np.concatenate([getattr(part.goal, name) for part in parts]) for name in names}
        return cls(np.concatenate([part.obs for part in parts]), replace(goal, **columns))

    def beside(self, domain: Self | None) -> Self:
        """With the rows of a whole domain, which count so little that they get only the spare leaves."""
        if domain is None:
            return self
        domain = domain.doubled()
        own = np.ones(len(self.obs)) if self.goal.weight is None else self.goal.weight
        weight = np.append(own, np.full(len(domain.obs), _DOMAIN_WEIGHT * own.mean()))
        both = self.joined([replace(self, goal=replace(self.goal, weight=None)), domain])
        return replace(both, goal=replace(both.goal, weight=weight))

    def doubled(self) -> Self:
        """Each row twice. A fit leaves rows out in turn to tell noise, and would distrust a lone one."""
        return self.joined([self, self])

    def sample(self, count: int, rng: np.random.Generator) -> Self:
        return self.take(np.sort(rng.choice(len(self.obs), min(count, len(self.obs)), replace=False)))

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, obs=self.obs[rows], goal=self.goal.take(rows))

    def regularised(self, alpha: float) -> Self:
        """With a further cost on any departure from the teacher: `alpha` times the usual cost of one."""
        goal = self.goal
        if isinstance(goal, Targets):
            assert goal.curvature is not None
            curvature = goal.curvature + alpha * goal.curvature.mean(axis=0)
            return replace(self, goal=replace(goal, curvature=curvature))
        penalty = alpha * costs.mean_gap(goal.table, goal.heads) * costs.cloning_costs(goal.best, goal.heads)
        return replace(self, goal=replace(goal, table=goal.table + penalty))


Label = Callable[[Episodes], Dataset]
"""Gives the costs for the states that some episodes recorded."""

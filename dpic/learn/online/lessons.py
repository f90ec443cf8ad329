"""States with the teacher's advice on them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dpic.learn.fit import costs, draft
from dpic.learn.fit.draft import Node
from dpic.learn.fit.goals import Body, Costs, Goal, Targets, what_leaves_say
from dpic.learn.teaching import Tutor
from dpic.rollout.episodes import Episodes


@dataclass(frozen=True)
class Shape:
    """The trees that may be tried."""

    max_leaves: int
    splits: str = "axis"
    linear_leaves: bool = False

    @property
    def has_weights(self) -> bool:
        return self.splits == "linear" or self.linear_leaves


@dataclass(frozen=True, eq=False)
class Lesson:
    obs: np.ndarray
    goal: Goal

    @classmethod
    def on(cls, episodes: Episodes, tutor: Tutor, shape: Shape) -> Self:
        if tutor.heads:
            table = costs.advantage_costs(tutor.scores(episodes), tutor.heads)
            return cls(episodes.observations, Costs(table, tutor.heads))
        actions = tutor.actions(episodes)
        goal = Targets(actions, *tutor.bounds, tutor.curvature(episodes, actions), shape.linear_leaves)
        return cls(episodes.observations, goal)

    @classmethod
    def joined(cls, lessons: Sequence[Self]) -> Self:
        goal = lessons[0].goal
        names = ("table",) if isinstance(goal, Costs) else ("actions", "curvature")
        columns: dict = {
            name: np.concatenate([getattr(each.goal, name) for each in lessons]) for name in names
        }
        return cls(np.concatenate([each.obs for each in lessons]), replace(goal, **columns))

    @property
    def rows(self) -> np.ndarray:
        return np.arange(len(self.obs))

    def sampled(self, count: int, rng: np.random.Generator) -> Self:
        if len(self.obs) <= count:
            return self
        return self.take(np.sort(rng.choice(len(self.obs), count, replace=False)))

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, obs=self.obs[rows], goal=self.goal.take(rows))

    def regularised(self, alpha: float) -> Self:
        """With the paper's penalty for any departure from the teacher, in units of the usual stake."""
        goal = self.goal
        if isinstance(goal, Targets):
            assert goal.curvature is not None
            return replace(
                self, goal=replace(goal, curvature=goal.curvature + alpha * goal.curvature.mean(0))
            )
        penalty = alpha * costs.mean_gap(goal.table, goal.heads) * costs.cloning_costs(goal.best, goal.heads)
        return replace(self, goal=replace(goal, table=goal.table + penalty))

    def body(self, root: Node, parts: Sequence[np.ndarray] | None = None) -> Body:
        """A draft as it is, with shares and costs from `parts`: by default the rows that reach each leaf."""
        if parts is None:
            parts = [rows for _, rows in draft.routed_leaves(root, self.obs, self.rows)]
        tree = draft.to_tree(root, list(map(len, parts)))
        return self.goal.body(tree, [leaf.says for leaf in draft.leaves(root)], parts)


def draft_of(body: Body) -> Node:
    return draft.from_tree(body.tree, what_leaves_say(body))

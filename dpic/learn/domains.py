"""The values that whole-number inputs can have, and the teacher's answer for each where they are few.

Nothing can be inferred about a category's value that training never met, so it gets the teacher's action.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product, starmap
from typing import TypeVar

import numpy as np

from dpic.base.errors import DpicError
from dpic.base.signature import Inputs, Whole
from dpic.learn.features.adapters import ColumnEvaluator
from dpic.learn.fit import costs, fitting
from dpic.learn.fit.goals import Body, Costs
from dpic.learn.search.budget import BudgetedEvaluator
from dpic.learn.search.dagger import Dagger
from dpic.learn.search.dataset import Dataset, Label
from dpic.learn.search.racing import surely_beats
from dpic.learn.teaching import Expert
from dpic.policy import batch
from dpic.rollout.episodes import Episodes

MOST_OBSERVATIONS = 10_000

Answers = TypeVar("Answers")


def confirmed(inputs: Inputs, obs: np.ndarray, source: str, notify: Callable[[str], object]) -> Inputs:
    """The inputs, less any range that these rows leave: a proof over too few values would mislead."""
    whole = list(inputs.whole)
    for index, own in enumerate(whole):
        column = obs[:, index]
        if own and len(wrong := column[(column < own.low) | (column > own.high) | (column % 1 != 0)]):
            whole[index] = None
            notify(
                f"{inputs.names[index]} should be a whole number from {own.low} to {own.high}, but {source} "
                f"gave {wrong[0]:g}; proofs will cover every number"
            )
    return replace(inputs, whole=tuple(whole))


def asked(whole: Sequence[Whole | None], ask: Callable[[np.ndarray], Answers]) -> Answers | None:
    """A teacher's answers for every observation, if there are few, and it has an answer for all."""
    ranges = [(own.low, own.high + 1) for own in whole if own]
    if not 0 < len(ranges) == len(whole) or math.prod(b - a for a, b in ranges) > MOST_OBSERVATIONS:
        return None
    obs = np.array(list(product(*starmap(range, ranges))), np.float32)
    try:
        return ask(obs)
    except DpicError:  # a function need not be defined in states that cannot occur
        return None


def labelled(teacher: Expert, label: Label, shown: Episodes, evaluator: BudgetedEvaluator) -> Dataset | None:
    """`asked` in an environment, unless the teacher sees more there than the observation."""
    whole = () if teacher.sees_more else teacher.task.whole
    rows = evaluator.inner.columns.rows if isinstance(evaluator.inner, ColumnEvaluator) else np.asarray
    return asked(whole, lambda obs: label(replace(shown, observations=rows(obs))))


def unless_no_better(tree: Body, dagger: Dagger, steps: float, evaluator: BudgetedEvaluator) -> Body:
    """The smallest exact copy of the teacher, if imitation found one and the tree does not surely beat it.

    Where returns are noisy and the teacher is optimal, a search on them can only drift away from it.
    """
    met = dagger.data.take(np.unique(dagger.data.obs, axis=0, return_index=True)[1])
    copies = [each for each in dagger.returns if fitting.mean_cost(each, met.obs, met.goal) == 0]
    copy = min(copies, key=lambda each: each.tree.n_leaves, default=tree)
    return tree if copy is tree or surely_beats(tree, copy, steps, evaluator) else copy


def completed(tree: Body, data: Dataset, domain: Dataset, evaluator: BudgetedEvaluator) -> Body:
    """The same actions in `data` and the tree's own states. Elsewhere the teacher's, as the leaves allow.

    A search on return has no reason to keep those.
    """
    goal, plan, settings = domain.goal, evaluator.plan, evaluator.settings
    if not isinstance(goal, Costs) or fitting.mean_cost(tree, domain.obs, goal) == 0:
        return tree

    def actions(body: Body) -> np.ndarray:
        return batch.decide(replace(evaluator.inner.template, body=body, guards=()), domain.obs)

    episodes = evaluator.episodes_in(settings.tidy_share * plan.steps, most=settings.sure_episodes)
    [played] = evaluator.compare([tree], episodes, episodes * settings.tidy_rows)
    met = set(map(tuple, np.unique(np.concatenate([data.obs, played.observations]), axis=0).tolist()))
    is_met, own = np.array([tuple(row) in met for row in domain.obs.tolist()]), actions(tree)
    dear = 2 * goal.table.sum() * costs.cloning_costs(own, goal.heads)
    wanted = Dataset(domain.obs, Costs(np.where(is_met[:, None], dear, goal.table), goal.heads)).doubled()
    obs, aim = wanted.obs, wanted.goal
    other = fitting.refit(tree, obs, aim, plan.max_leaves, splits=plan.splits, whole=plan.whole)
    is_better = fitting.mean_cost(other, obs, aim) < fitting.mean_cost(tree, obs, aim)
    if not (is_better and np.array_equal(actions(other)[is_met], own[is_met])):
        return tree
    data = data.sample(settings.tidy_rows, evaluator.rng).beside(domain)
    return fitting.tidy(other, data.obs, data.goal, whole=plan.whole)

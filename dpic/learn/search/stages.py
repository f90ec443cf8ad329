"""The default method as a list of stages, and the loop that runs such a list.

| Stage | Needs | Module |
|---|---|---|
| Rounds of imitation, a race among their trees, and the last tidying | A teacher | `dagger` |
| Mutation of the structure | Returns, and costs to guide it | `local_search` |
| Tuning of thresholds and weights | Returns | `tuning` |
| Removal of leaves that gain nothing | Returns, and costs to guide it | `pruning` |
| Under a risk, the choice of a tree that keeps it | Returns and failures | `feasibility` |
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dpic.learn.fit.goals import Body
from dpic.learn.search.budget import BudgetedEvaluator
from dpic.learn.search.dagger import Dagger
from dpic.learn.search.feasibility import best_reviewed, review
from dpic.learn.search.local_search import mutate
from dpic.learn.search.pruning import prune
from dpic.learn.search.racing import is_good_enough
from dpic.learn.search.settings import Settings
from dpic.learn.search.tuning import poll, tune

Improve = Callable[[Body, float, BudgetedEvaluator], Body]
"""Takes a tree, a budget of environment steps and the evaluator. Returns that same tree, or a better one."""


@dataclass(frozen=True)
class Stage:
    name: str
    run: Improve
    share: float  # of the steps, against the shares of the stages after it
    optional: bool = False  # skipped once such stages have stopped changing the tree
    fallback: Improve | None = None  # runs instead, if the stage before changed nothing
    always: bool = False  # also tried on a tree that is good enough, which must then stay so


def default_stages(dagger: Dagger, steps: float, evaluator: BudgetedEvaluator) -> list[Stage]:
    """Imitate; then tune, and mutate or poll whenever that gains nothing; then prune and tidy."""
    plan, settings = evaluator.plan, evaluator.settings
    share = float(np.interp(plan.max_leaves, (16, 64), settings.imitation_shares))
    share = max(share, min(0.9, settings.imitation_episodes * evaluator.episode_steps / steps))
    in_rounds = (1 - settings.selection_share) * share
    rounds = settings.rounds_with_weights if plan.has_weights else settings.rounds
    rounds = dagger.rounds = evaluator.episodes_in(
        in_rounds * steps / (2 * len(settings.alphas)), most=rounds
    )
    stages = [Stage("imitating the teacher", dagger.round, in_rounds / rounds)] * rounds
    stages.append(Stage("imitating the teacher", dagger.select, share - in_rounds))
    cycles = max(math.isqrt(2 * evaluator.episodes_in((1 - share) * steps) // settings.cycle_episodes), 1)
    for number in range(1, cycles + 1):  # each is longer: the gains that are left are more like luck
        part = (1 - share) * number / (cycles * (cycles + 1))
        tuning = Stage("searching on return", tune, part, optional=True)
        stages.append(replace(tuning, fallback=None if plan.has_weights else poll))
        stages.append(replace(tuning, fallback=partial(mutate, dagger.label)))
    return stages + last_stages(dagger, evaluator)


def last_stages(dagger: Dagger, evaluator: BudgetedEvaluator) -> list[Stage]:
    plan, settings = evaluator.plan, evaluator.settings
    choice = Stage("choosing by the risks", best_reviewed, settings.sure_share)
    return [
        Stage("pruning the tree", partial(prune, dagger.label), settings.pruning_share, always=True),
        *[choice] * bool(plan.limits),
        Stage("tidying the tree", dagger.tidy, settings.tidy_share),
    ]


def run_stages(
    stages: Sequence[Stage],
    tree: Body,
    steps: float,
    evaluator: BudgetedEvaluator,
    top_return: float,
    checkpoint: Callable[[Body], None],
) -> tuple[Body, bool]:
    """The last stage's tree, or the first that is good enough; and whether it is good enough.

    Steps that a stage leaves go to those after it. `checkpoint` is told of each new tree.
    """
    settings, end, idle = evaluator.settings, evaluator.spent + steps, 0
    if evaluator.plan.target is not None:  # keep back what the last tree's test needs
        end -= min(1.3 * settings.target_episodes * evaluator.episode_steps, settings.sure_share * steps)
    for place, stage in enumerate(stages):
        if stage.optional and idle >= settings.patience:
            continue
        if evaluator.plan.time and _is_late_repeat(
            stages, place, 1 - (end - evaluator.spent) / max(steps, 1), settings
        ):
            continue
        evaluator.announce(stage.name)
        if stage.optional or stage.always:  # not in imitation, which compares returns from round to round
            review(tree, evaluator)
        share = stage.share / sum(later.share for later in stages[place:])
        run = stage.fallback if stage.fallback and idle else stage.run
        before, tree = tree, run(tree, max(end - evaluator.spent, 0) * share, evaluator)
        idle = idle + stage.optional if tree is before else 0
        if tree is not before:
            checkpoint(tree)
            if is_good_enough(tree, evaluator, top_return):
                for last in (each for each in stages[place + 1 :] if each.always):
                    other = last.run(tree, min(last.share * steps, end - evaluator.spent), evaluator)
                    if other is not tree and is_good_enough(other, evaluator, top_return):
                        tree = other
                return tree, True
    return tree, False


def _is_late_repeat(stages: Sequence[Stage], place: int, done: float, settings: Settings) -> bool:
    """A round of fitting takes its time however few steps it gets, so too many would starve the rest."""
    if not place or stages[place].optional or stages[place].run != stages[place - 1].run:
        return False
    due = sum(stage.share for stage in stages[: place + 1]) / sum(stage.share for stage in stages)
    return done > max(due, settings.repeat_share)

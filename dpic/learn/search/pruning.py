"""The stage that removes leaves which gain no return: reduced-error pruning (Quinlan, 1987), by episodes."""

import math

from dpic.learn.fit.goals import Body
from dpic.learn.search.budget import BudgetedEvaluator
from dpic.learn.search.dataset import Label
from dpic.learn.search.mutations import Mutator
from dpic.learn.search.racing import standard_error


def prune(label: Label, tree: Body, steps: float, evaluator: BudgetedEvaluator) -> Body:
    """Try without each leaf, from the one that the teacher would miss least, until several are needed."""
    settings, end = evaluator.settings, evaluator.spent + steps
    episodes = evaluator.episodes_in(steps / (2 + tree.tree.n_leaves), most=settings.target_episodes)
    if episodes < settings.least_pruning_episodes or not tree.tree.n_splits:
        return tree
    seeds = evaluator.search_seeds(episodes)
    [played] = evaluator.play([(tree, seeds)], math.ceil(settings.states / episodes))
    data, slack, needed = label(played), settings.pruning_slack * abs(played.returns.mean()), 0
    while tree.tree.n_splits and needed < settings.patience and evaluator.spent < end:
        if (smaller := Mutator(tree, data, evaluator.plan, evaluator.rng).without_leaf(needed)) is None:
            break
        leads = evaluator.play([(smaller, seeds)])[0].returns - played.returns
        if leads.mean() - settings.lead * standard_error(leads) >= -slack:
            tree = smaller
        else:
            needed += 1
    return tree

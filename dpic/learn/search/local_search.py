"""The stage that searches on return over a tree's structure: a (1 + λ) evolutionary algorithm with racing.

Each generation draws mutants of the tree, drops each as soon as it falls behind, and races the rest.
"""

import math

import numpy as np

from dpic.learn.fit.goals import Body
from dpic.learn.search.budget import BudgetedEvaluator
from dpic.learn.search.dataset import Label
from dpic.learn.search.mutations import Mutator
from dpic.learn.search.racing import beats, play_while, race, size_penalties


def mutate(label: Label, tree: Body, steps: float, evaluator: BudgetedEvaluator) -> Body:
    """The tree after as many generations as the steps pay for. `label` gives costs to guide mutations."""
    settings, rng, end = evaluator.settings, evaluator.rng, evaluator.spent + steps
    episodes = min(8 + evaluator.episodes_in(steps) // 150, settings.screening_episodes)
    while True:
        # Most mutants are dropped within a few episodes, so each is reckoned at a part of them.
        count = min(settings.mutants, evaluator.episodes_in(end - evaluator.spent) // (8 + episodes // 6))
        if count < min(episodes / 2, settings.mutants):
            return tree
        seeds = evaluator.search_seeds(episodes)
        [played] = evaluator.play([(tree, seeds)], math.ceil(settings.states / episodes))
        returns = played.returns
        if not np.ptp(returns):  # only a rare failure can be improved on, so look for one
            seeds, returns = play_while(lambda found: not np.ptp(found), tree, episodes, evaluator)
        kept = np.argsort(returns, kind="stable")[:episodes]
        data = label(played).regularised(rng.choice(settings.alphas))
        mutants = Mutator(tree, data, evaluator.plan, rng).mutants(count)
        if survivors := _screen(tree, mutants, np.array(seeds)[kept], returns[kept], evaluator):
            # The steps of one trial: the race has two for each survivor, and the last match has six.
            trial = evaluator.episode_steps * episodes * count / settings.mutants
            trial = min(trial, evaluator.left / (2 * len(survivors) + 6))
            best = race(survivors, 2 * len(survivors) * trial, evaluator)
            tree = best if beats(best, tree, 6 * trial, evaluator, on_a_tie=True) else tree


def _screen(
    tree: Body, mutants: list[Body], seeds: np.ndarray, returns: np.ndarray, evaluator: BudgetedEvaluator
) -> list[Body]:
    """The mutants that stay ahead of the tree's `returns` through all of its seeds, best first.

    Mutants are cheap and episodes dear, so it pays to lose a good one now and then to bad luck.
    """
    # Where most episodes have the top return, only the others can be improved on, so they go first.
    at_top = (returns == returns.max()) & (np.median(returns) == returns.max() > returns.min())
    orders = np.argsort(evaluator.rng.random((len(mutants), len(seeds))) + at_top, axis=1)
    ties = min(evaluator.settings.ties, np.count_nonzero(~at_top))
    alive, leads, done = np.arange(len(mutants)), size_penalties([tree]) - size_penalties(mutants), 0
    while len(alive) and done < len(seeds):
        places = orders[alive, done : done + 1 + done // 3]
        jobs = [(mutants[index], seeds[row].tolist()) for index, row in zip(alive, places, strict=True)]
        gains = np.array([part.returns for part in evaluator.play(jobs)]) - returns[places]
        leads[alive] += gains.sum(axis=1)
        done += places.shape[1]
        undecided = ~gains.any(axis=1) | ((done == 1) & (leads[alive] >= -returns.std()))
        alive = alive[(leads[alive] > 0) | (undecided & (done < ties))]
    return [mutants[index] for index in alive[np.argsort(-leads[alive], kind="stable")]]

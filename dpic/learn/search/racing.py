"""Choosing among trees by their returns on common seeds, and deciding when one is good enough.

The race is successive halving (Karnin, Koren and Somekh, 2013). Nothing here needs a teacher.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from dpic.learn.fit.goals import Body
from dpic.learn.search.budget import BudgetedEvaluator
from dpic.learn.search.feasibility import is_feasible
from dpic.policy.bodies import ContinuousTree, count_parameters


def race(trees: Sequence[Body], steps: float, evaluator: BudgetedEvaluator, price: float = 0.0) -> Body:
    """The best tree, less a `price` a parameter. Rounds have equal steps, and each drops the worse half."""
    alive, returns = list(trees), np.empty((len(trees), 0))
    rounds = (len(trees) - 1).bit_length()
    for remaining in reversed(range(rounds)):
        episodes = evaluator.episodes_in(steps / rounds / len(alive), most=evaluator.settings.race_episodes)
        returns = np.hstack([returns, [part.returns for part in evaluator.compare(alive, episodes)]])
        costs = size_penalties(alive) + [price * count_parameters(tree) for tree in alive]
        order = np.argsort(costs - returns.mean(axis=1), kind="stable")[: 1 << remaining]
        alive, returns = [alive[place] for place in order], returns[order]
    return alive[0]


def beats(new: Body, old: Body, steps: float, evaluator: BudgetedEvaluator, on_a_tie: bool = False) -> bool:
    """Whether one tree leads another on fresh seeds. `on_a_tie` is the answer if no episode differs."""
    episodes = evaluator.episodes_in(steps / 2, least=2, most=evaluator.settings.race_episodes)
    leads = np.subtract(*(part.returns for part in evaluator.compare([new, old], episodes)))
    return bool(leads.mean() > evaluator.settings.lead * standard_error(leads)) if leads.any() else on_a_tie


def surely_beats(new: Body, old: Body, steps: float, evaluator: BudgetedEvaluator) -> bool:
    """`beats` by a wider lead, for a result against the tree that its run went on from."""
    settings = evaluator.settings
    first = evaluator.compare([new, old], 2)
    least = 1 if evaluator.plan.time else settings.resume_episodes
    rest = evaluator.compare([new, old], evaluator.episodes_in(steps / 2, least, settings.race_episodes))
    leads = np.concatenate([own.returns - other.returns for own, other in (first, rest)])
    if not leads.any():
        return bool(np.less(*size_penalties([new, old])))
    return bool(leads.mean() > settings.resume_lead * standard_error(leads))


def size_penalties(trees: Sequence[Body]) -> np.ndarray:
    """A trace of return for each leaf and weight, so that the smaller tree wins a tie."""
    sums = [[*tree.tree.sums, *(tree.sums if isinstance(tree, ContinuousTree) else ())] for tree in trees]
    weights = [sum(len(total.parts) - 1 for total in each) for each in sums]
    return np.array([1e-9 * (tree.tree.n_leaves + n) for tree, n in zip(trees, weights, strict=True)])


def play_while(
    promising: Callable[[np.ndarray], bool],
    tree: Body,
    first: int,
    evaluator: BudgetedEvaluator,
    raw: bool = False,
) -> tuple[list[int], np.ndarray]:
    """Fresh seeds and the tree's returns on them. Their number doubles while the returns are promising."""
    seeds, returns, most = list[int](), np.empty(0), _most_episodes(evaluator)
    while not seeds or (len(seeds) < most and evaluator.left > 0 and promising(returns)):
        more = evaluator.fresh_seeds(min(len(seeds) or first, most - len(seeds)))
        seeds, returns = seeds + more, np.append(returns, evaluator.play([(tree, more)], raw=raw)[0].returns)
    return seeds, returns


def is_good_enough(tree: Body, evaluator: BudgetedEvaluator, top_return: float) -> bool:
    """Whether the mean return is surely at the plan's target. With none: whether each is the top return.

    A tree that breaks a risk is never good enough.
    """
    target, most = evaluator.plan.target, _most_episodes(evaluator)

    def is_flawless(returns: np.ndarray) -> bool:
        return bool(returns.min() == returns.max() >= top_return)

    if target is None:
        _, returns = play_while(is_flawless, tree, 1, evaluator)
        return is_flawless(returns) and len(returns) == most and is_feasible(tree, evaluator)

    def is_sure(returns: np.ndarray) -> bool:
        # Returns that all equal the target leave no margin, so a rare failure gets the longest search.
        needed = most if returns.max() == target else min(most, evaluator.settings.target_episodes)
        return len(returns) >= needed and returns.mean() - 2 * standard_error(returns) >= target

    def is_open(returns: np.ndarray) -> bool:
        return returns.mean() + 2 * standard_error(returns) >= target and not is_sure(returns)

    return is_sure(play_while(is_open, tree, 8, evaluator, raw=True)[1]) and is_feasible(tree, evaluator)


def _most_episodes(evaluator: BudgetedEvaluator) -> int:
    settings = evaluator.settings
    return evaluator.episodes_in(settings.sure_share * evaluator.plan.steps, 2, settings.sure_episodes)


def standard_error(values: np.ndarray) -> float:
    return float(values.std()) / math.sqrt(len(values))

"""Whether trees keep their risks, judged on fresh seeds and by returns with no penalty.

Trees are ranked by Deb's feasibility rule (2000): one that keeps the risks beats one that does not, two that
keep them are ranked by return, and two that do not by how far they miss.
"""

import math
from collections.abc import Sequence

from dpic.learn.fit.goals import Body
from dpic.learn.search.budget import BudgetedEvaluator
from dpic.learn.search.penalty import failures
from dpic.rollout.episodes import Episodes


def review(tree: Body, evaluator: BudgetedEvaluator) -> None:
    """Fit the penalty to how often the tree fails. Returns from before and after cannot be compared."""
    if evaluator.penalty:
        evaluator.penalty.adapt(_sampled(tree, evaluator.settings.review_share, evaluator))


def is_feasible(tree: Body, evaluator: BudgetedEvaluator) -> bool:
    if evaluator.penalty:
        _sampled(tree, evaluator.settings.sure_share, evaluator)
    return not standing(tree, evaluator)[0]


def standing(tree: Body, evaluator: BudgetedEvaluator) -> tuple[float, float]:
    """Deb's rule as a key, of which less is better, from the episodes that the tree has been judged on."""
    if not evaluator.penalty:
        return 0.0, 0.0
    played = evaluator.penalty.reviewed[tree]
    return evaluator.penalty.excess(played), -float(played.returns.mean())


def fittest(trees: Sequence[Body], evaluator: BudgetedEvaluator) -> Body:
    """The best after more episodes of each, so that no lucky review decides. Of equals, the first."""
    rivals = list(dict.fromkeys(trees))
    if len(rivals) == 1:
        return rivals[0]
    for tree in rivals:
        _sampled(tree, evaluator.settings.sure_share / len(rivals), evaluator)
    return min(rivals, key=lambda tree: standing(tree, evaluator))


def best_reviewed(tree: Body, _: float, evaluator: BudgetedEvaluator) -> Body:
    """The stage that takes an earlier tree back, if the search has since given up a risk or some return."""
    earlier = sorted(evaluator.penalty.reviewed, key=lambda each: standing(each, evaluator))
    return fittest([tree, *[each for each in earlier if each is not tree][:2]], evaluator)


def _sampled(tree: Body, share: float, evaluator: BudgetedEvaluator) -> Episodes:
    """Fresh episodes, in a share of the budget at most, until enough have failed to tell the rate."""
    penalty, enough = evaluator.penalty, evaluator.settings.review_failures
    most, end = math.ceil(enough / penalty.aims.min()), evaluator.spent + share * evaluator.plan.steps
    batches = evaluator.compare([tree], 2, raw=True)
    while True:
        played = Episodes.joined(batches)
        count = len(played.returns)
        is_broken = failures(played).sum(axis=0).max() >= enough and penalty.excess(played) > 1
        if (
            not (more := evaluator.episodes_in(end - evaluator.spent, 0, min(count, most - count)))
            or is_broken
        ):
            break
        batches += evaluator.compare([tree], more, raw=True)
    penalty.reviewed[tree] = Episodes.joined([*filter(None, [penalty.reviewed.get(tree)]), played])
    return played

"""Search on return over a tree's structure: many edits, each dropped as soon as it falls behind."""

import math
from functools import partial

import numpy as np

from dpic.learn.goals import Body
from dpic.learn.online.arena import Arena, Pitch, price, size
from dpic.learn.online.edits import Edit, Survey
from dpic.learn.online.imitation import ALPHAS
from dpic.learn.online.review import Judge
from dpic.rollout.episodes import Episodes

_EDITS = 64
_FINALISTS = 5
_TIES_FORGIVEN = 6
_REMOVALS_RACED = 8


def reshape(arena: Arena, judge: Judge, body: Body, steps: float) -> Body:
    """The tree after as many generations of edits as the steps pay for."""
    end = arena.spent + steps
    while arena.affordable(end - arena.spent, least=0) >= 3 * (count := _episodes_to_convince(arena)):
        review = judge.review(arena, body, count)
        survey = Survey(body, review.lesson.regularised(arena.rng.choice(ALPHAS)), judge.shape)
        room = arena.affordable(end - arena.spent) // (3 + math.isqrt(count))
        edits = arena.rng.integers(1 << 62, size=min(_EDITS, room)).tolist()
        trials = arena.workers.map(partial(_trial, arena.pitch, survey, review.seeds, review.returns), edits)
        arena.pay([played for played, _ in trials])
        gains = sorted(
            ((gain, seed) for (_, gain), seed in zip(trials, edits, strict=True) if gain > 0), reverse=True
        )
        finalists = _with_combinations(survey, [seed for _, seed in gains[:_FINALISTS]])
        episodes = (len(finalists) + 1) * len(review.seeds)
        [body] = arena.race([body, *finalists], min(arena.cost(episodes), arena.left), holder=True)
    return body


def prune(arena: Arena, judge: Judge, body: Body, steps: float) -> Body:
    """Take leaves from a large tree until it fits, each time those whose loss costs the least return."""
    end = arena.spent + steps
    while (excess := body.tree.n_leaves - judge.shape.max_leaves) > 0:
        rounds = min(excess, max(arena.affordable(end - arena.spent) // (12 * _REMOVALS_RACED), 1))
        at_once = math.ceil(excess / rounds)
        survey = Survey(body, judge.review(arena, body, 8).lesson, judge.shape)
        cheapest = [{parent: sibling} for _, parent, sibling in survey.removals[: at_once + _REMOVALS_RACED]]
        sure = {parent: sibling for edit in cheapest[: at_once - 1] for parent, sibling in edit.items()}
        options = [survey.edited(edit | sure) for edit in cheapest[at_once - 1 :]]
        [body] = arena.race(options, (end - arena.spent) / rounds)
    return body


def _episodes_to_convince(arena: Arena) -> int:
    """The gains that are left shrink as the search goes on, and take more episodes to tell from luck."""
    return max(8, round(0.3 * math.sqrt(arena.played)))


def _trial(
    pitch: Pitch, survey: Survey, seeds: np.ndarray, rival: np.ndarray, seed: int
) -> tuple[Episodes, float]:
    """Play an edit against the tree's own returns for as long as it leads. Gives its lead if it lasts.

    Edits are plenty and episodes dear, so it pays to lose a good edit now and then to bad luck.
    """
    proposal = survey.propose(seed)
    if proposal is None:
        return pitch.play(survey.body, ()), 0.0
    body = proposal[1]
    # Where most episodes reach the same top return, only the others can be improved on, so they go first.
    at_top = (rival == rival.max()) & (np.median(rival) == rival.max() > rival.min())
    order = np.lexsort((np.random.default_rng(seed).random(len(seeds)), at_top))
    bar = (rival[order] + price(rival) * (size(body) - size(survey.body))).cumsum()
    patience = min(_TIES_FORGIVEN, np.count_nonzero(~at_top))

    def behind(returns: list[float], _: list[int]) -> bool:
        count = len(returns)
        lead = sum(returns) - bar[count - 1]
        if returns[-1] == rival[order[count - 1]] and count < patience:
            return False
        return lead <= 0 and (count > 1 or patience == 1 or lead < -rival.std())

    played = pitch.play(body, seeds[order].tolist(), enough=behind)
    return played, (played.returns.sum() - bar[-1] if len(played.returns) == len(seeds) else 0.0)


def _with_combinations(survey: Survey, seeds: list[int]) -> list[Body]:
    """The trees of the leading edits, and of the best of them with each of the next two."""
    proposals = [proposal for seed in seeds if (proposal := survey.propose(seed))]
    edits: list[Edit] = [edit for edit, _ in proposals]
    pairs = [survey.edited(edit | edits[0]) for edit in edits[1:3] if not edit.keys() & edits[0].keys()]
    return [body for _, body in proposals] + [
        body for body in pairs if body.tree.n_leaves <= survey.shape.max_leaves
    ]

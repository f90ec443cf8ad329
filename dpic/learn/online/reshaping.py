"""Search on return over a tree's structure: many edits, each dropped as soon as it falls behind."""

import math
from functools import partial

import numpy as np

from dpic.learn.fit.goals import Body
from dpic.learn.online.arena import Arena, Pitch, price, size
from dpic.learn.online.edits import Edit, Survey
from dpic.learn.online.imitation import ALPHAS
from dpic.learn.online.review import Judge, Review
from dpic.learn.online.weighing import compatible, ranked
from dpic.rollout.episodes import Episodes, total

_EDITS = 96
_MOST_TRIAL_EPISODES = 150
_FINALISTS = 3
_MOST_AT_ONCE = 4
_TIES_FORGIVEN = 6
_PRUNED_A_ROUND = 0.25  # of the leaves that are too many


def reshape(arena: Arena, judge: Judge, body: Body, steps: float) -> Body:
    """The tree after as many generations of edits as the steps pay for."""
    end = arena.spent + steps
    count = min(8 + arena.affordable(steps) // 150, _MOST_TRIAL_EPISODES)
    while (
        room := min(_EDITS, arena.affordable(end - arena.spent, least=0) // (8 + count // 6))
    ) >= count / 2:
        review = judge.review(arena, body, count)
        survey = Survey(body, review.lesson.regularised(arena.rng.choice(ALPHAS)), judge.shape)
        edits = _survivors(arena, survey, review, room)
        share = arena.cost(len(review.seeds)) * room / _EDITS
        share = min(share, max(arena.left, 0) / (1.5 * len(edits) + 12))
        if len(edits) > _FINALISTS:
            edits = ranked(
                arena, survey, edits, 1.5 * len(edits) * share, min(len(edits) // 2, _MOST_AT_ONCE)
            )
        body = arena.challenge(body, _finalists(survey, edits, arena.rng), 8 * share)
    return body


def prune(arena: Arena, judge: Judge, body: Body, steps: float) -> Body:
    """Take leaves from a large tree until it fits, each time those whose loss costs the least return."""
    end = arena.spent + steps
    while batches := _batches(body.tree.n_leaves - judge.shape.max_leaves):
        survey = Survey(body, judge.review(arena, body, 8).lesson, judge.shape)
        cheapest = [{parent: sibling} for _, parent, sibling in survey.removals[: 2 * batches[0] + 10]]
        best = ranked(arena, survey, cheapest, (end - arena.spent) / len(batches), batches[0] + 1)
        body = survey.edited(compatible(best, batches[0])[0])
    return body


def _batches(excess: int) -> list[int]:
    """How many leaves go in each round."""
    batches = []
    while excess > 0:
        batches.append(math.ceil(_PRUNED_A_ROUND * excess))
        excess -= batches[-1]
    return batches


def _survivors(arena: Arena, survey: Survey, review: Review, count: int) -> list[Edit]:
    """Of some random edits, those that lead the tree through all of its review's episodes, the best first."""
    seeds = arena.rng.integers(1 << 62, size=count).tolist()
    trials = arena.workers.map(partial(_trial, arena.pitch, survey, review), seeds)
    arena.pay([played for played, _ in trials])
    leads = sorted(
        ((lead, seed) for (_, lead), seed in zip(trials, seeds, strict=True) if lead > 0), reverse=True
    )
    # An edit refers to nodes, which do not travel between processes, so it is made again from its seed.
    return [proposal[0] for _, seed in leads if (proposal := survey.propose(seed))]


def _trial(pitch: Pitch, survey: Survey, review: Review, seed: int) -> tuple[Episodes, float]:
    """Play an edit against the tree's own returns for as long as it leads. Gives its lead if it lasts.

    Edits are plenty and episodes dear, so it pays to lose a good edit now and then to bad luck.
    """
    proposal = survey.propose(seed)
    if proposal is None:
        return pitch.play(survey.body, ()), 0.0
    body, seeds, rival = proposal[1], review.seeds, review.returns
    # Where most episodes reach the same top return, only the others can be improved on, so they go first.
    at_top = (rival == rival.max()) & (np.median(rival) == rival.max() > rival.min())
    order = np.lexsort((np.random.default_rng(seed).random(len(seeds)), ~review.hard, at_top))
    bar = (rival[order] + price(rival) * (size(body) - size(survey.body))).cumsum()
    patience = min(_TIES_FORGIVEN, int(np.count_nonzero(~at_top)))

    def behind(returns: list[float], _: list[int]) -> bool:
        count = len(returns)
        lead = total(returns) - bar[count - 1]
        if returns[-1] == rival[order[count - 1]] and count < patience:
            return False
        return lead <= 0 and (count > 1 or patience == 1 or lead < -rival.std())

    played = pitch.play(body, seeds[order].tolist(), enough=behind)
    return played, (played.returns.sum() - bar[-1] if len(played.returns) == len(seeds) else 0.0)


def _finalists(survey: Survey, edits: list[Edit], rng: np.random.Generator) -> list[Body]:
    """The trees of the best few edits, alone and together."""
    together = [compatible(edits, count)[0] for count in range(2, min(len(edits), _FINALISTS) + 1)]
    proposals = [survey.within_budget(edit, rng) for edit in (*edits[:_FINALISTS], *together)]
    return [proposal[1] for proposal in proposals if proposal]

"""Learning until claims about whole episodes are proved: failing starts are fed back in."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from dpic.learn.fit.goals import Body
from dpic.learn.online.arena import Arena
from dpic.learn.online.lessons import Lesson
from dpic.learn.online.method import Stages, search
from dpic.learn.online.review import Enough, Judge
from dpic.learn.online.tuning import tune
from dpic.policy.policy import Policy
from dpic.rollout.episodes import Episodes

# Counted work, in seconds of a usual machine. While there is budget, another tree is a better bet than more.
_GLANCE, _ATTEMPT, _LAST_ATTEMPT = 0.7, 4.0, 30.0
_FIRMING_EPISODES = 200
_FIRMING_SHARE = 0.75
_MOST_ATTEMPTS = 6
_FED_BACK_ROWS = 3000


class Examiner(Protocol):
    """A source of failing starts."""

    def shortfall(self, policy: Policy) -> float:
        """Quick and repeatable: 0 if no start that is known to be hard breaks a claim, else up to 1."""

    def frailty(self, policy: Policy) -> float:
        """Quick and repeatable: 0 if the loop settles firmly enough for an easy proof, else up to 1."""

    def examine(self, policy: Policy, work: float) -> Any:
        """Try a proof. Gives `proved` and the failing `starts`, which `shortfall` tries from then on."""

    def observations(self, policy: Policy, starts: np.ndarray) -> np.ndarray:
        """What the policy sees on its way from those starts."""


def search_until_proved(
    arena: Arena, judge: Judge, shown: Episodes, examiner: Examiner, stages: Stages
) -> tuple[bool, bool]:
    """Leave the best tree in `arena.best`. Says whether it was good enough, and whether it is proved."""
    # Breaking a claim must outweigh any difference in return between trees worth having.
    stake = float(abs(shown.returns.mean()) + np.ptp(shown.returns)) or 1.0
    arena.pitch = replace(arena.pitch, penalty=partial(_penalty, examiner.shortfall, stake))
    lessons = [Lesson.on(shown, judge.tutor, judge.shape)]
    unproved: list[Body] = []
    start = None
    while len(unproved) < _MOST_ATTEMPTS and (not unproved or arena.left > 0.05 * arena.budget):
        enough = search(arena, judge, Lesson.joined(lessons), arena.left / 2, stages, start)
        assert arena.best is not None
        policy = arena.pitch.dress(arena.best)
        if examiner.frailty(policy) and not _examined(arena, examiner, arena.best, _GLANCE).proved:
            firm = _firmed(arena, judge, examiner, stake)
            if firm is not arena.best and _examined(arena, examiner, firm, 3 * _ATTEMPT).proved:
                arena.best = firm
                return _is_enough(arena, judge, firm), True
        examined = _examined(arena, examiner, arena.best, _ATTEMPT * (1 + len(unproved)))
        if examined.proved:
            return enough, True
        unproved.append(arena.best)
        if not (judge.tutor.sees_more or judge.tutor.task.mask_source):
            rows = arena.rng.permutation(examiner.observations(policy, examined.starts))[:_FED_BACK_ROWS]
            lessons += (
                [Lesson.on(replace(shown, observations=rows), judge.tutor, judge.shape)] if len(rows) else []
            )
        # A tree that fails from some start can be mended. One that only resists proof is best replaced.
        start = arena.best if examiner.shortfall(policy) else None
    [arena.best] = arena.race(unproved, arena.left / 2)
    proved = _examined(arena, examiner, arena.best, _LAST_ATTEMPT).proved
    return proved and _is_enough(arena, judge, arena.best), proved


def _examined(arena: Arena, examiner: Examiner, body: Body, work: float) -> Any:
    arena.announce("proving the claims")
    return examiner.examine(arena.pitch.dress(body), work)


def _firmed(arena: Arena, judge: Judge, examiner: Examiner, stake: float) -> Body:
    """The best tree with its numbers tuned until it is not frail, or as far as that can be done."""
    assert arena.best is not None
    pitch, body, end = arena.pitch, arena.best, arena.spent + _FIRMING_SHARE * arena.left
    arena.announce("making room for a proof")
    arena.pitch = replace(pitch, penalty=partial(_penalty, examiner.frailty, stake))
    judge, idle = replace(judge, target=math.inf), 0  # no return is enough to stop at
    while examiner.frailty(pitch.dress(body)) and idle < 2:
        if arena.spent + (steps := arena.cost(_FIRMING_EPISODES)) > end:
            break
        before, body = body, tune(arena, judge, body, steps)
        idle += body is before
    arena.pitch = pitch
    return body


def _is_enough(arena: Arena, judge: Judge, body: Body) -> bool:
    try:
        judge.review(arena, body, 8)
    except Enough:
        return True
    return False


def _penalty(measure: Callable[[Policy], float], stake: float, policy: Policy) -> float:
    shortfall = measure(policy)
    return stake * (0.2 + shortfall) if shortfall else 0.0

"""Learning until claims about whole episodes are proved: failing starts are fed back in."""

from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from dpic.learn.goals import Body
from dpic.learn.online.arena import Arena
from dpic.learn.online.lessons import Lesson
from dpic.learn.online.method import Stages, search
from dpic.learn.online.review import Judge
from dpic.policy.policy import Policy
from dpic.rollout.episodes import Episodes

PROOF_SECONDS = 30.0
_MOST_ATTEMPTS = 6
_FED_BACK_ROWS = 3000


class Examiner(Protocol):
    """A source of failing starts."""

    def shortfall(self, policy: Policy) -> float:
        """Quick and repeatable: 0 if no start that is known to be hard breaks a claim, else up to 1."""

    def examine(self, policy: Policy, seconds: float) -> Any:
        """Try a proof. Gives `proved` and the failing `starts`, which `shortfall` tries from then on."""

    def observations(self, policy: Policy, starts: np.ndarray) -> np.ndarray:
        """What the policy sees on its way from those starts."""


def search_until_proved(
    arena: Arena, judge: Judge, shown: Episodes, examiner: Examiner, stages: Stages
) -> tuple[bool, bool]:
    """Leave the best tree in `arena.best`. Says whether it was good enough, and whether it is proved."""
    # Breaking a claim must outweigh any difference in return between trees worth having.
    stake = float(abs(shown.returns.mean()) + np.ptp(shown.returns)) or 1.0
    arena.pitch = replace(arena.pitch, penalty=partial(_penalty, examiner, stake))
    lessons = [Lesson.on(shown, judge.tutor, judge.shape)]
    unproved: list[Body] = []
    start = None
    while len(unproved) < _MOST_ATTEMPTS and (not unproved or arena.left > 0.05 * arena.budget):
        enough = search(arena, judge, Lesson.joined(lessons), arena.left / 2, stages, start)
        assert arena.best is not None
        policy = arena.pitch.dress(arena.best)
        arena.announce("proving the claims")
        examined = examiner.examine(policy, PROOF_SECONDS)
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
    return False, False


def _penalty(examiner: Examiner, stake: float, policy: Policy) -> float:
    shortfall = examiner.shortfall(policy)
    return stake * (0.2 + shortfall) if shortfall else 0.0

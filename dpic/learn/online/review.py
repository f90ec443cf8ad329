"""A look at a tree on fresh seeds, which ends the search if nothing is left to gain."""

import math
from dataclasses import dataclass
from itertools import compress

import numpy as np

from dpic.learn.fit.goals import Body
from dpic.learn.online.arena import Arena
from dpic.learn.online.lessons import Lesson, Shape
from dpic.learn.teaching import Tutor
from dpic.rollout.episodes import Episodes

_ROWS = 2500
_SURE_EPISODES = 1200
_TARGET_EPISODES = 400
_STANDARD_ERRORS = 2.0
_SHARE_OF_BUDGET = 0.12


class Enough(Exception):
    """The search is over: `Arena.best` reaches the target, or scores the top return in every episode."""


@dataclass(frozen=True, eq=False)
class Review:
    seeds: np.ndarray
    returns: np.ndarray
    hard: np.ndarray  # whether each seed is one of the arena's hard ones
    lesson: Lesson


@dataclass(frozen=True, eq=False)
class Judge:
    """A tree is done if it reaches the target or, without one, the teacher's best return in every episode."""

    tutor: Tutor
    shape: Shape
    shown: Episodes  # the teacher's own
    target: float | None = None

    def review(self, arena: Arena, body: Body, count: int) -> Review:
        """At least `count` episodes, and more for as long as they suggest that the tree is good enough."""
        seeds = arena.fresh(count)
        [played] = arena.replay([body], seeds, _ROWS)
        returns = played.returns
        most = arena.affordable(_SHARE_OF_BUDGET * arena.budget, count, _SURE_EPISODES)
        flawless = self.target is None and self._promising(body, returns)
        if flawless and arena.hard:
            seeds += arena.hard
            returns = np.append(returns, arena.replay([body], seeds[count:])[0].returns)
        usual = len(seeds)
        while self._promising(body, returns):
            if self._sure(returns, most):
                arena.best = body
                raise Enough
            if len(seeds) >= most or arena.left <= 0:
                break
            more = arena.fresh(min(len(seeds), most - len(seeds)))
            seeds += more
            returns = np.append(returns, arena.replay([body], more)[0].returns)
        # Of the further episodes, only the rare failures are worth trying edits on.
        further = np.arange(len(seeds)) >= usual
        failures = further & (returns < returns.max()) & flawless
        arena.hard.extend(compress(seeds, failures))
        kept = ~further | failures
        tried = np.array(seeds)[kept]
        lesson = Lesson.on(played, self.tutor, self.shape)
        return Review(tried, returns[kept], np.isin(tried, arena.hard), lesson)

    def stop_if_enough(self, arena: Arena, body: Body, played: Episodes) -> None:
        if self._promising(body, played.returns):
            self.review(arena, body, len(played.returns))

    def _promising(self, body: Body, returns: np.ndarray) -> bool:
        if body.tree.n_leaves > self.shape.max_leaves:
            return False
        if self.target is not None:
            return bool(returns.mean() >= self.target)
        return bool(returns.min() == returns.max() >= self.shown.returns.max())

    def _sure(self, returns: np.ndarray, most: int) -> bool:
        if self.target is None or returns.min() == returns.max() == self.target:
            return len(returns) >= most
        doubt = _STANDARD_ERRORS * returns.std() / math.sqrt(len(returns))
        return len(returns) >= min(most, _TARGET_EPISODES) and returns.mean() - doubt >= self.target

"""Where trees play: episodes on common seeds, paid for from a budget of environment steps."""

import itertools
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from dpic.base.progress import Progress
from dpic.learn.fit.goals import Body
from dpic.policy.bodies import ContinuousTree
from dpic.policy.policy import Policy
from dpic.rollout.actor import actor
from dpic.rollout.episodes import Episodes, play
from dpic.rollout.task import Task
from dpic.rollout.workers import Workers

_STEPS_A_JOB = 1000
_STEPS_A_SAMPLE = 250
_MOST_RACE_EPISODES = 2000
_HARD_SEEDS = 40
_DOUBTS = (2.0, 1.2, 0.4)  # the lead, in standard errors, that wins a match after each of its legs
_PRICE_OF_A_NUMBER = 0.002  # in standard deviations of the return: all but a tie-break


@dataclass(frozen=True)
class Pitch:
    """All that a worker needs to play a tree.

    `dress` gives a body its names and its shield. `penalty` is taken from each of a policy's returns.
    """

    task: Task
    dress: Callable[[Body], Policy]
    penalty: Callable[[Policy], float] | None = None

    def play(self, body: Body, seeds: Iterable[int], **options: Any) -> Episodes:
        policy = self.dress(body)
        return play(
            self.task, actor(policy), seeds, bonus=-self.penalty(policy) if self.penalty else 0.0, **options
        )


@dataclass
class Arena:
    """`best` is the tree to keep if the work is stopped now.

    `hard` are the seeds on which trees that nearly always score the top return have fallen short.
    """

    pitch: Pitch
    workers: Workers
    seeds: Iterator[int]
    rng: np.random.Generator
    budget: int
    progress: Progress
    stage: str = ""
    spent: int = 0
    best: Body | None = None
    hard: deque[int] = field(default_factory=partial(deque, maxlen=_HARD_SEEDS))
    _recent: np.ndarray = field(default_factory=lambda: np.zeros(2))  # steps and episodes, fading

    @property
    def left(self) -> int:
        return self.budget - self.spent

    def cost(self, episodes: int) -> float:
        """The steps that some episodes take, going by the recent ones."""
        recent_steps, recent_episodes = self._recent
        return float(episodes * recent_steps / recent_episodes)

    def affordable(self, steps: float, least: int = 1, most: int = 1 << 30) -> int:
        """How many episodes fit in some steps."""
        return min(max(int(steps / self.cost(1)), least), most)

    def fresh(self, count: int) -> list[int]:
        return list(itertools.islice(self.seeds, count))

    def sample_seeds(self, steps: float) -> list[int]:
        """Seeds for a tree that is one sample of many: if the steps allow, more than making it costs."""
        return self.fresh(self.affordable(min(steps, _STEPS_A_SAMPLE)))

    def pay(self, played: Sequence[Episodes]) -> None:
        steps, count = sum(part.steps for part in played), sum(len(part.lengths) for part in played)
        self.spent += steps
        self._recent = 0.7 * self._recent + (steps, count)
        self.announce(self.stage)

    def announce(self, stage: str) -> None:
        self.stage = stage
        self.progress(stage, min(self.spent / self.budget, 1.0))

    def play(self, bodies: Sequence[Body], count: int, rows: int = 0) -> list[Episodes]:
        """Each tree's episodes on the same fresh seeds, with about `rows` of its states."""
        return self.replay(bodies, self.fresh(count), rows)

    def play_each(
        self, jobs: Sequence[tuple[Body, Sequence[int]]], rows_an_episode: int = 0
    ) -> list[Episodes]:
        played = self.workers.map(partial(_play, self.pitch, rows_an_episode), jobs)
        self.pay(played)
        return played

    def replay(self, bodies: Sequence[Body], seeds: Sequence[int], rows: int = 0) -> list[Episodes]:
        size = self.affordable(_STEPS_A_JOB)
        chunks = [seeds[start : start + size] for start in range(0, len(seeds), size)]
        played = self.play_each(list(itertools.product(bodies, chunks)), math.ceil(rows / len(seeds)))
        return [Episodes.joined(played[at : at + len(chunks)]) for at in range(0, len(played), len(chunks))]

    def race(self, bodies: Sequence[Body], steps: float, winners: int = 1) -> list[Body]:
        """The best few, best first, by successive halving on common seeds."""
        alive, returns = list(bodies), np.empty((len(bodies), 0))
        rounds = math.ceil(math.log2(max(len(bodies) / winners, 1)))
        for remaining in reversed(range(rounds)):
            count = self.affordable(steps / rounds / len(alive), most=_MOST_RACE_EPISODES)
            returns = np.hstack([returns, [part.returns for part in self.play(alive, count)]])
            merit = returns.mean(axis=1) - price(returns) * np.array(list(map(size, alive)))
            order = np.argsort(-merit, kind="stable")[: winners << remaining]
            alive, returns = [alive[place] for place in order], returns[order]
        return alive

    def challenge(self, holder: Body, challengers: Sequence[Body], steps: float) -> Body:
        """The best challenger, if it beats the holder on fresh seeds. A close match is played for longer."""
        if not challengers:
            return holder
        [challenger] = self.race(challengers, steps / 2)
        count = self.affordable(steps / 4, least=2, most=_MOST_RACE_EPISODES)
        rivals, returns = [challenger, holder], np.empty((2, 0))
        for doubt in _DOUBTS:
            returns = np.hstack([returns, [part.returns for part in self.play(rivals, count)]])
            if self.hard and not np.ptp(returns):  # they have had a say in the choice, so only break a tie
                returns = np.hstack([returns, [part.returns for part in self.replay(rivals, [*self.hard])]])
            leads = returns[0] - returns[1] - price(returns) * (size(challenger) - size(holder))
            if leads.mean() > doubt * leads.std() / math.sqrt(len(leads)):
                return challenger
            if leads.mean() <= 0 or self.left <= 0:
                break
        return holder


def size(body: Body) -> int:
    """How many leaves and weights a reader has to take in."""
    sums = [*body.tree.sums, *(body.sums if isinstance(body, ContinuousTree) else ())]
    return body.tree.n_leaves + sum(len(total.parts) - 1 for total in sums)


def price(returns: np.ndarray) -> float:
    """The return that one more leaf or weight must bring."""
    return _PRICE_OF_A_NUMBER * float(returns.std(axis=-1).min()) + 1e-9


def _play(pitch: Pitch, rows_an_episode: int, job: tuple[Body, Sequence[int]]) -> Episodes:
    body, seeds = job
    played = pitch.play(body, seeds, record=rows_an_episode > 0)
    if not rows_an_episode:
        return played
    # As many rows from each episode, or those in which a tree gets stuck would drown the rest.
    rng = np.random.default_rng(seeds[0])
    starts = played.lengths.cumsum() - played.lengths
    picks = [
        start + rng.permutation(n)[:rows_an_episode] for start, n in zip(starts, played.lengths, strict=True)
    ]
    rows, seen = np.sort(np.concatenate(picks)), played.teacher_observations
    seen = seen[rows] if len(seen) else seen
    return Episodes(played.returns, played.lengths, played.observations[rows], seen, played.outlooks[rows])

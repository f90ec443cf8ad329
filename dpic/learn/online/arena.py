"""Where trees play: episodes on common seeds, paid for from a budget of environment steps."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from dpic.learn.goals import Body
from dpic.policy.bodies import ContinuousTree
from dpic.policy.policy import Policy
from dpic.policy.progress import Progress
from dpic.rollout.actor import actor
from dpic.rollout.episodes import Episodes, play
from dpic.rollout.task import Task
from dpic.rollout.workers import Workers

_STEPS_A_JOB = 1000
_MOST_RACE_EPISODES = 2000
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
    """`best` is the tree to keep if the work is stopped now."""

    pitch: Pitch
    workers: Workers
    seeds: Iterator[int]
    rng: np.random.Generator
    budget: int
    progress: Progress
    stage: str = ""
    spent: int = 0
    played: int = 0
    best: Body | None = None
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

    def pay(self, played: Sequence[Episodes]) -> None:
        steps, count = sum(part.steps for part in played), sum(len(part.lengths) for part in played)
        self.spent += steps
        self.played += count
        self._recent = 0.7 * self._recent + (steps, count)
        self.announce(self.stage)

    def announce(self, stage: str) -> None:
        self.stage = stage
        self.progress(stage, min(self.spent / self.budget, 1.0))

    def play(self, bodies: Sequence[Body], count: int, rows: int = 0) -> list[Episodes]:
        """Each tree's episodes on the same fresh seeds, with about `rows` of its states."""
        return self.replay(bodies, self.fresh(count), rows)

    def replay(self, bodies: Sequence[Body], seeds: Sequence[int], rows: int = 0) -> list[Episodes]:
        size = self.affordable(_STEPS_A_JOB)
        chunks = [seeds[start : start + size] for start in range(0, len(seeds), size)]
        work = partial(_play, self.pitch, math.ceil(rows / len(seeds)))
        played = self.workers.map(work, list(itertools.product(bodies, chunks)))
        self.pay(played)
        return [Episodes.joined(played[at : at + len(chunks)]) for at in range(0, len(played), len(chunks))]

    def race(
        self, bodies: Sequence[Body], steps: float, winners: int = 1, *, holder: bool = False
    ) -> list[Body]:
        """The best few, best first, by successive halving. With `holder`, the first tree runs to the end."""
        alive = list(range(len(bodies)))
        returns = np.empty((len(bodies), 0))
        sizes = np.array(list(map(size, bodies)))
        rounds = math.ceil(math.log2(max(len(bodies) / winners, 1)))
        for remaining in reversed(range(rounds)):
            count = self.affordable(steps / rounds / len(alive), most=_MOST_RACE_EPISODES)
            played = self.play([bodies[index] for index in alive], count)
            returns = np.hstack([returns, [part.returns for part in played]])
            merit = returns.mean(axis=1) - price(returns) * sizes[alive]
            order = np.argsort(-merit, kind="stable")[: winners << remaining].tolist()
            if holder and remaining:
                order = [0, *(place for place in order if place)][: winners << remaining]
            alive, returns = [alive[place] for place in order], returns[order]
        return [bodies[index] for index in alive]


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
    return replace(
        played, observations=played.observations[rows], teacher_observations=seen[rows] if len(seen) else seen
    )

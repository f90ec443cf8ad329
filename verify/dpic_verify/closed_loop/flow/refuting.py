"""The search for a failing episode. Simulation proposes one, and only an enclosure of it can confirm it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dpic.expressions import expression as ex
from dpic.tape.interpreter import evaluate
from dpic.tape.program import Floats
from dpic_verify.closed_loop.flow.following import Attempt, Follower, Goal, Precision
from dpic_verify.closed_loop.flow.periods import BROKEN, DONE, GOING
from dpic_verify.closed_loop.flow.plants import Plant
from dpic_verify.closed_loop.flow.sampling import Sampler

_LEVELS = (2, 5, 8, 11, 14)  # at which an episode is enclosed in turn, until it is clear what it does
_LEAST_WORK = 0.2
_DIGITS = (2, 4, 6, 9)
_PARTS = (2, 3, 1, 5)  # in turn, a period has two to this power parts, each with its own disturbances
_MOVES = 150  # of a climb, times the number of climbs so far
_MOST_PERIODS = 128  # after which a schedule repeats
_ELITE = 8


@dataclass(frozen=True, eq=False)
class Episode:
    """`schedule[k, i]` has the disturbances in the i-th equal part of period k, and repeats.

    It `is_unsolved` if the simulator gave up on its equations.
    """

    start: Floats
    schedule: Floats
    is_unsolved: bool = False


@dataclass(frozen=True, eq=False)
class Violation:
    """An episode, and the enclosure of it that breaks the claim."""

    episode: Episode
    enclosure: Attempt


class Refuter:
    """Robustness-guided falsification, as in S-TaLiRo (Annpureddy et al., 2011).

    Each search yields a Violation, or None after a short turn. `doubted` is an episode that failed in
    simulation, too narrowly for an enclosure to confirm.
    """

    def __init__(self, plant: Plant, sampler: Sampler) -> None:
        self.plant, self._sampler, self._rng = plant, sampler, np.random.default_rng(0)
        self.work = 0.0
        self.doubted: Episode | None = None
        self.suspects: list[Floats] = []  # boxes of starts at which a proof gave up

    def rounds(self) -> Iterator[Violation | None]:
        """Simulate from corners and random starts, around the narrowest margins, and in the suspect boxes."""
        sampler, rng, claim = self._sampler, self._rng, self.plant.claim
        elite, allowance = sampler.random(self.plant.system.start, 0, rng), 0.0
        for number in range(1 << 62):
            horizon = sampler.horizon(claim, number)
            count = sampler.affordable(horizon, 64 << min(number, 4))
            trials = sampler.random(self.plant.system.start, count, rng, 1 / (2 + number))
            if number:
                trials = trials.joined(sampler.nearby(elite, count, rng))
            for box in self.suspects:
                trials = trials.joined(sampler.random(box, max(count // len(self.suspects), 2), rng, 0.5))
            before, played = sampler.work, sampler.play(trials, horizon)
            self.work, allowance = self.work + sampler.work - before, allowance + sampler.work - before
            order = np.lexsort((played.margins[:, 0], ~played.broken[:, 0]))
            elite = trials.take(order[order < count][:_ELITE] if number % 16 == 15 else order[:_ELITE])
            # An episode whose equations gave no answer has the worst margin, but seldom an enclosure.
            broken = order[played.broken[order, 0]]
            for run in (*broken[played.faults[broken] == 0][:1], *rng.permutation(broken)[:1]):
                if allowance > 0:
                    schedule, before = trials.disturbances[run, :, None], self.work
                    episode = Episode(trials.starts[run], schedule, bool(played.faults[run]))
                    yield self.confirmed(episode, claim.horizon(2 * int(played.broken_at[run, 0]) + 2))
                    allowance -= (self.work - before) / 4
            yield None

    def climbs(self) -> Iterator[Violation | None]:
        """Hill climbing on disturbances that switch within a period, which simulation holds constant."""
        plant = self.plant
        box, bounds, horizon = (
            plant.system.start,
            plant.system.bounds,
            plant.claim.horizon(plant.claim.first + _MOST_PERIODS),
        )
        for number in range(1 << 62):
            level = _PARTS[number % len(_PARTS)]
            shape = max(min(horizon + 1, _MOST_PERIODS), 1), 1 << level, bounds.shape[1]
            episode, least = Episode(box.mean(axis=0), np.broadcast_to(bounds.mean(axis=0), shape)), np.inf
            for _ in range(_MOVES * (1 + number // len(_PARTS))):
                changed = self._mutated(episode)
                margin = self._margin(changed, level, horizon)
                found = self.confirmed(changed, horizon) if margin < min(least, 0) else None
                if margin <= least:
                    episode, least = changed, margin
                yield found

    def _mutated(self, episode: Episode) -> Episode:
        """Another start, or one disturbance at a limit for a while, once or at regular intervals."""
        rng, system = self._rng, self.plant.system
        start, schedule = episode.start.copy(), episode.schedule.copy()
        if rng.random() < 0.15:
            axis = rng.integers(len(start))
            start[axis] = rng.choice([*system.start[:, axis], rng.uniform(*system.start[:, axis])])
            return Episode(start, schedule)
        parts, which = schedule.shape[1], rng.integers(schedule.shape[2])
        total = len(schedule) * parts
        cycle = rng.choice([total, total, parts, 1 + int(total ** rng.random())])
        chosen = (np.arange(total) + rng.integers(cycle)) % cycle < int((cycle + 1) ** rng.random())
        side = rng.integers(2)
        if cycle < total and rng.random() < 0.5:
            schedule[..., which] = system.bounds[1 - side, which]
        schedule.reshape(total, -1)[chosen, which] = system.bounds[side, which]
        return Episode(start, schedule)

    def _margin(self, episode: Episode, level: int, horizon: int) -> float:
        """The claim's robustness at the centres of an enclosure, or minus infinity if that breaks it."""
        claim, n_states = self.plant.claim, len(episode.start)
        attempt = self._enclosed(episode, level + 1, horizon, log=8 << level)
        if attempt.status == BROKEN:
            return -np.inf
        log = np.vstack([*attempt.logs, [attempt.step, 0, *attempt.case.centre[:n_states]]])
        states = np.zeros((len(log), self.plant.programs.n_variables))
        states[:, :n_states] = log[:, 2:]
        holds, safe = np.nan_to_num(evaluate(self.plant.margins, states), nan=np.inf).T
        counts, decides = log[:, 0] >= claim.first, np.diff(log[:, 0], prepend=-1) > 0
        if claim.always:
            margin = holds[counts].min(initial=np.inf)
        else:  # an episode that arrives later is nearer to failing
            margin = horizon + 1 - attempt.step + np.tanh(holds[counts & decides].max(initial=0)) / 2
        return float(min(margin, safe.min() if self.plant.system.fails != ex.FALSE else np.inf))

    def _enclosed(self, episode: Episode, level: int, last: int, log: int = 0) -> Attempt:
        precision = Precision(max(level, episode.schedule.shape[1].bit_length() - 1), 8 * len(episode.start))
        follower = Follower(
            self.plant.programs, self.plant.claim, Goal(0, last), precision, episode.schedule, log
        )
        attempt = follower.attempt(np.array([episode.start] * 2), max(_LEAST_WORK, self.work))
        self.work += attempt.work
        return attempt

    def confirmed(self, episode: Episode, last: int) -> Violation | None:
        """The violation, if an enclosure shows one by step `last`. Its start has as few digits as will do."""
        for level in _LEVELS:
            attempt = self._enclosed(episode, level, last)
            if attempt.status == BROKEN:
                break
            if attempt.status in (DONE, GOING) and not attempt.doubts:
                return None
        else:
            self.doubted = episode
            return None
        for digits in _DIGITS:
            start = np.clip(
                [float(f"{value:.{digits}g}") for value in episode.start], *self.plant.system.start
            )
            shorter = Episode(start, episode.schedule)
            if (enclosure := self._enclosed(shorter, level, last)).status == BROKEN:
                episode, attempt = shorter, enclosure
                break
        finer = self._enclosed(episode, level + 3, last)  # whose centres are nearer to the true states
        return Violation(episode, finer if finer.status == BROKEN else attempt)

"""The episodes that a search can choose, as points of a unit cube: starts and disturbances, or keywords."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from dpic.policy.policy import Policy
from dpic.rollout.actor import actor
from dpic.rollout.episodes import Episodes, play
from dpic.rollout.players import compiled
from dpic.rollout.task import Task
from dpic.rollout.workers import Workers
from dpic_verify.risk.results import FailingEpisode

Floats = NDArray[np.float64]

_OVERHANG = 0.02  # the outer part of the cube stands for a range's ends, which an optimiser would never hit
_NUMBERS_AT_ONCE = 10_000_000
_SEEDS = 1000
_PROBES = 3


class Outcomes(NamedTuple):
    """An entry for each episode. `margins` tell how far it was from failing, or are infinite."""

    failed: NDArray[np.bool_]
    margins: Floats
    returns: Floats
    severities: Floats


class Scenarios(Protocol):
    """A point's coordinates depend on a level of detail, one of `levels`."""

    @property
    def levels(self) -> Sequence[int]: ...

    def dimensions(self, level: int) -> int: ...

    def refined(self, point: Floats, level: int) -> Floats:
        """The same episode, as a point at a higher level."""

    def play(self, points: Floats) -> Outcomes: ...

    def episode(self, point: Floats) -> FailingEpisode: ...

    def sampled(self, seed: int) -> FailingEpisode:
        """The episode of a seed, as the test of the rate plays it."""


@dataclass(frozen=True)
class _Ranges:
    """The `low` and `high` end of some variables, and the `calm` value of each."""

    low: Floats
    high: Floats
    calm: Floats

    @classmethod
    def around_zero(cls, low: Floats, high: Floats, otherwise: Floats) -> "_Ranges":
        return cls(low, high, np.where((low <= 0) & (high >= 0), 0.0, otherwise))

    @property
    def free(self) -> NDArray[np.bool_]:
        return self.low < self.high

    def values(self, shares: Floats) -> Floats:
        """From a coordinate for each free variable, in the last axis, to a value for each variable."""
        spread = np.zeros((*shares.shape[:-1], len(self.low)))
        spread[..., self.free] = (shares - _OVERHANG) / (1 - 2 * _OVERHANG)
        return np.asarray(np.clip(self.low + (self.high - self.low) * spread, self.low, self.high))

    def squares(self, values: Floats) -> Floats:
        """Each free variable's squared distance from calm, as a share of the greatest that it can have."""
        reach = np.maximum(self.high - self.calm, self.calm - self.low)
        return np.asarray(((values - self.calm)[..., self.free] / reach[self.free]) ** 2)


class SystemScenarios:
    """A start, and disturbances that are constant in each of `level` equal parts of an episode."""

    def __init__(self, task: Task, policy: Policy, threads: int | None) -> None:
        self._simulator, self._steps = compiled(task, policy, threads).simulator, task.max_episode_steps
        self._system = system = self._simulator.system
        self._starts = _Ranges(*system.start, system.start.mean(axis=0))  # type: ignore[call-arg]
        self._pushes = _Ranges.around_zero(*system.bounds, system.bounds.mean(axis=0))  # type: ignore[call-arg]
        self._n_starts, self._n_pushes = int(self._starts.free.sum()), int(self._pushes.free.sum())
        self._span = 0  # the length of the longest episode of the first batch

    @property
    def levels(self) -> Sequence[int]:
        return (1, 4, 16) if self._n_pushes else (1,)

    def dimensions(self, level: int) -> int:
        return self._n_starts + level * self._n_pushes

    def refined(self, point: Floats, level: int) -> Floats:
        parts = point[self._n_starts :].reshape(-1, self._n_pushes)
        return np.append(point[: self._n_starts], parts.repeat(level // len(parts), axis=0))

    def _unpacked(self, points: Floats) -> tuple[Floats, Floats]:
        """The starts, and the disturbances of each step, or one row of them if they are constant."""
        level = (points.shape[1] - self._n_starts) // self._n_pushes if self._n_pushes else 1
        parts = self._pushes.values(points[:, self._n_starts :].reshape(len(points), level, self._n_pushes))
        if level > 1:
            parts = parts[
                :, np.minimum(np.arange(self._steps + 1) * level // (self._span or self._steps), level - 1)
            ]
        return self._starts.values(points[:, : self._n_starts]), parts

    def _severities(self, starts: Floats, pushes: Floats, lengths: NDArray[np.int64]) -> Floats:
        """A disturbance counts by its mean over the steps that were played."""
        played = (np.arange(pushes.shape[1]) < lengths[:, None])[..., None]
        squares = np.hstack(
            [self._starts.squares(starts), self._pushes.squares(pushes).mean(axis=1, where=played)]
        )
        return _root_mean(squares)

    def play(self, points: Floats) -> Outcomes:
        size = max(_NUMBERS_AT_ONCE // (self._steps * max(len(self._pushes.low), 1)), 1)
        batches = [self._played(points[k : k + size]) for k in range(0, len(points), size)]
        self._span = self._span or max(int(lengths.max()) for _, lengths in batches)
        return Outcomes._make(map(np.concatenate, zip(*(outcomes for outcomes, _ in batches), strict=True)))

    def _played(self, points: Floats) -> tuple[Outcomes, NDArray[np.int64]]:
        starts, pushes = self._unpacked(points)
        played = self._simulator.check(self._simulator.play_from(starts, pushes, self._steps))
        severities = self._severities(starts, pushes, played.lengths)
        return Outcomes(played.failed, played.failure_margins, played.returns, severities), played.lengths

    def episode(self, point: Floats) -> FailingEpisode:
        (starts, pushes), (outcomes, lengths) = self._unpacked(point[None]), self._played(point[None])
        courses = map(tuple, pushes[0, : lengths[0] + 1].T.tolist())  # the last observation needs one more
        return FailingEpisode(
            severity=float(outcomes.severities[0]),
            start=dict(zip(self._system.states, starts[0].tolist(), strict=True)),
            disturbances=dict(zip(self._system.disturbances, courses, strict=True)),
        )

    def sampled(self, seed: int) -> FailingEpisode:
        played = self._simulator.play([seed], self._steps, record=True)
        severity = self._severities(played.states[:, 0], played.disturbances, played.lengths)
        return FailingEpisode(severity=float(severity[0]), seed=seed)


class KeywordScenarios:
    """A value for each keyword argument that the task varies. The last coordinate picks a seed."""

    levels = (1,)

    def __init__(self, task: Task, policy: Policy, pool: Workers) -> None:
        self._task, self._pool, self._names = task, pool, list(task.vary)
        self._work = partial(_play_with, task.fitted_to(policy), policy)
        low, high = np.array(list(task.vary.values())).T
        usual = np.array([_default(task, name) for name in self._names])
        usual = np.where(np.isnan(usual), (low + high) / 2, usual.clip(low, high))
        self._ranges = _Ranges.around_zero(low, high, usual)

    def dimensions(self, level: int) -> int:
        return int(self._ranges.free.sum()) + 1

    def refined(self, point: Floats, level: int) -> Floats:
        return point

    def play(self, points: Floats) -> Outcomes:
        chosen = list(map(self.episode, points))
        played = Episodes.joined(self._pool.map(self._work, chosen))
        return Outcomes(played.failed, played.margins, played.returns, np.array([e.severity for e in chosen]))

    def episode(self, point: Floats) -> FailingEpisode:
        return self._episode(self._ranges.values(point[:-1]), int(point[-1] * _SEEDS))

    def sampled(self, seed: int) -> FailingEpisode:
        drawn = self._task.drawn(seed)
        return self._episode(np.array([drawn[name] for name in self._names]), seed)

    def without_effect(self) -> list[str]:
        """The keywords whose two ends give the same episodes on a few seeds, the others at their middles."""
        ranges, idle = self._ranges, []
        for place in np.flatnonzero(ranges.free):
            ends = np.tile((ranges.low + ranges.high) / 2, (2, 1))
            ends[:, place] = ranges.low[place], ranges.high[place]
            pairs = (
                [self._work(self._episode(end, seed), record=True) for end in ends] for seed in range(_PROBES)
            )
            if all(_alike(*pair) for pair in pairs):
                idle.append(self._names[place])
        return idle

    def _episode(self, values: Floats, seed: int) -> FailingEpisode:
        severity = float(_root_mean(self._ranges.squares(values)))
        keywords = dict(zip(self._names, values.tolist(), strict=True))
        return FailingEpisode(severity=severity, seed=seed, env_kwargs=keywords)


def _root_mean(squares: Floats) -> Floats:
    return np.asarray(np.sqrt(squares.sum(axis=-1) / max(squares.shape[-1], 1)))


def fixed_at(task: Task, keywords: dict[str, float]) -> Task:
    """A task that varies, with one value for some of its keywords."""
    return replace(task, vary={**task.vary, **{name: (value, value) for name, value in keywords.items()}})


def _play_with(task: Task, policy: Policy, episode: FailingEpisode, record: bool = False) -> Episodes:
    return play(fixed_at(task, episode.env_kwargs), actor(policy), [episode.seed or 0], record=record)


def _alike(first: Episodes, second: Episodes) -> bool:
    names = "observations", "returns", "margins", "failed"
    return all(np.array_equal(getattr(first, name), getattr(second, name), equal_nan=True) for name in names)


def _default(task: Task, name: str) -> float:
    """The environment's own value for a keyword, or NaN if that is unknown."""
    make = task.make
    registered = [each.kwargs for each in getattr(make, "args", ()) if hasattr(each, "kwargs")]
    found = [keywords[name] for keywords in registered if name in keywords]
    for function in (make, type(task.env.unwrapped)):
        if parameter := inspect.signature(function).parameters.get(name):
            found.append(parameter.default)
    return next((float(value) for value in found if isinstance(value, int | float)), np.nan)

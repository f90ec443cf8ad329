"""The figures that `dpic eval` and `dpic shield` give for episodes on common seeds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dpic.rollout.episodes import Episodes
from dpic.rollout.failures import settled, unseen_texts
from dpic.rollout.statistics import failure_bound, interval, paired_interval
from dpic.rollout.task import Task


@dataclass(frozen=True, kw_only=True)
class Difference:
    """One policy's figures less another's on the same seeds, each with its 95% interval."""

    mean_return: float
    interval: tuple[float, float] | None
    failure_rate: float | None = None
    failure_interval: tuple[float, float] | None = None


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """Intervals are 95% intervals of the mean. The fields from `teacher_return` on need a teacher.

    The failures need a condition, which `fails` repeats. `failure_bound` is the exact one-sided 95% bound on
    their rate. `failure_probability` is computed, where the environment publishes its transitions, or else
    `why_sampled` says why not. `difference` is from the policy `against`, or without one from the teacher.
    """

    environment: str
    episodes: int
    mean_return: float
    interval: tuple[float, float] | None
    std_return: float
    min_return: float
    max_return: float
    mean_length: float
    returns: tuple[float, ...]
    fails: str | None = None
    failures: int | None = None
    failure_rate: float | None = None
    failure_bound: float | None = None
    failing_seeds: tuple[int, ...] | None = None
    failure_probability: float | None = None
    why_sampled: str | None = None
    against: "Evaluation | None" = None
    difference: Difference | None = None
    teacher_return: float | None = None
    teacher_interval: tuple[float, float] | None = None
    teacher_failures: int | None = None
    agreement: float | None = None  # the share of the policy's own steps with the teacher's discrete action
    action_error: float | None = None  # the root mean square difference from the teacher's continuous action
    mmd: float | None = None


def evaluations(
    played: Sequence[Episodes], task: Task, seeds: range, notify: Callable[[str], object]
) -> list[Evaluation]:
    """The figures of each policy's episodes. A key of `info` need show in only one of them."""
    found = {name for each in played for name in each.found.tolist()}
    task = settled(task, found, len(seeds) * len(played))
    if task.fails and not any(each.failed.any() for each in played):
        for line in unseen_texts(task.fails, found):
            notify(line)
    return [_evaluation(each, task, seeds) for each in played]


def _evaluation(played: Episodes, task: Task, seeds: range) -> Evaluation:
    returns = played.returns
    result = Evaluation(
        environment=task.name,
        episodes=len(returns),
        mean_return=float(returns.mean()),
        interval=interval(returns),
        std_return=float(returns.std()),
        min_return=float(returns.min()),
        max_return=float(returns.max()),
        mean_length=float(played.lengths.mean()),
        returns=tuple(returns.tolist()),
    )
    if task.fails is None:
        return result
    failing = tuple((seeds.start + np.flatnonzero(played.failed)).tolist())
    return replace(
        result,
        fails=task.fails.text,
        failures=len(failing),
        failure_rate=len(failing) / len(returns),
        failure_bound=failure_bound(len(failing), len(returns)),
        failing_seeds=failing,
    )


def difference(first: Evaluation, second: Evaluation) -> Difference:
    gains = np.subtract(first.returns, second.returns)
    result = Difference(mean_return=float(gains.mean()), interval=interval(gains))
    if first.failing_seeds is None or second.failing_seeds is None:
        return result
    own, other = set(first.failing_seeds), set(second.failing_seeds)
    return replace(
        result,
        failure_rate=(len(own) - len(other)) / first.episodes,
        failure_interval=paired_interval(len(own - other), len(other - own), first.episodes),
    )

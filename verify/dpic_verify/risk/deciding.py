"""A verdict on a risk: from its exact probability, or else from as few episodes as settle it."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from dpic.base.matching import listed
from dpic.base.progress import Progress
from dpic.policy.policy import Policy
from dpic.rollout.episodes import Episodes
from dpic.rollout.failures import check_keys, unseen_keys, unseen_texts, watching
from dpic.rollout.players import Player
from dpic.rollout.statistics import share
from dpic.rollout.task import Task
from dpic.spec.risks import Risk
from dpic.spec.rules import RuleFile, place
from dpic_verify.results import Verdict
from dpic_verify.risk.exact import Exact
from dpic_verify.risk.results import RiskResult
from dpic_verify.risk.sequential import RateTest

MOST_SEEDS = 10_000

_LARGEST_BATCH = 200_000
_BATCH_SECONDS = 2.0
_EPISODES_FOR_A_KEY = 1000  # how long a key of `info` is waited for, once the rate is settled
_STEPS_FOR_A_SEED = 200_000  # how long a failing seed is looked for, where the probability is exact


def task_of(risk: Risk, task: Task, policy: Policy, file: RuleFile) -> Task:
    """The task whose episodes the risk is about, and in which `Episodes.failed` follows its condition."""
    with place(f"{risk.where}: fails"):
        task = watching(task, risk.fails, policy, file.constants)
    with place(f"{risk.where}: vary"):
        return task.varying(risk.vary)


@dataclass
class _Sample:
    """The episodes so far. There may be more of them than the test has taken."""

    test: RateTest
    played: int = 0
    failing: list[int] = field(default_factory=list)  # places among the seeds
    cut: list[int] = field(default_factory=list)  # and of those that reached the limit of steps
    found: dict[str, None] = field(default_factory=dict)

    def add(self, episodes: Episodes, steps: int) -> None:
        self.test.take(episodes.failed)
        for places, flags in ((self.failing, episodes.failed), (self.cut, episodes.lengths == steps)):
            places += (self.played + np.flatnonzero(flags)[: MOST_SEEDS - len(places)]).tolist()
        self.found |= dict.fromkeys(episodes.found.tolist())
        self.played += len(episodes.failed)


def decide_risk(
    risk: Risk, task: Task, player: Player, seeds: range, seconds: float, progress: Progress, spent: float = 0
) -> RiskResult:
    """Play the seeds in order until the risk is settled, or they or the time run out.

    `task` is from `task_of`, and `player` plays in it. Of the `seconds`, so many are `spent` already.
    """
    sample = _Sample(test := RateTest(risk.at_most, risk.confidence))
    with place(risk.where):
        _play(sample, task, player, seeds, seconds - spent, lambda done: progress(risk.name, done))
        if sample.played:
            check_keys(task, sample.found, sample.played)
    failing = tuple(seeds[index] for index in sample.failing if index < test.episodes)
    details = [_counted(test, task), _concluded(test, risk, seconds if sample.played < len(seeds) else None)]
    if risk.vary:
        details.append("drawing " + ", ".join(f"{k} from {a:g} to {b:g}" for k, (a, b) in risk.vary.items()))
    if failing:
        details.append(f"failing seeds: {listed(list(map(str, failing)))}")
    if not task.states_limit and any(index < test.episodes for index in sample.cut):
        details.append("it states no time limit, and some episodes were cut; see --max-episode-steps")
    if task.fails and test.verdict != "violated":
        details += unseen_texts(task.fails, sample.found)
    return _result(risk, task, test.verdict, details, test.episodes, test.failures, failing)


def decide_exactly(
    risk: Risk, task: Task, exact: Exact, player: Player, seeds: range, seconds: float
) -> RiskResult | Exact:
    """The verdict by an exact probability, with some episodes for a failing seed; or why there is none."""
    if (probability := exact.probability) is None:
        return exact
    with place(risk.where):
        failed = _until_a_failure(player, seeds, probability, seconds)
    if (exact := exact.beside(sum(failed), len(failed))).probability is None:
        return exact
    verdict: Verdict = "held" if probability < risk.at_most else "violated"
    relation = "at most" if verdict == "held" else "above"
    if abs(probability - risk.at_most) <= exact.error * probability:
        verdict, relation = "unknown", "too near for rounding to tell from"
    failing = tuple(compress(seeds, failed))
    details = [
        f"an episode fails with probability {probability:.10g}, which is {relation} {risk.at_most:.12g}, "
        f"in {task.name} with at most {task.max_episode_steps:,} steps",
        f"this is exact, by the environment's table P; {exact.steps:,} real steps agreed with that table",
    ]
    if failing:
        details.append(f"failing seeds, of {len(failed):,} played: {listed(list(map(str, failing)))}")
    result = _result(risk, task, verdict, details, len(failed), len(failing), failing[:MOST_SEEDS])
    return replace(result, failure_probability=probability)


def _until_a_failure(player: Player, seeds: range, probability: float, seconds: float) -> list[bool]:
    """Whether each of the first seeds fails. Batches double, while a failure is likely to come in time."""
    failed, steps, end = list[bool](), 0, time.monotonic() + seconds
    while batch := seeds[len(failed) : 2 * len(failed) + 1]:
        played = Episodes.joined(player.play(batch, batches=1))
        failed += played.failed.tolist()
        steps += played.steps
        expected = probability * len(failed) * (_STEPS_FOR_A_SEED / steps - 1)
        if any(failed) or expected < 0.1 or time.monotonic() > end:
            break
    return failed


def _result(
    risk: Risk,
    task: Task,
    verdict: Verdict,
    details: list[str],
    episodes: int,
    failures: int,
    failing: tuple[int, ...],
) -> RiskResult:
    return RiskResult(
        name=risk.name,
        verdict=verdict,
        details=tuple(details),
        line=risk.line,
        environment=task.name,
        max_episode_steps=task.max_episode_steps,
        at_most=risk.at_most,
        confidence=risk.confidence,
        episodes=episodes,
        failures=failures,
        failing_seeds=failing,
    )


def _play(
    sample: _Sample,
    task: Task,
    player: Player,
    seeds: range,
    seconds: float,
    progress: Callable[[float], object],
) -> None:
    """Batches grow with the sample, so that few episodes are played past the one that settles it."""
    test, began = sample.test, time.monotonic()
    least = most = player.pool.count * player.piece
    while sample.played < len(seeds) and (left := began + seconds - time.monotonic()) > 0:
        if test.verdict == "unknown":
            wanted = test.least_episodes() - sample.played
        elif unseen_keys(task, sample.found) and sample.played < _EPISODES_FOR_A_KEY:
            wanted = _EPISODES_FOR_A_KEY - sample.played
        else:
            return
        progress(max(sample.played / (sample.played + wanted), 1 - left / seconds))
        if sample.played:
            pace = sample.played / max(seconds - left, 1e-9)
            most = int(
                min(sample.played / 4, pace * min(left, _BATCH_SECONDS), _LARGEST_BATCH * player.pool.count)
            )
        size = max(min(max(wanted, sample.played // 16), most), least)
        batch = seeds[sample.played : sample.played + size]
        sample.add(Episodes.joined(player.play(batch, batches=1)), task.max_episode_steps)


def _counted(test: RateTest, task: Task) -> str:
    rate = f" ({share(test.failures / test.episodes)})" if test.failures else ""
    return (
        f"{test.failures:,} of {test.episodes:,} episodes failed{rate}, "
        f"in {task.name} with at most {task.max_episode_steps:,} steps"
    )


def _concluded(test: RateTest, risk: Risk, timeout: float | None) -> str:
    limit, sure = share(risk.at_most, 12), f"with {100 * risk.confidence:.12g}% confidence"
    if test.verdict == "held":
        return f"the rate is at most {limit}, {sure}; this is a test on samples, not a proof"
    if test.verdict == "violated":
        return f"the rate is above {limit}, {sure}"
    cause = "the episodes ran out" if timeout is None else f"the time limit of {timeout:g} s was reached"
    return (
        f"{cause} before the rate was shown to be above or below {limit}; "
        f"to hold, it needs {test.least_episodes():,} episodes or more"
    )

"""Risks: the sequential test, and the search for failures.

The first two tables are of simulated coin flips, 1,000 runs a row, at 99% confidence. A run that is just
broken fails at 1.001 times its limit, and is followed for 1,000 times as many episodes as the limit's
reciprocal. The fixed-size test is the smallest exact binomial one of the same confidence that has the
sequential test's power, which is computed exactly. The last column is for one with a power of only 99%.

In the search, each system fails from about one start in 100,000, and its share is measured on 10M seeds.
Episodes are counted to the end of the batch that holds the first failure, over 20 seeds of the optimiser.
"""

import math
import time
import tomllib
from bisect import bisect_left
from contextlib import suppress
from functools import partial

import numpy as np
from scipy import stats

import dpic
from benchmarks.harness import table
from dpic.policy.text.reader import read
from dpic.rollout.failures import watching
from dpic.rollout.players import compiled
from dpic.rollout.task import open_task
from dpic.spec.rules import read_rules
from dpic_verify.risk.scenarios import SystemScenarios
from dpic_verify.risk.search import Search
from dpic_verify.risk.sequential import RateTest

RUNS, CONFIDENCE = 1000, 0.99
LIMITS = (0.05, 0.01, 0.001)

BRAKING = """
[system]
actions = [0, 1]
start = { gap = [35.2, 60], speed = [10, 20], grip = [6, 9], delay = [0, 0.2] }
step.gap = "gap - 0.1 * speed"
step.speed = "speed - 0.1 * grip * action * (0 if delay > 0.1 else 1)"
step.grip = "grip"
step.delay = "delay - 0.1"
ends = "speed <= 0"
fails = "gap <= 0"
"""
DISC = """
[system]
actions = [0, 1]
start = { a = [-1, 1], b = [-1, 1], c = [-1, 1], d = [-1, 1] }
step = { a = "a + 0 * action", b = "b", c = "c", d = "d" }
fails = "(a - 0.6)**2 + (b + 0.3)**2 + (c - 0.1)**2 + (d + 0.8)**2 < 0.005694"
"""
RIPPLES = """
[system]
actions = [0, 1]
start = { a = [-1, 1], b = [-1, 1] }
step = { a = "a + 0 * action", b = "b" }
fails = "(a - 0.6)**2 + (b + 0.3)**2 + 0.02 * (2 - cos(20 * (a - 0.6)) - cos(20 * (b + 0.3))) < 6.37e-5"
"""
POLE = """
[system]
model = "CartPole-v1"
start.position = [-0.1, 0.1]
start.velocity = [-0.3, 0.3]
start.angle = [-0.13, 0.13]
start.angular_velocity = [-1.265, 1.265]
"""
BALANCER = """inputs: position, velocity, angle, angular_velocity
action: left, right
if 0.05 * position + 0.2 * velocity + 2 * angle + angular_velocity <= 0: left
else: right
"""
SYSTEMS = {
    "Braking for a wall, 4 variables": (BRAKING, "inputs: gap\naction: 0, 1\nif gap <= 100: 1\nelse: 0", 100),
    "A cart-pole from wide starts": (POLE, BALANCER, 30),
    "A small ball in 4 variables": (DISC, "inputs: a\naction: 0, 1\nif a <= 0: 1\nelse: 0", 1),
    "A small disc among 40 local minima": (RIPPLES, "inputs: a\naction: 0, 1\nif a <= 0: 1\nelse: 0", 1),
}


def measure() -> str:
    wrong = [(limit, *_just_broken(limit)) for limit in LIMITS]
    needed = [_episodes_needed(limit, factor) for limit in LIMITS for factor in (0.1, 10)]
    return "\n\n".join(
        [
            table(
                ("Limit", "`held` though just broken, of 1,000 runs", "Exact probability; 1% is allowed"),
                wrong,
            ),
            table(
                ("Limit", "True rate", "Mean episodes", "Power", "Fixed size", "Ratio", "Ratio at 99% power"),
                needed,
            ),
            table(
                ("System", "Sampling fails once in", "Search: median episodes", "Mean", "Most"),
                map(_searched, SYSTEMS),
            ),
            _one_in_a_million(),
        ]
    )


def _runs(limit: float, rate: float, most: int) -> list[RateTest]:
    rng, tests = np.random.default_rng(0), [RateTest(limit, CONFIDENCE) for _ in range(RUNS)]
    for test in tests:
        failed = np.zeros(most, np.bool_)
        failed[rng.choice(most, rng.binomial(most, rate), replace=False)] = True
        test.take(failed)
    return tests


def _just_broken(limit: float) -> tuple[int, str]:
    run = limit, 1.001 * limit, round(1000 / limit)
    return sum(test.verdict == "held" for test in _runs(*run)), f"{_probability('held', *run):.2%}"


def _episodes_needed(limit: float, factor: float) -> tuple[object, ...]:
    rate = limit * factor
    mean = np.mean([test.episodes for test in _runs(limit, rate, round(100 / limit))])
    miss = _probability("violated" if factor < 1 else "held", limit, rate, round(100 / limit))
    fixed, usual = _fixed_size(limit, rate, miss), _fixed_size(limit, rate, 0.01)
    return (
        limit,
        f"{rate:g}",
        f"{mean:,.1f}",
        f"1 − {miss:.0e}",
        f"{fixed:,}",
        f"{mean / fixed:.2f}",
        f"{mean / usual:.2f}",
    )


def _probability(verdict: str, limit: float, rate: float, most: int) -> float:
    """Of a verdict within `most` episodes, exactly.

    The distribution of the count of failures is carried from each point of the test's boundaries to the next.
    """
    test, counts, points = RateTest(limit, CONFIDENCE), range(round(1.5 * most * limit)), []
    for count in counts:
        held = bisect_left(range(most + 1), True, key=partial(_settled, test, -1, count, True))
        violated = bisect_left(range(most + 1), True, key=partial(_settled, test, 1, count, False)) - 1
        points += [(held, "held", count), (violated, "violated", count)]
    open_, found, now = np.eye(1, len(counts))[0], 0.0, 0
    for episodes, kind, count in sorted(point for point in points if 0 < point[0] < most):
        open_ = np.convolve(open_, stats.binom.pmf(range(200), episodes - now, rate))[: len(counts)]
        settled, now = slice(count + 1) if kind == "held" else slice(count, None), episodes
        found += open_[settled].sum() * (kind == verdict)
        open_[settled] = 0
    return found


def _settled(test: RateTest, side: int, failures: int, wanted: bool, episodes: int) -> bool:
    return bool(test.settles(side, episodes, failures)) == wanted


def _fixed_size(limit: float, rate: float, miss: float) -> int:
    sizes, alpha = np.arange(1, math.ceil(50 / limit)), 1 - CONFIDENCE
    if rate < limit:
        misses = stats.binom.sf(stats.binom.ppf(alpha, sizes, limit) - 1, sizes, rate)
    else:
        misses = stats.binom.cdf(stats.binom.isf(alpha, sizes, limit), sizes, rate)
    return int(sizes[np.flatnonzero(misses <= miss)[0]])


def _searched(name: str) -> tuple[object, ...]:
    system, tree, steps = SYSTEMS[name]
    file, policy = read_rules(tomllib.loads(system), needs_goal=False), read(tree, name)
    task = watching(open_task(file, max_episode_steps=steps), "info.failed", policy)
    sampler, firsts = compiled(task, policy), []
    failures = sum(sampler.play_template(range(k, k + 10**5)).failed.sum() for k in range(0, 10**7, 10**5))
    for seed in range(20):
        search = Search(SystemScenarios(task, policy, 1), seed)
        with suppress(_FoundError):
            search.run(10**5, math.inf, partial(_stop_if_found, search))
        firsts.append(search.first or search.episodes)
    return (
        name,
        f"{10**7 / failures:,.0f}",
        f"{np.median(firsts):,.0f}",
        f"{np.mean(firsts):,.0f}",
        f"{max(firsts):,}",
    )


class _FoundError(Exception):
    pass


def _stop_if_found(search: Search, _: float) -> None:
    if search.first:
        raise _FoundError


def _one_in_a_million() -> str:
    system, tree, _ = SYSTEMS["Braking for a wall, 4 variables"]
    rules = tomllib.loads(system) | {"risk": [{"fails": "info.failed", "at_most": 1e-6}]}
    rules["system"]["start"]["gap"] = [40, 60]
    began = time.process_time()
    result = vars(dpic.verify(read(tree, "brake"), rules, timeout=600).results[0])
    return (
        f"With the wall further off, a risk of one in a million is `{result['verdict']}` after "
        f"{result['episodes']:,} short episodes, in {time.process_time() - began:.1f} CPU seconds."
    )

"""Distilling on more workers.

A 16-leaf tree for LunarLander-v3 from 2M steps, on one worker and on two, by the wall clock; the workers are
started beforehand. The serial share is the part of the one-worker run that is spent outside the jobs that
workers take, and Amdahl's law turns it into a bound for more of them.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from benchmarks.distilling import LANDER, MILLION, learner_of
from benchmarks.harness import table
from dpic.learn.runs import Learner
from dpic.rollout.workers import Workers, open_workers

CASE = replace(LANDER, steps=2 * MILLION)


@dataclass(frozen=True)
class Timed(Workers):
    """One worker, which keeps the seconds and the number of jobs of each batch that others could share."""

    batches: list[tuple[float, int]] = field(default_factory=list)

    def map(self, work: Callable[[Any], Any], jobs: Sequence[Any]) -> list[Any]:
        start = time.perf_counter()
        results = super().map(work, jobs)
        self.batches.append((time.perf_counter() - start, max(len(jobs), 1)))
        return results


def measure() -> str:
    alone = Timed()
    single = learner_of(CASE, alone)
    with open_workers(single.teacher.task, 2, None, print) as pair:
        shared = learner_of(CASE, pair)
        shared.run(replace(CASE, steps=30_000).plan(0))  # imports and kernels
        two, shared_tree = _timed(shared)
        one, own_tree = _timed(single)  # under the same limit on the threads of matrix products
    serial = one - sum(seconds for seconds, _ in alone.batches)
    at_64 = serial + sum(seconds / min(jobs, 64) for seconds, jobs in alone.batches)
    rows = [
        ("One worker", f"{one:.1f} s"),
        ("Two workers", f"{two:.1f} s"),
        ("Speed-up", f"{one / two:.2f}×"),
        ("The same tree", "yes" if own_tree == shared_tree else "**no**"),
        ("Serial share", f"{serial / one:.1%}"),
        ("Bound at 64 workers, by that share", f"{one / (serial + (one - serial) / 64):.0f}×"),
        ("Bound at 64 workers, with the batches' real sizes", f"{one / at_64:.0f}×"),
    ]
    return table(("", "Measured"), rows)


def _timed(learner: Learner) -> tuple[float, str]:
    start = time.perf_counter()
    outcome = learner.run(CASE.plan(0))
    return time.perf_counter() - start, replace(learner.evaluator.template, body=outcome.tree).digest

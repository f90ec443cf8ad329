"""Many episodes of one policy, in the fastest way that gives the environment's own results."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from dpic.base.progress import Progress, quiet
from dpic.policy.policy import Policy
from dpic.rollout.actor import actor
from dpic.rollout.episodes import Episodes, play
from dpic.rollout.task import Task
from dpic.rollout.workers import Workers, check_count, open_workers

if TYPE_CHECKING:
    from dpic.rollout.compiled import CompiledEvaluator

_BATCHES = 20
_COMPILED_PIECE = 4000  # episodes, which fill the lanes of many cores


@dataclass(frozen=True)
class Player:
    """Plays seeds on a pool. `piece` is the least number of episodes that is worth a call of `work`."""

    work: Callable[[Sequence[int]], Episodes]
    pool: Workers
    piece: int = 1

    def play(self, seeds: range, progress: Progress = quiet, batches: int = _BATCHES) -> list[Episodes]:
        """The episodes, in order and in parts."""
        size = max(-(-len(seeds) // (batches * self.pool.count)), self.piece)
        chunks = [seeds[start : start + size] for start in range(0, len(seeds), size)]
        played = []
        for start in range(0, len(chunks), self.pool.count):
            progress("playing episodes", start / len(chunks))
            played += self.pool.map(self.work, chunks[start : start + self.pool.count])
        return played


@contextmanager
def open_pool(
    task: Task, workers: int | None, scheduler: str | None, notify: Callable[[str], object]
) -> Iterator[Workers]:
    """By default one process. A system needs no more, since its compiled episodes run on threads."""
    count = check_count(workers) if scheduler else 1 if task.system else check_count(workers) or 1
    with open_workers(task, count, scheduler, notify) as pool:
        yield pool


def player_of(task: Task, policy: Policy, pool: Workers, threads: int | None = None) -> Player:
    """A system's episodes are compiled, on `threads` here or on one in each worker of the pool."""
    if not task.system:
        return Player(partial(_play, task.fitted_to(policy), policy), pool)
    if pool.parallel:
        return Player(partial(_play_compiled, task, policy), pool, _COMPILED_PIECE)
    return Player(compiled(task, policy, threads).play_template, pool, _COMPILED_PIECE)


def compiled(task: Task, policy: Policy, threads: int | None = None) -> "CompiledEvaluator":
    """The compiled episodes of a task that is a system."""
    from dpic.rollout.compiled import CompiledEvaluator

    assert task.system
    evaluator = CompiledEvaluator(task, policy, task.system, task.max_episode_steps)
    evaluator.simulator.threads = check_count(threads) or evaluator.simulator.threads
    return evaluator


def _play(task: Task, policy: Policy, seeds: Sequence[int]) -> Episodes:
    return play(task, actor(policy), seeds)


def _play_compiled(task: Task, policy: Policy, seeds: Sequence[int]) -> Episodes:
    return compiled(task, policy, 1).play_template(seeds)

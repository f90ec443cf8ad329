"""The one seam for parallel work: local processes through joblib, or a Dask cluster."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

from dpic.base.errors import DpicError, import_extra
from dpic.rollout.task import Task

Job = TypeVar("Job")
Result = TypeVar("Result")
Call = Callable[[], Any]

MAX_DEFAULT_WORKERS = 16
CHUNKS_A_WORKER = 8
CONNECT_SECONDS = 10
_CHECK_SECONDS = 0.5


@dataclass(frozen=True)
class Workers:
    """Results come in the jobs' order, and a job's result depends on nothing but the job."""

    count: int = 1
    parallel: Callable[[list[Call]], list[Any]] | None = None
    _waiting: list[tuple[Call, list[Any]]] = field(default_factory=list)  # each with a place for its result

    def map(self, work: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
        if self.parallel is None or len(jobs) < 2:
            return _each(work, jobs)
        # Dealt like cards, so that a run of slow jobs is spread.
        hands = min(len(jobs), self.count * CHUNKS_A_WORKER)
        done = self._run([partial(_each, work, jobs[hand::hands]) for hand in range(hands)])
        return [done[index % hands][index // hands] for index in range(len(jobs))]

    def later(self, work: Callable[[Job], Result], jobs: Sequence[Job]) -> Callable[[], list[Result]]:
        """What gives the results of `map`. The jobs lead the next batch, so that no worker waits for them."""
        if self.parallel is None:
            return partial(_each, work, jobs)
        results: list[Result] = []
        self._waiting.extend((partial(work, job), results) for job in jobs)

        def finished() -> list[Result]:
            if len(results) < len(jobs):
                self._run([])
            return results

        return finished

    def _run(self, calls: list[Call]) -> list[Any]:
        assert self.parallel
        waiting, self._waiting[:] = list(self._waiting), []
        done = self.parallel([call for call, _ in waiting] + calls)
        for (_, results), result in zip(waiting, done, strict=False):
            results.append(result)
        return done[len(waiting) :]


def check_count(count: int | None) -> int | None:
    if count is not None and count < 1:
        raise DpicError(f"the number of workers must be at least 1, but is {count}")
    return count


@contextmanager
def open_workers(
    task: Task, count: int | None, scheduler: str | None, notify: Callable[[str], object]
) -> Iterator[Workers]:
    """A Dask cluster; else `count` local processes, by default one a core, if they can make the task."""
    check_count(count)
    with ExitStack() as stack:
        # The last bits of a matrix product can depend on how many threads share it.
        stack.enter_context(threadpool_limits(1))
        if scheduler is None and (count == 1 or task.borrowed):
            yield Workers()
            return
        workers = stack.enter_context(_local(count) if scheduler is None else _cluster(scheduler, count))
        try:
            workers.map(_make, [task] * workers.count)
        except Exception as error:  # pickling and the user's own code may raise anything
            fault = f"the workers cannot make {task.name}: {type(error).__name__}: {error}"
            if scheduler:
                raise DpicError(fault) from error
            notify(f"{fault}; going on in one process")
            workers = Workers()
        yield workers


@contextmanager
def _local(count: int | None) -> Iterator[Workers]:
    import joblib

    def run(calls: list[Call]) -> list[Any]:
        try:
            return list(parallel((call, (), {}) for call in calls))
        except BrokenExecutor as error:
            raise DpicError("a worker died: the environment crashed it, or memory ran out") from error

    count = count or min(joblib.cpu_count(), MAX_DEFAULT_WORKERS)
    start = {"initializer": _follow_parent, "initargs": (os.getpid(),)}
    with (
        joblib.parallel_config(backend="loky", inner_max_num_threads=1, **start),
        # loky's own thread crashes if it is stopped while it holds more jobs than its queue takes.
        joblib.Parallel(count, batch_size=1, pre_dispatch="2 * n_jobs", max_nbytes=None) as parallel,
    ):
        yield Workers(count, run)


@contextmanager
def _cluster(scheduler: str, count: int | None) -> Iterator[Workers]:
    distributed = import_extra("distributed", "cluster")

    def require_a_worker() -> None:
        try:
            client.wait_for_workers(1, timeout=CONNECT_SECONDS)
        except TimeoutError as error:
            raise DpicError(f"the Dask scheduler at {scheduler} has no workers") from error

    def run(calls: list[Call]) -> list[Any]:
        futures = [client.submit(call, pure=False) for call in calls]
        while True:
            try:
                distributed.wait(futures, timeout=_CHECK_SECONDS)
                break
            except TimeoutError:
                if failed := [future for future in futures if future.status == "error"]:
                    failed[0].result()
                require_a_worker()  # Dask itself would wait for ever
        return list(client.gather(futures))

    try:
        client = distributed.Client(scheduler, timeout=CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise DpicError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from error
    with client:
        require_a_worker()
        yield Workers(count or sum(client.nthreads().values()), run)


def _each(work: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
    return [work(job) for job in jobs]


def _make(task: Task) -> None:
    task.env.reset(seed=0)


def _follow_parent(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end when it does, even if it is killed outright."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_after, args=(parent,), daemon=True).start()


def _exit_after(parent: int) -> None:
    while os.name != "posix" or os.getppid() == parent:  # only POSIX gives an orphan another parent
        time.sleep(_CHECK_SECONDS)
    os._exit(0)

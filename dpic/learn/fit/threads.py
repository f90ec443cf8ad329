"""Plain threads for kernels that release the GIL.

Numba's own pool is slow to compile for, and is unsafe either across a fork or under concurrent callers.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from numba import config

Job = TypeVar("Job")
Result = TypeVar("Result")

_WORTH_THREADS = 200_000


def thread_count(work: int) -> int:
    """For a job that visits `work` values: one, or NUMBA_NUM_THREADS, which joblib lowers in its workers."""
    return config.NUMBA_NUM_THREADS if work >= _WORTH_THREADS else 1


@cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """One pool for each process id, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(threads, thread_name_prefix="dpic")


def spread(function: Callable[[Job], Result], jobs: Sequence[Job], *, work: int) -> list[Result]:
    """The results of the jobs, in order."""
    if min(len(jobs), thread_count(work)) == 1:
        return [function(job) for job in jobs]
    return list(_pool(os.getpid(), thread_count(work)).map(function, jobs))

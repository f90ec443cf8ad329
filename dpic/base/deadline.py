"""A time limit that every stage keeps, from writing a forest onto the tape to the compiled kernels.

A timer raises a flag. Python code and kernels look at it as they go, which costs less than reading a clock.
"""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

Item = TypeVar("Item")
Flag = NDArray[np.bool_]


class OutOfTimeError(Exception):
    """The time is up. It never leaves `time_limit`."""


class _Limit(NamedTuple):
    end: float
    flag: Flag


_NO_LIMIT = _Limit(math.inf, np.zeros(1, np.bool_))
_LIMIT = ContextVar("limit", default=_NO_LIMIT)


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Run a block, and leave it wherever it is when the time is up."""
    limit = _Limit(time.monotonic() + seconds, np.zeros(1, np.bool_))
    timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX / 2), limit.flag.fill, [True])
    token = _LIMIT.set(limit)
    timer.start()
    try:
        yield
    except OutOfTimeError:
        pass
    finally:
        timer.cancel()
        _LIMIT.reset(token)


def seconds_left() -> float:
    return max(_LIMIT.get().end - time.monotonic(), 0.0)


def time_is_up() -> Flag:
    """For a kernel, which returns once its one entry is set. Call `check_time` before using the results."""
    return _LIMIT.get().flag


def check_time() -> None:
    if _LIMIT.get().flag[0]:
        raise OutOfTimeError


def timed(items: Iterable[Item]) -> Iterator[Item]:
    """The items, with a look at the time before each."""
    for item in items:
        check_time()
        yield item

"""The one way to declare a numba kernel."""

import inspect
import sys
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


_with_kernels: set[str] = set()


@cache
def _stamp(name: str) -> int:
    """A checksum of dpic's modules that one imports from, and of those behind any kernels among them.

    numba renews a cached kernel only when its own file changes. Without this, an upgrade could leave it with
    the old code of a function that it calls, or with the name of a type that has moved.
    """
    owners = {getattr(inspect.getmodule(value), "__name__", "") for value in vars(sys.modules[name]).values()}
    stamp = 0
    for owner in sorted(owner for owner in owners - {name} if owner.startswith("dpic")):
        stamp = zlib.crc32(Path(inspect.getfile(sys.modules[owner])).read_bytes(), stamp)
        stamp ^= _stamp(owner) if owner in _with_kernels else 0
    return stamp


def compiled(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit` with these options, cached on disk.

    numba caches in NUMBA_CACHE_DIR, beside the source or in the user's home. If it can write to none, each
    process compiles for itself: a cache is code, so a shared temporary folder is no place for it.
    """

    def declare(function: Callable[..., Any]) -> Any:
        _with_kernels.add(function.__module__)
        function.__qualname__ += f"_{_stamp(function.__module__):08x}"  # it names the cache's files
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:
            return numba.njit(**options)(function)

    return declare


# Kernels that allocate nothing can do without reference counts, which would take most of their time.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}

kernel = compiled(nogil=True, **_OPTIONS)


def inner(function: Function) -> Function:
    """For a function that only kernels call. It is cached within them."""
    _with_kernels.add(function.__module__)
    return cast(Function, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))

"""The one way to declare a numba kernel."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit` with these options, cached on disk.

    numba caches in NUMBA_CACHE_DIR, beside the source or in the user's home. If it can write to none, each
    process compiles for itself: a cache is code, so a shared temporary folder is no place for it.
    """

    def declare(function: Callable[..., Any]) -> Any:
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
    return cast(Function, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))

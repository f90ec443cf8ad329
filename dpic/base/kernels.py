"""The one way to declare a numba kernel."""

from collections.abc import Callable
from typing import Any

import numba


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

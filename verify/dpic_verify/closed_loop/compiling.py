"""How the closed loop's kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from dpic.base.kernels import compiled

Function = TypeVar("Function", bound=Callable[..., Any])

# They allocate nothing, so they can do without reference counts, which would take most of their time.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}

kernel = compiled(nogil=True, **_OPTIONS)


def inner(function: Function) -> Function:
    """For a function that only kernels call. It is cached within them."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))

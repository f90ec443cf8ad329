"""How the closed loop's kernels are compiled."""

import numba

from dpic.policy.kernels import compiled

# They allocate nothing, so they can do without reference counts, which would take most of their time.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}

kernel = compiled(nogil=True, **_OPTIONS)
inner = numba.njit(no_cpython_wrapper=True, **_OPTIONS)  # only kernels call it, and it is cached within them

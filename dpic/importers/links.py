"""How the libraries turn scores into probabilities, operation by operation."""

from __future__ import annotations

import ctypes
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Context, Decimal
from functools import cache
from typing import cast

import numpy as np
from numpy.typing import NDArray

from dpic.expressions.arrays import Rows

Exp = Callable[[Rows], Rows]

_SLACK = 4  # in units of the precision's epsilon: more than an exp, a sum and a division round away


@cache
def _c_function(name: str, single: bool) -> Callable[[float], float]:
    function = getattr(ctypes.CDLL("ucrtbase" if os.name == "nt" else None), name + "f" * single)
    function.restype = ctypes.c_float if single else ctypes.c_double
    function.argtypes = [function.restype]
    return cast("Callable[[float], float]", function)


def c_math(name: str, values: Rows) -> Rows:
    """The C library's `exp` or `log`, which XGBoost and LightGBM call. NumPy's differ in the last bit."""
    function = _c_function(name, values.dtype == np.float32)
    return np.array(list(map(function, values.ravel().tolist())), values.dtype).reshape(values.shape)


def rounded_exp(values: Rows, up: NDArray[np.bool_]) -> Rows:
    """The true exponentials of a vector, each rounded `up` or down. A good `exp` gives one of the two."""
    rounded = np.empty_like(values)
    for index, value in enumerate(values.clip(-1000, 1000).tolist()):
        exact = Context(prec=40).exp(Decimal(value))
        near = values.dtype.type(float(exact))
        if Decimal(float(near)) != exact and (Decimal(float(near)) < exact) == up[index]:
            near = np.nextafter(near, values.dtype.type(math.inf if up[index] else 0))
        rounded[index] = near
    return rounded


@dataclass(frozen=True)
class Softmax:
    """The sum runs in double. Old scikit-learn works `by_logarithm`, and subtracts the sum's."""

    by_logarithm: bool = False

    def probabilities(self, scores: Rows, exp: Exp) -> Rows:
        best = scores.max(axis=-1, keepdims=True)
        powers = exp(scores - best)
        total = np.add.accumulate(powers, axis=-1, dtype=np.float64)[..., -1:].astype(scores.dtype)
        return exp(scores - (np.log(total) + best)) if self.by_logarithm else np.divide(powers, total)

    def contenders(self, least: Rows, most: Rows) -> NDArray[np.bool_]:
        """Which classes may have the greatest probability, with scores between these bounds."""
        behind = least.max(axis=-1, keepdims=True).astype(np.float64) - most
        return np.asarray(np.less_equal(behind, _SLACK * np.finfo(least.dtype).eps))


@dataclass(frozen=True)
class Sigmoids:
    """A sigmoid for each class. It is flat at both ends, where scores that are far apart tie."""

    slope: float

    def probabilities(self, scores: Rows, exp: Exp) -> Rows:
        return 1 / (1 + exp(-self.slope * scores))

    def contenders(self, least: Rows, most: Rows) -> NDArray[np.bool_]:
        surely = self.probabilities(least, np.exp).max(axis=-1, keepdims=True)
        limits = np.finfo(least.dtype)
        return np.asarray(
            self.probabilities(most, np.exp) >= surely * (1 - _SLACK * limits.eps) - limits.tiny
        )


Link = Softmax | Sigmoids

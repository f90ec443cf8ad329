"""Exact steps between the two float precisions."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

Precision = Literal["float32", "float64"]
PRECISIONS: tuple[Precision, ...] = ("float32", "float64")

FLOAT32_MAX = float(np.finfo(np.float32).max)


def narrowed(values: ArrayLike, precision: Precision) -> NDArray[np.floating]:
    """The nearest values in a precision, as an array of that type. What is too large becomes infinite."""
    array = np.asarray(values)
    if array.dtype == precision:
        return array
    with np.errstate(over="ignore", invalid="ignore"):
        return array.astype(np.float64, copy=False).astype(precision, copy=False)


def nearest(value: float, precision: Precision) -> float:
    """The nearest value in a precision."""
    return float(narrowed(value, precision))


def above(values: ArrayLike, precision: Precision) -> NDArray[np.float64]:
    """For values of a precision, the next ones up. Infinity stays."""
    with np.errstate(over="ignore"):
        return np.asarray(np.nextafter(narrowed(values, precision), np.inf), dtype=np.float64)


def below(values: ArrayLike, precision: Precision) -> NDArray[np.float64]:
    """For values of a precision, the next ones down. Minus infinity stays."""
    return np.asarray(-above(np.negative(values), precision))


def floor_to(values: ArrayLike, precision: Precision) -> NDArray[np.float64]:
    """The greatest values of a precision that are no greater: `x <= t` and `x <= floor_to(t)` agree."""
    exact = np.asarray(values, dtype=np.float64)
    near = narrowed(exact, precision).astype(np.float64)
    return np.where(near > exact, below(near, precision), near)


def ceil_to(values: ArrayLike, precision: Precision) -> NDArray[np.float64]:
    """The least values of a precision that are no less."""
    return np.asarray(-floor_to(np.negative(values), precision))


def representable(values: ArrayLike, precision: Precision) -> bool:
    """Whether every value is one of the precision's own. NaN is not."""
    exact = np.asarray(values, dtype=np.float64)
    return bool((narrowed(exact, precision) == exact).all())


def shortest(value: float, precision: Precision) -> str:
    """The shortest decimal that `nearest(float(text), precision)` turns back into the value."""
    if precision == "float32":
        short = float(np.format_float_scientific(np.float32(value), unique=True))
        # Reading through a double rounds twice, which for a rare value lands on its neighbour.
        if nearest(short, precision) == value:
            return repr(short)
    return repr(float(value))

"""Thresholds on float32 inputs, for a reader that compares the doubles before they are rounded."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dpic.base import floats


def upper_edges(values: ArrayLike) -> NDArray[np.float64]:
    """For float32 values, the greatest doubles that round to them or below."""
    exact = np.asarray(values, dtype=np.float64)
    low, high = np.clip((exact, floats.above(exact, "float32")), -(2.0**128), 2.0**128)
    middle = np.where(exact == np.inf, np.inf, (low + high) / 2)
    return np.where(floats.narrowed(middle, "float32") == exact, middle, np.nextafter(middle, -np.inf))

"""Adam (Kingma and Ba, 2015), with a rate that falls to zero over the second half of a fit."""

import math
from collections.abc import Sequence

import numpy as np

BATCH = 256


class Adam:
    """Changes float32 arrays in place."""

    def __init__(self, arrays: Sequence[np.ndarray], rate: float) -> None:
        self._rate, self._count = rate, 0
        self._state = [(array, np.zeros_like(array), np.zeros_like(array)) for array in arrays]

    def step(self, gradients: Sequence[np.ndarray], done: float) -> None:
        self._count += 1
        rate = self._rate * min(1, 2 - 2 * done) * math.sqrt(1 - 0.99**self._count) / (1 - 0.9**self._count)
        for (array, mean, square), gradient in zip(self._state, gradients, strict=True):
            # The trace keeps the moments of an idle weight from becoming subnormal, which is slow.
            mean += 0.1 * (gradient + 1e-15 - mean)
            square += 0.01 * (gradient * gradient + 1e-16 - square)
            array -= rate * mean / np.sqrt(square)

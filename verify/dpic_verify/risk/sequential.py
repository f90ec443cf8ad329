"""A sequential test of a failure rate, valid whenever it is stopped.

It is Robbins's method of mixtures (Statistical methods related to the law of the iterated logarithm, 1970).
The likelihood ratio of a lower rate to the limit is a supermartingale under every rate from the limit up,
and so is a weighted mean of such ratios. By Ville's inequality, that ever reaches 1 / alpha with a
probability of at most alpha. Higher rates give the test for `violated` in the same way.
"""

import math
from bisect import bisect_left
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

# The first alternative has a tenth of the limit's odds, or ten times them, and half of the weight. Each
# further one lies half as far from the limit, and has half the weight of the one before.
_WEIGHTS = 0.5 ** np.arange(1, 13)
_LOG_ODDS_RATIOS = math.log(10) * 2 * _WEIGHTS

_BELOW, _ABOVE = -1, 1


class RateTest:
    """Takes outcomes in order, up to the first that settles it. How they are batched makes no difference."""

    def __init__(self, limit: float, confidence: float) -> None:
        self.limit, self._threshold = limit, 1 / (1 - confidence)
        self.episodes = self.failures = 0
        self.verdict: Literal["held", "violated", "unknown"] = "unknown"

    def take(self, failed: NDArray[np.bool_]) -> None:
        """Only a failure can settle `violated`, and evidence for `held` peaks just before one."""
        if self.verdict != "unknown":
            return
        peaks = self.episodes + np.append(np.flatnonzero(failed), len(failed))
        counts = self.failures + np.arange(len(peaks))
        held = self.settles(_BELOW, peaks, counts)
        violated = np.append(self.settles(_ABOVE, peaks[:-1] + 1, counts[:-1] + 1), False)
        first = int(np.argmax(held | violated))
        if held[first]:
            self.failures = int(counts[first])
            self.verdict, self.episodes = "held", self.least_episodes()
        elif violated[first]:
            self.verdict, self.episodes, self.failures = (
                "violated",
                int(peaks[first]) + 1,
                int(counts[first]) + 1,
            )
        else:
            self.episodes, self.failures = int(peaks[-1]), int(counts[-1])

    def least_episodes(self) -> int:
        """At how many episodes it has held, if no more of them fail."""
        return bisect_left(range(1 << 62), True, key=lambda n: bool(self.settles(_BELOW, n, self.failures)))

    def settles(self, side: int, episodes: ArrayLike, failures: ArrayLike) -> NDArray[np.bool_]:
        """Whether so many failures show a rate below the limit, for the side -1, or above it, for 1."""
        tilt = side * _LOG_ODDS_RATIOS
        cost = np.log1p(self.limit * np.expm1(tilt))
        logs = np.multiply.outer(failures, tilt) - np.multiply.outer(episodes, cost)
        return np.asarray((np.exp(np.minimum(logs, 100)) * _WEIGHTS).sum(axis=-1) >= self._threshold)

"""A search for the mildest failure: SciPy's differential evolution (Storn and Price, 1997), with restarts.

As in falsification, it lowers the margin by which the failure's condition stays false. Any failure ranks
before any other episode, and of two failures the milder, so the same run goes on to make one mild.
"""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

from dpic_verify.risk.results import FailingEpisode
from dpic_verify.risk.scenarios import Floats, Outcomes, Scenarios

_MEMBERS_A_DIMENSION, _LEAST_MEMBERS, _MOST_MEMBERS = 5, 16, 60
_PATIENCE, _PROGRESS = 10, 0.01  # a run ends after so many generations that gain less than this share
_NO_MARGIN = 1e4  # above the logarithm of any double


class _RunOverError(Exception):
    pass


class Search:
    """`first` is the number of episodes up to the batch that held the first failure, if there was one."""

    def __init__(self, scenarios: Scenarios, seed: int = 0) -> None:
        self.episodes, self.first = 0, 0
        self._scenarios, self._rng = scenarios, np.random.default_rng(seed)
        self._best, self._point = math.inf, np.zeros(0)

    def run(
        self, episodes: int, seconds: float, progress: Callable[[float], object]
    ) -> FailingEpisode | None:
        """Each level of detail gets an equal share of the episodes, and begins with the best point so far."""
        end, levels = time.monotonic() + seconds, self._scenarios.levels

        def left(allowed: int) -> int:
            progress(self.episodes / max(episodes, 1))
            return allowed - self.episodes if time.monotonic() < end else 0

        for number, level in enumerate(levels, 1):
            allowed, size = episodes * number // len(levels), self._scenarios.dimensions(level)
            start = self._scenarios.refined(self._point, level) if number > 1 and len(self._point) else None
            while size and left(allowed) > 0:
                self._evolve(size, start, partial(left, allowed))
                start = None
        return self._scenarios.episode(self._point) if self.first else None

    def _evolve(self, size: int, start: Floats | None, left: Callable[[], int]) -> None:
        from scipy.optimize import differential_evolution

        history: list[float] = []

        def cost(columns: Floats) -> Floats:
            points = columns.T[: max(left(), 0)]
            costs = self._costs(points) if len(points) else np.zeros(0)
            history.append(min([*costs, *history[-1:], math.inf]))
            earlier = history[-_PATIENCE - 1] if len(history) > _PATIENCE else math.inf
            if len(points) < columns.shape[1] or not _gains(history[-1], earlier):
                raise _RunOverError
            return costs

        members = self._rng.random(
            (min(max(_MEMBERS_A_DIMENSION * size, _LEAST_MEMBERS), _MOST_MEMBERS), size)
        )
        if start is not None:  # around it, at every scale
            scales = np.geomspace(0.01, 1, len(members))[:, None]
            members = (start + scales * (2 * members - 1)).clip(0, 1)
        with suppress(_RunOverError):
            differential_evolution(
                cost,
                [(0, 1)] * size,
                init=members,
                x0=start,
                recombination=0.9,
                maxiter=1 << 30,
                tol=0,
                polish=False,
                vectorized=True,
                updating="deferred",
                seed=self._rng,
            )

    def _costs(self, points: Floats) -> Floats:
        costs = _ranked(outcomes := self._scenarios.play(points))
        self.episodes += len(points)
        if outcomes.failed.any():
            self.first = self.first or self.episodes
        if costs.min() < self._best:
            self._best, self._point = float(costs.min()), points[costs.argmin()].copy()
        return costs


def _ranked(outcomes: Outcomes) -> Floats:
    """Failures by severity, from -2 to -1; then episodes by margin; then those without one by return."""
    margins = np.log1p(outcomes.margins.clip(0))
    near = np.where(np.isfinite(margins), margins, _NO_MARGIN + np.arcsinh(outcomes.returns))
    return np.asarray(np.where(outcomes.failed, outcomes.severities - 2, near))


def _gains(cost: float, earlier: float) -> bool:
    """Whether a cost is clearly below an earlier one, by the scale of its own kind."""
    scale = cost + 2 if cost < 0 else cost if cost < _NO_MARGIN / 2 else 0
    return earlier - cost > _PROGRESS * scale

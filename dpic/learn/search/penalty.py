"""Limits on failure rates, as a penalty that every stage of a search sees in the returns.

Each risk has a Lagrange multiplier, which rises while the tree fails too often and falls while it does not,
as in reward constrained policy optimisation (Tessler, Mankowitz and Mannor, 2019). Seeds that have failed
are played again, since rare failures would else be lost among the other episodes.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dpic.learn.fit.goals import Body
from dpic.learn.search.settings import Plan
from dpic.rollout.episodes import Episodes


class Penalty:
    """With no limits it changes nothing. `aims` lie below the limits, or no test could show those to hold."""

    def __init__(self, plan: Plan) -> None:
        self._settings = plan.settings
        self.aims = plan.settings.risk_aim * np.array(plan.limits)
        self.multipliers, self.scale = np.ones(len(plan.limits)), 0.0
        self._binds = bool(plan.limits)  # whether a rate may be near its aim, or above it
        self.is_rare = True  # whether few of the last reviewed tree's episodes failed
        self.reviewed: dict[Body, Episodes] = {}  # each tree's episodes on seeds that it was not fitted to
        self._failing: deque[int] = deque(maxlen=plan.settings.kept_failures)

    def __bool__(self) -> bool:
        return bool(len(self.aims))

    def applied(self, played: list[Episodes], seeds: Sequence[Sequence[int]]) -> list[Episodes]:
        """The episodes, with lower returns where they failed. Those seeds are kept."""
        if not self:
            return played
        tables = list(map(failures, played))
        failing = np.concatenate(seeds)[np.concatenate(tables).any(axis=1)]
        kept = set(self._failing)
        self._failing.extend(seed for seed in dict.fromkeys(failing.tolist()) if seed not in kept)
        return [
            replace(part, returns=part.returns - self.scale * (table @ self.multipliers))
            for part, table in zip(played, tables, strict=True)
        ]

    def replayed(self, count: int, rng: np.random.Generator) -> list[int]:
        """Kept seeds for a share of `count` episodes, while a risk binds. Each must fail again to stay."""
        if not self._binds:
            return []
        wanted = int(self._settings.replay_share * count + rng.random())
        return [self._failing.popleft() for _ in range(min(wanted, len(self._failing)))]

    def adapt(self, played: Episodes) -> None:
        """Move each multiplier by the ratio of the rate to its aim. A failure costs that many returns."""
        table, step = failures(played), self._settings.multiplier_step
        # Too few episodes to show a failure are no reason to lower it.
        ratios = table.mean(axis=0) / self.aims
        ratios = np.where(ratios > 1, step, np.clip(ratios + 1 / (len(table) * self.aims), 1 / step, 1))
        self.multipliers = (self.multipliers * ratios).clip(step**-10, step**20)
        self._binds = bool((ratios > 1 / step).any())
        self.is_rare = bool(table.any(axis=1).mean() < self._settings.rare_rate)
        low, middle, high = np.percentile(played.returns, (10, 50, 90))
        self.scale = float(abs(middle) + high - low) or 1.0

    def excess(self, played: Episodes) -> float:
        """By how many times its aim each rate is above it, in all."""
        return float((failures(played).mean(axis=0) / self.aims - 1).clip(min=0).sum())


def failures(played: Episodes) -> np.ndarray:
    """A row for each episode, and a column for each risk."""
    return played.failed.reshape(len(played.returns), -1)

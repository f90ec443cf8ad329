"""Rounds of DAgger (Ross, Gordon and Bagnell, 2011) with one soft tree, whose hard tree plays.

The teacher also labels a randomly moved copy of each state. That costs no episode, and teaches a leaf how
the teacher corrects a disturbance, which states along one gait do not show.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from dpic.base.errors import DpicError
from dpic.learn.features.adapters import ColumnEvaluator
from dpic.learn.fit.goals import Body
from dpic.learn.oblique import soft
from dpic.learn.oblique.model import Model, Units, whitening
from dpic.learn.oblique.terms import shortened
from dpic.learn.search.budget import BudgetedEvaluator
from dpic.learn.search.dagger import Dagger
from dpic.learn.search.dataset import Dataset
from dpic.rollout.episodes import Episodes


class SoftDagger:
    """`round` is a stage. Its trees join those of the `dagger`, for its race."""

    def __init__(self, dagger: Dagger, units: Units) -> None:
        self._dagger, self._units, self._data = dagger, units, dagger.data
        self._rows = units.rows(dagger.data.obs)  # of the latest episodes
        self._model: Model | None = None

    def round(self, _: Body, steps: float, evaluator: BudgetedEvaluator) -> Body:
        """Fit on, play, and put the new states in the place of some old ones. Gives the best tree so far."""
        settings, returns = evaluator.settings, self._dagger.returns
        tree, episodes = self._fitted(evaluator), evaluator.episodes_in(steps, most=settings.round_episodes)
        [played] = evaluator.compare([tree], episodes, settings.soft_round_steps)
        returns[tree], self._rows = played.returns.mean(), self._units.rows(played.observations)
        kept = self._data.sample(int(settings.soft_memory * len(self._data.obs)) + 1, evaluator.rng)
        parts = [kept, self._dagger.label(played)]
        with suppress(DpicError):  # a teacher need not be defined where the environment cannot go
            parts.append(self._dagger.label(self._moved(played, evaluator)))
        self._data = Dataset.joined(parts)
        return max(returns, key=returns.__getitem__)

    def _fitted(self, evaluator: BudgetedEvaluator) -> Body:
        plan, settings, rng = evaluator.plan, evaluator.settings, evaluator.rng
        data, steepness = self._data.regularised(settings.soft_alpha), settings.soft_steepness
        updates = min(settings.soft_updates, len(data.obs) // 2 + 100)
        if self._model is None:
            self._model, updates, steepness = (
                soft.random_model(self._units, plan.max_leaves, rng),
                2 * updates,
                1,
            )
        rows = self._units.rows(data.obs)
        model = self._model = soft.fitted(self._model, rows, data.goal, updates, steepness, rng)
        if plan.max_terms:
            model = shortened(model, rows, plan.max_terms, 0, settings)
        return model.body(rows)

    def _moved(self, played: Episodes, evaluator: BudgetedEvaluator) -> Episodes:
        """The noise has the states' own correlations. Features are computed again."""
        obs, rows, inner = played.observations.copy(), self._rows[:, :-1], evaluator.inner
        noise = evaluator.rng.standard_normal(rows.shape) @ np.linalg.inv(whitening(rows - rows.mean(axis=0)))
        obs[:, self._units.inputs] += evaluator.settings.jitter * noise * self._units.spread
        if isinstance(inner, ColumnEvaluator):
            obs = inner.columns.rows(obs[:, : len(inner.columns.raw.inputs)])
        return replace(played, observations=obs)

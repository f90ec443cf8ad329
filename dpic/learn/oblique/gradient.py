"""The natural policy gradient (Kakade, 2001), as Rajeswaran, Lowrey, Todorov and Kakade (2017) use it.

An evolution strategy learns one number from an episode, and this learns one from each step, which is what
hundreds of weights need. With noise on each split and output, the Fisher matrix has a small block for each
row of weights, so the step is found exactly.
"""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from dpic.learn.oblique.critic import Critic
from dpic.learn.oblique.exploring import Trajectory, explore
from dpic.learn.oblique.model import Model, second_moments
from dpic.learn.search.budget import BudgetedEvaluator
from dpic.learn.search.settings import Settings


class Ascent:
    """A model on its way up. `free` says which weights may move, and `rows` are its latest states."""

    def __init__(self, model: Model, rows: np.ndarray, evaluator: BudgetedEvaluator) -> None:
        self.rows, self._evaluator, self._began = rows, evaluator, evaluator.spent
        self._critic: Critic | None = None
        self._log_noise = np.zeros(model.n_outputs)  # learnt too, since tasks differ in how much they bear
        self.restart(model)

    def restart(self, model: Model) -> None:
        """Go on from another model, whose zero weights stay so."""
        self.model, self.free = model.normalised(self.rows), model.weights != 0
        self.free[:, -1] = True

    def step(self) -> None:
        """Play a batch and move. Both the noise and the moves shrink as the budget runs out."""
        model, evaluator, settings = self.model, self._evaluator, self._evaluator.settings
        done = min((evaluator.spent - self._began) / max(evaluator.plan.steps - self._began, 1), 1)
        scales = noise_scales(model, settings) * settings.last_noise**done
        scales[model.n_splits :] *= np.tile(np.exp(self._log_noise), model.n_splits + 1)
        episodes = evaluator.episodes_in(
            max(settings.least_batch, evaluator.plan.steps / settings.batches), 2
        )
        played = explore(model, scales, self.rows, episodes, evaluator)
        advantages = self._advantages(played)
        self.rows = rows = np.vstack([each.rows for each in played])
        draws, count = np.vstack([each.noise for each in played]).T, model.n_splits
        margins = model.margins(rows) / scales[:count, None]
        goes_right = margins + draws[:count] > 0
        reached = model.reached(goes_right)
        at_split = model.paths.sum(axis=0) @ reached
        gradient = np.vstack(
            [
                (at_split * (goes_right - expit(margins)) * advantages) @ rows,
                *((draws[count:, here] * advantages[here]) @ rows[here] for here in reached),
            ]
        )
        gradient *= self.free / len(rows)
        both = self.free[:, :, None] & self.free[:, None, :] | np.eye(rows.shape[1], dtype=bool)
        blocks = fisher(model, rows, margins, reached, settings.damping) * both
        direction = np.linalg.solve(blocks, gradient[..., None])[..., 0]
        if (slope := (direction * gradient).sum()) > 0:
            length = np.sqrt(2 * settings.divergence * (1 - done) / slope)
            self.model = replace(model, weights=model.weights + length * scales[:, None] * direction)
            widening = (draws[count:] ** 2 - 1) @ advantages / len(rows) / 2
            self._log_noise = (self._log_noise + length * widening).clip(np.log(settings.least_noise), 0)

    def _advantages(self, played: list[Trajectory]) -> np.ndarray:
        self._critic = self._critic or Critic(played, self._evaluator.settings, self._evaluator.rng)
        advantages = self._critic.advantages(played)
        return np.asarray(((advantages - advantages.mean()) / (advantages.std() or 1)).clip(-5, 5))


def noise_scales(model: Model, settings: Settings) -> np.ndarray:
    """For each row of weights. With discrete actions, the splits must do all the exploring."""
    of_splits = settings.split_noises[not model.n_outputs]
    return np.where(np.arange(len(model.weights)) < model.n_splits, of_splits, settings.output_noise)


def fisher(
    model: Model, rows: np.ndarray, margins: np.ndarray, reached: np.ndarray, damping: float
) -> np.ndarray:
    """For each row of weights, how much a change matters, in units of its noise. So are the `margins`.

    The damping keeps a node that few states reach from being fitted to just those.
    """
    doubts = (model.paths.sum(axis=0) @ reached) * expit(margins) * expit(-margins)
    at_splits = [(rows[doubt > 1e-3].T * doubt[doubt > 1e-3]) @ rows[doubt > 1e-3] for doubt in doubts]
    at_leaves = [block for here in reached for block in [rows[here].T @ rows[here]] * model.n_outputs]
    return np.asarray(
        np.stack(at_splits + at_leaves) / len(rows) + damping / len(reached) * second_moments(rows)
    )

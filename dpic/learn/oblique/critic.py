"""A small network that learns the value of states, for generalised advantage estimation.

The method is that of Schulman, Moritz, Levine, Jordan and Abbeel (2016). The network is no part of the tree.
"""

from collections.abc import Sequence

import numpy as np
from scipy.signal import lfilter

from dpic.base.deadline import check_time
from dpic.learn.oblique.adam import BATCH, Adam
from dpic.learn.oblique.exploring import Trajectory
from dpic.learn.oblique.model import whitening

_WIDTH, _RATE = 64, 0.003
_TARGET_TRACE = 0.95


class Critic:
    """Two hidden layers of rectified units. The first episodes set its units.

    It also sees the time and the reward so far, which may tell how near the end is where a state does not.
    """

    def __init__(self, first: Sequence[Trajectory], discount: float, rng: np.random.Generator) -> None:
        self._discount = discount
        self._past_spread = np.vstack(list(map(_past, first))).std(axis=0) + 1e-30
        self._white = whitening(np.vstack(list(map(self._inputs, first))))
        shapes = (len(self._white), _WIDTH), (_WIDTH, _WIDTH)
        self._layers = [rng.standard_normal(shape, np.float32) / shape[0] ** 0.5 for shape in shapes]
        self._layers += [np.zeros(size, np.float32) for size in (_WIDTH, _WIDTH, 1)]
        self._adam = Adam(self._layers, _RATE)
        self._centre = float(np.concatenate([each.rewards for each in first]).mean()) / (1 - discount)
        self._spread = 1.0
        self._spread = float(self._targets(first).std()) or 1.0

    def advantages(self, episode: Trajectory, trace: float) -> np.ndarray:
        return self._advantages(episode, self._values(episode), trace)

    def fit(self, episodes: Sequence[Trajectory], updates: int, rng: np.random.Generator) -> None:
        rows = np.vstack(list(map(self._inputs, episodes))) @ self._white
        targets = ((self._targets(episodes) - self._centre) / self._spread).astype(np.float32)
        _, second, _, last, _ = self._layers
        for update in range(updates):
            check_time()
            batch = rows[places := rng.integers(len(rows), size=BATCH)]
            lower, upper, values = self._forward(batch)
            errors = values - targets[places]
            at_upper = errors[:, None] * last * (upper > 0)
            at_lower = at_upper @ second.T * (lower > 0)
            gradients = (
                batch.T @ at_lower,
                lower.T @ at_upper,
                at_upper.sum(axis=0),
                errors @ upper,
                errors.sum(),
            )
            self._adam.step(gradients, update / updates)

    def _inputs(self, episode: Trajectory) -> np.ndarray:
        return np.hstack(
            [episode.rows, np.arcsinh(_past(episode) / self._past_spread / 3) * 3], dtype=np.float32
        )

    def _forward(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        first, second, bias, last, offset = self._layers
        lower = np.maximum(rows @ first, 0)
        upper = np.maximum(lower @ second + bias, 0)
        return lower, upper, upper @ last + offset

    def _values(self, episode: Trajectory) -> np.ndarray:
        return self._centre + self._spread * self._forward(self._inputs(episode) @ self._white)[2].astype(
            np.float64
        )

    def _advantages(self, episode: Trajectory, values: np.ndarray, trace: float) -> np.ndarray:
        """An episode that was only cut short is taken to go on from a state like its last."""
        ahead = np.append(values[1:], 0 if episode.terminated else values[-1])
        surprises = episode.rewards + self._discount * ahead - values
        return np.asarray(lfilter([1], [1, -self._discount * trace], surprises[::-1])[::-1])

    def _targets(self, episodes: Sequence[Trajectory]) -> np.ndarray:
        pairs = zip(episodes, map(self._values, episodes), strict=True)
        return np.concatenate(
            [values + self._advantages(each, values, _TARGET_TRACE) for each, values in pairs]
        )


def _past(episode: Trajectory) -> np.ndarray:
    return np.column_stack([np.arange(len(episode.rewards)), episode.rewards.cumsum() - episode.rewards])

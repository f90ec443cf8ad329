"""A small network that learns the value of states, for generalised advantage estimation.

The method is that of Schulman, Moritz, Levine, Jordan and Abbeel (2016). The network is no part of the tree.
"""

from collections import deque
from collections.abc import Sequence

import numpy as np

from dpic.base.deadline import check_time
from dpic.learn.oblique.adam import BATCH, Adam
from dpic.learn.oblique.exploring import Trajectory
from dpic.learn.oblique.model import whitening
from dpic.learn.search.settings import Settings

_WIDTH, _RATE = 64, 0.003
_TARGET_TRACE = 0.95
_FAR = 10  # standard deviations; an input that is nearly always zero goes far beyond


class Critic:
    """Two hidden layers of rectified units, fitted to the latest batches. The first batch sets its units.

    It also sees the time and the reward so far, which may tell how near the end is where a state does not.
    """

    def __init__(self, first: Sequence[Trajectory], settings: Settings, rng: np.random.Generator) -> None:
        self._settings, self._rng = settings, rng
        self._past_spread = np.vstack(list(map(_past, first))).std(axis=0) + 1e-30
        self._white = whitening(inputs := self._inputs(first))
        shapes = (len(self._white), _WIDTH), (_WIDTH, _WIDTH)
        self._layers = [rng.standard_normal(shape, np.float32) / shape[0] ** 0.5 for shape in shapes]
        self._layers += [np.zeros(size, np.float32) for size in (_WIDTH, _WIDTH, 1)]
        self._adam = Adam(self._layers, _RATE)
        self._recent = deque[tuple[Sequence[Trajectory], np.ndarray]](maxlen=settings.critic_batches)
        self._centre = float(np.concatenate([each.rewards for each in first]).mean()) / (
            1 - settings.discount
        )
        self._spread = 1.0
        self._spread = float(self._estimates(first, inputs @ self._white, _TARGET_TRACE)[1].std()) or 1.0
        for _ in range(settings.critic_batches - 1):
            self.advantages(first)
            self._recent.clear()

    def advantages(self, episodes: Sequence[Trajectory]) -> np.ndarray:
        """For each step of a new batch, after learning from it."""
        settings, rows = self._settings, self._inputs(episodes) @ self._white
        self._recent.append((episodes, rows))
        self._fit(min(len(rows) // settings.steps_an_update, settings.critic_updates))
        return self._estimates(episodes, rows, settings.trace)[0]

    def _fit(self, updates: int) -> None:
        rows = np.concatenate([own for _, own in self._recent])
        targets = np.concatenate([self._estimates(*batch, _TARGET_TRACE)[1] for batch in self._recent])
        _, second, _, last, _ = self._layers
        for update in range(updates):
            check_time()
            batch = rows.take(places := self._rng.integers(len(rows), size=BATCH), axis=0)
            lower, upper, values = self._forward(batch)
            errors = values - targets[places]
            at_upper = errors[:, None] * last * (upper > 0)
            at_lower = at_upper @ second.T * (lower > 0)
            gradients = batch.T @ at_lower, lower.T @ at_upper, at_upper.sum(axis=0), errors @ upper
            self._adam.step((*gradients, errors.sum()), update / updates)

    def _inputs(self, episodes: Sequence[Trajectory]) -> np.ndarray:
        past = 3 * np.arcsinh(np.vstack(list(map(_past, episodes))) / self._past_spread / 3)
        rows = np.vstack([each.rows for each in episodes]).clip(-_FAR, _FAR)
        return np.hstack([rows, past], dtype=np.float32)

    def _forward(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        first, second, bias, last, offset = self._layers
        lower = np.maximum(rows @ first, 0)
        upper = np.maximum(lower @ second + bias, 0)
        return lower, upper, upper @ last + offset

    def _estimates(
        self, episodes: Sequence[Trajectory], rows: np.ndarray, trace: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The advantages, and the values that they imply in the network's units.

        An episode that was only cut short is taken to go on from a state like its last.
        """
        discount, ends = self._settings.discount, np.cumsum([len(each.rewards) for each in episodes])
        from scipy.signal import lfilter  # it takes a second to import, which other runs should not pay

        outputs, parts = self._forward(rows)[2], []
        values = self._centre + self._spread * outputs.astype(np.float64)
        for episode, own in zip(episodes, np.split(values, ends[:-1]), strict=True):
            ahead = np.append(own[1:], 0 if episode.terminated else own[-1])
            surprises = episode.rewards + discount * ahead - own
            parts.append(lfilter([1], [1, -discount * trace], surprises[::-1])[::-1])
        advantages = np.concatenate(parts)
        return advantages, (outputs + advantages / self._spread).astype(np.float32)


def _past(episode: Trajectory) -> np.ndarray:
    return np.column_stack([np.arange(len(episode.rewards)), episode.rewards.cumsum() - episode.rewards])

"""Small weighted least squares with few terms, for linear splits and linear leaves."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dpic.policy.floats import nearest

MAX_TERMS = 4
_SAMPLES = 4000


@dataclass(frozen=True, eq=False)
class Design:
    """A few thousand samples that stand for many, drawn by weight.

    `columns[0]` is ones, and `columns[j]` is input `inputs[j]`, less `centre[j]` and over `scale[j]`.
    Inputs that are constant or anywhere infinite are left out.
    """

    picks: np.ndarray
    weight: np.ndarray
    columns: np.ndarray
    inputs: np.ndarray
    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def draw(cls, obs: np.ndarray, rows: np.ndarray, weight: np.ndarray) -> Design:
        """`weight` has an entry for each of `rows`, and `picks` are positions in `rows`."""
        if len(rows) <= _SAMPLES:
            picks, share = np.arange(len(rows)), weight / weight.sum()
        else:
            reach = weight.cumsum()
            # The golden ratio's multiples spread evenly, yet fall in step with no episode length.
            marks = np.sort(np.arange(1, _SAMPLES + 1) * 0.6180339887498949 % 1) * reach[-1]
            picks, counts = np.unique(reach.searchsorted(marks), return_counts=True)
            share = counts / _SAMPLES
        values = np.ascontiguousarray(obs[rows[picks]].T, np.float64)
        inputs = np.flatnonzero(np.isfinite(values).all(axis=1) & (values != values[:, :1]).any(axis=1))
        values = values[inputs]
        centre, scale = values.mean(axis=1), values.std(axis=1)
        columns = np.vstack([np.ones(len(picks)), (values - centre[:, None]) / scale[:, None]])
        return cls(picks, share, columns, np.append(-1, inputs), np.append(0, centre), np.append(1, scale))

    def solve(self, support: Sequence[int], target: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """The coefficients of the columns in `support`."""
        chosen = self.columns[support]
        return np.linalg.solve(ridged((chosen * weight) @ chosen.T), chosen @ (weight * target))

    def best_addition(self, support: Sequence[int], residual: np.ndarray, weight: np.ndarray) -> int | None:
        """The column that explains most of what those in `support` leave unexplained."""
        cross = (self.columns[support] * weight) @ self.columns.T
        projection = np.linalg.solve(ridged(cross[:, support]), cross)
        novelty = self.columns**2 @ weight - (cross * projection).sum(axis=0)
        pull = self.columns @ (weight * residual)
        pull -= pull[support] @ projection
        explained = pull**2 / np.maximum(novelty, 1e-6 * weight.sum() + 1e-300)
        explained[support] = 0
        return int(explained.argmax()) if explained.max() > 0 else None


def ridged(gram: np.ndarray) -> np.ndarray:
    """Gram matrices, whose first column is the ones', made safe to invert."""
    return gram + (1e-7 * gram[..., :1, :1] + 1e-30) * np.eye(gram.shape[-1])


def short(weight: float, digits: int) -> float:
    """The float32 nearest to a decimal of so many digits."""
    return nearest(float(f"{np.clip(weight, -1e38, 1e38):.{digits}g}"), "float32")

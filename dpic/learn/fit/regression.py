"""Small weighted least squares with few terms, for linear splits and linear leaves."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dpic.base.floats import FLOAT32_MAX
from dpic.base.kernels import compiled
from dpic.learn.fit.criteria import kernel

USUAL_TERMS = 4  # so many inputs are tried in any sum; each further one must pay as it comes
RIDGE = 1e-7  # of the total weight, on a Gram matrix's diagonal
_SAMPLES = 2048
# The golden ratio's multiples spread evenly over 0 to 1, yet fall in step with no episode length.
_MARKS = np.sort(np.arange(1, _SAMPLES + 1) * 0.6180339887498949 % 1)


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
            picks = reach.searchsorted(_MARKS * reach[-1])
            share = np.full(_SAMPLES, 1 / _SAMPLES)
        values = np.ascontiguousarray(obs.take(rows[picks], axis=0).T, np.float64)
        inputs = np.flatnonzero(np.isfinite(values).all(axis=1) & (values != values[:, :1]).any(axis=1))
        columns = np.ones((len(inputs) + 1, len(picks)))
        centre = values[inputs].mean(axis=1)
        columns[1:] = values[inputs] - centre[:, None]
        scale = np.sqrt(np.einsum("ij,ij->i", columns, columns) / len(picks))
        columns /= scale[:, None]
        return cls(picks, share, columns, np.append(-1, inputs), np.append(0, centre), scale)

    def solve(
        self, support: Sequence[int], target: np.ndarray, weight: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients of the columns in `support`, and the fitted values."""
        coefficients, fitted = np.empty(len(support)), np.empty(len(target))
        _solve(self.columns, np.array(support), target, weight, coefficients, fitted)
        return coefficients, fitted

    def best_addition(self, support: Sequence[int], residual: np.ndarray, weight: np.ndarray) -> int | None:
        """The column that explains most of what those in `support` leave unexplained."""
        explained = np.empty(len(self.columns))
        _explain(self.columns, np.array(support), residual, weight, explained)
        explained[support] = 0
        return int(explained.argmax()) if explained.max() > 0 else None


@compiled(fastmath={"reassoc"})
def _dot(first: np.ndarray, second: np.ndarray, weight: np.ndarray) -> float:
    total = 0.0
    for sample in range(len(weight)):
        total += first[sample] * second[sample] * weight[sample]
    return total


@kernel
def _project(
    columns: np.ndarray,
    support: np.ndarray,
    vector: np.ndarray,
    weight: np.ndarray,
    basis: np.ndarray,
    row: int,
) -> float:
    """Fill a row of the Cholesky factor `basis` for `vector`, and give the squared length that it explains.

    `basis[row, j]` is the vector's coordinate along the j-th column of `support`, made orthonormal.
    """
    explained = 0.0
    for j in range(min(row, len(support))):
        coordinate = _dot(vector, columns[support[j]], weight)
        for earlier in range(j):
            coordinate -= basis[row, earlier] * basis[j, earlier]
        basis[row, j] = coordinate / basis[j, j]
        explained += basis[row, j] * basis[row, j]
    return explained


@kernel
def _factor(columns: np.ndarray, support: np.ndarray, target: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The Cholesky factor of the support's Gram matrix, then a row for the target, then a spare row."""
    basis = np.empty((len(support) + 2, len(support)))
    floor = RIDGE * _dot(columns[0], columns[0], weight) + 1e-300
    for row in range(len(support)):
        column = columns[support[row]]
        novelty = _dot(column, column, weight) - _project(columns, support, column, weight, basis, row)
        basis[row, row] = np.sqrt(novelty if novelty > floor else floor)
    _project(columns, support, target, weight, basis, len(support))
    return basis


@kernel
def _solve(
    columns: np.ndarray,
    support: np.ndarray,
    target: np.ndarray,
    weight: np.ndarray,
    coefficients: np.ndarray,
    fitted: np.ndarray,
) -> None:
    basis, size = _factor(columns, support, target, weight), len(support)
    for sample in range(len(fitted)):
        fitted[sample] = 0.0
    for j in range(size - 1, -1, -1):
        coordinate = basis[size, j]
        for later in range(j + 1, size):
            coordinate -= basis[later, j] * coefficients[later]
        coefficients[j] = coefficient = coordinate / basis[j, j]
        column = columns[support[j]]
        for sample in range(len(fitted)):
            fitted[sample] += coefficient * column[sample]


@kernel
def _explain(
    columns: np.ndarray, support: np.ndarray, residual: np.ndarray, weight: np.ndarray, explained: np.ndarray
) -> None:
    """`explained[c]` gets the squared error that column c would remove, beside those of the support."""
    basis, size = _factor(columns, support, residual, weight), len(support)
    for index in range(len(columns)):
        column = columns[index]
        novelty = _dot(column, column, weight) - _project(columns, support, column, weight, basis, size + 1)
        pull = _dot(column, residual, weight)
        for j in range(size):
            pull -= basis[size, j] * basis[size + 1, j]
        explained[index] = pull * pull / novelty if novelty > 10 * RIDGE * basis[0, 0] * basis[0, 0] else 0.0


def short(weight: float, digits: int) -> float:
    """The float32 nearest to a decimal of so many digits."""
    return float(np.float32(min(max(float(f"{weight:.{digits}g}"), -FLOAT32_MAX), FLOAT32_MAX)))

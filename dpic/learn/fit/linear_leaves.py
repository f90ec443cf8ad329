"""The leaves of a model tree, each a clipped weighted sum of inputs, and where to split for them.

A leaf is fitted by weighted least squares with forward selection of inputs.
"""

import math

import numpy as np

from dpic.expressions.expression import Input, Number, Sum
from dpic.learn.fit.draft import Split
from dpic.learn.fit.regression import RIDGE, USUAL_TERMS, Design, short

_WORTH_A_TERM = 0.97  # a term must leave at most this share of the error
_SAMPLES_A_TERM = 10
_SLICES = 12


def formula(
    obs: np.ndarray,
    rows: np.ndarray,
    target: np.ndarray,
    stake: np.ndarray,
    low: float,
    high: float,
    most: int | None = None,
) -> Sum | None:
    """The sum that best gives `target` once clipped, or None where a constant does about as well."""
    if not stake.any():
        return None
    design = Design.draw(obs, rows, stake)
    target = target[design.picks].astype(np.float64)
    support, coefficients = _select(design, target, low, high, most or obs.shape[1])
    if len(support) == 1:
        return None
    columns = support[1:]
    exact = coefficients[1:] / design.scale[columns]
    raw = design.columns[columns] * design.scale[columns, None] + design.centre[columns, None]
    error = _error(design, coefficients @ design.columns[support], target, low, high)
    allowed = error / _WORTH_A_TERM + 1e-5 * target.var()
    for digits in range(2, 8):
        weights = np.array([short(weight, digits) for weight in exact])
        bias = coefficients[0] - weights @ design.centre[columns]
        bias = round(bias, digits - math.floor(math.log10(target.std())))
        if _error(design, weights @ raw + bias, target, low, high) <= allowed:
            break
    terms = [(weights[j], Input(design.inputs[columns[j]])) for j in np.argsort(columns)]
    return Sum(*zip(*terms, *([(1.0, Number(bias))] if bias else []), strict=True))


def _error(design: Design, fitted: np.ndarray, target: np.ndarray, low: float, high: float) -> float:
    return float(design.weight @ (fitted.clip(low, high) - target) ** 2)


def _select(
    design: Design, target: np.ndarray, low: float, high: float, most: int
) -> tuple[list[int], np.ndarray]:
    """Add columns to the ones while each is worth it. Gives them and their coefficients."""
    margin = 0.05 * np.ptp(target)
    near_low, near_high = target < low + margin, target > high - margin
    support, weight = [0], design.weight
    coefficients = np.array([weight @ target])
    fitted = np.full(len(target), coefficients[0])
    error = _error(design, fitted, target, low, high)
    negligible = 1e-9 * error
    for _ in range(min(most, len(target) // _SAMPLES_A_TERM) if margin else 0):
        column = design.best_addition(support, target - fitted, weight)
        if column is None:
            break
        wider = [*support, column]
        for _ in range(3):
            trial, fitted = design.solve(wider, target, weight)
            # A sample that is rightly clipped does not mind how far past the bound the sum is.
            clipped = (fitted > high) & near_high | (fitted < low) & near_low
            weight = design.weight * ~clipped
            if not clipped.any():
                break
        remaining = _error(design, fitted, target, low, high)
        if not remaining < _WORTH_A_TERM * error - negligible:
            break
        support, coefficients, error = wider, trial, remaining
    # A column may have got in on what further rounds of clipping gained, and then have come to nothing.
    useful = np.append(True, np.abs(coefficients[1:]) > 1e-3 * target.std())
    return np.array(support)[useful].tolist(), coefficients[useful]


def promising_splits(
    obs: np.ndarray, rows: np.ndarray, targets: np.ndarray, stakes: np.ndarray, count: int
) -> list[Split]:
    """Coarse splits on single inputs, best first, judged by unclipped linear fits on both sides."""
    total = stakes.sum(axis=1, dtype=np.float64)
    if len(rows) < 2 * _SLICES or not total.any():
        return []
    design = Design.draw(obs, rows, total)
    targets = targets[design.picks].T.astype(np.float64)
    weights = design.weight * (stakes[design.picks] / np.maximum(total[design.picks, None], 1e-300)).T
    tables = [_regressors(design, *pair) for pair in zip(targets, weights, strict=True)]
    found = []
    for index in design.inputs[1:]:
        values = obs[:, index][rows[design.picks]]
        order = values.argsort()
        values = values[order]
        ends = np.unique(values.searchsorted(values[:: len(values) // _SLICES + 1], side="right"))
        ends = ends[ends < len(values)]
        explained = np.sum([_explained(table[order], ends) for table in tables], axis=0)
        end = ends[explained.argmax()]
        found.append(
            (explained.max(), Split.between(Input(index), float(values[end - 1]), float(values[end])))
        )
    return [split for _, split in sorted(found, key=lambda pair: -pair[0])[:count]]


def _regressors(design: Design, target: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """A row for each sample: the most useful columns and then the target, times the root of its weight."""
    support = [0]
    while len(support) <= 2 * USUAL_TERMS and (column := design.best_addition(support, target, weight)):
        support.append(column)
    return np.asarray((np.vstack([design.columns[support], target - target.mean()]) * np.sqrt(weight)).T)


def _explained(table: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """For a cut before each row in `ends`, the sum of squares that a fit on each side explains."""
    running = np.cumsum([part.T @ part for part in np.split(table, ends)], axis=0)
    grams = np.stack([running[:-1], running[-1] - running[:-1]])
    pull = grams[..., :-1, -1:]
    ridge = (RIDGE * grams[..., :1, :1] + 1e-30) * np.eye(table.shape[1] - 1)
    return np.asarray((pull * np.linalg.solve(grams[..., :-1, :-1] + ridge, pull)).sum(axis=(0, 2, 3)))

"""Oblique splits: tests on a weighted sum of a few inputs, with weights of few digits.

The sums come from logistic regression with forward selection of inputs, fitted by iteratively reweighted
least squares.
"""

from collections.abc import Iterator

import numpy as np

from dpic.expressions.expression import Input, Sum
from dpic.learn.fit.draft import Term
from dpic.learn.fit.regression import USUAL_TERMS, Design, short

_TERM_PRICE = 0.03
_DIGIT_PRICE = 0.02


def charged(error: float, term: Term) -> float:
    """An error, raised a little for each input after the first, so that a longer sum must earn its place."""
    return error * (1 + _TERM_PRICE * (len(term.parts) - 1 if isinstance(term, Sum) else 0))


def separating_sum(
    obs: np.ndarray, rows: np.ndarray, preference: np.ndarray, most: int | None = None
) -> Sum | None:
    """A sum of at `most` so many inputs, which parts the rows of positive preference from the others.

    A row on the wrong side costs the size of its preference. Logistic fits propose; that cost decides.
    """
    if not preference.min() < 0 < preference.max():
        return None
    design = Design.draw(obs, rows, np.abs(preference))
    side = np.sign(preference[design.picks])
    signed = side * design.weight

    def price(columns: list[int], weights: np.ndarray) -> float:
        # The small constant lets simplicity decide among sums that all separate the samples.
        error = _least_error((weights * design.scale[columns]) @ design.columns[columns], signed) + 1e-4
        return error * (1 + _TERM_PRICE * (len(columns) - 1))

    least, columns, weights = np.inf, list[int](), np.empty(0)
    for support, coefficients in _logistic_path(design, side, most or obs.shape[1]):
        if len(support) - 1 > max(USUAL_TERMS, len(columns) + 1):
            break
        fit = support[1:], coefficients[1:] / design.scale[support[1:]]
        if (own := price(*fit)) < least:
            least, (columns, weights) = own, fit
    if not columns:
        return None
    weights /= weights[np.abs(weights * design.scale[columns]).argmax()]
    rounded = {digits: np.array([short(weight, digits) for weight in weights]) for digits in (1, 2, 3)}
    digits = min(rounded, key=lambda digits: price(columns, rounded[digits]) * (1 + _DIGIT_PRICE * digits))
    order = np.argsort(columns)
    return Sum(tuple(rounded[digits][order]), tuple(map(Input, design.inputs[columns][order])))


def _logistic_path(design: Design, side: np.ndarray, most: int) -> Iterator[tuple[list[int], np.ndarray]]:
    """Columns and their coefficients, for two inputs, then three, and so on."""
    support, score = [0], np.zeros(len(side))
    for _ in range(most):
        column = design.best_addition(support, *_newton_step(score, side, design.weight))
        if column is None:
            return
        support = [*support, column]
        coefficients, score = _logistic(design, support, side, score, design.weight, steps=4)
        if len(support) > 2 and coefficients[1:].any():
            yield support, coefficients
            # Samples far on the wrong side tilt a logistic fit, though no small change could win them.
            robust = score
            for _ in range(4):
                hope = design.weight * np.minimum(1, 2 * _sigmoid(side * robust))
                coefficients, robust = _logistic(design, support, side, robust, hope, steps=1)
            if coefficients[1:].any():
                yield support, coefficients


def _logistic(
    design: Design, support: list[int], side: np.ndarray, score: np.ndarray, weight: np.ndarray, steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients and scores after some steps of reweighted least squares from `score`."""
    for _ in range(steps):
        residual, curvature = _newton_step(score, side, weight)
        coefficients, score = design.solve(support, score + residual, curvature)
    return coefficients, score


def _newton_step(score: np.ndarray, side: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's wished-for change of score, and its weight in the fit."""
    wrong = _sigmoid(-side * score)
    # Bounding the curvature of misplaced samples from below keeps steps from overshooting.
    right = np.maximum(1 - wrong, 0.1)
    return side / right, weight * wrong * right


def _sigmoid(score: np.ndarray) -> np.ndarray:
    return np.asarray(1 / (1 + np.exp(-score.clip(-40, 40))))


def _least_error(values: np.ndarray, preference: np.ndarray) -> float:
    """The cost of the best threshold on these values, with either side to the left."""
    order = values.argsort()
    balance = preference[order].cumsum()[np.append(np.diff(values[order]) > 0, True)]
    positive, negative = preference.clip(min=0).sum(), -preference.clip(max=0).sum()
    return float(min(positive - balance.max(), negative + balance.min()))

"""Shorter sums, by the optimal brain surgeon (Hassibi and Stork, 1993).

The term that matters least goes first, and the other weights of its sum make up for it.
"""

from dataclasses import replace

import numpy as np

from dpic.base.deadline import check_time
from dpic.learn.oblique.gradient import fisher, noise_scales
from dpic.learn.oblique.model import Model
from dpic.learn.search.settings import Settings


def shortened(model: Model, rows: np.ndarray, most: int | None, worth: float, settings: Settings) -> Model:
    """With at most so many inputs in a sum, and none whose loss moves the noisy policy less than `worth`."""
    model = model.normalised(rows)
    scales = noise_scales(model, settings)
    margins = model.margins(rows) / scales[: model.n_splits, None]
    blocks = fisher(model, rows, margins, model.reached(margins > 0), settings.damping)
    weights = model.weights.copy()
    for place, (row, block, scale) in enumerate(zip(weights, blocks, scales, strict=True)):
        check_time()
        _shorten(row, block / scale**2, int(place < model.n_splits), most or len(row), worth)
    return replace(model, weights=weights)


def _shorten(row: np.ndarray, curvature: np.ndarray, least: int, most: int, worth: float) -> None:
    """Changes the row in place. Its last weight is the offset, which stays."""
    kept = np.append(np.flatnonzero(row[:-1]), len(row) - 1)
    inverse = np.linalg.inv(curvature[np.ix_(kept, kept)])
    while len(kept) - 1 > least:
        losses = (row[kept] ** 2 / inverse.diagonal() / 2)[:-1]
        if losses[place := losses.argmin()] >= worth and len(kept) - 1 <= most:
            return
        shift, others = inverse[place] / inverse[place, place], np.arange(len(kept)) != place
        row[kept] -= row[kept[place]] * shift
        row[kept[place]] = 0
        kept, inverse = kept[others], (inverse - np.outer(shift, inverse[place]))[others][:, others]

"""Training data, and the inputs on which an import is likeliest to differ from its source."""

import numpy as np

from dpic.policy import batch
from tests.strategies import edge_values

TINY = float(np.float32(1e-35))
ODD = [-1, -0.999, -0.5, 0.5, 1.5, 2.999, 3.5, 31, 32, 255, 256, 257, 2**24, 2**31, 2**32 + 1, -(2**31), -999]
ODD += [TINY, -TINY, TINY / 2, -TINY / 2, np.nextafter(TINY, 1), np.nextafter(-TINY, -1), *range(9)]


def data(classes=3, missing=False, seed=0, count=300):
    """Column 2 holds categories and column 3 many zeros. Gives the inputs, labels and three real targets."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, 4))
    x[:, 2] = rng.integers(8, size=count)
    x[rng.random(count) < 0.4, 3] = 0
    targets = np.column_stack(
        [x[:, 0] + np.isin(x[:, 2], (0, 1, 4)), x[:, 1] + (x[:, 3] == 0), x[:, 3] + (x[:, 2] == 6)]
    ) + rng.normal(scale=0.5, size=(count, 3))
    if missing:
        x[rng.random(x.shape) < 0.15] = np.nan
    return x, targets[:, :classes].argmax(axis=1), targets


def hard_rows(policy, nan=True, infinite=True, count=1500):
    """Doubles on and beside each input's thresholds, in both precisions, among odd and ordinary values."""
    rng, columns = np.random.default_rng(1), []
    for index in range(len(policy.inputs)):
        own = np.concatenate([tree.threshold[tree.term == index] for tree in policy.trees])
        with np.errstate(over="ignore"):
            up = np.nextafter(own.astype(np.float32), np.inf).astype(float)
        marks = np.concatenate([own, up, own / 2 + up / 2, [0]])
        near = np.concatenate([marks, np.nextafter(marks, np.inf), np.nextafter(marks, -np.inf)])
        pools = near, ODD, edge_values(policy)[-11:], rng.normal(size=count)
        columns.append(
            np.choose(rng.choice([0, 0, 0, 1, 2, 3], count), [rng.choice(p, count) for p in pools])
        )
    rows = np.column_stack(columns)
    if not infinite:
        rows = rows.clip(-1e30, 1e30)
    return rows if nan else np.where(np.isnan(rows), 0, rows)


def scores(policy, rows):
    """The ensemble's scores, less the constant cuts of binary heads."""
    totals = batch.scores(policy.body, policy.observations(rows, 2))
    return totals[:, sorted({c for m in policy.body.members for c in range(totals.shape[1])[m.columns]})]


def assert_same(found, expected):
    np.testing.assert_array_equal(np.squeeze(found), np.squeeze(expected))

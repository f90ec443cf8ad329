"""Impurities, and the best place to cut an ordered run of samples.

Kernels see samples only through sums of their statistics. A row of statistics holds the heads' columns side
by side, then padding, and in its last column the number of samples. `bounds` holds the column at which each
head starts, and the one after the last. Every impurity is a total, not a mean, so a cut's gain is the
parent's impurity less the children's, and gains of different leaves can be compared.
"""

from dataclasses import dataclass

import numpy as np

from dpic.base.kernels import compiled

MINIMUM = 0
"""The least column: the paper's equations 1 and 2."""
ENTROPY = 1
"""The entropy of the columns' shares, times their total: equation 5."""
HARMONIC = 2
"""A smooth minimum, 1 / Σ (1 / column). Unlike entropy, it heeds the cheap actions and not the dear ones."""
SQUARED = 3
"""Squared error about the mean, less a constant. A head is two columns: weight, and weight × target."""

TIE = 1e-11
"""Gains closer than this share of the impurity differ only by the order of summation."""
_TINY = 1e-100

LANES = 4
"""A row of statistics is padded to a multiple of this, and added this many columns at a time."""

kernel = compiled(nogil=True, error_model="numpy", no_cfunc_wrapper=True)


@dataclass(frozen=True, eq=False)
class Statistics:
    """A float32 row for each sample, and the impurity that judges their sums."""

    table: np.ndarray
    bounds: np.ndarray
    kind: int
    min_leaf: int = 1

    @classmethod
    def blank(cls, samples: int, heads: tuple[int, ...], kind: int, min_leaf: int = 1) -> "Statistics":
        """With the heads' columns still to be filled."""
        table = np.zeros((samples, (sum(heads) // LANES + 1) * LANES), np.float32)
        table[:, -1] = 1
        return cls(table, np.cumsum((0, *heads), dtype=np.int64), kind, min_leaf)

    def slope(self, sums: np.ndarray) -> np.ndarray:
        """What a unit more of each column adds to the impurity of a set of samples with these sums."""
        step = 1e-6 * np.abs(sums[:-1]).max()
        nudged = sums[:, None] + step * np.eye(len(sums), len(sums) + 1)
        impurity = np.empty((2, len(sums) + 1))
        _impurities(nudged, len(sums) + 1, self.bounds, self.kind, impurity)
        return np.asarray((impurity[0, :-1] - impurity[0, -1]) / (step or 1.0))


@kernel
def _x_log_x(x: float) -> float:
    """Good to 14 digits. Unlike the C library's logarithm it vectorises, and is the same on every machine."""
    bits = np.float64(x).view(np.int64)
    exponent = (bits - 0x3FE6A09E667F3BCD) >> 52  # leaves a mantissa between √½ and √2
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    z = s * s
    tail = 1 / 9 + z * (1 / 11 + z * (1 / 13 + z / 15))
    series = 1.0 + z * (1 / 3 + z * (1 / 5 + z * (1 / 7 + z * tail)))
    return x * (np.int32(exponent) * 0.6931471805599453 + 2.0 * s * series)


@kernel
def _impurities(sums: np.ndarray, count: int, bounds: np.ndarray, kind: int, out: np.ndarray) -> None:
    """`sums[column, set]` describes `count` sets of samples; `out[0, set]` gets their impurities.

    `out[1]` is scratch. The innermost loops run over the sets, so that they vectorise.
    """
    for j in range(count):
        out[0, j] = 0.0
    for head in range(len(bounds) - 1):
        first, stop = bounds[head], bounds[head + 1]
        if kind == SQUARED:
            for j in range(count):
                if sums[first, j] > _TINY:
                    out[0, j] -= sums[first + 1, j] * sums[first + 1, j] / sums[first, j]
            continue
        for j in range(count):
            out[1, j] = np.inf if kind == MINIMUM else 0.0
        for column in range(first, stop):
            if kind == ENTROPY:
                for j in range(count):
                    cost = sums[column, j] if sums[column, j] > _TINY else _TINY
                    out[1, j] += cost
                    out[0, j] -= _x_log_x(cost)
            elif kind == HARMONIC:
                for j in range(count):
                    out[1, j] += 1.0 / (sums[column, j] if sums[column, j] > _TINY else _TINY)
            else:
                for j in range(count):
                    out[1, j] = sums[column, j] if sums[column, j] < out[1, j] else out[1, j]
        for j in range(count):
            pooled = out[1, j]
            out[0, j] += _x_log_x(pooled) if kind == ENTROPY else 1.0 / pooled if kind == HARMONIC else pooled


@kernel
def best_cuts(
    groups: np.ndarray, bounds: np.ndarray, kind: int, min_leaf: int, gains: np.ndarray, places: np.ndarray
) -> None:
    """The best cut of each run of groups, where `groups[run, group]` is the summed statistics of a group.

    `places[run]` gets the groups on either side of the cut, neither of them empty. `gains[run]` gets its
    gain, or minus infinity if no cut leaves `min_leaf` samples on both sides.
    """
    runs, length, width = groups.shape
    sums = np.empty((width, 2 * length + 8))  # rows a power of two apart would share their cache sets
    impurity = np.empty((2, 2 * length + 8))
    filled = np.empty(length, np.int64)
    for run in range(runs):
        count = 0
        for group in range(length):
            filled[count] = group
            count += groups[run, group, width - 1] > 0.5
        # The left sides of the cuts come first in `sums`, and their right sides `count` places later.
        for column in range(width):
            total = 0.0
            for j in range(count):
                total += groups[run, np.uint64(filled[j]), column]
                sums[column, j] = total
            for j in range(count):
                sums[column, np.uint64(count + j)] = total - sums[column, j]
        _impurities(sums, 2 * count, bounds, kind, impurity)
        whole = impurity[0, count - 1]
        best, margin = -np.inf, TIE * abs(whole)
        for j in range(count - 1):
            gain = whole - impurity[0, j] - impurity[0, count + j]
            if gain > best + margin and sums[width - 1, j] >= min_leaf <= sums[width - 1, count + j]:
                best = gain
                places[run, 0], places[run, 1] = filled[j], filled[j + 1]
        gains[run] = best

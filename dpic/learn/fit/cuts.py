"""The best threshold for some samples, by histogram split finding as in LightGBM (Ke and others, 2017).

Histograms give the best pair of neighbouring bins. The samples in those two then give the exact place.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dpic.base.floats import narrowed
from dpic.expressions.expression import Input, Sum
from dpic.learn.fit.criteria import Statistics, best_cuts
from dpic.learn.fit.draft import Split, Term, term_values
from dpic.learn.fit.histograms import BINS, add_samples, bin_inputs, sum_by
from dpic.learn.fit.threads import spread, thread_count

_BLOCK_BYTES = 1 << 19  # the histograms that are filled together stay in a core's own cache


@dataclass(frozen=True, eq=False)
class Candidate:
    """The gain of a split of `rows`, or minus infinity for none. `split()` finds its exact threshold."""

    rows: np.ndarray
    gain: float
    split: Callable[[], Split]
    histograms: list[np.ndarray] | None = None


@dataclass(frozen=True, eq=False)
class AxisSearch:
    """Finds splits on single inputs. `codes` holds the bins of `obs`."""

    obs: np.ndarray
    codes: np.ndarray
    stats: Statistics

    def candidates(self, parts: Sequence[np.ndarray], parent: Candidate | None = None) -> list[Candidate]:
        """The best candidate for each set of rows. With a `parent`, the sets are its two sides.

        Each input's sums are taken by one thread in the rows' order, so threads change no result.
        """
        inputs, width = self.codes.shape[1], self.stats.table.shape[1]
        work = inputs * (min(map(len, parts)) + BINS * width)
        step = max(1, min(_BLOCK_BYTES // (BINS * width * 8), -(-inputs // thread_count(work))))
        inherited = parent.histograms if parent else None
        step = len(inherited[0]) if inherited else step
        largest = max(range(len(parts)), key=lambda part: len(parts[part]))
        # Histograms are kept where they are at most half the size of their samples, which bounds memory.
        kept = [len(rows) >= 4 * BINS * width for rows in parts]
        gains, places = np.empty((len(parts), inputs)), np.zeros((len(parts), inputs, 2), np.int64)

        def survey(first: int) -> list[np.ndarray | None]:
            block = slice(first, min(first + step, inputs))
            sums = [
                inherited[first // step] if inherited and part == largest else self._histograms(rows, block)
                for part, rows in enumerate(parts)
            ]
            if inherited:
                sums[largest] -= sums[1 - largest]
            for part, histograms in enumerate(sums):
                stats = self.stats
                best_cuts(
                    histograms,
                    stats.bounds,
                    stats.kind,
                    stats.min_leaf,
                    gains[part, block],
                    places[part, block],
                )
            return [histograms if keep else None for histograms, keep in zip(sums, kept, strict=True)]

        blocks = spread(survey, range(0, inputs, step), work=work)
        candidates = []
        for part, rows in enumerate(parts):
            best = float(gains[part].max())
            index = int((gains[part] >= best - 1e-9 * abs(best)).argmax())
            split = partial(self._split, rows, index, *places[part, index].tolist())
            histograms = [sums for block in blocks if (sums := block[part]) is not None]
            candidates.append(Candidate(rows, best, split, histograms or None))
        return candidates

    def _histograms(self, rows: np.ndarray, block: slice) -> np.ndarray:
        sums = np.zeros((block.stop - block.start, BINS, self.stats.table.shape[1]))
        add_samples(self.codes, self.stats.table, rows, block.start, sums)
        return sums

    def _split(self, rows: np.ndarray, index: int, low: int, high: int) -> Split:
        codes = self.codes[:, index][rows]
        near = np.flatnonzero((codes >= low) & (codes <= high))
        values = self.obs[:, index][rows[near]]
        return _exact_cut(Input(index), values, near, codes > high, self.stats, rows)[1]


def cut_along(term: Sum, obs: np.ndarray, stats: Statistics, rows: np.ndarray) -> tuple[float, Split] | None:
    """The best split on a weighted sum, and its gain, if there is one."""
    values = term_values(term, obs, rows)
    codes = bin_inputs(narrowed(values, "float32")[:, None])[:, 0]
    gain, low, high = best_cut(codes.astype(np.intp), BINS, stats, rows)
    if gain == -np.inf:
        return None
    near = np.flatnonzero((codes >= low) & (codes <= high))
    return _exact_cut(term, values[near], near, codes > high, stats, rows)


def _exact_cut(
    term: Term, values: np.ndarray, near: np.ndarray, beyond: np.ndarray, stats: Statistics, rows: np.ndarray
) -> tuple[float, Split]:
    """The best cut among `rows[near]`, which have these values. Other rows lie `beyond` them, or before."""
    values = np.fmin(values, np.inf)  # NaN counts as infinity
    distinct = np.unique(values)
    groups = beyond * np.intp(len(distinct) - 1)
    groups[near] = distinct.searchsorted(values)
    gain, low, high = best_cut(groups, len(distinct), stats, rows)
    return gain, Split.between(term, float(distinct[low]), float(distinct[high]))


def best_cut(groups: np.ndarray, count: int, stats: Statistics, rows: np.ndarray) -> tuple[float, int, int]:
    """The gain of the best cut between ordered groups of rows, and the groups on either side of it."""
    sums = np.zeros((1, count, stats.table.shape[1]))
    sum_by(groups, stats.table, rows, sums[0])
    gain, places = np.empty(1), np.zeros((1, 2), np.int64)
    best_cuts(sums, stats.bounds, stats.kind, stats.min_leaf, gain, places)
    return gain[0], places[0, 0], places[0, 1]

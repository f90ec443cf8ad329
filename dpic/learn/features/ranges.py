"""Minima and maxima over ranges of an array input, such as the nearest echo in one sector of a radar.

A trial tree is grown. At each node the best of some coarse ranges has its ends moved by coordinate ascent.
It is kept if, on held-out rows, it clearly gains more than the best single input does.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dpic.base.floats import narrowed
from dpic.base.matching import are_numbered
from dpic.expressions.expression import Feature, Input, Max, Min, Sum
from dpic.learn.features.columns import Columns
from dpic.learn.fit.criteria import Statistics
from dpic.learn.fit.cuts import AxisSearch, best_cut
from dpic.learn.fit.draft import Split, term_values
from dpic.learn.fit.goals import DEFAULT_CRITERION, Goal
from dpic.learn.fit.histograms import bin_inputs
from dpic.policy.policy import Policy

_SHORTEST, _SHORTEST_NAMELESS, _LONGEST = 4, 16, 2048
_COARSE_WIDTHS, _BLIND_WIDTHS = 5, 3  # the whole array, its halves, and so on
_MOST_ROWS, _MOST_CELLS = 12_000, 8_000_000
_MOST_LEAVES = 64
_WORTH_A_RANGE = 1.1  # times the gain of a single input


@dataclass(frozen=True)
class Range:
    """The least or the greatest of an array's entries from `first` to `last`."""

    array: str
    places: tuple[int, ...]  # of all the array's entries, among the inputs
    is_min: bool
    first: int
    last: int

    @property
    def feature(self) -> Feature:
        """Named as `radar_min_24_to_39`, or for a whole array `radar_min`."""
        inputs = tuple(map(Input, self.places[self.first : self.last + 1]))
        ends = f"_{self.first}_to_{self.last}" * (len(inputs) < len(self.places))
        stem = re.sub(r"\W|^(?=\d)", "_", self.array, flags=re.ASCII)
        return Feature(
            stem + ("_min" if self.is_min else "_max") + ends, (Min if self.is_min else Max)(inputs)
        )

    def running(self, obs: np.ndarray, backwards: bool) -> np.ndarray:
        """A column for each choice of `last`, or of `first`, from the shortest range to the longest."""
        places = self.places[self.last :: -1] if backwards else self.places[self.first :]
        return np.asarray((np.fmin if self.is_min else np.fmax).accumulate(obs[:, places], axis=1))

    def values(self, obs: np.ndarray) -> np.ndarray:
        entries = obs[:, self.places[self.first : self.last + 1]]
        return np.asarray((np.fmin if self.is_min else np.fmax).reduce(entries, axis=1))


def arrays_of(policy: Policy) -> dict[str, tuple[int, ...]]:
    """The places of the inputs `name[0]`, `name[1]` and so on, for each name that has enough of them."""
    inputs = policy.inputs
    kinds = zip(inputs.names, inputs.whole or [None] * len(inputs), strict=True)
    numeric = {name: place for place, (name, whole) in enumerate(kinds) if not (whole and whole.is_category)}
    arrays = {}
    for name in (name[:-3] for name in numeric if name.endswith("[0]")):
        places = list[int]()
        while (place := numeric.get(f"{name}[{len(places)}]")) is not None:
            places.append(place)
        if (_SHORTEST_NAMELESS if are_numbered([f"{name}[0]"]) else _SHORTEST) <= len(places) <= _LONGEST:
            arrays[name] = tuple(places)
    return arrays


def with_paying_ranges(
    columns: Columns, obs: np.ndarray, goal: Goal, max_leaves: int, rows: np.ndarray | None = None
) -> Columns:
    """With the ranges that serve a tree of this size better than the columns so far do."""
    coarse = list(_coarse_ranges(arrays_of(columns.raw), _COARSE_WIDTHS))
    if not coarse:
        return columns
    rows = goal.all_rows() if rows is None else rows
    most = min(_MOST_ROWS, _MOST_CELLS // (obs.shape[1] + len(coarse)) + 1)
    rows = rows[:: len(rows) // most + 1]
    trial = _Trial(narrowed(columns.rows(obs[rows]), "float32"), goal.take(rows), coarse)
    return _extended(columns, trial.grow(min(2 * max_leaves, _MOST_LEAVES)))


def with_coarse_ranges(columns: Columns) -> Columns:
    """With a few wide ranges of each named array, for a search that has only returns to choose by."""
    arrays = {name: at for name, at in arrays_of(columns.raw).items() if not are_numbered([f"{name}[0]"])}
    return _extended(columns, list(_coarse_ranges(arrays, _BLIND_WIDTHS)))


def _coarse_ranges(arrays: dict[str, tuple[int, ...]], widths: int) -> Iterator[Range]:
    """Ranges of one width overlap by half."""
    for name, places in arrays.items():
        for width in (len(places) >> level for level in range(widths) if len(places) >> level > 1):
            for first in sorted({*range(0, len(places) - width, width // 2), len(places) - width}):
                yield from (Range(name, places, is_min, first, first + width - 1) for is_min in (True, False))


def _extended(columns: Columns, ranges: Sequence[Range]) -> Columns:
    """A range is left out if the policy already has its name or its value."""
    policy = columns.with_every_feature
    names = {*policy.inputs.names, *policy.action_names, *(feature.name for feature in policy.features)}
    values = {feature.part for feature in columns.features}
    features = {(feature := each.feature).name: feature for each in ranges}
    new = (feature for name, feature in features.items() if name not in names and feature.part not in values)
    return replace(columns, features=(*columns.features, *new))


class _Trial:
    """Best-first growth that chooses splits on some rows and judges them on the others."""

    def __init__(self, obs: np.ndarray, goal: Goal, coarse: Sequence[Range]) -> None:
        self.obs, self.goal, self.coarse = obs, goal, coarse
        self.stats = goal.statistics(DEFAULT_CRITERION)
        self.inputs = _search(obs, self.stats)
        self.ranges = _search(np.column_stack([each.values(obs) for each in coarse]), self.stats)
        self.is_held = np.arange(len(obs)) * 12 // len(obs) % 3 == 1  # in long runs, as steps are alike

    def grow(self, leaves: int) -> list[Range]:
        kept, queue = [], [self._best(np.arange(len(self.obs)))]
        for _ in range(leaves - 1):
            queue.sort(key=lambda entry: entry[0])
            _, rows, split, found = queue.pop()
            if split is None:
                break
            kept += [found] if found else []
            queue += map(self._best, split.divide(self.obs, rows))
        return kept

    def _best(self, rows: np.ndarray) -> tuple[float, np.ndarray, Split | None, Range | None]:
        """The gain of a node's best split, its rows, that split, and the range that it is on if any."""
        training, held = rows[~self.is_held[rows]], rows[self.is_held[rows]]
        if min(len(training), len(held)) < 10 or self.goal.settled(training):
            return -np.inf, rows, None, None
        [plain], [coarse] = (search.candidates([training]) for search in (self.inputs, self.ranges))
        if min(plain.gain, coarse.gain) == -np.inf:
            return -np.inf, rows, None, None
        gain, found, split = self._refined(self.coarse[_column(coarse.split())], training)
        single = plain.split()
        pays = self._gain(split, held) > _WORTH_A_RANGE * self._gain(single, held)
        if pays and gain > plain.gain and found.first < found.last:
            return gain, rows, split, found
        return plain.gain, rows, single, None

    def _refined(self, found: Range, rows: np.ndarray) -> tuple[float, Range, Split]:
        """Move each end in turn to its best place."""
        obs, stats = self.obs[rows], replace(self.stats, table=self.stats.table[rows])
        for backwards in (False, True, False):
            [best] = _search(found.running(obs, backwards), stats).candidates([np.arange(len(rows))])
            reach = _column(split := best.split())
            found = replace(
                found, **{"first": found.last - reach} if backwards else {"last": found.first + reach}
            )
        return best.gain, found, Split(Sum((1.0,), (found.feature,)), split.threshold)

    def _gain(self, split: Split, rows: np.ndarray) -> float:
        goes_left = term_values(split.term, self.obs, rows) <= split.threshold
        return max(best_cut(goes_left.astype(np.intp), 2, self.stats, rows)[0], 0.0)


def _search(columns: np.ndarray, stats: Statistics) -> AxisSearch:
    columns = np.ascontiguousarray(columns)
    return AxisSearch(columns, bin_inputs(columns), stats)


def _column(split: Split) -> int:
    assert isinstance(split.term, Input)
    return split.term.index

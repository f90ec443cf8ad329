"""Minima and maxima over ranges of an array input, such as the nearest echo in one sector of a radar.

A trial tree is grown. At each node the best of some coarse ranges has its ends moved by coordinate ascent.
It is kept if, on held-out rows, it clearly gains more than the best single input does. An array with no
name of its own, such as `x`, may mix units, so its ranges must also give much of the whole tree's gain.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dpic.base.floats import narrowed
from dpic.base.matching import are_numbered
from dpic.expressions.expression import Feature, Input, Max, Min, Sum
from dpic.learn.features.columns import Columns
from dpic.learn.fit import fitting
from dpic.learn.fit.criteria import Statistics
from dpic.learn.fit.cuts import AxisSearch, best_cut
from dpic.learn.fit.draft import Split, term_values
from dpic.learn.fit.goals import DEFAULT_CRITERION, Goal
from dpic.learn.fit.histograms import bin_inputs
from dpic.policy.policy import Policy

_SHORTEST, _LONG, _LONGEST = 4, 16, 2048
_COARSE_WIDTHS, _BLIND_WIDTHS = 5, 3  # the whole array, its halves, and so on
_MOST_ROWS, _MOST_CELLS = 12_000, 8_000_000
_MOST_LEAVES, _FEWEST_ROWS = 64, 10
_WORTH_A_RANGE = 1.1  # times the gain of a single input
_HARMLESS = 1.07  # times the cost of a tree without ranges: fits differ this much by chance
_WORTH_NAMELESS = 0.2  # of the trial tree's gain: what the ranges of a nameless array must add in all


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
        if (_LONG if _is_nameless(name) else _SHORTEST) <= len(places) <= _LONGEST:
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
    wider = _extended(columns, trial.paying(min(2 * max_leaves, _MOST_LEAVES)))
    if wider.features == columns.features:
        return columns
    # A split that gains most at its own node can still lead to a worse tree.
    own, other = (
        trial.cost(each.rows(obs[rows]), min(max_leaves, _MOST_LEAVES)) for each in (wider, columns)
    )
    return wider if own <= _HARMLESS * other else columns


def with_coarse_ranges(columns: Columns) -> Columns:
    """With a few wide ranges of each long, named array, for a search that has only returns to choose by."""
    found = arrays_of(columns.raw).items()
    arrays = {name: places for name, places in found if len(places) >= _LONG and not _is_nameless(name)}
    return _extended(columns, list(_coarse_ranges(arrays, _BLIND_WIDTHS)))


def _is_nameless(array: str) -> bool:
    return are_numbered([f"{array}[0]"])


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


class _Choice(NamedTuple):
    rows: np.ndarray
    split: Split
    gain: float
    held_gain: float
    found: Range | None = None  # the range that the split is on
    added: float = 0.0  # to the held-out gain of the best single input


class _Trial:
    """Best-first growth that chooses splits on some rows and judges them on the others."""

    def __init__(self, obs: np.ndarray, goal: Goal, coarse: Sequence[Range]) -> None:
        self.obs, self.goal, self.coarse = obs, goal, coarse
        self.stats = goal.statistics(DEFAULT_CRITERION)
        self.inputs = _search(obs, self.stats)
        self.ranges = _search(np.column_stack([each.values(obs) for each in coarse]), self.stats)
        self.is_held = np.arange(len(obs)) * 12 // len(obs) % 3 == 1  # in long runs, as steps are alike

    def paying(self, leaves: int) -> list[Range]:
        taken, queue = list[_Choice](), self._choices(np.arange(len(self.obs)))
        while queue and len(taken) + 1 < leaves:
            queue.sort(key=lambda choice: choice.gain)
            taken.append(best := queue.pop())
            for side in best.split.divide(self.obs, best.rows):
                queue += self._choices(side)
        added = sum(each.added for each in taken if each.found and _is_nameless(each.found.array))
        is_ordered = added > _WORTH_NAMELESS * sum(each.held_gain for each in taken)
        return [
            each.found for each in taken if each.found and (is_ordered or not _is_nameless(each.found.array))
        ]

    def cost(self, obs: np.ndarray, leaves: int) -> float:
        """On the held-out rows, of a tree that is fitted in full to these columns of the others."""
        tree = fitting.fit(obs, self.goal, leaves, rows=np.flatnonzero(~self.is_held))
        return fitting.mean_cost(tree, obs[self.is_held], self.goal.take(np.flatnonzero(self.is_held)))

    def _choices(self, rows: np.ndarray) -> list[_Choice]:
        """The best split of some rows, if they have one."""
        training, held = rows[~self.is_held[rows]], rows[self.is_held[rows]]
        if min(len(training), len(held)) < _FEWEST_ROWS or self.goal.settled(training):
            return []
        [plain], [coarse] = (search.candidates([training]) for search in (self.inputs, self.ranges))
        if plain.gain == -np.inf:
            return []
        single = _Choice(rows, split := plain.split(), plain.gain, self._gain(split, held))
        if coarse.gain == -np.inf:
            return [single]
        gain, found, split = self._refined(self.coarse[_column(coarse.split())], training)
        held_gain = self._gain(split, held)
        if found.first < found.last and gain > single.gain and held_gain > _WORTH_A_RANGE * single.held_gain:
            return [_Choice(rows, split, gain, held_gain, found, held_gain - single.held_gain)]
        return [single]

    def _refined(self, found: Range, rows: np.ndarray) -> tuple[float, Range, Split]:
        """Move each end in turn to its best place."""
        obs, stats = self.obs[rows], replace(self.stats, table=self.stats.table[rows])
        for backwards in (False, True, False):
            [best] = _search(found.running(obs, backwards), stats).candidates([np.arange(len(rows))])
            reach = _column(split := best.split())
            first, last = (
                (found.last - reach, found.last) if backwards else (found.first, found.first + reach)
            )
            found = replace(found, first=first, last=last)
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

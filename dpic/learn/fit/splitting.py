"""The samples of one fit, and the ways to find a split for some of them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from operator import itemgetter

import numpy as np

from dpic.base.errors import DpicError
from dpic.base.floats import narrowed
from dpic.base.signature import Whole
from dpic.expressions.expression import Sum
from dpic.learn.fit import linear_leaves
from dpic.learn.fit.categories import Category, SetSearch
from dpic.learn.fit.criteria import MINIMUM, Statistics
from dpic.learn.fit.cuts import AxisSearch, Candidate, cut_along
from dpic.learn.fit.draft import Split, term_values
from dpic.learn.fit.goals import Goal, Targets
from dpic.learn.fit.histograms import bin_inputs, column_sums
from dpic.learn.fit.linear_splits import charged, separating_sum
from dpic.policy.tree import condition_of

_TURNS, _WORTH_A_TURN = 3, 1.02

Finder = Callable[[Sequence[np.ndarray], Candidate | None], list[Candidate]]
"""Gives a candidate for each set of rows. It is also told the candidate that made them, if one did."""


@dataclass(frozen=True, eq=False)
class Problem:
    """Observations, what to fit on them, and the kind of split and size of leaf that are allowed."""

    obs: np.ndarray
    goal: Goal
    splits: str = "axis"
    min_leaf: int = 1
    subset: np.ndarray | None = None  # the rows to use, if not all
    whole: Sequence[Whole | None] = ()  # as in `Inputs`, for the first columns

    def __post_init__(self) -> None:
        object.__setattr__(self, "obs", np.ascontiguousarray(narrowed(self.obs, "float32")))
        if self.obs.ndim != 2 or len(self.obs) != len(self.goal.best) or not self.obs.size:
            raise DpicError(f"{len(self.goal.best)} samples have observations of shape {self.obs.shape}")
        if self.splits not in ("axis", "linear"):
            raise DpicError(f"splits are 'axis' or 'linear', not {self.splits!r}")

    @cached_property
    def rows(self) -> np.ndarray:
        return self.goal.all_rows() if self.subset is None else self.subset

    @cached_property
    def codes(self) -> np.ndarray:
        return bin_inputs(self.obs)

    @cached_property
    def categories(self) -> dict[int, Category]:
        places = [index for index, own in enumerate(self.whole) if own and own.is_category]
        return {index: Category.of(self.obs, index) for index in places}

    @cached_property
    def numeric(self) -> np.ndarray:
        """The observations for fitting a sum. Categories are made constant, so that none gets a weight."""
        if not self.categories:
            return self.obs
        obs = self.obs.copy()
        obs[:, list(self.categories)] = 0
        return obs

    def best_leaf(self, rows: np.ndarray) -> Hashable:
        return self.goal.best_leaf(self.numeric, rows)

    def separating_sum(self, rows: np.ndarray, preference: np.ndarray) -> Sum | None:
        return separating_sum(self.numeric, rows, preference, self.goal.max_terms)

    def _search(self, stats: Statistics) -> SetSearch:
        return SetSearch(AxisSearch(self.obs, self.codes, stats), self.categories)

    @cached_property
    def scratch(self) -> np.ndarray:
        """Room for a number for each sample."""
        return np.empty(len(self.obs))

    def finder(self, criterion: str) -> Finder:
        """How growth finds its splits."""
        axis = self._search(stats := self.goal.statistics(criterion, self.min_leaf))
        if isinstance(self.goal, Targets) and self.goal.linear:
            improve = self._for_linear_leaves
        elif self.splits == "linear":
            improve = partial(self._oblique, stats=stats)
        else:
            return axis.candidates
        return lambda parts, parent: list(map(improve, axis.candidates(parts, parent)))

    def _oblique(self, candidate: Candidate, stats: Statistics) -> Candidate:
        """Make a split oblique, by turns: find each sample's better side, then a sum that parts them so."""
        rows, gain = candidate.rows, candidate.gain
        if gain == -np.inf or self.goal.settled(rows):
            return candidate
        split = candidate.split()
        for _ in range(_TURNS):
            left, right = (stats.slope(column_sums(stats.table, s)) for s in split.divide(self.obs, rows))
            term = self.separating_sum(rows, stats.table[rows] @ (right - left).astype(np.float32))
            found = term and cut_along(term, self.obs, stats, rows)
            if not found or found[0] <= _WORTH_A_TURN * gain:
                break
            gain, split = found
        return Candidate(rows, gain, lambda: split, candidate.histograms)

    def _for_linear_leaves(self, candidate: Candidate) -> Candidate:
        """From the best of a few guesses, fit the two leaves and the split between them by turns."""
        goal, obs, rows = self.goal, self.obs, candidate.rows
        assert isinstance(goal, Targets)
        if candidate.gain == -np.inf or goal.settled(rows):
            return candidate

        def tried(split: Split) -> tuple[float, Split, np.ndarray]:
            """The loss with the best leaves on either side, and what each row then saves by going left."""
            sides = split.divide(obs, rows)
            left, right = (goal.losses(self.best_leaf(side), obs, rows) for side in sides)
            loss = np.where(term_values(split.term, obs, rows) <= split.threshold, left, right).sum()
            return loss if min(map(len, sides)) >= self.min_leaf else np.inf, split, right - left

        guesses = linear_leaves.promising_splits(
            self.numeric, rows, goal.actions[rows], goal.stakes[rows], count=2
        )
        loss, split, saving = min(map(tried, dict.fromkeys([candidate.split(), *guesses])), key=itemgetter(0))
        for _ in range(_TURNS):
            better = self.better_split(split, rows, saving)
            if not better or (trial := tried(better[0]))[0] * _WORTH_A_TURN >= loss:
                break
            loss, split, saving = trial
        gain = goal.losses(self.best_leaf(rows), obs, rows).sum() - loss
        return Candidate(rows, gain if gain > 0 else -np.inf, lambda: split, candidate.histograms)

    @cached_property
    def _sides(self) -> Statistics:
        """Scratch: what each sample loses by going left, and by going right."""
        return Statistics.blank(len(self.obs), (2,), MINIMUM, self.min_leaf)

    def better_split(self, split: Split, rows: np.ndarray, saving: np.ndarray) -> tuple[Split, bool] | None:
        """A split that serves these rows better, if one is found, and whether its sides must be swapped.

        `saving` is what each row saves by going left rather than right.
        """
        rows, saving = rows.compress(saving != 0), saving.compress(saving != 0)
        if len(rows) < 2:
            return None
        stats, saving = self._sides, saving / np.abs(saving).max()  # so that it fits float32
        stats.table[rows, 0], stats.table[rows, 1] = (-saving).clip(min=0), saving.clip(min=0)
        candidate = self._search(stats).candidates([rows])[0]
        options = [split, candidate.split()] if candidate.gain > 0 else [split]
        term = self.separating_sum(rows, saving) if self.splits == "linear" else None
        for line in dict.fromkeys((term, split.term)):
            if (
                isinstance(line, Sum)
                and not condition_of(line)
                and (found := cut_along(line, self.obs, stats, rows))
            ):
                options.append(found[1])

        def regret(choice: tuple[Split, bool]) -> float:
            option, swapped = choice
            goes_left = (term_values(option.term, self.obs, rows) <= option.threshold) != swapped
            return charged(np.abs(saving).compress(goes_left != (saving > 0)).sum(), option.term)

        best = min(((option, swapped) for option in options for swapped in (False, True)), key=regret)
        return None if best == (split, False) else best

"""Searching a cube whose tests compare ensembles' scores."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from dpic.base import floats
from dpic.base.spans import ANYTHING, Span
from dpic.expressions import expression as ex
from dpic.policy.bodies import Ensemble
from dpic.policy.boxes import Box
from dpic_verify.ensembles import kernel
from dpic_verify.logic.cubes import Cube, meet
from dpic_verify.logic.formulas import actions_read
from dpic_verify.subject import Clock, Point, Score, Subject, Undecided

_SPLITS_BETWEEN_PAUSES = 30_000_000
_NUMBERS_KEPT = 4_000_000

Contest = tuple[ex.Value, ex.Value, bool]
"""The side that must win, the other, and whether a tie loses. A side is a number, a score or their sum."""


class _Part(NamedTuple):
    score: Any  # for each node
    base: float
    divisor: float
    is_float32: bool


class Ensembles:
    """The trees of a subject's ensembles, end to end."""

    def __init__(self, subject: Subject, clock: Clock) -> None:
        self.subject, self.clock = subject, clock
        bodies = dict.fromkeys(p.body for p in subject.policies if isinstance(p.body, Ensemble))
        self.members = [(body, member) for body in bodies for member in body.members]
        trees = [member.tree for _, member in self.members]
        n_splits, n_leaves = np.array([(tree.n_splits, tree.n_leaves) for tree in trees]).T
        first_split = n_splits.cumsum() - n_splits
        self.first_leaf = n_splits.sum() + n_leaves.cumsum() - n_leaves
        self.n_nodes = int(n_splits.sum() + n_leaves.sum())
        self.roots = np.where(n_splits > 0, first_split, self.first_leaf)

        splits = np.zeros(n_splits.sum(), kernel.SPLIT)
        columns = ("term", "threshold", "nan_left", "left", "right")
        term, threshold, nan_left, *children = (
            np.concatenate([getattr(t, c) for t in trees]) for c in columns
        )
        is_whole = np.isin(term, list(subject.whole))  # then every box that is found has whole ends
        threshold = np.where(is_whole, np.floor(threshold), threshold)
        above = floats.above(threshold, subject.precision)
        splits["input"], splits["threshold"], splits["nan_left"] = term, threshold, nan_left
        splits["above"] = np.where(is_whole, np.ceil(above), above)
        for side, child in enumerate(children):
            starts = np.where(child >= 0, first_split.repeat(n_splits), self.first_leaf.repeat(n_splits))
            splits["child"][:, side] = starts + np.where(child >= 0, child, ~child)
        order = np.lexsort((threshold, term))
        is_new = np.ones(len(order), dtype=bool)
        is_new[1:] = (np.diff(term[order]) != 0) | (threshold[order][1:] != threshold[order][:-1])
        splits["cut"][order] = is_new.cumsum() - 1
        self.cut_input, self.cut = term[order][is_new], threshold[order][is_new]
        self.forest = kernel.Forest(splits, len(self.cut))
        self._part = cache(self._new_part)
        self._goal = lru_cache(1 + _NUMBERS_KEPT // (self.n_nodes * len(subject.slots)))(self._new_goal)
        self._search(*self._goal(((ex.Number(0), ex.Number(1), True),)), {})  # compiles or loads the kernel

    def find(self, cube: Cube, find_rest: Callable[[Cube], Point | None]) -> Point | None:
        """A point of the cube. `find_rest` gives one of a cube with no scores in it.

        The kernel knows neither the other tests nor a box's gaps. While they reject what it finds, the box
        is halved along their inputs, down to single cells between thresholds.
        """
        rest = {atom: truth for atom, truth in cube.tests.items() if not actions_read(atom)}
        contests = [_contest(atom, truth) for atom, truth in cube.tests.items() if atom not in rest]
        if not contests:
            return find_rest(cube)
        if rest and not _may_have_point(find_rest, Cube(cube.box, rest)):
            return None
        goal, roots = self._goal(tuple(contests))
        unseen = {index for atom in rest for index in ex.inputs_read(atom)}
        unseen |= {index for index, span in cube.box.items() if span.gaps}
        pending, doubt = [cube.box], None
        while pending:
            if (box := self.subject.allowed(pending.pop())) is None or not Cube(box, rest).may_hold():
                continue
            if (found := self._search(goal, roots, box)) is None:
                continue
            try:
                if (both := meet(box, found)) is not None and (point := find_rest(Cube(both, rest))):
                    return point
            except Undecided as error:
                doubt = error
            pending += self._halves(box, sorted(unseen & found.keys()))
        if doubt:
            raise doubt
        return None

    def _new_part(self, part: ex.Value) -> _Part:
        score = np.zeros(self.n_nodes)
        if isinstance(part, ex.Number):
            return _Part(score, part.value, 1.0, False)
        assert isinstance(part, Score)
        policy, column = self.subject.slots[part.index]
        assert isinstance(policy.body, Ensemble)
        for (body, member), first in zip(self.members, self.first_leaf.tolist(), strict=True):
            if body is policy.body and 0 <= column - member.column < member.score.shape[1]:
                score[first : first + len(member.score)] = member.score[:, column - member.column]
        body = policy.body
        return _Part(score, body.base[column], body.divisor[column], body.precision == "float32")

    def _new_goal(self, contests: Sequence[Contest]) -> tuple[kernel.Contests, Any]:
        """The contests as arrays, and the roots of the trees that have a say in them."""
        sides = [ex.children(side) or (side,) for contest in contests for side in contest[:2]]
        width = max(map(len, sides))
        parts = [
            self._part(part) for side in sides for part in (*side, *[ex.Number(0)] * (width - len(side)))
        ]
        score, base, divisor, is_float32 = (
            np.array(each).reshape(len(contests), 2, width, *np.shape(each[0]))
            for each in zip(*parts, strict=True)
        )
        largest = np.maximum.reduceat(np.abs(score), self.first_leaf, axis=3)
        # A sum of n numbers errs by at most n units of the sum of their sizes; so may the kernel's own sums.
        units = 4 * (len(self.members) + 4 * width) * np.where(is_float32, 2.0**-24, 2.0**-53)
        error = (units * (largest.sum(axis=3) + np.abs(base)) / divisor + 2.0**-148).sum(axis=(1, 2))
        gain, start = (score / divisor[..., None]).sum(axis=2), (base / divisor).sum(axis=2)
        best, lead = np.ascontiguousarray((gain[:, 0] - gain[:, 1]).T), start[:, 0] - start[:, 1] + error
        strict = np.array([contest[2] for contest in contests])
        goal = kernel.Contests(best, lead, error, strict, score, base, divisor, is_float32)
        return goal, self.roots[largest.any(axis=(0, 1, 2))]

    def _search(self, goal: kernel.Contests, roots: Any, box: Box) -> Box | None:
        """A part of the box's hull, throughout which the contests are won. It names the inputs it narrows."""
        spans = [box.get(index, ANYTHING)[:3] for index in range(self.subject.n_inputs)]
        rows = (*map(np.array, zip(*spans, strict=True)), roots.astype(np.uint32))
        stack, size, status = kernel.Stack(*(np.tile(row, (64, 1)) for row in rows)), 1, kernel.PAUSED
        visits = 16 + _SPLITS_BETWEEN_PAUSES // (self.n_nodes * len(goal.lead))
        while status == kernel.PAUSED:
            self.clock.left()
            if size == len(stack.low):
                stack = kernel.Stack(*(np.tile(array, (2, 1)) for array in stack))
            status, size = kernel.search(self.forest, goal, stack, size, visits)
        if status == kernel.EXHAUSTED:
            return None
        found = zip(*(array[size - 1].tolist() for array in stack[:3]), strict=True)
        return {index: Span(*span) for index, span in enumerate(found) if span != spans[index]}

    def _halves(self, box: Box, inputs: Sequence[int]) -> list[Box]:
        """The box cut in two along whichever of some inputs has most thresholds in it; nothing if none."""
        if not inputs:
            return []
        spans: Mapping[int, Span] = {index: box.get(index, ANYTHING) for index in inputs}
        inside = {
            index: self.cut[(self.cut_input == index) & (span.low <= self.cut) & (self.cut < span.high)]
            for index, span in spans.items()
        }
        index = max(inputs, key=lambda each: len(inside[each]))
        cuts = inside[index].tolist() or [np.inf]  # with no threshold inside, the trees still tell NaN apart
        half = Span(-np.inf, cuts[len(cuts) // 2], False)
        return [
            {**box, index: spans[index] & side} for side in (half.complement(self.subject.precision), half)
        ]


def _contest(atom: Any, truth: bool) -> Contest:
    """The contest that makes a comparison of scores, which is always `<`, come out as `truth`."""
    return (atom.right, atom.left, True) if truth else (atom.left, atom.right, False)


def _may_have_point(find: Callable[[Cube], Point | None], cube: Cube) -> bool:
    try:
        return find(cube) is not None
    except Undecided:
        return True

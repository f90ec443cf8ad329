"""Searching a policy for an input on which a condition on its inputs and action holds."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dpic.expressions import expression as ex
from dpic.policy import evaluate
from dpic.policy.bodies import Ensemble
from dpic.policy.boxes import Box, Region
from dpic.policy.policy import Policy
from dpic_verify.logic.cubes import box_and_rest, meet
from dpic_verify.logic.formulas import YES, Formula, Within, actions_read, every, lowered, some
from dpic_verify.step.choices import Case, Choices, EnsembleChoices, TooComplex, TreeChoices
from dpic_verify.step.leaves import Rows, Table, bounds_decide, turns_of
from dpic_verify.step.outputs import OutputChoices
from dpic_verify.step.solver import Solver
from dpic_verify.subject import Clock, Point, Subject, Undecided

_SEARCHES_TO_COUNT = 128  # what a prover spends, over all its conditions, on leaves after the first


@dataclass(frozen=True)
class Finding:
    """`leaves` is how many leaves meet the condition, or at least do, if they were counted."""

    point: Point
    leaves: int | None = None
    all_counted: bool = False


class Prover:
    """Searches the inputs that `assume` allows, by giving Z3 the whole policy and the condition."""

    def __init__(self, policy: Policy, assume: ex.Condition, clock: Clock) -> None:
        self.policy, self.assume, self.clock = policy, assume, clock
        self.subject = Subject(policy)
        precision, whole = self.subject.precision, self.subject.whole.items()
        ranges = (Within(index, span, span.complement(precision)) for index, span in whole)
        self.assumed = every([lowered(assume, precision), *ranges])
        self.assumed_box, self.assumed_rest = box_and_rest(self.assumed)

    def search(
        self, condition: ex.Condition, box: Box, *, count: bool = False, near: Sequence[float] | None = None
    ) -> Finding | None:
        """An input of the box that meets the condition, or None if there is none. May raise `Undecided`.

        With `near`, a point close to it is preferred, and Z3's floating-point theory is not tried.
        """
        from dpic_verify.smt.search import search

        def check(point: Point) -> bool:
            return all(point[index] in span for index, span in box.items()) and self.replays(condition, point)

        if (both := meet(self.assumed_box, box)) is None:
            return None
        goal = ex.AllOf((self.assume, condition))
        point = search(self.subject, goal, both, self.clock, check, thorough=near is None)
        return Finding(point) if point else None

    def find(self, condition: ex.Condition, *, count: bool = False) -> Finding | None:
        """As `search` over all inputs; but the point has been replayed, and is finite if that is easy."""
        self.clock.left()
        found = self.search(condition, {}, count=count)
        if found and not all(map(math.isfinite, found.point)):
            with self.clock.briefly():
                found = replace(found, point=(self.search(condition, self.subject.finite_box) or found).point)
        if found and not self.replays(condition, found.point):
            raise Undecided(f"the input {found.point} does not replay, which is a fault in dpic")
        return found

    def replays(self, condition: ex.Condition, point: Point) -> bool:
        """Whether the reference evaluator finds `assume` and the condition true at the point."""
        both = ex.AllOf((self.assume, condition))
        return self.subject.allows(point) and ex.holds(both, point, evaluate.decide(self.policy, point))


def choices_for(solver: Solver, assume: Formula, which: int = 0) -> Choices:
    """The kind of `Choices` that suits one of the solver's policies."""
    policy = solver.subject.policies[which]
    discrete = EnsembleChoices if isinstance(policy.body, Ensemble) else TreeChoices
    return (OutputChoices if policy.outputs else discrete)(solver, assume, which)


class BoxProver(Prover):
    """Rules out leaves by their boxes, all at once, and searches those that remain one by one."""

    def __init__(self, policy: Policy, assume: ex.Condition, clock: Clock) -> None:
        super().__init__(policy, assume, clock)
        self.solver = Solver(self.subject, clock)
        self.choices = choices_for(self.solver, self.assumed)
        self._spare_searches = _SEARCHES_TO_COUNT

    def search(
        self, condition: ex.Condition, box: Box, *, count: bool = False, near: Sequence[float] | None = None
    ) -> Finding | None:
        if (both := meet(self.assumed_box, box)) is None:
            return None
        try:
            if not actions_read(condition):
                return self._search_all([Case(None, lowered(condition, self.subject.precision))], both, near)
            if isinstance(self.policy.body, Ensemble):
                return self._search_all(self.choices.cases(condition), both, near)
            return self._search_leaves(self.candidates(condition, box), count, near)
        except TooComplex:
            return super().search(condition, box, near=near)

    def _search_all(self, cases: Iterable[Case], box: Box, near: Sequence[float] | None) -> Finding | None:
        formula = every([self.assumed_rest, some(case.formula for case in cases)])
        point = self.solver.find(formula, box, near, thorough=near is None)
        return Finding(point) if point else None

    @cached_property
    def _table(self) -> Table | None:
        with suppress(TooComplex):
            return Table(self.policy.trees[0], self.subject.precision)
        return None

    @property
    def table(self) -> Table:
        if self._table is None:
            raise TooComplex
        return self._table

    @cached_property
    def _assumed_rows(self) -> Rows:
        """The regions that meet the assumed box, the most visited first."""
        return self.table.meeting(self.assumed_box, np.argsort(-self.table.share, kind="stable"))

    def candidates(self, condition: ex.Condition, limits: Box) -> Iterator[tuple[Rows, Formula, Box]]:
        """Regions in which the condition may hold, with what it comes to there: a formula within a box."""
        for leaves, formula in self.choices.cases(condition):
            own_box, rest = box_and_rest(formula)
            rest = every([rest, self.assumed_rest])
            narrowing = meet(own_box, limits)
            box = None if narrowing is None else meet(self.assumed_box, narrowing)
            if narrowing is None or box is None or (rest is not YES and self.solver.refutes(rest, box)):
                continue
            table, chosen = self.table, np.zeros(self.policy.n_leaves, dtype=bool)
            chosen[leaves] = True
            rows = self._assumed_rows[chosen[table.leaf[self._assumed_rows]]]
            rows = table.meeting({index: box[index] for index in narrowing}, rows)
            yield rows if rest is YES else rows[table.may_hold(rest, box, rows)], rest, box

    def _search_leaves(
        self, candidates: Iterable[tuple[Rows, Formula, Box]], count: bool, near: Sequence[float] | None
    ) -> Finding | None:
        first, met, doubtful = None, [], []
        for rows, formula, box in candidates:
            if not first:
                self.clock.left()
            subtrees: dict[int, bool] = {}
            for row in map(int, rows):
                if subtrees and any(subtrees.get(id(path)) for path in self.table.above(row)):
                    continue
                if first and self.table.is_plain and not self.subject.whole and bounds_decide(formula, box):
                    met.append(rows)
                    break
                if first and not self._spare_searches:
                    return Finding(first, self._count(met))
                self._spare_searches -= bool(first)
                hard_searches = self.solver.hard_searches
                try:
                    point = self._search_region(self.table.region(row), formula, box, near, thorough=False)
                except Undecided:
                    doubtful.append((row, formula, box))
                    if first:
                        return Finding(first, self._count(met))
                    continue
                if not point and self.solver.hard_searches > hard_searches:
                    self._rule_out_subtree(row, formula, box, subtrees)
                if point and not count:
                    return Finding(point)
                if point:
                    first = first or point
                    met.append(np.array([row]))
        if first:
            return Finding(first, self._count(met), not doubtful)
        for row, formula, box in doubtful:  # only now, so that a hard leaf hides no easy one
            if point := self._search_region(
                self.table.region(row), formula, box, near, thorough=near is None
            ):
                return Finding(point, 1, len(doubtful) == 1)
        return None

    def _rule_out_subtree(self, row: int, formula: Formula, box: Box, subtrees: dict[int, bool]) -> None:
        """What was hard to rule out at a leaf may be ruled out below some split. Each is tried once."""
        for path in self.table.above(row):
            if id(path) not in subtrees:
                subtrees[id(path)] = False
                with suppress(Undecided):
                    region = self.table.region(row, path)
                    subtrees[id(path)] = not self._search_region(region, formula, box, None, thorough=False)
                if subtrees[id(path)]:
                    return

    def _count(self, met: Sequence[Rows]) -> int:
        return int(np.count_nonzero(np.bincount(self.table.leaf[np.concatenate(met)])))

    def _search_region(
        self, region: Region, formula: Formula, box: Box, near: Sequence[float] | None, thorough: bool
    ) -> Point | None:
        if (both := meet(box, region.box)) is None:
            return None
        turns = turns_of(region, self.policy.trees[0], self.subject.precision)
        return self.solver.find(every([formula, turns]), both, near, thorough=thorough)


ENGINES: dict[str, type[Prover]] = {"boxes": BoxProver, "z3": Prover}

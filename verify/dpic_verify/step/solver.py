"""Finding an input on which a formula holds: by boxes where they suffice, else by Z3."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING

from dpic.expressions import expression as ex
from dpic.policy.bodies import Ensemble
from dpic.policy.boxes import Box
from dpic_verify.logic.cubes import Cube, box_and_rest, cubes, meet
from dpic_verify.logic.formulas import Every, Formula, Test, Within, actions_read, every, literals
from dpic_verify.logic.points import guess
from dpic_verify.subject import Clock, Point, Score, Subject, Undecided

if TYPE_CHECKING:
    from dpic_verify.ensembles.search import Ensembles

_STEPS_BEFORE_Z3 = 300


class Solver:
    def __init__(self, subject: Subject, clock: Clock) -> None:
        self.subject, self.clock = subject, clock

    def refutes(self, formula: Formula, box: Box) -> bool:
        """Whether a few steps show that the formula holds nowhere in the box."""
        steps = list(islice(cubes(formula, box), _STEPS_BEFORE_Z3))
        return len(steps) < _STEPS_BEFORE_Z3 and not any(steps)

    def find(
        self, formula: Formula, box: Box, near: Sequence[float] | None = None, *, thorough: bool = True
    ) -> Point | None:
        """A point of the box where the formula holds, or None if there is none. May raise `Undecided`.

        Unless `thorough`, what only Z3's slow floating-point theory could settle is left undecided.
        """
        read = {type(node) for t in literals(formula) if isinstance(t, Test) for node in actions_read(t.atom)}
        if read == {Score} and self._splits_on_inputs:
            return self._find_by_scores(formula, box, near, thorough)
        for step, cube in enumerate(cubes(formula, box)):
            self.clock.left()
            if cube and (point := guess(cube, self.subject, near)):
                return point
            if cube or step == _STEPS_BEFORE_Z3:
                return self._ask_z3(formula, box, thorough)
        return None

    def excludes(self, formula: Formula) -> bool:
        """Whether the formula is shown to hold nowhere, without Z3's floating-point theory."""
        with suppress(Undecided):
            return self.find(formula, {}, thorough=False) is None
        return False

    def find_finite(self, formula: Formula, box: Box, *, thorough: bool = True) -> Point | None:
        """As `find`, with a finite point if there is one."""
        point = self.find(formula, box, thorough=thorough)
        if point and not all(map(math.isfinite, point)) and (both := meet(box, self.subject.finite_box)):
            with suppress(Undecided):
                return self.find(formula, both, thorough=thorough) or point
        return point

    def _find_by_scores(
        self, formula: Formula, box: Box, near: Sequence[float] | None, thorough: bool
    ) -> Point | None:
        def find_rest(cube: Cube) -> Point | None:
            tests = every(Test(*test) for test in cube.tests.items())
            return self.find(tests, cube.box, near, thorough=thorough)

        doubt = None
        for cube in cubes(formula, box):
            self.clock.left()
            try:
                if cube and (point := self._ensembles.find(cube, find_rest)):
                    return point
            except Undecided as error:
                doubt = error
        if doubt:
            raise doubt
        return None

    @cached_property
    def _splits_on_inputs(self) -> bool:
        """Whether the branch and bound can take the ensembles."""
        ensembles = (policy for policy in self.subject.policies if isinstance(policy.body, Ensemble))
        return not any(tree.sums for policy in ensembles for tree in policy.trees)

    @cached_property
    def _ensembles(self) -> Ensembles:
        with self.clock.paused():  # or a verdict would depend on whether the kernel was compiled before
            from dpic_verify.ensembles.search import Ensembles

            return Ensembles(self.subject, self.clock)

    def _ask_z3(self, formula: Formula, box: Box, thorough: bool) -> Point | None:
        from dpic_verify.smt.search import search

        def check(point: Point) -> bool:
            inside = all(point[index] in span for index, span in box.items())
            return inside and _holds(formula, point, self.subject.outcome(point))

        needed, rest = box_and_rest(formula)  # the narrower the box, the smaller the rounding errors
        both = meet(box, needed)
        return None if both is None else search(self.subject, rest, both, self.clock, check, thorough)


def _holds(formula: Formula, point: Point, outcome: Sequence[float]) -> bool:
    match formula:
        case Within(index, span):
            return point[index] in span
        case Test(atom, truth):
            return ex.holds(atom, point, outcome) == truth
    combine = all if isinstance(formula, Every) else any
    return combine(_holds(part, point, outcome) for part in formula.parts)

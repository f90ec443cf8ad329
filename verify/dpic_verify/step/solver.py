"""Finding an input on which a formula holds: by boxes where they suffice, else by Z3."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice, starmap
from typing import TYPE_CHECKING

from dpic.expressions import expression as ex
from dpic.policy.bodies import Ensemble
from dpic.policy.boxes import Box
from dpic_verify.logic.cubes import Cube, box_and_rest, cubes, meet
from dpic_verify.logic.formulas import Formula, Test, actions_read, every, holds, literals
from dpic_verify.logic.intervals import Atom, Crossed
from dpic_verify.logic.paving import Paving
from dpic_verify.logic.points import guess
from dpic_verify.subject import AtLeaf, Clock, Point, Score, Subject, Undecided

if TYPE_CHECKING:
    from dpic_verify.ensembles.search import Ensembles

_STEPS_BEFORE_Z3 = 300
_MOST_PAVINGS = 8  # with more cubes, one search of the whole formula is quicker
_BOXES = 5_000, 100_000, 3_000_000  # before Z3; after it; and before its floating-point theory


class Solver:
    def __init__(self, subject: Subject, clock: Clock) -> None:
        self.subject, self.clock = subject, clock
        self.hard_searches = 0  # those so far that needed more than cubes and a guess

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
        if (allowed := self.subject.allowed(box)) is None:
            return None
        atoms = [part.atom for part in literals(formula) if isinstance(part, Test)]
        read = {type(node) for atom in atoms for node in actions_read(atom)}
        if read == {Score} and self._splits_on_inputs:
            return self._find_by_scores(formula, allowed, near, thorough)
        for step, cube in enumerate(self._cubes(formula, allowed)):
            if cube and (point := guess(cube, self.subject, near)):
                return point
            if cube or step == _STEPS_BEFORE_Z3:
                self.hard_searches += 1
                if read <= {AtLeaf} and any(map(self._is_curved, atoms)):
                    return self._find_curved(formula, allowed, near, thorough)
                return self._ask_z3(formula, allowed, thorough)
        return None

    def _cubes(self, formula: Formula, box: Box) -> Iterator[Cube | None]:
        """As `cubes`, with only the values that whole inputs can take."""
        for cube in cubes(formula, box):
            self.clock.left()
            allowed = self.subject.allowed(cube.box) if cube else None
            yield None if cube is None or allowed is None else Cube(allowed, cube.tests)

    def _is_curved(self, atom: Atom) -> bool:
        nodes = (node for expression in self.subject.behind(atom) for node in ex.walk(expression))
        return any(isinstance(node, ex.Product | ex.Ratio | ex.Power | ex.Sqrt | Crossed) for node in nodes)

    def _find_curved(
        self, formula: Formula, box: Box, near: Sequence[float] | None, thorough: bool
    ) -> Point | None:
        """Branch and bound settles what has a margin, and Z3 what is tight. They take turns, ever longer."""
        steps = list(islice(self._cubes(formula, box), _STEPS_BEFORE_Z3))
        parts = [(every(starmap(Test, cube.tests.items())), cube.box) for cube in steps if cube]
        if len(steps) == _STEPS_BEFORE_Z3 or len(parts) > _MOST_PAVINGS:
            needed, rest = box_and_rest(formula)
            both = meet(box, needed)
            narrow = None if both is None else self.subject.allowed(both)
            parts = [] if narrow is None else [(rest, narrow)]
        pavings = [Paving(self.subject, *part, near) for part in parts]

        def pave(budget: int) -> Point | None:
            for paving in list(pavings):
                with suppress(Undecided):
                    if point := paving.run(budget, self.clock):
                        return point
                    pavings.remove(paving)
            if pavings:
                raise Undecided("bounds do not settle it")
            return None

        with suppress(Undecided):
            return pave(_BOXES[0])
        with self.clock.briefly():
            return self._ask_z3(formula, box, False)
        if not thorough:
            return pave(_BOXES[1])
        with suppress(Undecided):
            return pave(_BOXES[2])
        return self._ask_z3(formula, box, True)

    def excludes(self, formula: Formula) -> bool:
        """Whether the formula is shown to hold nowhere, without Z3's floating-point theory."""
        with suppress(Undecided):
            return self.find(formula, {}, thorough=False) is None
        return False

    def find_finite(self, formula: Formula, box: Box, *, thorough: bool = True) -> Point | None:
        """As `find`, with a finite point if one is soon found."""
        point = self.find(formula, box, thorough=thorough)
        if point and not all(map(math.isfinite, point)) and (both := meet(box, self.subject.finite_box)):
            with self.clock.briefly():
                return self.find(formula, both, thorough=thorough) or point
        return point

    def _find_by_scores(
        self, formula: Formula, box: Box, near: Sequence[float] | None, thorough: bool
    ) -> Point | None:
        def find_rest(cube: Cube) -> Point | None:
            tests = every(Test(*test) for test in cube.tests.items())
            return self.find(tests, cube.box, near, thorough=thorough)

        doubt = None
        for cube in self._cubes(formula, box):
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
            return inside and holds(formula, point, self.subject.outcome(point))

        needed, rest = box_and_rest(formula)  # the narrower the box, the smaller the rounding errors
        both = meet(box, needed)
        return None if both is None else search(self.subject, rest, both, self.clock, check, thorough)

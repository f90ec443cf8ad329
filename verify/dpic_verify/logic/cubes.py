"""A formula as a union of cubes: boxes in which it holds wherever some tests come out as wanted.

The search is DPLL (Davis, Logemann and Loveland, 1962): propagate what the formula needs, then branch.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import starmap
from typing import NamedTuple

from dpic.base.spans import ANYTHING, Span
from dpic.expressions import expression as ex
from dpic.policy.boxes import Box
from dpic_verify.logic.formulas import (
    NO,
    YES,
    Formula,
    Some,
    Test,
    Within,
    as_span,
    conjuncts,
    every,
    negation,
    replaced,
    some,
)
from dpic_verify.logic.intervals import Atom, Bounds, outcomes
from dpic_verify.subject import AtLeaf


class Cube(NamedTuple):
    box: Box
    tests: Mapping[Atom, bool]

    def may_hold(self) -> bool:
        """False only if no input in the box passes the tests."""
        spans: dict[object, Span] = {}
        for term, span in starmap(as_span, self.tests.items()) if len(self.tests) > 1 else ():
            spans[term] = spans.get(term, ANYTHING) & span
        if not all(spans.values()):
            return False
        lookup = partial(bounds_in, self.box)
        return all(outcomes(atom, lookup)[not truth] for atom, truth in self.tests.items())


def bounds_in(box: Mapping[int, Bounds], variable: ex.Input | ex.Action) -> Bounds:
    if isinstance(variable, ex.Input):
        return box.get(variable.index, ANYTHING)
    if isinstance(variable, AtLeaf):
        return variable.low, variable.high, False
    return -math.inf, math.inf, False


def cubes(formula: Formula, box: Box) -> Iterator[Cube | None]:
    """Cubes that cover all of the box where the formula holds. Each other step gives None, to be counted."""
    pending = [(formula, Cube(box, {}))]
    while pending:
        formula, cube = _propagated(*pending.pop())
        yield cube if formula is YES else None
        if choices := [part for part in conjuncts(formula) if isinstance(part, Some) and part.parts]:
            # The widest first: a rule's `any` is then tried case by case against a guard that denies it.
            widest = max(choices, key=lambda choice: len(choice.parts))
            others, (first, *rest) = [choice for choice in choices if choice is not widest], widest.parts
            not_first = negation(first) if isinstance(first, Within | Test) else YES
            pending += (every([not_first, some(rest), *others]), cube), (every([first, *others]), cube)


def _propagated(formula: Formula, cube: Cube) -> tuple[Formula, Cube]:
    """Move all that the formula needs outright into the cube, until only choices are left."""
    box, tests = dict(cube.box), dict(cube.tests)
    cube = Cube(box, tests)
    while True:
        choices = []
        for part in conjuncts(formula):
            if isinstance(part, Within):
                box[part.index] = box[part.index] & part.span if part.index in box else part.span
                if not box[part.index]:
                    return NO, cube
            elif not isinstance(part, Test):
                choices.append(part)
            elif tests.setdefault(part.atom, part.truth) != part.truth:
                return NO, cube
        formula = every(replaced(choice, partial(_settled, cube)) for choice in choices)
        if not any(isinstance(part, Within | Test) for part in conjuncts(formula)):
            return formula if formula is NO or cube.may_hold() else NO, cube


def _settled(cube: Cube, literal: Within | Test) -> Formula:
    """`YES` or `NO` if the cube decides a set or a test."""
    if isinstance(literal, Within):
        span = cube.box.get(literal.index)
        if span is None:
            return literal
        return NO if not span & literal.span else YES if not span & literal.outside else literal
    if literal.atom in cube.tests:
        return YES if cube.tests[literal.atom] == literal.truth else NO
    possible = outcomes(literal.atom, partial(bounds_in, cube.box))
    return NO if not possible[not literal.truth] else YES if not possible[literal.truth] else literal


def box_and_rest(formula: Formula) -> tuple[Box, Formula]:
    """The box that a formula needs outright, and what else it needs."""
    parts = conjuncts(formula)
    box = {part.index: part.span for part in parts if isinstance(part, Within)}
    return box, every(part for part in parts if not isinstance(part, Within))


def meet(first: Box, second: Box) -> Box | None:
    """What two boxes share, if anything."""
    box = {**first, **second}
    for index in first.keys() & second.keys():
        box[index] = first[index] & second[index]
        if not box[index]:
            return None
    return box

"""Taking a formula apart into cubes: boxes in which it holds wherever some tests come out as wanted."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from dpic.policy import expression as ex
from dpic.policy.boxes import Box
from dpic.policy.floats import narrowed
from dpic.policy.spans import ANYTHING, Span, finite
from dpic_verify.formulas import (
    NO,
    YES,
    Formula,
    Some,
    Test,
    Within,
    conjuncts,
    every,
    inputs_read,
    negation,
    replaced,
    some,
)
from dpic_verify.intervals import Atom, Bounds, outcomes
from dpic_verify.subject import Point, Subject

_STRIDES = np.array([0, *(sign * 2.0**power for power in (0, -2, 1, 2, -5, 3, 5, 8, 12) for sign in (1, -1))])


class Cube(NamedTuple):
    box: Box
    tests: Mapping[Atom, bool]

    def may_hold(self) -> bool:
        """False only if no input in the box passes the tests."""
        lookup = partial(_bounds, self.box)
        return all(outcomes(atom, lookup)[not truth] for atom, truth in self.tests.items())


def _bounds(box: Box, variable: ex.Input | ex.Action) -> Bounds:
    return (
        box.get(variable.index, ANYTHING) if isinstance(variable, ex.Input) else (-math.inf, math.inf, False)
    )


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
    possible = outcomes(literal.atom, partial(_bounds, cube.box))
    return NO if not possible[not literal.truth] else YES if not possible[literal.truth] else literal


def meet(first: Box, second: Box) -> Box | None:
    """What two boxes share, if anything."""
    box = {**first, **second}
    for index in first.keys() & second.keys():
        box[index] = first[index] & second[index]
        if not box[index]:
            return None
    return box


def point_in(box: Box, subject: Subject, near: Sequence[float] | None = None) -> Point:
    """The point of a box nearest to `near`, or without that a plain one."""
    point = [0.0] * subject.n_inputs if near is None else list(near)
    for index, span in box.items():
        point[index] = _plainest(span, subject) if near is None else span.nearest(near[index])
    return point


def _plainest(span: Span, subject: Subject) -> float:
    """Zero, else a whole number or a short binary fraction near it, else whatever the span has."""
    value = span.nearest(0.0) + 0.0
    if math.isinf(value) and (others := span & finite(subject.precision)):
        value = others.nearest(0.0)
    for parts in (1, 4, 16, 64) if 0 < abs(value) < 2**24 else ():
        rounder = math.copysign(math.ceil(abs(value) * parts) / parts, value)
        if rounder in span:
            return rounder
    return value


def guess(cube: Cube, subject: Subject, near: Sequence[float] | None = None) -> Point | None:
    """A point of the cube, found by fixing one input after another to a value that leaves the tests open."""
    box, point = dict(cube.box), point_in(cube.box, subject, near)
    read = {atom: inputs_read(atom) for atom in cube.tests}
    unfixed = list(dict.fromkeys(index for indices in read.values() for index in indices))
    while not passes(cube, subject, point):
        if not unfixed:
            return None
        index = unfixed.pop()
        values = _trial_values(box.get(index, ANYTHING), point[index], subject)
        nan = np.isnan(values)
        trials = {**box, index: (np.where(nan, np.inf, values), np.where(nan, -np.inf, values), nan)}
        open_ = np.ones(len(values), dtype=bool)
        for atom, truth in cube.tests.items():
            if index in read[atom]:
                open_ &= outcomes(atom, partial(_bounds, trials))[not truth]
        point[index] = float(values[open_.argmax()])
        box[index] = Span.of([(point[index], point[index])], math.isnan(point[index]))
    return point


def _trial_values(span: Span, start: float, subject: Subject) -> np.ndarray:
    """Members of a span, the plainer ones first."""
    limits = finite(subject.precision)
    wanted = [
        *narrowed(start + _STRIDES, subject.precision).tolist(),
        limits.low,
        limits.high,
        -math.inf,
        math.inf,
    ]
    return np.array([*map(span.nearest, wanted), *[math.nan] * span.nan])


def passes(cube: Cube, subject: Subject, point: Point) -> bool:
    """Whether a point of the cube's box passes its tests, by the reference evaluator."""
    reads_action = any(isinstance(node, ex.Action) for atom in cube.tests for node in ex.walk(atom))
    outcome = subject.outcome(point) if reads_action else ()
    return all(ex.holds(atom, point, outcome) == truth for atom, truth in cube.tests.items())

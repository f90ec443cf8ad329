"""Picking a point of a cube without a solver. Each point is checked, and a miss proves nothing.

Linear tests are met by the relaxation method (Motzkin and Schoenberg, 1954).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from dpic.base.floats import narrowed
from dpic.base.spans import ANYTHING, Span, finite
from dpic.expressions import expression as ex
from dpic.policy.boxes import Box
from dpic_verify.logic.cubes import Cube, bounds_in
from dpic_verify.logic.formulas import Test, actions_read, holds
from dpic_verify.logic.intervals import Atom, outcomes
from dpic_verify.subject import AtLeaf, Point, Subject

_STRIDES = np.array([0, *(sign * 2.0**power for power in (0, -2, 1, 2, -5, 3, 5, 8, 12) for sign in (1, -1))])
_PROJECTIONS = 300

Failing = Callable[[Point], Atom | None]
"""The first of a cube's tests that a point fails."""


def point_in(box: Box, subject: Subject, near: Sequence[float] | None = None) -> Point:
    """The point of a box nearest to `near`, or without that a plain one."""
    point = [0.0] * subject.n_inputs if near is None else list(near)
    for index, span in box.items():
        point[index] = _plainest(span, subject) if near is None else span.nearest(near[index])
    return point


def _member(span: Span, index: int, value: float, subject: Subject) -> float:
    """The nearest that the input can take. The ranges of a whole input's span have whole ends."""
    return span.nearest(float(np.round(value))) + 0.0 if index in subject.whole else span.nearest(value)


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
    """A point of the cube, if one is easily found. Its box has been through `Subject.allowed`."""
    reads_action = any(map(actions_read, cube.tests))

    def failing(point: Point) -> Atom | None:
        outcome = subject.outcome(point) if reads_action else ()
        return next((test[0] for test in cube.tests.items() if not holds(Test(*test), point, outcome)), None)

    start = point_in(cube.box, subject, near)
    if failing(start) is None:
        return start
    projected = _projected(cube, subject, start) if len(cube.tests) > 1 else None
    if projected and failing(projected) is None:
        return projected
    return _one_by_one(cube, subject, start, failing)


def _projected(cube: Cube, subject: Subject, start: Point) -> Point | None:
    """Step past the plane of the most violated linear test, again and again."""
    # Each row, times the point and 1, is to be negative.
    planes = np.zeros((len(cube.tests), subject.n_inputs + 1))
    for plane, (atom, truth) in zip(planes, cube.tests.items(), strict=True):
        if isinstance(atom, ex.Compare) and atom.operator != "==":
            sign = 1 if truth else -1
            if not (_add_linear(plane, atom.left, sign) and _add_linear(plane, atom.right, -sign)):
                plane[:] = 0
    read = np.flatnonzero(planes[:, :-1].any(axis=0)).tolist()
    spans = [cube.box.get(index, ANYTHING) for index in read]
    low, high = np.array([span.low for span in spans]), np.array([span.high for span in spans])
    values, lengths = np.array(start)[read], np.linalg.norm(planes[:, read], axis=1)
    if not read or not np.isfinite(values).all():
        return None
    with np.errstate(all="ignore"):
        planes = planes[lengths > 0] / lengths[lengths > 0, None]
        normals, offsets = planes[:, read], planes[:, -1]
        for _ in range(_PROJECTIONS):
            excess = normals @ values + offsets + 1e-5 * (np.abs(values).max() + 1e-3)
            if not excess[worst := excess.argmax()] > 0:
                break
            values = (values - 1.9 * excess[worst] * normals[worst]).clip(low, high)
    point = list(start)
    for index, span, value in zip(read, spans, narrowed(values, subject.precision).tolist(), strict=True):
        point[index] = _member(span, index, value, subject)
    return point if np.isfinite(values).all() else None


def _add_linear(plane: np.ndarray, value: ex.Value, factor: float) -> bool:
    """Add a multiple of a value's weights and constant to a row. Gives whether the value is linear."""
    match value:
        case ex.Input(index):
            plane[index] += factor
        case ex.Number(number) if math.isfinite(number):
            plane[-1] += factor * number
        case AtLeaf(constant=constant, formula=formula):
            return _add_linear(plane, formula or ex.Number(constant), factor)
        case ex.Feature(_, part):
            return _add_linear(plane, part, factor)
        case ex.Quotient(part, divisor):
            return _add_linear(plane, part, factor / divisor)
        case ex.Sum(weights, parts):
            return all(
                _add_linear(plane, part, factor * weight) for weight, part in zip(weights, parts, strict=True)
            )
        case _:
            return False
    return True


def _one_by_one(cube: Cube, subject: Subject, start: Point, failing: Failing) -> Point | None:
    """Fix an input of a failing test to a value that leaves all tests possible, until none fails."""
    box, point, fixed = dict(cube.box), list(start), set[int]()
    read = {atom: ex.inputs_read(atom) for atom in cube.tests}
    while atom := failing(point):
        if not (free := [index for index in read[atom] if index not in fixed]):
            return None
        fixed.add(index := free[-1])
        values = _trial_values(box.get(index, ANYTHING), index, point[index], subject)
        nan = np.isnan(values)
        trials = {**box, index: (np.where(nan, np.inf, values), np.where(nan, -np.inf, values), nan)}
        possible = np.ones(len(values), dtype=bool)
        for test, truth in cube.tests.items():
            if index in read[test]:
                possible &= outcomes(test, partial(bounds_in, trials))[not truth]
        if not possible.any():
            return None
        point[index] = float(values[possible.argmax()])
        box[index] = Span.of([(point[index], point[index])], math.isnan(point[index]))
    return point


def _trial_values(span: Span, index: int, start: float, subject: Subject) -> np.ndarray:
    """Members of a span, the plainer ones first."""
    limits = finite(subject.precision)
    strides = narrowed(start + _STRIDES, subject.precision).tolist()
    wanted = [*strides, limits.low, limits.high, -math.inf, math.inf]
    return np.array([*(_member(span, index, value, subject) for value in wanted), *[math.nan] * span.nan])

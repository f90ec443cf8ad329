"""The image of a polyhedron under a step, case by case, as its support in some directions.

The tape runs on the polyhedron's bounding box. Its faces and each case's tests then become the rows of a
linear program over the affine forms' variables, disturbances included, so nothing is cut into cells.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from dpic.base.deadline import Flag, time_is_up
from dpic.base.kernels import inner, kernel
from dpic.tape.program import Floats, Integers, Program, Tape
from dpic_verify.closed_loop.loops import GIVEN, NEXT
from dpic_verify.closed_loop.sets.affine import CENTRE, ERROR, HIGH, LOW, ROUNDING, SLOPES, UNDERFLOW, size
from dpic_verify.closed_loop.sets.cases import HOLDS, MAX_DEPTH, Scratch, enter, run, scratch_for, split
from dpic_verify.closed_loop.sets.images import Frame, load, outlook, plain_frame
from dpic_verify.closed_loop.sets.simplex import Tableau, maximum, tableau_for

MAX_CASES = 512
BREAKS = -1
_SURPLUS = 1e-9  # more than the rounding that is added to a bound


class Images(NamedTuple):
    """For each case that goes on: a (low, high) box around its next states, and a bound in each direction.

    `causes[case]` is the direction in which the source's extent decided the case's last bound.
    """

    boxes: Floats
    bounds: Floats
    causes: Floats


class Held(NamedTuple):
    """The sets so far, within which a bound need not be tight.

    In `locations`, NaN is a variable that is not fixed, and infinity one that may be either.
    """

    locations: Floats
    bounds: Floats


class Problem(NamedTuple):
    """Scratch. `rows` has room for the faces, the tests and the objective. `state` lists its registers."""

    rows: Floats
    tableau: Tableau
    state: Integers
    signs: Floats


def problem_for(n_faces: int, n_states: int, n_variables: int) -> Problem:
    rows, signs = np.zeros((n_faces + MAX_DEPTH + 1, 1 + n_variables)), np.array([[-1.0, 1.0], [1.0, -1.0]])
    return Problem(rows, tableau_for(len(rows), n_variables), np.arange(n_states), signs)


@kernel
def supports(
    program: Program,
    frame: Frame,
    box: Floats,
    faces: Floats,
    limits: Floats,
    directions: Floats,
    held: Held,
    images: Images,
    work: Scratch,
    problem: Problem,
    stop: Flag,
) -> tuple[int, int]:
    """Step from the variables in `box` whose state has `faces @ state <= limits`. `frame` is the plain one.

    Gives the number of cases and the effort, in runs of the tape and linear programs. The number is BREAKS if
    the claim may break, and then `images.causes[0]` is the direction to blame.
    """
    forms, n_faces, (rows, tableau, state, signs) = work.forms, len(faces), problem
    following, form = program.results[NEXT:], rows[-1]
    for side in range(2):
        for axis in range(box.shape[1]):
            work.boxes[0, side, axis] = box[side, axis]
    work.cases[0, 0], top, n_cases, count, effort = 0, 1, 0, 0, 0
    while top and not stop[0]:
        top, n_cases, effort = top - 1, n_cases + 1, effort + 1
        depth = enter(work, top)
        load(frame, work.boxes[top], forms)
        if not run(program, work, depth, 1) or forms[program.results[GIVEN], HIGH] == 0:
            continue
        for face in range(n_faces):
            _at_most(forms, faces[face], state, limits[face], rows[face])
        for entry in range(depth):
            sides, holds = program.tests[work.trail[entry, 2]], work.trail[entry, 3] == HOLDS
            _at_most(forms, signs[1 if holds else 0], sides, 0.0, rows[n_faces + entry])
        used = rows[: n_faces + depth]
        for axis in range(1, len(form)):  # should the case break the claim, its last test is the one to blame
            form[axis] = -used[-1, axis]
        if maximum(used, form[1:], -math.inf, tableau) == -math.inf:
            continue
        may_break, may_go_on, test = outlook(program, work)
        if test < len(program.tests) and depth < MAX_DEPTH and n_cases < MAX_CASES - MAX_DEPTH:
            top = split(program.tests, test, depth + 1, 1, work, top)
        elif may_break:
            _blame(forms, faces, tableau, images.causes[0])
            return BREAKS, effort
        elif may_go_on:
            for axis in range(len(state)):
                images.boxes[count, 0, axis] = forms[following[axis], LOW]
                images.boxes[count, 1, axis] = forms[following[axis], HIGH]
            known = _place(held.locations, images.boxes[count])
            for place in range(len(directions)):
                bound = math.inf
                if _at_most(forms, directions[place], following, 0.0, form):
                    offset = 2 * _error(forms, directions[place], following) - form[0]
                    enough = held.bounds[known, place] - offset if known >= 0 else -math.inf
                    bound = maximum(used, form[1:], enough - _SURPLUS * (abs(enough) + abs(offset)), tableau)
                    bound += ROUNDING * abs(bound) + offset
                images.bounds[count, place] = math.inf if math.isnan(bound) else bound
            _blame(forms, faces, tableau, images.causes[count])
            count, effort = count + 1, effort + len(directions)
    return count, effort


@inner
def _place(locations: Floats, box: Floats) -> int:
    """The location that fixes just the variables that a box does, or -1."""
    for place in range(len(locations)):
        same = True
        for axis in range(box.shape[1]):
            fixed = locations[place, axis]
            if math.isnan(fixed):
                same &= box[0, axis] < box[1, axis]
            elif math.isfinite(fixed):
                same &= box[0, axis] == box[1, axis] == fixed
        if same:
            return place
    return -1


@inner
def _error(forms: Floats, weights: Floats, registers: Integers) -> float:
    """How far a weighted sum of registers may be from the sum of their forms, as that is computed here."""
    error = UNDERFLOW
    for place in range(len(weights)):
        if weights[place] != 0:
            register = registers[place]
            error += abs(weights[place]) * (forms[register, ERROR] + ROUNDING * size(forms, register))
    return error


@inner
def _at_most(forms: Floats, weights: Floats, registers: Integers, limit: float, row: Floats) -> bool:
    """Write a row that holds wherever a weighted sum of registers is at most `limit`. False if it is void."""
    row[:] = 0.0
    row[0] = limit + ROUNDING * abs(limit) + _error(forms, weights, registers)
    for place in range(len(weights)):
        if weights[place] != 0:
            row[0] -= weights[place] * forms[registers[place], CENTRE]
            for axis in range(1, len(row)):
                row[axis] += weights[place] * forms[registers[place], SLOPES + axis - 1]
    if math.isfinite(row.sum()):
        return True
    row[:] = 0.0
    return False


@inner
def _blame(forms: Floats, faces: Floats, tableau: Tableau, direction: Floats) -> None:
    """The part of the last objective that the source's faces and its box held back, and no test did."""
    for axis in range(len(direction)):
        radius = forms[axis, SLOPES + axis]
        direction[axis] = tableau.shares[axis] / radius if radius else 0.0
        for face in range(len(faces) if radius else 0):
            direction[axis] += tableau.multipliers[face] * faces[face, axis]


def load_supports() -> None:
    """Compile this module's kernel, or read it from the cache."""
    program, rows = Tape(1).program([0] * (NEXT + 1)), np.zeros((2, 1))
    images, scratch = Images(rows[None], rows, rows), (scratch_for(program, 1, 1), problem_for(2, 1, 1))
    supports(
        program,
        plain_frame(1),
        rows,
        rows,
        np.zeros(2),
        rows,
        Held(rows, rows),
        images,
        *scratch,
        time_is_up(),
    )

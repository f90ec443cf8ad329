"""One step of the loop on boxes of states."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dpic_verify.closed_loop.cases import MAX_DEPTH, OPEN, Scratch, run, split
from dpic_verify.closed_loop.cells import Cells, insert
from dpic_verify.closed_loop.compiling import inner, kernel
from dpic_verify.closed_loop.forms import (
    CENTRE,
    ERROR,
    HIGH,
    LOW,
    OVERFLOW,
    ROUNDING,
    SLOPES,
    UNDERFLOW,
    radius_of,
    settle,
    size,
)
from dpic_verify.closed_loop.loops import BROKEN, GIVEN, GOING, NEXT
from dpic_verify.closed_loop.tape import Floats, Integers, Program

FINISHED, PAUSED, FULL, STUCK = range(4)
_MAX_CASES = 512


class Frame(NamedTuple):
    """Coordinates `into @ state`, in exact arithmetic, in which boxes are kept.

    The rows of `back @ into - I` sum, by size, to at most `defect`, which is far below 1. Where `plain[i]`,
    coordinate i is state variable i itself.
    """

    into: Floats
    back: Floats
    defect: float
    plain: NDArray[np.bool_]


@kernel
def advance(
    program: Program,
    frame: Frame,
    sources: Floats,
    disturbances: Floats,
    cells: Cells,
    work: Scratch,
    budget: int,
) -> tuple[int, int]:
    """Add to `cells` all that follows the boxes `sources`, under the (low, high) rows of `disturbances`.

    Gives why it stopped, and how many boxes are done. STUCK means that the next one may break the claim.
    """
    forms, results, boxes, cases, n_states = (
        work.forms,
        program.results,
        work.boxes,
        work.cases,
        len(frame.plain),
    )
    for source in range(len(sources)):
        if budget <= 0:
            return PAUSED, source
        for side in range(2):
            for axis in range(n_states):
                boxes[0, side, axis] = sources[source, side, axis]
            for axis in range(disturbances.shape[1]):
                boxes[0, side, n_states + axis] = disturbances[side, axis]
        cases[0, 0], top, depth, n_cases, status = 0, 1, 0, 0, FINISHED
        while top and status == FINISHED:
            top, n_cases, budget = top - 1, n_cases + 1, budget - len(program.ops)
            if cases[top, 0]:
                for undone in range(cases[top, 0] - 1, depth):
                    work.outcome[work.trail[undone]] = OPEN
                depth = cases[top, 0]
                work.trail[depth - 1], work.outcome[cases[top, 1]] = cases[top, 1], cases[top, 2]

            _load(frame, boxes[top], forms)
            if not run(program, work) or forms[results[GIVEN], HIGH] == 0:
                continue
            may_break, may_go_on = forms[results[BROKEN], HIGH] != 0, forms[results[GOING], HIGH] != 0
            test = len(program.tests)
            for place in range(len(results) if may_go_on else NEXT):
                test = min(test, work.blame[results[place]])
            if (
                (may_break or may_go_on)
                and test < len(program.tests)
                and depth < MAX_DEPTH
                and n_cases < _MAX_CASES
            ):
                top = split(program.tests, test, depth + 1, work, top)
            elif may_break or (may_go_on and not _project(frame, results[NEXT:], forms, work.image)):
                status = STUCK
            elif may_go_on:
                pieces = insert(cells, work.image, work.span)
                budget, status = budget - pieces, FINISHED if pieces else FULL
        for undone in range(depth):
            work.outcome[work.trail[undone]] = OPEN
        if status != FINISHED:
            return status, source
    return FINISHED, len(sources)


@inner
def _load(frame: Frame, box: Floats, forms: Floats) -> None:
    """Write the registers of the state and the disturbances."""
    n_states, largest = len(frame.plain), 0.0
    for row in range(n_states):
        scale = 0.0
        for axis in range(n_states):
            scale += abs(frame.back[row, axis]) * max(abs(box[0, axis]), abs(box[1, axis]))
        largest = max(largest, scale)
    for row in range(box.shape[1]):
        for column in range(SLOPES, forms.shape[1]):
            forms[row, column] = 0.0
        if row >= n_states or frame.plain[row]:
            low, high = box[0, row], box[1, row]
            forms[row, SLOPES + row] = radius_of(low, high)
            settle(forms, row, low, high, 0.5 * (low + high), 0.0)
            continue
        centre = 0.0
        for axis in range(n_states):
            centre += frame.back[row, axis] * (0.5 * (box[0, axis] + box[1, axis]))
            forms[row, SLOPES + axis] = frame.back[row, axis] * radius_of(box[0, axis], box[1, axis])
        bound = 2 * largest + UNDERFLOW
        settle(forms, row, -bound, bound, centre, (frame.defect + ROUNDING) * bound)


@inner
def _project(frame: Frame, state: Integers, forms: Floats, image: Floats) -> bool:
    """Bound the registers `state` in the frame's coordinates. False if there is no bound."""
    for row in range(len(state)):
        low, high = forms[state[row], LOW], forms[state[row], HIGH]
        if not frame.plain[row]:
            centre, reach = 0.0, UNDERFLOW
            for axis in range(len(state)):
                weight, register = frame.into[row, axis], state[axis]
                centre += weight * forms[register, CENTRE]
                reach += abs(weight) * (forms[register, ERROR] + ROUNDING * size(forms, register))
            for column in range(SLOPES, forms.shape[1]):
                slope = 0.0
                for axis in range(len(state)):
                    slope += frame.into[row, axis] * forms[state[axis], column]
                reach += abs(slope)
            low, high = centre - reach, centre + reach
        if not (abs(low) <= OVERFLOW and abs(high) <= OVERFLOW):
            return False
        image[0, row], image[1, row] = low, high
    return True

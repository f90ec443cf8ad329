"""The kernel of reachability: over-approximate the images of boxes under steps of the loop.

A box becomes a zonotope, goes through the tape case by case, and is bounded by a box again.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dpic.base.deadline import Flag
from dpic.base.kernels import inner, kernel
from dpic.tape.program import Floats, Integers, Program
from dpic_verify.closed_loop.loops import BROKEN, GIVEN, GOING, NEXT
from dpic_verify.closed_loop.sets.affine import (
    CENTRE,
    ERROR,
    HIGH,
    LOW,
    OVERFLOW,
    ROUNDING,
    SLOPES,
    UNDERFLOW,
    radius_of,
    set_interval,
    settle,
    size,
)
from dpic_verify.closed_loop.sets.cases import MAX_DEPTH, Scratch, enter, run, split
from dpic_verify.closed_loop.sets.cells import Cells, insert

FINISHED, PAUSED, FULL, STUCK = range(4)
_MAX_CASES = 512
_EFFORT_AT_ONCE = 200_000  # operations of the tape
_MAX_EFFORT = 20_000_000
_NODES_AN_OPERATION = 64  # a box visits few of a large tree's nodes


class Frame(NamedTuple):
    """Coordinates `into @ state`, in exact arithmetic, in which boxes are kept.

    The rows of `back @ into - I` sum, by size, to at most `defect`, which is far below 1. Where `plain[i]`,
    coordinate i is state variable i itself.
    """

    into: Floats
    back: Floats
    defect: float
    plain: NDArray[np.bool_]


def plain_frame(n_states: int) -> Frame:
    return Frame(np.eye(n_states), np.eye(n_states), 0.0, np.ones(n_states, np.bool_))


class Horizon(NamedTuple):
    """How far to follow each box. Forms are carried from step to step, which loses less than a box at each.

    The states after steps `kept_from` and later go into the cells. With `must_end`, none may go further.
    """

    steps: int
    kept_from: int
    must_end: bool


ONE_STEP = Horizon(1, 1, False)


@kernel
def advance(
    program: Program,
    frame: Frame,
    sources: Floats,
    disturbances: Floats,
    horizon: Horizon,
    cells: Cells,
    work: Scratch,
    stop: Flag,
) -> tuple[int, int, int, int]:
    """Follow the boxes `sources` for a few milliseconds, under the (low, high) rows of `disturbances`.

    Gives why it stopped, how many boxes are done, the most steps that any part of them took, and its effort.
    STUCK means that the next box may break the claim.
    """
    boxes, cases, n_states = work.boxes, work.cases, len(frame.plain)
    effort = longest = 0
    for source in range(len(sources)):
        if effort > _EFFORT_AT_ONCE:
            return PAUSED, source, longest, effort
        for side in range(2):
            for axis in range(n_states):
                boxes[0, side, axis] = sources[source, side, axis]
            for axis in range(disturbances.shape[1]):
                boxes[0, side, n_states + axis] = disturbances[side, axis]
        cases[0, 0], top, n_cases = 0, 1, 0
        while top:
            top, n_cases = top - 1, n_cases + 1
            depth = enter(work, top)
            load(frame, boxes[top], work.forms)
            for step in range(1, horizon.steps + 1):
                if stop[0]:
                    return PAUSED, source, longest, effort
                effort += len(program.ops) + 1 + len(program.nodes) // _NODES_AN_OPERATION
                if not run(program, work, depth, step) or work.forms[program.results[GIVEN], HIGH] == 0:
                    break
                may_break, may_go_on, test = outlook(program, work)
                if test < len(program.tests) and depth < MAX_DEPTH and n_cases < _MAX_CASES:
                    top = split(program.tests, test, depth + 1, step, work, top)
                    break
                longest = max(longest, step)
                if (
                    may_break
                    or effort > _MAX_EFFORT
                    or (may_go_on and horizon.must_end and step == horizon.steps)
                ):
                    return STUCK, source, longest, effort
                if not may_go_on:
                    break
                if step >= horizon.kept_from:
                    if not _project(frame, program.results[NEXT:], work.forms, work.image):
                        return STUCK, source, longest, effort
                    pieces = insert(cells, work.image, work.span)
                    if not pieces:
                        return FULL, source, longest, effort
                    effort += pieces
                if step < horizon.steps:
                    _carry(program.results[NEXT:], disturbances, work.forms)
    return FINISHED, len(sources), longest, effort


@inner
def outlook(program: Program, work: Scratch) -> tuple[bool, bool, int]:
    """Whether the step just run may break the claim, whether more may follow, and the test to split on."""
    results, test = program.results, len(program.tests)
    may_break, may_go_on = work.forms[results[BROKEN], HIGH] != 0, work.forms[results[GOING], HIGH] != 0
    for place in range(len(results) if may_go_on else NEXT if may_break else 0):
        test = min(test, work.first_open[results[place]])
    return may_break, may_go_on, test


@inner
def _carry(state: Integers, disturbances: Floats, forms: Floats) -> None:
    """Make the registers `state` the next step's state, by way of the spare rows. Disturbances are fresh."""
    for column in range(forms.shape[1]):
        for axis in range(len(state)):
            forms[-1 - axis, column] = forms[state[axis], column]
        for axis in range(len(state)):
            forms[axis, column] = forms[-1 - axis, column]
    for axis in range(disturbances.shape[1]):
        set_interval(forms, len(state) + axis, disturbances[0, axis], disturbances[1, axis])


@inner
def load(frame: Frame, box: Floats, forms: Floats) -> None:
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

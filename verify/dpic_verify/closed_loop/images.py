"""One step of the loop on boxes of states.

A tape runs on a whole box at once. A test that the box leaves open gives the hull of both outcomes, which is
always sound. Where a result depends on such a test, the box is split into two cases, each shrunk to the part
in which the test can have its outcome, and run again.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dpic_verify.closed_loop import tape as op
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
    compute,
    radius_of,
    set_interval,
    settle,
    size,
)
from dpic_verify.closed_loop.loops import BROKEN, GIVEN, GOING, NEXT
from dpic_verify.closed_loop.tape import Floats, Integers, Program

FINISHED, PAUSED, FULL, STUCK = range(4)
_FAILS, _HOLDS, _OPEN = range(3)

_MAX_DEPTH = 48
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


class Scratch(NamedTuple):
    """`blame[r]` is the first open test on which register r depends, or the number of tests.

    `outcome[t]` is the outcome that the present case takes test t to have, and `trail` lists those tests.
    `boxes` and `cases` are a stack: the box of states and disturbances, and (depth, test, outcome).
    """

    forms: Floats
    blame: Integers
    outcome: Integers
    trail: Integers
    boxes: Floats
    cases: Integers
    visited: Integers
    pending: Integers
    image: Floats
    span: Integers


def scratch_for(program: Program, n_states: int, n_variables: int) -> Scratch:
    forms = np.zeros((len(program.constants), SLOPES + n_variables))
    forms[:, LOW] = forms[:, HIGH] = forms[:, CENTRE] = program.constants
    return Scratch(
        forms,
        np.full(len(forms), len(program.tests)),
        np.full(len(program.tests), _OPEN),
        np.zeros(_MAX_DEPTH, np.int64),
        np.zeros((_MAX_DEPTH + 2, 2, n_variables)),
        np.zeros((_MAX_DEPTH + 2, 3), np.int64),
        np.zeros(len(program.nodes) + 1, np.int64),  # the last entry counts the walks
        np.zeros(len(program.nodes) + 2, np.int64),
        np.zeros((2, n_states)),
        np.zeros((3, n_states), np.int64),
    )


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
                    work.outcome[work.trail[undone]] = _OPEN
                depth = cases[top, 0]
                work.trail[depth - 1], work.outcome[cases[top, 1]] = cases[top, 1], cases[top, 2]

            _load(frame, boxes[top], forms)
            if not _run(program, work) or forms[results[GIVEN], HIGH] == 0:
                continue
            may_break, may_go_on = forms[results[BROKEN], HIGH] != 0, forms[results[GOING], HIGH] != 0
            test = len(program.tests)
            for place in range(len(results) if may_go_on else NEXT):
                test = min(test, work.blame[results[place]])
            if (
                (may_break or may_go_on)
                and test < len(program.tests)
                and depth < _MAX_DEPTH
                and n_cases < _MAX_CASES
            ):
                top = _split(program.tests, test, depth + 1, work, top)
            elif may_break or (may_go_on and not _project(frame, results[NEXT:], forms, work.image)):
                status = STUCK
            elif may_go_on:
                pieces = insert(cells, work.image, work.span)
                budget, status = budget - pieces, FINISHED if pieces else FULL
        for undone in range(depth):
            work.outcome[work.trail[undone]] = _OPEN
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
def _run(program: Program, work: Scratch) -> bool:
    """Run the tape. False if the case turns out to be empty."""
    ops, forms, blame = program.ops, work.forms, work.blame
    for index in range(len(ops)):
        operation, target, a, b = ops[index, 0], ops[index, 1], ops[index, 2], ops[index, 3]
        if operation < op.CHOOSE:
            compute(forms, operation, target, a, b)
            blame[target] = min(blame[a], blame[b])
        elif not _walk(program, work, target, a):
            return False
        elif operation == op.JOIN:
            blame[target] = len(program.tests)
        if forms[target, LOW] > forms[target, HIGH]:
            return False
    return True


@inner
def _walk(program: Program, work: Scratch, target: int, root: int) -> bool:
    """Write the hull of a diagram's leaves that may be reached. False if the case turns out to be empty."""
    nodes, tests, forms, blame, visited, pending = (
        program.nodes,
        program.tests,
        work.forms,
        work.blame,
        work.visited,
        work.pending,
    )
    visited[-1] += 1
    pending[0], n_pending = root, 1
    low, high, wild, leaf, mixed, culprit = math.inf, -math.inf, False, -1, False, len(tests)
    while n_pending:
        n_pending -= 1
        node = pending[n_pending]
        while node >= 0 and visited[node] != visited[-1]:
            visited[node], test = visited[-1], nodes[node, 0]
            a, b, strict, outcome = tests[test, 0], tests[test, 1], tests[test, 2] != 0, work.outcome[test]
            if outcome != _OPEN:
                if not (
                    _narrow(forms, a, b, strict) if outcome == _HOLDS else _narrow(forms, b, a, not strict)
                ):
                    return False
            elif forms[a, HIGH] < forms[b, LOW] or (not strict and forms[a, HIGH] == forms[b, LOW]):
                outcome = _HOLDS
            elif forms[b, HIGH] < forms[a, LOW] or (strict and forms[b, HIGH] == forms[a, LOW]):
                outcome = _FAILS
            else:
                if culprit == len(tests):
                    culprit = min(blame[a], blame[b])
                    culprit = test if culprit == len(tests) else culprit
                pending[n_pending], n_pending = nodes[node, 2], n_pending + 1
            node = nodes[node, 2] if outcome == _FAILS else nodes[node, 1]
        if node < 0:
            mixed |= leaf >= 0 and leaf != ~node
            leaf = ~node
            wild |= math.isnan(forms[leaf, LOW])
            low, high = min(low, forms[leaf, LOW]), max(high, forms[leaf, HIGH])
    if mixed:
        set_interval(forms, target, math.nan if wild else low, math.nan if wild else high)
        blame[target] = culprit
    else:
        for column in range(forms.shape[1]):
            forms[target, column] = forms[leaf, column]
        blame[target] = blame[leaf]
    return True


@inner
def _narrow(forms: Floats, lesser: int, greater: int, strict: bool) -> bool:
    """Take one register to be below another. False if it cannot be. Constants stay, or make it False."""
    ceiling, floor = forms[greater, HIGH], forms[lesser, LOW]
    if math.isnan(ceiling) or math.isnan(floor):
        return True
    if floor > ceiling or (strict and floor == ceiling):
        return False
    forms[lesser, HIGH] = min(forms[lesser, HIGH], np.nextafter(ceiling, -math.inf) if strict else ceiling)
    forms[greater, LOW] = max(forms[greater, LOW], np.nextafter(floor, math.inf) if strict else floor)
    return True


@inner
def _split(tests: Integers, test: int, depth: int, work: Scratch, top: int) -> int:
    """Replace the case just run, at `top`, with its two halves. Gives the stack's new height."""
    forms, boxes, a, b = work.forms, work.boxes, tests[test, 0], tests[test, 1]
    parent, n_variables = len(boxes) - 1, boxes.shape[2]
    spread = 0.0
    for axis in range(n_variables):
        boxes[parent, 0, axis], boxes[parent, 1, axis] = boxes[top, 0, axis], boxes[top, 1, axis]
        spread += abs(forms[a, SLOPES + axis] - forms[b, SLOPES + axis])
    slack = (
        spread + forms[a, ERROR] + forms[b, ERROR] + ROUNDING * (size(forms, a) + size(forms, b)) + UNDERFLOW
    )
    for outcome in (_FAILS, _HOLDS):
        sign = 1.0 if outcome == _HOLDS else -1.0
        room = slack - sign * (
            forms[a, CENTRE] - forms[b, CENTRE]
        )  # NaN if either is wild, and then nothing shrinks
        for axis in range(n_variables):
            low, high = boxes[parent, 0, axis], boxes[parent, 1, axis]
            slope = sign * (forms[a, SLOPES + axis] - forms[b, SLOPES + axis])
            if 0 <= room < 2 * abs(slope):
                middle, radius = 0.5 * (low + high), radius_of(low, high)
                reach = (room / abs(slope) - 1 + ROUNDING) * radius + ROUNDING * abs(middle)
                if slope > 0:
                    high = min(high, max(low, middle + reach))
                else:
                    low = max(low, min(high, middle - reach))
            boxes[top, 0, axis], boxes[top, 1, axis] = low, high
        if not room < 0:
            work.cases[top, 0], work.cases[top, 1], work.cases[top, 2] = depth, test, outcome
            top += 1
    return top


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

"""Abstract interpretation of a tape on a box, with trace partitioning (Mauborgne and Rival, 2005).

A test is open if it may go either way within the box. It gives the hull of both outcomes, which is always
sound. Where a result depends on an open test, the box is split into two cases, each shrunk to the part in
which the test can have its outcome, and run again.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from dpic.base.kernels import inner
from dpic.expressions import operators as op
from dpic.tape.program import CHOOSE, JOIN, Floats, Integers, Program
from dpic_verify.closed_loop.sets.affine import (
    CENTRE,
    ERROR,
    HIGH,
    LOW,
    ROUNDING,
    SLOPES,
    UNDERFLOW,
    compute,
    radius_of,
    set_interval,
    size,
)

_FAILS, HOLDS, _OPEN = range(3)

MAX_DEPTH = 48


class Scratch(NamedTuple):
    """`first_open[r]` is the first open test on which register r depends, or the number of tests.

    `boxes` and `cases` are a stack: the box of states and disturbances, and (depth, step, test, outcome).
    `trail` has the entries that lead to the present case, and `outcome[t]` their word on this step's test t.
    """

    forms: Floats
    first_open: Integers
    outcome: Integers
    trail: Integers
    boxes: Floats
    cases: Integers
    visited: Integers
    pending: Integers
    image: Floats
    span: Integers


def scratch_for(program: Program, n_states: int, n_variables: int) -> Scratch:
    forms = np.zeros((len(program.constants) + n_states, SLOPES + n_variables))  # the last rows are spare
    forms[:-n_states, [LOW, HIGH, CENTRE]] = program.constants[:, None]
    return Scratch(
        forms,
        np.full(len(forms), len(program.tests)),
        np.full(len(program.tests), _OPEN),
        np.zeros((MAX_DEPTH, 4), np.int64),
        np.zeros((MAX_DEPTH + 2, 2, n_variables)),
        np.zeros((MAX_DEPTH + 2, 4), np.int64),
        np.zeros(len(program.nodes) + 1, np.int64),  # the last entry counts the walks
        np.zeros(len(program.nodes) + 2, np.int64),
        np.zeros((2, n_states)),
        np.zeros((3, n_states), np.int64),
    )


@inner
def enter(work: Scratch, top: int) -> int:
    """Make the case at `top` the present one. Gives its depth."""
    depth: int = work.cases[top, 0]
    for column in range(4 if depth else 0):
        work.trail[depth - 1, column] = work.cases[top, column]
    return depth


@inner
def run(program: Program, work: Scratch, depth: int, step: int) -> bool:
    """Run the tape for a step of the present case. False if the case turns out to be empty."""
    trail = work.trail
    for entry in range(depth):
        if trail[entry, 1] == step:
            work.outcome[trail[entry, 2]] = trail[entry, 3]
    occupied = _operate(program, work)
    for entry in range(depth):
        work.outcome[trail[entry, 2]] = _OPEN
    return occupied


@inner
def _operate(program: Program, work: Scratch) -> bool:
    ops, forms, first_open, none_open = program.ops, work.forms, work.first_open, len(program.tests)
    for index in range(len(ops)):
        operation, target, a, b = ops[index, 0], ops[index, 1], ops[index, 2], ops[index, 3]
        test = ops[index, 4]
        if operation >= CHOOSE:
            if not _walk(program, work, target, a):
                return False
            if operation == JOIN:
                first_open[target] = none_open
        elif test >= 0 and work.outcome[test] != _OPEN and not math.isnan(forms[a, LOW] + forms[b, LOW]):
            lesser, greater = (a, b) if work.outcome[test] == HOLDS else (b, a)
            if not _narrow(forms, lesser, greater, False):
                return False
            _copy(forms, first_open, target, lesser if operation == op.MINIMUM else greater)
        else:
            compute(forms, operation, target, a, b)
            first_open[target] = min(first_open[a], first_open[b])
            if test >= 0 and first_open[target] == none_open and work.outcome[test] == _OPEN:
                overlap = forms[a, LOW] < forms[b, HIGH] and forms[b, LOW] < forms[a, HIGH]
                first_open[target] = test if overlap else none_open
        if forms[target, LOW] > forms[target, HIGH]:
            return False
    return True


@inner
def _walk(program: Program, work: Scratch, target: int, root: int) -> bool:
    """Write the hull of a diagram's leaves that may be reached. False if the case turns out to be empty."""
    nodes, tests, forms, first_open, visited, pending = (
        program.nodes,
        program.tests,
        work.forms,
        work.first_open,
        work.visited,
        work.pending,
    )
    visited[-1] += 1
    pending[0], n_pending = root, 1
    low, high, unbounded, leaf, mixed, first = math.inf, -math.inf, False, -1, False, len(tests)
    while n_pending:
        n_pending -= 1
        node = pending[n_pending]
        while node >= 0 and visited[node] != visited[-1]:
            visited[node], test = visited[-1], nodes[node, 0]
            a, b, strict, outcome = tests[test, 0], tests[test, 1], tests[test, 2] != 0, work.outcome[test]
            if outcome != _OPEN:
                if not (
                    _narrow(forms, a, b, strict) if outcome == HOLDS else _narrow(forms, b, a, not strict)
                ):
                    return False
            elif forms[a, HIGH] < forms[b, LOW] or (not strict and forms[a, HIGH] == forms[b, LOW]):
                outcome = HOLDS
            elif forms[b, HIGH] < forms[a, LOW] or (strict and forms[b, HIGH] == forms[a, LOW]):
                outcome = _FAILS
            else:
                if first == len(tests):
                    first = min(first_open[a], first_open[b])
                    first = test if first == len(tests) else first
                pending[n_pending], n_pending = nodes[node, 2], n_pending + 1
            node = nodes[node, 2] if outcome == _FAILS else nodes[node, 1]
        if node < 0:
            mixed |= leaf >= 0 and leaf != ~node
            leaf = ~node
            unbounded |= math.isnan(forms[leaf, LOW])
            low, high = min(low, forms[leaf, LOW]), max(high, forms[leaf, HIGH])
    if mixed:
        set_interval(forms, target, math.nan if unbounded else low, math.nan if unbounded else high)
        first_open[target] = first
    else:
        _copy(forms, first_open, target, leaf)
    return True


@inner
def _copy(forms: Floats, first_open: Integers, target: int, source: int) -> None:
    for column in range(forms.shape[1]):
        forms[target, column] = forms[source, column]
    first_open[target] = first_open[source]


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
def split(tests: Integers, test: int, depth: int, step: int, work: Scratch, top: int) -> int:
    """Replace the case just run, at `top`, with its two halves. Gives the stack's new height."""
    forms, boxes, cases, a, b = work.forms, work.boxes, work.cases, tests[test, 0], tests[test, 1]
    parent, n_variables = len(boxes) - 1, boxes.shape[2]
    spread = 0.0
    for axis in range(n_variables):
        boxes[parent, 0, axis], boxes[parent, 1, axis] = boxes[top, 0, axis], boxes[top, 1, axis]
        spread += abs(forms[a, SLOPES + axis] - forms[b, SLOPES + axis])
    slack = (
        spread + forms[a, ERROR] + forms[b, ERROR] + ROUNDING * (size(forms, a) + size(forms, b)) + UNDERFLOW
    )
    for outcome in (_FAILS, HOLDS):
        sign = 1.0 if outcome == HOLDS else -1.0
        # This is NaN if either side is unbounded, and then nothing shrinks.
        room = slack - sign * (forms[a, CENTRE] - forms[b, CENTRE])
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
            cases[top, 0], cases[top, 1], cases[top, 2], cases[top, 3] = depth, step, test, outcome
            top += 1
    return top

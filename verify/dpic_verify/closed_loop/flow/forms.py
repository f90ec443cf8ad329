"""A program on a set of states, in affine arithmetic (de Figueiredo and Stolfi, 2004) beside intervals.

`forms[r]` is (LOW, HIGH, VALUE, ERROR, REACH, SIZE, slopes...). At each state x of the set, register r lies
from LOW to HIGH, and within ERROR of `VALUE + slopes @ (x - centre)`. REACH bounds that last term over the
set, and is negative until it is needed. SIZE bounds the sum of all the terms' sizes, for rounding errors. A
register that may be NaN or overflow has NaN for LOW and HIGH.

A form holds both the real result of an operation and the rounded one. Intervals hold the real result if
`outward` is 1. If it is 0 they hold the double, since rounding to nearest never reverses an order.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from dpic.base.kernels import inner
from dpic.expressions import operators as op
from dpic.tape.program import CHOOSE, Floats, Integers, Program
from dpic_verify.closed_loop.flow.curves import tangent
from dpic_verify.closed_loop.flow.rounding import DOWN, HUGE, ROUNDING, SUMS, TINY, UP, add, around, scaled
from dpic_verify.closed_loop.flow.zonotopes import CENTRE, HIGH, LOW, RADIUS, SPREAD, combine

VALUE, ERROR, REACH, SIZE, SLOPES = range(2, 7)
UNTESTED, HOLDS, FAILS, OPEN = range(4)


class Registers(NamedTuple):
    """Room to evaluate one program. The last two `forms` are spare, and the very last takes a `gap`.

    `outcomes[t]` is what is known of a test. `found` takes the nodes and the leaves that a walk reaches, and
    `seen` marks them: nodes from its start and registers from its end. `total` has room for a generator each.
    """

    forms: Floats
    outcomes: Integers
    found: Integers
    seen: Integers
    total: Floats


def registers_for(program: Program, n_variables: int, n_generators: int) -> Registers:
    forms = np.zeros((len(program.constants) + 2, SLOPES + n_variables))
    forms[:-2, [LOW, HIGH, VALUE]] = program.constants[:, None]
    forms[:-2, SIZE] = np.abs(program.constants)
    found, seen = np.zeros((2, len(program.nodes) + len(forms)), np.int64)
    return Registers(forms, np.zeros(len(program.tests), np.int64), found, seen, np.zeros(n_generators))


@inner
def _set_interval(forms: Floats, target: int, low: float, high: float) -> None:
    if not (abs(low) <= HUGE and abs(high) <= HUGE):
        low = high = math.nan
    forms[target, LOW], forms[target, HIGH] = low, high
    forms[target, VALUE], forms[target, ERROR] = around(low, high)
    forms[target, REACH], forms[target, SIZE] = 0.0, max(abs(low), abs(high))
    for column in range(SLOPES, forms.shape[1]):
        forms[target, column] = 0.0


@inner
def _settle(forms: Floats, head: Floats, target: int, low: float, high: float) -> None:
    """Finish a register whose form is written. If the interval says as much, only that is kept."""
    size = abs(forms[target, VALUE]) + forms[target, ERROR]
    for row in range(head.shape[1]):
        size += abs(forms[target, SLOPES + row]) * (head[SPREAD, row] + head[RADIUS, row])
    if size <= HUGE and abs(low) <= HUGE and abs(high) <= HUGE and 2 * forms[target, ERROR] < high - low:
        forms[target, LOW], forms[target, HIGH] = low, high
        forms[target, REACH], forms[target, SIZE] = -1.0, size
    else:
        _set_interval(forms, target, low, high)


@inner
def _blend(
    forms: Floats, target: int, a: int, of_a: float, b: int, of_b: float, shift: float, error: float
) -> None:
    """Write the form of `of_a * a + of_b * b + shift`, give or take `error`."""
    size = abs(of_a) * forms[a, SIZE] + abs(of_b) * forms[b, SIZE] + abs(shift) + error
    error += abs(of_a) * forms[a, ERROR] + abs(of_b) * forms[b, ERROR]
    forms[target, VALUE] = of_a * forms[a, VALUE] + of_b * forms[b, VALUE] + shift
    forms[target, ERROR] = error + ROUNDING * size + TINY
    for column in range(SLOPES, forms.shape[1]):
        forms[target, column] = of_a * forms[a, column] + of_b * forms[b, column]


@inner
def narrow(forms: Floats, total: Floats, head: Floats, generators: Floats, count: int, target: int) -> None:
    """Narrow a register's interval to what its form gives over the set."""
    if forms[target, REACH] >= 0:
        return
    reach, size, terms = 0.0, 0.0, 0
    for row in range(head.shape[1]):
        slope = abs(forms[target, SLOPES + row])
        reach, size = reach + slope * head[RADIUS, row], size + slope * head[SPREAD, row]
        terms += slope * head[SPREAD, row] != 0
    if terms > 1:
        combine(generators, count, forms[target, SLOPES:], total)
        for column in range(count):
            reach += abs(total[column])
    else:
        reach += size
    forms[target, REACH] = reach + SUMS * (reach + size) + TINY
    reach = add(forms[target, REACH], forms[target, ERROR], UP)
    forms[target, LOW] = max(forms[target, LOW], add(forms[target, VALUE], -reach, DOWN))
    forms[target, HIGH] = min(forms[target, HIGH], add(forms[target, VALUE], reach, UP))


@inner
def gap(
    forms: Floats, total: Floats, head: Floats, generators: Floats, count: int, a: int, b: int
) -> tuple[float, float]:
    """The bounds of the real `a - b`, whose form is left in the last register."""
    last = len(forms) - 1
    _blend(forms, last, a, 1.0, b, -1.0, 0.0, 0.0)
    low, high = add(forms[a, LOW], -forms[b, HIGH], DOWN), add(forms[a, HIGH], -forms[b, LOW], UP)
    _settle(forms, head, last, low, high)
    narrow(forms, total, head, generators, count, last)
    return forms[last, LOW], forms[last, HIGH]


@inner
def _outcome(low: float, high: float, other_low: float, other_high: float, strict: int) -> int:
    if high < other_low or (high == other_low and not strict):
        return HOLDS
    return FAILS if low > other_high or (low == other_high and strict) else OPEN


@inner
def walk(program: Program, room: Registers, head: Floats, generators: Floats, count: int, root: int) -> int:
    """Put in `found` the nodes and the leaves that the set may reach, parents first. Gives their number."""
    forms, outcomes, found, seen, total = room
    found[0], done, length = root, 0, 1
    while done < length:
        node = found[done]
        done += 1
        if node < 0:
            continue
        test = program.nodes[node, 0]
        a, b, strict = program.tests[test, 0], program.tests[test, 1], program.tests[test, 2]
        if outcomes[test] == UNTESTED:
            outcomes[test] = _outcome(forms[a, LOW], forms[a, HIGH], forms[b, LOW], forms[b, HIGH], strict)
            if outcomes[test] == OPEN:
                low, high = gap(forms, total, head, generators, count, a, b)
                outcomes[test] = _outcome(low, high, 0.0, 0.0, strict)
        for side in range(HOLDS, FAILS + 1):
            child = program.nodes[node, side]
            if outcomes[test] & side and not seen[child]:
                seen[child], found[length] = 1, child
                length += 1
    for place in range(length):
        seen[found[place]] = 0
    return length


@inner
def _choose(room: Registers, head: Floats, generators: Floats, count: int, length: int, target: int) -> None:
    """A form that holds each of the leaves that a walk found: their mean, give or take their distances."""
    forms, found, total = room.forms, room.found, room.total
    leaves = 0
    for place in range(length):
        if found[place] < 0:
            found[leaves] = ~found[place]
            leaves += 1
    if leaves == 1:
        for column in range(forms.shape[1]):
            forms[target, column] = forms[found[0], column]
        return
    _set_interval(forms, target, 0.0, 0.0)
    for place in range(leaves):
        for column in range(SLOPES, forms.shape[1]):
            forms[target, column] += forms[found[place], column] / leaves
    _settle(forms, head, target, -0.25 * HUGE, 0.25 * HUGE)
    low, high, below, above = math.inf, -math.inf, math.inf, -math.inf
    for place in range(leaves):
        leaf = found[place]
        narrow(forms, total, head, generators, count, leaf)
        if not forms[leaf, SIZE] <= HUGE:
            _set_interval(forms, target, math.nan, math.nan)
            return
        low, high = min(low, forms[leaf, LOW]), max(high, forms[leaf, HIGH])
        least, most = gap(forms, total, head, generators, count, leaf, target)
        if not forms[target, SIZE] <= 0.25 * HUGE or math.isnan(least):
            least, most = -math.inf, math.inf
        below, above = min(below, least), max(above, most)
    forms[target, VALUE], forms[target, ERROR] = around(below, above)
    _settle(forms, head, target, low, high)


@inner
def _corners(forms: Floats, a: int, b: int, divide: bool, outward: float) -> tuple[float, float]:
    """The interval of a product or a quotient."""
    low, high = math.inf, -math.inf
    if not (forms[a, SIZE] <= HUGE and forms[b, SIZE] <= HUGE):
        return math.nan, math.nan
    if divide and forms[b, LOW] <= 0 <= forms[b, HIGH]:
        return math.nan, math.nan
    for corner in range(4):
        left, right = forms[a, corner & 1], forms[b, corner >> 1]
        least, most = scaled(left, right, divide, -outward), scaled(left, right, divide, outward)
        if not (abs(least) <= HUGE and abs(most) <= HUGE):
            return math.nan, math.nan
        low, high = min(low, least), max(high, most)
    return max(low, 0.0) if a == b else low, high


@inner
def _multiply(forms: Floats, target: int, a: int, b: int) -> None:
    a_middle, a_radius = around(forms[a, LOW], forms[a, HIGH])
    b_middle, b_radius = around(forms[b, LOW], forms[b, HIGH])
    error = a_radius * b_radius
    lift = 0.5 * error if a == b else 0.0  # a square is never below its tangent
    size = abs(a_middle * b_middle) + error
    _blend(
        forms, target, a, b_middle, b, a_middle, lift - a_middle * b_middle, error - lift + ROUNDING * size
    )


@inner
def _apply(forms: Floats, operation: int, target: int, a: int, outward: float) -> tuple[float, float]:
    low, high, slope, shift, error = tangent(operation, forms[a, LOW], forms[a, HIGH], outward)
    _blend(forms, target, a, slope, a, 0.0, shift, error)
    return low, high


@inner
def evaluate(
    program: Program, room: Registers, head: Floats, generators: Floats, count: int, outward: float
) -> None:
    """Compute every register. Tests that are not UNTESTED are taken to have the outcome that they show."""
    forms, total, ops = room.forms, room.total, program.ops
    for row in range(head.shape[1]):
        _set_interval(forms, row, 0.0, 0.0)
        forms[row, VALUE], forms[row, SLOPES + row] = head[CENTRE, row], 1.0
        forms[row, ERROR] = ROUNDING * max(abs(head[LOW, row]), abs(head[HIGH, row])) + TINY
        _settle(forms, head, row, head[LOW, row], head[HIGH, row])
    for index in range(len(ops)):
        operation, target, a, b = ops[index, 0], ops[index, 1], ops[index, 2], ops[index, 3]
        if operation >= CHOOSE:
            _choose(room, head, generators, count, walk(program, room, head, generators, count, a), target)
            continue
        if operation == op.ADD or operation == op.SUBTRACT:
            sign = 1.0 if operation == op.ADD else -1.0
            low = add(forms[a, LOW], sign * forms[b, LOW if sign > 0 else HIGH], -outward)
            high = add(forms[a, HIGH], sign * forms[b, HIGH if sign > 0 else LOW], outward)
            _blend(forms, target, a, 1.0, b, sign, 0.0, 0.0)
        elif operation == op.MINIMUM or operation == op.MAXIMUM:
            low, high = _extreme(forms, total, head, generators, count, operation, target, a, b)
        elif operation <= op.DIVIDE:
            if forms[b, LOW] != forms[b, HIGH] and (
                operation == op.DIVIDE or forms[a, LOW] != forms[a, HIGH]
            ):
                narrow(forms, total, head, generators, count, a)
                narrow(forms, total, head, generators, count, b)
            low, high = _corners(forms, a, b, operation == op.DIVIDE, outward)
            if operation == op.DIVIDE:
                spare = len(forms) - 2
                least, most = _apply(forms, operation, spare, b, UP)
                _settle(forms, head, spare, least, most)
                b = spare
            _multiply(forms, target, a, b)
        else:
            if operation != op.NEGATE:
                narrow(forms, total, head, generators, count, a)
            low, high = _apply(forms, operation, target, a, outward)
        _settle(forms, head, target, low, high)


@inner
def _extreme(
    forms: Floats,
    total: Floats,
    head: Floats,
    generators: Floats,
    count: int,
    operation: int,
    target: int,
    a: int,
    b: int,
) -> tuple[float, float]:
    """A minimum or a maximum, as half of `a + b` less or plus half of `abs(a - b)`."""
    if math.isnan(forms[a, LOW]) or math.isnan(forms[b, LOW]):
        return math.nan, math.nan
    half = 0.5 if operation == op.MAXIMUM else -0.5
    if forms[a, HIGH] <= forms[b, LOW] or forms[b, HIGH] <= forms[a, LOW]:  # either may be infinite
        taken = b if (forms[a, HIGH] <= forms[b, LOW]) == (half > 0) else a
        _blend(forms, target, taken, 1.0, taken, 0.0, 0.0, 0.0)
        return forms[taken, LOW], forms[taken, HIGH]
    narrow(forms, total, head, generators, count, a)
    narrow(forms, total, head, generators, count, b)
    below, above = gap(forms, total, head, generators, count, a, b)
    _, _, slope, shift, error = tangent(operation, below, above, UP)
    _blend(forms, target, a, 0.5 + half * slope, b, 0.5 - half * slope, half * shift, 0.5 * error)
    forms[target, ERROR] += ROUNDING * (forms[a, SIZE] + forms[b, SIZE])  # the two weights were rounded
    if half > 0:
        return max(forms[a, LOW], forms[b, LOW]), max(forms[a, HIGH], forms[b, HIGH])
    return min(forms[a, LOW], forms[b, LOW]), min(forms[a, HIGH], forms[b, HIGH])

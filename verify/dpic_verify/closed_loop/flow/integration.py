"""One substep of validated integration, by conservative linearisation (Althoff, Stursberg and Buss, 2008).

Picard's iteration first bounds how far any solution drifts. Over the states so swept, the derivative lies
near a linear function, and the set follows that differential inclusion. This asks no smoothness of the
equations, and lets a disturbance be any measurable function of time.

`moving[i]` is the variable whose derivative is result i of the `flow` program. Between substeps a disturbance
has a radius and no generators, so its value at one instant is tied to nothing.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dpic.base.kernels import inner
from dpic.tape.program import Floats, Integers, Program
from dpic_verify.closed_loop.flow.forms import (
    ERROR,
    OPEN,
    SIZE,
    SLOPES,
    UNTESTED,
    VALUE,
    Registers,
    evaluate,
    narrow,
)
from dpic_verify.closed_loop.flow.rounding import DOWN, HUGE, ROUNDING, SUMS, TINY, UP, add, around, scaled
from dpic_verify.closed_loop.flow.zonotopes import (
    CENTRE,
    HEAD_ROWS,
    HIGH,
    LOW,
    RADIUS,
    SPREAD,
    combine,
    measure,
    release,
)

_PICARD_TRIES = 8
_INFLATION = 0.1
_TERMS = 12  # of the matrix exponential, at most


class Integrator(NamedTuple):
    """Room for a substep. `rates` and `drift` are (low, high) rows, with a column for each moving variable.

    `swept` is the head of the states that a substep passes through. The rest holds nothing between calls.
    """

    rates: Floats
    drift: Floats
    swept: Floats
    matrices: Floats
    vectors: Floats
    change: Floats
    rows: Floats


def integrator_for(n_moving: int, n_variables: int, n_generators: int) -> Integrator:
    shapes = (2, n_moving), (2, n_moving), (HEAD_ROWS, n_variables), (4, n_moving, n_moving), (9, n_moving)
    return Integrator(*map(np.zeros, (*shapes, (n_moving, n_variables), (n_variables, n_generators))))


@inner
def evaluate_afresh(
    program: Program, room: Registers, head: Floats, generators: Floats, count: int, outward: float
) -> None:
    for test in range(len(room.outcomes)):
        room.outcomes[test] = UNTESTED
    evaluate(program, room, head, generators, count, outward)


@inner
def _bound_rates(flow: Program, room: Registers, work: Integrator, generators: Floats, count: int) -> int:
    """Bound the derivatives over the swept states. Gives the place of one that has no bound, or -1."""
    evaluate_afresh(flow, room, work.swept, generators, count, UP)
    for place in range(len(flow.results)):
        result = flow.results[place]
        narrow(room.forms, room.total, work.swept, generators, count, result)
        if not room.forms[result, SIZE] <= HUGE:
            return place
        work.rates[LOW, place], work.rates[HIGH, place] = room.forms[result, LOW], room.forms[result, HIGH]
    return -1


@inner
def _shift(swept: Floats, head: Floats, row: int, low: float, high: float) -> None:
    """Add a range to a variable."""
    middle, radius = around(low, high)
    swept[LOW, row], swept[HIGH, row] = add(head[LOW, row], low, DOWN), add(head[HIGH, row], high, UP)
    swept[CENTRE, row] = head[CENTRE, row] + middle
    swept[RADIUS, row] = (head[RADIUS, row] + radius) * (1 + SUMS) + ROUNDING * abs(swept[CENTRE, row])


@inner
def _travel(rates: Floats, place: int, seconds: float) -> tuple[float, float]:
    return scaled(rates[LOW, place], seconds, False, DOWN), scaled(rates[HIGH, place], seconds, False, UP)


@inner
def sweep(
    flow: Program,
    room: Registers,
    work: Integrator,
    moving: Integers,
    head: Floats,
    generators: Floats,
    count: int,
    seconds: float,
) -> int:
    """Make `swept`, with one more generator, hold every solution for so long, and linearise `flow` there.

    Gives -1, or else the place of a variable whose drift could not be bounded. `rates` come in as a guess.
    """
    rates, drift, swept = work.rates, work.drift, work.swept
    for row in range(head.shape[1]):
        generators[row, count] = 0.0
        for entry in range(HEAD_ROWS):
            swept[entry, row] = head[entry, row]
    loose = 0
    for attempt in range(_PICARD_TRIES):
        for place in range(len(moving)):
            low, high = _travel(rates, place, seconds)
            low, high = min(low, 0.0), max(high, 0.0)
            spare = (
                _INFLATION * (1 + attempt) * (high - low) + SUMS * abs(head[CENTRE, moving[place]]) + 1e-60
            )
            if attempt == 0 or not (
                drift[LOW, place] < low - spare / 8 and high + spare / 8 < drift[HIGH, place]
            ):
                drift[LOW, place], drift[HIGH, place] = low - spare, high + spare
            _shift(swept, head, moving[place], drift[LOW, place], drift[HIGH, place])
        loose = _bound_rates(flow, room, work, generators, count)
        if loose >= 0:
            break
        # Strictly inside, so that no solution can be the first to leave, even where there are several.
        for place in range(len(moving)):
            low, high = _travel(rates, place, seconds)
            spare = _INFLATION / 16 * (drift[HIGH, place] - drift[LOW, place])
            if not (
                drift[LOW, place] < min(low - spare, 0.0) and max(high + spare, 0.0) < drift[HIGH, place]
            ):
                loose = place
        if loose < 0:
            break
    if loose >= 0:
        for place in range(len(moving)):
            rates[LOW, place] = rates[HIGH, place] = 0.0
        return loose

    for place in range(len(moving)):  # time becomes a generator, along the middle of the rates
        row = moving[place]
        low, high = _travel(rates, place, seconds)
        middle, radius = around(low, high)
        _shift(swept, head, row, min(low, 0.0), max(high, 0.0))
        generators[row, count] = 0.5 * middle
        swept[CENTRE, row] = head[CENTRE, row] + 0.5 * middle
        swept[RADIUS, row] = (
            (head[RADIUS, row] + radius) * (1 + SUMS) + ROUNDING * abs(swept[CENTRE, row]) + TINY
        )
        swept[SPREAD, row] = add(head[SPREAD, row], abs(0.5 * middle), UP)
    return _bound_rates(flow, room, work, generators, count + 1)


@inner
def bar(
    flow: Program,
    room: Registers,
    work: Integrator,
    moving: Integers,
    head: Floats,
    generators: Floats,
    count: int,
) -> None:
    """Put in `drift` the bounds that the substep just swept cannot cross, or else infinities.

    A variable cannot pass a bound if, beyond it, the derivative points back (Nagumo, 1942). This is only
    tried where the equations switch: it holds a solution that slides along the switch.
    """
    swept, switches = work.swept, False
    for test in range(len(room.outcomes)):
        switches |= room.outcomes[test] == OPEN
    for turn in range(2 * len(moving)):
        work.drift[turn % 2, turn // 2] = np.inf if turn % 2 == HIGH else -np.inf
    for turn in range(2 * len(moving) if switches else 0):
        side, place = turn % 2, turn // 2
        row, result = moving[place], flow.results[place]
        kept, swept[1 - side, row] = swept[1 - side, row], head[side, row]
        evaluate_afresh(flow, room, swept, generators, count + 1, UP)
        narrow(room.forms, room.total, swept, generators, count + 1, result)
        swept[1 - side, row] = kept
        if (2 * side - 1) * room.forms[result, side] <= 0:
            work.drift[side, place] = head[side, row]
    if switches:
        evaluate_afresh(flow, room, swept, generators, count + 1, UP)


@inner
def _series(work: Integrator, seconds: float) -> None:
    """With M the first of `matrices`, make the second the sum of M**k / (k + 1)!, and bound what that misses.

    The first `vectors` come in as the rates' error, the disturbances' share in them, and the greatest drift.
    The fourth takes the bound. Putting the integral equation into itself K times leaves `M**K / K!` times a
    drift. A disturbance less its mean adds nothing to term 0, and at most k / 2 of its size to term k.
    """
    step, total, power, product = work.matrices[0], work.matrices[1], work.matrices[2], work.matrices[3]
    vectors, size = work.vectors, len(step)
    for row in range(size):
        vectors[3, row], vectors[4, row] = 0.0, vectors[2, row]
        for column in range(size):
            total[row, column], power[row, column] = 0.0, 1.0 if row == column else 0.0
    for term in range(_TERMS):
        for row in range(size):
            vectors[3, row] += seconds * (vectors[0, row] + 0.5 * term * vectors[1, row]) / (term + 1)
            for column in range(size):
                total[row, column] += power[row, column] / (term + 1)
                product[row, column] = 0.0
            for kind in range(3):
                vectors[5 + kind, row] = 0.0
        for row in range(size):
            for other in range(size):
                if step[row, other] != 0:
                    weight = step[row, other] / (term + 1)
                    for column in range(size):
                        product[row, column] += weight * power[other, column]
                    for kind in range(3):
                        vectors[5 + kind, row] += abs(weight) * vectors[kind, other]
        is_small = True
        for row in range(size):
            for column in range(size):
                power[row, column] = product[row, column]
            for kind in range(3):
                vectors[kind, row] = vectors[5 + kind, row] + TINY
            is_small &= vectors[2, row] <= 1e-12 * vectors[4, row] + 1e-3 * vectors[3, row]
        if is_small:
            break
    for row in range(size):
        vectors[3, row] += vectors[2, row]


@inner
def advance(
    flow: Program,
    room: Registers,
    work: Integrator,
    moving: Integers,
    disturbances: tuple[int, int],
    head: Floats,
    generators: Floats,
    count: int,
    seconds: float,
) -> int:
    """Move a set to the end of the substep that was just swept and barred. Gives its count of generators."""
    forms, vectors, change, (first, last) = room.forms, work.vectors, work.change, disturbances
    for place in range(len(moving)):
        result = flow.results[place]
        rate, size, pushed = forms[result, VALUE], abs(forms[result, VALUE]), 0.0
        for row in range(head.shape[1]):
            slope, offset = forms[result, SLOPES + row], head[CENTRE, row] - work.swept[CENTRE, row]
            rate += slope * offset
            size += abs(slope) * (abs(offset) + head[SPREAD, row] + head[RADIUS, row])
            pushed += abs(slope) * head[RADIUS, row] if first <= row < last else 0.0
        for other in range(len(moving)):
            work.matrices[0, place, other] = seconds * forms[result, SLOPES + moving[other]]
        # All that is rounded in the series and in its products is in proportion to the rate's terms.
        vectors[0, place], vectors[1, place] = forms[result, ERROR] + SUMS * size, pushed
        vectors[2, place] = seconds * max(abs(work.rates[LOW, place]), abs(work.rates[HIGH, place]))
        vectors[8, place] = rate
    _series(work, seconds)

    held = count
    count = release(head, generators, count, first, last)  # each disturbance's mean over the substep
    for place in range(len(moving)):
        shift, radius = 0.0, vectors[3, place]
        for row in range(head.shape[1]):
            change[place, row] = 0.0
        for other in range(len(moving)):
            weight = seconds * work.matrices[1, place, other]
            if weight != 0:
                shift += weight * vectors[8, other]
                for row in range(head.shape[1]):
                    change[place, row] += weight * forms[flow.results[other], SLOPES + row]
        for row in range(head.shape[1]):
            radius += abs(change[place, row] + (row == moving[place])) * head[RADIUS, row]
        combine(generators, count, change[place], work.rows[place])
        vectors[0, place], vectors[1, place] = shift, radius
    for place in range(len(moving)):
        row = moving[place]
        low, high = _travel(work.rates, place, seconds)
        head[LOW, row] = max(add(head[LOW, row], low, DOWN), work.drift[LOW, place])
        head[HIGH, row] = min(add(head[HIGH, row], high, UP), work.drift[HIGH, place])
        head[CENTRE, row] += vectors[0, place]
        size = abs(head[CENTRE, row]) + head[SPREAD, row] + head[RADIUS, row]
        head[RADIUS, row] = vectors[1, place] * (1 + SUMS) + ROUNDING * size + TINY
        for column in range(count):
            generators[row, column] += work.rows[place, column]
        measure(head, generators, count, row)
    for row in range(first, last):
        head[RADIUS, row], head[SPREAD, row] = work.swept[RADIUS, row], 0.0
        for column in range(held, count):
            generators[row, column] = 0.0
    return count

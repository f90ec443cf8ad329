"""One step of an explicit and of an implicit method, each of order 5, as values on a tape.

Both are from Hairer, Nørsett and Wanner, Solving Ordinary Differential Equations, volumes I and II.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from functools import reduce
from math import prod
from typing import NamedTuple

import numpy as np

from dpic.expressions import operators as op
from dpic.tape.assembler import Value, registers
from dpic.tape.plant import Plant
from dpic.tape.program import Tape

_STAGES = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
_ERROR = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)
_DENSE = (
    -12715105075 / 11282082432,
    0,
    87487479700 / 32700410799,
    -10690763975 / 1880347072,
    701980252875 / 199316789632,
    -1453857185 / 822651844,
    69997945 / 29380423,
)
_PARTS = (1, 2, 3, 4, 5)  # into which the implicit method cuts a step

Matrix = list[dict[int, Value]]
"""Each row's entries by column, without those that are always 0."""


class Step(NamedTuple):
    """For each variable: its value at the end, an estimate of that one's error, and a shape (a, b, c).

    When the share s of the step has passed, and r is left, the variable is off the straight line from start
    to end by `s * r * (a + s * (b + r * c))`. `switched` is whether the equations took more than one branch,
    and `unstable` whether the step was at the edge of the method's stability.
    """

    ends: list[Value]
    errors: list[Value]
    shapes: list[tuple[Value, Value, Value]]
    switched: Value
    unstable: Value


class Field:
    """A system's flow as a function of the variables that flow.

    It `switches` if it has branches, as `abs` does, and `jumps` if it can be discontinuous between them.
    """

    def __init__(self, plant: Plant) -> None:
        self._given, self._places = [*plant.state, *plant.disturbances, *plant.decision], plant.system.flow
        tape = Tape(len(self._given))
        own = (Value(tape, register) for register in range(len(self._given)))
        state, disturbances, decision = (
            [next(own) for _ in part] for part in (plant.state, plant.disturbances, plant.decision)
        )
        slopes = registers(
            map(Plant(plant.system, state, disturbances, decision).value, plant.system.flow.values())
        )
        needs = [tape.needed([slope])[0] for slope in slopes]
        self.reads = [[k for k, place in enumerate(self._places) if place in need] for need in needs]

        program = tape.program(slopes)
        operation, result, operand = program.ops.T[:3]
        sides = [*program.tests[:, :2].T, operand[operation == op.ABSOLUTE], result[operation == op.FLOOR]]
        found = [
            tape.replay(program._replace(results=np.array(side)), range(len(self._given))) for side in sides
        ]
        tests = [tape.less(*pair) for pair in zip(found[0], found[1], strict=True)]
        tests += [tape.less(value, tape.false) for value in found[2]] + found[3]
        branches = [test for test in tests if not tape.needed([test])[0].isdisjoint(self._places)]
        self._program = tape.program([*slopes, *dict.fromkeys(branches)])
        self.switches = bool(branches)
        self.jumps = self.switches and bool(len(program.nodes) or found[3])

    def __call__(self, values: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        """The derivatives, and numbers that tell which branches were taken."""
        given, tape = registers(self._given), values[0].tape
        for place, value in zip(self._places, values, strict=True):
            given[place] = value.register
        results = [Value(tape, register) for register in tape.replay(self._program, given)]
        return results[: len(values)], results[len(values) :]


def dormand_prince(field: Field, start: Sequence[Value], size: Value) -> Step:
    """The explicit pair of orders 5 and 4, with its dense output and its test for stiffness."""
    points, stages = [list(start)], [field(start)]
    for weights in _STAGES:
        slopes = zip(*(slope for slope, _ in stages), strict=True)
        points.append([y + size * _weighted(weights, own) for y, own in zip(start, slopes, strict=True)])
        stages.append(field(points[-1]))
    by_variable = list(zip(*(slope for slope, _ in stages), strict=True))
    shapes = [
        (*_hermite(end - y, size * own[0], size * own[-1]), size * _weighted(_DENSE, own))
        for y, end, own in zip(start, points[-1], by_variable, strict=True)
    ]
    # The last two stages are at the same instant, so their differences show the fastest rate.
    unstable = size * _distance(stages[-1][0], stages[-2][0]) > _distance(points[-1], points[-2]) * 2
    errors = [size * _weighted(_ERROR, own) for own in by_variable]
    return Step(points[-1], errors, shapes, _differ([taken for _, taken in stages], size), unstable)


def implicit_euler_extrapolation(field: Field, start: Sequence[Value], size: Value) -> Step:
    """Linearly implicit Euler steps of several sizes, extrapolated to the size 0 (Deuflhard, 1985)."""
    zero = Value(size.tape, size.tape.false)
    jacobian, branches = _jacobian(field, start), []
    totals, firsts, lasts = [], [], []
    for parts in _PARTS:
        small, moves = size / parts, list[list[Value]]()
        factors, moved = _factored(jacobian, small), [zero] * len(start)
        for part in range(parts):
            slopes, taken = field(list(map(operator.add, start, moved)) if part else start)
            moves.append(_solved(factors, [small * slope for slope in slopes]))
            moved = list(map(operator.add, moved, moves[-1]))
            branches.append(taken)
        totals.append(moved)
        firsts.append([move * parts for move in moves[0]])
        lasts.append([move * parts for move in moves[-1]])
    change, rougher = _extrapolated(totals), _extrapolated(totals[1:])
    ends = list(map(operator.add, start, change))
    shapes = [
        (*_hermite(*own), zero)
        for own in zip(change, _extrapolated(firsts), _extrapolated(lasts), strict=True)
    ]
    errors = list(map(operator.sub, change, rougher))
    return Step(ends, errors, shapes, _differ([*branches, field(ends)[1]], size), zero)


def _weighted(weights: Iterable[float], values: Iterable[Value]) -> Value:
    """Equal values, such as a constant derivative's, are multiplied once."""
    merged: dict[Value, float] = {}
    for weight, value in zip(weights, values, strict=True):
        merged[value] = merged.get(value, 0) + weight
    terms = [value * weight for value, weight in merged.items() if abs(weight) > 1e-14]
    return reduce(operator.add, terms) if terms else Value(value.tape, value.tape.false)


def _hermite(change: Value, first: Value, last: Value) -> tuple[Value, Value]:
    """The cubic's shape, given the slopes at both ends, each times the step's size."""
    return first - change, change - last - (first - change)


def _distance(left: Sequence[Value], right: Sequence[Value]) -> Value:
    return reduce(operator.add, (abs(a - b) for a, b in zip(left, right, strict=True)))


def _differ(branches: Sequence[Sequence[Value]], like: Value) -> Value:
    if not branches[0]:
        return Value(like.tape, like.tape.false)
    return reduce(operator.add, (_distance(branches[0], other) for other in branches[1:])) > 0


def _extrapolated(rows: Sequence[Sequence[Value]]) -> list[Value]:
    """From results for the last of `_PARTS` to those for endlessly many, by Lagrange's formula."""
    counts = _PARTS[-len(rows) :]
    weights = [prod(own / (own - other) for other in counts if other != own) for own in counts]
    return [_weighted(weights, column) for column in zip(*rows, strict=True)]


def _jacobian(field: Field, point: Sequence[Value]) -> Matrix:
    """By forward differences. The method keeps its order with any matrix, so they need not be accurate."""
    slopes, rows = field(point)[0], [dict[int, Value]() for _ in point]
    for column, value in enumerate(point):
        nudged = value + abs(value).max(1e-5) * 1e-8
        for row, slope in enumerate(field([*point[:column], nudged, *point[column + 1 :]])[0]):
            if column in field.reads[row]:
                rows[row][column] = (slope - slopes[row]) / (nudged - value)
    return rows


def _factored(jacobian: Matrix, size: Value) -> Matrix:
    """The LU factors of `1 - size * jacobian`. A poor pivot shows as an error, which shortens the step."""
    zero = Value(size.tape, size.tape.false)
    rows = [{column: -size * entry for column, entry in row.items()} for row in jacobian]
    for place, row in enumerate(rows):
        row[place] = row.get(place, zero) + 1
    for place, pivots in enumerate(rows):
        for row in rows[place + 1 :]:
            if place in row:
                row[place] /= pivots[place]
                row |= {k: row.get(k, zero) - row[place] * entry for k, entry in pivots.items() if k > place}
    return rows


def _solved(factors: Matrix, right: Sequence[Value]) -> list[Value]:
    found = list(right)
    for place, row in enumerate(factors):
        found[place] = reduce(operator.sub, (row[k] * found[k] for k in row if k < place), found[place])
    for place, row in reversed(list(enumerate(factors))):
        rest = reduce(operator.sub, (row[k] * found[k] for k in row if k > place), found[place])
        found[place] = rest / row[place]
    return found

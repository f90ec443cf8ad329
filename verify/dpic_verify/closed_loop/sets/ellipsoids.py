"""Ellipsoidal bounds on oscillating modes, as in the analysis of digital filters (Feret, 2004).

A box that rotates grows at its corners, faster than a lightly damped loop shrinks it. An ellipsoid does not.
So each mode gets one more state variable, its level: an upper bound on the mode's squared radius. States of a
box that lie beyond their level cannot be reached, and are dropped.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from dpic.expressions import operators as op
from dpic.tape.program import Floats, Program, Tape
from dpic_verify.closed_loop.loops import GIVEN, NEXT
from dpic_verify.closed_loop.sets.affine import UNDERFLOW

_SLACK = 2.0**-40  # far more than the few roundings in a level, each relative to it or to the new radius


@dataclass(frozen=True, eq=False)
class Ellipsoid:
    """An oscillating mode: a step roughly multiplies the complex number `row @ state - centre` by `rate`.

    How roughly decides only how tight the level is: it holds for any such numbers.
    """

    row: Floats
    centre: complex
    rate: complex


def with_levels(
    program: Program, n_states: int, n_variables: int, ellipsoids: Sequence[Ellipsoid], first: bool
) -> Program:
    """The program on a state that ends in a level for each ellipsoid. The `first` one only sets them."""
    if not ellipsoids:
        return program
    tape = Tape(n_variables + len(ellipsoids))
    state, disturbances = range(n_states), range(n_states + len(ellipsoids), n_variables + len(ellipsoids))
    results = tape.replay(program, [*state, *disturbances])
    given, levels = [results[GIVEN]], []
    for level, ellipsoid in enumerate(ellipsoids, n_states):
        old, new = _point(tape, ellipsoid, state), _point(tape, ellipsoid, results[NEXT:])
        if first:
            levels.append(_dot(tape, new, new))
        else:
            given.append(tape.less(_dot(tape, old, old), level, strict=False))
            levels.append(_carried(tape, ellipsoid.rate, level, old, new))
    return tape.program([*results[:GIVEN], tape.all_of(given), *results[NEXT:], *levels])


def _carried(tape: Tape, rate: complex, level: int, old: Sequence[int], new: Sequence[int]) -> int:
    """At least |new|², which is |turned|² + (new - turned) · (new + turned), where turned is rate × old."""
    turned = [_sum(tape, weights, old) for weights in ((rate.real, -rate.imag), (rate.imag, rate.real))]
    less, more = (
        [tape.apply(sign, *pair) for pair in zip(new, turned, strict=True)] for sign in (op.SUBTRACT, op.ADD)
    )
    parts = level, _dot(tape, less, more), _dot(tape, new, new), tape.true
    return _sum(tape, (abs(rate) ** 2 * (1 + _SLACK), 1.0, _SLACK, UNDERFLOW), parts)


def _point(tape: Tape, ellipsoid: Ellipsoid, state: Sequence[int]) -> list[int]:
    sides = (ellipsoid.row.real, ellipsoid.centre.real), (ellipsoid.row.imag, ellipsoid.centre.imag)
    return [_sum(tape, [*row, -centre], [*state, tape.true]) for row, centre in sides]


def _sum(tape: Tape, weights: Sequence[float], parts: Sequence[int]) -> int:
    return _dot(tape, [tape.number(weight) for weight in weights], parts)


def _dot(tape: Tape, left: Sequence[int], right: Sequence[int]) -> int:
    return tape.fold(op.ADD, [tape.apply(op.MULTIPLY, *pair) for pair in zip(left, right, strict=True)])

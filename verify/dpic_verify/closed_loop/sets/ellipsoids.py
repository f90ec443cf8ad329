"""A bound on the radius of each turning mode, carried along as one more state variable.

A box that turns grows at its corners, faster than a lightly damped loop shrinks it. A disc does not. So each
state also carries a ceiling on its squared radius, and what a box holds beyond that ceiling is dropped.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from dpic.policy import operators as op
from dpic_verify.closed_loop.loops import GIVEN, NEXT
from dpic_verify.closed_loop.sets.affine import UNDERFLOW
from dpic_verify.closed_loop.tape import Floats, Program, Tape

_SLACK = 2.0**-40  # far more than the few roundings in a ceiling, each relative to it or to the new radius


@dataclass(frozen=True, eq=False)
class Spiral:
    """A step roughly multiplies the complex number `row @ state - centre` by `rate`.

    How roughly decides only how tight the ceiling is: it holds for any such numbers.
    """

    row: Floats
    centre: complex
    rate: complex


def with_ceilings(
    program: Program, n_states: int, n_variables: int, spirals: Sequence[Spiral], first: bool
) -> Program:
    """The program on a state that ends in a ceiling for each spiral. The `first` one only sets them."""
    if not spirals:
        return program
    tape = Tape(n_variables + len(spirals))
    state, disturbances = range(n_states), range(n_states + len(spirals), n_variables + len(spirals))
    results = tape.replay(program, [*state, *disturbances])
    given, ceilings = [results[GIVEN]], []
    for ceiling, spiral in enumerate(spirals, n_states):
        old, new = _point(tape, spiral, state), _point(tape, spiral, results[NEXT:])
        if first:
            ceilings.append(_dot(tape, new, new))
        else:
            given.append(tape.less(_dot(tape, old, old), ceiling, strict=False))
            ceilings.append(_carried(tape, spiral.rate, ceiling, old, new))
    return tape.program([*results[:GIVEN], tape.all_of(given), *results[NEXT:], *ceilings])


def _carried(tape: Tape, rate: complex, ceiling: int, old: Sequence[int], new: Sequence[int]) -> int:
    """At least |new|², which is |turned|² + (new - turned) · (new + turned), where turned is rate × old."""
    turned = [_sum(tape, weights, old) for weights in ((rate.real, -rate.imag), (rate.imag, rate.real))]
    less, more = (
        [tape.apply(sign, *pair) for pair in zip(new, turned, strict=True)] for sign in (op.SUBTRACT, op.ADD)
    )
    parts = ceiling, _dot(tape, less, more), _dot(tape, new, new), tape.true
    return _sum(tape, (abs(rate) ** 2 * (1 + _SLACK), 1.0, _SLACK, UNDERFLOW), parts)


def _point(tape: Tape, spiral: Spiral, state: Sequence[int]) -> list[int]:
    sides = (spiral.row.real, spiral.centre.real), (spiral.row.imag, spiral.centre.imag)
    return [_sum(tape, [*row, -centre], [*state, tape.true]) for row, centre in sides]


def _sum(tape: Tape, weights: Sequence[float], parts: Sequence[int]) -> int:
    return _dot(tape, [tape.number(weight) for weight in weights], parts)


def _dot(tape: Tape, left: Sequence[int], right: Sequence[int]) -> int:
    return tape.fold(op.ADD, [tape.apply(op.MULTIPLY, *pair) for pair in zip(left, right, strict=True)])

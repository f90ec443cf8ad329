"""A claim proved by induction on the invariant set that a shield names, whatever the tree under it does.

A clamp that bounds nothing names a set: the states at whose inputs its condition fails. That is only a
candidate. It must be shown to hold the starts, to meet the claim, and never to be left by a step.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Generator, Iterator, Sequence
from typing import cast

import numpy as np

from dpic.expressions import expression as ex
from dpic.expressions import operators as op
from dpic.policy.decision import Arithmetic, clamped
from dpic.tape.lowering import TapeArithmetic, written
from dpic.tape.program import Floats, Program, Tape
from dpic_verify.closed_loop.engines.findings import Engine, Reach
from dpic_verify.closed_loop.loops import Loop
from dpic_verify.closed_loop.sets.formulas import Refutation, Runs
from dpic_verify.closed_loop.sets.pieces import Pieces, pieces_of

_WORK_OF_A_CASE, _WORK_OF_A_BOX = 1.5e-4, 0.05
_MOST_OUTPUTS = 4  # for which each corner of their range is tried as a way to come to rest


def check_shield(loop: Loop) -> Engine:
    """It ends at once if the shield names no set, or if the loop is not piecewise linear."""
    policy, claim = loop.policy, loop.claim
    for outside in (clamp.when for clamp in policy.clamps if clamp.is_idle and claim.always):
        pieces = pieces_of(loop.system, claim.condition, policy.outputs, ex.inputs_in([outside]))
        if pieces is None or (box := _box(pieces, outside)) is None:
            continue
        loop.work += _WORK_OF_A_BOX
        for rest in _rests(pieces, box):
            if (
                yield from _is_inductive(loop, _programs(loop, outside, pieces.kept, box, rest), pieces, box)
            ):
                yield Reach(1, "induction on the shield's invariant set, for any tree under it", True)
                return


def _box(pieces: Pieces, outside: ex.Condition) -> Floats | None:
    """A box around the set, from its bounds on single inputs and from the system's clips."""
    if pieces.estimate is None:
        return None
    ends = np.full((2, len(pieces.observed)), math.nan)
    for part in outside.parts if isinstance(outside, ex.AnyOf) else ():
        match part:
            case ex.Compare("<", ex.Sum((1,), (ex.Input(index),)), ex.Number(end)):
                ends[0, index] = np.fmin(ends[0, index], end)
            case ex.Compare("<", ex.Number(end), ex.Sum((1,), (ex.Input(index),))):
                ends[1, index] = np.fmax(ends[1, index], end)
    slopes = pieces.estimate[:, 1:]
    box = pieces.estimate[:, 0] + np.sort(np.where(slopes, slopes * ends[:, None], 0), axis=0).sum(axis=2)
    return pieces.settled(box, pieces.ranges, pieces.start) if np.isfinite(box).all() else None


def _rests(pieces: Pieces, box: Floats) -> Iterator[Floats | None]:
    """None, and then each box in which outputs held at their bounds leave a variable on a clip.

    A car that stops on the edge of the set has no margin, so rounding may leave it just outside.
    """
    yield None
    for corner in itertools.product(*pieces.ranges.T) if pieces.n_outputs <= _MOST_OUTPUTS else ():
        rest = pieces.settled(box, np.array([corner, corner]))
        if ((rest[0] == rest[1]) & (box[0] < box[1])).any():
            yield rest


def _programs(
    loop: Loop, outside: ex.Condition, kept: Sequence[int], box: Floats, rest: Floats | None
) -> tuple[Program, Program]:
    """Whether a state is in the set, and that with whether the next is. The tree's outputs are variables."""
    policy, system, n = loop.policy, loop.system, loop.n_states
    tape, named = Tape(loop.n_variables + len(policy.outputs)), range(n, loop.n_variables - len(system.noisy))

    def inputs(state: Sequence[int], pushes: Sequence[int], decision: Sequence[int]) -> list[int]:
        registers = [*state, *pushes]
        for definition in system.definitions:
            registers.append(written(tape, definition, registers, decision))
        return registers

    def within(state: Sequence[int], bounds: Floats) -> int:
        lows, highs = ([tape.number(end) for end in side] for side in bounds)
        values = [state[variable] for variable in kept]
        return tape.all_of(
            [tape.less(*pair, strict=False) for pair in zip(lows + values, values + highs, strict=True)]
        )

    def in_set(state: Sequence[int]) -> int:
        """This must depend on the state alone, so the disturbances are held at 0."""
        known = inputs(state, [tape.false] * len(named), undecided)
        holds = written(tape, ex.AllOf((loop.claim.condition, ex.Not(system.fails))), known)
        inside = written(tape, ex.Not(outside), [written(tape, term, known) for term in system.observations])
        at_rest = tape.false if rest is None else within(state, rest)
        return tape.all_of([within(state, box), holds, tape.any_of([inside, at_rest])])

    undecided = [tape.number(math.nan)] * len(policy.outputs)
    before = inputs(range(n), named, undecided)
    obs = [written(tape, term, before) for term in system.observations]
    for noise, index in enumerate(system.noisy, named.stop):
        obs[index] = tape.apply(op.ADD, obs[index], noise)
    if policy.inputs.precision == "float32":
        obs = [tape.apply(op.FLOAT32, value) for value in obs]
    ops = cast("Arithmetic[int, int]", TapeArithmetic(tape, obs))
    decision = [clamped(ops, policy, index, loop.n_variables + index) for index in range(len(policy.outputs))]
    acting = inputs(range(n), named, decision)
    following = [written(tape, term, acting, decision) for term in system.step]
    return tape.program([now := in_set(range(n))]), tape.program([now, in_set(following)])


def _is_inductive(
    loop: Loop, programs: tuple[Program, Program], pieces: Pieces, box: Floats
) -> Generator[None, None, bool]:
    states = np.outer([-math.inf, math.inf], np.ones(loop.n_states))
    states[:, pieces.kept] = box
    others = loop.system.bounds, np.array([(output.low, output.high) for output in loop.policy.outputs]).T
    for program, sources in zip(programs, (loop.system.start, states), strict=True):
        try:
            runs = Runs(program, np.hstack([sources, *others]))
        except (OverflowError, RecursionError):
            return False
        *given, (_, leaves) = runs.results
        for is_excluded in Refutation(runs).search([holds for holds, _ in given], leaves):
            loop.work += _WORK_OF_A_CASE
            if not is_excluded:
                return False
            yield None
    return True

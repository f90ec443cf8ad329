"""A claim proved by induction on the invariant set that a shield names, whatever the tree under it does.

A clamp that bounds nothing names a set: the states at whose inputs its condition fails. That is only a
candidate. It must be shown to hold the starts, to meet the claim, and never to be left by a step.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from dpic.base.signature import Output
from dpic.expressions import expression as ex
from dpic.expressions import operators as op
from dpic.policy.decision import Arithmetic, allowed_range
from dpic.policy.policy import Policy
from dpic.tape.lowering import TapeArithmetic, written
from dpic.tape.program import Floats, Program, Tape
from dpic_verify.closed_loop.engines.findings import Engine, Reach
from dpic_verify.closed_loop.loops import Loop
from dpic_verify.closed_loop.sets.formulas import Refutation, Runs
from dpic_verify.closed_loop.sets.pieces import Pieces, pieces_of

_WORK_OF_A_CASE, _WORK_OF_A_BOX = 1.5e-4, 0.05
_NARROW = 1e-3
_MOST_OUTPUTS = 4  # for which each corner of their range is tried as a way to come to rest


def check_shield(loop: Loop) -> Engine:
    """It ends at once if the shield names no set, or if the loop is not piecewise linear."""
    policy, claim = loop.policy, loop.claim
    for outside in (clamp.when for clamp in policy.clamps if clamp.is_idle and claim.always):
        pieces = pieces_of(loop.system, claim.condition, usable_outputs(policy), ex.inputs_in([outside]))
        if pieces is None or (box := _box(pieces, outside)) is None:
            continue
        loop.work += _WORK_OF_A_BOX
        for rest in _rests(pieces, box):
            programs = _programs(loop, outside, pieces.kept, box, rest)
            if (yield from _is_inductive(loop, programs, pieces, box)):
                # The rest of an `eventually` is the tree's own work.
                whose = "for any tree under it" if claim.condition != ex.TRUE else "under which no tree fails"
                yield Reach(1, f"induction on the shield's invariant set, {whose}", True)
                return


def usable_outputs(policy: Policy) -> list[Output]:
    """The outputs, within the constant bounds that the shield sets everywhere."""
    outputs = list(policy.outputs)
    for clamp in policy.clamps:
        if clamp.when == ex.TRUE and isinstance(clamp.low, float) and isinstance(clamp.high, float):
            own = outputs[clamp.output]
            low, high = np.clip([clamp.low, clamp.high], own.low, own.high)
            outputs[clamp.output] = replace(own, low=low, high=max(low, high))
    return outputs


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
    """None, and then boxes in which outputs held at their bounds keep a variable on a clip.

    A car that stops on the edge of the set has no margin, so rounding may leave it just outside.
    """
    yield None
    for corner in itertools.product(*pieces.ranges.T) if pieces.n_outputs <= _MOST_OUTPUTS else ():
        held = np.array([corner, corner])
        rest = pieces.settled(box, held)
        if (is_clipped := (rest[0] == rest[1]) & (box[0] < box[1])).any():
            room, share = np.where(is_clipped, 0.0, box - rest), 0.0
            for part in 0.5 ** np.arange(1, 31):  # as wide as it can be
                image = pieces.image(rest + (share + part) * room, held)
                share += part * (image == rest)[:, is_clipped].all()
            yield from (rest + share * room, rest + _NARROW * share * room)


def _programs(
    loop: Loop, outside: ex.Condition, kept: Sequence[int], box: Floats, rest: Floats | None
) -> tuple[Program, Program, Program]:
    """Whether a state is in the set. Then that, with whether the clamps leave a value, and with whether the
    next state is in the set. Each output is any value that they leave, so it is a variable.
    """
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
    ranges = [allowed_range(ops, policy, index) for index in range(len(policy.outputs))]
    has_value = tape.all_of([tape.less(low, high, strict=False) for low, high in ranges])
    decision = [
        ops.minimum(ops.maximum(own, low), high) for own, (low, high) in enumerate(ranges, loop.n_variables)
    ]
    acting = inputs(range(n), named, decision)
    following = [written(tape, term, acting, decision) for term in system.step]
    now = in_set(range(n))
    return tape.program([now]), tape.program([now, has_value]), tape.program([now, in_set(following)])


def _is_inductive(
    loop: Loop, programs: Sequence[Program], pieces: Pieces, box: Floats
) -> Generator[None, None, bool]:
    others = loop.system.bounds, np.array([(output.low, output.high) for output in loop.policy.outputs]).T
    steps = ((program, part) for program in programs[:0:-1] for part in _parts(loop, pieces, box))
    for program, states in itertools.chain([(programs[0], loop.system.start)], steps):
        try:
            runs = Runs(program, np.hstack([states, *others]))
        except (OverflowError, RecursionError):
            return False
        *given, (_, fails) = runs.results
        for is_excluded in Refutation(runs).search([holds for holds, _ in given], fails):
            loop.work += _WORK_OF_A_CASE
            if not is_excluded:
                return False
            yield None
    return True


def _parts(loop: Loop, pieces: Pieces, box: Floats) -> Iterator[Floats]:
    """Boxes of whole states that cover a box. What lies far out has large rounding errors, so is apart."""
    sides = [np.unique([*ends, *far.clip(*ends)]) for ends, far in zip(box.T, pieces.far.T, strict=True)]
    for spans in itertools.product(*(list(itertools.pairwise(side)) or [(*side, *side)] for side in sides)):
        states = np.outer([-math.inf, math.inf], np.ones(loop.n_states))
        states[:, pieces.kept] = np.transpose(spans)
        yield states

"""Simulation: episodes of a loop, played by the compiled interpreter."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dpic.base.deadline import Flag, check_time, time_is_up
from dpic.base.kernels import kernel
from dpic.tape.interpreter import evaluate, run_program
from dpic.tape.program import Floats, Integers, Program, Tape
from dpic_verify.closed_loop.loops import BROKEN, GOING, MARGIN, NEXT, Loop

_WORK_OF_A_CALL, _WORK_OF_AN_OPERATION = 3e-4, 3e-9


@kernel
def _play(
    program: Program,
    values: Floats,
    states: Floats,
    disturbances: Floats,
    steps: Integers,
    margins: Floats,
    track: Floats,
    stop: Flag,
) -> None:
    """Play an episode from each of `states`, for `steps[run]` steps at most, and leave its last state there.

    `disturbances[run]` has a row for each step, and repeats. `steps[run]` becomes the number taken, negated
    if the last one broke the claim. `margins[run]` widens to the least and the greatest margin met.
    `track[run, k]` takes the state after step k + 1, as far as it has room.
    """
    results, n_states = program.results, states.shape[1]
    for run in range(len(states)):
        step, going, broken = 0, True, False
        while step < steps[run] and going and not stop[0]:
            for axis in range(n_states):
                values[axis] = states[run, axis]
            for axis in range(disturbances.shape[2]):
                values[n_states + axis] = disturbances[run, step % disturbances.shape[1], axis]
            run_program(program, values)
            for axis in range(n_states):
                states[run, axis] = values[results[NEXT + axis]]
                if step < track.shape[1]:
                    track[run, step, axis] = states[run, axis]
            step, going, broken = step + 1, values[results[GOING]] != 0, values[results[BROKEN]] != 0
            margin = values[results[MARGIN]]
            margins[run, 0], margins[run, 1] = min(margins[run, 0], margin), max(margins[run, 1], margin)
        steps[run] = -step if broken else step


@dataclass(frozen=True)
class Runs:
    """Episodes. `slack` is how far each was from failing, lower being worse. `track` includes step 0."""

    steps: Integers
    failed: NDArray[np.bool_]
    slack: Floats
    track: Floats


def load_simulation() -> None:
    """Compile this module's kernels, or read them from the cache."""
    program, rows, steps = Tape(1).program([0] * (NEXT + 1)), np.zeros((0, 1)), np.zeros((0, 1, 1))
    evaluate(program, rows)
    _play(program, program.constants, rows, steps, np.zeros(0, np.int64), rows, steps, time_is_up())


def simulate(loop: Loop, starts: Floats, disturbances: Floats, horizon: int, recorded: int = 0) -> Runs:
    """Play until the claim is decided or `horizon` steps are taken. The first `recorded` steps are kept."""
    first = evaluate(loop.simulated_start, starts)
    steps = np.where(first[:, GOING] != 0, horizon, 0)
    states, margins = np.array(loop.clocked(starts), order="C"), np.repeat(first[:, [MARGIN]], 2, axis=1)
    track = np.full((len(starts), recorded, states.shape[1]), np.nan)
    program = loop.simulated_step
    disturbances = np.array(disturbances, order="C")
    _play(program, program.constants.copy(), states, disturbances, steps, margins, track, time_is_up())
    check_time()

    states, track = states[:, : loop.n_states], track[:, :, : loop.n_states]
    failed, steps = (steps < 0) | (first[:, BROKEN] != 0), np.abs(steps)
    loop.work += _WORK_OF_A_CALL + _WORK_OF_AN_OPERATION * float(steps.sum()) * (len(program.ops) + 1)
    if loop.claim.always:
        slack = margins[:, 0]
    else:
        missed = evaluate(loop.simulated_state, states)[:, GOING] != 0
        failed |= missed & (steps == loop.claim.within)
        # Of two episodes that arrive in the same step, the one that overshoots less is nearer to being late.
        slack = np.arctan(np.where(missed, margins[:, 1], np.abs(margins[:, 1]))) / 2 - steps
    return Runs(steps, failed, np.nan_to_num(slack), np.concatenate([starts[:, None], track], axis=1))

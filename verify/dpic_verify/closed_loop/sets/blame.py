"""Which variable's width kept a set of states from being shown safe."""

import numpy as np

from dpic.tape.program import Floats
from dpic_verify.closed_loop.loops import MARGIN, Loop
from dpic_verify.closed_loop.sets.affine import HIGH, LOW
from dpic_verify.closed_loop.sets.reachability import enclosure


def too_wide(loop: Loop, box: Floats) -> int | None:
    """The variable which, if it were known exactly, would most narrow the claim's margin after a step.

    Of equals it is the widest, and None if the (low, high) box is a point.
    """
    program, middle = loop.simulated_step, np.nan_to_num(box, posinf=0.0, neginf=0.0).mean(axis=0).clip(*box)

    def spread(variable: int) -> tuple[float, float]:
        narrowed = loop.clocked(np.where(np.arange(loop.n_states) == variable, middle, box))
        narrowed[:, loop.n_states :] = loop.claim.first
        low, high = enclosure(loop, program, narrowed)[program.results[MARGIN], [LOW, HIGH]].tolist()
        return high - low if high - low >= 0 else np.inf, box[0, variable] - box[1, variable]

    return min(np.flatnonzero(loop.relevant & (box[0] < box[1])).tolist(), key=spread, default=None)

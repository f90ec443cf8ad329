"""A search, by simulation, for an episode that leaves the `assume` under which a file's rules are proved."""

from __future__ import annotations

import numpy as np

from dpic.base.deadline import time_limit
from dpic.expressions import expression as ex
from dpic.spec.claims import Claims
from dpic.tape.interpreter import evaluate
from dpic.tape.lowering import written
from dpic.tape.program import Tape
from dpic_verify.closed_loop.wording import values

_STEPS = 1000  # of an episode, where a claim has no `within`
_MOST_EPISODES = 256


def outside_assumption(claims: Claims, assume: ex.Condition, seconds: float) -> str | None:
    """A line for the rules' verdicts, if a simulated episode shows the policy inputs that break `assume`."""
    policy, system = claims.policy, claims.system
    if assume == ex.TRUE or system.is_empty:
        return None
    horizon = max(
        (_STEPS if claim.within is None else claim.within for claim in claims.claims), default=_STEPS
    )
    from dpic_verify.closed_loop.flow.sampling import Sampler, load_simulation

    load_simulation()
    with time_limit(seconds):
        played, tape = Sampler(policy, system).recorded(horizon, _MOST_EPISODES), Tape(len(policy.inputs))
        inputs, steps = played.observations[played.taken], np.nonzero(played.taken)[1]
        program = tape.program([written(tape, assume, range(len(policy.inputs)))])
        if len(outside := np.flatnonzero(evaluate(program, inputs)[:, 0] == 0)):
            row = outside[steps[outside].argmin()]
            read = sorted({node.index for node in ex.walk(assume) if isinstance(node, ex.Input)})
            seen = values([policy.inputs.names[index] for index in read], inputs[row, read], ".9g")
            return f"the system leaves assume: a simulated episode has {seen} at step {steps[row]}"
    return None

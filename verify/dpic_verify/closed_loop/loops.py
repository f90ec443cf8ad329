"""A policy, a system and a claim, joined on one tape."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dpic.policy.policy import Policy
from dpic_verify.closed_loop import tape as op
from dpic_verify.closed_loop.claims import Claim
from dpic_verify.closed_loop.controller import decision
from dpic_verify.closed_loop.equations import computed, margin, written
from dpic_verify.closed_loop.systems import System
from dpic_verify.closed_loop.tape import Program, Tape

# The results of each program that makes a step: whether the next state breaks the claim, whether the episode
# must be followed beyond it, one more that depends on the program, and then that next state.
BROKEN, GOING, EXTRA, NEXT = range(4)
GIVEN = MARGIN = EXTRA


class Loop:
    """Simulation and proofs run the same operations, so they cannot disagree on what the loop is.

    `work` counts what has been done on the loop, in seconds of a usual machine. Unlike a clock, it repeats.
    """

    def __init__(self, policy: Policy, system: System, claim: Claim) -> None:
        self.policy, self.system, self.claim, self.work = policy, system, claim, 0.0
        self.n_states, self.n_variables = len(system.states), len(system.states) + len(system.disturbances)
        self._tape = tape = Tape(self.n_variables)
        self._state, named = range(self.n_states), range(self.n_variables - len(system.noisy))
        undecided = [tape.number(math.nan)] * len(policy.action_names)

        self._now = computed(tape, system.formulas, named, undecided)
        self._holds = written(tape, claim.condition, self._now)
        self._obs = [written(tape, observation, self._now) for observation in system.observations]
        for noise, index in enumerate(system.noisy, len(named)):
            self._obs[index] = tape.apply(op.ADD, self._obs[index], noise)
        if policy.inputs.precision == "float32":
            self._obs = [tape.apply(op.FLOAT32, value) for value in self._obs]
        self._decision = decision(tape, policy, self._obs)
        inputs = computed(tape, system.formulas, named, self._decision)
        self._next = [written(tape, equation, inputs, self._decision) for equation in system.step]
        self._then = computed(tape, system.formulas, [*self._next, *named[self.n_states :]], undecided)

    def _outcome(self, holds: int, ends: int) -> tuple[int, int]:
        """Whether a state breaks the claim, and whether the episode must be followed beyond it."""
        tape = self._tape
        fails, goes_on = tape.negation(holds), tape.negation(ends)
        if self.claim.always:
            return fails, tape.all_of([holds, goes_on])
        return tape.all_of([fails, ends]), tape.all_of([fails, goes_on])

    def _stepping(self, extra: int) -> Program:
        holds, ends = (
            written(self._tape, part, self._then) for part in (self.claim.condition, self.system.ends)
        )
        return self._tape.program([*self._outcome(holds, ends), extra, *self._next])

    @cached_property
    def simulated_start(self) -> Program:
        """Step 0, at which no episode has ended, with the MARGIN of the claim's condition."""
        outcome = self._outcome(self._holds, self._tape.false)
        return self._tape.program(
            [*outcome, margin(self._tape, self.claim.condition, self._now), *self._state]
        )

    @cached_property
    def simulated_step(self) -> Program:
        """A step, with the MARGIN of the claim's condition after it."""
        return self._stepping(margin(self._tape, self.claim.condition, self._then))

    @cached_property
    def start(self) -> Program:
        """Step 0, GIVEN that the state is one of the starts."""
        tape = self._tape
        lows, highs = ([tape.number(end) for end in side] for side in self.system.start)
        pairs = zip([*lows, *self._state], [*self._state, *highs], strict=True)
        inside = tape.all_of([tape.less(*pair, strict=False) for pair in pairs])
        return tape.program([*self._outcome(self._holds, tape.false), inside, *self._state])

    @cached_property
    def step(self) -> Program:
        """A step, GIVEN that the episode was followed this far: boxes also hold states that are not."""
        return self._stepping(self._outcome(self._holds, self._tape.false)[GOING])

    @cached_property
    def view(self) -> Program:
        """The policy's inputs, and then its decision."""
        return self._tape.program([*self._obs, *self._decision])

    @cached_property
    def steered(self) -> NDArray[np.bool_]:
        """For each state variable, whether the action bears on its next value."""
        return np.array(
            [not self._tape.needed([value])[0].isdisjoint(self._decision) for value in self._next]
        )

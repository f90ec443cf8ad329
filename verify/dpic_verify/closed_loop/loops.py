"""A policy, a system and a claim, joined on one tape."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dpic.base.errors import DpicError
from dpic.expressions import operators as op
from dpic.expressions.expression import FALSE, TRUE, AllOf, Not
from dpic.policy.policy import Policy
from dpic.spec.claims import Claim
from dpic.spec.systems import System
from dpic.tape.lowering import decision, robustness, written
from dpic.tape.program import Program, Tape

# The results of each program that makes a step: whether the next state breaks the claim, whether the episode
# must be followed beyond it, one more that depends on the program, and then that next state.
BROKEN, GOING, EXTRA, NEXT = range(4)
GIVEN = MARGIN = EXTRA


class Loop:
    """Simulation and proofs run the same operations, so they cannot disagree on what the loop is.

    `work` counts what has been done on the loop, in seconds of a usual machine. Unlike a clock, it repeats.
    """

    def __init__(self, policy: Policy, system: System, claim: Claim) -> None:
        if system.flow or claim.first:
            raise DpicError("claims with 'flow' or 'from' cannot be decided yet")
        self.policy, self.system, self.claim, self.work = policy, system, claim, 0.0
        self.n_states, self.n_variables = len(system.states), len(system.states) + len(system.disturbances)
        self._tape = tape = Tape(self.n_variables)
        self._state, named = range(self.n_states), range(self.n_variables - len(system.noisy))
        undecided = [tape.number(math.nan)] * len(policy.action_names)

        self._now = self._inputs(named, undecided)
        written(tape, claim.condition, self._now)  # early, since provers split on the first open test
        self._obs = [written(tape, observation, self._now) for observation in system.observations]
        for noise, index in enumerate(system.noisy, len(named)):
            self._obs[index] = tape.apply(op.ADD, self._obs[index], noise)
        if policy.inputs.precision == "float32":
            self._obs = [tape.apply(op.FLOAT32, value) for value in self._obs]
        self._decision = decision(tape, policy, self._obs)
        inputs = self._inputs(named, self._decision)
        self._next = [written(tape, equation, inputs, self._decision) for equation in system.step]
        self._then = self._inputs([*self._next, *named[self.n_states :]], undecided)

    def _inputs(self, variables: Sequence[int], decision: Sequence[int]) -> list[int]:
        """The registers that expressions read as inputs: the variables, and then each definition."""
        inputs = list(variables)
        for definition in self.system.definitions:
            inputs.append(written(self._tape, definition, inputs, decision))
        return inputs

    def _outcome(self, inputs: Sequence[int], may_end: bool) -> tuple[int, int]:
        """Whether a state breaks the claim, and whether the episode must be followed beyond it."""
        tape, conditions = self._tape, (self.claim.condition, self.system.fails, self.system.ends)
        holds, fails, ends = (written(tape, condition, inputs) for condition in conditions)
        lacks, ends = tape.negation(holds), ends if may_end else tape.false
        goes_on = [tape.negation(fails), tape.negation(ends)]
        if self.claim.always:
            return tape.any_of([lacks, fails]), tape.all_of([holds, *goes_on])
        return tape.any_of([tape.all_of([lacks, ends]), fails]), tape.all_of([lacks, *goes_on])

    def _margin(self, inputs: Sequence[int]) -> int:
        condition, fails = self.claim.condition, self.system.fails
        if self.claim.always and fails != FALSE:
            condition = AllOf((condition, Not(fails)))
        return robustness(self._tape, condition, inputs)

    @cached_property
    def simulated_start(self) -> Program:
        """Step 0, at which an episode may fail but does not end, with the robustness MARGIN there."""
        return self._tape.program([*self._outcome(self._now, False), self._margin(self._now), *self._state])

    @cached_property
    def simulated_step(self) -> Program:
        """A step, with the robustness MARGIN after it."""
        return self._tape.program([*self._outcome(self._then, True), self._margin(self._then), *self._next])

    @cached_property
    def start(self) -> Program:
        """Step 0, GIVEN that the state is one of the starts."""
        tape = self._tape
        lows, highs = ([tape.number(end) for end in side] for side in self.system.start)
        pairs = zip([*lows, *self._state], [*self._state, *highs], strict=True)
        inside = tape.all_of([tape.less(*pair, strict=False) for pair in pairs])
        return tape.program([*self._outcome(self._now, False), inside, *self._state])

    @cached_property
    def step(self) -> Program:
        """A step, GIVEN that the episode was followed this far: boxes also hold states that are not."""
        given = self._outcome(self._now, False)[GOING]
        return self._tape.program([*self._outcome(self._then, True), given, *self._next])

    @cached_property
    def conditions(self) -> Program:
        """Whether the claim's condition holds of a state, and whether the system's `fails` does."""
        parts = self.claim.condition, self.system.fails
        return self._tape.program([written(self._tape, part, self._now) for part in parts])

    @cached_property
    def view(self) -> Program:
        """The policy's inputs, and then its decision."""
        return self._tape.program([*self._obs, *self._decision])

    @cached_property
    def actuated(self) -> NDArray[np.bool_]:
        """For each state variable, whether the action bears on its next value."""
        return np.array(
            [not self._tape.needed([value])[0].isdisjoint(self._decision) for value in self._next]
        )


def obligations(policy: Policy, system: System, claim: Claim) -> list[Loop]:
    """The loops that must all be proved for a claim, its own first.

    An `eventually` follows an episode only until its condition holds. That the episode does not fail
    afterwards is a second obligation.
    """
    loops = [Loop(policy, system, claim)]
    if not claim.always and system.fails != FALSE:
        loops.append(Loop(policy, system, replace(claim, always=True, condition=TRUE)))
    return loops

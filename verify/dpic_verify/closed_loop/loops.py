"""A policy, a system and a claim, joined on one tape."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dpic.base.errors import DpicError
from dpic.expressions import operators as op
from dpic.expressions.expression import FALSE, TRUE, AllOf, Condition, Not, Number
from dpic.policy.policy import Policy
from dpic.spec.claims import Claim
from dpic.spec.systems import System
from dpic.tape.lowering import decision, robustness, written
from dpic.tape.program import Floats, Program, Tape

# The results of each program that makes a step: whether the next state breaks the claim, whether the episode
# must be followed beyond it, one more that depends on the program, and then that next state.
BROKEN, GOING, EXTRA, NEXT = range(4)
GIVEN = MARGIN = EXTRA


class Loop:
    """Simulation and proofs run the same operations, so they cannot disagree on what the loop is.

    `work` counts what has been done on the loop, in seconds of a usual machine. Unlike a clock, it repeats.
    """

    def __init__(self, policy: Policy, system: System, claim: Claim) -> None:
        if system.flow:
            raise DpicError("a system with 'flow' does not move in steps alone")
        self.policy, self.system, self.claim, self.work = policy, system, claim, 0.0
        self.n_states, self.n_variables = len(system.states), len(system.states) + len(system.disturbances)
        self._tape = tape = Tape(self.n_variables)
        self._steps: dict[int, Program] = {}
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

    def _condition(self, step: int) -> Condition:
        """Before the claim's first step, nothing breaks an `always` or meets an `eventually`."""
        if step >= self.claim.first:
            return self.claim.condition
        return TRUE if self.claim.always else FALSE

    def _outcome(self, inputs: Sequence[int], may_end: bool, step: int) -> tuple[int, int]:
        """Whether a step's state breaks the claim, and whether the episode must be followed beyond it."""
        tape, conditions = self._tape, (self._condition(step), self.system.fails, self.system.ends)
        holds, fails, ends = (written(tape, condition, inputs) for condition in conditions)
        lacks, ends = tape.negation(holds), ends if may_end else tape.false
        goes_on = [tape.negation(fails), tape.negation(ends)]
        if self.claim.always:
            return tape.any_of([lacks, fails]), tape.all_of([holds, *goes_on])
        return tape.any_of([tape.all_of([lacks, ends]), fails]), tape.all_of([lacks, *goes_on])

    def _margin(self, inputs: Sequence[int], step: int) -> int:
        condition, fails = self._condition(step), self.system.fails
        if self.claim.always and fails != FALSE:
            condition = AllOf((condition, Not(fails)))
        return robustness(self._tape, condition, inputs)

    def _simulated(self, inputs: Sequence[int], may_end: bool, step: int) -> Program:
        results = [*self._outcome(inputs, may_end, step), self._margin(inputs, step)]
        return self._tape.program([*results, *inputs[: self.n_states]])

    @cached_property
    def simulated_start(self) -> Program:
        """Step 0, at which an episode may fail but does not end, with the robustness MARGIN there."""
        return self._simulated(self._now, False, 0)

    @cached_property
    def simulated_state(self) -> Program:
        """The same, of a state at a step that counts."""
        return self._simulated(self._now, False, self.claim.first)

    @cached_property
    def simulated_step(self) -> Program:
        """A `clocked` step, with the robustness MARGIN after it."""
        return self._clocked(lambda step: self._simulated(self._then, True, step + 1))

    @cached_property
    def start(self) -> Program:
        """Step 0, GIVEN that the state is one of the starts."""
        tape = self._tape
        lows, highs = ([tape.number(end) for end in side] for side in self.system.start)
        pairs = zip([*lows, *self._state], [*self._state, *highs], strict=True)
        inside = tape.all_of([tape.less(*pair, strict=False) for pair in pairs])
        return tape.program([*self._outcome(self._now, False, 0), inside, *self._state])

    def step_after(self, step: int) -> Program:
        """The next step, GIVEN that the episode was followed this far: sets also hold other states."""
        phase = min(max(step - self.claim.first, -2), 0)
        if phase not in self._steps:
            given = self._outcome(self._now, False, step)[GOING]
            outcome = self._outcome(self._then, True, step + 1)
            self._steps[phase] = self._tape.program([*outcome, given, *self._next])
        return self._steps[phase]

    @property
    def step(self) -> Program:
        """A step from a state at which the claim counts."""
        return self.step_after(self.claim.first)

    @cached_property
    def clocked_step(self) -> Program:
        """Any step, on a `clocked` state."""
        return self._clocked(self.step_after)

    def clocked(self, states: Floats) -> Floats:
        """Starts, with one more variable if the claim has a `from`: the number of steps taken."""
        return np.pad(states, [(0, 0), (0, int(self.claim.first > 0))])

    def _clocked(self, after: Callable[[int], Program]) -> Program:
        """One program for all steps, from the one that follows each."""
        first, clock = self.claim.first, self.n_states
        if not first:
            return after(0)
        tape = Tape(self.n_variables + 1)
        variables = [*self._state, *range(clock + 1, self.n_variables + 1)]
        results = tape.replay(after(first), variables)
        for step in range(first - 1, max(first - 3, -1), -1):
            is_early = tape.less(clock, tape.number(step), strict=False)
            pairs = zip(tape.replay(after(step), variables), results, strict=True)
            results = [tape.select(is_early, *pair) for pair in pairs]
        return tape.program([*results, tape.apply(op.ADD, clock, tape.true)])

    @cached_property
    def relevant(self) -> NDArray[np.bool_]:
        """The cone of influence: for each state variable, whether it can ever bear on the claim."""
        results, found = list(self._outcome(self._now, True, self.claim.first)), set[int]()
        results += self._outcome(self._now, True, 0)
        while more := self._tape.needed(results)[0].intersection(self._state) - found:
            found |= more
            results = [self._next[variable] for variable in more]
        return np.isin(self._state, list(found))

    @cached_property
    def exogenous(self) -> NDArray[np.bool_]:
        """For each state variable, whether the action never bears on it."""
        steered = set(self._decision)
        sources = [self._tape.needed([value])[0] for value in self._next]
        while more := {variable for variable in self._state if steered & sources[variable]} - steered:
            steered |= more
        return ~np.isin(self._state, list(steered))

    @cached_property
    def reduced(self) -> Loop:
        """The loop in which each variable that is not `relevant` is held at 0. Its verdict is the same."""
        if self.relevant.all():
            return self
        pairs = zip(self.system.step, self.relevant, strict=True)
        step = tuple(equation if is_relevant else Number(0) for equation, is_relevant in pairs)
        start = np.where(self.relevant, self.system.start, 0.0)
        return Loop(self.policy, replace(self.system, start=start, step=step), self.claim)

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
        loops.append(Loop(policy, system, replace(claim, always=True, condition=TRUE, first=0)))
    return loops

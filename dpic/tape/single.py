"""One episode, a step at a time, with actions from the caller. It runs the code that `Simulator` runs."""

from collections.abc import Sequence

import numpy as np

from dpic.base.errors import DpicError
from dpic.policy.policy import Policy
from dpic.spec.systems import System
from dpic.tape.blocks import run_block
from dpic.tape.faults import fault_message
from dpic.tape.program import Floats
from dpic.tape.stepping import DUE, NEEDS_IMPLICIT, Stepper


class Episode:
    """`policy` is the one that the system was read for. Only its inputs and actions count."""

    def __init__(self, system: System, policy: Policy) -> None:
        self._system, self._policy = system, policy
        self._stepper = own = Stepper(system, policy, None)
        groups = own.state, own.disturbances, own.inputs, own.decision
        self._state, self._disturbances, self._inputs, self._decision = map(own.code.rows, groups)
        self._outcome = own.code.rows([own.reward, own.ended, own.failed, own.fault])
        self._values = own.initial.copy()

    @property
    def state(self) -> Floats:
        return self._values[self._state]

    def begin(self, start: Floats) -> None:
        self._values = self._stepper.initial.copy()
        self._values[self._state] = start
        run_block(self._stepper.start, self._values.reshape(-1, 1), 1)

    def observe(self, disturbances: Floats) -> Floats:
        """The observations, under the disturbances of the coming step."""
        self._values[self._disturbances] = disturbances
        run_block(self._stepper.observe, self._values.reshape(-1, 1), 1)
        return self._values[self._inputs]

    def step(self, decision: Sequence[float] | Floats) -> tuple[float, bool, bool]:
        """The reward, whether the episode has ended, and whether it has failed."""
        own, values = self._stepper, self._values
        before, block = values[: own.n_variables].copy(), values.reshape(-1, 1)
        values[self._decision] = decision
        run_block(own.move, block, 1)
        while not values[DUE]:
            run_block(own.move, block, 1)
        reward, ended, failed, fault = values[self._outcome].tolist()
        if fault == NEEDS_IMPLICIT:
            self._stepper = Stepper(self._system, self._policy, None, implicit=True)
            self._values = np.concatenate([before, self._stepper.initial[len(before) :]])
            return self.step(decision)
        if fault:
            raise DpicError(fault_message(own, values))
        return reward, bool(ended), bool(failed)

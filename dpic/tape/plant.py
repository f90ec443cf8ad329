"""A system's expressions at one state, on an assembler."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import reduce

from dpic.expressions import expression as ex
from dpic.expressions.operators import Term
from dpic.spec.systems import System
from dpic.tape.assembler import Value, registers
from dpic.tape.lowering import robustness, written


class Plant:
    """The system with given values for its state, its disturbances and the policy's decision."""

    def __init__(
        self,
        system: System,
        state: Sequence[Value],
        disturbances: Sequence[Value],
        decision: Sequence[Value],
        earlier: Plant | None = None,
    ) -> None:
        self.earlier = earlier  # the plant before the step that led here
        self.system, self.state, self.disturbances, self.decision = system, state, disturbances, decision
        self._tape, self._decided = state[0].tape, registers(decision)
        self._inputs = registers([*state, *disturbances[: len(disturbances) - len(system.noisy)]])
        self._conditions: dict[ex.Condition, ex.Condition] = {}  # what each named condition stands for
        self._margins: dict[ex.Condition, Value] = {}
        for definition in system.definitions:
            if isinstance(definition, ex.Condition):
                self._conditions[ex.Compare("<", ex.Number(0), ex.Input(len(self._inputs)))] = definition
            owner = earlier if earlier and len(self._inputs) in system.previous else self
            self._inputs.append(owner.value(definition).register)

    def at(self, state: Sequence[Value]) -> Plant:
        return Plant(self.system, state, self.disturbances, self.decision)

    def stepped(self, flowed: Sequence[Value]) -> Plant:
        """The plant after a step, given the state that the flow has left."""
        system = self.system
        state = [flowed[k] if k in system.flow else self.value(term) for k, term in enumerate(system.step)]
        return Plant(system, state, self.disturbances, self.decision, self)

    def value(self, term: Term) -> Value:
        return Value(self._tape, written(self._tape, term, self._inputs, self._decided))

    def observations(self) -> list[Value]:
        """What the policy is given, with the noise, in double."""
        seen, noisy = list(map(self.value, self.system.observations)), self.system.noisy
        for index, noise in zip(noisy, self.disturbances[len(self.disturbances) - len(noisy) :], strict=True):
            seen[index] += noise
        return seen

    def margin(self, condition: ex.Condition) -> Value:
        """The robustness of a condition. It is never NaN, and below 0 exactly where the condition fails."""
        margin, holds = self._robustness(condition), self.value(condition)
        zero = Value(self._tape, self._tape.false)
        return holds.select(zero.max(margin), (zero - sys.float_info.min).min(margin))

    def _robustness(self, condition: ex.Condition) -> Value:
        """`robustness`, which here also looks into named conditions."""
        if condition in self._conditions:
            if condition not in self._margins:
                self._margins[condition] = self._robustness(self._conditions[condition])
            return self._margins[condition]
        if isinstance(condition, ex.Not):
            return -self._robustness(condition.part)
        if isinstance(condition, ex.AllOf | ex.AnyOf) and condition.parts:
            join = Value.min if isinstance(condition, ex.AllOf) else Value.max
            return reduce(join, map(self._robustness, condition.parts))
        return Value(self._tape, robustness(self._tape, condition, self._inputs))

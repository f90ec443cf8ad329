"""A system's `flow` as block code: adaptive steps, each lane with its own step size and its own clock."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import reduce

from dpic.expressions import operators as op
from dpic.tape.assembler import Assembler, Value
from dpic.tape.plant import Plant
from dpic.tape.runge_kutta import Field, Step, dormand_prince, implicit_euler_extrapolation

RELATIVE_ERROR, ABSOLUTE_ERROR = 1e-8, 1e-12
"""What one step may add to the error of a variable."""

MOST_ATTEMPTS = 100_000
"""In one period."""

# As shares of the period: the longest step across a switch, the step along one, a step across a jump that is
# short enough whatever its error, and the shortest of all.
_ACROSS, _SLIDING, _JUMPING, _SHORTEST = 2.0**-10, 2.0**-12, 2.0**-36, 2.0**-60
_SWITCHES_BEFORE_SLIDING = 32
_STIFF_STEPS = 15  # in one period, at the edge of the explicit method's stability


class Integrator:
    """Carries `values`, the variables that flow, through one period after another.

    A lane takes explicit steps until it turns out `stiff`. From then on it needs the code that is written
    only if `implicit` is set. A solution that switches back and forth without end, as under dry friction,
    is followed in small fixed steps, which tend to Filippov's solution.
    """

    def __init__(self, code: Assembler, plant: Plant, values: list[Value], implicit: bool) -> None:
        assert plant.system.period is not None
        self._code, self._plant, self._implicit, self._period = code, plant, implicit, plant.system.period
        self._field = Field(plant)
        self.values = values
        self.left, self._size = code.variable(), code.variable(self._period)  # seconds
        self.stiff, self._attempts, self._switches, self._limited = code.variables(4)
        self.accepted, self._taken, self._error, self._switched, self._unstable = code.variables(5)
        self._ends = code.variables(len(self.values))
        self._shapes = [code.variables(3) for _ in self.values]

    def state(self, values: Sequence[Value]) -> list[Value]:
        """The whole state, given the variables that flow."""
        flowing = dict(zip(self._plant.system.flow, values, strict=True))
        return [flowing.get(place, held) for place, held in enumerate(self._plant.state)]

    def within_step(self, share: Value | float) -> list[Value]:
        """The variables that flow, when a share of the last attempt has passed."""
        if not isinstance(share, Value):
            if share in (0, 1):
                return self._ends if share else self.values
            share = self._code.constant(share)
        rest = -share + 1
        return [
            start + share * (end - start + rest * (a + share * (b + rest * c)))
            for start, end, (a, b, c) in zip(self.values, self._ends, self._shapes, strict=True)
        ]

    def attempt(self, due: Value) -> None:
        """Try a step, and say whether it is `accepted`. Lanes that are `due` begin a period."""
        code, state = self._code, self._plant.state
        fresh = {value: state[k] for value, k in zip(self.values, self._plant.system.flow, strict=True)}
        fresh |= dict.fromkeys((self._attempts, self._switches, self._limited), code.constant(0))
        fresh[self.left] = code.constant(self._period)
        code.assign({variable: due.select(first, variable) for variable, first in fresh.items()})
        # Equal steps fill the period, so that none is a sliver.
        code.assign({self._taken: self.left / -(-self.left / self._size).apply(op.FLOOR)})
        if not self._implicit:
            code.assign(self._outcome(dormand_prince(self._field, self.values, self._taken)))
        else:
            some = code.variable()
            for method, uses in ((dormand_prince, ~self.stiff), (implicit_euler_extrapolation, self.stiff)):
                code.assign({some: uses})
                with code.if_any(some):
                    outcome = self._outcome(method(self._field, self.values, self._taken))
                    code.assign({old: some.select(new, old) for old, new in outcome.items()})
        self._control()

    def _outcome(self, step: Step) -> dict[Value, Value]:
        errors = [
            abs(error) / (abs(start).max(abs(end)) * RELATIVE_ERROR + ABSOLUTE_ERROR) + (end - end)
            for start, end, error in zip(self.values, step.ends, step.errors, strict=True)
        ]
        outcome = {self._error: reduce(operator.add, errors), self._switched: step.switched}
        outcome |= {self._unstable: step.unstable, **dict(zip(self._ends, step.ends, strict=True))}
        for variables, shape in zip(self._shapes, step.shapes, strict=True):
            outcome |= zip(variables, shape, strict=True)
        return outcome

    def _control(self) -> None:
        """Judge the attempt, and choose the next one's size. The error is NaN if any value is not finite."""
        code, taken, error, period = self._code, self._taken, self._error, self._period
        if self._field.jumps:  # across a jump, the estimate can be some hundred times too low
            error = self._switched.select(error * 500, error)
        eighth_root = error.apply(op.SQRT).apply(op.SQRT).apply(op.SQRT)
        factor = code.constant(0.9) / (eighth_root * eighth_root.apply(op.SQRT))  # near the fifth root
        size, accepted = taken * code.constant(0.1).max(factor).min(5), error <= 1
        if self._field.switches:
            # No estimate of the error sees a pulse that lies between two stages.
            is_long = self._switched & (taken > period * _ACROSS)
            size, accepted = is_long.select(size.min(taken * 0.5), size), accepted & ~is_long
        if self._field.jumps:
            is_jump, slides = self._switched & (error < math.inf), self._switches >= _SWITCHES_BEFORE_SLIDING
            forced = slides.select(period * _SLIDING, period * _JUMPING)
            size = is_jump.select(slides.select(forced, size.max(forced)), size)
            accepted |= is_jump & (taken <= forced * 1.01)
        limited = self._limited + (accepted & self._unstable & ~self._switched & (taken * 50 < self.left))
        code.assign(
            {
                self.accepted: accepted,
                self._size: size.min(period),
                self._attempts: self._attempts + 1,
                self._switches: self._switches + (accepted & self._switched),
                self._limited: limited,
                self.stiff: self.stiff | (limited >= _STIFF_STEPS),
            }
        )

    def advance(self) -> dict[Value, Value]:
        """The assignments that move the lanes whose attempt was accepted."""
        moved = dict(zip(self.values, self._ends, strict=True)) | {self.left: self.left - self._taken}
        return {old: self.accepted.select(new, old) for old, new in moved.items()}

    def is_stuck(self) -> Value:
        return (self._size < self._period * _SHORTEST) | (self._attempts > MOST_ATTEMPTS)

"""Block code that follows a failure's condition along an episode."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from dpic.expressions import expression as ex
from dpic.spec.failures import Failure, Reading
from dpic.spec.systems import System
from dpic.tape.assembler import Assembler, Value
from dpic.tape.lowering import robustness, written
from dpic.tape.plant import Plant


@dataclass(frozen=True)
class Watched:
    """`system` has all of the environment's observations. `actions` has each of its actions, as a value of
    the policy's decision.
    """

    failure: Failure
    system: System
    actions: Sequence[ex.Action]


class Watch:
    """After how many steps the condition first held, or 0, and its least `margin` so far."""

    def __init__(self, code: Assembler, watched: Watched) -> None:
        self.failed_at, self.margin = code.variable(), code.variable(math.inf)
        self.limit = code.variable()  # the steps at which the episode is cut
        self._code, self._watched = code, watched

    def after_step(
        self, now: Plant, step: Value, due: Value, reward: Value, ended: Value, failed: Value
    ) -> dict[Value, Value]:
        """The assignments that take in the last step, given the disturbances of the next."""
        code, failure, system = self._code, self._watched.failure, now.system
        observations = Plant(self._watched.system, now.state, now.disturbances, now.decision).observations()

        def signed(flag: Value, condition: ex.Condition) -> Value:
            """Above 0 just where the flag is set, and elsewhere near 0 if its condition nearly holds."""
            nearness = -now.margin(ex.Not(condition))
            return flag.select(nearness.max(sys.float_info.min), nearness.min(0))

        def read(reading: Reading) -> Value:
            match reading.kind:
                case "input":
                    return observations[reading.place]
                case "state":
                    return now.state[reading.place]
                case "action":
                    return now.value(self._watched.actions[reading.place])
                case "reward":
                    return reward
                case "terminated":
                    return signed(ended | failed, ex.AnyOf((system.ends, system.fails)))
                case "truncated":
                    return (step >= self.limit).select(math.inf, -math.inf)
                case "has":
                    return code.constant(math.inf)
            return signed(failed, system.fails) if reading.kind == "truth" else failed  # its only key

        columns: list[int] = []
        for column in failure.columns:
            if isinstance(column, Reading):
                columns.append(read(column).register)
            else:
                columns.append(code.false if column is None else written(code, column, columns))
        holds = Value(code, written(code, failure.condition, columns))
        margin = Value(code, robustness(code, ex.Not(failure.condition), columns))
        counts = due & (step > 0)
        return {
            self.failed_at: (counts & holds & (self.failed_at <= 0)).select(step, self.failed_at),
            self.margin: counts.select(self.margin.min(margin), self.margin),
        }

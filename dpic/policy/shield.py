"""A shield: conditions on the inputs that forbid discrete actions or bound continuous ones."""

from __future__ import annotations

import operator
from dataclasses import dataclass

from dpic.base.errors import DpicError
from dpic.base.floats import FLOAT32_MAX, representable
from dpic.base.signature import Output, texts
from dpic.expressions.expression import Abs, Condition, Max, Min, Number, Sum, Value

MAX_JOINT_ACTIONS = 4096

# This share of a double is over half and under one and a half of the gap to either neighbour.
_ONE_STEP = 0.625 * 2.0**-52
ROUNDING = 2.0**-21  # of a limit: more than two roundings to float32
_LEAST_PADDING = 2.0**-126  # more than the gap between subnormal float32s


@dataclass(frozen=True)
class Guard:
    """Where `when` holds, the joint actions `forbids` are not allowed: see `decision.guarded`."""

    rule: str
    when: Condition
    forbids: tuple[int, ...]

    def __post_init__(self) -> None:
        texts([self.rule], "a rule's name")
        object.__setattr__(self, "forbids", tuple(sorted(set(map(operator.index, self.forbids)))))


@dataclass(frozen=True)
class Limit:
    """A bound that is computed from the inputs. If it is `strict`, the output may not equal it."""

    value: Value
    strict: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.value, Number) or not isinstance(self.strict, bool):
            raise DpicError("a limit is a formula, and strict or not")

    def bound(self, output: Output, is_upper: bool) -> Value:
        """The furthest double that it allows within an output's bounds. Where it is NaN, it allows all."""
        low, high, value = Number(output.low), Number(output.high), self.value
        if self.strict:
            step = Sum((_ONE_STEP, 1), (Abs(value), Number(2.0**-1074)))
            value = Sum((1, -1 if is_upper else 1), (value, step))
        return Max((low, Min((high, value)))) if is_upper else Min((high, Max((low, value))))

    def inside(self, output: Output, is_upper: bool, padding: float = 0.0) -> Value:
        """A value so far on the allowed side that an opposite limit there still leaves a float32."""
        bound, sign = self.bound(output, is_upper), -1.0 if is_upper else 1.0
        room = Number(sign * max(abs(padding), _LEAST_PADDING))
        return Sum((1.0, sign * ROUNDING, 1.0), (bound, Abs(bound), room))


@dataclass(frozen=True)
class Clamp:
    """Where `when` holds, an output must lie from `low` to `high`: see `decision.clamped`.

    Each is a float32 or a Limit.
    """

    rule: str
    when: Condition
    output: int
    low: float | Limit = -FLOAT32_MAX
    high: float | Limit = FLOAT32_MAX

    def __post_init__(self) -> None:
        texts([self.rule], "a rule's name")
        object.__setattr__(self, "output", operator.index(self.output))
        for name in ("low", "high"):
            if isinstance(getattr(self, name), Limit):
                continue
            bound = float(getattr(self, name)) + 0.0  # one zero, so the order of clamps cannot matter
            if not (abs(bound) <= FLOAT32_MAX and representable(bound, "float32")):
                raise DpicError(f"the bounds of rule {self.rule!r} must be finite float32 values")
            object.__setattr__(self, name, bound)

    @property
    def is_idle(self) -> bool:
        """Whether it bounds nothing. Its condition then only tells the verifier which states to avoid."""
        return (self.low, self.high) == (-FLOAT32_MAX, FLOAT32_MAX)

    @property
    def limits(self) -> list[Limit]:
        """The bounds that depend on the inputs."""
        return [end for end in (self.low, self.high) if isinstance(end, Limit)]

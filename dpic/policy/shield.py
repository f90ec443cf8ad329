"""A shield: conditions on the inputs that forbid discrete actions or bound continuous ones."""

from __future__ import annotations

import operator
from dataclasses import dataclass

from dpic.base.errors import DpicError
from dpic.base.floats import FLOAT32_MAX, representable
from dpic.base.signature import texts
from dpic.expressions.expression import Condition

MAX_JOINT_ACTIONS = 4096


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
class Clamp:
    """Where `when` holds, an output must lie from `low` to `high`, two float32s: see `decision.clamped`."""

    rule: str
    when: Condition
    output: int
    low: float = -FLOAT32_MAX
    high: float = FLOAT32_MAX

    def __post_init__(self) -> None:
        texts([self.rule], "a rule's name")
        object.__setattr__(self, "output", operator.index(self.output))
        for name in ("low", "high"):
            bound = float(getattr(self, name)) + 0.0  # one zero, so the order of clamps cannot matter
            if not (abs(bound) <= FLOAT32_MAX and representable(bound, "float32")):
                raise DpicError(f"the bounds of rule {self.rule!r} must be finite float32 values")
            object.__setattr__(self, name, bound)

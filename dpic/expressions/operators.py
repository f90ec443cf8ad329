"""The operators on doubles, and the functions that a system's equations have and policies lack."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dpic.base.floats import floor_to
from dpic.expressions import expression as ex

# Compiled kernels branch on these numbers, and rely on their order: those with two operands come first.
ADD, SUBTRACT, MULTIPLY, DIVIDE, MINIMUM, MAXIMUM = range(6)
NEGATE, ABSOLUTE, FLOAT32, FLOOR, SIN, COS, SQRT, EXP, FLOOR32 = range(6, 15)


class Operator(NamedTuple):
    """`name` is that of the function which only equations have. `is_curved` if it is not piecewise linear."""

    meaning: Callable[..., Any]
    name: str | None = None
    is_curved: bool = False


OPERATORS = {
    ADD: Operator(np.add),
    SUBTRACT: Operator(np.subtract),
    MULTIPLY: Operator(np.multiply),
    DIVIDE: Operator(np.divide),
    MINIMUM: Operator(min),
    MAXIMUM: Operator(max),
    NEGATE: Operator(np.negative),
    ABSOLUTE: Operator(abs),
    FLOAT32: Operator(np.float32, "float32"),
    FLOOR: Operator(np.floor, "floor", True),
    SIN: Operator(np.sin, "sin", True),
    COS: Operator(np.cos, "cos", True),
    SQRT: Operator(np.sqrt, None, True),
    EXP: Operator(np.exp, "exp", True),
    FLOOR32: Operator(lambda value: floor_to(value, "float32")),
}


@dataclass(frozen=True)
class Apply:
    """A named operator on its operand."""

    operator: int
    parts: tuple[Term, ...]


Term = ex.Expression | Apply


def children(term: Term) -> tuple[Term, ...]:
    return term.parts if isinstance(term, Apply) else ex.children(term)


def compute(operator: int, *operands: float) -> float:
    """The reference meaning of an operator, with IEEE's result where Python would raise."""
    with np.errstate(all="ignore"):
        return float(OPERATORS[operator].meaning(*operands))

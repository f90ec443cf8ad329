"""The operators on doubles, and the two kinds of expression that a system's equations have and rules lack."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dpic.expressions import expression as ex

# Compiled kernels branch on these numbers, and rely on their order: those with two operands come first.
ADD, SUBTRACT, MULTIPLY, DIVIDE, MINIMUM, MAXIMUM = range(6)
NEGATE, ABSOLUTE, FLOAT32, FLOOR, SIN, COS, SQRT, EXP = range(6, 14)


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
    SQRT: Operator(np.sqrt, "sqrt", True),
    EXP: Operator(np.exp, "exp", True),
}


@dataclass(frozen=True)
class Apply:
    """An operator on its operands: a product or quotient of variables, or a function."""

    operator: int
    parts: tuple[Term, ...]


@dataclass(frozen=True)
class Conditional:
    """`parts` are a test, the value where it holds, and the value where it does not."""

    parts: tuple[Term, Term, Term]


Term = ex.Expression | Apply | Conditional


def compute(operator: int, *operands: float) -> float:
    """The reference meaning of an operator, with IEEE's result where Python would raise."""
    with np.errstate(all="ignore"):
        return float(OPERATORS[operator].meaning(*operands))

"""Numbers and conditions over a policy's inputs and action: what splits, rules and shields are made of.

Everything is computed as Python computes it: in double, and one operation at a time. An ordering or `==`
with NaN is false. Expressions are hashable values, so identical terms are equal.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

from dpic.base.errors import DpicError


@dataclass(frozen=True)
class Number:
    value: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "value", float(self.value))
        if math.isnan(self.value):
            raise DpicError("a constant is NaN")


@dataclass(frozen=True)
class Input:
    index: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "index", operator.index(self.index))


@dataclass(frozen=True)
class Action:
    """A continuous output, or for a discrete head the entry of `values` at the chosen index."""

    index: int
    values: tuple[float, ...] | None = None


@dataclass(frozen=True)
class Sum:
    """`weights[0] * parts[0] + weights[1] * parts[1] + ...`, from left to right.

    Each product is rounded before it is added. Learnt weights are float32, so that their products with
    float32 inputs are exact, and a compiler may fuse them with the addition.
    """

    weights: tuple[float, ...]
    parts: tuple[Value, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "weights", tuple(map(float, self.weights)))
        object.__setattr__(self, "parts", tuple(self.parts))
        if not self.parts or len(self.weights) != len(self.parts):
            raise DpicError("a sum needs one weight for each of its parts, and at least one part")
        if not all(map(math.isfinite, self.weights)):
            raise DpicError("a factor must be finite")


@dataclass(frozen=True)
class Quotient:
    """`part / divisor`, which is not the same as a product with `1 / divisor`."""

    part: Value
    divisor: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "divisor", float(self.divisor))
        if not 0 < abs(self.divisor) < math.inf:
            raise DpicError("a divisor must be finite, and not zero")


@dataclass(frozen=True)
class Abs:
    part: Value


@dataclass(frozen=True)
class Min:
    """As Python's `min`: NaN if the first part is, while any other part that is NaN is passed over."""

    parts: tuple[Value, ...]


@dataclass(frozen=True)
class Max:
    """As Python's `max`: see `Min`."""

    parts: tuple[Value, ...]


@dataclass(frozen=True)
class Compare:
    """`a > b` is `b < a`, and `a != b` is `Not(a == b)`."""

    operator: Literal["<", "<=", "=="]
    left: Value
    right: Value


@dataclass(frozen=True)
class IsNan:
    part: Value


@dataclass(frozen=True)
class Not:
    part: Condition


@dataclass(frozen=True)
class AllOf:
    parts: tuple[Condition, ...]


@dataclass(frozen=True)
class AnyOf:
    parts: tuple[Condition, ...]


Value = Number | Input | Action | Sum | Quotient | Abs | Min | Max
Condition = Compare | IsNan | Not | AllOf | AnyOf
Expression = Value | Condition

Kind = TypeVar("Kind", bound=Expression)
Variable = TypeVar("Variable", Input, Action)

TRUE = AllOf(())
FALSE = AnyOf(())

COMPARISONS = {"<": operator.lt, "<=": operator.le, "==": operator.eq}


def children(expression: Expression) -> tuple[Expression, ...]:
    """The expressions directly inside one."""
    match expression:
        case Number() | Input() | Action():
            return ()
        case Compare(_, left, right):
            return left, right
        case Quotient() | Abs() | IsNan() | Not():
            return (expression.part,)
    return expression.parts


def walk(expression: Expression) -> Iterator[Expression]:
    """An expression and all that are inside it."""
    pending = [expression]
    while pending:
        yield (node := pending.pop())
        pending.extend(children(node))


def inputs_read(expression: Expression) -> list[int]:
    """The index of each input in an expression, as often as it is read."""
    return [node.index for node in walk(expression) if isinstance(node, Input)]


def substituted(expression: Kind, kind: type[Variable], substitute: Callable[[Variable], Value]) -> Kind:
    """The expression with another value in the place of each input, or of each action."""
    node: Any = expression
    parts: Any = tuple(substituted(part, kind, substitute) for part in children(node))
    if isinstance(node, kind):
        node = substitute(node)
    elif isinstance(node, Compare):
        node = replace(node, left=parts[0], right=parts[1])
    elif parts:
        node = replace(node, parts=parts) if hasattr(node, "parts") else replace(node, part=parts[0])
    result: Kind = node
    return result


def is_linear(value: Value) -> bool:
    """Whether a value is made of inputs and finite numbers by sums and quotients alone."""
    return all(
        math.isfinite(node.value) if isinstance(node, Number) else isinstance(node, Input | Sum | Quotient)
        for node in walk(value)
    )


def is_flat(total: Sum) -> bool:
    """Whether a sum is a weight for each of some inputs and nothing else, as a learnt split's is."""
    return all(isinstance(part, Input) for part in total.parts)


def value_of(value: Value, obs: Sequence[float], decision: Sequence[float] = ()) -> float:
    """The reference meaning of a value. `obs` holds Python floats, already in the inputs' precision."""
    match value:
        case Input(index):
            return obs[index]
        case Number(number):
            return number
        case Sum(weights, parts):
            total = -0.0  # the one start that leaves every first product as it is
            for weight, part in zip(weights, parts, strict=True):
                total += weight * value_of(part, obs, decision)
            return total
        case Action(index, table):
            return decision[index] if table is None else table[int(decision[index])]
        case Quotient(part, divisor):
            return value_of(part, obs, decision) / divisor
        case Abs(part):
            return abs(value_of(part, obs, decision))
    numbers = [value_of(part, obs, decision) for part in value.parts]
    return min(numbers) if isinstance(value, Min) else max(numbers)


def holds(condition: Condition, obs: Sequence[float], decision: Sequence[float] = ()) -> bool:
    """The reference meaning of a condition."""
    match condition:
        case Compare(name, left, right):
            return bool(COMPARISONS[name](value_of(left, obs, decision), value_of(right, obs, decision)))
        case IsNan(value):
            return math.isnan(value_of(value, obs, decision))
        case Not(part):
            return not holds(part, obs, decision)
    combine = all if isinstance(condition, AllOf) else any
    return combine(holds(part, obs, decision) for part in condition.parts)

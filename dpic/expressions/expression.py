"""Numbers and conditions over a policy's inputs and action: what splits, rules and shields are made of.

Everything is computed as Python computes it: in double, and one operation at a time. An ordering or `==`
with NaN is false. Where Python would raise, the result is IEEE's. Expressions are hashable values, so
identical terms are equal.
"""

from __future__ import annotations

import math
import operator
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from keyword import iskeyword
from typing import Any, Literal, TypeVar

from dpic.base.errors import DpicError

MAX_POWER = 16
MAX_WRITTEN_OUT = 200_000  # parts, and
MAX_LEVELS = 120  # levels of them, in an expression with its features written out


def _keep_zeros_apart(node: Number | Sum, numbers: tuple[float, ...]) -> None:
    """Python holds 0.0 and -0.0 equal, but a quotient tells them apart. So equality must see their signs."""
    if 0 in numbers:
        object.__setattr__(node, "_zeros", str([number for number in numbers if not number]))


@dataclass(frozen=True)
class Number:
    value: float
    _zeros: str = field(init=False, repr=False, default="")

    def __post_init__(self) -> None:
        object.__setattr__(self, "value", float(self.value))
        _keep_zeros_apart(self, (self.value,))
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
    _zeros: str = field(init=False, repr=False, default="")

    def __post_init__(self) -> None:
        object.__setattr__(self, "weights", tuple(map(float, self.weights)))
        _keep_zeros_apart(self, self.weights)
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
class Product:
    """Of two variables. A constant factor is a Sum's weight."""

    left: Value
    right: Value


@dataclass(frozen=True)
class Ratio:
    """`left / right`, for a divisor that varies. Division by zero gives an infinity or NaN."""

    left: Value
    right: Value


@dataclass(frozen=True)
class Power:
    """`part * part * ...`, from left to right. Libraries differ in how their `pow` rounds."""

    part: Value
    exponent: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "exponent", operator.index(self.exponent))
        if not 2 <= self.exponent <= MAX_POWER:
            raise DpicError(f"an exponent must be from 2 to {MAX_POWER}")


@dataclass(frozen=True)
class Sqrt:
    """NaN below zero."""

    part: Value


@dataclass(frozen=True)
class Conditional:
    test: Condition
    then: Value
    otherwise: Value


@dataclass(frozen=True)
class Feature:
    """A value of the inputs with a name, by which people read it. It means its `part`."""

    name: str
    part: Value

    def __post_init__(self) -> None:
        check_name(self.name)
        if any(isinstance(node, Action) for node in walk(self.part, into_features=False)):
            raise DpicError(f"the feature {self.name!r} may read only inputs")
        check_extent(self)

    @cached_property
    def extent(self) -> tuple[int, int]:
        return extent(self.part)

    @cached_property
    def inputs(self) -> frozenset[int]:
        """The indices of those that it reads."""
        return frozenset(inputs_in([self.part]))

    @cached_property
    def uses(self) -> list[Feature]:
        """The features that it is made from, each after those that it uses."""
        return features_in([self.part])

    @cached_property
    def _hash(self) -> int:
        return hash((self.name, self.part))

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return Feature, (self.name, self.part)  # the hash of a text differs between processes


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
class Among:
    """`part in values`. They are kept in rising order."""

    part: Value
    values: tuple[float, ...]

    def __post_init__(self) -> None:
        values = {Number(value).value + 0.0 for value in self.values}
        if not values:
            raise DpicError("a set of values is empty")
        object.__setattr__(self, "values", tuple(sorted(values)))

    @property
    def equalities(self) -> AnyOf:
        """The same condition, with a comparison for each value."""
        return AnyOf(tuple(Compare("==", self.part, Number(value)) for value in self.values))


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


Nonlinear = Product | Ratio | Power | Sqrt | Conditional
Value = Number | Input | Action | Sum | Quotient | Abs | Min | Max | Nonlinear | Feature
Condition = Compare | Among | IsNan | Not | AllOf | AnyOf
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
        case Compare() | Product() | Ratio():
            return expression.left, expression.right
        case Quotient() | Power() | Sqrt() | Feature() | Abs() | Among() | IsNan() | Not():
            return (expression.part,)
        case Conditional(test, then, otherwise):
            return test, then, otherwise
    return expression.parts


def with_children(expression: Kind, parts: Sequence[Any]) -> Kind:
    """The expression with others in the places of its `children`."""
    node: Any = expression
    if hasattr(node, "parts"):
        node = replace(node, parts=tuple(parts))
    elif parts:
        fields = (("part",), ("left", "right"), ("test", "then", "otherwise"))[len(parts) - 1]
        node = replace(node, **dict(zip(fields, parts, strict=True)))
    result: Kind = node
    return result


def walk(expression: Expression, into_features: bool = True) -> Iterator[Expression]:
    """An expression and all that are inside it."""
    pending = [expression]
    while pending:
        yield (node := pending.pop())
        if into_features or not isinstance(node, Feature):
            pending.extend(children(node))


def features_in(expressions: Iterable[Expression]) -> list[Feature]:
    """Each feature in some expressions once, after those that it uses."""
    found: dict[Feature, None] = {}
    for expression in expressions:
        for node in reversed(list(walk(expression, into_features=False))):
            if isinstance(node, Feature) and node not in found:
                found |= dict.fromkeys([*node.uses, node])
    return list(found)


def inputs_in(expressions: Iterable[Expression]) -> set[int]:
    """The indices of the inputs that some expressions read."""
    nodes = [node for expression in expressions for node in walk(expression, into_features=False)]
    behind = {node.inputs for node in nodes if isinstance(node, Feature)}
    return {node.index for node in nodes if isinstance(node, Input)}.union(*behind)


def extent(expression: Expression) -> tuple[int, int]:
    """How many parts an expression has with its features written out, and how many levels."""
    count, levels, pending = 0, 0, [(expression, 1)]
    while pending and count <= MAX_WRITTEN_OUT:
        node, level = pending.pop()
        size, below = node.extent if isinstance(node, Feature) else (0, 0)
        count, levels = count + 1 + size, max(levels, level + below)
        if not size:
            pending += ((part, level + 1) for part in children(node))
    return count, levels


def check_extent(expression: Expression) -> None:
    """Names that build on each other can stand for far more than their text."""
    count, levels = extent(expression)
    if count > MAX_WRITTEN_OUT or levels > MAX_LEVELS:
        raise DpicError(f"written out, this has over {MAX_WRITTEN_OUT} parts, or over {MAX_LEVELS} levels")


def check_name(name: object) -> None:
    """Refuse what an expression could not refer to."""
    is_word = isinstance(name, str) and name.isidentifier() and not iskeyword(name)
    if not (is_word and unicodedata.is_normalized("NFKC", str(name))):
        raise DpicError(f"{str(name)[:60]!r} cannot be a name; use letters, digits and _")


def inputs_read(expression: Expression) -> list[int]:
    """The index of each input in an expression, as often as it is read."""
    return [node.index for node in walk(expression) if isinstance(node, Input)]


def substituted(expression: Kind, kind: type[Variable], substitute: Callable[[Variable], Value]) -> Kind:
    """The expression with another value in the place of each input, or of each action."""
    if isinstance(expression, kind):
        result: Any = substitute(expression)
    elif kind is Action and isinstance(expression, Feature):
        result = expression
    else:
        result = with_children(expression, [substituted(p, kind, substitute) for p in children(expression)])
    same_kind: Kind = result
    return same_kind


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
        case Feature(_, part):
            return value_of(part, obs, decision)
        case Conditional(test, then, otherwise):
            return value_of(then if holds(test, obs, decision) else otherwise, obs, decision)
        case Product(left, right):
            return value_of(left, obs, decision) * value_of(right, obs, decision)
        case Ratio(left, right):
            top, bottom = value_of(left, obs, decision), value_of(right, obs, decision)
            return top / bottom if bottom else top * math.copysign(math.inf, bottom)
        case Power(part, exponent):
            return reduce(operator.mul, [value_of(part, obs, decision)] * exponent)
        case Sqrt(part):
            return math.sqrt(square) if (square := value_of(part, obs, decision)) >= 0 else math.nan
    numbers = [value_of(part, obs, decision) for part in value.parts]
    return min(numbers) if isinstance(value, Min) else max(numbers)


def holds(condition: Condition, obs: Sequence[float], decision: Sequence[float] = ()) -> bool:
    """The reference meaning of a condition."""
    match condition:
        case Compare(name, left, right):
            return bool(COMPARISONS[name](value_of(left, obs, decision), value_of(right, obs, decision)))
        case Among(value, values):
            return value_of(value, obs, decision) in values
        case IsNan(value):
            return math.isnan(value_of(value, obs, decision))
        case Not(part):
            return not holds(part, obs, decision)
    combine = all if isinstance(condition, AllOf) else any
    return combine(holds(part, obs, decision) for part in condition.parts)

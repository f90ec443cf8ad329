"""One spelling for expressions that compute the same doubles, so that a rule meets a split it repeats."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from dpic.expressions import expression as ex


def rebuilt(expression: ex.Kind, change: Callable[[Any], Any]) -> ex.Kind:
    """The expression with a change made to each of its children."""
    return ex.with_children(expression, list(map(change, ex.children(expression))))


def canonical(expression: Any) -> Any:
    """The same function without the names of features, factors of 1, or brackets that change nothing."""
    if isinstance(expression, ex.Number | ex.Input | ex.Action):
        return expression
    if isinstance(expression, ex.Feature):
        return canonical(expression.part)
    node = rebuilt(expression, canonical)
    is_constant = isinstance(node, ex.Value) and all(
        isinstance(part, ex.Number) for part in ex.children(node)
    )
    if is_constant and not math.isnan(number := ex.value_of(node, ())):
        return ex.Number(number)
    match node:
        case ex.Sum():
            return _flattened(node)
        case ex.Product(ex.Number(factor), part) | ex.Product(part, ex.Number(factor)) if math.isfinite(
            factor
        ):
            return _flattened(ex.Sum((factor,), (part,)))
        case ex.Product(left, right):
            names = repr(left), repr(right)
            if names[0] == names[1]:
                return ex.Power(left, 2)
            return node if names[0] < names[1] else ex.Product(right, left)
        case ex.Ratio(part, ex.Number(divisor)) if 0 < abs(divisor) < math.inf:
            return ex.Quotient(part, divisor)
    return node


def _flattened(total: ex.Sum) -> ex.Value:
    terms: list[tuple[float, ex.Value]] = []
    for weight, part in zip(total.weights, total.parts, strict=True):
        if isinstance(part, ex.Sum) and len(part.parts) == 1 and 1 in (abs(weight), abs(part.weights[0])):
            weight, part = weight * part.weights[0], part.parts[0]
        if isinstance(part, ex.Sum) and weight == 1 and not terms:
            terms += zip(part.weights, part.parts, strict=True)
        else:
            terms.append((weight, part))
    return terms[0][1] if len(terms) == 1 and terms[0][0] == 1 else ex.Sum(*zip(*terms, strict=True))


def isolated(condition: ex.Condition) -> ex.Condition:
    """The same condition, with a continuous output alone on its side of each test where that is exact."""
    if isinstance(condition, ex.Not | ex.AllOf | ex.AnyOf):
        return rebuilt(condition, isolated)
    if not isinstance(condition, ex.Compare) or _reads_output(condition.left) == _reads_output(
        condition.right
    ):
        return condition
    name, is_left = condition.operator, _reads_output(condition.left)
    own, other = (condition.left, condition.right)[:: 1 if is_left else -1]
    if name == "==":
        return isolated(ex.AllOf((ex.Compare("<=", own, other), ex.Compare("<=", other, own))))

    def compared(own: ex.Value, other: ex.Value, sign: float = 1) -> ex.Condition:
        other = other if sign > 0 else _negative(other)
        return isolated(ex.Compare(name, *((own, other) if is_left == (sign > 0) else (other, own))))

    match own:
        case ex.Sum((1 | -1 as sign,), (part,)):
            return compared(part, other, sign)
        case ex.Abs(part) if not any(isinstance(node, ex.Abs) for node in ex.walk(part)):
            return (ex.AllOf if is_left else ex.AnyOf)((compared(part, other, -1), compared(part, other)))
        case ex.Sum(weights, (_, _) as parts) if isinstance(other, ex.Number) and not other.value:
            # Rounding keeps the sign of a sum, and an output is finite.
            at = int(_reads_output(parts[1]))
            if (
                isinstance(parts[at], ex.Action)
                and abs(weights[at]) == 1
                and not _reads_output(parts[1 - at])
            ):
                weight, rest = -weights[1 - at], parts[1 - at]
                rest = rest if weight == 1 else ex.Sum((weight,), (rest,))
                return compared(parts[at], rest, weights[at])
    return condition


def _reads_output(value: ex.Value) -> bool:
    return any(isinstance(node, ex.Action) for node in ex.walk(value))


def _negative(value: ex.Value) -> ex.Value:
    match value:
        case ex.Number(number):
            return ex.Number(-number)
        case ex.Sum((-1,), (part,)):
            return part
    return ex.Sum((-1,), (value,))

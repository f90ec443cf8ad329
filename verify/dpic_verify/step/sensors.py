"""Which inputs can make a condition false by being NaN, as those of a failed sensor are."""

from __future__ import annotations

from collections.abc import Iterable

from dpic.expressions import expression as ex
from dpic_verify.logic.formulas import Every, Formula, Test, Within, negation


def dead_sensors(when: Formula, assume: Formula) -> list[int]:
    """The inputs that `assume` lets be NaN and that `when` compares with no `isnan` to cover for them."""
    blind, _ = _at_nan(when)
    return sorted(blind - _at_nan(negation(assume))[1]) if blind else []


def undefined_sides(condition: ex.Condition) -> list[ex.Value]:
    """The values that a condition needs to compare, and that hold a quotient or a root."""
    if isinstance(condition, ex.AllOf | ex.AnyOf):
        return [side for part in condition.parts for side in undefined_sides(part)]
    sides = (condition.left, condition.right) if isinstance(condition, ex.Compare) else ()
    return [side for side in sides if any(isinstance(node, ex.Ratio | ex.Sqrt) for node in ex.walk(side))]


def excusing(condition: ex.Condition) -> ex.Condition:
    """The condition, with each comparison also true where one of its `undefined_sides` is NaN."""
    if isinstance(condition, ex.AllOf | ex.AnyOf):
        return type(condition)(tuple(map(excusing, condition.parts)))
    return ex.AnyOf((condition, *map(ex.IsNan, undefined_sides(condition))))


def _at_nan(formula: Formula) -> tuple[set[int], set[int]]:
    """The inputs whose NaN makes some needed part false, and those whose NaN makes the whole true."""
    if isinstance(formula, Within):
        read, is_true = {formula.index} if formula.index >= 0 else set(), formula.span.nan
    elif isinstance(formula, Test):
        is_true = formula.truth == isinstance(formula.atom, ex.IsNan)
        read = _passing_nan(formula.atom) if is_true else set(ex.inputs_read(formula.atom))
    elif not formula.parts:
        return set(), set()
    else:
        blinds, covers = zip(*map(_at_nan, formula.parts), strict=True)
        covered = set.intersection(*covers) if isinstance(formula, Every) else _union(covers)
        return _union(blinds) - covered, covered
    return (set(), read) if is_true else (read, set())


def _passing_nan(expression: ex.Expression) -> set[int]:
    """The inputs whose NaN is sure to reach the top of an expression."""
    if isinstance(expression, ex.Input):
        return {expression.index}
    if isinstance(expression, ex.Conditional):
        return _passing_nan(expression.then) & _passing_nan(expression.otherwise)
    parts = ex.children(expression)
    return _union(map(_passing_nan, parts[:1] if isinstance(expression, ex.Min | ex.Max) else parts))


def _union(sets: Iterable[set[int]]) -> set[int]:
    return set().union(*sets)

"""Conditions in negation normal form, with all that reads a single input merged into one set of values."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from dpic.base.floats import Precision, floor_to, nearest
from dpic.base.spans import ANYTHING, NAN, NOTHING, Span, step
from dpic.expressions import expression as ex
from dpic_verify.logic.canonical import canonical, rebuilt
from dpic_verify.logic.intervals import Atom, Crossed, solutions


@dataclass(frozen=True, slots=True)
class Within:
    """Input `index`, or continuous output `~index`, lies in `span`; `outside` is all the rest."""

    index: int
    span: Span
    outside: Span


@dataclass(frozen=True, slots=True)
class Test:
    """An atom that reads several variables is true, or is false."""

    atom: Atom
    truth: bool = True


@dataclass(frozen=True, slots=True)
class Every:
    parts: tuple[Formula, ...]


@dataclass(frozen=True, slots=True)
class Some:
    parts: tuple[Formula, ...]


Formula = Within | Test | Every | Some

YES = Every(())
NO = Some(())

_MERGED_IN_TURN = 64  # more parts go by halves, or merging one input's sets would take quadratic time
_MOST_CONDITIONALS = 5  # each doubles a comparison
_LARGEST_TO_SPREAD = 1000  # the rest of a comparison is copied for each part of its `min` or `max`


def every(parts: Iterable[Formula]) -> Formula:
    return _joined(Every, parts, YES, NO)


def some(parts: Iterable[Formula]) -> Formula:
    return _joined(Some, parts, NO, YES)


def _joined(kind: type[Every | Some], parts: Iterable[Formula], neutral: Formula, final: Formula) -> Formula:
    """Flatten, fold constants, and merge the sets of each input. `YES` and `NO` can be told by identity."""
    sets: dict[int, Within] = {}
    others: list[Formula] = []
    for outer in parts:
        for part in outer.parts if isinstance(outer, kind) else (outer,):
            if isinstance(part, Within) and part.index in sets:
                part = _merged(sets[part.index], part, kind)
            if part is final:
                return final
            if isinstance(part, Within):
                sets[part.index] = part
            else:
                others.append(part)
    kept = (*sets.values(), *others)
    return kind(kept) if len(kept) > 1 else kept[0] if kept else neutral


def _merged(first: Within, second: Within, kind: type) -> Formula:
    if kind is Every:
        return _within(first.index, first.span & second.span, first.outside | second.outside)
    return _within(first.index, first.span | second.span, first.outside & second.outside)


def _within(index: int, span: Span, outside: Span) -> Formula:
    return NO if not span else YES if not outside else Within(index, span, outside)


def negation(formula: Formula) -> Formula:
    match formula:
        case Within(index, span, outside):
            return Within(index, outside, span)
        case Test(atom, truth):
            return Test(atom, not truth)
    return (some if isinstance(formula, Every) else every)(map(negation, formula.parts))


def replaced(formula: Formula, replace: Callable[[Within | Test], Formula]) -> Formula:
    """The formula with another in the place of each set and test."""
    if isinstance(formula, Within | Test):
        return replace(formula)
    return (every if isinstance(formula, Every) else some)(replaced(part, replace) for part in formula.parts)


def conjuncts(formula: Formula) -> tuple[Formula, ...]:
    return formula.parts if isinstance(formula, Every) else (formula,)


def literals(formula: Formula) -> Iterator[Within | Test]:
    """The sets and tests in a formula."""
    if isinstance(formula, Within | Test):
        yield formula
    else:
        for part in formula.parts:
            yield from literals(part)


def holds(formula: Formula, point: Sequence[float], outcome: Sequence[float] = ()) -> bool:
    match formula:
        case Within(index, span):
            return point[index] in span
        case Test(Crossed(_, upper, lower), truth):
            return bool(floor_to(ex.value_of(upper, point), "float32") < ex.value_of(lower, point)) == truth
        case Test(atom, truth):
            return ex.holds(atom, point, outcome) == truth
    combine = all if isinstance(formula, Every) else any
    return combine(holds(part, point, outcome) for part in formula.parts)


def variables(expression: ex.Expression) -> list[ex.Input | ex.Action]:
    """The inputs and actions that an expression reads, as often as it reads them."""
    return [node for node in ex.walk(expression) if isinstance(node, ex.Input | ex.Action)]


def actions_read(expression: ex.Expression) -> list[ex.Action]:
    return [node for node in ex.walk(expression, into_features=False) if isinstance(node, ex.Action)]


def lowered(condition: ex.Condition, precision: Precision) -> Formula:
    """The formula that holds exactly where a condition does. The condition reads no discrete action."""
    match condition:
        case ex.Compare(name, ex.Input(index), ex.Number(limit)):
            return _within(index, *_compared(name, limit, 1, precision))
        case ex.Compare(name, ex.Number(limit), ex.Input(index)):
            return _within(index, *_compared(name, limit, -1, precision))
        case ex.IsNan(ex.Input(index)):
            return Within(index, NAN, NAN.complement(precision))
        case ex.Among(ex.Input(index), values):
            span = Span.of(((value, value) for value in values if nearest(value, precision) == value), False)
            return _within(index, span, span.complement(precision))
        case ex.Among():
            return lowered(condition.equalities, precision)
        case ex.Not(part):
            return negation(lowered(part, precision))
        case ex.AllOf(parts) | ex.AnyOf(parts) if len(parts) > _MERGED_IN_TURN:
            kind, half = type(condition), len(parts) // 2
            return lowered(kind((kind(parts[:half]), kind(parts[half:]))), precision)
        case ex.AllOf(parts):
            return every(lowered(part, precision) for part in parts)
        case ex.AnyOf(parts):
            return some(lowered(part, precision) for part in parts)
    return _lowered_atom(condition, precision)


def _lowered_atom(condition: Atom, precision: Precision) -> Formula:
    if (plain := canonical(condition)) != condition:
        return lowered(plain, precision)
    if simpler := _by_cases(condition) or _unfolded(condition):
        return lowered(simpler, precision)
    match list(set(variables(condition))):
        case []:
            return YES if ex.holds(condition, ()) else NO
        case [variable]:
            is_input = isinstance(variable, ex.Input)
            precision = precision if is_input else "float32"
            if (span := solutions(condition, precision)) is not None:
                return _within(
                    variable.index if is_input else ~variable.index, span, span.complement(precision)
                )
    return Test(condition)


@lru_cache(maxsize=4096)
def _compared(name: str, limit: float, sign: int, precision: Precision) -> tuple[Span, Span]:
    """The values with `x <name> limit`, or for the sign -1 with `limit <name> x`; and all the others."""
    limit *= sign
    top = float(floor_to(limit, precision))
    if name == "==":
        span = Span(top, top, False) if top == limit else NOTHING
    elif name == "<" and top == limit:
        span = Span(-math.inf, step(top, -1, precision), False) if top > -math.inf else NOTHING
    else:
        span = Span(-math.inf, top, False)
    span = span if sign > 0 else Span(-span.high, -span.low, False)
    return span, span.complement(precision)


def as_span(atom: Atom, truth: bool) -> tuple[object, Span]:
    """A test as a set of doubles, and what lies in it: a term, or the sign of the difference of two."""
    sides: tuple[Span, Span]
    match atom:
        case Crossed():
            return atom, ANYTHING
        case ex.IsNan(term):
            return term, NAN if truth else NAN.complement("float64")
        case ex.Compare(name, term, ex.Number(limit)):
            sides = _compared(name, limit, 1, "float64")
        case ex.Compare(name, ex.Number(limit), term):
            sides = _compared(name, limit, -1, "float64")
        case _:
            sign = 1 if hash(atom.left) <= hash(atom.right) else -1
            return (atom.left, atom.right)[::sign], _compared(atom.operator, 0.0, sign, "float64")[not truth]
    return term, sides[not truth]


def _by_cases(atom: Atom) -> ex.Condition | None:
    """The same condition with a conditional value turned into logic, if it has one and not too many."""
    found = [node for node in ex.walk(atom) if isinstance(node, ex.Conditional)]
    is_alone = [side for side in ex.children(atom) if ex.children(side)] == found[:1]
    if not found or (len(found) > _MOST_CONDITIONALS and not is_alone):
        return None
    test = found[0].test

    def taking(node: Any, truth: bool) -> Any:
        if isinstance(node, ex.Conditional) and node.test == test:
            return taking(node.then if truth else node.otherwise, truth)
        return rebuilt(node, lambda part: taking(part, truth))

    return ex.AnyOf((ex.AllOf((test, taking(atom, True))), ex.AllOf((ex.Not(test), taking(atom, False)))))


def _unfolded(atom: Atom) -> ex.Condition | None:
    """The same condition with an outer `abs`, `min` or `max` turned into logic, if it has one."""
    match atom:
        case ex.IsNan(ex.Abs(part) | ex.Quotient(part) | ex.Power(part)):
            return ex.IsNan(part)
        case ex.IsNan(ex.Min(parts) | ex.Max(parts)):
            return ex.IsNan(parts[0])
        case ex.Compare("<" | "<=" as name, left, right):
            return _unfolded_order(name, left, right)
    return None


def _unfolded_order(name: Any, left: ex.Value, right: ex.Value) -> ex.Condition | None:
    match left, right:
        # An `abs` doubles its part, so only the innermost is unfolded.
        case ex.Abs(part), ex.Number(limit) if not isinstance(part, ex.Abs | ex.Min | ex.Max):
            return ex.AllOf((ex.Compare(name, ex.Number(-limit), part), ex.Compare(name, part, right)))
        case ex.Number(limit), ex.Abs(part) if not isinstance(part, ex.Abs | ex.Min | ex.Max):
            return ex.AnyOf((ex.Compare(name, left, part), ex.Compare(name, part, ex.Number(-limit))))
    if len(list(ex.walk(ex.Compare(name, left, right)))) > _LARGEST_TO_SPREAD:
        return None
    for side, other, easiest in ((left, right, ex.Min), (right, left, ex.Max)):
        spread = _spread(side)
        if spread and not any(isinstance(node, ex.Min | ex.Max) for node in ex.walk(other)):
            kind, parts = spread
            each = tuple(
                ex.Compare(name, *((part, other) if easiest is ex.Min else (other, part))) for part in parts
            )
            if kind is easiest:
                return ex.AllOf((ex.Not(ex.IsNan(side)), ex.AnyOf(each)))
            if not isinstance(side, ex.Sum):  # a sum can be NaN at a part that is not the extreme one
                later = (ex.AnyOf(pair) for pair in zip(map(ex.IsNan, parts[1:]), each[1:], strict=True))
                return ex.AllOf((each[0], *later))
    return None


def _spread(value: ex.Value) -> tuple[type, tuple[ex.Value, ...]] | None:
    """`Min` or `Max`, and the values that this one is the least or the greatest of, unless it is NaN."""
    if isinstance(value, ex.Min | ex.Max):
        return type(value), value.parts
    if isinstance(value, ex.Quotient) and isinstance(value.part, ex.Min | ex.Max):
        quotients = tuple(ex.Quotient(part, value.divisor) for part in value.part.parts)
        return ex.Min if isinstance(value.part, ex.Min) == (value.divisor > 0) else ex.Max, quotients
    if isinstance(value, ex.Sum):
        extremes = [(at, part) for at, part in enumerate(value.parts) if isinstance(part, ex.Min | ex.Max)]
        if len(extremes) == 1 and value.weights[extremes[0][0]]:
            ((at, extreme),) = extremes
            before, weight, after = value.parts[:at], value.weights[at], value.parts[at + 1 :]
            sums = tuple(ex.Sum(value.weights, (*before, part, *after)) for part in extreme.parts)
            return ex.Min if isinstance(extreme, ex.Min) == (weight > 0) else ex.Max, sums
    return None

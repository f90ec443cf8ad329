"""What is left of a condition once the action is known."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from dpic.policy import expression as ex
from dpic_verify.formulas import actions_read, variables

Decision = Sequence[Any] | Mapping[int, Any]


def joined(kind: type[ex.AllOf | ex.AnyOf], parts: Iterable[ex.Condition]) -> ex.Condition:
    """`kind(parts)`, with `True` and `False` folded away."""
    neutral, final = (ex.TRUE, ex.FALSE) if kind is ex.AllOf else (ex.FALSE, ex.TRUE)
    kept = tuple(part for part in parts if part != neutral)
    return final if final in kept else kept[0] if len(kept) == 1 else kind(kept)


def separated(condition: ex.Condition) -> tuple[ex.Condition, ex.Condition]:
    """A conjunction's part that reads only inputs, and its part that reads the action."""
    parts = condition.parts if isinstance(condition, ex.AllOf) else (condition,)
    sides: tuple[list[ex.Condition], list[ex.Condition]] = [], []
    for part in parts:
        sides[bool(actions_read(part))].append(part)
    return joined(ex.AllOf, sides[0]), joined(ex.AllOf, sides[1])


def residue(condition: ex.Condition, decision: Decision) -> ex.Condition:
    """The condition on the inputs alone that remains, given each head's index or each output's value."""
    match condition:
        case ex.AllOf(parts) | ex.AnyOf(parts):
            return joined(type(condition), (residue(part, decision) for part in parts))
        case ex.Not(part):
            match residue(part, decision):
                case ex.TRUE:
                    return ex.FALSE
                case ex.FALSE:
                    return ex.TRUE
                case ex.Not(inner):
                    return inner
                case left:
                    return ex.Not(left)
        case ex.Compare(operator, first, second):
            atom: ex.Condition = ex.Compare(operator, _given(first, decision), _given(second, decision))
        case ex.IsNan(value):
            atom = ex.IsNan(_given(value, decision))
    return atom if variables(atom) else ex.TRUE if ex.holds(atom, ()) else ex.FALSE


def _given(value: ex.Value, decision: Any) -> ex.Value:
    match value:
        case ex.Action():
            return ex.Number(ex.value_of(value, (), decision))
        case ex.Sum(weights, parts):
            return ex.Sum(weights, tuple(_given(part, decision) for part in parts))
        case ex.Abs(part):
            return ex.Abs(_given(part, decision))
        case ex.Min(parts) | ex.Max(parts):
            return type(value)(tuple(_given(part, decision) for part in parts))
    return value


def by_residue(
    condition: ex.Condition, actions: Iterable[Sequence[int]], first_slot: int = 0
) -> dict[ex.Condition, list[int]]:
    """For each residue but `False`, the places of the discrete actions that leave it."""
    heads = sorted({action.index for action in actions_read(condition)})
    groups: dict[ex.Condition, list[int]] = {}
    seen: dict[tuple[int, ...], list[int]] = {}
    for place, action in enumerate(actions):
        if (key := tuple(action[head - first_slot] for head in heads)) not in seen:
            seen[key] = groups.setdefault(residue(condition, dict(zip(heads, key, strict=True))), [])
        seen[key].append(place)
    groups.pop(ex.FALSE, None)
    return groups

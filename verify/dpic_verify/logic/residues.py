"""Partial evaluation: what is left of a condition once the action is known."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from dpic.expressions import expression as ex
from dpic_verify.logic.formulas import actions_read, variables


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


def residue(condition: ex.Condition, substitute: Callable[[ex.Action], ex.Value]) -> ex.Condition:
    """What remains of a condition with another value in the place of each action."""
    match condition:
        case ex.AllOf(parts) | ex.AnyOf(parts):
            return joined(type(condition), (residue(part, substitute) for part in parts))
        case ex.Not(part):
            match residue(part, substitute):
                case ex.TRUE:
                    return ex.FALSE
                case ex.FALSE:
                    return ex.TRUE
                case ex.Not(inner):
                    return inner
                case left:
                    return ex.Not(left)
    atom = ex.substituted(condition, ex.Action, substitute)
    return atom if variables(atom) else ex.TRUE if ex.holds(atom, ()) else ex.FALSE


def _number(decision: Any, action: ex.Action) -> ex.Value:
    return ex.Number(ex.value_of(action, (), decision))


def by_residue(
    condition: ex.Condition, actions: Iterable[Sequence[int]], first_slot: int = 0
) -> dict[ex.Condition, list[int]]:
    """For each residue but `False`, the places of the discrete actions that leave it."""
    heads = sorted({action.index for action in actions_read(condition)})
    groups: dict[ex.Condition, list[int]] = {}
    seen: dict[tuple[int, ...], list[int]] = {}
    for place, action in enumerate(actions):
        if (key := tuple(action[head - first_slot] for head in heads)) not in seen:
            chosen = partial(_number, dict(zip(heads, key, strict=True)))
            seen[key] = groups.setdefault(residue(condition, chosen), [])
        seen[key].append(place)
    groups.pop(ex.FALSE, None)
    return groups

"""The reference evaluator: what a Policy means, one observation at a time.

`obs` holds Python floats that are already in the inputs' precision.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from dpic.policy.bodies import ContinuousTree, DiscreteTree, Ensemble
from dpic.policy.expression import holds, value_of

if TYPE_CHECKING:
    from dpic.policy.policy import Policy


def decide(policy: Policy, obs: Sequence[float]) -> tuple[Any, ...]:
    """An index for each head, or a number for each output."""
    body = policy.body
    if isinstance(body, DiscreteTree):
        leaf = body.tree.leaf(obs)
        own = tuple(body.action[leaf].tolist())
        return _guarded(policy, obs, own, policy.leaf_merit[leaf]) if policy.guards else own
    if isinstance(body, ContinuousTree):
        return _clamped(policy, obs, _leaf_values(body, obs))
    totals = scores(body, obs)
    if policy.outputs:
        return _clamped(policy, obs, totals)
    own = tuple(totals[columns].index(max(totals[columns])) for columns in policy.columns)
    return _guarded(policy, obs, own, totals) if policy.guards else own


def scores(ensemble: Ensemble, obs: Sequence[float]) -> list[float]:
    """An ensemble's scores."""
    totals = ensemble.base.astype(ensemble.precision)
    for member in ensemble.members:
        totals[member.columns] += member.score[member.tree.leaf(obs)].astype(ensemble.precision)
    return (totals / ensemble.divisor.astype(ensemble.precision)).tolist()


def _leaf_values(body: ContinuousTree, obs: Sequence[float]) -> list[float]:
    leaf = body.tree.leaf(obs)
    values = body.constant[leaf].tolist()
    for output, formula in enumerate(body.formula[leaf]):
        if formula is not None and not math.isnan(value := value_of(formula, obs)):
            values[output] = value
    return values


def _guarded(policy: Policy, obs: Sequence[float], own: tuple[int, ...], merit: ArrayLike) -> tuple[int, ...]:
    forbidden = {joint for guard in policy.guards if holds(guard.when, obs) for joint in guard.forbids}
    actions = policy.joint_actions
    if actions.index(own) not in forbidden or len(forbidden) == len(actions):
        return own
    allowed = (joint for joint in range(len(actions)) if joint not in forbidden)
    return actions[max(allowed, key=policy.joint_merit(merit).tolist().__getitem__)]


def _clamped(policy: Policy, obs: Sequence[float], values: Sequence[float]) -> tuple[float, ...]:
    action = []
    for index, (output, value) in enumerate(zip(policy.outputs, values, strict=True)):
        low, high = output.low, output.high
        own = float(np.float32(_clipped(value, low, high)))
        for clamp in policy.clamps:
            if clamp.output == index and holds(clamp.when, obs):
                low, high = max(low, clamp.low), min(high, clamp.high)
        action.append(_clipped(own, low, high) if low <= high else own)
    return tuple(action)


def _clipped(value: float, low: float, high: float) -> float:
    return low if value < low else high if value > high else value

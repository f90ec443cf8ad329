"""The reference evaluator: what a Policy means, one observation at a time.

`obs` holds Python floats that are already in the inputs' precision.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from dpic.base.floats import floor_to
from dpic.expressions.expression import Condition, Value, holds, value_of
from dpic.policy.bodies import ContinuousTree, DiscreteTree, Ensemble
from dpic.policy.decision import Arithmetic, first_best, guarded, outputs
from dpic.policy.function import Function


class _Scalars:
    """Python's own arithmetic, at one observation."""

    number, minimum, maximum, all_of, any_of = float, min, max, all, any
    add, negative, less, equal, negation = operator.add, operator.neg, operator.lt, operator.eq, operator.not_

    def __init__(self, obs: Sequence[float]) -> None:
        self._obs = obs

    def to_float32(self, value: float) -> float:
        return float(np.float32(value))

    def floor32(self, value: float) -> float:
        return float(floor_to(value, "float32"))

    def select(self, test: bool, then: float, otherwise: float) -> float:
        return then if test else otherwise

    def condition(self, condition: Condition) -> bool:
        return holds(condition, self._obs)

    def value(self, value: Value) -> float:
        return value_of(value, self._obs)


def decide(policy: Function, obs: Sequence[float]) -> tuple[Any, ...]:
    """An index for each head, or a number for each output."""
    body, ops = policy.body, cast("Arithmetic[float, bool]", _Scalars(obs))
    if isinstance(body, DiscreteTree):
        leaf = body.tree.leaf(obs)
        own, merit = body.action[leaf].tolist(), policy.leaf_merit[leaf].tolist()
    else:
        merit = _leaf_values(body, obs) if isinstance(body, ContinuousTree) else scores(body, obs)
        if policy.outputs:
            return tuple(outputs(ops, policy, merit))
        own = [first_best(ops, merit[columns]) for columns in policy.columns]
    return tuple(map(int, guarded(ops, policy, own, merit) if policy.guards else own))


def scores(ensemble: Ensemble, obs: Sequence[float]) -> list[float]:
    """An ensemble's scores."""
    totals = ensemble.base.astype(ensemble.precision)
    for member in ensemble.members:
        totals[member.columns] += member.score[member.tree.leaf(obs)].astype(ensemble.precision)
    return cast("list[float]", (totals / ensemble.divisor.astype(ensemble.precision)).tolist())


def _leaf_values(body: ContinuousTree, obs: Sequence[float]) -> list[float]:
    leaf = body.tree.leaf(obs)
    values: list[float] = body.constant[leaf].tolist()
    for output, formula in enumerate(body.formula[leaf]):
        if formula is not None and not math.isnan(value := value_of(formula, obs)):
            values[output] = value
    return values

"""What an expression, and a policy, give in one case."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from typing import Any, assert_never, cast

import numpy as np

from dpic.expressions import expression as ex
from dpic.expressions import operators as op
from dpic.policy.bodies import ContinuousTree, DiscreteTree
from dpic.policy.decision import Arithmetic, first_best, guarded, outputs
from dpic.policy.policy import Policy
from dpic.policy.tree import Tree
from dpic.spec.systems import System
from dpic_verify.closed_loop.certificate.arithmetic import Form, applied
from dpic_verify.closed_loop.certificate.cases import Case


class Scope:
    """Expressions over some inputs and a decision, each of which is computed only if it is read.

    It is also an `Arithmetic`, for the policy's own statement of clips and shields.
    """

    negation, all_of, any_of = staticmethod(lambda test: not test), staticmethod(all), staticmethod(any)

    def __init__(
        self, case: Case, inputs: Callable[[int], Form], decision: Callable[[], list[Form]] | None = None
    ) -> None:
        self._inputs, self._decision, self.number, self.less = inputs, decision, case.number, case.less
        self._known: dict[op.Term, Any] = {}

    def value(self, term: op.Term) -> Form:
        if term not in self._known:
            self._known[term] = self._computed(term)
        return cast(Form, self._known[term])

    def condition(self, term: op.Term) -> bool:
        return self.less(self.number(0.0), self.value(term))

    def _computed(self, term: op.Term) -> Form:
        match term:
            case ex.Number(value):
                return self.number(value)
            case ex.Input(index):
                return self._inputs(index)
            case ex.Action(index, table):
                if self._decision is None:
                    return self.number(math.nan)
                chosen = self._decision()[index]
                return chosen if table is None else self.number(table[int(cast(float, chosen.constant))])
            case ex.Sum(weights, parts):
                total = self._scaled(weights[0], parts[0])
                for weight, part in zip(weights[1:], parts[1:], strict=True):
                    sign = op.SUBTRACT if np.signbit(weight) else op.ADD
                    total = applied(sign, total, self._scaled(abs(weight), part))
                return total
            case ex.Quotient(part, divisor):
                return applied(op.DIVIDE, self.value(part), self.number(divisor))
            case ex.Abs(part):
                return applied(op.ABSOLUTE, self.value(part))
            case ex.Feature(_, part):
                return self.value(part)
            case ex.Product(left, right) | ex.Ratio(left, right):
                operator = op.MULTIPLY if isinstance(term, ex.Product) else op.DIVIDE
                return applied(operator, self.value(left), self.value(right))
            case ex.Power(part, exponent):
                return reduce(partial(applied, op.MULTIPLY), [self.value(part)] * exponent)
            case ex.Sqrt(part):
                return applied(op.SQRT, self.value(part))
            case ex.Min(parts):
                return reduce(self.minimum, map(self.value, parts))
            case ex.Max(parts):
                return reduce(self.maximum, map(self.value, parts))
            case op.Apply(operator, operands):
                return applied(operator, *map(self.value, operands))
            case ex.Conditional(test, then, otherwise):
                return self.value(then if self.condition(test) else otherwise)
        return self.number(float(self._holds(term)))

    def _holds(self, condition: ex.Condition) -> bool:
        match condition:
            case ex.Compare(relation, left, right):
                a, b = self.value(left), self.value(right)
                return self.equal(a, b) if relation == "==" else self.less(a, b, relation == "<")
            case ex.Among():
                return self.condition(condition.equalities)
            case ex.IsNan(part):
                return not self.less(self.value(part), self.number(math.inf), False)
            case ex.Not(inner):
                return not self.condition(inner)
            case ex.AllOf(parts):
                return all(map(self.condition, parts))
            case ex.AnyOf(parts):
                return any(map(self.condition, parts))
        assert_never(condition)

    def _scaled(self, weight: float, part: ex.Value) -> Form:
        return (
            self.value(part) if weight == 1 else applied(op.MULTIPLY, self.number(weight), self.value(part))
        )

    def equal(self, a: Form, b: Form) -> bool:
        return self.less(a, b, False) and self.less(b, a, False)

    def minimum(self, a: Form, b: Form) -> Form:
        return b if self.less(b, a, ties_count=False) else a

    def maximum(self, a: Form, b: Form) -> Form:
        return b if self.less(a, b, ties_count=False) else a

    def add(self, a: Form, b: Form) -> Form:
        return applied(op.ADD, a, b)

    def to_float32(self, value: Form) -> Form:
        return applied(op.FLOAT32, value)

    def floor32(self, value: Form) -> Form:
        return applied(op.FLOOR32, value)

    def negative(self, value: Form) -> Form:
        return applied(op.NEGATE, value)

    def select(self, test: bool, then: Form, otherwise: Form) -> Form:
        return then if test else otherwise


def system_scope(
    case: Case, system: System, variables: Sequence[Form], decision: Callable[[], list[Form]] | None = None
) -> Scope:
    """`variables` are the state and the named disturbances. One that is not given may be anything."""
    count = len(system.states) + len(system.disturbances) - len(system.noisy)

    def read(index: int) -> Form:
        if index >= count:
            return scope.value(system.definitions[index - count])
        return variables[index] if index < len(variables) else case.number(math.nan)

    scope = Scope(case, read, decision)
    return scope


def acting(case: Case, policy: Policy, system: System, variables: Sequence[Form]) -> Scope:
    """The scope of a step's equations, given the state and every disturbance, noise last."""
    seen = system_scope(case, system, variables)
    noises = dict(zip(system.noisy, variables[len(variables) - len(system.noisy) :], strict=True))

    def observed(index: int) -> Form:
        value = seen.value(system.observations[index])
        value = applied(op.ADD, value, noises[index]) if index in noises else value
        return applied(op.FLOAT32, value) if policy.inputs.precision == "float32" else value

    return system_scope(case, system, variables, cache(lambda: decided(policy, Scope(case, observed))))


def decided(policy: Policy, obs: Scope) -> list[Form]:
    """An index for each head, or a number for each output."""
    body, ops = policy.body, cast("Arithmetic[Form, bool]", obs)
    if isinstance(body, ContinuousTree):
        leaf = _leaf(body.tree, obs)
        pairs = zip(body.constant[leaf].tolist(), body.formula[leaf], strict=True)
        values = [
            ex.Number(fixed) if not sum_ or obs.condition(ex.IsNan(sum_)) else sum_ for fixed, sum_ in pairs
        ]
        return outputs(ops, policy, list(map(obs.value, values)))
    if isinstance(body, DiscreteTree):
        leaf = _leaf(body.tree, obs)
        own = list(map(obs.number, body.action[leaf].astype(float).tolist()))
        merit = list(map(obs.number, policy.leaf_merit[leaf].tolist())) if policy.guards else []
    else:
        totals = body.base.astype(body.precision)
        for member in body.members:
            totals[member.columns] += member.score[_leaf(member.tree, obs)].astype(body.precision)
        merit = list(map(obs.number, (totals / body.divisor.astype(body.precision)).tolist()))
        if policy.outputs:
            return outputs(ops, policy, merit)
        own = [first_best(ops, merit[columns]) for columns in policy.columns]
    return guarded(ops, policy, own, merit) if policy.guards else own


def _leaf(tree: Tree, obs: Scope) -> int:
    node = tree.root
    while node >= 0:
        term, threshold, nan_left, left, right = tree.splits[node]
        value, limit = obs.value(ex.Input(term) if term >= 0 else tree.sums[~term]), obs.number(threshold)
        node = left if (not obs.less(limit, value) if nan_left else obs.less(value, limit, False)) else right
    return ~node

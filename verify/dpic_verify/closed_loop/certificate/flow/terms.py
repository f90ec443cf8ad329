"""Expressions and the policy, evaluated on sets of states."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np

from dpic.base.deadline import check_time
from dpic.expressions import expression as ex
from dpic.expressions import operators as op
from dpic.policy import decision
from dpic.policy.bodies import ContinuousTree, DiscreteTree, Ensemble
from dpic.policy.policy import Policy
from dpic.policy.tree import Tree
from dpic_verify.closed_loop.certificate.container import NotShownError
from dpic_verify.closed_loop.certificate.flow.forms import Arithmetic, Form
from dpic_verify.closed_loop.certificate.flow.zonotopes import Array, Sets


class Truth(NamedTuple):
    """For each set, whether a condition may hold in it, and whether it may fail."""

    may_hold: Array
    may_fail: Array


class Logic(Arithmetic):
    """Arithmetic with comparisons. Those of the expressions and the trees have names, to cut sets by.

    Where `assumed[name]` is 1, a set stands only for its states at which that test holds, and at -1 for the
    others. `open` has, for each test that some set leaves open, those sets and its left side less its right.
    `tests` numbers the expressions' comparisons as they are first met.
    """

    def __init__(
        self,
        sets: Sets,
        outward: float,
        assumed: Mapping[str, Array] | None = None,
        tests: dict[Any, int] | None = None,
    ) -> None:
        super().__init__(sets, outward)
        self._assumed, self._tests = assumed or {}, {} if tests is None else tests
        self.open: dict[str, tuple[Array, Form]] = {}
        self.true = Truth(np.ones(len(sets), bool), np.zeros(len(sets), bool))

    def less(self, a: Form, b: Form, strict: bool = True, name: str = "", reached: Any = True) -> Truth:
        is_less, is_not = (np.less, np.greater_equal) if strict else (np.less_equal, np.greater)
        holds, fails = is_less(a.high, b.low), is_not(a.low, b.high)
        if not (holds | fails).all():
            gap = self.gap(a, b)
            holds, fails = holds | is_less(gap.high, 0), fails | is_not(gap.low, 0)
            if (assumed := self._assumed.get(name)) is not None:
                holds, fails = np.where(assumed == 0, (holds, fails), (assumed > 0, assumed < 0))
            self.open[name] = reached & ~(holds | fails), gap
        return Truth(~fails | holds, ~holds)

    def compare(self, a: Form, b: Form, strict: bool, key: object) -> Truth:
        return self.less(a, b, strict, f"test {self._tests.setdefault(key, len(self._tests))}")

    def equal(self, a: Form, b: Form) -> Truth:
        return self.all_of([self.less(a, b, False), self.less(b, a, False)])

    def negation(self, truth: Truth) -> Truth:
        return Truth(truth.may_fail, truth.may_hold)

    def all_of(self, truths: Iterable[Truth]) -> Truth:
        return reduce(lambda a, b: Truth(a.may_hold & b.may_hold, a.may_fail | b.may_fail), truths, self.true)

    def any_of(self, truths: Iterable[Truth]) -> Truth:
        return self.negation(self.all_of(map(self.negation, truths)))

    def select(self, test: Truth, then: Form, otherwise: Form) -> Form:
        return self.one_of([(test.may_hold, then), (test.may_fail, otherwise)])


class Scope:
    """Evaluates terms, each once. After the `given` inputs come those that `definitions` give."""

    def __init__(
        self,
        name: str,
        logic: Logic,
        read: Callable[[int], Form],
        given: int,
        definitions: Sequence[op.Term] = (),
    ) -> None:
        self.logic, self._read, self._given, self._definitions = logic, read, given, definitions
        self._name = name
        self.action: Sequence[Form] = ()
        self._known: dict[op.Term, Any] = {}

    def __getattr__(self, name: str) -> Any:
        """With `condition`, the logic's operations make this a `decision.Arithmetic`."""
        return getattr(self.logic, name)

    def condition(self, term: op.Term) -> Truth:
        truth: Truth = self._evaluated(term)
        return truth

    def value(self, term: op.Term) -> Form:
        form: Form = self._evaluated(term)
        return form

    def _evaluated(self, term: op.Term) -> Any:
        if (known := self._known.get(term)) is None:
            check_time()
            known = self._known[term] = self._computed(term, list(map(self._evaluated, op.children(term))))
        return known

    def _computed(self, term: op.Term, parts: list[Any]) -> Any:
        logic = self.logic
        match term:
            case ex.Number(value):
                return logic.number(value)
            case ex.Input(index) if index < self._given:
                return self._read(index)
            case ex.Input(index):
                return self._evaluated(self._definitions[index - self._given])
            case ex.Action(index, table):
                chosen = self.action[index]
                if table is None or list(table) == list(range(len(table))):
                    return chosen
                marks = (~((chosen.high < place) | (chosen.low > place)) for place in range(len(table)))
                return logic.one_of(list(zip(marks, map(logic.number, table), strict=True)))
            case ex.Sum(weights):
                return logic.sum(weights, parts)
            case ex.Quotient(_, divisor):
                return logic.product(parts[0], logic.number(divisor), divide=True)
            case ex.Feature():
                return parts[0]
            case ex.Product() | ex.Ratio():
                return logic.product(parts[0], parts[1], isinstance(term, ex.Ratio))
            case ex.Power(_, exponent):
                return reduce(lambda a, b: logic.product(a, b, False), parts * exponent)
            case ex.Sqrt():
                return logic.curve(op.SQRT, parts[0])
            case op.Apply(op.SIN | op.COS | op.EXP):
                return logic.curve(term.operator, parts[0])
            case op.Apply(op.FLOOR):
                return logic.floor(*parts)
            case op.Apply(op.FLOAT32):
                return logic.to_float32(*parts)
            case ex.Abs():
                return logic.absolute(*parts)
            case ex.Min() | ex.Max():
                return reduce(logic.minimum if isinstance(term, ex.Min) else logic.maximum, parts)
            case ex.Conditional():
                return logic.select(*parts)
            case ex.Compare(relation):
                return logic.all_of(
                    logic.compare(parts[side], parts[1 - side], relation == "<", (self._name, term, side))
                    for side in range(1 + (relation == "=="))
                )
            case ex.Among():
                return self._evaluated(term.equalities)
            case ex.IsNan():
                return Truth(np.isnan(parts[0].low), logic.true.may_hold)
            case ex.Not():
                return logic.negation(*parts)
            case ex.AllOf():
                return logic.all_of(parts)
            case ex.AnyOf():
                return logic.any_of(parts)
        raise NotShownError(f"the checker has no rule for {term!r:.60}")


def action(logic: Logic, policy: Policy, observe: Callable[[int], Form]) -> list[Form]:
    """An index for each head, or a number for each output."""
    seen = [observe(index) for index in range(len(policy.inputs))]
    rounded = cache(lambda index: logic.to_float32(seen[index]))
    read = rounded if policy.inputs.precision == "float32" else seen.__getitem__
    scope, body = Scope("policy", logic, read, len(seen)), policy.body
    ops: Any = scope
    if isinstance(body, DiscreteTree):
        leaves = _leaves(scope, body.tree, 0)
        own = _looked_up(logic, leaves, body.action)
        merit = _looked_up(logic, leaves, policy.leaf_merit) if policy.guards else []
    else:
        merit = _scores(scope, body) if isinstance(body, Ensemble) else _leaf_values(scope, body)
        if policy.outputs:
            return decision.outputs(ops, policy, merit)
        own = [decision.first_best(ops, merit[columns]) for columns in policy.columns]
    return decision.guarded(ops, policy, own, merit) if policy.guards else own


def _leaves(scope: Scope, tree: Tree, number: int) -> dict[int, Array]:
    """The sets that may reach each leaf. No test is settled where its value may be NaN."""
    logic, reached = scope.logic, {tree.root: scope.logic.true.may_hold}
    for split, (_, threshold, _, left, right) in enumerate(tree.splits):  # parents come first
        if split in reached:
            value, name = scope.value(tree.term_of(split)), f"tree {number} split {split}"
            sides = logic.less(value, logic.number(threshold), False, name, reached[split])
            is_nan = np.isnan(value.low)
            for child, side in zip((left, right), sides, strict=True):
                if (goes := reached[split] & (side | is_nan)).any():
                    reached[child] = reached.get(child, False) | goes
    return {~node: sets for node, sets in reached.items() if node < 0}


def _looked_up(logic: Logic, leaves: Mapping[int, Array], rows: Array) -> list[Form]:
    return [
        logic.one_of([(leaves[leaf], logic.number(column[leaf])) for leaf in leaves]) for column in rows.T
    ]


def _leaf_values(scope: Scope, body: ContinuousTree) -> list[Form]:
    leaves = _leaves(scope, body.tree, 0)

    def value(leaf: int, output: int) -> Form:
        return scope.value(body.formula[leaf][output] or ex.Number(body.constant[leaf, output]))

    outputs = range(body.constant.shape[1])
    return [scope.logic.one_of([(leaves[leaf], value(leaf, each)) for leaf in leaves]) for each in outputs]


def _scores(scope: Scope, ensemble: Ensemble) -> list[Form]:
    logic = scope.logic

    def rounded(form: Form) -> Form:
        return logic.to_float32(form) if ensemble.precision == "float32" else form

    totals = list(map(logic.number, ensemble.base))
    for number, member in enumerate(ensemble.members):
        scores = _looked_up(logic, _leaves(scope, member.tree, number), member.score)
        for column, score in enumerate(scores, member.column):
            totals[column] = rounded(logic.add(totals[column], score))
    pairs = zip(totals, map(logic.number, ensemble.divisor), strict=True)
    return [rounded(logic.product(total, divisor, divide=True)) for total, divisor in pairs]

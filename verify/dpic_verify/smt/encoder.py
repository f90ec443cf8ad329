"""Writing conditions as SMT-LIB terms, with the whole of any policy whose action they read."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import Any, assert_never

from dpic.base.spans import Span, step
from dpic.expressions import expression as ex
from dpic.policy.bodies import ContinuousTree, DiscreteTree, Ensemble
from dpic.policy.boxes import turn_condition
from dpic.policy.decision import Fallbacks, clamped, first_best, guarded, outputs
from dpic.policy.policy import Policy
from dpic.policy.tree import Tree
from dpic_verify.logic.canonical import canonical
from dpic_verify.logic.formulas import Every, Formula, Some, Test, Within, lowered
from dpic_verify.logic.intervals import Crossed
from dpic_verify.smt.script import Script, all_of, any_of, negated
from dpic_verify.subject import AtLeaf, Clock, Score, Subject

Goal = ex.Condition | Formula


class Encoder:
    """Writes expressions into a script. It is also the `Arithmetic` in which a shield is written there."""

    def __init__(self, subject: Subject, script: Script[Any], clock: Clock | None = None) -> None:
        self.subject, self.script, self._clock = subject, script, clock or Clock(math.inf)
        self.read: set[int] = set()  # the inputs that the script speaks of
        self._terms: dict[ex.Value, Any] = {}
        self._turns: dict[Tree, list[str]] = {}
        self.number, self.add, self.to_float32 = script.number, script.add, script.to_float32
        self.floor32, self.negative = script.floor32, partial(script.multiply, -1)
        self.select, self.negation = script.choose, negated
        self.less, self.equal = partial(script.compare, "<"), partial(script.compare, "==")

    def require(self, goal: Goal) -> None:
        """Assert the goal; and for the inputs that it reads, the script's box and which are whole."""
        self.script.require(self.condition(goal))
        for index in sorted(self.read & self.script.box.keys()):
            self.script.require(self._within(index, self.script.box[index]))
        for index in sorted(self.read & self.subject.whole.keys()):
            in_range = self._within(index, self.subject.whole[index])
            self.script.require(all_of([in_range, self.script.input_is_whole(index)]))
        self.script.finish()

    def condition(self, goal: Goal) -> str:
        match goal:
            case Within(index, span):
                return self._within(index, span)
            case Test(atom, truth):
                return self.condition(atom if truth else ex.Not(atom))
            case Every(parts) | ex.AllOf(parts):
                return self.all_of(map(self.condition, parts))
            case Some(parts) | ex.AnyOf(parts):
                return self.any_of(map(self.condition, parts))
            case ex.Not(part):
                return negated(self.condition(part))
            case ex.Among(ex.Input()):
                return self.condition(lowered(goal, self.subject.precision))
            case ex.Among():
                return self.condition(goal.equalities)
            case Crossed(_, upper, lower):
                return self.less(
                    self.floor32(self.value(upper)),
                    self.negative(self.floor32(self.negative(self.value(lower)))),
                )
            case ex.IsNan(ex.Input(index)):
                return self._with_nan(index, True, "false")
            case ex.IsNan(value):
                return self.script.is_nan(self.value(value))
            case ex.Compare(_, ex.Input(), ex.Number()) | ex.Compare(_, ex.Number(), ex.Input()):
                return self.condition(lowered(goal, self.subject.precision))
        return self.script.test(goal.operator, self.value(goal.left), self.value(goal.right))

    def _within(self, index: int, span: Span) -> str:
        def at_least(low: float) -> str:
            before = step(low, -1, self.subject.precision)
            return "true" if low == -math.inf else negated(self.script.input_at_most(index, before))

        ranges = (
            all_of([at_least(low), self.script.input_at_most(index, high)]) for low, high in span.ranges
        )
        return self._with_nan(index, span.nan, any_of(ranges))

    def _with_nan(self, index: int, holds_at_nan: bool, elsewhere: str) -> str:
        self.read.add(index)
        nan = self.script.input_is_nan(index)
        return any_of([nan, elsewhere]) if holds_at_nan else all_of([negated(nan), elsewhere])

    def value(self, value: ex.Value) -> Any:
        return self._term(canonical(value))

    def _term(self, value: ex.Value) -> Any:
        if value not in self._terms:
            self._terms[value] = self._new_value(value)
        return self._terms[value]

    def _new_value(self, value: ex.Value) -> Any:
        script = self.script
        match value:
            case ex.Number(number):
                return script.number(number)
            case ex.Input(index):
                self.read.add(index)
                return script.input(index)
            case ex.Action():
                return self._slot(value)
            case ex.Sum(weights, parts):
                return script.total(weights, list(map(self._term, parts)))
            case ex.Quotient(part, divisor):
                return script.divide(self._term(part), divisor)
            case ex.Abs(part):
                return script.absolute(self._term(part))
            case ex.Min(parts) | ex.Max(parts):
                return reduce(
                    self.minimum if isinstance(value, ex.Min) else self.maximum, map(self._term, parts)
                )
            case ex.Feature(_, part):
                return self._term(part)
            case ex.Product(left, right):
                return script.product(self._term(left), self._term(right))
            case ex.Ratio(left, right):
                return script.ratio(self._term(left), self._term(right))
            case ex.Power(part, exponent):
                return reduce(script.product, [self._term(part)] * exponent)
            case ex.Sqrt(part):
                return script.root(self._term(part))
            case ex.Conditional(test, then, otherwise):
                return self.select(self.condition(test), self._term(then), self._term(otherwise))
        assert_never(value)

    def minimum(self, first: Any, second: Any) -> Any:
        return self.select(self.less(second, first), second, first)

    def maximum(self, first: Any, second: Any) -> Any:
        return self.select(self.less(first, second), second, first)

    def all_of(self, tests: Iterable[str]) -> str:
        return self.script.define("Bool", all_of(tests))

    def any_of(self, tests: Iterable[str]) -> str:
        return self.script.define("Bool", any_of(tests))

    def _slot(self, action: ex.Action) -> Any:
        policy, index = self.subject.slots[action.index]
        body = policy.body
        if isinstance(action, AtLeaf):
            return clamped(self, policy, index, self._leaf(action.constant, action.formula))
        if isinstance(body, Ensemble):
            if isinstance(action, Score):
                return self._score(body, index)
            scores = [self.value(self.subject.score(policy, column)) for column in range(len(body.base))]
            if policy.outputs:
                return outputs(self, policy, scores)[index]
        if isinstance(body, ContinuousTree):
            constants = body.constant[:, index].tolist()
            own = self._tree(body.tree, lambda leaf: self._leaf(constants[leaf], body.formula[leaf][index]))
            return clamped(self, policy, index, own)
        assert action.values is not None
        values = list(map(self.script.number, action.values))
        if isinstance(body, Ensemble):
            return self._best_action(policy, index, values, scores)
        return self._leaf_action(policy, body, index, values)

    def _tree(self, tree: Tree, leaf_term: Callable[[int], Any]) -> Any:
        if tree not in self._turns:
            self._turns[tree] = [self._goes_left(tree, split) for split in range(tree.n_splits)]

        def at_leaf(leaf: int) -> Any:
            self._clock.left()
            return leaf_term(leaf)

        def at_split(split: int, left: Any, right: Any) -> Any:
            self._clock.left()
            return self.select(self._turns[tree][split], left, right)

        return tree.fold(map(at_leaf, range(tree.n_leaves)), at_split)[tree.root]

    def _goes_left(self, tree: Tree, split: int) -> str:
        self._clock.left()
        term, threshold, nan_left, *_ = tree.splits[split]
        if term < 0:
            return self.condition(turn_condition(tree, split, True))
        return self._with_nan(term, nan_left, self.script.input_at_most(term, threshold))

    def _leaf(self, number: float, formula: ex.Sum | None) -> Any:
        constant = self.script.number(number)
        if formula is None:
            return constant
        return self.script.choose(self.script.is_nan(self.value(formula)), constant, self.value(formula))

    def _score(self, body: Ensemble, column: int) -> Any:
        # Rounding a sum or a quotient to double and then to float32 is the same as rounding it once.
        rounded = self.script.to_float32 if body.precision == "float32" else lambda term: term
        total = self.script.number(float(body.base[column]))
        for member in body.members:
            if member.columns.start <= column < member.columns.stop:
                scores = list(map(self.script.number, member.score[:, column - member.column].tolist()))
                total = rounded(self.script.add(total, self._tree(member.tree, scores.__getitem__)))
        divisor = float(body.divisor[column])
        return total if divisor == 1 else rounded(self.script.divide(total, divisor))

    def _leaf_action(self, policy: Policy, body: DiscreteTree, head: int, values: Sequence[Any]) -> Any:
        if not policy.guards:
            own = body.action[:, head].tolist()
            return self._tree(body.tree, lambda leaf: values[own[leaf]])
        fallbacks, whens = Fallbacks(policy), [self.condition(guard.when) for guard in policy.guards]
        forbidden = [self.any_of(whens[guard] for guard in guards) for guards in fallbacks.classes]

        def first_allowed(leaf: int) -> Any:
            chosen = values[body.action[leaf, head]]
            for joint in reversed(fallbacks.by_leaf[leaf]):
                value = values[policy.joint_actions[joint][head]]
                chosen = self.select(forbidden[fallbacks.class_of[joint]], chosen, value)
            return chosen

        return self._tree(body.tree, first_allowed)

    def _best_action(self, policy: Policy, head: int, values: Sequence[Any], scores: Sequence[Any]) -> Any:
        own = [first_best(self, scores[columns]) for columns in policy.columns]
        index, value = (guarded(self, policy, own, scores) if policy.guards else own)[head], values[0]
        for place, other in enumerate(values[1:], 1):
            value = self.select(self.equal(index, self.number(place)), other, value)
        return value

"""Conditions, and the whole of any policy whose action they read, in a script's theory."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from dpic.policy import expression as ex
from dpic.policy.bodies import ContinuousTree, DiscreteTree, Ensemble
from dpic.policy.boxes import turn_condition
from dpic.policy.policy import Policy
from dpic.policy.spans import Span, step
from dpic.policy.tree import Tree
from dpic_verify.formulas import Every, Formula, Some, Test, Within, lowered
from dpic_verify.guards import Ranking
from dpic_verify.smt.script import Script, all_of, any_of, negated
from dpic_verify.subject import AtLeaf, Clock, Score, Subject

Goal = ex.Condition | Formula


class Encoder:
    def __init__(self, subject: Subject, script: Script[Any], clock: Clock | None = None) -> None:
        self.subject, self.script, self._clock = subject, script, clock or Clock(math.inf)
        self.read: set[int] = set()  # the inputs that the script speaks of
        self._terms: dict[ex.Value, Any] = {}
        self._turns: dict[Tree, list[str]] = {}

    def require(self, goal: Goal) -> None:
        """Assert the goal, and the script's box for the inputs that it reads."""
        self.script.require(self.condition(goal))
        for index in sorted(self.read & self.script.box.keys()):
            self.script.require(self._within(index, self.script.box[index]))

    def condition(self, goal: Goal) -> str:
        match goal:
            case Within(index, span):
                return self._within(index, span)
            case Test(atom, truth):
                return self.condition(atom if truth else ex.Not(atom))
            case Every(parts) | ex.AllOf(parts):
                return self.script.define("Bool", all_of(map(self.condition, parts)))
            case Some(parts) | ex.AnyOf(parts):
                return self.script.define("Bool", any_of(map(self.condition, parts)))
            case ex.Not(part):
                return negated(self.condition(part))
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
                return script.total(weights, list(map(self.value, parts)))
            case ex.Quotient(part, divisor):
                return script.divide(self.value(part), divisor)
            case ex.Abs(part):
                term = self.value(part)
                return self._greater(term, script.multiply(-1, term))
        return reduce(
            self._lesser if isinstance(value, ex.Min) else self._greater, map(self.value, value.parts)
        )

    def _lesser(self, first: Any, second: Any) -> Any:
        return self.script.choose(self.script.compare("<", second, first), second, first)

    def _greater(self, first: Any, second: Any) -> Any:
        return self.script.choose(self.script.compare("<", first, second), second, first)

    def _slot(self, action: ex.Action) -> Any:
        policy, index = self.subject.slots[action.index]
        body = policy.body
        if isinstance(action, AtLeaf):
            return self._clamped(policy, index, self._leaf(action.constant, action.formula))
        if isinstance(body, Ensemble):
            if isinstance(action, Score):
                return self._score(body, index)
            scores = [self.value(self.subject.score(policy, column)) for column in range(len(body.base))]
            if policy.outputs:
                return self._clamped(policy, index, scores[index])
        if isinstance(body, ContinuousTree):
            constants = body.constant[:, index].tolist()
            own = self._tree(body.tree, lambda leaf: self._leaf(constants[leaf], body.formula[leaf][index]))
            return self._clamped(policy, index, own)
        assert action.values is not None
        values = list(map(self.script.number, action.values))
        if isinstance(body, Ensemble):
            return self._best_action(policy, index, values, scores)
        return self._leaf_action(policy, body, index, values)

    def _tree(self, tree: Tree, leaf_term: Callable[[int], Any]) -> Any:
        if tree not in self._turns:
            self._turns[tree] = [self._goes_left(tree, split) for split in range(tree.n_splits)]
        terms = {}
        for leaf in range(tree.n_leaves):
            self._clock.left()
            terms[~leaf] = leaf_term(leaf)
        for split in reversed(range(tree.n_splits)):
            self._clock.left()
            *_, left, right = tree.splits[split]
            terms[split] = self.script.choose(self._turns[tree][split], terms[left], terms[right])
        return terms[tree.root]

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

    def _clamped(self, policy: Policy, index: int, value: Any) -> Any:
        script, output = self.script, policy.outputs[index]
        low, high = script.number(output.low), script.number(output.high)
        own = script.to_float32(self._lesser(self._greater(value, low), high))
        clamps = [clamp for clamp in policy.clamps if clamp.output == index]
        for clamp in clamps:
            when = self.condition(clamp.when)
            low = script.choose(when, self._greater(low, script.number(clamp.low)), low)
            high = script.choose(when, self._lesser(high, script.number(clamp.high)), high)
        if not clamps:
            return own
        return script.choose(
            script.compare("<=", low, high), self._lesser(self._greater(own, low), high), own
        )

    def _forbidden(self, policy: Policy, ranking: Ranking) -> list[str]:
        """For each class of joint actions, when the shield forbids it."""
        whens = [self.condition(guard.when) for guard in policy.guards]
        return [
            self.script.define("Bool", any_of(whens[guard] for guard in guards)) for guards in ranking.classes
        ]

    def _leaf_action(self, policy: Policy, body: DiscreteTree, head: int, values: Sequence[Any]) -> Any:
        if not policy.guards:
            own = body.action[:, head].tolist()
            return self._tree(body.tree, lambda leaf: values[own[leaf]])
        ranking = Ranking(policy)
        forbidden = self._forbidden(policy, ranking)

        def first_allowed(leaf: int) -> Any:
            chosen = values[body.action[leaf, head]]
            for joint in reversed(ranking.at(leaf)):
                value = values[policy.joint_actions[joint][head]]
                chosen = self.script.choose(forbidden[ranking.class_of[joint]], chosen, value)
            return chosen

        return self._tree(body.tree, first_allowed)

    def _best_action(self, policy: Policy, head: int, values: Sequence[Any], scores: Sequence[Any]) -> Any:
        script = self.script

        def best(column: int, results: Sequence[Any]) -> Any:
            merits = scores[policy.columns[column]]
            return self._first_best(merits, results, ["true"] * len(merits), results[0])

        own = best(head, values)
        if not policy.guards:
            return own
        ranking, actions = Ranking(policy), policy.joint_actions
        forbidden = self._forbidden(policy, ranking)
        allowed = [negated(forbidden[number]) for number in ranking.class_of]
        indices = [list(map(script.number, range(len(each)))) for each in policy.heads]
        chosen = [best(column, each) for column, each in enumerate(indices)]
        own_allowed = any_of(
            all_of(
                [
                    allowed[joint],
                    *(script.compare("==", chosen[h], indices[h][i]) for h, i in enumerate(action)),
                ]
            )
            for joint, action in enumerate(actions)
        )
        merits = [
            reduce(
                script.add, (scores[columns][i] for columns, i in zip(policy.columns, action, strict=True))
            )
            for action in actions
        ]
        second = self._first_best(merits, [values[action[head]] for action in actions], allowed, own)
        return script.choose(own_allowed, own, second)

    def _first_best(
        self, merits: Sequence[Any], results: Sequence[Any], allowed: Sequence[str], default: Any
    ) -> Any:
        """The result of the first allowed candidate of greatest merit."""
        script, record, result = self.script, self.script.number(-math.inf), default
        for merit, candidate, is_allowed in zip(merits, results, allowed, strict=True):
            wins = script.define("Bool", all_of([is_allowed, script.compare("<", record, merit)]))
            record, result = script.choose(wins, merit, record), script.choose(wins, candidate, result)
        return result

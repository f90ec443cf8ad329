"""The parser of equations: the rule language with more functions, and with values shared."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

from dpic.base.errors import DpicError
from dpic.expressions import expression as ex
from dpic.expressions import operators as op
from dpic.expressions.names import Meaning, Names
from dpic.expressions.parser import Parser
from dpic.expressions.syntax import Bindings

MAX_PARTS = 100_000


class EquationParser(Parser):
    """`names.inputs` are the variables: the `n_states` of the state, and then the disturbances.

    A value that is used more than once goes into `definitions`. Expressions read it as one more input after
    the variables, so they stay small however definitions build on each other.
    """

    other_powers = "; there are sqrt and exp too"

    def __init__(self, names: Names, n_states: int) -> None:
        super().__init__(names, MAX_PARTS)
        self.definitions: list[op.Term] = []
        self.defined: dict[int, str] = {}  # the inputs that stand for named definitions
        self.previous: set[int] = set()  # and those that a reward takes from before the step
        self._n_states, self._in_reward = n_states, False
        self._reads: list[set[ex.Input | ex.Action]] = [{ex.Input(n)} for n in range(len(names.inputs))]

    def meaning(self, text: object, bindings: Bindings | None = None) -> Meaning:
        """TOML's numbers need no quotes."""
        if isinstance(text, int | float):
            text = repr(text)
        if not isinstance(text, str):
            raise DpicError("this must be a number, or an expression in quotes")
        return super().meaning(text, bindings)

    def define(self, name: str, text: object) -> Meaning:
        """Name a constant, a value or a condition. Gives what the text means."""
        meaning = self.meaning(text)
        self.names.meanings[name] = [self.named(name, meaning)]
        return meaning

    def named(self, name: str, meaning: Meaning) -> Meaning:
        is_condition = isinstance(meaning, ex.Condition)
        shared = _is_true(self._shared(meaning)) if is_condition else self._shared(self.as_value(meaning))
        if isinstance(shared, ex.Input) and shared != meaning:
            self.defined[shared.index] = name
        return shared

    def reward(self, text: Any) -> ex.Value:
        """A value in which `previous(...)` may stand."""
        self._in_reward = True
        reward: ex.Value = self.value(text)
        self._in_reward = False
        return reward

    def _previous(self, argument: Meaning) -> Meaning:
        if not self._in_reward:
            raise DpicError("only the reward can use previous(...); keep that value in a state variable")
        shared = self._defined(self.as_value(argument))
        self.previous.add(shared.index)
        return shared

    def clip_output(self, place: int, low: float, high: float) -> ex.Value:
        """From here on, the name of one of the policy's outputs stands for it clipped to a range."""
        clipped = self._shared(ex.Min((ex.Max((ex.Action(place), ex.Number(low))), ex.Number(high))))
        self.names.meanings[self.names.action_names[place]] = [clipped]
        return clipped

    def state_condition(self, text: Any) -> ex.Condition:
        """A condition that reads neither the action nor a disturbance."""
        condition = self.condition(text)
        reads_action = bool(self.actions_read(condition))
        if reads_action or any(leaf.index >= self._n_states for leaf in self._leaves(condition)):
            other = "the action" if reads_action else "a disturbance"
            raise DpicError(f"this may read only the state, not {other}; keep that in a state variable")
        return condition

    def actions_read(self, *terms: op.Term) -> set[int]:
        """The places of the heads or outputs on which some terms depend."""
        return {leaf.index for leaf in self._leaves(*terms) if isinstance(leaf, ex.Action)}

    def _leaves(self, *terms: Any) -> set[ex.Input | ex.Action]:
        found: set[ex.Input | ex.Action] = set()
        for node in (node for term in terms for node in ex.walk(term)):
            if isinstance(node, ex.Input | ex.Action):
                found |= self._reads[node.index] if isinstance(node, ex.Input) else {node}
        return found

    def _shared(self, term: op.Term) -> ex.Value:
        return term if isinstance(term, ex.Number | ex.Input | ex.Action) else self._defined(term)

    def _defined(self, term: op.Term) -> ex.Input:
        self.definitions.append(term)
        self._reads.append(self._leaves(term))
        return ex.Input(len(self._reads) - 1)

    def _read_beside(self, other: Meaning, node: ast.expr) -> Meaning:
        meaning = super()._read_beside(other, node)
        if isinstance(node, ast.Name):
            self.check_label(node.id, other, meaning)
        return meaning

    def check_label(self, name: str, action: Meaning, value: Meaning) -> None:
        """Refuse a name for a value of the action, if the policy has it as the label of another value."""
        if isinstance(action, ex.Action) and action.values and isinstance(value, ex.Number):
            labels = zip(self.names.heads[action.index].labels, action.values, strict=True)
            own = [number for label, number in labels if label.casefold() == name.casefold()]
            if own and value.value not in own:
                raise DpicError(f"{name!r} is the action {value.value:g} here, but {own[0]:g} in the policy")

    def lacks(self, function: str) -> str:
        return f"there is no function {function!r}; there are {', '.join(self.functions)}"

    @cached_property
    def functions(self) -> dict[str, tuple[Sequence[int], Callable[..., Meaning]]]:
        functions = dict(super().functions)
        functions["previous"] = ([1], self._previous)
        for operator, (_, name, _) in op.OPERATORS.items():
            if name:
                functions[name] = ([1], partial(self._function, operator))
        return functions

    def _function(self, operator: int, argument: Meaning) -> Meaning:
        if isinstance(argument, ex.Number):
            return ex.Number(op.compute(operator, argument.value))
        return op.Apply(operator, (self.as_value(argument),))


def _is_true(value: ex.Value) -> ex.Condition:
    """A shared condition has the value 0 or 1."""
    return ex.Compare("<", ex.Number(0), value)

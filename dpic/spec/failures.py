"""The condition under which an episode fails: the language of equations, over what one step gives."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from dpic.base.errors import DpicError
from dpic.base.floats import nearest
from dpic.expressions import expression as ex
from dpic.expressions import operators as op
from dpic.expressions.names import Meaning, Names
from dpic.spec.equations import EquationParser

Key = tuple[str | int, ...]
"""A way into `info`: `info.car.speed[0]` is ("car", "speed", 0)."""


@dataclass(frozen=True)
class Reading:
    """A number that is taken from a step. One that stands for a truth value is above 0 where that is true.

    `place` is that of an input, a state variable or an action, in the environment's order. The last four
    kinds say whether `info` has `key`, its value as a number, its truth, and whether it equals `text`.
    """

    kind: Literal[
        "input", "state", "action", "reward", "terminated", "truncated", "has", "number", "truth", "text"
    ]
    place: int = 0
    key: Key = ()
    text: str = ""


@dataclass(frozen=True)
class Failure:
    """An episode fails if `condition` holds after any step, or with `at_end` after its last.

    The condition's inputs are the `columns`. Each is read from the step, or computed from those before it,
    or None if nothing uses it. It refers to the environment alone, so one Failure serves any policy.
    """

    text: str
    columns: tuple[Reading | op.Term | None, ...]
    condition: ex.Condition
    at_end: bool = False

    @cached_property
    def readings(self) -> tuple[Reading, ...]:
        return tuple(column for column in self.columns if isinstance(column, Reading))

    @cached_property
    def keys(self) -> tuple[Key, ...]:
        return tuple(dict.fromkeys(reading.key for reading in self.readings if reading.key))


def spelled(key: Key) -> str:
    """A key as a condition has it."""
    parts = (f".{part}" if isinstance(part, str) and part.isidentifier() else f"[{part!r}]" for part in key)
    return "info" + "".join(parts)


def parse_failure(
    text: str, names: Names, inputs: Sequence[int], actions: Sequence[int], states: Sequence[str] = ()
) -> Failure:
    """`inputs` and `actions` have the environment's place for each of those in `names`.

    `states` are a system's variables. Each is `state.NAME`, and plain `NAME` unless that is taken.
    """
    if not isinstance(text, str):
        raise DpicError("a condition must be text")
    parser = _Parser(names, actions, states)

    def without_actions(term: Any) -> Any:
        return ex.substituted(term, ex.Action, lambda action: parser.actions[action.index])

    condition = without_actions(parser.condition(text))
    columns: list[Any] = [*(Reading("input", place) for place in inputs), *parser.definitions]
    used = set(ex.inputs_read(condition))
    for index in reversed(range(len(columns))):
        if index not in used:
            columns[index] = None
        elif not isinstance(columns[index], Reading):
            columns[index] = without_actions(columns[index])
            used.update(ex.inputs_read(columns[index]))
    failure = Failure(" ".join(text.split()), tuple(columns), condition)
    if not failure.readings:
        raise DpicError("this reads nothing of an episode, so it is the same for all")
    return failure


class _Parser(EquationParser):
    """Readings go among the `definitions`, as does each function that the rule language lacks."""

    def __init__(self, names: Names, actions: Sequence[int], states: Sequence[str]) -> None:
        super().__init__(names, len(names.inputs))
        self._readings: dict[Reading, ex.Input] = {}
        self._keys: dict[ex.Input | ex.Action, Key] = {}
        self.actions = [self._column(Reading("action", place)) for place in actions]
        given: dict[str, Meaning] = {"reward": self._column(Reading("reward"))}
        given |= {kind: self._truth(Reading(kind)) for kind in ("terminated", "truncated")}
        for name, meaning in given.items():
            names.meanings.setdefault(name, []).append(meaning)
        for place, name in enumerate(states):
            for spelling in (name, f"state.{name}"):
                names.meanings.setdefault(spelling, [self._column(Reading("state", place))])

    def _column(self, reading: Reading) -> ex.Input:
        if reading not in self._readings:
            self._readings[reading] = column = ex.Input(len(self._reads))
            self.definitions.append(reading)  # type: ignore[arg-type]
            self._reads.append({column})
        return self._readings[reading]

    def _truth(self, reading: Reading) -> ex.Condition:
        return ex.Compare("<", ex.Number(0), self._column(reading))

    def read(self, node: ast.expr) -> Meaning:
        meaning = super().read(node)
        return self._defined(meaning) if isinstance(meaning, op.Apply) else meaning

    def read_Name(self, node: ast.Name) -> Meaning:
        if self._is_info(node):
            raise DpicError("name one of its keys, as in info.outcome or info['time limit']")
        return super().read_Name(node)

    def read_Attribute(self, node: ast.Attribute) -> Meaning:
        return self._entry(node) or super().read_Attribute(node)

    def read_Subscript(self, node: ast.Subscript) -> Meaning:
        return self._entry(node) or super().read_Subscript(node)

    def _is_info(self, node: ast.expr) -> bool:
        return (
            isinstance(node, ast.Name)
            and node.id == "info"
            and not ("info" in self.names or "info" in self.bound)
        )

    def _entry(self, node: ast.expr) -> ex.Input | None:
        """The value of a key of `info`, if that is what the node names."""
        steps: list[ast.Attribute | ast.Subscript] = []
        while isinstance(node, ast.Attribute | ast.Subscript):
            steps.insert(0, node)
            node = node.value
        if not self._is_info(node):
            return None
        parts = [step.attr if isinstance(step, ast.Attribute) else self.read(step.slice) for step in steps]
        key = tuple(part if isinstance(part, str) else self.integer(part) for part in parts)
        column = self._column(Reading("number", key=key))
        self._keys[column] = key
        return column

    def _key_of(self, meaning: Meaning) -> Key | None:
        return self._keys.get(meaning) if isinstance(meaning, ex.Input) else None

    def as_condition(self, meaning: Meaning) -> ex.Condition:
        key = self._key_of(meaning)
        return self._truth(Reading("truth", key=key)) if key else super().as_condition(meaning)

    def _equal(self, left: Meaning, right: Meaning) -> ex.Condition:
        for entry, other in ((left, right), (right, left)):
            if (key := self._key_of(entry)) and isinstance(other, str):
                return self._truth(Reading("text", key=key, text=other))
            if (key or isinstance(entry, ex.Condition)) and other in (ex.TRUE, ex.FALSE):
                return self.as_condition(entry) if other == ex.TRUE else ex.Not(self.as_condition(entry))
        return super()._equal(left, right)

    def _test(self, relation: ast.cmpop, left: Meaning, right: Meaning) -> ex.Condition:
        sides = [left, *right] if isinstance(right, tuple) else [left, right]
        return self._if_present(super()._test(relation, left, right), sides)

    def _if_present(self, test: ex.Condition, sides: Sequence[Meaning]) -> ex.Condition:
        """The test, but false at a step whose `info` lacks a key that one of its sides reads."""
        leaves = self._leaves(*(side for side in sides if isinstance(side, ex.Value)))
        keys = [key for column, key in self._keys.items() if column in leaves]
        return ex.AllOf((*(self._truth(Reading("has", key=key)) for key in keys), test)) if keys else test

    def compare(self, name: Any, left: Any, right: Any) -> ex.Condition:
        """Only a constant beside an observation is rounded. All other columns are doubles."""

        def rounded(side: Any, other: Any) -> Any:
            is_observed = isinstance(other, ex.Input) and other.index < len(self.names.inputs)
            is_rounded = is_observed and isinstance(side, ex.Number)
            return ex.Number(nearest(side.value, self.names.inputs.precision)) if is_rounded else side

        return ex.Compare(name, rounded(left, right), rounded(right, left))

    @cached_property
    def functions(self) -> dict[str, tuple[Sequence[int], Callable[..., Meaning]]]:
        functions = {name: entry for name, entry in super().functions.items() if name != "previous"}
        counts, is_nan = functions["isnan"]
        return functions | {"isnan": (counts, lambda part: self._if_present(is_nan(part), [part]))}

"""What the names in an expression's text stand for."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dpic.base.errors import DpicError, suggestion
from dpic.base.signature import Head, Inputs, Output
from dpic.expressions.expression import Action, Feature, Input, Number

Meaning = Any
"""An expression, a label's text, or a tuple of meanings."""

_BUILT_IN = {"inf": Number(math.inf), "pi": Number(math.pi)}
_ELEMENT = re.compile(r"(.+)\[(0|[1-9][0-9]{0,8})\]")


@dataclass(frozen=True)
class Definition:
    """The text of a named expression. It is read where the name is used, in the names known there."""

    name: str
    text: str


def is_numeric(head: Head) -> bool:
    """Whether a head's values are numbers that doubles tell apart, and so can be ordered and added."""
    return all(not isinstance(value, str) and abs(value) <= 2**53 for value in head.values)


def action_of(index: int, head: Head) -> Action:
    """A head as a value: its own numbers if it has them, else its indices."""
    return Action(index, tuple(map(float, head.values if is_numeric(head) else range(len(head)))))


class Names:
    """Inputs, actions, constants and features by name.

    `x[i]` is always input i, and `action[i]` head or output i. A feature whose name is taken gets a number.
    """

    def __init__(
        self,
        inputs: Inputs,
        heads: Sequence[Head] = (),
        outputs: Sequence[Output] = (),
        constants: Mapping[str, Meaning] | None = None,
        features: Sequence[Feature] = (),
    ) -> None:
        self.inputs, self.heads = inputs, tuple(heads)
        self.action_names = [head.name for head in heads] + [output.name for output in outputs]
        actions = [action_of(*entry) for entry in enumerate(heads)] + list(map(Action, range(len(outputs))))
        self.by_position = {"x": tuple(map(Input, range(len(inputs)))), "action": tuple(actions)}
        self.meanings: dict[str, list[Meaning]] = {}
        for name, meaning in (
            *zip(inputs.names, self.by_position["x"], strict=True),
            *zip(self.action_names, actions, strict=True),
            *(constants or {}).items(),
        ):
            self.meanings.setdefault(_spelling(name), []).append(meaning)
        unless_taken: dict[str, Meaning] = {**_BUILT_IN, **self._arrays(), "x": self.by_position["x"]}
        if actions:
            unless_taken["action"] = actions[0] if len(actions) == 1 else tuple(actions)
        self.meanings = {name: [meaning] for name, meaning in unless_taken.items()} | self.meanings
        self.features: dict[Feature, str] = {}
        for feature in features:
            self.add(feature)

    def add(self, feature: Feature) -> None:
        name, count = feature.name, 1
        while name in self.meanings:
            name = f"{feature.name}_{(count := count + 1)}"
        self.features[feature], self.meanings[name] = name, [feature]

    def _arrays(self) -> dict[str, tuple[Meaning, ...]]:
        """`radar` for `radar[0]`, `radar[1]`..., where none is missing or doubled."""
        elements: dict[str, dict[int, list[Meaning]]] = {}
        for name, meanings in self.meanings.items():
            if match := _ELEMENT.fullmatch(name):
                elements.setdefault(match[1], {})[int(match[2])] = meanings
        return {
            name: tuple(found[index][0] for index in range(len(found)))
            for name, found in elements.items()
            if all(len(found.get(index, ())) == 1 for index in range(len(found)))
        }

    def __contains__(self, name: str) -> bool:
        return _spelling(name) in self.meanings

    def is_unique(self, name: str) -> bool:
        return len(self.meanings.get(_spelling(name), ())) == 1

    def __getitem__(self, name: str) -> Meaning:
        meanings = self.meanings.get(_spelling(name), ())
        if len(meanings) > 1:
            raise DpicError(f"{name!r} names {len(meanings)} things; write x[i] or action[i] for the i-th")
        if not meanings:
            hint = suggestion(name, [*self.meanings, "True", "False"]) or f"; the inputs are {self._listed()}"
            raise DpicError(f"there is no input, action or constant {name!r}{hint}")
        return meanings[0]

    def _listed(self) -> str:
        names = self.inputs.names
        return ", ".join(names if len(names) <= 8 else (*names[:7], "...", names[-1]))

    def choice(self, action: Action, wanted: str | Number) -> Number:
        """The number that `action` has when its head takes the action of a label or a value."""
        assert action.values is not None
        head = self.heads[action.index]
        key = wanted if isinstance(wanted, str) else wanted.value
        found = [
            index for index, pair in enumerate(zip(head.values, head.labels, strict=True)) if key in pair
        ]
        if len(found) == 1:
            return Number(action.values[found[0]])
        if found:
            raise DpicError(f"{key!r} is the label of one action of {head.name!r} and the value of another")
        if isinstance(key, str):
            hint = suggestion(key, head.labels) or f"; its actions are {', '.join(head.labels[:20])}"
            raise DpicError(f"{head.name!r} has no action {key!r}{hint}")
        raise DpicError(f"{head.name!r} is never {key:g}; its values are {str(head.values[:20])[1:-1]}")


def _spelling(name: str) -> str:
    return unicodedata.normalize("NFKC", name)  # as Python's parser does to identifiers

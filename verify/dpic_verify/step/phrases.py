"""Inputs, paths and boxes in the user's own names."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from functools import cache

from dpic.base.spans import Span, step
from dpic.expressions import expression as ex
from dpic.policy import evaluate
from dpic.policy.bodies import Ensemble
from dpic.policy.boxes import Box
from dpic.policy.policy import Policy
from dpic.policy.wording import Wording, decimal

_FEW = 12


def counted(count: int, singular: str, plural: str) -> str:
    return f"{count:,} {singular if count == 1 else plural}"


def listed(words: Sequence[str]) -> str:
    shown = words if len(words) <= _FEW else [*words[: _FEW - 1], f"and {len(words) - _FEW + 1} more"]
    return ", ".join(shown)


class Phrases(Wording):
    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self.name = cache(lambda index: self.printer.value(ex.Input(index)))
        self.number = cache(lambda value: decimal(value + 0.0, policy.inputs.precision))
        self._turn = cache(self._new_turn)

    def input(self, point: Sequence[float], also: Collection[int] = ()) -> str:
        """Of many inputs, those that are not zero, and those in `also` if they are few."""
        also = range(len(point)) if len(point) <= _FEW else also if len(also) <= _FEW else ()
        shown = [index for index, value in enumerate(point) if value or index in also]
        text = ", ".join(f"{self.name(index)} = {self.number(point[index])}" for index in shown)
        return text if len(shown) == len(point) else f"{text}; all others 0" if shown else "all 0"

    def action(self, point: Sequence[float]) -> str:
        return ", ".join(self.decision(evaluate.decide(self.policy, point)))

    def path(self, point: Sequence[float]) -> tuple[tuple[str, ...], int | None]:
        """The tests that an input meets on its way, and its leaf. An ensemble has neither."""
        if isinstance(self.policy.body, Ensemble):
            return (), None
        tree, turns = self.policy.body.tree, list[tuple[int, bool]]()
        leaf = tree.leaf(point, turns)
        nan = [math.isnan(ex.value_of(tree.term_of(split), point)) for split, _ in turns]
        return tuple(self._turn(*turn, is_nan) for turn, is_nan in zip(turns, nan, strict=True)), leaf

    def _new_turn(self, split: int, goes_left: bool, is_nan: bool) -> str:
        tree = self.policy.trees[0]
        if is_nan:
            return f"isnan({self.printer.value(tree.term_of(split))})"
        return self.side(tree, split, goes_left)

    def box(self, box: Box) -> str:
        """A box as a condition."""
        return " and ".join(self._span(self.name(index), box[index]) for index in sorted(box)) or "True"

    def _span(self, name: str, span: Span) -> str:
        parts = [self._range(name, *pair) for pair in span.ranges] + [f"isnan({name})"] * span.nan
        return parts[0] if len(parts) == 1 else f"({' or '.join(parts)})"

    def _range(self, name: str, low: float, high: float) -> str:
        if low == high:
            return f"{name} == {self.number(low)}"
        if low == -math.inf:
            return f"{name} <= {self.number(high)}"
        over = self.number(step(low, -1, self.policy.inputs.precision))
        return f"{name} > {over}" if high == math.inf else f"{over} < {name} <= {self.number(high)}"

"""Inputs, paths and boxes in the user's own names."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import astuple
from functools import cache

from dpic.base.floats import FLOAT32_MAX
from dpic.base.spans import Span, step
from dpic.expressions import expression as ex
from dpic.policy import evaluate
from dpic.policy.bodies import ContinuousTree, Ensemble
from dpic.policy.boxes import Box
from dpic.policy.policy import Policy
from dpic.policy.shield import Limit
from dpic.policy.wording import Wording, decimal

_FEW = 12


def counted(count: int, singular: str, plural: str) -> str:
    return f"{count:,} {singular if count == 1 else plural}"


def listed(words: Sequence[str]) -> str:
    shown = words if len(words) <= _FEW else [*words[: _FEW - 1], f"and {len(words) - _FEW + 1} more"]
    return ", ".join(shown)


def _double(value: float) -> str:
    return decimal(value, "float64")


class Phrases(Wording):
    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self.name = cache(lambda index: self.printer.value(ex.Input(index)))
        self.number = cache(lambda value: decimal(value + 0.0, policy.inputs.precision))
        self._turn = cache(self._new_turn)

    def input(self, point: Sequence[float], also: Collection[int] = ()) -> str:
        """Of many inputs, those that are not zero, and those in `also` if they are few."""
        also = range(len(point)) if len(point) <= _FEW else also if len(also) <= _FEW else ()
        signed = {index for index, value in enumerate(point) if not value and math.copysign(1, value) < 0}
        shown = [index for index, value in enumerate(point) if value or index in also or index in signed]
        text = ", ".join(f"{self.name(i)} = {'-0' if i in signed else self.number(point[i])}" for i in shown)
        return text if len(shown) == len(point) else f"{text}; all others 0" if shown else "all 0"

    def features(self, point: Sequence[float], conditions: Sequence[ex.Expression] = ()) -> str:
        """The values of the features that some conditions, the input's path and the shield there read."""
        policy, read = self.policy, list(conditions)
        if not isinstance(policy.body, Ensemble):
            turns: list[tuple[int, bool]] = []
            leaf = policy.body.tree.leaf(point, turns)
            read += (policy.body.tree.term_of(split) for split, _ in turns)
            read += filter(None, policy.body.formula[leaf]) if isinstance(policy.body, ContinuousTree) else ()
        read += (part.when for part in policy.shield if ex.holds(part.when, point))
        read += (end.value for clamp in policy.clamps if ex.holds(clamp.when, point) for end in clamp.limits)
        found = ex.features_in(read)
        return listed([f"{self._feature(each)} = {_double(ex.value_of(each, point))}" for each in found])

    def _feature(self, feature: ex.Feature) -> str:
        """A rule file may define a name that the policy has for something else."""
        own = self.printer.names.features
        return own.get(feature) or "the rules' " * (feature.name in own.values()) + feature.name

    def limits(self, point: Sequence[float], rules: Collection[str]) -> list[str]:
        """What some rules' clamps ask at an input, and then the bounds of the outputs that they limit."""
        acting = [
            clamp for clamp in self.policy.clamps if clamp.rule in rules and ex.holds(clamp.when, point)
        ]
        texts = []
        for clamp in acting:
            name = self.actions[clamp.output]
            for end, sign in ((clamp.low, ">"), (clamp.high, "<")):
                if isinstance(end, Limit):
                    value = _double(ex.value_of(end.value, point))
                    texts.append(f"{name} {sign}{'=' * (not end.strict)} {value}")
                elif abs(end) < FLOAT32_MAX:
                    texts.append(f"{name} {sign}= {decimal(end, 'float32')}")
        for index in dict.fromkeys(clamp.output for clamp in acting):
            low, high = (decimal(end, "float32") for end in astuple(self.policy.outputs[index])[1:])
            texts.append(f"{self.actions[index]} to be a float32 from {low} to {high}")
        return texts

    def whole(self, ranges: Box) -> str:
        """The whole numbers that some inputs range over."""
        return listed(
            [f"{self.name(i)} from {span.low:.0f} to {span.high:.0f}" for i, span in sorted(ranges.items())]
        )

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
        """A box as a condition. It has been through `Subject.allowed`."""
        whole = self.policy.inputs.whole
        parts = (
            (self._whole_span if whole and whole[index] else self._span)(self.name(index), box[index])
            for index in sorted(box)
        )
        return " and ".join(parts) or "True"

    def _whole_span(self, name: str, span: Span) -> str:
        ranges = [(int(low), int(high)) for low, high in span.ranges]
        if len(ranges) > 1 and all(high - low < 2 for low, high in ranges):
            return f"{name} in {tuple(value for low, high in ranges for value in range(low, high + 1))}"
        parts = [f"{name} == {low}" if low == high else f"{low} <= {name} <= {high}" for low, high in ranges]
        return parts[0] if len(parts) == 1 else f"({' or '.join(parts)})"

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

"""A policy's splits and leaves in words, exactly. Rule text, pictures and explanations all use these."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from dpic.base.floats import Precision, representable, shortest
from dpic.base.signature import Head, Inputs, Output, Whole
from dpic.expressions import expression as ex
from dpic.expressions.names import Names
from dpic.expressions.printer import Printer
from dpic.policy.bodies import ContinuousTree, DiscreteTree
from dpic.policy.function import Function
from dpic.policy.tree import Tree, condition_of

STATEMENTS = ("if", "elif", "else", "return", "when", "forbid", "keep")

_BARE = re.compile(r"-?\w[\w.]*(\[\d+\][\w.]*)*")


def word(name: str) -> str:
    """A name as it is written: bare if it is plain, else in quotes."""
    return name if _BARE.fullmatch(name) and name.lower() not in STATEMENTS else repr(name)


def decimal(value: float, precision: Precision) -> str:
    return shortest(value, precision).removesuffix(".0")


def runs(names: Sequence[str], element: re.Pattern[str]) -> Iterator[list[int]]:
    """The places of each run such as `radar[0]`, `radar[1]`, and of each other name alone.

    `element` matches the names that can be in a run, with a group for the array and one for the index.
    """

    def run_of(place: int) -> object:
        match = element.fullmatch(names[place])
        return (match[1], int(match[2]) - place) if match else place

    return (list(places) for _, places in groupby(range(len(names)), run_of))


def whole_runs(inputs: Inputs) -> Iterator[tuple[Whole, list[int]]]:
    """The places of each run of inputs that have the same whole numbers, with those numbers."""
    grouped = groupby(range(len(inputs.whole)), inputs.whole.__getitem__)
    return ((whole, list(places)) for whole, places in grouped if whole)


def score_names(heads: Sequence[Head], outputs: Sequence[Output]) -> list[str]:
    """What each of an ensemble's scores is called."""
    names = [f"{head.name}.{label}" if heads[1:] else label for head in heads for label in head.labels]
    if len(set(names)) < len(names):
        return [f"score[{index}]" for index in range(len(names))]
    return names + [output.name for output in outputs]


def branches(tree: Tree, split: int) -> tuple[int, int]:
    """The child where `Wording.test` holds, and the child where it does not."""
    _, _, nan_left, left, right = tree.splits[split]
    return (right, left) if nan_left else (left, right)


def side_condition(term: ex.Input | ex.Sum, threshold: float, left: bool) -> ex.Condition:
    """What holds on one side of a split where its term is not NaN, in the plainest form."""
    if (condition := condition_of(term)) and 0 <= threshold < 1:
        return condition if left else ex.Not(condition)
    value, bound = _bare(term), ex.Number(threshold)
    up = math.nextafter(threshold, math.inf) + 0.0
    if isinstance(term, ex.Sum) and math.isfinite(up) and 2 * len(repr(up)) <= len(repr(threshold)):
        return ex.Compare("<", value, ex.Number(up)) if left else ex.Compare("<=", ex.Number(up), value)
    return ex.Compare("<=", value, bound) if left else ex.Compare("<", bound, value)


def _bare(term: ex.Value) -> ex.Value:
    """`ttc` for `1 * ttc`, where the reader of rule text makes the same sum of it."""
    match term:
        case ex.Sum((1,), (part,)) if isinstance(part, ex.Feature | ex.Nonlinear | ex.Min | ex.Max):
            return part
    return term


def _weights_precision(policy: Function) -> Precision:
    """It is float32 if the factors in the trees are all float32 values, and shorter when written as such."""
    nodes = (node for total in policy.sums for node in ex.walk(total, into_features=False))
    weights = [weight for node in nodes if isinstance(node, ex.Sum) for weight in node.weights]
    is_shorter = representable(weights, "float32") and any(shortest(w, "float32") != repr(w) for w in weights)
    return "float32" if is_shorter else "float64"


class Wording:
    """`printer` is for the trees, whose factors it writes in the precision `weights`."""

    def __init__(self, policy: Function) -> None:
        self.policy = policy
        self.weights = _weights_precision(policy)
        self.printer = Printer(Names(policy.inputs, features=policy.features), self.weights)
        self.actions = [word(name) for name in policy.action_names]
        self.scores = [word(name) for name in score_names(policy.heads, policy.outputs)]

    def test(self, tree: Tree, split: int) -> str:
        """A comparison with NaN is false, so the test is `>` where NaN goes left, and `<=` otherwise."""
        return self.side(tree, split, left=not tree.splits[split][2])

    def side(self, tree: Tree, split: int, left: bool) -> str:
        """What holds of a number that goes one way."""
        return self.printer.condition(side_condition(tree.term_of(split), tree.splits[split][1], left))

    def leaf(self, member: int, leaf: int) -> list[str]:
        """What a leaf of the given tree does to each head, output or score."""
        body = self.policy.body
        if isinstance(body, DiscreteTree):
            return self.decision(body.action[leaf].tolist())
        if isinstance(body, ContinuousTree):
            values = zip(self.actions, body.constant[leaf].tolist(), body.formula[leaf], strict=True)
            return [f"{name} = {self._output(constant, formula)}" for name, constant, formula in values]
        own = body.members[member]
        scores = zip(self.scores[own.columns], own.score[leaf].tolist(), strict=True)
        return [f"{name} += {decimal(score, body.precision)}" for name, score in scores]

    def decision(self, decision: Sequence[float]) -> list[str]:
        return [self.setting(place, value) for place, value in enumerate(decision)]

    def setting(self, place: int, value: float) -> str:
        """One head at an index, or one output at a value."""
        heads = self.policy.heads
        shown = word(heads[place].labels[int(value)]) if heads else decimal(value, "float32")
        return f"{self.actions[place]} = {shown}"

    def rules_acting(self, point: Sequence[float]) -> list[str]:
        """The rules for which the shield forbids something at an input."""
        return list(dict.fromkeys(part.rule for part in self.policy.shield if ex.holds(part.when, point)))

    def _output(self, constant: float, formula: ex.Sum | None) -> str:
        text = decimal(constant, "float32")
        return text if formula is None else f"{self.printer.value(_bare(formula))} ({text} if NaN)"

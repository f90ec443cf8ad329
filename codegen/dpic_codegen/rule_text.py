"""The `rules` target: a policy as text for people, which dpic reads back as the same function."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from dpic.base.floats import FLOAT32_MAX
from dpic.base.signature import Head
from dpic.expressions import expression as ex
from dpic.expressions.printer import Printer
from dpic.policy.bodies import DiscreteTree, Ensemble
from dpic.policy.policy import Policy
from dpic.policy.shield import Clamp, Guard, Limit
from dpic.policy.text.words import VERSION
from dpic.policy.wording import Wording, branches, decimal, runs, whole_runs, word
from dpic_codegen.rendering import render

Tags = dict[tuple[int, int], int]  # for each (tree, leaf), its number in the order of the text

_DEEPEST = 16  # levels of indentation; what lies deeper becomes a part
_INDENT = "    "
_LINE = 100
_ELEMENT = re.compile(r"(\w+)\[(0|[1-9][0-9]{0,7})\]")


def generate(policy: Policy, name: str = "policy", own: Path | None = None) -> str:
    wording = Wording(policy)
    tags: Tags = {}
    trees = [list(tree_lines(wording, member, tags)) for member in range(len(policy.trees))]
    return render(
        "rules",
        "policy.j2",
        own,
        name=name,
        version=VERSION,
        policy=policy,
        weights=wording.weights,
        inputs=_wrapped(_input_words(policy.inputs.names)),
        whole=_whole(wording),
        features=list(_features(wording)),
        heads=[(word(head.name), _choices(head)) for head in policy.heads],
        outputs=[(word(output.name), _range(output.low, output.high)) for output in policy.outputs],
        totals=_totals(wording),
        trees=trees,
        rules=_rules(wording),
        statistics=_statistics(policy, tags),
    )


def tree_lines(wording: Wording, member: int = 0, tags: Tags | None = None) -> Iterator[str]:
    """One tree as `if` and `else`. A split with several parents, or too deep, is a part of its own."""
    tree = wording.policy.trees[member]
    parents = Counter([*tree.left.tolist(), *tree.right.tolist()])
    parts, numbers = [tree.root], {tree.root: 0}
    for start in parts:  # which grows meanwhile
        if numbers[start]:
            yield from ("", f"part {numbers[start]}:")
        pending = [(start, 1 if numbers[start] else 0, False)]
        while pending:
            node, depth, otherwise = pending.pop()
            inline = node == start or (parents[node] == 1 and depth < _DEEPEST)
            if otherwise and not (node >= 0 and inline):
                yield f"{_INDENT * depth}else:"
                depth += 1
            if node < 0:
                tag = "" if tags is None else f"  @{tags.setdefault((member, ~node), len(tags) + 1)}"
                action = ", ".join(wording.leaf(member, ~node))
                yield f"{_INDENT * depth}{action}{tag}  # {tree.share[~node]:.1%}"
            elif inline:
                yield f"{_INDENT * depth}{'elif' if otherwise else 'if'} {wording.test(tree, node)}:"
                yes, no = branches(tree, node)
                pending += (no, depth, True), (yes, depth + 1, False)
            else:
                if node not in numbers:
                    numbers[node] = len(parts)
                    parts.append(node)
                yield f"{_INDENT * depth}go to part {numbers[node]}"


def _input_words(names: Sequence[str]) -> Iterator[str]:
    """The names, with a run such as `radar[0]`, `radar[1]`, `radar[2]` as `radar[0..2]`."""
    for run in runs(names, _ELEMENT):
        first, last = names[run[0]], names[run[-1]]
        yield f"{first[:-1]}..{last.partition('[')[2]}" if run[1:] else word(first)


def _wrapped(words: Iterator[str]) -> list[str]:
    lines = [next(words)]
    for text in words:
        if len(lines[-1]) + len(text) > _LINE:
            lines.append(text)
        else:
            lines[-1] += f", {text}"
    return lines


def _whole(wording: Wording) -> Iterator[str]:
    """A line for each run of inputs that have the same whole numbers."""
    printer = wording.printer
    for whole, places in whole_runs(wording.policy.inputs):
        inputs = tuple(map(ex.Input, places))
        keyword, sliced = "category" if whole.is_category else "whole", printer.slice(inputs)
        for names in [sliced] if sliced else _wrapped(map(printer.value, inputs)):
            yield f"{keyword} {names}: from {whole.low} to {whole.high}"


def _features(wording: Wording) -> Iterator[str]:
    """Each on a line, or as `if` and `else` where it is a tree of conditionals."""
    printer = Printer(wording.printer.names)

    def branching(value: ex.Value, margin: str) -> Iterator[str]:
        keyword = "if"
        while isinstance(value, ex.Conditional):
            yield f"{margin}{keyword} {printer.condition(value.test)}:"
            yield from branching(value.then, margin + _INDENT)
            value, keyword = value.otherwise, "elif"
        if keyword == "elif":
            yield f"{margin}else:"
        yield f"{margin}{_INDENT * (keyword == 'elif')}return {printer.value(value)}"

    for feature, name in printer.names.features.items():
        if isinstance(feature.part, ex.Conditional):
            yield from (f"feature {name}:", *branching(feature.part, _INDENT))
        else:
            yield f"feature {name}: {printer.value(feature.part)}"


def _choices(head: Head) -> list[str]:
    pairs = zip(head.labels, head.values, strict=True)
    return [repr(value) if label == str(value) else f"{word(label)} = {value!r}" for label, value in pairs]


def _range(*bounds: float) -> str:
    low, high = (decimal(b if abs(b) < FLOAT32_MAX else b * math.inf, "float32") for b in bounds)
    return f"from {low} to {high}"


def _totals(wording: Wording) -> dict[str, list[str]] | None:
    """An ensemble's `start` and `divide` lines."""
    body = wording.policy.body
    if not isinstance(body, Ensemble):
        return None

    def named(values: list[float]) -> list[str]:
        return [f"{n} = {decimal(v, body.precision)}" for n, v in zip(wording.scores, values, strict=True)]

    divides = (body.divisor != 1).any()
    return {"start": named(body.base.tolist()), "divide": named(body.divisor.tolist()) if divides else []}


def _rules(wording: Wording) -> Iterator[tuple[str, str, list[str]]]:
    """The shield: each rule's name, condition and demands."""
    printer = Printer(wording.printer.names)
    for guard in wording.policy.guards:
        demands = [f"forbid {action}" for action in _forbidden(guard, wording)]
        yield repr(guard.rule), printer.condition(guard.when), demands
    for clamp in wording.policy.clamps:
        demand = f"keep {wording.actions[clamp.output]} {_kept(clamp, printer)}"
        yield repr(clamp.rule), printer.condition(clamp.when), [demand]


def _kept(clamp: Clamp, printer: Printer) -> str:
    if not (isinstance(clamp.low, Limit) or isinstance(clamp.high, Limit)):
        return _range(clamp.low, clamp.high)
    ends = []
    for end, sign, words in ((clamp.low, -1, ("at least", "above")), (clamp.high, 1, ("at most", "below"))):
        if isinstance(end, Limit):
            ends.append(f"{words[end.strict]} {printer.value(end.value)}")
        elif end != sign * FLOAT32_MAX:
            ends.append(f"{words[0]} {decimal(end, 'float32')}")
    return ", ".join(ends)


def _forbidden(guard: Guard, wording: Wording) -> Iterator[str]:
    """First the values of one head that are forbidden whatever the others do, then the joint actions left."""
    joints = np.array(wording.policy.joint_actions)
    forbidden = np.isin(np.arange(len(joints)), guard.forbids)
    unsaid = forbidden.copy()
    for place, column in enumerate(joints.T):
        for index in np.setdiff1d(column[unsaid], column[~forbidden]).tolist():
            unsaid[column == index] = False
            yield wording.setting(place, index)
    for decision in joints[unsaid].tolist():
        yield ", ".join(wording.decision(decision))


def _statistics(policy: Policy, tags: Tags) -> Iterator[str]:
    body, trees = policy.body, policy.trees
    tables = {"cost": body.cost, "score": body.score} if isinstance(body, DiscreteTree) else {}
    for member, leaf in tags:
        rows = {"share": [trees[member].share[leaf]]}
        rows |= {key: table[leaf].tolist() for key, table in tables.items() if table is not None}
        yield ", ".join(" ".join([key, *(decimal(v, "float64") for v in row)]) for key, row in rows.items())

"""A tree of allowed actions as the guards or clamps of a shield, which read it as named features."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from dpic.base.floats import FLOAT32_MAX
from dpic.expressions import expression as ex
from dpic.policy.policy import Policy
from dpic.policy.shield import Clamp, Guard, Limit
from dpic_verify.closed_loop.shields.options import Options
from dpic_verify.closed_loop.shields.problem import PREFIX, Problem, trees_of
from dpic_verify.closed_loop.shields.trees import Node


def parts_of(
    tree: Node, inputs: Sequence[int], options: Options, problem: Problem
) -> tuple[tuple[Guard, ...], tuple[Clamp, ...]]:
    """`inputs` are the policy's, for those of the tree. Where the tree conflicts with rules, they win."""
    policy, name = problem.policy, problem.claim.name

    def written(node: Node, value: Callable[[Node], float]) -> ex.Value:
        if not node.children:
            return ex.Number(value(node))
        left, right = (written(child, value) for child in node.children)
        test = ex.Compare("<=", ex.Input(inputs[node.input]), ex.Number(node.threshold))
        return left if left == right else ex.Conditional(test, left, right)

    def named(word: str, value: ex.Value) -> ex.Feature:
        taken = {*policy.inputs.names, *(feature.name for feature in policy.features)}
        return ex.Feature(next(own for n in count() if (own := PREFIX + word + "_" * n) not in taken), value)

    if not policy.outputs:
        labels = sorted(
            {tuple(leaf.label.tolist()) for leaf in tree.leaves()}, key=lambda own: (-sum(own), own)
        )
        case = written(tree, lambda leaf: labels.index(tuple(leaf.label.tolist())))
        return _guards(policy, name, named("case", case), np.array(labels)), ()
    clamps = []
    for index, output in enumerate(policy.outputs):
        word = (
            re.sub(r"\W", "_", output.name, flags=re.ASCII) if len(policy.outputs) == 1 else f"output_{index}"
        )
        for side, (key, furthest) in enumerate({"low": output.low, "high": output.high}.items()):
            ends = options.pieces[:, side, index]
            value = written(tree, lambda leaf: float((max if side else min)(ends[leaf.label])))  # noqa: B023
            if value != ex.Number(furthest):
                feature = named(f"{word}_{key}", value)
                limit = yielding(
                    policy, index, feature, bool(side), float(np.float32(options.padding[index]))
                )
                clamps.append(replace(Clamp(name, ex.TRUE, index), **{key: Limit(limit)}))  # type: ignore[arg-type]
    return (), tuple(clamps)


def _guards(policy: Policy, name: str, case: ex.Feature, labels: np.ndarray) -> tuple[Guard, ...]:
    """A guard for each group of joint actions that the same `labels` leave out."""

    def among(cases: np.ndarray) -> ex.Condition:
        return ex.Among(case, tuple(np.flatnonzero(cases).tolist())) if cases.any() else ex.FALSE

    ruled = [ex.AnyOf(tuple(policy.guards[own].when for own in guards)) for guards in policy.guards_against]
    stuck = [
        ex.AllOf((ex.Compare("==", case, ex.Number(code)), *(ruled[own] for own in np.flatnonzero(label))))
        for code, label in enumerate(labels)
        if not label.all() and all(policy.guards_against[own] for own in np.flatnonzero(label))
    ]
    guards = []
    for cases in np.unique(~labels, axis=1).T:
        if cases.any():
            when = ex.AllOf((among(cases), *map(ex.Not, stuck))) if stuck else among(cases)
            guards.append(Guard(name, when, tuple(np.flatnonzero((cases == ~labels.T).all(axis=1)).tolist())))
    return tuple(guards)


def yielding(policy: Policy, index: int, limit: ex.Value, is_upper: bool, padding: float = 0.0) -> ex.Value:
    """A limit, moved where it must be to leave a value that the policy's own clamps allow."""
    output, others = policy.outputs[index], []
    free = ex.Number(output.low if is_upper else output.high)
    for clamp in policy.clamps:
        end = clamp.low if is_upper else clamp.high
        if clamp.output != index or end == (-FLOAT32_MAX if is_upper else FLOAT32_MAX):
            continue
        value = end.inside(output, not is_upper, padding) if isinstance(end, Limit) else ex.Number(end)
        others.append(value if clamp.when == ex.TRUE else ex.Conditional(clamp.when, value, free))
    return (ex.Max if is_upper else ex.Min)((limit, *others)) if others else limit


def splits_in(parts: Sequence[Guard | Clamp]) -> int:
    """The size of the trees that some parts read."""
    trees = {feature for part in parts for feature in trees_of(part)}
    return sum(isinstance(node, ex.Conditional) for tree in trees for node in ex.walk(tree))

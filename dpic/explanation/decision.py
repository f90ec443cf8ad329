"""Why a policy took one action."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dpic.base.signature import Head
from dpic.expressions import expression as ex
from dpic.policy import evaluate
from dpic.policy.bodies import ContinuousTree, DiscreteTree, Ensemble, leaf_codes
from dpic.policy.policy import Policy
from dpic.policy.tree import Tree
from dpic.policy.wording import Wording, decimal


def reasons(wording: Wording, obs: Sequence[float]) -> list[str]:
    """The tests on the path, or an ensemble's scores; then what the shield did."""
    body = wording.policy.body
    if isinstance(body, Ensemble):
        scores = zip(wording.scores, evaluate.scores(body, obs), strict=True)
        listed = ", ".join(f"{name} {score:.6g}" for name, score in scores)
        return [f"the scores of {len(body.members)} trees come to: {listed}", *_shield(wording, obs)]
    path: list[tuple[int, bool]] = []
    leaf = body.tree.leaf(obs, path)
    steps = [_step(wording, body.tree, split, went_left, obs) for split, went_left in path]
    if isinstance(body, ContinuousTree) and any(body.formula[leaf]):
        steps += [f"the leaf there says {formula}" for formula in wording.leaf(0, leaf)]
    return [*steps, *_shield(wording, obs)] or ["the policy tests nothing"]


def by_formula(policy: Policy) -> Policy | None:
    """If leaves hold formulas, which any move changes: a policy whose action says which of them apply."""
    body = policy.body
    if not isinstance(body, ContinuousTree) or not body.sums:
        return None
    codes, kinds = leaf_codes(body)
    coded = DiscreteTree(body.tree, np.array(codes)[:, None])
    return Policy(inputs=policy.inputs, heads=(Head.numbered(len(kinds)),), body=coded)


def _step(wording: Wording, tree: Tree, split: int, went_left: bool, obs: Sequence[float]) -> str:
    term = tree.term_of(split)
    value = ex.value_of(term, obs)
    if math.isnan(value):
        return f"{wording.printer.value(term)} is NaN, so {wording.test(tree, split)} is false"
    shown = decimal(value, wording.policy.inputs.precision if isinstance(term, ex.Input) else "float64")
    return f"{wording.side(tree, split, went_left)} (it is {shown})"


def _shield(wording: Wording, obs: Sequence[float]) -> list[str]:
    policy = wording.policy
    rules = list(map(repr, wording.rules_acting(obs)))
    if not rules:
        return []
    own = evaluate.decide(replace(policy, guards=(), clamps=()), obs)
    outcome = "lets stand" if own == evaluate.decide(policy, obs) else "overrules"
    return [f"the shield {outcome} {', '.join(wording.decision(own))}, under {', '.join(rules)}"]

"""Why a policy took one action."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dpic.base.signature import Head
from dpic.explanation.features import worked_out
from dpic.expressions import expression as ex
from dpic.policy import evaluate
from dpic.policy.bodies import ContinuousTree, DiscreteTree, Ensemble, leaf_codes
from dpic.policy.policy import Policy
from dpic.policy.shield import Clamp
from dpic.policy.tree import Tree, condition_of
from dpic.policy.wording import Wording, decimal


def reasons(wording: Wording, obs: Sequence[float]) -> list[str]:
    """The tests on the path, or an ensemble's scores; then what the shield did; then the features of both."""
    policy, body = wording.policy, wording.policy.body
    acting = [part for part in policy.shield if ex.holds(part.when, obs)]
    read: list[ex.Expression] = [part.when for part in acting]
    read += (limit.value for part in acting if isinstance(part, Clamp) for limit in part.limits)
    if isinstance(body, Ensemble):
        scores = zip(wording.scores, evaluate.scores(body, obs), strict=True)
        listed = ", ".join(f"{name} {score:.6g}" for name, score in scores)
        steps = [f"the scores of {len(body.members)} trees come to: {listed}"]
    else:
        path: list[tuple[int, bool]] = []
        leaf = body.tree.leaf(obs, path)
        steps = [_step(wording, body.tree, split, went_left, obs) for split, went_left in path]
        read += (body.tree.term_of(split) for split, _ in path)
        if isinstance(body, ContinuousTree) and any(body.formula[leaf]):
            steps += [f"the leaf there says {formula}" for formula in wording.leaf(0, leaf)]
            read += filter(None, body.formula[leaf])
    return [*steps, *_shield(wording, obs), *worked_out(policy, read, obs)] or ["the policy tests nothing"]


def by_formula(policy: Policy) -> Policy | None:
    """If leaves hold formulas, which any move changes: a policy whose action says which of them apply."""
    body = policy.body
    if not isinstance(body, ContinuousTree) or not body.sums:
        return None
    codes, kinds = leaf_codes(body)
    coded = DiscreteTree(body.tree, np.array(codes)[:, None])
    return Policy(inputs=policy.inputs, heads=(Head.numbered(len(kinds)),), body=coded)


def _step(wording: Wording, tree: Tree, split: int, went_left: bool, obs: Sequence[float]) -> str:
    term: ex.Value = (own := tree.term_of(split))
    if (condition := condition_of(own)) is not None:
        if not isinstance(among := condition.part if isinstance(condition, ex.Not) else condition, ex.Among):
            return wording.side(tree, split, went_left)
        term = among.part
    value = ex.value_of(term, obs)
    if math.isnan(value) and condition is None:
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

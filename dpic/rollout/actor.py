"""`Policy.act` for the inner loop, where the reference evaluator would cost as much as the environment."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dpic.expressions.expression import Input, Number, Sum, holds, value_of
from dpic.policy.bodies import ContinuousTree, DiscreteTree
from dpic.policy.decision import Fallbacks
from dpic.policy.policy import Policy
from dpic.policy.tree import Tree
from dpic.rollout.episodes import Act

Terms = list[tuple[float, int]]
"""A sum as (weight, input). A number is a weight on the input -1, which is a one put behind the others."""


def actor(policy: Policy) -> Act:
    """A function that gives exactly what `policy.act` gives, and checks nothing."""
    formulas = policy.body.sums if isinstance(policy.body, ContinuousTree) else []
    is_nested = any(not isinstance(part, Input | Number) for total in formulas for part in total.parts)
    if is_nested or not policy.trees[0].is_flat:
        return policy.act
    if isinstance(policy.body, DiscreteTree):
        return _discrete(policy, policy.body)
    if isinstance(policy.body, ContinuousTree) and not policy.clamps:
        return _continuous(policy, policy.body)
    return policy.act


def _discrete(policy: Policy, body: DiscreteTree) -> Act:
    leaf_of, precision = _walker(body.tree), np.dtype(policy.inputs.precision)
    actions = [policy.action_of(tuple(own)) for own in body.action.tolist()]
    if not policy.guards:
        return lambda row: actions[leaf_of(np.asarray(row, precision).tolist())]
    options = [
        (policy.action_of(indices), [policy.guards[guard].when for guard in guards])
        for indices, guards in zip(policy.joint_actions, policy.guards_against, strict=True)
    ]
    fallbacks = [[options[joint] for joint in joints] for joints in Fallbacks(policy).by_leaf]

    def act(row: np.ndarray) -> Any:
        obs = np.asarray(row, precision).tolist()
        leaf = leaf_of(obs)
        for action, against in fallbacks[leaf]:
            for condition in against:
                if holds(condition, obs):
                    break
            else:
                return action
        return actions[leaf]

    return act


def _continuous(policy: Policy, body: ContinuousTree) -> Act:
    leaf_of, precision = _walker(body.tree), np.dtype(policy.inputs.precision)
    leaves = [
        [
            (constant, _terms(formula) if formula else None, output.low, output.high)
            for constant, formula, output in zip(constants, formulas, policy.outputs, strict=True)
        ]
        for constants, formulas in zip(body.constant.tolist(), body.formula, strict=True)
    ]

    def act(row: np.ndarray) -> Any:
        obs = np.asarray(row, precision).tolist()
        obs.append(1.0)
        action = []
        for constant, terms, low, high in leaves[leaf_of(obs)]:
            value = _total(terms, obs) if terms else constant
            action.append(
                low if value < low else high if value > high else value if value == value else constant
            )
        return tuple(np.array(action, np.float32).tolist())

    return act


def _walker(tree: Tree) -> Callable[[list[float]], int]:
    if not tree.sums:
        return tree.leaf
    splits, root, sums = tree.splits, tree.root, [_terms(total) for total in tree.sums]

    def leaf_of(obs: list[float]) -> int:
        node = root
        while node >= 0:
            term, threshold, nan_left, left, right = splits[node]
            value = obs[term] if term >= 0 else _total(sums[~term], obs)
            node = left if value <= threshold or (nan_left and value != value) else right
        return ~node

    return leaf_of


def _terms(total: Sum) -> Terms:
    return [
        (weight, part.index) if isinstance(part, Input) else (weight * value_of(part, ()), -1)
        for weight, part in zip(total.weights, total.parts, strict=True)
    ]


def _total(terms: Terms, obs: list[float]) -> float:
    total = -0.0
    for weight, place in terms:
        total += weight * obs[place]
    return total

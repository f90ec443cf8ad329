"""`Policy.act` for the inner loop, where the reference evaluator would cost more than the environment.

An expression means what Python computes, so each one is printed and made a Python function. The text holds
only numbers, operators and `x[i]`: nothing that a file says becomes code.
"""

import math
from collections.abc import Callable
from functools import lru_cache, partial, reduce
from operator import add
from typing import Any

import numpy as np

from dpic.base.signature import Inputs
from dpic.expressions import expression as ex
from dpic.expressions.names import Names
from dpic.expressions.printer import Printer
from dpic.policy.bodies import ContinuousTree, DiscreteTree
from dpic.policy.decision import preferences
from dpic.policy.policy import Policy
from dpic.policy.tree import Tree
from dpic.rollout.episodes import Act

_NAMES = {"isnan": math.isnan, "isfinite": math.isfinite, "inf": math.inf, "sum": partial(reduce, add)}


class _Python(Printer):
    """Writes inputs by position, and every number as a float."""

    def _number(self, text: str) -> str:
        return text

    def slice(self, parts: tuple[ex.Value, ...]) -> None:
        return None

    def _spelling(self, value: ex.Input | ex.Action) -> str:
        return f"x[{value.index}]"


_PRINTER = _Python(Names(Inputs.numbered(1, "float64")))


@lru_cache(maxsize=4096)  # a learner's trees share their shield, and most of their sums
def _function(expression: ex.Expression) -> Callable[[list[float]], Any]:
    """An expression's value or truth, given the inputs as a list."""
    show: Any = _PRINTER.condition if isinstance(expression, ex.Condition) else _PRINTER.value
    reference: Any = ex.holds if isinstance(expression, ex.Condition) else ex.value_of
    if any(isinstance(node, ex.Feature | ex.Nonlinear) for node in ex.walk(expression, into_features=False)):
        return partial(reference, expression)
    try:
        function: Callable[[list[float]], Any] = eval(f"lambda x: {show(expression)}", dict(_NAMES))
    except (SyntaxError, RecursionError, MemoryError):  # too deep for Python's own parser
        return partial(reference, expression)
    return function


def actor(policy: Policy) -> Act:
    """A function that gives exactly what `policy.act` gives, and checks nothing."""
    if isinstance(policy.body, DiscreteTree):
        return _discrete(policy, policy.body)
    if isinstance(policy.body, ContinuousTree) and not policy.clamps:
        return _continuous(policy, policy.body)
    return policy.act


def _discrete(policy: Policy, body: DiscreteTree) -> Act:
    leaf_of, precision = _walker(body.tree), np.dtype(policy.inputs.precision)
    own = list(map(tuple, body.action.tolist()))
    actions = list(map(policy.action_of, own))
    if not policy.guards:
        return lambda row: actions[leaf_of(np.asarray(row, precision).tolist())]
    whens = [_function(guard.when) for guard in policy.guards]
    against = dict(zip(policy.joint_actions, policy.guards_against, strict=True))
    threats = [[whens[guard] for guard in against[action]] for action in own]

    @lru_cache(maxsize=65536)
    def fallback(leaf: int, *applies: bool) -> Any:
        for joint in preferences(policy, slice(leaf, leaf + 1))[0].tolist():
            if not any(applies[guard] for guard in policy.guards_against[joint]):
                return policy.action_of(policy.joint_actions[joint])
        return actions[leaf]

    def act(row: np.ndarray) -> Any:
        obs = np.asarray(row, precision).tolist()
        leaf = leaf_of(obs)
        for threat in threats[leaf]:
            if threat(obs):
                return fallback(leaf, *[when(obs) for when in whens])
        return actions[leaf]

    return act


def _continuous(policy: Policy, body: ContinuousTree) -> Act:
    leaf_of, precision = _walker(body.tree), np.dtype(policy.inputs.precision)
    leaves = [
        [
            (constant, formula and _function(formula), output.low, output.high)
            for constant, formula, output in zip(constants, formulas, policy.outputs, strict=True)
        ]
        for constants, formulas in zip(body.constant.tolist(), body.formula, strict=True)
    ]

    def act(row: np.ndarray) -> Any:
        obs, action = np.asarray(row, precision).tolist(), []
        for constant, formula, low, high in leaves[leaf_of(obs)]:
            value = formula(obs) if formula else constant
            action.append(
                low if value < low else high if value > high else value if value == value else constant
            )
        return tuple(np.array(action, np.float32).tolist())

    return act


def _walker(tree: Tree) -> Callable[[list[float]], int]:
    if not tree.sums:
        return tree.leaf
    splits, root, sums = tree.splits, tree.root, list(map(_function, tree.sums))

    def leaf_of(obs: list[float]) -> int:
        node = root
        while node >= 0:
            term, threshold, nan_left, left, right = splits[node]
            value = obs[term] if term >= 0 else sums[~term](obs)
            node = left if value <= threshold or (nan_left and value != value) else right
        return ~node

    return leaf_of

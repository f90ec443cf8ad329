"""`Policy.act` for the inner loop, where the reference evaluator would cost more than the environment."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import numpy as np

from dpic.policy.bodies import Body, ContinuousTree, DiscreteTree
from dpic.policy.decision import preferences
from dpic.policy.policy import Policy
from dpic.rollout.episodes import Act


def actor(policy: Policy, body: Body | None = None) -> Act:
    """A function that gives exactly what `policy.act` gives, with another `body` if one is given.

    It checks nothing, and serves one thread.
    """
    body = body or policy.body
    if isinstance(body, DiscreteTree):
        return _discrete(policy, body)
    if isinstance(body, ContinuousTree):
        from dpic.tape.acting import continuous_outputs

        outputs = continuous_outputs(policy, body)
        return lambda row: tuple(outputs(row).tolist())
    return policy.act


def _discrete(policy: Policy, body: DiscreteTree) -> Act:
    actions = [policy.action_of(tuple(own)) for own in body.action.tolist()]
    if not (body.tree.sums or policy.guards):  # as quick as a kernel, and numba need not be loaded
        leaf_of, precision = body.tree.leaf, np.dtype(policy.inputs.precision)
        return lambda row: actions[leaf_of(np.asarray(row, precision).tolist())]
    from dpic.tape.acting import leaf_and_guards

    found, chosen = leaf_and_guards(policy, body.tree), _chooser(policy, body, actions)
    return lambda row: chosen(found(row).tobytes())


def _chooser(policy: Policy, body: DiscreteTree, actions: list[Any]) -> Callable[[bytes], Any]:
    """From what `leaf_and_guards` finds to the action. Few cases arise, so each is worked out once."""
    sizes = [len(head) for head in policy.heads]
    own = np.ravel_multi_index(tuple(body.action.T), sizes).tolist() if policy.guards else []

    @lru_cache(maxsize=65536)
    def chosen(found: bytes) -> Any:
        leaf, *applies = map(int, np.frombuffer(found).tolist())
        if not (applies and any(applies[guard] for guard in policy.guards_against[own[leaf]])):
            return actions[leaf]
        for joint in preferences(shielded(), slice(leaf, leaf + 1))[0].tolist():
            if not any(applies[guard] for guard in policy.guards_against[joint]):
                return policy.action_of(policy.joint_actions[joint])
        return actions[leaf]

    shielded = cache(lambda: policy if body is policy.body else replace(policy, body=body))
    return chosen

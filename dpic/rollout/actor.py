"""`Policy.act` for the inner loop, where the reference evaluator would cost more than the environment."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache
from itertools import compress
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

    found, guards = leaf_and_guards(policy, body.tree), policy.guards
    if not guards:
        return lambda row: actions[int(found(row).item())]
    own = np.ravel_multi_index(tuple(body.action.T), [len(head) for head in policy.heads]).tolist()
    forbidden_by = _forbidden(tuple(guard.forbids for guard in guards))
    unshielded = cache(lambda: replace(policy, body=body, guards=()))
    order = cache(lambda leaf: preferences(unshielded(), slice(leaf, leaf + 1))[0].tolist())

    def act(row: np.ndarray) -> Any:
        leaf, forbidden = int((results := found(row)).item(0)), forbidden_by(results.tobytes()[8:])
        if own[leaf] in forbidden:
            for joint in order(leaf):
                if joint not in forbidden:
                    return policy.action_of(policy.joint_actions[joint])
        return actions[leaf]

    return act


@lru_cache(maxsize=16)  # a learner's trees share their shield
def _forbidden(forbids: tuple[tuple[int, ...], ...]) -> Callable[[bytes], frozenset[int]]:
    """From a double for each guard, which says whether it applies, to the joint actions that they forbid."""

    @lru_cache(maxsize=4096)
    def forbidden(applies: bytes) -> frozenset[int]:
        return frozenset().union(*compress(forbids, np.frombuffer(applies).tolist()))

    return forbidden

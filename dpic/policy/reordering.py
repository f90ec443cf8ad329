"""The same policy, reading its inputs from other places."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dpic.expressions import expression as ex
from dpic.policy.bodies import ContinuousTree, with_trees
from dpic.policy.policy import Policy
from dpic.policy.shield import Clamp, Limit
from dpic.policy.tree import Tree


def reordered(policy: Policy, names: Sequence[str], places: Sequence[int]) -> Policy:
    """A policy on inputs called `names`, which finds this one's input `i` at `places[i]`."""

    def moved(expression: ex.Kind) -> ex.Kind:
        return ex.substituted(expression, ex.Input, lambda old: ex.Input(places[old.index]))

    def moved_tree(tree: Tree) -> Tree:
        term = np.where(tree.term >= 0, np.take(places, tree.term.clip(0)), tree.term)
        return replace(tree, term=term, sums=tuple(map(moved, tree.sums)))

    def moved_clamp(clamp: Clamp) -> Clamp:
        ends = clamp.low, clamp.high
        low, high = (replace(end, value=moved(end.value)) if isinstance(end, Limit) else end for end in ends)
        return replace(clamp, when=moved(clamp.when), low=low, high=high)

    whole = dict(zip(places, policy.inputs.whole, strict=False))
    body = with_trees(policy.body, moved_tree)
    if isinstance(body, ContinuousTree):
        body = replace(body, formula=tuple(tuple(f and moved(f) for f in row) for row in body.formula))
    return replace(
        policy,
        inputs=replace(policy.inputs, names=tuple(names), whole=tuple(map(whole.get, range(len(names))))),
        body=body,
        guards=tuple(replace(guard, when=moved(guard.when)) for guard in policy.guards),
        clamps=tuple(map(moved_clamp, policy.clamps)),
    )

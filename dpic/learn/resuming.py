"""Going on from a saved policy: its tree is where the search starts, and its shield stays."""

from dataclasses import replace

import numpy as np

from dpic.base.errors import DpicError
from dpic.base.floats import floor_to
from dpic.expressions.expression import Feature, Input, Number, Sum, features_in
from dpic.learn.fit.categories import listed_in
from dpic.learn.fit.goals import Body
from dpic.policy.bodies import ContinuousTree, DiscreteTree
from dpic.policy.policy import Policy
from dpic.policy.reordering import reordered
from dpic.rollout.task import Task


def resumed(policy: Policy, task: Task, template: Policy) -> Policy:
    """The template with the policy's tree and shield. It acts as the policy does on float32 observations."""
    if not isinstance(policy.body, DiscreteTree | ContinuousTree):
        raise DpicError("--resume takes one tree; give an ensemble as the teacher")
    fitted = task.fitted_to(policy)
    same_values = [head.values for head in policy.heads] == [head.values for head in template.heads]
    same_bounds = [(o.low, o.high) for o in policy.outputs] == [(o.low, o.high) for o in template.outputs]
    if fitted.action_places or not (same_values and same_bounds):
        raise DpicError(
            f"--resume takes a tree with just the actions and bounds of {task.name}, in their order; "
            "give this one as the teacher"
        )
    policy = reordered(policy, task.input_names, fitted.input_places or range(len(policy.inputs)))
    guards = tuple(dict.fromkeys((*template.guards, *policy.guards)))
    return replace(template, body=_for_search(policy), guards=guards, clamps=policy.clamps)


def features_of(body: Body) -> list[Feature]:
    """Those that the search must have, to go on from a tree."""
    return features_in([*body.tree.sums, *(body.sums if isinstance(body, ContinuousTree) else ())])


def _for_search(policy: Policy) -> Body:
    body = policy.body
    assert isinstance(body, DiscreteTree | ContinuousTree)
    tree = body.tree
    if tree.n_leaves != tree.n_splits + 1 or not all(map(_is_weighted_inputs, policy.sums)):
        raise DpicError(
            "--resume takes a tree whose splits share no children, and whose sums are not nested; "
            "give this one as the teacher"
        )
    threshold = np.where(tree.term >= 0, floor_to(tree.threshold, "float32"), tree.threshold)
    return replace(body, tree=replace(tree, threshold=threshold))


def _is_weighted_inputs(total: Sum) -> bool:
    return bool(listed_in(total)) or all(isinstance(part, Input | Number | Feature) for part in total.parts)

"""The policy that every learnt tree becomes the body of."""

from typing import Any

import numpy as np

from dpic.base.signature import Inputs
from dpic.learn.fit import draft
from dpic.learn.fit.goals import Body
from dpic.policy.bodies import ContinuousTree, DiscreteTree
from dpic.policy.policy import Policy
from dpic.rollout.masks import mask_guards


def template_policy(source: Any) -> Policy:
    """A policy of one leaf with the inputs, the actions and the `masks` of a task or a log."""
    leaf = draft.to_tree(draft.Node(), [1.0])
    body: Body
    if source.heads:
        body = DiscreteTree(leaf, np.zeros((1, len(source.heads)), np.int64))
    else:
        body = ContinuousTree(leaf, np.array([[output.low for output in source.outputs]]))
    return Policy(
        inputs=Inputs(source.input_names, whole=source.whole),
        body=body,
        heads=source.heads,
        outputs=source.outputs,
        guards=mask_guards(source.heads, source.masks.start) if source.masks else (),
    )

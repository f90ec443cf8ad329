"""A Policy as a teacher: an ensemble gives its scores, and anything else its actions."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dpic.base.action_matching import check_labels, match_actions
from dpic.base.matching import are_numbered
from dpic.base.signature import Head
from dpic.policy import batch, evaluate
from dpic.policy.bodies import Ensemble
from dpic.policy.policy import Policy
from dpic.teachers.spaces import Layout
from dpic.teachers.teacher import Teacher
from dpic.teachers.wiring import Setting, action_indices

_FEW_ROWS = 16  # up to here a walk for each row beats numpy's pass for each split


@dataclass(frozen=True, eq=False)
class _Scores:
    policy: Policy
    columns: np.ndarray  # where each of the policy's scores stands among the environment's actions
    width: int

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        body, rows = self.policy.body, self.policy.observations(rows, 2)
        assert isinstance(body, Ensemble)
        scores = np.full((len(rows), self.width), -np.inf)
        few = 0 < len(rows) <= _FEW_ROWS
        own = [evaluate.scores(body, row) for row in rows.tolist()] if few else batch.scores(body, rows)
        scores[:, self.columns] = own
        return scores


@dataclass(frozen=True, eq=False)
class _Actions:
    policy: Policy
    order: list[int]  # for each of the environment's heads, its place among the policy's
    indices: list[np.ndarray]  # and the environment's index of each of its actions

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        decisions = _decisions(self.policy, self.order, rows)
        return np.column_stack(
            [index[column] for index, column in zip(self.indices, decisions.T, strict=True)]
        )


def _decisions(policy: Policy, order: list[int], rows: np.ndarray) -> np.ndarray:
    if not 0 < len(rows) <= _FEW_ROWS:
        return policy.decisions(rows)[:, order]
    decisions = np.array([policy.decide(row) for row in rows], np.float32 if policy.outputs else np.int64)
    return decisions[:, order]


def from_policy(policy: Policy, name: str, setting: Setting) -> Teacher:
    """A teacher that chooses among the environment's actions by value, or without one among its own."""
    order = _order(policy, setting)
    teacher = Teacher(
        "continuous",
        partial(_decisions, policy, order),
        len(policy.inputs),
        name=name,
        digest=policy.digest,
        input_names=() if are_numbered(policy.inputs.names) else policy.inputs.names,
    )
    if policy.heads:
        return _discrete(teacher, policy, order, setting.actions)
    bounds = np.array([(output.low, output.high) for output in policy.outputs])[order]
    bounds = np.where(np.abs(bounds) < np.finfo(np.float32).max, bounds, [-np.inf, np.inf])
    low, high = map(tuple, bounds.T.tolist())
    return replace(teacher, low=low, high=high)


def _order(policy: Policy, setting: Setting) -> list[int]:
    """For each of the environment's heads or outputs, its place among the policy's."""
    own, taken = policy.heads or policy.outputs, setting.named_actions
    if len(own) != len(taken):
        return list(range(len(own)))
    order = match_actions([each.name for each in own], [each.name for each in taken], "the environment")
    for place, known in zip(order, taken, strict=True):
        if policy.heads and isinstance(known, Head):
            check_labels(policy.heads[place], known, "the environment")
    return order


def _discrete(teacher: Teacher, policy: Policy, order: list[int], actions: Layout | None) -> Teacher:
    own = [policy.heads[place] for place in order]
    heads, indices = tuple(map(len, own)), [np.arange(len(head)) for head in own]
    if actions and len(actions.heads) == len(heads):
        heads = actions.heads  # a classifier knows only the actions that its training data held
        indices = [action_indices(teacher.name, *each) for each in zip(own, actions.low, heads, strict=True)]
    teacher = replace(teacher, heads=heads, own_heads=() if actions else policy.heads)
    if not isinstance(policy.body, Ensemble) or policy.guards:
        return replace(teacher, kind="actions", forward=_Actions(policy, order, indices))
    starts = np.cumsum([0, *heads[:-1]])
    columns = np.concatenate([starts[head] + indices[head] for head in np.argsort(order)])
    return replace(teacher, kind="q", forward=_Scores(policy, columns, sum(heads)))

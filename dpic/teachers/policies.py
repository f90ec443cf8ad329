"""A Policy as a teacher: an ensemble gives its scores, and anything else its actions."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dpic.policy import batch, evaluate
from dpic.policy.bodies import Ensemble
from dpic.policy.matching import are_numbered
from dpic.policy.policy import Policy
from dpic.teachers.spaces import Layout
from dpic.teachers.teacher import Teacher
from dpic.teachers.wiring import action_indices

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
    indices: list[np.ndarray]  # for each head, the environment's index of each of its actions

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        decisions = _decisions(self.policy, rows)
        return np.column_stack(
            [index[column] for index, column in zip(self.indices, decisions.T, strict=True)]
        )


def _decisions(policy: Policy, rows: np.ndarray) -> np.ndarray:
    if not 0 < len(rows) <= _FEW_ROWS:
        return policy.decisions(rows)
    return np.array([policy.decide(row) for row in rows], np.float32 if policy.outputs else np.int64)


def from_policy(policy: Policy, name: str, actions: Layout | None = None) -> Teacher:
    """With an environment's `actions`, it chooses among those by value; without, among its own."""
    names = () if are_numbered(policy.inputs.names) else policy.inputs.names
    return replace(
        _teacher(policy, name, actions), input_names=names, own_heads=() if actions else policy.heads
    )


def _teacher(policy: Policy, name: str, actions: Layout | None) -> Teacher:
    size, digest = len(policy.inputs), policy.digest
    if policy.outputs:
        bounds = np.array([(output.low, output.high) for output in policy.outputs])
        bounds = np.where(np.abs(bounds) < np.finfo(np.float32).max, bounds, [-np.inf, np.inf])
        low, high = map(tuple, bounds.T.tolist())
        return Teacher(
            "continuous", partial(_decisions, policy), size, (), low, high, name=name, digest=digest
        )
    heads = tuple(len(head) for head in policy.heads)
    indices = [np.arange(count) for count in heads]
    if actions and len(actions.heads) == len(heads):
        heads = actions.heads  # a classifier knows only the actions that its training data held
        indices = [action_indices(name, *each) for each in zip(policy.heads, actions.low, heads, strict=True)]
    if not isinstance(policy.body, Ensemble) or policy.guards:
        return Teacher("actions", _Actions(policy, indices), size, heads, name=name, digest=digest)
    starts = np.cumsum([0, *heads[:-1]])
    columns = np.concatenate([start + index for start, index in zip(starts, indices, strict=True)])
    return Teacher("q", _Scores(policy, columns, sum(heads)), size, heads, name=name, digest=digest)

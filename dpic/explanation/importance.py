"""How much each input and feature matters to a policy's trees, overall and in one decision.

A branch gains what it tells about the actions' costs: its cost, times the divergence of its cost ratios from
its parent's. A split's two gains add up to its cost-weighted information gain, and none is negative.
Where leaves hold numbers, not actions, a branch gains the variance that it explains.

A feature has the gains of the splits that read it. The inputs behind it have the same gains, in even parts.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dpic.expressions import arrays
from dpic.expressions import expression as ex
from dpic.policy import batch
from dpic.policy.bodies import ContinuousTree, DiscreteTree
from dpic.policy.policy import Policy
from dpic.policy.subtrees import per_parent
from dpic.policy.tree import Tree

Table = NDArray[np.float64]

_LEAST_SHARE = 1e-12  # so that a leaf without samples still has a mean


@dataclass(frozen=True)
class _Gains:
    """For each split, a row: the gain for one sample that goes left, and for one that goes right."""

    tree: Tree
    each: Table

    def by_split(self, leaf_shares: Table) -> Table:
        """Each split's gain on the samples that end in each leaf, for each column of such shares."""
        reaching = per_parent(self.tree, leaf_shares)
        return self.each[:, :1] * reaching[self.tree.left] + self.each[:, 1:] * reaching[self.tree.right]


def overall_importance(policy: Policy, states: arrays.Rows | None = None) -> Table:
    """Each input's part of all gains, on `states` or else the tree's samples. They sum to 1, or are 0."""
    return _normalised(sum(_by_input(*pair, len(policy.inputs)) for pair in _split_gains(policy, states)))


def feature_importance(policy: Policy, states: arrays.Rows | None = None) -> Table:
    """The part of all gains that comes through each of `policy.features`, also by way of other features."""
    totals, whole = dict.fromkeys(policy.features, 0.0), 0.0
    for tree, by_split in _split_gains(policy, states) if totals else ():
        whole += by_split.sum()
        for split in np.flatnonzero(tree.term < 0).tolist():
            parts = _parts(tree.term_of(split))
            for feature in (feature for part in parts for feature in ex.features_in([part])):
                totals[feature] += by_split[split] / len(parts)
    return np.array([total / (whole or 1) for total in totals.values()])


def _split_gains(policy: Policy, states: arrays.Rows | None) -> Iterator[tuple[Tree, Table]]:
    for gains in _gains(policy):
        yield gains.tree, gains.by_split(_leaf_shares(gains.tree, states)[:, None])[:, 0]


def action_importance(policy: Policy, states: arrays.Rows | None = None) -> Table:
    """For each action of each head of one tree, a row: each input's part of the gains on the way to it."""
    assert isinstance(policy.body, DiscreteTree)
    (gains,) = _gains(policy)
    tree = gains.tree
    by_split = gains.by_split(_chosen(policy) * _leaf_shares(tree, states)[:, None])
    return _normalised(np.array([_by_input(tree, column, len(policy.inputs)) for column in by_split.T]))


def decision_importance(policy: Policy, observations: ArrayLike) -> Table:
    """For each observation, a row: each input's part of the gains on its path."""
    rows = policy.observations(observations, 2)
    totals = np.zeros(rows.shape)
    for gains in _gains(policy):
        tree, each = gains.tree, gains.each.tolist()
        inputs = [_input_shares(tree.term_of(split)) for split in range(tree.n_splits)]
        for row, total in zip(rows, totals, strict=True):
            path: list[tuple[int, bool]] = []
            tree.leaf(row.tolist(), path)
            for split, went_left in path:
                for index, share in inputs[split]:
                    total[index] += each[split][not went_left] * share
    return _normalised(totals)


def _leaf_shares(tree: Tree, states: arrays.Rows | None = None) -> Table:
    if states is not None:
        return np.bincount(batch.leaves(tree, states), minlength=tree.n_leaves) / len(states)
    weight = np.maximum(tree.share / (tree.share.max() or 1), _LEAST_SHARE)
    return np.asarray(weight / weight.sum())


def _gains(policy: Policy) -> Iterator[_Gains]:
    body = policy.body
    if isinstance(body, DiscreteTree):
        tables = [_costs(policy)]
    else:
        tables = [body.constant] if isinstance(body, ContinuousTree) else [m.score for m in body.members]
    scale = max(np.abs(table).max() for table in tables) or 1  # so that no square overflows
    for tree, table in zip(policy.trees, tables, strict=True):
        weight = _leaf_shares(tree)[:, None]
        totals = per_parent(tree, np.hstack([weight, weight * (table / scale)]))
        children = totals[np.column_stack([tree.left, tree.right])]  # by split, side and column
        parent = children.sum(axis=1, keepdims=True)
        means, parent_means = (sums[..., 1:] / sums[..., :1] for sums in (children, parent))
        if isinstance(body, DiscreteTree):
            each = sum(_divergence(means[..., head], parent_means[..., head]) for head in policy.columns)
        else:
            each = ((means - parent_means) ** 2).sum(axis=2)
        yield _Gains(tree, np.asarray(each))


def _costs(policy: Policy) -> Table:
    """The leaves' costs; else what each action loses against the best score; else 1 for each other action."""
    body = policy.body
    assert isinstance(body, DiscreteTree)
    if body.cost is not None and body.cost.min() >= 0:
        return body.cost
    merit = _chosen(policy) if body.cost is None and body.score is None else policy.leaf_merit
    return np.hstack([merit[:, head].max(axis=1, keepdims=True) - merit[:, head] for head in policy.columns])


def _chosen(policy: Policy) -> Table:
    """1 in the columns of each leaf's actions."""
    assert isinstance(policy.body, DiscreteTree)
    actions = zip(policy.heads, policy.body.action.T, strict=True)
    return np.hstack([indices[:, None] == np.arange(len(head)) for head, indices in actions]).astype(float)


def _divergence(costs: Table, parent: Table) -> Table:
    with np.errstate(all="ignore"):
        ratio = (costs / costs.sum(axis=2, keepdims=True)) / (parent / parent.sum(axis=2, keepdims=True))
        terms = costs * np.log(ratio)
    return np.asarray(np.where(np.isfinite(terms), terms, 0).sum(axis=2).clip(0))


def _by_input(tree: Tree, by_split: Table, count: int) -> Table:
    plain = tree.term >= 0
    totals = np.bincount(tree.term[plain], by_split[plain], count).astype(float)
    for split in np.flatnonzero(~plain).tolist():
        for index, share in _input_shares(tree.term_of(split)):
            totals[index] += by_split[split] * share
    return totals


def _parts(term: ex.Value) -> list[ex.Expression]:
    """The inputs and features of a term. They share its gain evenly, since weights depend on units."""
    return [node for node in ex.walk(term, into_features=False) if isinstance(node, ex.Input | ex.Feature)]


def _input_shares(term: ex.Value) -> list[tuple[int, float]]:
    behind = [ex.inputs_in([part]) for part in _parts(term)]
    return [(index, 1 / len(behind) / len(inputs)) for inputs in behind for index in inputs]


def _normalised(totals: Any) -> Table:
    whole = totals.sum(axis=-1, keepdims=True)
    return cast("Table", np.divide(totals, whole, out=totals, where=whole > 0))

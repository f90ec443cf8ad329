"""The parts of a policy that decide its action, checked against each other."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dpic.base.errors import DpicError
from dpic.base.floats import representable
from dpic.base.signature import Head, Inputs, Output, head_columns, joint_actions
from dpic.expressions.expression import Action, Expression, Feature, Input, Sum, features_in, walk
from dpic.policy.bodies import Body, ContinuousTree, DiscreteTree, Ensemble
from dpic.policy.shield import MAX_JOINT_ACTIONS, Clamp, Guard
from dpic.policy.tree import Tree


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Function:
    """From inputs to an action. It has `heads` or `outputs`, and a shield of `guards` or `clamps`."""

    inputs: Inputs
    body: Body
    heads: tuple[Head, ...] = ()
    outputs: tuple[Output, ...] = ()
    guards: tuple[Guard, ...] = ()
    clamps: tuple[Clamp, ...] = ()

    def __post_init__(self) -> None:
        for name in ("heads", "outputs", "guards", "clamps"):
            object.__setattr__(self, name, tuple(getattr(self, name)))
        _check_inputs(self)
        _check_actions(self)
        _check_shield(self)

    @property
    def trees(self) -> tuple[Tree, ...]:
        if isinstance(self.body, Ensemble):
            return tuple(member.tree for member in self.body.members)
        return (self.body.tree,)

    @property
    def sums(self) -> list[Sum]:
        """The sums in the splits, then those in the leaves."""
        at_leaves = self.body.sums if isinstance(self.body, ContinuousTree) else []
        return [total for tree in self.trees for total in tree.sums] + at_leaves

    @property
    def shield(self) -> tuple[Guard | Clamp, ...]:
        """The guards or the clamps, whichever it has."""
        return (*self.guards, *self.clamps)

    @property
    def expressions(self) -> list[Expression]:
        """The sums, then the shield's conditions, then its limits."""
        limits = [limit.value for clamp in self.clamps for limit in clamp.limits]
        return [*self.sums, *(part.when for part in self.shield), *limits]

    @cached_property
    def features(self) -> tuple[Feature, ...]:
        """The named values that the trees and the shield read, each after those that it uses."""
        return tuple(features_in(self.expressions))

    @property
    def n_leaves(self) -> int:
        return sum(tree.n_leaves for tree in self.trees)

    @property
    def action_names(self) -> tuple[str, ...]:
        """The name of each head or output."""
        return tuple(head.name for head in self.heads) + tuple(output.name for output in self.outputs)

    @cached_property
    def columns(self) -> list[slice]:
        """Each head's columns in a row of costs or scores."""
        return head_columns(map(len, self.heads))

    @cached_property
    def joint_actions(self) -> list[tuple[int, ...]]:
        """The heads' indices for each joint index that a guard may name."""
        return joint_actions(self.heads)

    @cached_property
    def guards_against(self) -> list[tuple[int, ...]]:
        """For each joint action, the places of the guards that forbid it."""
        places: list[list[int]] = [[] for _ in self.joint_actions]
        for place, guard in enumerate(self.guards):
            for joint in guard.forbids:
                places[joint].append(place)
        return list(map(tuple, places))

    @cached_property
    def leaf_merit(self) -> NDArray[np.float64]:
        """What ranks each leaf's actions for a shield: minus their costs, else their scores, else zeros."""
        assert isinstance(self.body, DiscreteTree)
        if self.body.cost is not None:
            return -self.body.cost
        return (
            np.zeros((self.n_leaves, self.columns[-1].stop)) if self.body.score is None else self.body.score
        )

    def joint_merit(self, merit: ArrayLike) -> NDArray[np.float64]:
        """From a column for each action of each head to one for each joint action, summed head by head."""
        rows = np.asarray(merit, dtype=np.float64)
        total = rows[..., self.columns[0]]
        for columns in self.columns[1:]:
            pairs = total[..., :, None] + rows[..., None, columns]
            total = pairs.reshape(*rows.shape[:-1], pairs.shape[-2] * pairs.shape[-1])
        return total


def _check_inputs(policy: Function) -> None:
    count, precision = len(policy.inputs), policy.inputs.precision
    term = np.concatenate([tree.term for tree in policy.trees])
    threshold = np.concatenate([tree.threshold for tree in policy.trees])
    nodes = [node for expression in policy.expressions for node in walk(expression, into_features=False)]
    named = [int(term.max(initial=0)), *(node.index for node in nodes if isinstance(node, Input))]
    named += (
        index for each in {node for node in nodes if isinstance(node, Feature)} for index in each.inputs
    )
    for index in (min(named), max(named)):
        if not 0 <= index < count:
            raise DpicError(f"the policy reads input {index}, but has {count} inputs")
    if any(isinstance(node, Action) for node in nodes):
        raise DpicError("a policy's splits, formulas and shield may read only inputs")
    if not representable(threshold[term >= 0], precision):
        raise DpicError(f"a threshold is not a {precision} value")


def _check_actions(policy: Function) -> None:
    body, names, sizes = policy.body, policy.action_names, [len(head) for head in policy.heads]
    if bool(policy.heads) == bool(policy.outputs):
        raise DpicError("a policy has either discrete heads or continuous outputs")
    if len(set(names)) != len(names):
        raise DpicError("two heads or outputs have the same name")
    if isinstance(body, Ensemble):
        fits = len(body.base) == sum(sizes) + len(policy.outputs) and not (body.sorts and sizes)
    elif isinstance(body, DiscreteTree):
        fits = (
            body.action.shape[1] == len(sizes) > 0
            and bool(((body.action >= 0) & (body.action < sizes)).all())
            and all(rows is None or rows.shape[1] == sum(sizes) for rows in (body.cost, body.score))
        )
    else:
        fits = body.constant.shape[1] == len(policy.outputs) > 0 and all(
            output.low <= column.min() and column.max() <= output.high
            for output, column in zip(policy.outputs, body.constant.T, strict=True)
        )
    if not fits:
        raise DpicError("the leaves do not fit the policy's actions")


def _check_shield(policy: Function) -> None:
    count = math.prod(len(head) for head in policy.heads) if policy.heads else 0
    if policy.guards and count > MAX_JOINT_ACTIONS:
        raise DpicError(f"a shield takes at most {MAX_JOINT_ACTIONS} joint actions, not {count}")
    for guard in policy.guards:
        if not guard.forbids or guard.forbids[0] < 0 or guard.forbids[-1] >= count:
            raise DpicError(f"rule {guard.rule!r} forbids no action, or one that the policy does not have")
    for clamp in policy.clamps:
        if not 0 <= clamp.output < len(policy.outputs):
            raise DpicError(f"rule {clamp.rule!r} bounds an output that the policy does not have")

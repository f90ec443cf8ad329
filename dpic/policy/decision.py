"""What a shield does, stated once: from a body's own choice to the action.

The functions take an `Arithmetic`, so one text serves a single observation, arrays of them, Z3's terms and
the closed loop's tape. The method is a post-posed shield (Alshiekh et al., Safe Reinforcement Learning via
Shielding, 2018).
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from functools import cached_property, reduce
from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from dpic.base.signature import Output
from dpic.expressions import expression as ex
from dpic.policy.bodies import DiscreteTree, Ensemble, numbered
from dpic.policy.function import Function
from dpic.policy.shield import Limit

Value = TypeVar("Value")
Truth = TypeVar("Truth")

_CELLS_AT_ONCE = 1 << 20


class Arithmetic(Protocol[Value, Truth]):
    """Operations on doubles that are never NaN, and on truth values, at some input of a policy."""

    def number(self, value: float, /) -> Value: ...
    def add(self, left: Value, right: Value, /) -> Value: ...
    def minimum(self, left: Value, right: Value, /) -> Value: ...
    def maximum(self, left: Value, right: Value, /) -> Value: ...
    def to_float32(self, value: Value, /) -> Value: ...
    def floor32(self, value: Value, /) -> Value: ...
    def negative(self, value: Value, /) -> Value: ...
    def select(self, test: Truth, then: Value, otherwise: Value, /) -> Value: ...
    def less(self, left: Value, right: Value, /) -> Truth: ...
    def equal(self, left: Value, right: Value, /) -> Truth: ...
    def negation(self, test: Truth, /) -> Truth: ...
    def all_of(self, tests: Iterable[Truth], /) -> Truth: ...
    def any_of(self, tests: Iterable[Truth], /) -> Truth: ...
    def condition(self, condition: ex.Condition, /) -> Truth: ...
    def value(self, value: ex.Value, /) -> Value: ...


def first_best(ops: Arithmetic[Value, Truth], scores: Sequence[Value]) -> Value:
    """The index of the greatest score, and of equals the first."""
    index, best = ops.number(0), scores[0]
    for place, score in enumerate(scores[1:], 1):
        index = ops.select(ops.less(best, score), ops.number(place), index)
        best = ops.maximum(best, score)
    return index


def sorting_swaps(policy: Function) -> list[int]:
    """If the outputs are sorted, insertion sort: swap each of these places with the next, if that is less."""
    count = len(policy.outputs) if isinstance(policy.body, Ensemble) and policy.body.sorts else 0
    return [place for end in range(count - 1) for place in range(end, -1, -1)]


def outputs(ops: Arithmetic[Value, Truth], policy: Function, values: Sequence[Value]) -> list[Value]:
    """The continuous outputs, given the body's value or score for each."""
    values = list(values)
    for place in sorting_swaps(policy):
        first, second = values[place : place + 2]
        values[place : place + 2] = ops.minimum(first, second), ops.maximum(second, first)
    return [clamped(ops, policy, *output) for output in enumerate(values)]


def guarded(
    ops: Arithmetic[Value, Truth], policy: Function, own: Sequence[Value], merit: Sequence[Value]
) -> list[Value]:
    """An index for each head, given the body's `own`, and a `merit` for each action of each head.

    The body's own action stands if it is allowed, or if nothing is. Otherwise the policy takes the allowed
    joint action whose merits have the greatest sum, and of equals the first.
    """
    applies = [ops.condition(guard.when) for guard in policy.guards]
    chosen, best, own_is_forbidden = list(own), ops.number(-sys.float_info.max), []
    for indices, guards in zip(policy.joint_actions, policy.guards_against, strict=True):
        forbidden, action = ops.any_of(applies[guard] for guard in guards), list(map(ops.number, indices))
        own_is_forbidden.append(ops.all_of([forbidden, *map(ops.equal, own, action)]))
        total = reduce(ops.add, (merit[c.start + i] for c, i in zip(policy.columns, indices, strict=True)))
        better = ops.all_of([ops.negation(forbidden), ops.less(best, total)])
        chosen = [ops.select(better, *pair) for pair in zip(action, chosen, strict=True)]
        best = ops.select(better, total, best)
    overruled = ops.any_of(own_is_forbidden)
    return [ops.select(overruled, *pair) for pair in zip(chosen, own, strict=True)]


def clamped(ops: Arithmetic[Value, Truth], policy: Function, index: int, value: Value) -> Value:
    """A continuous output, given the body's value for it.

    That is clipped to the output's bounds and rounded to float32. It then moves to the nearest value that all
    clamps allow there, or stands if they leave none.
    """
    output = policy.outputs[index]
    own = ops.to_float32(ops.minimum(ops.maximum(value, ops.number(output.low)), ops.number(output.high)))
    if all(clamp.is_idle for clamp in policy.clamps if clamp.output == index):
        return own
    low, high = allowed_range(ops, policy, index)
    return ops.select(ops.less(high, low), own, ops.minimum(ops.maximum(own, low), high))


def allowed_range(ops: Arithmetic[Value, Truth], policy: Function, index: int) -> tuple[Value, Value]:
    """The least and the greatest value of an output that its bounds and all clamps allow."""
    output = policy.outputs[index]
    low, high = ops.number(output.low), ops.number(output.high)
    for clamp in policy.clamps:
        if clamp.output == index and not clamp.is_idle:
            applies = ops.condition(clamp.when)
            low = ops.select(applies, ops.maximum(low, _end(ops, output, clamp.low, False)), low)
            high = ops.select(applies, ops.minimum(high, _end(ops, output, clamp.high, True)), high)
    return low, high


def _end(ops: Arithmetic[Value, Truth], output: Output, end: float | Limit, is_upper: bool) -> Value:
    """A clamp's bound as a float32. One that is computed is rounded toward the values that it allows."""
    if not isinstance(end, Limit):
        return ops.number(end)
    bound = ops.value(end.bound(output, is_upper))
    return ops.floor32(bound) if is_upper else ops.negative(ops.floor32(ops.negative(bound)))


def preferences(policy: Function, leaves: slice) -> NDArray[np.int64]:
    """`guarded` as a table: for each of a tree's leaves, the joint actions in the order of its choice.

    A leaf takes the first that is allowed, or else the first.
    """
    assert isinstance(policy.body, DiscreteTree)
    merit = policy.joint_merit(policy.leaf_merit[leaves]).copy()
    own = np.ravel_multi_index(tuple(policy.body.action[leaves].T), [len(head) for head in policy.heads])
    merit[np.arange(len(own)), own] = np.inf
    return np.argsort(-merit, axis=1, kind="stable")


class Fallbacks:
    """`preferences`, less what a leaf can never take.

    Joint actions that the same guards forbid form a class, and are allowed or forbidden together.
    """

    def __init__(self, policy: Function) -> None:
        self.policy = policy
        self.class_of, self.classes = numbered(policy.guards_against)  # a class is given by its guards

    @cached_property
    def by_leaf(self) -> list[tuple[int, ...]]:
        """Each leaf's best joint action of each class, up to one that is never forbidden."""
        step = _CELLS_AT_ONCE // len(self.class_of)
        chunks = (slice(start, start + step) for start in range(0, self.policy.n_leaves, step))
        return [self._reachable(row) for chunk in chunks for row in preferences(self.policy, chunk).tolist()]

    def _reachable(self, joints: Iterable[int]) -> tuple[int, ...]:
        best: dict[int, int] = {}
        for joint in joints:
            best.setdefault(self.class_of[joint], joint)
            if not self.policy.guards_against[joint]:
                break
        return tuple(best.values())

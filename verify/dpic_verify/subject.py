"""The policies that a search is about, and its time limit."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from dpic.base.errors import DpicError
from dpic.base.floats import nearest
from dpic.base.spans import Span, finite
from dpic.expressions import expression as ex
from dpic.expressions.arrays import Rows
from dpic.policy import evaluate
from dpic.policy.bodies import Ensemble
from dpic.policy.boxes import Box
from dpic.policy.policy import Policy

Point = list[float]
"""A value of the inputs' precision for each input."""

DEFAULT_SECONDS = 60.0
_BRIEF_SHARE = 0.1


class Undecided(Exception):
    """A search has found neither an input nor a proof that there is none. The message says why."""


class Clock:
    """The time allowed for each question."""

    def __init__(self, seconds: float = DEFAULT_SECONDS) -> None:
        if not seconds >= 0:
            raise DpicError(f"the time limit is {seconds}, not a number of seconds")
        self.seconds = seconds
        self.restart()

    def restart(self) -> None:
        self._end = time.monotonic() + self.seconds

    @contextmanager
    def paused(self) -> Iterator[None]:
        left, self._end = self.left(), math.inf
        try:
            yield
        finally:
            self._end = time.monotonic() + left

    @contextmanager
    def briefly(self) -> Iterator[None]:
        """Allow a small share of the time, for an attempt that must not hold up the answer. It may fail."""
        end, self._end = self._end, min(self._end, time.monotonic() + self.seconds * _BRIEF_SHARE)
        try:
            with suppress(Undecided):
                yield
        finally:
            self._end = end

    def left(self) -> float:
        """The seconds that remain. Raises `Undecided` when none do."""
        if (seconds := self._end - time.monotonic()) <= 0:
            raise self.expiry()
        return seconds

    def expiry(self) -> Undecided:
        return Undecided(f"the time limit of {self.seconds:g} s ran out")


@dataclass(frozen=True)
class Score(ex.Action):
    """One of an ensemble's scores."""


@dataclass(frozen=True, kw_only=True)
class AtLeaf(ex.Action):
    """A continuous output, for use only among the inputs that reach leaves with this constant and formula.

    Whatever the shield makes of it there, it lies from `low` to `high`.
    """

    constant: float
    formula: ex.Sum | None
    low: float
    high: float
    sign: float = field(init=False)  # of the constant: the two zeros are equal, but divide differently

    def __post_init__(self) -> None:
        object.__setattr__(self, "sign", math.copysign(1, self.constant))


class Subject:
    """One policy, or two on the same inputs.

    The index of an `Action` or a `Score` names a slot. Each policy in turn has a slot for each of its heads
    or outputs, and then for each of its scores.

    `whole` has the range of each input that some policy takes to be a whole number. Searches keep to those.
    After the policies' inputs come `unknowns` more, which no policy reads.
    """

    def __init__(self, *policies: Policy, unknowns: int = 0) -> None:
        self.policies = policies
        self.n_inputs, self.precision = len(policies[0].inputs) + unknowns, policies[0].inputs.precision
        self.whole: dict[int, Span] = {}
        for index, own in (entry for policy in policies for entry in enumerate(policy.inputs.whole)):
            if own:
                span = Span(nearest(own.low, self.precision), nearest(own.high, self.precision), False)
                self.whole[index] = self.whole.get(index, span) & span
        self.finite_box = dict.fromkeys(range(self.n_inputs), finite(self.precision))
        self.slots: list[tuple[Policy, int]] = []  # the policy, and which of its actions or scores
        self.first_slot = []
        for policy in policies:
            self.first_slot.append(len(self.slots))
            scores = len(policy.body.base) if isinstance(policy.body, Ensemble) else 0
            self.slots += [(policy, index) for index in (*range(len(policy.action_names)), *range(scores))]

    def allowed(self, box: Box) -> Box | None:
        """The box with each whole input's ranges cut back to whole ends, unless that leaves nothing."""
        spans = {}
        for index, whole in self.whole.items():
            ranges = (box.get(index, whole) & whole).ranges
            spans[index] = Span.of(((float(math.ceil(a)), float(math.floor(b))) for a, b in ranges), False)
        return ({**box, **spans} if all(spans.values()) else None) if spans else box

    def allows(self, point: Sequence[float]) -> bool:
        """Whether the whole inputs are whole, and in their ranges. Minus zero is no whole number."""
        values = ((point[index], span) for index, span in self.whole.items())
        return all(x in span and x % 1 == 0 and (x or math.copysign(1, x) > 0) for x, span in values)

    def allows_each(self, rows: Rows) -> NDArray[np.bool_]:
        """For each real state, whether its whole inputs are whole and in their ranges."""
        values = rows[:, list(self.whole)].astype(np.float64)
        low, high = ([span[end] for span in self.whole.values()] for end in (0, 1))
        return np.asarray(((low <= values) & (values <= high) & (values == np.floor(values))).all(axis=1))

    def behind(self, expression: ex.Expression) -> Iterator[ex.Expression]:
        """An expression, and all that goes into the outputs that it reads at a leaf."""
        yield expression
        for node in ex.walk(expression, into_features=False):
            if isinstance(node, AtLeaf):
                policy, index = self.slots[node.index]
                yield from [node.formula] if node.formula else []
                for clamp in policy.clamps:
                    yield from [clamp.when, *(end.value for end in clamp.limits)] * (clamp.output == index)

    def score(self, policy: Policy, column: int) -> Score:
        """Policies with the very same body share their scores."""
        which, owner = next(entry for entry in enumerate(self.policies) if entry[1].body is policy.body)
        return Score(self.first_slot[which] + len(owner.action_names) + column)

    def outcome(self, point: Sequence[float]) -> list[float]:
        """What the reference evaluator puts in each slot."""
        values: list[float] = []
        for policy in self.policies:
            values += evaluate.decide(policy, point)
            if isinstance(policy.body, Ensemble):
                values += evaluate.scores(policy.body, point)
        return values

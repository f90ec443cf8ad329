"""The policies that a search is about, and its time limit."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from dpic.base.errors import DpicError
from dpic.base.spans import finite
from dpic.expressions import expression as ex
from dpic.policy import evaluate
from dpic.policy.bodies import Ensemble
from dpic.policy.policy import Policy

Point = list[float]
"""A value of the inputs' precision for each input."""

DEFAULT_SECONDS = 60.0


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


class Subject:
    """One policy, or two on the same inputs.

    The index of an `Action` or a `Score` names a slot. Each policy in turn has a slot for each of its heads
    or outputs, and then for each of its scores.
    """

    def __init__(self, *policies: Policy) -> None:
        self.policies = policies
        self.n_inputs, self.precision = len(policies[0].inputs), policies[0].inputs.precision
        self.finite_box = dict.fromkeys(range(self.n_inputs), finite(self.precision))
        self.slots: list[tuple[Policy, int]] = []  # the policy, and which of its actions or scores
        self.first_slot = []
        for policy in policies:
            self.first_slot.append(len(self.slots))
            scores = len(policy.body.base) if isinstance(policy.body, Ensemble) else 0
            self.slots += [(policy, index) for index in (*range(len(policy.action_names)), *range(scores))]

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

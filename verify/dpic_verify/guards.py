"""What a discrete shield forbids, and what a leaf then falls back on."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np

from dpic.policy.bodies import DiscreteTree
from dpic.policy.policy import Policy
from dpic_verify.formulas import NO, Formula, every, lowered, negation, some


class Ranking:
    """Joint actions that the same guards forbid form a class, and are allowed or forbidden together."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        guards: list[list[int]] = [[] for _ in policy.joint_actions]
        for number, guard in enumerate(policy.guards):
            for joint in guard.forbids:
                guards[joint].append(number)
        numbers: dict[tuple[int, ...], int] = {}
        self.class_of = [numbers.setdefault(tuple(each), len(numbers)) for each in guards]
        self.classes = list(numbers)  # the guards of each

    @cached_property
    def _own(self) -> list[int]:
        assert isinstance(self.policy.body, DiscreteTree)
        sizes = [len(head) for head in self.policy.heads]
        return list(np.ravel_multi_index(tuple(self.policy.body.action.T), sizes).tolist())

    def at(self, leaf: int) -> tuple[int, ...]:
        """The joint actions that a leaf may take: the first that is allowed, else the first."""
        last = self._own[leaf]
        ranked = {self.class_of[last]: last}
        if self.classes[self.class_of[last]]:
            merit = self.policy.joint_merit(self.policy.leaf_merit[leaf])
            for joint in np.argsort(-merit, kind="stable").tolist():
                ranked.setdefault(self.class_of[joint], joint)
                if not self.classes[self.class_of[joint]]:  # it is never forbidden
                    break
        return tuple(ranked.values())


class Guards(Ranking):
    """For each class, where it is forbidden and where allowed; and where nothing is allowed."""

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        whens = [lowered(guard.when, policy.inputs.precision) for guard in policy.guards]
        self.forbidden = [some(whens[guard] for guard in guards) for guards in self.classes]
        self.allowed = list(map(negation, self.forbidden))
        self.dead_end = every(self.forbidden)
        self._forbids: dict[Formula, set[int]] = {}
        for when, guard in zip(whens, policy.guards, strict=True):
            self._forbids.setdefault(when, set()).update(guard.forbids)

    def forbidden_where(self, formula: Formula) -> Collection[int]:
        """The joint actions that guards with just this condition forbid."""
        return self._forbids.get(formula, ())

    def first_allowed(self, ranked: Sequence[tuple[int, Formula]]) -> Formula:
        """Where the first allowed of some (class, formula) pairs has its formula true."""
        if all(formula is NO for _, formula in ranked):
            return NO
        if len(ranked) == 1:
            return every([ranked[0][1], self.allowed[ranked[0][0]]])
        half = len(ranked) // 2  # by halves, to keep the formula shallow
        passed_over = (self.forbidden[number] for number, _ in ranked[:half])
        return some(
            [self.first_allowed(ranked[:half]), every([self.first_allowed(ranked[half:]), *passed_over])]
        )

"""Where a discrete shield forbids each action, as formulas."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from dpic.policy.decision import Fallbacks
from dpic.policy.policy import Policy
from dpic_verify.logic.formulas import NO, Formula, every, lowered, negation, some


class Guards(Fallbacks):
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

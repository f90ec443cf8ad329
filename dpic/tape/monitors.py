"""Block code that follows claims along an episode, at decisions and between them."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from itertools import pairwise

from dpic.expressions import expression as ex
from dpic.spec.claims import Claim
from dpic.tape.assembler import Assembler, Value
from dpic.tape.plant import Plant

_SAMPLES = 4  # intervals of an integration step
_FINEST = 2.0**-40
_MOST_CONJUNCTS = 16


class Monitor:
    """A claim's robustness `margin` so far, and the step at which it broke, or -1."""

    def __init__(self, code: Assembler, claim: Claim) -> None:
        self.claim, self._last = claim, math.inf if claim.within is None else claim.within
        self.broken_at, self.margin = code.variable(-1), code.variable()
        self._least = code.variable(math.inf)  # of all that must always hold, which includes not failing
        self._best = code.variable(math.inf if claim.always else -math.inf)

    def covers_period(self, step: Value) -> Value:
        """Whether the condition must hold from this step to the next."""
        return (step >= self.claim.first) & (step < self._last)

    def between(self, margin: Value, counts: Value) -> dict[Value, Value]:
        return {self._least: counts.select(self._least.min(margin), self._least)}

    def safe_between(self, margin: Value, step: Value) -> dict[Value, Value]:
        """Take in the margin of not failing, in the period after a step."""
        return self.between(margin, step < self._last)

    def at_step(self, plant: Plant, step: Value, ends: Value) -> dict[Value, Value]:
        """The assignments that take in the state at a decision."""
        margin, in_time = plant.margin(self.claim.condition), step <= self._last
        counts, least, best = in_time & (step >= self.claim.first), self._least, self._best
        if plant.system.fails != ex.FALSE:
            least = in_time.select(least.min(plant.margin(ex.Not(plant.system.fails))), least)
        if self.claim.always:
            least = counts.select(least.min(margin), least)
            breaks = least < 0
        else:
            best = counts.select(best.max(margin), best)
            breaks = (least < 0) | ((best < 0) & (ends | (step >= self._last)))
        broken_at = (breaks & (self.broken_at < 0)).select(step, self.broken_at)
        return {self._least: least, self._best: best, self.margin: least.min(best), self.broken_at: broken_at}

    def is_decided(self, step: Value, can_fail: bool) -> Value:
        decided = (self.broken_at >= 0) | (step >= self._last)
        return decided if self.claim.always or can_fail else decided | (self._best >= 0)


def conjuncts(condition: ex.Condition) -> list[ex.Condition]:
    """Conditions that together say the same. Each has its own dips, which another's margin could hide."""
    match condition:
        case ex.AllOf(parts):
            found = [each for part in parts for each in conjuncts(part)]
        case ex.Not(ex.AnyOf(parts)):
            found = [each for part in parts for each in conjuncts(ex.Not(part))]
        case _:
            found = [condition]
    return found if len(found) <= _MOST_CONJUNCTS else [condition]


def least_within_step(
    code: Assembler, margin_at: Callable[[Value | float], Value], counts: Value
) -> tuple[Value, Value]:
    """Variables with the least margin found within an integration step, and the share at which it lies.

    The margin is sampled. Wherever it changes fast enough to dip below 0 beside the least sample, the
    samples close in on that one, until they find a dip or rule it out.
    """
    least, where, reach, is_open = code.variables(4)

    def take(samples: list[tuple[Value | float, Value]], first: int, active: Value, width: Value) -> None:
        share, lowest = samples[first]
        for other, margin in samples:
            share, lowest = (margin < lowest).select(other, share), lowest.min(margin)
        change = reduce(Value.max, (abs(a - b) for (_, a), (_, b) in pairwise(samples)))
        assert isinstance(share, Value)
        code.assign(
            {
                least: active.select(lowest, least if first else math.inf),
                where: active.select(share, where),
                reach: width * 0.5,
                is_open: active & (lowest >= 0) & (lowest < change) & (width > _FINEST),
            }
        )

    shares = [k / _SAMPLES for k in range(_SAMPLES + 1)]
    take([(code.constant(share), margin_at(share)) for share in shares], 0, counts, code.constant(shares[1]))
    with code.if_any(is_open, repeat=True):
        before, after = (where - reach).max(0), (where + reach).min(1)
        take([(before, margin_at(before)), (where, least), (after, margin_at(after))], 1, is_open, reach)
    return least, where

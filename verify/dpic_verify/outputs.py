"""The cases of conditions on continuous outputs: a bound on an output is one on its unrounded value."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from functools import cache, cached_property, lru_cache

from dpic.policy import expression as ex
from dpic.policy.bodies import ContinuousTree
from dpic.policy.floats import nearest
from dpic.policy.policy import Policy
from dpic.policy.spans import finite, step
from dpic_verify.choices import Case, Choices, TooEntangled, grouped
from dpic_verify.formulas import (
    NO,
    YES,
    Formula,
    Test,
    Within,
    actions_read,
    every,
    literals,
    lowered,
    negation,
    replaced,
    some,
)

Limit = tuple[int, float]
"""An output, and a float32 that it is at most."""


@lru_cache(maxsize=4096)
def last_rounding_to(value: float) -> float:
    """The greatest double whose nearest float32 is no greater than a float32."""
    if math.isinf(value):
        return value if value > 0 else -math.nextafter(last_rounding_to(finite("float32").high), math.inf)
    middle = (value + min(step(value, 1, "float32"), 2.0**128)) / 2
    return middle if nearest(middle, "float32") == value else math.nextafter(middle, -math.inf)


class Clamps:
    """Where a continuous shield holds one output above or below a number, and where it leaves no value."""

    def __init__(self, policy: Policy, index: int) -> None:
        output, precision = policy.outputs[index], policy.inputs.precision
        self._bounds = [(YES, output.low, output.high)] + [
            (lowered(clamp.when, precision), clamp.low, clamp.high)
            for clamp in policy.clamps
            if clamp.output == index
        ]
        self.above = cache(lambda limit: some(when for when, low, _ in self._bounds if low > limit))
        self.at_most = cache(lambda limit: some(when for when, _, high in self._bounds if high <= limit))
        highs = sorted({high for *_, high in self._bounds})
        self.dead_end = some(every([self.above(high), self.at_most(high)]) for high in highs)

    def keeps_at_most(self, limit: float, own: Formula) -> Formula:
        """Where the shielded output is at most a limit, given where the body's own is."""
        moved = every(
            [negation(self.dead_end), negation(self.above(limit)), some([own, self.at_most(limit)])]
        )
        return some([moved, every([self.dead_end, own])])


class OutputChoices(Choices):
    @cached_property
    def _clamps(self) -> list[Clamps]:
        return [Clamps(self.policy, index) for index in range(len(self.policy.outputs))]

    def cases(self, condition: ex.Condition) -> Iterator[Case]:
        formula = lowered(condition, self.precision)
        parts = list(literals(formula))
        if any(isinstance(part, Test) and actions_read(part.atom) for part in parts):
            raise TooEntangled
        sets = [part for part in parts if isinstance(part, Within) and part.index < 0]
        limits = list(dict.fromkeys(limit for part in sets for ends in self._limits(part) for limit in ends))
        is_tree = isinstance(self.policy.body, ContinuousTree)
        owns = (
            tuple(self._own_at_most(leaf, *limit) for limit in limits)
            for leaf in range(self.policy.n_leaves if is_tree else 1)
        )
        for own, leaves in grouped(owns).items():
            at_most = {
                (index, limit): self._clamps[index].keeps_at_most(limit, each)
                for (index, limit), each in zip(limits, own, strict=True)
            }
            yield Case(leaves if is_tree else None, self._without_outputs(formula, at_most))

    def _limits(self, part: Within) -> list[tuple[Limit, Limit]]:
        """For each range of an output's set, the limit that the output is over and the one it is at most."""
        index = ~part.index - self.first_slot
        return [((index, step(low, -1, "float32")), (index, high)) for low, high in part.span.ranges]

    def _without_outputs(self, formula: Formula, at_most: Mapping[Limit, Formula]) -> Formula:
        def replace(part: Within | Test) -> Formula:
            if isinstance(part, Test) or part.index >= 0:
                return part
            return some(every([negation(at_most[low]), at_most[high]]) for low, high in self._limits(part))

        return replaced(formula, replace)

    def _own_at_most(self, leaf: int, index: int, limit: float) -> Formula:
        body, output = self.policy.body, self.policy.outputs[index]
        if not output.low <= limit < output.high:
            return YES if limit >= output.high else NO
        last = ex.Number(last_rounding_to(limit))
        if not isinstance(body, ContinuousTree):
            return Test(ex.Compare("<", last, self.score(index)), False)
        formula, constant_is = body.formula[leaf][index], body.constant[leaf, index] <= limit
        if formula is None:
            return YES if constant_is else NO
        # Where the formula is NaN, the constant stands.
        test = ex.Not(ex.Compare("<", last, formula)) if constant_is else ex.Compare("<=", formula, last)
        return lowered(test, self.precision)

"""The cases of conditions on continuous outputs: a bound on an output is one on its unrounded value."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from functools import cache, cached_property, lru_cache
from itertools import combinations
from typing import cast

from dpic.base.spans import step
from dpic.expressions import expression as ex
from dpic.policy.bodies import ContinuousTree, Ensemble
from dpic.policy.policy import Policy
from dpic.policy.thresholds import upper_edges
from dpic_verify.logic.formulas import (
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
from dpic_verify.logic.intervals import Atom
from dpic_verify.logic.residues import residue
from dpic_verify.step.choices import Case, Choices, grouped
from dpic_verify.subject import AtLeaf, Undecided

_MOST_SUBSETS = 4096

Limit = tuple[int, float]
"""An output, and a float32 that it is at most."""


@lru_cache(maxsize=4096)
def _upper_edge(limit: float) -> ex.Number:
    return ex.Number(float(upper_edges(limit)))


class Clamps:
    """Where a continuous shield holds one output above or below a number, and where it leaves no value.

    `ends` are the values that it may move the output to.
    """

    def __init__(self, policy: Policy, index: int) -> None:
        output, precision = policy.outputs[index], policy.inputs.precision
        self._bounds = [(YES, output.low, output.high)] + [
            (lowered(clamp.when, precision), clamp.low, clamp.high)
            for clamp in policy.clamps
            if clamp.output == index
        ]
        self.above = cache(lambda limit: some(when for when, low, _ in self._bounds if low > limit))
        self.at_most = cache(lambda limit: some(when for when, _, high in self._bounds if high <= limit))
        self.ends = {low for _, low, _ in self._bounds if output.low < low <= output.high}
        self.ends |= {high for *_, high in self._bounds if output.low <= high < output.high}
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
    def clamps(self) -> list[Clamps]:
        return [Clamps(self.policy, index) for index in range(len(self.policy.outputs))]

    def cases(self, condition: ex.Condition) -> Iterator[Case]:
        formula = lowered(condition, self.precision)
        parts = list(literals(formula))
        sets = [part for part in parts if isinstance(part, Within) and part.index < 0]
        limits = list(dict.fromkeys(limit for part in sets for ends in self._limits(part) for limit in ends))
        tested = list(
            {each: 0 for part in parts if isinstance(part, Test) for each in actions_read(part.atom)}
        )
        is_tree = isinstance(self.policy.body, ContinuousTree)
        owns = (
            (
                tuple(self._own_at_most(leaf, *limit) for limit in limits),
                tuple(self.at_leaf(leaf, action.index - self.first_slot) for action in tested),
            )
            for leaf in range(self.policy.n_leaves if is_tree else 1)
        )
        for (own, outputs), leaves in grouped(owns).items():
            at_most = {
                (index, limit): self.clamps[index].keeps_at_most(limit, each)
                for (index, limit), each in zip(limits, own, strict=True)
            }
            rewritten = self._rewritten(formula, at_most, dict(zip(tested, outputs, strict=True)))
            yield Case(leaves if is_tree else None, rewritten)

    def at_leaf(self, leaf: int, index: int) -> ex.Action:
        """An output, with what a leaf says of it."""
        body, output, slot = self.policy.body, self.policy.outputs[index], self.first_slot + index
        if not isinstance(body, ContinuousTree):
            return ex.Action(slot)
        constant, formula = float(body.constant[leaf, index]), body.formula[leaf][index]
        values = (output.low, output.high) if formula else (constant, *self.clamps[index].ends)
        return AtLeaf(slot, constant=constant, formula=formula, low=min(values), high=max(values))

    def at_most(self, leaf: int, index: int, limit: float) -> Formula:
        """Among the inputs that reach a leaf, where an output is at most a float32."""
        return self.clamps[index].keeps_at_most(limit, self._own_at_most(leaf, index, limit))

    def _limits(self, part: Within) -> list[tuple[Limit, Limit]]:
        """For each range of an output's set, the limit that the output is over and the one it is at most."""
        index = ~part.index - self.first_slot
        return [((index, step(low, -1, "float32")), (index, high)) for low, high in part.span.ranges]

    def _rewritten(
        self, formula: Formula, at_most: Mapping[Limit, Formula], outputs: Mapping[ex.Action, ex.Action]
    ) -> Formula:
        def replace(part: Within | Test) -> Formula:
            if isinstance(part, Test):
                return Test(cast(Atom, residue(part.atom, outputs.__getitem__)), part.truth)
            if part.index >= 0:
                return part
            return some(every([negation(at_most[low]), at_most[high]]) for low, high in self._limits(part))

        return replaced(formula, replace)

    def _own_at_most(self, leaf: int, index: int, limit: float) -> Formula:
        body, output = self.policy.body, self.policy.outputs[index]
        if not output.low <= limit < output.high:
            return YES if limit >= output.high else NO
        last = _upper_edge(limit)
        if not isinstance(body, ContinuousTree):
            assert isinstance(body, Ensemble)
            return self._score_at_most(body, index, last)
        formula, constant_is = body.formula[leaf][index], body.constant[leaf, index] <= limit
        if formula is None:
            return YES if constant_is else NO
        # Where the formula is NaN, the constant stands.
        test = ex.Not(ex.Compare("<", last, formula)) if constant_is else ex.Compare("<=", formula, last)
        return lowered(test, self.precision)

    def _score_at_most(self, body: Ensemble, index: int, limit: ex.Number) -> Formula:
        """Of sorted scores, the one at `index` is at most a limit where more than `index` of them are."""
        tests = [Test(ex.Compare("<", limit, self.score(column)), False) for column in range(len(body.base))]
        if not body.sorts:
            return tests[index]
        if math.comb(len(tests), index + 1) > _MOST_SUBSETS:
            raise Undecided(f"{len(tests)} sorted scores are too many for boxes; try --engine z3")
        return some(map(every, combinations(tests, index + 1)))

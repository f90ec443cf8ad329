"""The cases of conditions on continuous outputs: a bound on an output is one on its unrounded value."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, cached_property, lru_cache, partial
from itertools import combinations
from typing import Any, cast

from dpic.base.signature import Output
from dpic.base.spans import step
from dpic.expressions import expression as ex
from dpic.policy.bodies import ContinuousTree, Ensemble
from dpic.policy.policy import Policy
from dpic.policy.shield import Clamp, Limit
from dpic.policy.thresholds import upper_edges
from dpic_verify.logic.canonical import isolated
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
from dpic_verify.logic.intervals import Atom, Crossed
from dpic_verify.logic.residues import residue
from dpic_verify.step.choices import Case, Choices, grouped
from dpic_verify.step.solver import Solver
from dpic_verify.subject import AtLeaf, Subject, Undecided

_MOST_SUBSETS = 4096

Ceiling = tuple[int, float]
"""An output, and a float32 that it is at most."""


@lru_cache(maxsize=4096)
def _upper_edge(limit: float) -> ex.Number:
    return ex.Number(float(upper_edges(limit)))


def _fixed(ends: Iterable[tuple[Formula, float | Limit]], least: float, most: float) -> Formula:
    """Where one of some ends applies that is a number in a range."""
    return some(when for when, end in ends if not isinstance(end, Limit) and least <= end <= most)


def _yields(limit: Limit, is_upper: bool, opposite: Limit, when: ex.Condition, output: Output) -> bool:
    """Whether a limit is written so as to leave a value where an opposite one applies.

    The two may then come within a rounding of each other, which no search would settle.
    """
    kind = ex.Max if is_upper else ex.Min
    for part in limit.value.parts if isinstance(limit.value, kind) and not limit.strict else ():
        match value := part.then if isinstance(part, ex.Conditional) and part.test == when else part:
            case ex.Sum(_, (_, _, ex.Number(room))) if value == opposite.inside(output, not is_upper, room):
                return True
    return False


class Clamps:
    """Where a continuous shield holds one output above or below a number, and where it leaves no value.

    `ends` are the values that it may move the output to, unless some limit is computed.
    """

    def __init__(self, policy: Policy, index: int) -> None:
        output, precision = policy.outputs[index], policy.inputs.precision
        self._output, self._precision = output, precision
        own = [(lowered(clamp.when, precision), clamp) for clamp in policy.clamps if clamp.output == index]
        lows = [(YES, output.low), *((when, clamp.low) for when, clamp in own)]
        highs = [(YES, output.high), *((when, clamp.high) for when, clamp in own)]
        self.above = cache(lambda limit: some(self._is_above(*low, limit) for low in lows))
        self.at_most = cache(lambda limit: some(self._is_at_most(*high, limit) for high in highs))
        fixed_lows, fixed_highs = (
            sorted({end for _, end in side if not isinstance(end, Limit)}) for side in (lows, highs)
        )
        self.ends = {low for low in fixed_lows if output.low < low <= output.high}
        self.ends |= {high for high in fixed_highs if output.low <= high < output.high}
        self.is_computed = any(clamp.limits for _, clamp in own)
        # Some lower end is above some upper one: first where that is fixed, then where this is, or neither.
        stuck = [every([self.above(end), _fixed(highs, -math.inf, end)]) for end in fixed_highs]
        for end in fixed_lows if self.is_computed else ():
            stuck.append(every([_fixed(lows, end, math.inf), self.at_most(step(end, -1, "float32"))]))
        crossed = (
            every([when, other, Test(Crossed("<", high.bound(output, True), low.bound(output, False)))])
            for when, below in own
            if isinstance(low := below.low, Limit)
            for other, above in own
            if isinstance(high := above.high, Limit)
            and not _yields(low, False, high, above.when, output)
            and not _yields(high, True, low, below.when, output)
        )
        self.dead_end = some([*stuck, *crossed])

    def _is_above(self, when: Formula, low: float | Limit, limit: float) -> Formula:
        if not isinstance(low, Limit):
            return when if low > limit else NO
        passes = ex.Compare("<=" if low.strict else "<", ex.Number(limit), low.value)
        return every([when, lowered(passes, self._precision)]) if limit < self._output.high else NO

    def _is_at_most(self, when: Formula, high: float | Limit, limit: float) -> Formula:
        if not isinstance(high, Limit):
            return when if high <= limit else NO
        falls_short = ex.Compare(
            "<=" if high.strict else "<", high.value, ex.Number(step(limit, 1, "float32"))
        )
        return every([when, lowered(falls_short, self._precision)]) if limit >= self._output.low else NO

    def keeps_at_most(self, limit: float, own: Formula) -> Formula:
        """Where the shielded output is at most a limit, given where the body's own is."""
        moved = every(
            [negation(self.dead_end), negation(self.above(limit)), some([own, self.at_most(limit)])]
        )
        return some([moved, every([self.dead_end, own])])


def _kept(clamp: Clamp, output: Output, value: ex.Value) -> ex.Condition:
    """What is true of an output's value unless the shield leaves none: it meets each limit that it can."""
    parts: list[ex.Condition] = []
    for end, furthest, order in ((clamp.low, output.high, -1), (clamp.high, output.low, 1)):
        if isinstance(end, Limit):
            name: Any = "<" if end.strict else "<="
            can, does = (ex.Compare(name, *(own, end.value)[::order]) for own in (ex.Number(furthest), value))
            parts.append(ex.AnyOf((ex.Not(can), does)))
        else:
            parts.append(ex.Compare("<=", *(value, ex.Number(end))[::order]))
    return ex.AnyOf((ex.Not(clamp.when), ex.AllOf(tuple(parts))))


class OutputChoices(Choices):
    @cached_property
    def clamps(self) -> list[Clamps]:
        every_output = [Clamps(self.policy, index) for index in range(len(self.policy.outputs))]
        for clamps in every_output:
            if clamps.is_computed and self.solver.excludes(every([self.assume, clamps.dead_end])):
                clamps.dead_end = NO
        return every_output

    def _shield_rules_out(self, condition: ex.Condition) -> bool:
        """Whether no outputs that the shield can leave meet the condition, whatever the body gives."""
        policy, count = self.policy, len(self.policy.inputs)
        # Each output becomes one more input, of which only what the clamps ensure is known.
        unknown = partial(
            ex.substituted, kind=ex.Action, substitute=lambda a: ex.Input(count + a.index - self.first_slot)
        )
        facts = [self.assume, lowered(unknown(isolated(condition)), self.precision)]
        for index in {action.index - self.first_slot for action in actions_read(condition)}:
            output, value = policy.outputs[index], ex.Input(count + index)
            kept = [_kept(clamp, output, value) for clamp in policy.clamps if clamp.output == index]
            in_bounds = _kept(Clamp("", ex.TRUE, index, output.low, output.high), output, value)
            facts.append(lowered(in_bounds, self.precision))
            facts.append(some([self.clamps[index].dead_end, lowered(ex.AllOf(tuple(kept)), self.precision)]))
        subject = Subject(*self.solver.subject.policies, unknowns=len(policy.outputs))
        return Solver(subject, self.solver.clock).excludes(every(facts))

    def cases(self, condition: ex.Condition) -> Iterator[Case]:
        formula = lowered(condition, self.precision)
        parts = list(literals(formula))
        sets = [part for part in parts if isinstance(part, Within) and part.index < 0]
        limits = list(dict.fromkeys(limit for part in sets for ends in self._limits(part) for limit in ends))
        tested = list(
            {each: 0 for part in parts if isinstance(part, Test) for each in actions_read(part.atom)}
        )
        if tested and self.policy.clamps and self._shield_rules_out(condition):
            return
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
        varies = formula or self.clamps[index].is_computed
        values = (output.low, output.high) if varies else (constant, *self.clamps[index].ends)
        return AtLeaf(slot, constant=constant, formula=formula, low=min(values), high=max(values))

    def at_most(self, leaf: int, index: int, limit: float) -> Formula:
        """Among the inputs that reach a leaf, where an output is at most a float32."""
        return self.clamps[index].keeps_at_most(limit, self._own_at_most(leaf, index, limit))

    def _limits(self, part: Within) -> list[tuple[Ceiling, Ceiling]]:
        """For each range of an output's set, the limit that the output is over and the one it is at most."""
        index = ~part.index - self.first_slot
        return [((index, step(low, -1, "float32")), (index, high)) for low, high in part.span.ranges]

    def _rewritten(
        self, formula: Formula, at_most: Mapping[Ceiling, Formula], outputs: Mapping[ex.Action, ex.Action]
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

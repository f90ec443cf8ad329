"""From a rule to its verdict, and to what a person needs to act on it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from dpic.expressions import arrays
from dpic.expressions import expression as ex
from dpic.policy import evaluate
from dpic.spec.rules import Rule
from dpic_verify.logic.formulas import every, lowered
from dpic_verify.logic.residues import separated
from dpic_verify.results import Frequency, RuleResult, Verdict, Violation
from dpic_verify.step.phrases import Phrases, counted, listed
from dpic_verify.step.provers import Finding, Prover
from dpic_verify.step.sensors import dead_sensors, excusing, undefined_sides
from dpic_verify.step.solver import Solver
from dpic_verify.subject import Clock, Point, Undecided


class RuleChecker:
    """Decides rules with a prover, and counts how often some real `states` break them."""

    def __init__(self, prover: Prover, states: arrays.Rows | None = None) -> None:
        self.prover, self.policy, self.states = prover, prover.policy, states
        self.phrases = Phrases(prover.policy)

    def result(self, rule: Rule) -> RuleResult:
        self.prover.clock.restart()
        verdict, finding, reason = self._verdict(rule)
        frequency, real = self._frequency(rule)
        if real and not finding:
            verdict, finding, reason = "violated", Finding(real), ""
        blind = self._dead_sensors(rule) if verdict == "proved" else ()
        details, violation = [reason] if reason else [], None
        if finding:
            decision = evaluate.decide(self.policy, finding.point)
            violation = self._violation(finding.point, decision)
            details += self._violation_lines(rule, finding, violation.path, decision)
        if verdict in ("proved", "vacuous") and (whole := self.prover.subject.whole):
            details.append(f"for whole numbers only: {self.phrases.whole(whole)}")
        if blind:
            details.append(f"NaN in {listed(blind)} can switch `when` off; isnan() would cover that")
        if verdict == "proved" and (undefined := self._undefined(rule)):
            details.append(undefined)
        if frequency:
            details.append(_frequency_line(frequency))
            if odd := np.count_nonzero(~self._allowed):
                details.append(
                    f"that leaves out {odd:,} whose values the policy's whole numbers do not cover"
                )
        return RuleResult(
            name=rule.name,
            verdict=verdict,
            counterexample=violation,
            details=tuple(details),
            line=rule.line,
            leaves=finding.leaves if finding else None,
            all_leaves_counted=bool(finding and finding.all_counted),
            dead_sensors=blind,
            data=frequency,
        )

    def _verdict(self, rule: Rule) -> tuple[Verdict, Finding | None, str]:
        try:
            if finding := self.prover.find(rule.violation, count=True):
                return "violated", finding, ""
            if self.prover.search(rule.when, {}):
                return "proved", None, ""
            if self.prover.search(ex.TRUE, {}):
                return "vacuous", None, "`when` never holds, so the rule says nothing"
            return "vacuous", None, "the assumptions contradict each other"
        except Undecided as error:
            is_curved = any(isinstance(node, ex.Nonlinear) for node in ex.walk(rule.violation))
            hint = "; a margin, or bounds in `assume`, may help"
            return "unknown", None, str(error).removesuffix(hint) + hint if is_curved else str(error)

    def _violation(self, point: Point, decision: tuple[Any, ...]) -> Violation:
        path, leaf = self.phrases.path(point)
        return Violation(input=tuple(point), action=self.policy.action_of(decision), path=path, leaf=leaf)

    def _violation_lines(
        self, rule: Rule, finding: Finding, path: Sequence[str], decision: Any
    ) -> Iterator[str]:
        policy, point = self.policy, finding.point
        yield f"input   {self.phrases.input(point, set(ex.inputs_read(rule.violation)))}"
        if features := self.phrases.features(point, [rule.violation]):
            yield f"where   {features}"
        if path:
            yield f"path    {', '.join(path)}"
        yield f"action  {', '.join(self.phrases.decision(decision))}"
        if acting := self.phrases.rules_acting(point):
            yield f"shield  {listed(list(map(repr, acting)))}"
        if finding.leaves:
            share = f"{finding.leaves:,} of {counted(policy.n_leaves, 'leaf', 'leaves')}"
            yield f"{'' if finding.all_counted else 'at least '}{share} can break the rule"

    def _dead_sensors(self, rule: Rule) -> tuple[str, ...]:
        when = lowered(separated(rule.when)[0], self.policy.inputs.precision)
        return tuple(map(self.phrases.name, dead_sensors(when, self.prover.assumed)))

    def _undefined(self, rule: Rule) -> str | None:
        """A warning if, at finite inputs, a quotient or a root that is NaN can switch `when` off."""
        when, subject = separated(rule.when)[0], self.prover.subject
        if not (risky := undefined_sides(when)):
            return None
        is_off = ex.AllOf((ex.Not(when), excusing(when)))
        formula = every([self.prover.assumed, lowered(is_off, subject.precision)])
        with suppress(Undecided):
            if point := Solver(subject, Clock(1)).find(formula, subject.finite_box, thorough=False):
                side = next(side for side in risky if ex.holds(ex.IsNan(side), point))
                at = self.phrases.input(point, set(ex.inputs_read(side)))
                return f"`when` is off where {self.phrases.printer.value(side)} is NaN, as at {at}"
        return None

    @cached_property
    def _allowed(self) -> Any:
        assert self.states is not None
        return self.prover.subject.allows_each(self.states)

    @cached_property
    def _on_states(self) -> tuple[Any, Any]:
        assert self.states is not None
        assumed = arrays.holds(self.prover.assume, self.states) & self._allowed
        return assumed, self.policy.decisions(self.states)

    def _frequency(self, rule: Rule) -> tuple[Frequency | None, Point | None]:
        """How often the real states break a rule, and the first one that does."""
        if self.states is None:
            return None, None
        assumed, decisions = self._on_states
        applies = assumed & arrays.holds(rule.when, self.states, decisions)
        breaks = np.flatnonzero(applies & ~arrays.holds(rule.require, self.states, decisions))
        frequency = Frequency(states=len(self.states), applies=int(applies.sum()), breaks=len(breaks))
        return frequency, self.states[breaks[0]].tolist() if len(breaks) else None


def _frequency_line(frequency: Frequency) -> str:
    states, share = counted(frequency.states, "state", "states"), frequency.breaks / frequency.states
    return (
        f"it applies to {frequency.applies:,} of {states} in the data, "
        f"and is broken in {frequency.breaks:,} ({share:.2%} of all)"
    )

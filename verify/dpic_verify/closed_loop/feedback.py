"""The verifier's side of counterexample-guided inductive synthesis (CEGIS; Solar-Lezama et al., 2006).

The learner proposes policies. It gets back a quick score for each, and the starts from which one fails.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from dpic.base.errors import DpicError
from dpic.base.floats import FLOAT32_MAX
from dpic.expressions.expression import TRUE
from dpic.policy.policy import Policy
from dpic.spec.claims import Claim, Claims, read_claims
from dpic.spec.rules import RuleFile
from dpic.tape.program import Floats
from dpic_verify.closed_loop.engines.falsification import observed, played, random_trials, rounds
from dpic_verify.closed_loop.engines.findings import Failure
from dpic_verify.closed_loop.engines.identification import Fit, sample
from dpic_verify.closed_loop.engines.invariants import candidates, needs_invariant
from dpic_verify.closed_loop.engines.portfolio import decide
from dpic_verify.closed_loop.flow.feedback import FlowFeedback
from dpic_verify.closed_loop.loops import Loop, obligations
from dpic_verify.closed_loop.simulation import Runs, simulate

_ROUNDS = 5
_OPERATIONS_A_ROUND = 600_000
_STEPS_SHOWN = 100
_REMEMBERED = 256
_EPISODES_FITTED = 16
_SIZES = np.geomspace(0.03, 1.3, 32).repeat(12)
_WIDER = np.linspace(1, 3, 96)
_STEPS_FROM_THE_BOUNDARY = 25


@dataclass(frozen=True)
class Examined:
    """`starts` has states along each failing episode, from its start on, or where a proof gave up."""

    proved: bool
    starts: Floats


class Feedback:
    """For policies that all have the same inputs and actions."""

    def __init__(self, file: RuleFile) -> None:
        self._file = file
        self._claims: Claims | None = None
        self._flow: FlowFeedback | None = None
        self._failures: list[tuple[Claim, Failure]] = []
        self._shortfalls: dict[str, float] = {}

    def _read(self, policy: Policy) -> Claims:
        if self._claims is None:
            claims = read_claims(self._file, policy)
            if claims.system.is_empty:
                raise DpicError(f"{self._file.path}: the box of starts is empty, so no claim can be proved")
            self._claims, self._flow = claims, FlowFeedback(claims) if claims.system.flow else None
        return self._claims

    def _flows(self, policy: Policy) -> FlowFeedback | None:
        """What answers instead, if the system has `flow`."""
        self._read(policy)
        return self._flow

    def _loops(self, policy: Policy) -> list[Loop]:
        claims = self._read(policy)
        return [loop for claim in claims.claims for loop in obligations(policy, claims.system, claim)]

    def shortfall(self, policy: Policy) -> float:
        """0 if a quick, repeatable search breaks no claim. Else up to 1, for one that is easily broken."""
        if policy.digest not in self._shortfalls:
            if len(self._shortfalls) == _REMEMBERED:
                self._shortfalls.clear()
            flow = self._flows(policy)
            each = [flow.shortfall(policy)] if flow else list(map(self._shortfall, self._loops(policy)))
            self._shortfalls[policy.digest] = float(np.mean(each))
        return self._shortfalls[policy.digest]

    def _shortfall(self, loop: Loop) -> float:
        known = (
            played(loop, failure.trial, 2 * failure.steps if claim.within is None else claim.within)
            for claim, failure in self._failures
            if claim.name == loop.claim.name
        )
        searches = itertools.chain(itertools.islice(rounds(loop, _OPERATIONS_A_ROUND), _ROUNDS), known)
        for number, (runs, failure) in enumerate(searches, 1):
            if failure:  # from 1 / (number + 1) to 1 / number
                return (1 + _severity(runs) / number) / (number + 1)
        return 0.0

    def margin_shortfall(self, policy: Policy) -> float:
        """0 if each claim that needs an invariant has the stability margin for one. Else up to 1."""
        if flow := self._flows(policy):
            return flow.margin_shortfall(policy)
        return max(
            _margin_shortfall(loop) if needs_invariant(loop.claim) else 0.0 for loop in self._loops(policy)
        )

    def examine(self, policy: Policy, work: float) -> Examined:
        """Try to prove each claim, with `work` seconds' worth. From now on `shortfall` tries what fails."""
        n_states = len(self._read(policy).system.states)
        if self._flow:
            self._shortfalls.clear()
            proved, starts = self._flow.examine(policy, work)
            return Examined(proved, np.reshape(starts, (-1, n_states)))
        proved, starts = True, []
        for loop in self._loops(policy):
            finding = decide(loop, work)
            proved &= not isinstance(finding, Failure) and finding.proved
            if isinstance(finding, Failure):
                self._failures.append((loop.claim, finding))
                self._shortfalls.clear()
                trial, steps = finding.trial, finding.steps
                track = simulate(loop, trial.starts, trial.disturbances, steps, recorded=steps).track[0]
                starts += [track[0], *track[-1::-_STEPS_SHOWN][1:4]]
            elif finding.stuck is not None:
                starts.append(finding.stuck)
        return Examined(proved, np.reshape(starts, (-1, n_states)))

    def observations(self, policy: Policy, starts: Floats) -> NDArray[np.float32]:
        """What the policy sees in the first steps from those states."""
        if flow := self._flows(policy):
            seen = flow.observations(policy, starts)
        else:
            loop = self._loops(policy)[0]
            loop = Loop(policy, loop.system, replace(loop.claim, always=True, condition=TRUE))
            trials = random_trials(loop, loop.system.start, len(starts), np.random.default_rng(0))
            seen, _ = observed(loop, replace(trials, starts=starts), _STEPS_SHOWN)
        return seen[(np.abs(seen) <= FLOAT32_MAX).all(axis=1)].astype(np.float32)


def _margin_shortfall(loop: Loop) -> float:
    """The share of failures from a candidate invariant's boundary and from wider starts, at many sizes."""
    steps, rng, start = sample(loop, _EPISODES_FITTED), np.random.default_rng(0), loop.system.start
    found = candidates(Fit.of(loop, steps), steps)
    if not found:
        return 1.0
    corners = random_trials(loop, start, len(_SIZES), rng, cornered=1)
    on_boundary = simulate(
        loop, found[0].boundary(_SIZES, rng), corners.disturbances, _STEPS_FROM_THE_BOUNDARY
    )
    corners = corners.take(slice(len(_WIDER)))
    wider = start.mean(axis=0) + _WIDER[:, None] * (corners.starts - start.mean(axis=0))
    return (
        float(
            on_boundary.failed.mean()
            + simulate(loop, wider, corners.disturbances, _STEPS_SHOWN).failed.mean()
        )
        / 2
    )


def _severity(runs: Runs) -> float:
    """From 0 to 1: more for each episode that fails, and more for failing soon."""
    return float(np.mean(runs.failed / np.log2(2 + runs.steps)))

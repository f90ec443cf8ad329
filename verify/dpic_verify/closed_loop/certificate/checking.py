"""The verdict on each claim from a certificate's proofs alone."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from dpic.base.deadline import time_limit
from dpic.base.errors import DpicError
from dpic.expressions.expression import FALSE, AllOf
from dpic.policy.policy import Policy
from dpic.spec.claims import Claim, Claims
from dpic.spec.rules import place
from dpic.spec.systems import System
from dpic_verify.closed_loop.certificate.container import NotShownError, Proof
from dpic_verify.closed_loop.certificate.flow.proofs import check as check_flowpipe
from dpic_verify.closed_loop.certificate.steps import check_steps
from dpic_verify.closed_loop.premises import caveats, premises
from dpic_verify.results import Result

# A checker gives lines that say what it has shown. It raises NotShownError if the proof falls short, and
# DpicError if the proof is malformed.
Checker = Callable[[Policy, System, Claim, Proof], list[str]]

_FLOW_CHECKERS: dict[str, Checker] = {"flowpipe": check_flowpipe}
_STEP_CHECKERS: dict[str, Checker] = {"steps": check_steps}


def recheck_claims(claims: Claims, proofs: Mapping[str, Proof], seconds: float) -> list[Result]:
    """A claim is proved or unknown: a proof that falls short does not show it to be false."""
    return [_rechecked(claims, claim, proofs.get(claim.name), seconds) for claim in claims.claims]


def _rechecked(claims: Claims, claim: Claim, proof: Proof | None, seconds: float) -> Result:
    system, proved, details = claims.system, False, [f"the check did not end in {seconds:g} s"]
    with time_limit(seconds), place(f"the proof of {claim.name!r}"):
        try:
            checker, shown = _checker(system, proof), _strengthened(claims, claim, proof or {})
            details, proved = checker(claims.policy, system, shown, proof or {}), True
        except NotShownError as error:
            details = [f"the certificate does not prove this: {error}"]
    said = [_steps(claim, system), f"the condition is {claim.text}"]
    said += [f"no episode fails, which one does where {system.texts['fails']}"] * (system.fails != FALSE)
    lines = *([*said, *premises(system)] if proved else ()), *details, *caveats(claims)
    return Result(name=claim.name, verdict="proved" if proved else "unknown", details=lines, line=claim.line)


def _strengthened(claims: Claims, claim: Claim, proof: Proof) -> Claim:
    """An induction may need other claims' conditions too, and then shows them all to hold from step 0 on."""
    if not (names := proof.get("together_with")):
        return claim
    conditions = {other.name: other.condition for other in claims.claims}
    if not (claim.always and isinstance(names, list) and all(str(name) in conditions for name in names)):
        raise NotShownError("it rests on other claims, which these rules lack")
    parts = claim.condition, *(conditions[str(name)] for name in names)
    return replace(claim, condition=AllOf(parts), first=0)


def _steps(claim: Claim, system: System) -> str:
    """A certificate brings its own claims, so a name alone does not tell what was proved."""
    last = "on" if claim.within is None else f"to step {claim.within}"
    until = f", until it ends, which it does where {system.texts['ends']}" * (system.ends != FALSE)
    when = "" if claim.always else " at some step"
    return f"holds{when} from step {claim.first} {last} in every episode{until * claim.always}"


def _checker(system: System, proof: Proof | None) -> Checker:
    if proof is None:
        raise NotShownError("it has no proof under this name")
    if system.is_empty:
        raise NotShownError("there is no start")
    kind, checkers = str(proof.get("kind")), _FLOW_CHECKERS if system.flow else _STEP_CHECKERS
    if kind not in _STEP_CHECKERS | _FLOW_CHECKERS:
        raise DpicError(f"there is no kind of proof {kind!r:.40}")
    if kind not in checkers:
        raise NotShownError(f"its proof is for a system {'without' if system.flow else 'with'} flow")
    return checkers[kind]

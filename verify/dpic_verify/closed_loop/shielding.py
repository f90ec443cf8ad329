"""A policy with a shield for a file's claims, unless they are proved without one."""

from __future__ import annotations

from dataclasses import replace

from dpic.policy.policy import Policy
from dpic.spec.claims import read_claims
from dpic.spec.rules import RuleFile
from dpic_verify.closed_loop.deciding import decide_claims
from dpic_verify.closed_loop.shields.problem import (
    MARK,
    NoShield,
    is_enforced,
    problem_of,
    synthesised,
    with_rules_only,
)
from dpic_verify.closed_loop.shields.synthesis import synthesise
from dpic_verify.step.shielding import Shield, build_shield

_SECONDS_FOR_A_PROOF = 3.0


def for_claims(
    policy: Policy, file: RuleFile, seconds: float, may_be_safe: bool = True
) -> tuple[Policy | None, str]:
    """The policy with a shield for a file's rules and claims, and a line about it. Or None, and why.

    It replaces a shield for claims of the same names. If the policy `may_be_safe`, a quick proof is tried
    first, and then the claims need no shield.
    """
    claims = read_claims(file, policy)
    if (problem := problem_of(claims)) is None:
        return None, "a shield enforces `fails`, and claims with `always` and no `from`; there are none"
    name, old = problem.claim.name.removeprefix(MARK), [own.removeprefix(MARK) for own in synthesised(policy)]
    if others := [own for own in old if not set(own.split(" and ")) <= set(name.split(" and "))]:
        remedy = "put all the claims into one file, since a policy has one such shield"
        return None, f"the policy has a shield for the claim {others[0]!r}; {remedy}"
    base = with_rules_only(policy)
    ruled = build_shield(base, file, seconds).apply(base) if file.rules else base
    if may_be_safe and not old:
        enforced = tuple(filter(is_enforced, claims.claims)) or (problem.claim,)
        quick = min(seconds, _SECONDS_FOR_A_PROOF) / len(enforced)
        results = decide_claims(replace(claims, policy=ruled, claims=enforced), quick)
        if all(result.verdict == "proved" for result in results):
            return ruled, "none is needed, since they are proved without"
    found = synthesise(replace(problem, policy=ruled), seconds)
    if isinstance(found, NoShield):
        return None, f"{name!r} {'can have no shield' if found.certain else 'got no shield'}: {found.reason}"
    summary = found.summary + "; it replaces the earlier one" * bool(old)
    return Shield(found.guards, found.clamps).apply(ruled), summary

"""Distilling under a shield from the claims, where a tree alone is not proved to keep them."""

from collections.abc import Callable
from dataclasses import replace

from dpic.base.progress import Progress
from dpic.policy.policy import Policy
from dpic.spec.claims import read_claims
from dpic.spec.rules import RuleFile
from dpic_verify.closed_loop.deciding import decide_claims
from dpic_verify.closed_loop.shielding import for_claims
from dpic_verify.closed_loop.shields.problem import is_enforced, problem_of
from dpic_verify.subject import DEFAULT_SECONDS

Learn = Callable[[RuleFile | None, Policy | None], Policy]
"""One distillation, given its rule file and the policy to go on from."""


def distill_for_claims(
    learn: Learn,
    file: RuleFile,
    start: Policy | None,
    may_repeat: bool,
    notify: Callable[[str], object],
    progress: Progress,
) -> Policy:
    """A tree alone is smaller, and is tried first. If a shield must do, the search goes on under that.

    Unless it `may_repeat`, there is only one search. One from a policy that a shield already keeps to the
    claims has no need of another.
    """

    def keeps(policy: Policy) -> bool:
        claims = read_claims(file, policy)
        enforced = replace(claims, claims=tuple(filter(is_enforced, claims.claims)))
        return all(own.verdict == "proved" for own in decide_claims(enforced, DEFAULT_SECONDS, progress))

    def under(shielded: Policy) -> Policy:
        pairs = zip(file.claims, read_claims(file, shielded).claims, strict=True)
        others = tuple(table for table, claim in pairs if not is_enforced(claim))
        rest = replace(file, claims=others)
        policy = learn(rest if shielded is start else replace(rest, assume=(), rules=()), shielded)
        record = policy.provenance
        is_proved = not record.get("interrupted") and record.get("claims_proved", True) and keeps(policy)
        return replace(policy, provenance={**record, "claims_proved": is_proved})

    problem = start and problem_of(read_claims(file, start))
    if start and problem and any(part.rule == problem.claim.name for part in start.shield):
        return under(start)
    policy = learn(file, start)
    claims = read_claims(file, policy).claims
    if policy.provenance["claims_proved"] or policy.provenance.get("interrupted"):
        return policy
    if not any(map(is_enforced, claims)) or (not all(map(is_enforced, claims)) and keeps(policy)):
        return policy
    if not may_repeat:
        notify("dpic shield may enforce the claims, and distill --resume then learns under that shield")
        return policy
    progress("finding the safe actions", 0.0)
    shielded, line = for_claims(policy, file, DEFAULT_SECONDS, may_be_safe=False)
    notify(f"no tree alone was proved, so the search goes on under a shield: {line}" if shielded else line)
    return under(shielded) if shielded else policy

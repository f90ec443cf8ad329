"""What a method of shield synthesis is given, and what it gives back."""

from __future__ import annotations

from dataclasses import dataclass, replace

from dpic.expressions import expression as ex
from dpic.policy.policy import Policy
from dpic.policy.shield import Clamp, Guard
from dpic.spec.claims import Claim, Claims
from dpic.spec.systems import System

MARK = "claim: "  # begins the name of each part of a shield that comes from claims
PREFIX = "shield_"  # of the features that hold a tree of allowed actions


@dataclass(frozen=True)
class Problem:
    """`claim` is to hold for ever. Of `policy`, only the inputs, actions and the rules' shield count."""

    policy: Policy
    system: System
    claim: Claim


@dataclass(frozen=True)
class Solution:
    """Parts to add to the policy's shield, and a line about them for the user."""

    summary: str
    guards: tuple[Guard, ...] = ()
    clamps: tuple[Clamp, ...] = ()


@dataclass(frozen=True)
class NoShield:
    """Why a method has no shield, in a line. It is `certain` if it was proved that no controller will do."""

    reason: str
    certain: bool = False


def is_enforced(claim: Claim) -> bool:
    """Whether a shield can enforce it. One that has no clock cannot tell when `from` or `within` has come."""
    return claim.always and not claim.first


def problem_of(claims: Claims) -> Problem | None:
    """The conjunction of each `always` that counts from step 0. Without one, only `fails` is avoided."""
    kept = list(filter(is_enforced, claims.claims))
    if not kept and (claims.system.fails == ex.FALSE or not claims.claims):
        return None
    conditions = tuple(claim.condition for claim in kept)
    name = " and ".join(claim.name for claim in kept) or "no episode fails"
    condition = conditions[0] if len(kept) == 1 else ex.AllOf(conditions)
    return Problem(claims.policy, claims.system, Claim(MARK + name, True, condition, None))


def trees_of(part: Guard | Clamp) -> list[ex.Feature]:
    """The trees of allowed actions that a part of a shield reads."""
    limits = [limit.value for limit in part.limits] if isinstance(part, Clamp) else []
    features = ex.features_in([part.when, *limits]) if part.rule.startswith(MARK) else []
    return [own for own in features if own.name.startswith(PREFIX)]


def synthesised(policy: Policy) -> list[str]:
    """The names of the parts of a shield that come from claims."""
    return list(dict.fromkeys(part.rule for part in policy.shield if part.rule.startswith(MARK)))


def with_rules_only(policy: Policy) -> Policy:
    """The policy without the parts of its shield that come from claims."""
    guards = tuple(part for part in policy.guards if not part.rule.startswith(MARK))
    clamps = tuple(part for part in policy.clamps if not part.rule.startswith(MARK))
    return replace(policy, guards=guards, clamps=clamps)

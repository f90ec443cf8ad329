"""What a method of shield synthesis is given, and what it gives back."""

from __future__ import annotations

from dataclasses import dataclass, replace

from dpic.expressions import expression as ex
from dpic.policy.policy import Policy
from dpic.policy.shield import Clamp, Guard
from dpic.spec.claims import Claim, Claims
from dpic.spec.systems import System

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
    return Problem(claims.policy, claims.system, Claim(name, True, condition, None))


def trees_of(part: Guard | Clamp) -> list[ex.Feature]:
    """The trees of allowed actions that a part of a shield reads."""
    limits = [limit.value for limit in part.limits] if isinstance(part, Clamp) else []
    return [own for own in ex.features_in([part.when, *limits]) if own.name.startswith(PREFIX)]


def synthesised(policy: Policy) -> list[str]:
    """The names of the parts of a shield that come from claims: they read such a tree, or name a set."""
    parts = (part for part in policy.shield if trees_of(part) or (isinstance(part, Clamp) and part.is_idle))
    return list(dict.fromkeys(part.rule for part in parts))


def without_trees(policy: Policy, name: str | None = None) -> Policy:
    """The policy without the parts of its shield that read such a tree, or that have this name."""
    guards = tuple(part for part in policy.guards if part.rule != name and not trees_of(part))
    clamps = tuple(part for part in policy.clamps if part.rule != name and not trees_of(part))
    return replace(policy, guards=guards, clamps=clamps)

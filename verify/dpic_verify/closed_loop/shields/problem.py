"""What a method of shield synthesis is given, and what it gives back."""

from __future__ import annotations

from dataclasses import dataclass

from dpic.expressions import expression as ex
from dpic.policy.policy import Policy
from dpic.policy.shield import Clamp, Guard
from dpic.spec.claims import Claim, Claims
from dpic.spec.systems import System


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


def problem_of(claims: Claims) -> Problem | None:
    """The conjunction of each `always` that counts from step 0. Without one, only `fails` is avoided."""
    kept = [claim for claim in claims.claims if claim.always and not claim.first]
    if not kept and (claims.system.fails == ex.FALSE or not claims.claims):
        return None
    conditions = tuple(claim.condition for claim in kept)
    name = " and ".join(claim.name for claim in kept) or "no episode fails"
    condition = conditions[0] if len(kept) == 1 else ex.AllOf(conditions)
    return Problem(claims.policy, claims.system, Claim(name, True, condition, None))

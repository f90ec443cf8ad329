"""The `[[claim]]` tables: what must hold of every episode."""

from __future__ import annotations

from dataclasses import dataclass

from dpic.base.errors import DpicError
from dpic.expressions import expression as ex
from dpic.policy.policy import Policy
from dpic.spec.equations import EquationParser
from dpic.spec.rules import RuleFile, Table, check_keys, place
from dpic.spec.systems import System, read_system

MAX_STEPS = 100_000
MAX_CLAIMS = 100


@dataclass(frozen=True)
class Claim:
    """The condition holds at all, or at one, of the steps from `first` to `within`. None is no limit.

    Either way, no episode reaches the system's `fails` from step 0 to `within`.
    """

    name: str
    always: bool
    condition: ex.Condition
    within: int | None
    line: int | None = None
    first: int = 0
    text: str = ""  # the condition as it was written

    def horizon(self, most: int) -> int:
        """The steps that the claim is about, or `most` if they are more."""
        return most if self.within is None else min(self.within, most)


@dataclass(frozen=True)
class Claims:
    """A file's claims, with the policy and the system that they are about."""

    policy: Policy
    system: System
    claims: tuple[Claim, ...]
    has_idle_assume: bool = False  # the file has `assume`, and no rule for it to limit


def read_claims(file: RuleFile, policy: Policy) -> Claims:
    """A file's system and claims, tied to a policy."""
    if file.system is None:
        raise DpicError(f"{file.path}: a [[claim]] needs a [system] that says how the state moves")
    if len(file.claims) > MAX_CLAIMS:
        raise DpicError(f"{file.path}: a file may have {MAX_CLAIMS} claims")
    with place(f"{file.path}, system"):
        system, parser = read_system(file, policy)
    claims: dict[str, Claim] = {}
    for number, table in enumerate(file.claims):
        line, name = file.lines.get(("claim", number)), table.get("name", f"claim {number + 1}")
        with place(file.path + (f":{line}" if line else "") + f", claim {name!r}"):
            claim = _claim(table, name, line, parser)
            if claims.setdefault(name, claim) is not claim:
                raise DpicError("two claims have this name")
    return Claims(policy, system, tuple(claims.values()), bool(file.assume and not file.rules))


def _claim(table: Table, name: str, line: int | None, parser: EquationParser) -> Claim:
    check_keys(table, ("name", "always", "eventually", "from", "within"))
    always, within = "always" in table, table.get("within")
    if not isinstance(name, str):
        raise DpicError("'name' must be text in quotes")
    if always == ("eventually" in table):
        raise DpicError("it needs either 'always' or 'eventually'")
    if within is None and not always:
        raise DpicError("'eventually' needs 'within', a number of steps")
    if within is not None and not (type(within) is int and 0 <= within <= MAX_STEPS):
        raise DpicError(f"'within' must be a whole number of steps from 0 to {MAX_STEPS}")
    first, last = table.get("from", 0), MAX_STEPS if within is None else within
    if not (type(first) is int and 0 <= first <= last):
        raise DpicError(f"'from' must be a whole number of steps from 0 to {last}")
    key = "always" if always else "eventually"
    with place(key):
        condition = parser.state_condition(table[key])
    return Claim(name, always, condition, within, line, first, " ".join(str(table[key]).split()))

"""What the verifier answers. The fields are the keys of `dpic verify --json`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from dpic.base.signature import ActionValue

Verdict = Literal["proved", "held", "violated", "vacuous", "unknown"]
"""A rule or a claim can be proved. A risk can only have held, in sampled episodes."""

PASSING = frozenset({"proved", "held"})


@dataclass(frozen=True, kw_only=True)
class Counterexample:
    """An input, in the policy's precision, and the action that `Policy.act` gives for it."""

    input: tuple[float, ...]
    action: ActionValue | tuple[ActionValue, ...]


@dataclass(frozen=True, kw_only=True)
class Result:
    """The verdict on a rule, a claim or a risk. `details` are for people, and `line` is its line in its file.

    `assume` has the conditions that limit it. Only a rule has any.
    """

    name: str
    verdict: Verdict
    counterexample: Counterexample | None = None
    details: tuple[str, ...] = ()
    line: int | None = None
    assume: tuple[str, ...] = ()
    policy_digest: str = ""
    rules_digest: str = ""


@dataclass(frozen=True, kw_only=True)
class Violation(Counterexample):
    """`path` has the tests that lead the input to `leaf`. An ensemble has no one path."""

    path: tuple[str, ...]
    leaf: int | None


@dataclass(frozen=True, kw_only=True)
class Frequency:
    """Of so many real states, how many meet `assume` and `when`, and how many of those break the rule."""

    states: int
    applies: int
    breaks: int


@dataclass(frozen=True, kw_only=True)
class RuleResult(Result):
    """`leaves` break the rule, or more, unless all are counted. NaN in `dead_sensors` can void `when`."""

    counterexample: Violation | None = None
    leaves: int | None = None
    all_leaves_counted: bool = False
    dead_sensors: tuple[str, ...] = ()
    data: Frequency | None = None

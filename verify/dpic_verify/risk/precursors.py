"""Which leaves and rules were in play just before failures, beside how often they are in other episodes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from dpic.expressions import arrays
from dpic.policy.policy import Policy
from dpic.policy.wording import Wording
from dpic.spec.rules import Rule
from dpic_verify.risk.steps import decisions_of
from dpic_verify.risk.traces import Trace

Kind = Literal["leaf", "applies", "overrules", "broken"]


@dataclass(frozen=True, kw_only=True)
class Precursor:
    """A leaf that is reached, a rule of the shield that applies or overrules the tree, or a broken rule.

    `before_failures` is the share of failing episodes that have it in their last steps before failing.
    `otherwise` is the share of the other episodes that have it in as many steps at the same time, if there
    are any.
    """

    kind: Kind
    name: str
    before_failures: float
    otherwise: float | None
    leaf: int | None = None


def precursors(
    policy: Policy, rules: Sequence[Rule], failing: Iterable[Trace], others: Iterable[Trace], steps: int
) -> tuple[Precursor, ...]:
    """Those that come before some failure, the one that sets failures most apart first.

    Each other episode is looked at up to the step of one of the failures, or its own end if that is sooner.
    What is merely usual early or late in an episode then does not stand out.
    """
    ends, before, otherwise = (
        list[int](),
        Counter[tuple[Kind, int | str]](),
        Counter[tuple[Kind, int | str]](),
    )
    for trace in failing:
        if trace.failed_at is not None:  # an environment that ignores its seed may not fail again
            ends.append(trace.failed_at + 1)
            before.update(_in_play(policy, rules, trace.inputs[: ends[-1]][-steps:]))
    count = 0
    for count, trace in enumerate(others if ends else (), 1):
        otherwise.update(_in_play(policy, rules, trace.inputs[: ends[count % len(ends)]][-steps:]))
    wording = Wording(policy)
    found = [
        Precursor(
            kind=kind,
            name=which if isinstance(which, str) else ", ".join(wording.leaf(0, which)),
            before_failures=times / len(ends),
            otherwise=otherwise[kind, which] / count if count else None,
            leaf=None if isinstance(which, str) else which,
        )
        for (kind, which), times in before.items()
    ]
    return tuple(sorted(found, key=lambda each: (each.otherwise or 0) - each.before_failures))


def _in_play(policy: Policy, rules: Sequence[Rule], rows: arrays.Rows) -> list[tuple[Kind, int | str]]:
    decided = decisions_of(policy, rows)
    found: list[tuple[Kind, int | str]] = []
    found += [("overrules", rule) for rule, steps in decided.overrules.items() if steps.any()]
    found += [("applies", rule) for rule, steps in decided.applies.items() if steps.any()]
    found += [
        ("broken", rule.name) for rule in rules if arrays.holds(rule.violation, rows, decided.final).any()
    ]
    found += [
        ("leaf", leaf) for leaf in ([] if decided.leaves is None else np.unique(decided.leaves).tolist())
    ]
    return found

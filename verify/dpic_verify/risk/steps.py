"""What the tree and its shield did at each step of an episode, and that as a table."""

import csv
import io
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpic.expressions import arrays
from dpic.policy import batch
from dpic.policy.bodies import Ensemble
from dpic.policy.policy import Policy
from dpic.policy.wording import decimal
from dpic_verify.risk.traces import Trace


@dataclass(frozen=True)
class Decisions:
    """A row for each step. `own` is the tree's decision, `final` the shield's. Only one tree has `leaves`.

    For each rule of the shield, `applies` tells where it forbids something, and `overrules` where that is the
    tree's own choice.
    """

    leaves: NDArray[np.int64] | None
    own: NDArray[Any]
    final: NDArray[Any]
    applies: dict[str, NDArray[np.bool_]]
    overrules: dict[str, NDArray[np.bool_]]


def decisions_of(policy: Policy, rows: arrays.Rows) -> Decisions:
    own, final = replace(policy, guards=(), clamps=()).decisions(rows), policy.decisions(rows)
    joint = np.ravel_multi_index(tuple(own.T), list(map(len, policy.heads))) if policy.guards else own
    forbidden = [np.isin(joint, guard.forbids) for guard in policy.guards]
    forbidden += [
        (own[:, each.output] < each.low) | (own[:, each.output] > each.high) for each in policy.clamps
    ]
    applies, overrules, changed = dict[str, Any](), dict[str, Any](), (own != final).any(axis=1)
    for part, forbids in zip(policy.shield, forbidden, strict=True):
        holds = arrays.holds(part.when, rows)
        applies[part.rule] = applies.get(part.rule, False) | holds
        overrules[part.rule] = overrules.get(part.rule, False) | (holds & forbids & changed)
    leaves = None if isinstance(policy.body, Ensemble) else batch.leaves(policy.body.tree, rows)
    return Decisions(leaves, own, final, applies, overrules)


def action_words(policy: Policy, decision: NDArray[Any]) -> list[str]:
    """The label of each head's choice, or each output's number."""
    if policy.heads:
        return [head.labels[index] for head, index in zip(policy.heads, decision.tolist(), strict=True)]
    return [decimal(value, "float32") for value in decision.tolist()]


def table(policy: Policy, trace: Trace, decided: Decisions) -> str:
    """CSV with a row for each step. Inputs have as many digits as give the policy the same numbers again."""
    others = list(dict.fromkeys(name for row in trace.others for name in row))
    actions = [f"{whose}_{name}" for whose in ("tree", "shield") for name in policy.action_names]
    header = ["step", *policy.inputs.names, "leaf", *actions, "overruled_by", "reward", "failed", *others]
    writer = csv.writer(text := io.StringIO(), lineterminator="\r\n")
    writer.writerow(map(_as_text, header))
    for step, reward in enumerate(trace.rewards.tolist()):
        cells = [
            "" if decided.leaves is None else decided.leaves[step],
            *action_words(policy, decided.own[step]),
            *action_words(policy, decided.final[step]),
            "; ".join(rule for rule, steps in decided.overrules.items() if steps[step]),
            "" if math.isnan(reward) else reward,
            int(trace.failed_at is not None and step >= trace.failed_at),
            *(trace.others[step].get(name, "") for name in others),
        ]
        writer.writerow([step, *trace.inputs[step], *map(_as_text, cells)])
    return text.getvalue().encode(errors="backslashreplace").decode()


def _as_text(cell: object) -> str:
    """A spreadsheet would run text that begins like a formula, unless a quote comes first."""
    text = str(cell)
    try:
        float(text)
    except ValueError:
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
    return text

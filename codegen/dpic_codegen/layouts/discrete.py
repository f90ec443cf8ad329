"""From a leaf or from scores to discrete actions, past the shield."""

from collections.abc import Callable, Sequence

import numpy as np

from dpic.base.errors import DpicError
from dpic.base.signature import Head
from dpic.policy.bodies import DiscreteTree, numbered
from dpic.policy.decision import preferences
from dpic_codegen import expressions, literals
from dpic_codegen.layouts.outcomes import Outcomes
from dpic_codegen.writer import Lines, Writer, scaled

MAX_RANKED = 1 << 24

Choice = tuple[int, ...]
"""An index for each head."""


def outcomes(w: Writer, body: DiscreteTree, told_apart: Sequence[int] | None) -> Outcomes:
    """What a discrete tree's leaves do. Those that act alike share a code, unless `told_apart` differs."""
    policy = w.policy
    if policy.guards:
        return _shielded_outcomes(w, told_apart)
    choices: list[Choice]
    if len(policy.heads) == 1 and told_apart is None:
        codes, choices = body.action[:, 0].tolist(), [(index,) for index in range(len(policy.heads[0]))]
    else:
        codes, choices = _coded(body.action.tolist(), told_apart)

    def direct(code: int, last: bool) -> Lines:
        values = [_literal(w, head, index) for head, index in zip(policy.heads, choices[code], strict=True)]
        return w.give(values, _note(policy.heads, choices[code], values), last)

    return Outcomes(codes, lambda: w.give(_looked_up(w, choices, "leaf")), direct)


def _coded(rows: list[list[int]], told_apart: Sequence[int] | None) -> tuple[list[int], list[Choice]]:
    codes, kinds = numbered(zip(map(tuple, rows), told_apart or [0] * len(rows), strict=True))
    return codes, [row for row, _ in kinds]


def _shielded_outcomes(w: Writer, told_apart: Sequence[int] | None) -> Outcomes:
    policy, count = w.policy, len(w.policy.joint_actions)
    if policy.n_leaves * count > MAX_RANKED:
        raise DpicError(f"a shielded tree's leaves times its joint actions may be at most {MAX_RANKED:,}")
    codes, orders = _coded(preferences(policy, slice(None)).tolist(), told_apart)

    def finish() -> Lines:
        note = f"For each leaf, its {count} actions from the first choice to the last."
        order = w.indices("preferred", [joint for row in orders for joint in row], note)
        attempt = [
            w.declare("index", "joint", w.index_at(order, scaled("leaf", count, "k"))),
            *w.when(_allowed(w, "joint"), w.give(_looked_up(w, policy.joint_actions, "joint"), last=False)),
        ]
        return [
            *_forbidding(w),
            *w.loop("k", count, attempt),
            w.declare("index", "own", w.index_at(order, scaled("leaf", count))),
            *w.give(_looked_up(w, policy.joint_actions, "own"), "nothing is allowed"),
        ]

    return Outcomes(codes, finish)


def from_scores(w: Writer, kind: str) -> Lines:
    """The rest of `act`, once `scores` of a kind are known."""
    heads, lines = w.policy.heads, []
    best = [f"best_{k}" for k in range(len(heads))] if heads[1:] else ["best"]
    for head, columns, name in zip(heads, w.policy.columns, best, strict=True):
        rival, leader = (w.at("scores", scaled(index, 1, columns.start)) for index in ("k", name))
        lines.append(w.declare("index", name, 0, "variable"))
        lines += w.loop("k", len(head), w.when(f"{rival} > {leader}", [w.assign(name, "k")]))
    if not w.policy.guards:
        return lines + w.give([_result(w, k, range(len(head)), best[k]) for k, head in enumerate(heads)])

    strides = np.cumprod([1, *(len(head) for head in heads[:0:-1])])[::-1].tolist()
    lines.append(w.declare("index", "joint", " + ".join(map(scaled, best, strides)), "variable"))
    merit = _joint_merit(w, kind)
    better = f"{w.at('forbidden', 'joint')} {w.syntax('or')} {merit('k')} > {merit('joint')}"
    attempt = w.when(f"{_allowed(w, 'k')} {w.syntax('and')} ({better})", [w.assign("joint", "k")])
    return [
        *lines,
        *_forbidding(w),
        *w.when(w.at("forbidden", "joint"), w.loop("k", len(w.policy.joint_actions), attempt)),
        *w.give(_looked_up(w, w.policy.joint_actions, "joint")),
    ]


def _joint_merit(w: Writer, kind: str) -> Callable[[str], str]:
    if len(w.policy.heads) == 1:
        return lambda joint: w.at("scores", joint)
    tables = [
        w.indices(f"column_{k}", [columns.start + choice[k] for choice in w.policy.joint_actions])
        for k, columns in enumerate(w.policy.columns)
    ]
    return lambda joint: " + ".join(
        w.syntax("as_double", kind, value=w.at("scores", w.index_at(table, joint))) for table in tables
    )


def _forbidding(w: Writer) -> Lines:
    lines = [w.array("flag", "forbidden", len(w.policy.joint_actions))]
    for guard in w.policy.guards:
        marks = [w.assign(w.at("forbidden", joint), w.syntax("true")) for joint in guard.forbids]
        lines += w.when(expressions.condition(w, guard.when), marks, note=guard.rule)
    return lines


def _allowed(w: Writer, joint: str) -> str:
    return w.syntax("not", test=w.at("forbidden", joint))


def _looked_up(w: Writer, choices: Sequence[Choice], code: str) -> list[str]:
    """What each head gives for `choices[code]`."""
    return [_result(w, head, column, code) for head, column in enumerate(zip(*choices, strict=True))]


def _result(w: Writer, head: int, indices: Sequence[int], code: str) -> str:
    values = [_literal(w, w.policy.heads[head], index) for index in indices]
    if values == list(map(str, range(len(values)))):
        return w.syntax("as_value", index=code)
    if all(value.isdigit() and int(value) < 256 for value in values):
        return w.syntax("as_value", index=w.index_at(w.table(f"actions_{head}", "u8", values), code))
    return w.at(w.table(f"actions_{head}", "value", values), code)


def _literal(w: Writer, head: Head, index: int) -> str:
    if w.syntax["typed"] and not head.is_integer:
        return str(index)
    return literals.action_value(w.syntax, head.values[index])


def _note(heads: Sequence[Head], choice: Choice, values: Sequence[str]) -> str:
    labels = [head.labels[index] for head, index in zip(heads, choice, strict=True)]
    return "" if labels == [value.strip('"') for value in values] else ", ".join(labels)

"""The report: one page that holds everything that it shows and runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jinja2
import numpy as np

from dpic.explanation.charts import Comparison, return_axis, size_axis
from dpic.explanation.features import abridged, definitions
from dpic.explanation.importance import feature_importance, overall_importance
from dpic.explanation.ranges import input_ranges, typical_state
from dpic.expressions.expression import Feature
from dpic.policy import drawing
from dpic.policy.bodies import DiscreteTree
from dpic.policy.policy import Policy
from dpic.policy.subtrees import shares_and_sizes
from dpic.policy.wording import Wording
from dpic.policy.writing import expression_data

_MOST_INPUTS_RANKED = 8
_MOST_COSTS_A_HEAD = 4
_HELD_OUT = {"agreement": ".1%", "action_error": ".3g", "cost": ".3g", "rows": ","}


@dataclass(frozen=True)
class Findings:
    """What was measured and proved. `verdicts` are the verifier's results."""

    returns: Comparison
    sizes: Comparison
    verdicts: Sequence[Any]


def page(policy: Policy, title: str, javascript: str, findings: Findings) -> str:
    """The report's HTML. `javascript` is the module that the compiler generates for the policy."""
    wording, importance = Wording(policy), overall_importance(policy)
    order = np.argsort(-importance, kind="stable").tolist()
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("dpic.explanation", "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("page.html").render(
        title=title,
        policy=policy,
        findings=findings,
        picture=drawing.svg(policy),
        held_out=_held_out(policy),
        ranking=_ranking([(policy.inputs.names[i], importance[i]) for i in order if importance[i]]),
        features=[
            (name, abridged(text), share)
            for (name, text), share in zip(
                definitions(policy).items(), feature_importance(policy), strict=True
            )
        ],
        shield=[(part.rule, wording.printer.condition(part.when)) for part in policy.shield],
        data=_script_data(policy, wording, order, javascript),
        return_axis=return_axis,
        size_axis=size_axis,
    )


def _ranking(shares: list[tuple[str, float]]) -> list[tuple[str, float]]:
    top, rest = shares[:_MOST_INPUTS_RANKED], shares[_MOST_INPUTS_RANKED:]
    return top + ([(f"{len(rest)} more", sum(share for _, share in rest))] if rest[1:] else rest)


def _held_out(policy: Policy) -> list[tuple[str, str]]:
    """What distilling from a log recorded. A file's provenance may hold anything."""
    record = policy.provenance.get("held_out")
    figures = record if isinstance(record, dict) else {}
    return [
        (key.replace("_", " "), format(figures[key], style))
        for key, style in _HELD_OUT.items()
        if isinstance(figures.get(key), int | float) and abs(figures[key]) < 1e300
    ]


def _script_data(policy: Policy, wording: Wording, order: list[int], javascript: str) -> dict[str, Any]:
    features = {feature: place for place, feature in enumerate(policy.features)}
    return {
        "code": javascript,
        "features": [expression_data(feature.part, features) for feature in features],
        "whole": [index for index, whole in enumerate(policy.inputs.whole) if whole],
        "names": policy.inputs.names,
        "order": order,
        "ranges": input_ranges(policy).tolist(),
        "start": typical_state(policy).tolist(),
        "float32": policy.inputs.precision == "float32",
        "actions": policy.action_names,
        "heads": [{"values": head.values, "labels": head.labels} for head in policy.heads],
        "colours": drawing.COLOURS,
        "trees": [_tree_data(policy, wording, member, features) for member in range(len(policy.trees))],
    }


def _tree_data(policy: Policy, wording: Wording, member: int, features: dict[Feature, int]) -> dict[str, Any]:
    """`shares` and `sizes` are by a node's number, so a leaf's counts from the end."""
    tree = policy.trees[member]
    shares, sizes = shares_and_sizes(tree)
    return {
        "root": tree.root,
        "splits": tree.splits,
        "sums": [expression_data(total, features) for total in tree.sums],
        "tests": [wording.test(tree, split) for split in range(tree.n_splits)],
        "leaves": [", ".join(wording.leaf(member, leaf)) for leaf in range(tree.n_leaves)],
        "costs": [_costs(policy, leaf) for leaf in range(tree.n_leaves)],
        "colours": drawing.leaf_colours(policy, member),
        "shares": [round(share, 5) for share in shares],
        "sizes": sizes,
    }


def _costs(policy: Policy, leaf: int) -> str:
    """Each head's best few actions, with their costs or scores."""
    body = policy.body
    if not isinstance(body, DiscreteTree):
        return ""
    if (table := body.score if body.cost is None else body.cost) is None:
        return ""
    heads = []
    for head, columns in zip(policy.heads, policy.columns, strict=True):
        best = np.argsort(-policy.leaf_merit[leaf, columns], kind="stable")[:_MOST_COSTS_A_HEAD]
        heads.append(
            ", ".join(f"{table[leaf, columns][index]:.3g} for {head.labels[index]}" for index in best)
        )
    return f"{'score' if body.cost is None else 'cost'} {' | '.join(heads)}"

"""`dpic info`: what a policy takes, gives and costs, and where it came from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dpic.base.signature import Head, Output, Whole
from dpic.explanation.features import definitions
from dpic.expressions.expression import Sum, is_linear
from dpic.workflows.sources import load
from dpic_codegen.layouts.cost import cost


@dataclass(frozen=True)
class Info:
    """A policy's inputs, actions, size and provenance."""

    digest: str
    inputs: tuple[str, ...]
    precision: str
    whole_inputs: Mapping[str, Whole]
    features: Mapping[str, str]  # each one's definition
    heads: tuple[Head, ...]
    outputs: tuple[Output, ...]
    trees: int
    leaves: int
    parameters: int
    splits: int
    linear_splits: int
    depth: int
    comparisons: int  # the most in one call
    table_bytes: int  # of the C that is optimised for size
    needs_doubles: bool
    shield_rules: tuple[str, ...]
    provenance: Mapping[str, Any]


def info(policy: object) -> Info:
    """Describe a policy, or anything that `load` reads."""
    found = load(policy)
    return Info(
        digest=found.digest,
        inputs=found.inputs.names,
        precision=found.inputs.precision,
        whole_inputs={
            n: kind for n, kind in zip(found.inputs.names, found.inputs.whole, strict=False) if kind
        },
        features=definitions(found),
        heads=found.heads,
        outputs=found.outputs,
        trees=len(found.trees),
        leaves=found.n_leaves,
        parameters=found.n_parameters,
        splits=sum(tree.n_splits for tree in found.trees),
        linear_splits=sum(
            _is_weighted(tree.sums[~k]) for tree in found.trees for k in tree.term[tree.term < 0]
        ),
        depth=max(tree.depth for tree in found.trees),
        **vars(cost(found)),
        shield_rules=tuple(dict.fromkeys(part.rule for part in found.shield)),
        provenance=found.provenance,
    )


def _is_weighted(term: Sum) -> bool:
    """False for a split on one feature, or on a condition."""
    return len(term.parts) > 1 or is_linear(term)

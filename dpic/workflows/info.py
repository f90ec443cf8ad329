"""`dpic info`: what a policy takes, gives and costs, and where it came from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dpic.base.signature import Head, Output
from dpic.workflows.sources import load
from dpic_codegen.layouts.cost import cost


@dataclass(frozen=True)
class Info:
    """A policy's inputs, actions, size and provenance."""

    digest: str
    inputs: tuple[str, ...]
    precision: str
    heads: tuple[Head, ...]
    outputs: tuple[Output, ...]
    trees: int
    leaves: int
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
        heads=found.heads,
        outputs=found.outputs,
        trees=len(found.trees),
        leaves=found.n_leaves,
        splits=sum(tree.n_splits for tree in found.trees),
        linear_splits=sum(int((tree.term < 0).sum()) for tree in found.trees),
        depth=max(tree.depth for tree in found.trees),
        **vars(cost(found)),
        shield_rules=tuple(dict.fromkeys(part.rule for part in found.shield)),
        provenance=found.provenance,
    )

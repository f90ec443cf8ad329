"""`dpic info`."""

import os
from collections.abc import Iterator, Sequence

import click

from dpic.base.floats import shortest
from dpic.cli.output import json_option, print_json, print_rows
from dpic.cli.policy_argument import policy_argument
from dpic.explanation.features import abridged
from dpic.workflows.info import Info, info

_MOST_LISTED = 12


@click.command()
@policy_argument("policy")
@json_option
def command(policy: os.PathLike[str], as_json: bool) -> None:
    """Show a policy's inputs, actions, size and origin."""
    result = info(policy)
    if as_json:
        print_json(result)
    else:
        print_rows(list(_rows(result)))


def _rows(result: Info) -> Iterator[tuple[str, object]]:
    yield "digest", result.digest
    yield "inputs", f"{len(result.inputs)} {result.precision}: {_listed(result.inputs)}"
    for title, is_category in (("categories", True), ("whole numbers", False)):
        kinds = result.whole_inputs.items()
        if spans := [f"{name} {k.low} to {k.high}" for name, k in kinds if k.is_category == is_category]:
            yield title, _listed(spans)
    for name, definition in result.features.items():
        yield "feature", f"{name} = {abridged(definition)}"
    for head in result.heads:
        pairs = zip(head.labels, map(str, head.values), strict=True)
        choices = [label if label == value else f"{label} = {value}" for label, value in pairs]
        yield head.name, _listed(choices)
    for output in result.outputs:
        yield output.name, f"{shortest(output.low, 'float32')} to {shortest(output.high, 'float32')}"
    if result.trees > 1:
        yield "trees", result.trees
    yield "leaves", result.leaves
    yield "parameters", result.parameters
    linear = f" ({result.linear_splits} linear)" if result.linear_splits else ""
    yield "splits", f"{result.splits}{linear}"
    yield "depth", result.depth
    yield "comparisons", f"at most {result.comparisons} a call"
    yield "table", f"{result.table_bytes:,} bytes of C with --optimize size"
    yield "doubles", "needed" if result.needs_doubles else "not needed"
    if result.shield_rules:
        yield "shield", _listed(result.shield_rules)
    for key, value in result.provenance.items():
        yield key.replace("_", " "), _brief(value)


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names if len(names) <= _MOST_LISTED else [*names[: _MOST_LISTED - 2], "...", names[-1]])


def _brief(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}={_brief(item)}" for key, item in value.items())
    if isinstance(value, list):
        return f"[{_listed([_brief(item) for item in value])}]"
    return f"{value:.6g}" if isinstance(value, float) else str(value)

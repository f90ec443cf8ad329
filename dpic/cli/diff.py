"""`dpic diff`."""

import os
from typing import Any

import click

from dpic.cli.output import json_option, print_json, print_rows
from dpic.cli.policy_argument import policy_argument
from dpic.cli.verify import timeout_option


@click.command()
@policy_argument("first", "second")
@click.option(
    "--assume", metavar="CONDITION", multiple=True, help="Compare only where this holds; may be repeated."
)
@click.option("--limit", metavar="N", default=5, help="The most differences to show.")
@timeout_option("the comparison")
@json_option
def command(first: os.PathLike[str], second: os.PathLike[str], as_json: bool, **options: Any) -> int:
    """Prove that two policies always act alike, or show where they differ."""
    from dpic.workflows.diff import diff, on_common_inputs
    from dpic.workflows.sources import load
    from dpic_verify.step.phrases import Phrases

    policies = load(first), load(second)
    comparison = diff(*policies, **options)
    if as_json:
        print_json(comparison)
        return comparison.status
    assuming = f", assuming {'; '.join(comparison.assume)}" if comparison.assume else ""
    click.echo(comparison.verdict + assuming + (f": {comparison.reason}" if comparison.reason else ""))
    if comparison.whole:
        click.echo(f"for whole numbers only: {comparison.whole}")
    phrasings = [Phrases(policy) for policy in on_common_inputs(*policies)]
    for each in comparison.differences:
        rows = [("where", each.where)] if each.where else []
        rows.append(("input", phrasings[0].input(each.input)))
        for path, phrases in zip((first, second), phrasings, strict=True):
            rows.append((str(path), phrases.action(each.input)))
        click.echo()
        print_rows(rows)
    return comparison.status

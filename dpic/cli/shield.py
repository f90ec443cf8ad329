"""`dpic shield`."""

import os
from typing import Any

import click

from dpic.cli.data_option import data_option
from dpic.cli.environment import (
    difference_rows,
    environment_options,
    fails_option,
    mean_with_interval,
    worker_options,
)
from dpic.cli.output import json_option, print_json, print_rows, progress_shown, say
from dpic.cli.policy_argument import policy_argument
from dpic.cli.verify import timeout_option


@click.command()
@policy_argument("policy")
@click.argument("rules")
@click.option("-o", "--output", metavar="FILE", required=True, help="The shielded policy: .pkl or .json.")
@data_option("Count the decisions that change on these real states.")
@environment_options(required=False)
@click.option(
    "--episodes", metavar="N", default=1000, help="With --env, the episodes to play before and after."
)
@click.option("--seed", metavar="S", default=0, help="The first of their seeds.")
@fails_option
@worker_options("1")
@timeout_option("the synthesis, and for each rule, claim and risk")
@json_option
def command(policy: os.PathLike[str], rules: str, output: str, as_json: bool, **options: Any) -> int:
    """Make a policy obey the rules and claims of RULES, changing few decisions."""
    from dpic.workflows.shield import shield

    with progress_shown() as progress:
        result = shield(policy, rules, output, notify=say, progress=progress, **options)
    if as_json:
        print_json({key: value for key, value in vars(result).items() if key != "policy"})
    else:
        if result.worse:
            click.echo(f"The shield makes this policy worse: {', and '.join(result.worse)}.")
            click.echo(f"Remedy: {result.remedy}.\n")
        click.echo(str(result.verification))
        rows = [("shield for the claims", result.synthesis)] if result.synthesis else []
        if result.changed is not None:
            rows.append(("decisions changed", f"{result.changed:.2%} of {result.states:,}"))
        if result.return_before is not None and result.return_after is not None:
            rows.append(("return before", mean_with_interval(result.return_before, result.interval_before)))
            rows.append(("return after", mean_with_interval(result.return_after, result.interval_after)))
        if result.fails is not None:
            rows.append(("failures before", f"{result.failures_before:,} of {result.episodes:,}"))
            rows.append(("failures after", f"{result.failures_after:,} of {result.episodes:,}"))
            rows.append(("an episode fails if", result.fails))
        if result.difference:
            rows += difference_rows(result.difference, "after less before")
        print_rows(rows)
    say(f"wrote {output}")
    return result.status

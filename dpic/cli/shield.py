"""`dpic shield`."""

import os
from typing import Any

import click

from dpic.cli.data_option import data_option
from dpic.cli.environment import environment_options, mean_with_interval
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
    "--episodes", metavar="N", default=100, help="With --env, the episodes to play before and after."
)
@click.option("--seed", metavar="S", default=0, help="The first of their seeds.")
@timeout_option("each rule and claim")
@json_option
def command(policy: os.PathLike[str], rules: str, output: str, as_json: bool, **options: Any) -> int:
    """Make a policy obey RULES, changing only the decisions that break them."""
    from dpic.workflows.shield import shield

    with progress_shown() as progress:
        result = shield(policy, rules, output, progress=progress, **options)
    if as_json:
        print_json({key: value for key, value in vars(result).items() if key != "policy"})
    else:
        click.echo(str(result.verification))
        rows = []
        if result.changed is not None:
            rows.append(("decisions changed", f"{result.changed:.2%} of {result.states:,}"))
        if result.return_before is not None and result.return_after is not None:
            rows.append(("return before", mean_with_interval(result.return_before, result.interval_before)))
            rows.append(("return after", mean_with_interval(result.return_after, result.interval_after)))
        print_rows(rows)
    say(f"wrote {output}")
    return result.verification.status

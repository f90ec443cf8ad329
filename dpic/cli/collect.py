"""`dpic collect`."""

from typing import Any

import click

from dpic.cli.environment import environment_options, step_count
from dpic.cli.output import json_option, print_json, print_rows, progress_shown, say
from dpic.cli.teacher_options import teacher_options


@click.command()
@click.argument("teacher")
@environment_options()
@click.option("-o", "--output", metavar="FILE", default="data.npz", help="Where the log goes.")
@click.option(
    "--steps",
    metavar="N",
    type=step_count,
    default="100k",
    help="Play whole episodes until they hold this many.",
)
@click.option("--seed", metavar="S", default=0, help="The same seed gives the same log.")
@teacher_options
@json_option
def command(teacher: str, as_json: bool, **options: Any) -> None:
    """Record the states that a teacher visits, and its advice on them."""
    from dpic.workflows.collect import collect

    with progress_shown() as progress:
        result = collect(teacher, **options, notify=say, progress=progress)
    if as_json:
        print_json(result)
        return
    episodes = f"{result.episodes:,} of {result.environment}, with a mean return of {result.mean_return:.5g}"
    print_rows([("wrote", result.output), ("rows", f"{result.rows:,}"), ("episodes", episodes)])

"""`dpic train`."""

from typing import Any

import click

from dpic.cli.environment import keyword_arguments, mean_with_interval
from dpic.cli.output import json_option, print_json, print_rows, progress_shown


@click.command()
@click.argument("env")
@click.option("--algo", type=click.Choice(["dqn", "ppo", "gbt"], case_sensitive=False), default="ppo")
@click.option(
    "-o", "--output", metavar="TEACHER", required=True, help=".zip or .safetensors; for gbt, .pkl or .json."
)
@click.option(
    "--steps", metavar="N", type=int, help="Environment steps.  [default: 500000 for ppo, 100000 for dqn]"
)
@click.option("--target-return", metavar="R", type=float, help="Stop once the teacher scores this.")
@click.option("--episodes", metavar="N", default=20, help="Episodes that score a checkpoint, and the result.")
@click.option("--settings", metavar="JSON", type=keyword_arguments, help="Hyperparameters of dqn or ppo.")
@click.option("--checkpoints", metavar="FOLDER", help="Keep all twenty checkpoints here.")
@click.option("--resume", metavar="ZIP", help="Start from this checkpoint's weights.")
@click.option("--seed", metavar="S", default=0)
@click.option("--env-kwargs", metavar="JSON", type=keyword_arguments, help="Keyword arguments for ENV.")
@click.option("--max-episode-steps", metavar="N", type=int, help="Cut episodes here, not at its own limit.")
@json_option
def command(as_json: bool, **arguments: Any) -> None:
    """Train a teacher on ENV, a Gymnasium id or module:function."""
    from dpic.workflows.train import train

    with progress_shown() as progress:
        result = train(**arguments, progress=progress)
    if as_json:
        print_json(result)
    else:
        mean = mean_with_interval(result.mean_return, result.interval)
        rows = {"teacher": result.output, "steps": result.steps, "return": mean, "episodes": result.episodes}
        print_rows(list(rows.items()))

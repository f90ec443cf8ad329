"""The options of every command that plays episodes."""

import ast
import json
from collections.abc import Callable
from typing import Any

import click

Command = Callable[..., Any]


def keyword_arguments(text: str) -> dict[str, Any]:
    for parse in (json.loads, ast.literal_eval):
        try:
            if isinstance(found := parse(text), dict) and all(isinstance(key, str) for key in found):
                return found
        except (ValueError, SyntaxError, TypeError, RecursionError):
            continue
    raise ValueError(f"""{text!r} is not a JSON object, such as '{{"gravity": -5.0}}'""")


def step_count(text: str) -> int:
    """The type of an option that counts steps."""
    number = str(text).lower().replace(",", "").replace("k", "e3").replace("m", "e6")
    try:
        return round(float(number))
    except (ValueError, OverflowError):
        raise ValueError(f"{text!r} is not a count such as 500000, 500k or 20M") from None


def _with(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for add in reversed(options):
            command = add(command)
        return command

    return decorate


def environment_options(*, required: bool = True) -> Callable[[Command], Command]:
    """Adds the parameters `env`, `env_kwargs`, `max_episode_steps` and `action_masks`."""
    return _with(
        click.option(
            "--env", metavar="ID", required=required, help="A Gymnasium id, module:function or FILE.toml."
        ),
        click.option(
            "--env-kwargs", metavar="JSON", type=keyword_arguments, help="Keyword arguments for it."
        ),
        click.option(
            "--max-episode-steps", metavar="N", type=int, help="Cut episodes here, not at its own limit."
        ),
        click.option(
            "--action-masks/--no-action-masks",
            default=None,
            help="Also take masks from info; or ignore all masks.",
        ),
    )


def worker_options(default: str) -> Callable[[Command], Command]:
    """Adds the parameters `workers` and `scheduler`."""
    return _with(
        click.option(
            "--workers", metavar="N", type=int, show_default=default, help="Processes that play episodes."
        ),
        click.option("--scheduler", metavar="ADDRESS", help="Play them on this Dask cluster."),
    )


def mean_with_interval(mean: float, interval: Any) -> str:
    return f"{mean:.5g}" + (f" (95% interval {interval[0]:.5g} to {interval[1]:.5g})" if interval else "")

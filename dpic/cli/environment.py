"""The options of every command that plays episodes."""

import ast
import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from dpic.workflows.evaluations import Difference, Evaluation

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


fails_option = click.option(
    "--fails",
    metavar="CONDITION",
    help="An episode fails if this holds after any step. It reads inputs, actions, reward, terminated, "
    "truncated and info.KEY.",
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


def failure_count(result: "Evaluation") -> str:
    from dpic.rollout.statistics import share

    if result.failure_probability is not None:
        return (
            f"probability {result.failure_probability:.10g}, exact by the environment's table P "
            f"({result.failures:,} of the {result.episodes:,} played)"
        )
    rates = (
        f"{share(result.failure_rate or 0)}; at most {share(result.failure_bound or 1)} with 95% confidence"
    )
    return f"{result.failures:,} of {result.episodes:,} ({rates})"


def difference_rows(difference: "Difference", which: str) -> list[tuple[str, str]]:
    rows = [(f"return {which}", mean_with_interval(difference.mean_return, difference.interval))]
    if difference.failure_rate is not None and difference.failure_interval:
        rate, low, high = (f"{100 * x:.3g}" for x in (difference.failure_rate, *difference.failure_interval))
        rows.append((f"failures {which}", f"{rate} in 100 episodes (95% interval {low} to {high})"))
    return rows

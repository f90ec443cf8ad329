"""The options that say how to read a log."""

import functools
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import click

from dpic.cli.policy_argument import comma_separated
from dpic.logs.options import ACTION_TYPES, LogOptions

_COLUMNS = {
    "input": "A log's inputs, in order. * stands for any text.",
    "q": "Its Q-values or logits.",
    "probability": "Its probabilities of actions.",
    "action": "Its actions.",
    "ignore": "Its columns that are no inputs.",
}


def log_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options, and pass them to the command as one parameter, `log_options`, which may be None."""

    @click.option(
        "--action-type",
        type=click.Choice(ACTION_TYPES, case_sensitive=False),
        help="What a log's actions are, if their values mislead.",
    )
    @functools.wraps(command)
    def with_options(**options: Any) -> Any:
        given = {field.name: value for field in fields(LogOptions) if (value := options.pop(field.name))}
        return command(log_options=LogOptions(**given) if given else None, **options)

    decorated: Callable[..., Any] = with_options
    for role, text in reversed(_COLUMNS.items()):
        add = click.option(f"--{role}-columns", metavar="A,B,...", callback=comma_separated, help=text)
        decorated = add(decorated)
    return decorated

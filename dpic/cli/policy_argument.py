"""The POLICY argument, with the options that say how to read another library's model."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from typing import Any

import click

from dpic.cli.output import say
from dpic.workflows.sources import PolicyFile

Command = Callable[..., Any]


def comma_separated(context: click.Context, parameter: click.Parameter, text: str | None) -> list[str] | None:
    """The callback of an option that lists names."""
    return None if text is None else [name.strip() for name in text.split(",")]


def _labels(context: click.Context, parameter: click.Parameter, text: str | None) -> list[Any] | None:
    """Numbers or booleans if every label is one, else text."""
    if text is None:
        return None
    with suppress(ValueError):
        return list(json.loads(f"[{text.replace('True', 'true').replace('False', 'false')}]"))
    return comma_separated(context, parameter, text)


_KEYS = ("regressor", "input_names", "action_names", "missing", "classes", "iterations")
_OPTIONS = (
    click.option(
        "--regressor",
        type=click.Choice(["q", "continuous"], case_sensitive=False),
        help="Whether an imported regressor gives a Q-value for each action, or continuous actions.",
    ),
    click.option("--input-names", metavar="A,B,...", callback=comma_separated, help="Name the inputs."),
    click.option("--action-names", metavar="A,B,...", callback=comma_separated, help="Name the actions."),
    click.option("--missing", type=float, metavar="VALUE", help="The missing= of an XGBoost file, or nan."),
    click.option("--classes", metavar="A,B,...", callback=_labels, help="The labels of a LightGBM file."),
    click.option(
        "--iterations",
        type=click.Choice(["best", "all"], case_sensitive=False),
        help="Whether an XGBoost Booster that stopped early ends at its best iteration.",
    ),
)


def policy_argument(*names: str) -> Callable[[Command], Command]:
    """Add an argument for each name. The command gets a path that `load` reads with the options."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_files(**given: Any) -> Any:
            options = {key: given.pop(key) for key in _KEYS}
            options["notify"] = cache(say)  # each notice once, however often the command loads the file
            return command(**given | {name: PolicyFile(given[name], options) for name in names})

        decorated: Command = with_files
        for add in reversed((*map(click.argument, names), *_OPTIONS)):
            decorated = add(decorated)
        return decorated

    return decorate

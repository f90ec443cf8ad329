"""The POLICY argument, with the options that say how to read another library's model."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from dpic.workflows.sources import PolicyFile

Command = Callable[..., Any]


def comma_separated(context: click.Context, parameter: click.Parameter, text: str | None) -> list[str] | None:
    """The callback of an option that lists names."""
    return None if text is None else [name.strip() for name in text.split(",")]


_OPTIONS = (
    click.option(
        "--regressor",
        type=click.Choice(["q", "continuous"], case_sensitive=False),
        help="Whether an imported regressor gives a Q-value for each action, or continuous actions.",
    ),
    click.option("--input-names", metavar="A,B,...", callback=comma_separated, help="Name the inputs."),
    click.option("--action-names", metavar="A,B,...", callback=comma_separated, help="Name the actions."),
)


def policy_argument(*names: str) -> Callable[[Command], Command]:
    """Add an argument for each name. The command gets a path that `load` reads with the options."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_files(**given: Any) -> Any:
            options = {key: given.pop(key) for key in ("regressor", "input_names", "action_names")}
            return command(**given | {name: PolicyFile(given[name], options) for name in names})

        decorated: Command = with_files
        for add in reversed((*map(click.argument, names), *_OPTIONS)):
            decorated = add(decorated)
        return decorated

    return decorate

"""The `--data` option, with the option that pairs a log's columns with a policy's inputs."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from dpic.cli.policy_argument import Command, comma_separated
from dpic.workflows.states import LogFile


def data_option(purpose: str) -> Callable[[Command], Command]:
    """Add both options. The command gets `data`: None, or a path that carries the columns."""

    def decorate(command: Command) -> Command:
        @click.option("--data", metavar="LOG", help=purpose)
        @click.option(
            "--input-columns",
            metavar="A,B,...",
            callback=comma_separated,
            help="The log's column for each of the policy's inputs, if their names differ.",
        )
        @wraps(command)
        def with_log(data: str | None, input_columns: list[str] | None, **given: Any) -> Any:
            if input_columns and data is None:
                raise click.UsageError("--input-columns names the columns of a log; give --data too")
            return command(data=None if data is None else LogFile(data, input_columns or ()), **given)

        return with_log

    return decorate

"""Results to standard output; progress and messages to standard error."""

import dataclasses
import json
import math
import os
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import click

from dpic.base.progress import Progress

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")

_LOG_SECONDS = 5.0


def print_json(result: object) -> None:
    """Print dataclasses, arrays and plain data as strict JSON, with NaN and the infinities as strings."""
    click.echo(json.dumps(_plain(result), indent=2, allow_nan=False))


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)  # "NaN", "Infinity" or "-Infinity", which Python and JavaScript both read
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def print_rows(rows: Sequence[Sequence[object]]) -> None:
    """Print rows with their columns aligned."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


def say(message: str) -> None:
    """Tell the person something that is not the result."""
    click.echo(message, err=True)


@contextmanager
def progress_shown() -> Iterator[Progress]:
    """A bar on a terminal; in a log, a line every few seconds."""
    if not sys.stderr.isatty():
        yield _log_lines()
        return
    from rich import progress as rich
    from rich.console import Console

    stage_column = rich.TextColumn("{task.description}", markup=False)
    columns = rich.BarColumn(), rich.TaskProgressColumn(), rich.TimeElapsedColumn(), stage_column
    with rich.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=1.0)
        yield lambda stage, done: bar.update(task, description=stage, completed=done)


def _log_lines() -> Progress:
    last = time.monotonic()

    def log(stage: str, done: float) -> None:
        nonlocal last
        if time.monotonic() - last >= _LOG_SECONDS:
            last = time.monotonic()
            say(f"{done:4.0%} {stage}")

    return log

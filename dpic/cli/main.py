"""The `dpic` command: finds the subcommand, and turns bad input into one line and exit status 2."""

import gc
import io
import os
import sys
import traceback
from contextlib import suppress
from importlib import import_module

import click

from dpic.base.errors import DpicError, suggestion
from dpic.rollout import stopping

# In the order of the work. Each is the `command` of the module of its name, imported only when asked for.
COMMANDS = [
    "demo",
    "train",
    "collect",
    "distill",
    "eval",
    "replay",
    "info",
    "compile",
    "check",
    "verify",
    "shield",
    "diff",
    "robustness",
    "explain",
    "report",
]

_WITHOUT_NETWORKS = {"info", "compile", "check", "verify", "shield", "diff", "robustness", "explain"}

BAD_INPUT = 2
CRASHED = 4
PIPE_CLOSED = 141  # as a shell reports SIGPIPE


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in COMMANDS:
            raise DpicError(f"there is no command {cmd_name!r}{suggestion(cmd_name, COMMANDS)}")
        command: click.Command = import_module(f"dpic.cli.{cmd_name}").command
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="dpic")
def group() -> None:
    """Distil a neural policy into a small tree, compile it, and prove it safe.

    Exit status: 0 done, proved or held, 1 violated, different or worse, 2 bad input, 3 unknown or vacuous,
    4 an unexpected error, 130 interrupted.
    """


def run(arguments: list[str]) -> int:
    """Run a command line and give its exit status. No failure gives 1, which means "violated"."""
    try:
        # Not `group.main`, which turns a closed pipe into status 1.
        with stopping.sigterm_raised(), group.make_context("dpic", arguments or ["--help"]) as context:
            return group.invoke(context) or 0
    except click.exceptions.Exit as done:
        return done.exit_code
    except BaseException as error:
        status, message = _failure(error)
    with suppress(OSError):  # standard error may be closed too
        click.echo(message, err=True, nl=bool(message))
    return status


def _failure(error: BaseException) -> tuple[int, str]:
    if isinstance(error, BrokenPipeError):
        return PIPE_CLOSED, ""
    if isinstance(error, KeyboardInterrupt):
        status = stopping.TERMINATED if isinstance(error, stopping.Terminated) else stopping.INTERRUPTED
        return status, f"dpic: {stopping.describe(error)}"
    if isinstance(error, click.ClickException):
        message = error.format_message()
    elif isinstance(error, DpicError | OSError):
        message = str(error)
    elif isinstance(error, MemoryError):
        message = "there is not enough memory for this input"
    else:
        trace = "".join(traceback.format_exception(error))
        return CRASHED, f"{trace}dpic: an unexpected error: {stopping.describe(error)}"
    return BAD_INPUT, f"dpic: {' '.join(message.split())}"


def main() -> None:
    if sys.argv[1:2] and sys.argv[1] in _WITHOUT_NETWORKS:
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its threads spin while NumPy is imported
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for characters that its encoding lacks
    if "_DPIC_COMPLETE" in os.environ:  # a shell asks for completions
        group.main(prog_name="dpic")
    stopping.start_watchdog()
    # The collector would otherwise scan the libraries again and again as they load, and once more at exit.
    gc.set_threshold(100_000)
    status = run(sys.argv[1:])
    if status == PIPE_CLOSED:
        sys.stdout = None  # or Python would try to flush it once more
    gc.freeze()
    sys.exit(status)

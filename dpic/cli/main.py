"""The `dpic` command: finds the subcommand, and turns bad input into one line and exit status 2."""

import gc
import os
import sys
from importlib import import_module

import click

from dpic.policy.errors import DpicError, suggestion

# In the order of the work. Each is the `command` of the module of its name, imported only when asked for.
COMMANDS = [
    "demo",
    "train",
    "collect",
    "distill",
    "eval",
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
INTERRUPTED = 130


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

    Exit status: 0 done or proved, 1 violated or different, 2 bad input, 3 unknown or vacuous.
    """


def run(arguments: list[str]) -> int:
    """Run a command line and give its exit status."""
    try:
        return group.main(arguments or ["--help"], prog_name="dpic", standalone_mode=False) or 0
    except click.Abort:
        return INTERRUPTED
    except (click.ClickException, DpicError) as error:
        message = error.format_message() if isinstance(error, click.ClickException) else str(error)
    except OSError as error:  # as when standard output is on a full disk; status 1 would mean "violated"
        message = str(error)
    except MemoryError:
        message = "there is not enough memory for this input"
    click.echo(f"dpic: {' '.join(message.split())}", err=True)
    return BAD_INPUT


def main() -> None:
    if sys.argv[1:2] and sys.argv[1] in _WITHOUT_NETWORKS:
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its threads spin while NumPy is imported
    # The collector would otherwise scan the libraries again and again as they load, and once more at exit.
    gc.set_threshold(100_000)
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)

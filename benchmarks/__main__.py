"""Run benchmarks and rewrite their sections of docs/benchmarks.md."""

import inspect
import os
import re
import shutil
from importlib import import_module
from pathlib import Path

import click

from benchmarks.harness import ROOT, RUNS
from dpic.base import storage

PAGE = ROOT / "docs" / "benchmarks.md"
NAMES = sorted(
    path.stem for path in Path(__file__).parent.glob("*.py") if "\ndef measure(" in path.read_text("utf-8")
)


def section(name: str) -> str:
    module = import_module(f"benchmarks.{name}")
    title, _, method = (inspect.getdoc(module) or name).partition("\n")
    parts = f"## {title.rstrip('.')}", method.strip(), module.measure().strip()
    return "\n\n".join((*parts, f"Rerun with `python -m benchmarks {name}`."))


def rewrite(name: str, text: str) -> None:
    marked = f"<!-- {name} -->\n{text}\n<!-- /{name} -->"
    page, found = re.subn(
        f"<!-- {name} -->.*<!-- /{name} -->", lambda _: marked, PAGE.read_text("utf-8"), flags=re.S
    )
    storage.write(PAGE, page if found else f"{page}\n{marked}\n")


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
@click.option("--fresh", is_flag=True, help="Forget all finished long runs instead of resuming.")
@click.option("--finished-only", is_flag=True, help="Start no long run; tabulate those that have finished.")
def main(names: tuple[str, ...], fresh: bool, finished_only: bool) -> None:
    if fresh:
        shutil.rmtree(RUNS, ignore_errors=True)
    if finished_only:
        os.environ["DPIC_FINISHED_RUNS_ONLY"] = "1"
    for name in names or NAMES:
        text = section(name)
        click.echo(text)
        rewrite(name, text)


if __name__ == "__main__":
    main()

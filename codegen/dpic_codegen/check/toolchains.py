"""Build generated code with its language's real tools, and run it on probes."""

import base64
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpic.base.errors import DpicError
from dpic.policy.policy import Policy
from dpic_codegen import literals
from dpic_codegen.check.probes import Probes, Rows
from dpic_codegen.rendering import render
from dpic_codegen.syntax import Syntax
from dpic_codegen.targets import source
from dpic_codegen.targets.header import Options
from dpic_codegen.targets.table import TARGETS, Toolchain
from dpic_codegen.writer import Writer


@dataclass(frozen=True)
class Job:
    """Code that claims to be a policy compiled with some options. Jobs that run together differ in name."""

    code: bytes
    policy: Policy
    options: Options
    probes: Probes


def run(target: str, jobs: Sequence[Job]) -> list[Rows]:
    """Each job's answers to its probes, with those of a batch entry point after them in each row."""
    tools = TARGETS[target].toolchain
    assert tools, "only code can run"
    contexts = [_context(job) for job in jobs]
    files = [tools.job.format(number=k, **context) for k, context in enumerate(contexts)]
    commands = [_words(command, tools, files) for command in tools.commands]
    with tempfile.TemporaryDirectory(prefix="dpic-check-") as name:
        folder = Path(name)
        for k, (job, file) in enumerate(zip(jobs, files, strict=True)):
            (folder / file).parent.mkdir(exist_ok=True)
            (folder / file).write_bytes(job.code)
            _changes(job, tools).tofile(folder / f"{k}.in")
        driver = render(target, "driver.j2", jobs=contexts, base64=_base64_in(folder))
        (folder / tools.driver).write_text(driver, encoding="utf-8")
        printed = [_call(command, folder) for command in commands][-1]
        # Godot 3 and 4 share no way to open a file, so there the answers are printed.
        for number, text in re.findall(r"^answers (\d+) (\S+)", printed, flags=re.M):
            (folder / f"{number}.out").write_bytes(base64.b64decode(text))
        return [_answers(folder / f"{k}.out", job, tools, printed) for k, job in enumerate(jobs)]


def wrong_rows(probes: Probes, answers: Rows) -> NDArray[np.int64]:
    """The rows in which what `run` gave differs from the policy's answers."""
    expected = np.hstack([probes.answers, probes.answers])[:, : answers.shape[1]]
    return np.flatnonzero((answers != expected).any(axis=1))


def _changes(job: Job, tools: Toolchain) -> NDArray[Any]:
    """The driver's input: 16 bytes for each change, an input's index and its new value."""
    is_single = tools.reads_float32 and job.policy.inputs.precision == "float32"
    value = [("value", "<f4"), ("unused", "<f4")] if is_single else [("value", "<f8")]
    changes = np.zeros(len(job.probes.changed), dtype=[("index", "<f8"), *value])
    changes["index"], changes["value"] = job.probes.changed, job.probes.values
    return changes


def _base64_in(folder: Path) -> Callable[[str], str]:
    return lambda name: base64.b64encode((folder / name).read_bytes()).decode()


def _words(command: str, tools: Toolchain, files: list[str]) -> list[str]:
    """A command of the table of targets, with its variables filled and its program found."""
    known = {"$JOBS": files, "$PYTHON": [sys.executable]}
    for name, default in tools.defaults.items():
        known[f"${name}"] = shlex.split(os.environ.get(name, default))
    first, *rest = command.split()
    program, *words = known.get(first) or [tools.defaults.get(first[1:], first)]
    names = program.split("|")
    found = program if program.startswith("./") else next(filter(None, map(shutil.which, names)), None)
    if not found:
        raise DpicError(f"running this code needs {' or '.join(names)} on the PATH; --exact needs no tools")
    return [found, *words, *(part for word in rest for part in known.get(word, [word]))]


def _call(command: list[str], folder: Path) -> str:
    program = str(folder / command[0]) if command[0].startswith("./") else command[0]
    try:
        done = subprocess.run(
            [program, *command[1:]],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )
    except OSError as error:
        raise DpicError(f"cannot run {command[0]}: {error.strerror}") from error
    if done.returncode:
        raise DpicError(
            f"{Path(command[0]).name} failed with status {done.returncode}: {_cause(done.stdout)}"
        )
    return done.stdout


def _cause(printed: str) -> str:
    lines = printed.strip().splitlines() or ["it printed nothing"]
    errors = [line for line in lines if re.search(r"[Ee]rror( \w+|\[\w+\])?:|undefined reference", line)]
    return (errors or lines)[0].strip()[:300]


def _context(job: Job) -> dict[str, object]:
    w = Writer(job.policy, Syntax(job.options.target), job.options.name)
    # Where code gives an action's own value, the driver turns any but an integer back into its index.
    values = [
        ""
        if head.is_integer or w.syntax["typed"]
        else ", ".join(literals.action_value(w.syntax, v) for v in head.values)
        for head in job.policy.heads
    ]
    return source.interface(w, job.options) | {"choices": values or [""] * len(job.policy.outputs)}


def _answers(path: Path, job: Job, tools: Toolchain, printed: str) -> Rows:
    rows, columns = job.probes.answers.shape
    columns += len(job.policy.action_names) * tools.runs_batches
    answers = np.fromfile(path, dtype="<f8") if path.exists() else np.empty(0)
    if answers.size != rows * columns:
        raise DpicError(f"the code did not give the policy's kind of answer to each input: {_cause(printed)}")
    return answers.reshape(rows, columns)

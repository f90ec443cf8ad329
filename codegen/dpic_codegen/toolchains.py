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

from dpic.policy.errors import DpicError
from dpic.policy.policy import Policy
from dpic_codegen import literals, targets
from dpic_codegen.header import Options
from dpic_codegen.probes import Probes, Rows
from dpic_codegen.rendering import render
from dpic_codegen.syntax import Syntax
from dpic_codegen.writer import Writer


@dataclass(frozen=True)
class Job:
    """Code that claims to be a policy compiled with some options. Jobs that run together differ in name."""

    code: bytes
    policy: Policy
    options: Options
    probes: Probes


def run(target: str, jobs: Sequence[Job]) -> list[Rows]:
    """Each job's answers to its probes. For C, the answers of the batch entry point follow in each row."""
    suffix = ".mjs" if target == "javascript" else targets.SUFFIXES[target][0]
    commands = _commands(target, [f"job{k}{suffix}" for k in range(len(jobs))])
    with tempfile.TemporaryDirectory(prefix="dpic-check-") as name:
        folder = Path(name)
        for k, job in enumerate(jobs):
            (folder / f"job{k}{suffix}").write_bytes(job.code)
            _changes(job).tofile(folder / f"{k}.in")
        driver = render(target, "driver.j2", jobs=[_context(job) for job in jobs], base64=_base64_in(folder))
        (folder / f"driver{suffix}").write_text(driver, encoding="utf-8")
        printed = [_call(command, folder) for command in commands][-1]
        # Godot 3 and 4 share no way to open a file, so there the answers are printed.
        for number, text in re.findall(r"^answers (\d+) (\S+)", printed, flags=re.M):
            (folder / f"{number}.out").write_bytes(base64.b64decode(text))
        return [_answers(folder / f"{k}.out", job, target, printed) for k, job in enumerate(jobs)]


def wrong_rows(probes: Probes, answers: Rows) -> NDArray[np.int64]:
    """The rows in which what `run` gave differs from the policy's answers."""
    expected = np.hstack([probes.answers, probes.answers])[:, : answers.shape[1]]
    return np.flatnonzero((answers != expected).any(axis=1))


def _changes(job: Job) -> NDArray[Any]:
    """Pairs of doubles. C gets a float32 as it is: a cast under the user's flags might flush it."""
    is_single = job.options.target == "c" and job.policy.inputs.precision == "float32"
    value = [("value", "<f4"), ("unused", "<f4")] if is_single else [("value", "<f8")]
    changes = np.zeros(len(job.probes.changed), dtype=[("index", "<f8"), *value])
    changes["index"], changes["value"] = job.probes.changed, job.probes.values
    return changes


def _base64_in(folder: Path) -> Callable[[str], str]:
    return lambda name: base64.b64encode((folder / name).read_bytes()).decode()


def _commands(target: str, files: list[str]) -> list[list[str]]:
    match target:
        case "c":
            compiler = shlex.split(os.environ.get("CC", "")) or [_program("cc", "gcc", "clang")]
            flags = shlex.split(os.environ.get("CFLAGS", "-O2"))
            return [[*compiler, *flags, "driver.c", "-o", "driver.exe"], ["./driver.exe"]]
        case "rust":
            return [[_program("rustc"), "--edition=2021", "driver.rs", "-o", "driver.exe"], ["./driver.exe"]]
        case "csharp":
            build = [_program("mcs"), "-optimize+", "-codepage:utf8", "-out:driver.exe", "driver.cs", *files]
            return [build, [_program("mono"), "driver.exe"]]
        case "javascript":
            return [[_program("node"), "driver.mjs"]]
        case "lua":
            return [[_program("lua5.4", "lua5.3", "lua"), "driver.lua"]]
        case "gdscript":
            godot = _program("godot3-server", "godot3", "godot", "godot4")
            return [[godot, "--headless", "--no-window", "--path", ".", "-s", "driver.gd"]]
    return [[sys.executable, "-I", "-S", "driver.py"]]


def _program(*names: str) -> str:
    if found := next(filter(None, map(shutil.which, names)), None):
        return found
    raise DpicError(f"running this code needs {' or '.join(names)} on the PATH; --exact needs no tools")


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
    return targets.interface(w, job.options) | {"choices": values or [""] * len(job.policy.outputs)}


def _answers(path: Path, job: Job, target: str, printed: str) -> Rows:
    rows, columns = job.probes.answers.shape
    columns += len(job.policy.action_names) * (target == "c")
    answers = np.fromfile(path, dtype="<f8") if path.exists() else np.empty(0)
    if answers.size != rows * columns:
        raise DpicError(f"the code did not give the policy's kind of answer to each input: {_cause(printed)}")
    return answers.reshape(rows, columns)

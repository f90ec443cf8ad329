"""`dpic check`: whether a file of generated code is a policy."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

from dpic.base import storage
from dpic.base.errors import DpicError
from dpic.base.progress import Progress, quiet
from dpic.expressions.expression import Condition
from dpic.policy.bodies import Ensemble
from dpic.policy.boxes import Box
from dpic.policy.policy import Policy
from dpic.workflows.sources import load
from dpic_codegen.check import toolchains
from dpic_codegen.check.probes import Probes, Rows, Solver, probes
from dpic_codegen.check.self_test import self_test as self_test_text
from dpic_codegen.syntax import Syntax
from dpic_codegen.targets import source
from dpic_codegen.targets.header import Options, read_header
from dpic_codegen.targets.table import TARGETS, header_beside, target_of

_RANDOM_ROWS = 2000
_RANDOM_ROWS_ON_A_BOARD = 16
_SECONDS_A_LEAF, _SECONDS_FOR_ALL_LEAVES = 2.0, 60.0


@dataclass(frozen=True)
class Disagreement:
    """An input, and each head's or output's answer to it. Scores follow where the code has them."""

    input: list[float]
    policy: list[Any]
    code: list[Any]


@dataclass(frozen=True)
class CheckResult:
    """`summary` says it all in a line. The counts are of a run, and so are zero for an exact check."""

    agrees: bool
    summary: str
    inputs: int = 0
    disagreements: int = 0
    leaves: int = 0
    leaves_reached: int = 0
    first_disagreement: Disagreement | None = None


def check(
    policy: object,
    file: storage.PathLike,
    *,
    exact: bool = False,
    template: storage.PathLike | None = None,
    progress: Progress = quiet,
) -> CheckResult:
    """Build and run a file against a policy, or with `exact` compile the policy again and compare bytes.

    `template` is the folder of templates that the file was compiled with, if any.
    """
    loaded, path = load(policy), Path(file)
    code = storage.read_bytes(path)
    options, digest = _options(path, code)
    note = "; it was generated from another policy" if digest not in (None, loaded.digest) else ""
    if exact:
        difference = _difference(loaded, options, path, code, None if template is None else Path(template))
        same = f"{path} is exactly what the policy compiles to"
        return CheckResult(not difference, f"{difference}{note}" if difference else same)
    if not TARGETS[options.target].toolchain:
        raise DpicError(f"{path} is not code that can run; use --exact, or dpic diff for rule text")

    progress("choosing inputs", 0.0)
    has_scores = options.scores or isinstance(loaded.body, Ensemble)
    wide = not Syntax(options.target)["typed"]
    chosen = probes(loaded, wide=wide, scores=has_scores, n_random=_RANDOM_ROWS, solve=_solver(loaded))
    progress(f"building and running {path.name}", 0.5)
    try:
        (answers,) = toolchains.run(options.target, [toolchains.Job(code, loaded, options, chosen)])
    except DpicError as error:
        raise DpicError(
            f"cannot check {path}: {error}{note}".replace(f"job0{path.suffix}", path.name)
        ) from error
    return _compared(loaded, path, chosen, answers, note)


def self_test(policy: object, file: storage.PathLike, *, output: storage.PathLike | None = None) -> str:
    """A C file that tests the C in `file` against the policy, on whatever machine they are built for."""
    if output is not None:
        storage.check_output(output, policy, file)
    loaded, (options, _) = load(policy), _options(Path(file), storage.read_bytes(file))
    if options.target != "c":
        raise DpicError(f"a self-test is for C, but {file} is {options.target}")
    few = _RANDOM_ROWS_ON_A_BOARD
    chosen = probes(loaded, wide=False, scores=False, n_random=few, crossed=False, solve=_solver(loaded))
    text = self_test_text(loaded, options, chosen)
    if output is not None:
        storage.write(output, text)
    return text


def _options(path: Path, code: bytes) -> tuple[Options, str | None]:
    """How a file was compiled and from which policy, as far as its opening comment or its name says."""
    if path.suffix == ".h" and (code_path := path.with_suffix(".c")).exists():
        raise DpicError(f"{path} only declares the controller; check {code_path} in its place")
    options, digest = read_header(code.decode(errors="replace"))
    target = options.target if options else target_of(path)
    if target is None or target not in TARGETS:
        raise DpicError(f"{path} is not code that dpic compile wrote; the policy comes first, then the code")
    return options or Options(target), digest


def _difference(policy: Policy, options: Options, path: Path, code: bytes, own: Path | None) -> str | None:
    text, header = source.generate(policy, options, own)
    files = [(path, code, text)]
    if header and (beside := header_beside(path, options.target)) and beside.exists():
        files.append((beside, beside.read_bytes(), header))
    for name, found, expected in files:
        if found.replace(b"\r\n", b"\n") == expected.encode() != found:
            return f"{name} differs only in its line ends; mark it -text in .gitattributes"
        for number, lines in enumerate(zip_longest(found.split(b"\n"), expected.encode().split(b"\n")), 1):
            if lines[0] != lines[1]:
                return f"{name} differs from what the policy compiles to, first at line {number}"
    return None


def _solver(policy: Policy) -> Solver:
    """The verifier's search, for the leaves behind sums that sampling misses."""
    deadline = time.monotonic() + _SECONDS_FOR_ALL_LEAVES

    def solve(box: Box, conditions: Sequence[Condition]) -> Sequence[float] | None:
        from dpic_verify import subject
        from dpic_verify.logic import formulas
        from dpic_verify.step import solver

        clock = subject.Clock(min(_SECONDS_A_LEAF, max(0.0, deadline - time.monotonic())))
        formula = formulas.every(formulas.lowered(when, policy.inputs.precision) for when in conditions)
        try:
            return solver.Solver(subject.Subject(policy), clock).find(formula, box, thorough=False)
        except subject.Undecided:
            return None

    return solve


def _compared(policy: Policy, path: Path, chosen: Probes, answers: Rows, note: str) -> CheckResult:
    count, columns = chosen.answers.shape
    wrong = toolchains.wrong_rows(chosen, answers)
    reach = f"{count:,} inputs, which reach {chosen.leaves_reached:,} of {policy.n_leaves:,} leaves"
    if not len(wrong):
        summary, first = f"{path} agrees with the policy on {reach}{note}", None
    else:
        summary = f"{path} disagrees with the policy on {len(wrong):,} of {reach}{note}"
        row = wrong[0]
        given = answers[row, :columns].copy()
        if (given == chosen.answers[row]).all():  # then it was C's batch entry point
            given[: len(policy.action_names)] = answers[row, columns:]
        first = Disagreement(
            chosen.row(row), _readable(policy, chosen.answers[row]), _readable(policy, given)
        )
    return CheckResult(
        not len(wrong), summary, count, len(wrong), policy.n_leaves, chosen.leaves_reached, first
    )


def _readable(policy: Policy, answer: Rows) -> list[Any]:
    values: list[Any] = answer.tolist()
    for column, head in enumerate(policy.heads):
        if math.isfinite(number := values[column]) and number.is_integer():
            known = not head.is_integer and 0 <= number < len(head)
            values[column] = head.values[int(number)] if known else int(number)
    return values

"""Mutation tests: plain `dpic check` must notice any edit to a shield in generated C."""

import re
from dataclasses import replace

import numpy as np
import pytest

from dpic.base import floats
from dpic.policy.text.reader import read
from dpic_codegen.check import toolchains
from tests.codegen.running import job, need_toolchain

INPUTS = "inputs: a, b, c, d\n"
# Only one thin leaf goes, so the guards that forbid it show nowhere else.
GUARDED = """action: stay, go, turn
if a <= -7.5: turn
elif d <= 40: stay
elif d <= 40.01: go
else: stay
"""
CLAMPED = """output push: from -9 to 9
if d <= 40: push = 0
elif d <= 40.01: push = 8
elif d <= 40.02: push = -8
else: push = 0.25
"""
CONDITIONS = [
    "a > 1.5 and b <= -2.25 and c < 300",
    "a + 0.5 * b <= 3",
    "abs(a + b - 5) < 0.125 and c >= 2",
    "min(a, b) > 12 or max(b, c) < -70",
    "b == 3 and not (c <= 0.75)",
    "(a + b) / 4 > 2 * c",
]
OTHER_OPERATORS = {"<": ["<=", ">"], "<=": ["<", ">"], ">": [">=", "<"], ">=": [">", "<"], "==": ["<=", ">="]}


def shielded(condition, clamped, precision="float32"):
    body, demand = (CLAMPED, "keep push from -1 to 2") if clamped else (GUARDED, "forbid go")
    return read(
        f"precision: {precision}\n{INPUTS}{body}rule 'r':\n    when {condition}\n    {demand}\n", "text"
    )


def edits(line, precision):
    """The line with one comparison changed, or one constant moved to a neighbour or by a thousandth."""
    for found in re.finditer(r"(?<= )(<=?|>=?|==)(?= )|-?\d+\.\d+(e[-+]?\d+)?", line.split("//")[0]):
        if found[1]:
            texts = OTHER_OPERATORS[found[1]]
        else:
            value = floats.nearest(float(found[0]), precision)
            steps = [step(value, precision) for step in (floats.above, floats.below)]
            texts = [repr(float(moved)) for moved in (*steps, value * 1.001, value * 0.999) if value]
        yield from (line[: found.start()] + text + line[found.end() :] for text in texts)


def survivors(policy):
    """The edited lines of a shield that the probes do not notice, and how many edits there were."""
    need_toolchain("c")
    original = job(policy, "c", n_random=2000)
    lines = original.code.decode().split("\n")
    changes = [
        (k, edited)
        for k, line in enumerate(lines)
        if re.search(r"// r\w*$|^ {12}(low|high)_\d = ", line)
        for edited in edits(line, policy.inputs.precision)
    ]
    jobs = []
    for number, (k, edited) in enumerate(changes):
        code = "\n".join([*lines[:k], edited, *lines[k + 1 :]])
        code = code.replace("p0_", f"p{number}_").replace("P0_", f"P{number}_")
        jobs.append(
            replace(original, code=code.encode(), options=replace(original.options, name=f"p{number}"))
        )
    answers = toolchains.run("c", jobs)
    missed = [not np.size(toolchains.wrong_rows(original.probes, rows)) for rows in answers]
    return [edited.strip() for (_, edited), is_missed in zip(changes, missed, strict=True) if is_missed], len(
        jobs
    )


@pytest.mark.parametrize("condition", CONDITIONS)
@pytest.mark.parametrize("clamped", [False, True])
def test_every_edit_to_a_shield_is_noticed(monkeypatch, condition, clamped):
    monkeypatch.setenv("CFLAGS", "-O0")
    missed, count = survivors(shielded(condition, clamped))
    assert missed == [] and count >= 10

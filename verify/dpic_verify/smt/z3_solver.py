"""The one module that imports Z3."""

from __future__ import annotations

import math
import pickle
import struct
import subprocess
import sys
from fractions import Fraction
from typing import Any

import z3

from dpic_verify.smt.script import Model, Script
from dpic_verify.subject import Clock, Undecided

_MOST_MILLISECONDS = 2**31
_MOST_CHARACTERS_IN_PROCESS = 1_000_000  # Z3 reads these in about 0.2 s, and cannot be stopped while it reads


def solve(script: Script[Any], clock: Clock) -> Model | None:
    """The constants' values in a model of a script, or None if it has none."""
    text = script.text()
    return (_solve if len(text) <= _MOST_CHARACTERS_IN_PROCESS else _solve_apart)(text, script.logic, clock)


def _solve_apart(text: str, logic: str, clock: Clock) -> Model | None:
    """In a process of its own, which is ended when the time is up."""
    seconds = min(clock.left(), _MOST_MILLISECONDS / 1000 - 1)
    command = [sys.executable, "-P", "-m", __name__, logic, repr(seconds)]
    try:
        done = subprocess.run(command, input=text.encode(), capture_output=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        raise clock.expiry() from None
    if done.returncode:
        last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise Undecided(last_line or f"Z3 ended with status {done.returncode}")
    model: Model | None = pickle.loads(done.stdout)
    return model


def _solve(text: str, logic: str, clock: Clock) -> Model | None:
    solver = z3.SolverFor(logic) if logic == "QF_FP" else z3.SimpleSolver()
    solver.from_string(text)
    solver.set(timeout=math.ceil(min(1000 * clock.left() + 1, _MOST_MILLISECONDS)))
    answer = solver.check()
    if answer == z3.unsat:
        return None
    if answer == z3.sat:
        model = solver.model()
        return {name: _plain(model[each]) for each in model if (name := each.name()).startswith(("x", "nan"))}
    clock.left()
    if "interrupted" in solver.reason_unknown():  # Z3 takes Ctrl-C for itself
        raise KeyboardInterrupt
    raise Undecided(f"Z3 gave up: {solver.reason_unknown()}")


def _plain(value: Any) -> bool | float | Fraction:
    if isinstance(value, z3.BoolRef):
        return bool(z3.is_true(value))
    if isinstance(value, z3.AlgebraicNumRef):
        value = value.approx(60)
    if not isinstance(value, z3.FPRef):
        return Fraction(value.as_fraction())
    if value.isNaN():
        return math.nan
    bits = z3.simplify(z3.fpToIEEEBV(value))
    return float(
        struct.unpack(">f" if bits.size() == 32 else ">d", bits.as_long().to_bytes(bits.size() // 8))[0]
    )


if __name__ == "__main__":
    try:
        pickle.dump(_solve(sys.stdin.read(), sys.argv[1], Clock(float(sys.argv[2]))), sys.stdout.buffer)
    except Undecided as error:
        sys.exit(str(error))

"""The one module that imports Z3."""

from __future__ import annotations

import math
import struct
from fractions import Fraction
from typing import Any

import z3

from dpic_verify.smt.script import Model, Script
from dpic_verify.subject import Clock, Undecided

_MOST_MILLISECONDS = 2**31


def solve(script: Script[Any], clock: Clock) -> Model | None:
    """The constants' values in a model of a script, or None if it has none."""
    solver = z3.SolverFor(script.logic) if script.logic == "QF_FP" else z3.SimpleSolver()
    solver.from_string(script.text())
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
    if not isinstance(value, z3.FPRef):
        return Fraction(value.as_fraction())
    if value.isNaN():
        return math.nan
    bits = z3.simplify(z3.fpToIEEEBV(value))
    return float(
        struct.unpack(">f" if bits.size() == 32 else ">d", bits.as_long().to_bytes(bits.size() // 8))[0]
    )

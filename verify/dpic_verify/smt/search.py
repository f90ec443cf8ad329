"""Asking Z3: first over the reals with rounding errors, then, for what that leaves open, over floats."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from dpic.policy.boxes import Box
from dpic_verify.smt.encoder import Encoder, Goal
from dpic_verify.smt.floats import Floats
from dpic_verify.smt.margins import Margins
from dpic_verify.smt.reals import Reals
from dpic_verify.smt.script import Script
from dpic_verify.smt.z3_solver import solve
from dpic_verify.subject import Clock, Point, Subject, Undecided

_SIZES = 2.0**10, 2.0**100  # small numbers first, for people to read


def search(
    subject: Subject, goal: Goal, box: Box, clock: Clock, check: Callable[[Point], bool], thorough: bool
) -> Point | None:
    """A point of the box that meets the goal and passes `check`, or None if the goal cannot be met."""

    def solved(script: Script[Any]) -> Point | None:
        Encoder(subject, script).require(goal)
        model = solve(script, clock)
        return None if model is None else [script.value_in(model, index) for index in range(subject.n_inputs)]

    reals = Reals(subject.precision, box)
    if (corner := solved(reals)) is None:
        return None
    for size in _SIZES if reals.computed_with else ():
        with suppress(Undecided):
            if (point := solved(Margins(subject.precision, box, size))) and check(point):
                return point
    if check(corner):
        return corner
    if not thorough:
        raise Undecided("it turns on rounding")
    try:
        point = solved(Floats(subject.precision, box))
    except Undecided as error:
        raise Undecided(
            f"it turns on rounding, and {error}; a margin, or bounds in `assume`, may help"
        ) from None
    if point and not check(point):
        raise Undecided(f"the input {point} does not replay, which is a fault in dpic")
    return point

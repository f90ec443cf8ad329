"""Asking Z3: first over the reals with rounding errors, then, for what that leaves open, over floats."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from dpic.policy.boxes import Box
from dpic_verify.logic.points import point_in
from dpic_verify.smt.coarse import Coarse
from dpic_verify.smt.encoder import Encoder, Goal
from dpic_verify.smt.floats import Floats
from dpic_verify.smt.margins import Margins
from dpic_verify.smt.reals import Reals
from dpic_verify.smt.script import Script
from dpic_verify.smt.z3_solver import solve
from dpic_verify.subject import Clock, Point, Subject, Undecided

_SIZES = 2.0**10, 2.0**100  # small numbers first, for people to read


def search(
    subject: Subject, goal: Goal, within: Box, clock: Clock, replays: Callable[[Point], bool], thorough: bool
) -> Point | None:
    """A point of the box that meets the goal and `replays`, or None if the goal cannot be met."""
    if (box := subject.allowed(within)) is None:
        return None

    def check(point: Point) -> bool:
        return subject.allows(point) and replays(point)

    def solved(script: Script[Any]) -> Point | None:
        (encoder := Encoder(subject, script, clock)).require(goal)
        if (model := solve(script, clock)) is None:
            return None
        plain = enumerate(point_in(box, subject))
        return [script.value_in(model, index) if index in encoder.read else value for index, value in plain]

    coarse = Coarse(subject.precision, box)
    if (corner := solved(coarse)) is None:
        return None
    is_loose = bool(coarse.sums)
    if is_loose and coarse.is_nonlinear:  # then a search with margins may never end, so the proof goes first
        if (corner := solved(Reals(subject.precision, box))) is None:
            return None
        is_loose = False
    for size in _SIZES if coarse.computed_with else ():
        with suppress(Undecided):
            if (point := solved(Margins(subject.precision, box, size))) and check(point):
                return point
    if is_loose and not check(corner) and (corner := solved(Reals(subject.precision, box))) is None:
        return None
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

"""Asking Z3: first over the reals with rounding errors, then, for what that leaves open, over floats."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

from dpic.policy.boxes import Box
from dpic.policy.spans import finite
from dpic_verify.smt.encoder import Encoder, Goal
from dpic_verify.smt.floats import Floats
from dpic_verify.smt.reals import Reals
from dpic_verify.smt.script import Model, Script
from dpic_verify.smt.z3_solver import solve
from dpic_verify.subject import Clock, Point, Subject, Undecided

Theory = TypeVar("Theory", Reals, Floats)

_PLAIN_SIZE = 1024.0


def encoded(theory: type[Theory], subject: Subject, goal: Goal, box: Box) -> Theory:
    script = theory(subject.precision, box)
    Encoder(subject, script).require(goal)
    return script


def search(
    subject: Subject, goal: Goal, box: Box, clock: Clock, check: Callable[[Point], bool], thorough: bool
) -> Point | None:
    """A point of the box that meets the goal and passes `check`, or None if the goal cannot be met."""
    reals = encoded(Reals, subject, goal, box)
    model = solve(reals.text(), reals.logic, clock)
    if model is None:
        return None
    for each in (*_robust_models(reals, clock), model):
        if check(point := _point(reals, each, subject)):
            return point
    if not thorough:
        raise Undecided("it turns on rounding")
    floats = encoded(Floats, subject, goal, box)
    try:
        model = solve(floats.text(), floats.logic, clock)
    except Undecided as error:
        raise Undecided(
            f"it turns on rounding, and {error}; a margin, or bounds in `assume`, may help"
        ) from None
    if model is None:
        return None
    if check(point := _point(floats, model, subject)):
        return point
    raise Undecided("Z3's answer does not replay")


def _robust_models(reals: Reals, clock: Clock) -> Iterator[Model]:
    """Z3 likes the very edge of a region, which rounding may leave; so ask for a point well inside."""
    for size in (_PLAIN_SIZE, finite(reals.precision).high) if reals.computed_with else ():
        with suppress(Undecided):
            if (model := solve(reals.text() + reals.robustly(size), reals.logic, clock)) is not None:
                yield model
                return


def _point(script: Script[Any], model: Model, subject: Subject) -> Point:
    return [script.value_in(model, index) for index in range(subject.n_inputs)]

"""Stages of polyhedra that share their directions, with Farkas multipliers in place of linear programs."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from dpic.base.deadline import check_time
from dpic.base.errors import DpicError
from dpic.policy.policy import Policy
from dpic.spec.claims import Claim
from dpic.spec.systems import System
from dpic_verify.closed_loop.certificate.arithmetic import HUGE, ROUNDING, TINY, Floats, Form, linear
from dpic_verify.closed_loop.certificate.cases import Integers
from dpic_verify.closed_loop.certificate.container import Proof
from dpic_verify.closed_loop.certificate.stages import START, Image, Stages, numbers, whole

_MOST_DIRECTIONS = 2048


class Problem(NamedTuple):
    """One case of a step from one set. Each row is a constant, and then a slope for each scaled variable.

    No row of `constraints` is above 0 in the case. Each of `objectives` is at least the next state's extent
    in one direction, as is each of `known`. The last objective is 0, so a bound below that shows the case to
    be empty.
    """

    constraints: Floats
    objectives: Floats
    known: Floats

    def bounds(self, multipliers: Floats) -> Floats:
        """A bound on each objective, from a weight for each constraint that is not negative."""
        rest = self.objectives - multipliers @ self.constraints
        scale = np.abs(self.objectives).sum(axis=1) + multipliers @ np.abs(self.constraints).sum(axis=1)
        slack = 2.0**-51 * (sum(self.constraints.shape) + 4) * scale + TINY
        bounds: Floats = np.minimum(
            np.fmin(rest[:, 0] + np.abs(rest[:, 1:]).sum(axis=1) + slack, math.inf), self.known
        )
        return bounds


class Polyhedra(Stages):
    """A set has a limit on minus each variable, on each variable, and in each further direction.

    `multipliers` has rows of (objective, constraint, weight) under the `name` of each case that needs any.
    """

    def __init__(self, policy: Policy, system: System, claim: Claim, proof: Proof) -> None:
        super().__init__(policy, system, claim, proof)
        self.directions = np.vstack(
            [-np.eye(self.n), np.eye(self.n), numbers(proof, "directions", -1, self.n)]
        )
        if len(self.directions) > _MOST_DIRECTIONS or not isinstance(table := proof.get("multipliers"), dict):
            raise DpicError(f"it needs a table of 'multipliers', and at most {_MOST_DIRECTIONS} directions")
        sets = numbers(proof, "sets", -1, 1 + len(self.directions), finite=False)
        self.multipliers = table
        self.hold(whole(sets[:, 0], "a stage", 0, self.last), sets[:, 1:])

    def hold(self, stage: Integers, limits: Floats) -> None:
        self.stage, self.limits = stage, limits
        self.boxes = limits[:, : 2 * self.n].reshape(-1, 2, self.n) * [[-1], [1]]

    @staticmethod
    def name(image: Image, row: int) -> str:
        """The set, and the outcome of each comparison."""
        return f"{image.sources[row]}:{''.join('01'[outcome] for outcome in image.case.path)}"

    def escapes(self, image: Image, stages: Integers) -> Integers:
        for row in np.flatnonzero(image.case.alive).tolist():
            check_time()
            problem, name = self.problem(image, row), self.name(image, row)
            weights = np.zeros((len(problem.objectives), len(problem.constraints)))
            given = numbers(self.multipliers, name, -1, 3) if name in self.multipliers else np.zeros((0, 3))
            given = given[((given >= 0) & (given < [*weights.shape, HUGE])).all(axis=1)]
            weights[given[:, 0].astype(int), given[:, 1].astype(int)] = given[:, 2]
            if not self.covers(problem.bounds(weights), image, stages[row]):
                return np.array([row])
        return stages[:0]

    def covers(self, bounds: Floats, image: Image, stage: int) -> bool:
        """Whether a case with these bounds is empty, or lies in a set of the stage after `stage`."""
        if bounds[-1] < 0 or (bounds[: self.n] < -bounds[self.n : 2 * self.n]).any():
            return True
        limits = self.limits[self.stage == min(stage + 1, self.last)]
        return image.new is not None and bool((bounds[:-1] <= limits).all(axis=1).any())

    def problem(self, image: Image, row: int) -> Problem:
        source, columns = image.sources[row], self.directions.T
        old, new = ([_single(form, row) for form in state] for state in (image.old, image.new or image.old))
        limits = np.full(len(self.directions), math.inf) if source == START else self.limits[source]
        faces = linear(zip(columns, old, strict=True), -limits)
        pairs = ([_single(form, row) for form in pair] for pair in image.case.ordered)
        excesses = [faces, *(linear([(1.0, lesser), (-1.0, greater)]) for lesser, greater in pairs)]
        constraints = np.vstack([_rows(excess, -1.0) for excess in excesses])
        constraints[~np.isfinite(constraints).all(axis=1)] = 0.0
        objectives = np.pad(_rows(linear(zip(columns, new, strict=True)), 1.0), [(0, 1), (0, 0)])
        known = np.full(len(objectives), math.inf)
        known[: 2 * self.n] = [*(-form.low[0] for form in new), *(form.high[0] for form in new)]
        return Problem(constraints, objectives, known)


def _single(form: Form, row: int) -> Form:
    arrays = form.low, form.high, form.terms, form.error, form.size
    low, high, terms, error, size = (array[..., [row % array.shape[-1]]] for array in arrays)
    return Form(low, high, terms, error, size)


def _rows(form: Form, side: float) -> Floats:
    """Affine functions that are above a form, or with `side` -1 below it."""
    rows = form.terms.T.copy()
    rows[:, 0] += side * (form.error + ROUNDING * form.size)
    return rows

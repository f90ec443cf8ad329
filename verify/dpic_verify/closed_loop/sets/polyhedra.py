"""Reachability with template polyhedra (Sankaranarayanan, Sipma and Manna, 2005), widened to thresholds.

A set is a bound in each of some directions, of which the first are the axes and their opposites. A bound may
be infinite. States that a clip or a reset has left exactly on one of the tape's constants get a set of their
own, so that a car which has stopped is known to stay where it is.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dpic.base.deadline import check_time, time_is_up
from dpic.tape.program import Floats, Program
from dpic_verify.closed_loop.loops import Loop
from dpic_verify.closed_loop.sets.cases import Scratch, scratch_for
from dpic_verify.closed_loop.sets.images import plain_frame
from dpic_verify.closed_loop.sets.supports import BREAKS, MAX_CASES, Held, Images, problem_for, supports

Location = tuple[float | None, ...]  # for each variable, the constant that it equals, if any
Sets = dict[Location, Floats]

_MOST_LOCATIONS = 256
_FAR = 1e30, math.inf  # a double that only has small numbers added to it stops growing, and is never infinite
_WORK_OF_A_CALL, _WORK_OF_A_SLOPE = 1.5e-4, 1.5e-9


@dataclass(frozen=True, eq=False)
class Template:
    """Before step `accumulate_from`, sets hold only the latest step's states. From then on they keep all.

    A bound that grows then goes further by its `widening`, but not past a threshold. Once it has grown
    `patience` times it goes to the next threshold, of which the last is infinity.
    """

    directions: Floats
    widening: Floats
    patience: int
    accumulate_from: float


def axes(n_states: int) -> Floats:
    return np.vstack([-np.eye(n_states), np.eye(n_states)])


def box_of(bounds: Floats, n_states: int) -> Floats:
    """A set's (low, high) box."""
    return np.array([-bounds[:n_states], bounds[n_states : 2 * n_states]])


def _within(inner: Sets, outer: Sets) -> bool:
    return all(place in outer and (bounds <= outer[place]).all() for place, bounds in inner.items())


class Polyhedra:
    """After `run`, `proved` is the answer. `history[k]` has the sets that hold the states of step k.

    It `is_closed` if the last of them hold all later states too. `stuck` is the location in the last of them
    from which the claim may break, and `cause` the direction in which its set reaches too far.
    """

    def __init__(self, loop: Loop, template: Template) -> None:
        self.loop, self.template, self.proved, self.is_closed = loop, template, False, False
        self.accumulate_from = max(template.accumulate_from, loop.claim.first)
        self.history: list[Sets] = []
        self.stuck: Location | None = None
        self.cause = np.zeros(loop.n_states)
        constants = np.append(loop.step.constants[np.isfinite(loop.step.constants)], 0.0)
        self._constants, self._located = (
            np.unique(constants),
            ~loop.exogenous | (not loop.system.disturbances),
        )
        self._nothing = self._held({})
        self._thresholds = np.unique([*constants, *-constants, *_FAR])
        self._growths: Sets = {}
        self._frame = plain_frame(loop.n_states)
        self._problem = problem_for(len(template.directions), loop.n_states, loop.n_variables)
        self._scratch: dict[int, tuple[Program, Scratch]] = {}

    def run(self) -> Iterator[None]:
        """Do the work, pausing after each step."""
        loop, claim, n_faces = self.loop, self.loop.claim, len(self.template.directions)
        starts = np.full(n_faces, math.inf)
        starts[: 2 * loop.n_states] = [*-loop.system.start[0], *loop.system.start[1]]
        sources: Sets = {(None,) * loop.n_states: starts}
        sets, program = Sets(), loop.start
        while (following := self._following(program, sources, sets)) is not None:
            step = len(self.history)
            if claim.always and claim.first < step <= self.accumulate_from and _within(following, sets):
                self.accumulate_from = step - 1  # the sets have stopped moving
            sources = self._grown(sets, following) if step > self.accumulate_from else following
            sets = sets | sources if step > self.accumulate_from else sources
            self.history.append(sets)
            if not sources or step == claim.within:
                self.is_closed = not sources
                self.proved = claim.always or self.is_closed
                return
            if len(sets) > _MOST_LOCATIONS:
                return
            program = loop.step_after(step)
            yield

    def _following(self, program: Program, sources: Sets, so_far: Sets) -> Sets | None:
        """The sets after a step, or None if it may break the claim or give NaN."""
        sets, n = Sets(), self.loop.n_states
        held = self._held(so_far) if len(self.history) > self.accumulate_from else None
        for source, limits in sources.items():
            images = self.images(program, limits, self.template.directions, held)
            if images is None or np.isnan(images.boxes).any():
                self.stuck = source
                return None
            # Intervals are exact where rounding is monotone, and so can be the tighter.
            sides = (images.boxes * [[-1], [1]]).reshape(-1, 2 * n)
            images.bounds[:, : 2 * n] = np.minimum(images.bounds[:, : 2 * n], sides)
            for location, bounds in zip(self.locations(images.boxes), images.bounds, strict=True):
                sets[location] = np.maximum(sets[location], bounds) if location in sets else bounds
        return sets

    def locations(self, boxes: Floats) -> list[Location]:
        """Where each (low, high) box belongs."""
        values = boxes[:, 0]
        fixed = (values == boxes[:, 1]) & (values[:, :, None] == self._constants).any(axis=2) & self._located
        return list(map(tuple, np.where(fixed, values, None).tolist()))  # type: ignore[call-overload]

    def _held(self, sets: Sets) -> Held:
        locations = np.array(list(sets), np.float64).reshape(-1, self.loop.n_states)
        bounds = np.array(list(sets.values())).reshape(-1, len(self.template.directions))
        return Held(np.where(self._located, locations, math.inf), bounds)

    def _grown(self, sets: Sets, following: Sets) -> Sets:
        """The sets that must grow to hold the following ones, widened."""
        grown, n_axes = Sets(), 2 * self.loop.n_states
        for location, bounds in following.items():
            if location not in sets:
                grown[location] = bounds
            elif (grows := bounds > sets[location]).any():
                self._growths[location] = growths = self._growths.get(location, np.zeros(len(grows))) + grows
                wider = np.where(growths > self.template.patience, math.inf, bounds + self.template.widening)
                thresholds = self._thresholds[np.searchsorted(self._thresholds, bounds[:n_axes])]
                wider[:n_axes] = np.minimum(wider[:n_axes], thresholds)
                grown[location] = np.where(grows, wider, sets[location])
        return grown

    def images(
        self, program: Program, limits: Floats, directions: Floats, held: Held | None = None
    ) -> Images | None:
        """The cases of a step from one set, or None if it may break the claim."""
        loop, faces, n = self.loop, self.template.directions, self.loop.n_states
        if id(program) not in self._scratch:
            self._scratch[id(program)] = program, scratch_for(program, n, loop.n_variables)
        shapes = (2, n), (len(directions),), (n,)
        images = Images(*(np.empty((MAX_CASES, *shape)) for shape in shapes))
        box, work = np.hstack([box_of(limits, n), loop.system.bounds]), self._scratch[id(program)][1]
        count, effort = supports(
            program,
            self._frame,
            box,
            faces,
            limits,
            directions,
            held or self._nothing,
            images,
            work,
            self._problem,
            time_is_up(),
        )
        check_time()
        loop.work += _WORK_OF_A_CALL + _WORK_OF_A_SLOPE * effort * loop.n_variables * (len(faces) + 50)
        if count == BREAKS:
            self.cause = images.causes[0].copy()
            return None
        return Images(*(array[:count].copy() for array in images))

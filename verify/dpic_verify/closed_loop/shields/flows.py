"""The open loop of a system with `flow`: a period of validated integration from each of many boxes."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from dpic.base.deadline import check_time
from dpic.base.kernels import kernel
from dpic.expressions.expression import AllOf, Not
from dpic.tape.lowering import written
from dpic.tape.program import Floats, Integers, Program, Tape
from dpic_verify.closed_loop.flow import periods
from dpic_verify.closed_loop.flow.following import SECONDS_OF_WORK, Follower, Goal, Precision, idle_follower
from dpic_verify.closed_loop.flow.forms import UNTESTED
from dpic_verify.closed_loop.flow.plants import FAILED, Programs, plant_of
from dpic_verify.closed_loop.flow.zonotopes import HEAD_ROWS, HIGH, LOW, set_range
from dpic_verify.closed_loop.shields.images import Images, Mask, images_of
from dpic_verify.closed_loop.shields.plants import OpenLoop, named_values
from dpic_verify.closed_loop.shields.problem import Problem

_MOST_LEVEL = 4
_GENERATORS = 16
_BLUR = 0.02  # the width of a single state's image, as a share of its step, that is not worth more substeps
_WORK_A_BOX = 200_000
_BOXES_AT_ONCE = 4096
_SLOWNESS = 2.5  # of a period with so few generators, beside the work that it counts
_FARTHEST = 1e50


class OpenFlow(OpenLoop):
    """A box that is unbounded, or of which only some states keep to the claim, may break it."""

    def __init__(self, problem: Problem, actions: Floats) -> None:
        self._flowing = sorted(problem.system.flow)
        super().__init__(problem)
        own = self._opened
        self._watched = plant_of(own.policy, own.system, own.claim).programs
        decide, watch = (_never_failing(program) for program in self._watched[:2])
        self._unwatched = self._watched._replace(decide=decide, watch=watch)
        self._outcome = _outcome(own)
        states = np.random.default_rng(0).uniform(
            self.start[0], self.start[1], (len(actions), len(self.axes))
        )
        rest = np.hstack([np.tile(self.pushes.mean(axis=0), (len(actions), 1)), actions])
        sources = self._variables(np.stack([states] * 2, axis=1), np.stack([rest] * 2, axis=1))
        for self._level in range(_MOST_LEVEL + 1):
            low, high = self._flowed(sources, True)[0][:, :, self.axes].transpose(1, 0, 2)
            if ((high - low).max(axis=0) <= _BLUR * np.abs(low - states).max(axis=0) + 1e-9).all():
                break

    def _variables(self, states: Floats, rest: Floats | None = None) -> Floats:
        """A variable that flows is a real number, so a cell also has those just below its least double."""
        boxes = super()._variables(states, rest)
        boxes[:, 0, self._flowing] = np.nextafter(boxes[:, 0, self._flowing], -math.inf)
        return boxes

    def _moved(self, sources: Floats, hopeful: bool) -> Images:
        n_states, before = len(self.system.states), images_of(self._outcome, sources)
        live = (before.counts > 0) | before.ends
        after, is_followed = self._flowed(sources[live], hopeful)
        reached = sources[live][is_followed]
        reached[:, :, self.axes] = after[is_followed][:, :, self.axes]
        found = images_of(self._outcome, reached)
        goes_on = found.counts > 0
        boxes = reached[goes_on, :, :n_states][:, :, self.axes]
        found = Images(found.breaks, found.ends, goes_on.astype(np.int64), boxes, before.work + found.work)
        found = found.spread(is_followed)
        found.breaks[~is_followed] = found.ends[~is_followed] = True
        return found.spread(live)

    def _flowed(self, sources: Floats, hopeful: bool) -> tuple[Floats, Mask]:
        """The states a period later, and whether they were followed safely. If `hopeful`, all is safe."""
        programs, n_states = self._unwatched if hopeful else self._watched, len(self.system.states)
        programs = programs._replace(bounds=programs.bounds.copy())
        claim = replace(self.problem.claim, first=int(hopeful))
        follower = Follower(programs, claim, Goal(0, 1), Precision(self._level, _GENERATORS))
        boxes, idle = sources.copy(), np.setdiff1d(range(n_states), self.axes)
        boxes[:, :, idle] = 0.0  # nothing that is followed reads them
        is_followed = np.asarray((np.abs(boxes) <= _FARTHEST).all(axis=(1, 2)))
        for first in range(0, len(boxes), _BOXES_AT_ONCE):
            rows = slice(first, first + _BOXES_AT_ONCE)
            self.work += _followed(programs, follower, boxes[rows], is_followed[rows])
            check_time()
        return boxes, is_followed


def _followed(programs: Programs, follower: Follower, boxes: Floats, is_followed: Mask) -> float:
    head, cursor = np.zeros((HEAD_ROWS, programs.n_variables)), np.zeros(periods.CURSOR_SIZE, np.int64)
    state = follower.task, follower.room, head, follower.generators, cursor
    return SECONDS_OF_WORK * _SLOWNESS * int(_follow_each(programs, *state, boxes, is_followed))


def load_kernel() -> None:
    _followed(*idle_follower(), np.zeros((0, 2, 1)), np.zeros(0, np.bool_))


def _never_failing(program: Program) -> Program:
    results = program.results.copy()
    results[FAILED] = len(program.constants)
    return program._replace(constants=np.append(program.constants, 0.0), results=results)


def _outcome(problem: Problem) -> Program:
    """Whether a state breaks the claim, and whether its episode goes on, as `Loop.step` gives them."""
    system = problem.system
    tape = Tape(len(system.states) + len(system.disturbances))
    inputs, keeps = (
        named_values(tape, system, problem.policy),
        AllOf((problem.claim.condition, Not(system.fails))),
    )
    conditions = Not(keeps), AllOf((keeps, Not(system.ends)))
    return tape.program([*(written(tape, condition, inputs) for condition in conditions), tape.true])


@kernel
def _follow_each(
    plant: Programs,
    task: periods.Task,
    room: periods.Room,
    head: Floats,
    generators: Floats,
    cursor: Integers,
    boxes: Floats,
    is_followed: Mask,
) -> int:
    """Move the states of each box that `is_followed` on by a period, or clear its flag. Gives the work."""
    work = 0
    for box in range(len(boxes)):
        if not is_followed[box]:
            continue
        for row in range(head.shape[1]):
            low, high = (boxes[box, 0, row], boxes[box, 1, row]) if row < boxes.shape[2] else (0.0, 0.0)
            set_range(head, generators, 0, row, low, high)
            if plant.n_states <= row < boxes.shape[2]:
                plant.bounds[LOW, row - plant.n_states], plant.bounds[HIGH, row - plant.n_states] = low, high
        for entry in range(len(cursor)):
            cursor[entry] = 0
        for test in range(len(room.decide.outcomes)):
            room.decide.outcomes[test] = UNTESTED
        for place in range(len(plant.moving)):  # a guess, which must not depend on the box before
            room.integrator.rates[LOW, place] = room.integrator.rates[HIGH, place] = 0.0
        status = periods.follow(
            plant, task, room, head, generators, cursor, np.int64(1), np.int64(_WORK_A_BOX)
        )
        is_followed[box], work = status == periods.GOING, work + cursor[periods.WORK]
        for row in range(plant.n_states):
            boxes[box, 0, row], boxes[box, 1, row] = head[LOW, row], head[HIGH, row]
    return int(work)

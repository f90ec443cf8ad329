"""Forward reachability on one grid: add the image of each box that grew, until none grows or one may fail.

If the boxes of all steps are accumulated and none grows, their union is an inductive invariant.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace

import numpy as np

from dpic.base.deadline import check_time, time_is_up
from dpic.tape.program import Floats, Program, Tape
from dpic_verify.closed_loop.loops import NEXT, Loop
from dpic_verify.closed_loop.sets import images
from dpic_verify.closed_loop.sets.affine import ROUNDING, UNDERFLOW
from dpic_verify.closed_loop.sets.cases import Scratch, scratch_for
from dpic_verify.closed_loop.sets.cells import Cells, doubled, empty_cells
from dpic_verify.closed_loop.sets.ellipsoids import Ellipsoid, with_levels
from dpic_verify.closed_loop.sets.images import ONE_STEP, Frame, Horizon, plain_frame
from dpic_verify.closed_loop.sets.supports import load_supports
from dpic_verify.closed_loop.simulation import load_simulation

MAX_COORDINATES = 1 << 22  # cells times state variables, in one grid: about 130 MB
_WORK_OF_A_CALL, _WORK_OF_A_SLOPE, _WORK_OF_A_CELL = 1e-4, 3e-9, 1e-7


@dataclass(frozen=True, eq=False)
class Grid:
    """Cells of `width` from `origin`, in the coordinates of `frame`. The last axes are ellipsoids' levels.

    Before step `accumulate_from`, the cells hold only the latest step's states. From then on they keep all
    states, starting with the box `candidate` if there is one. A box that keeps growing moves by whole
    multiples of `widening`.
    """

    frame: Frame
    origin: Floats
    width: Floats
    widening: Floats
    accumulate_from: float
    ellipsoids: tuple[Ellipsoid, ...] = ()
    candidate: Floats | None = None

    @classmethod
    def over(
        cls, frame: Frame, span: Floats, cuts: Floats, widenings: Floats | float, accumulate_from: float
    ) -> Grid:
        """A grid with so many cells, and steps of widening, across a (low, high) box."""
        extent = np.where(span[1] - span[0] > UNDERFLOW, span[1] - span[0], 1.0)
        width = extent / np.where(cuts > 0, cuts, 0.01)
        # An axis that needs no cuts gets one wide cell. On the others, two cells meet in the middle.
        origin = span.mean(axis=0) - np.where(cuts > 0, 0.0, width / 2)
        return cls(frame, origin, width, extent / widenings, accumulate_from)


class Reachability:
    """After `run`, `proved` is the answer, or `exhausted` says that the grid would be too large.

    No episode breaks the claim in the steps up to `steps`, which is -1 at first. `fresh` has the
    boxes that the last of those steps added, and `stuck` the box from which the next one may break the claim.
    """

    def __init__(self, loop: Loop, grid: Grid) -> None:
        grid = replace(grid, accumulate_from=max(grid.accumulate_from, loop.claim.first))
        self.loop, self.grid, self.steps = loop, grid, -1
        self._n_axes = len(grid.width)
        self._n_variables = loop.n_variables + len(grid.ellipsoids)
        self.proved = self.exhausted = False
        self.stuck: Floats | None = None
        self.cells = self._empty(0)
        self.fresh = self.boxes

    @property
    def boxes(self) -> Floats:
        return self.cells.boxes[: self.cells.used[0]]

    def around(self, boxes: Floats) -> Floats:
        """Some of the grid's boxes, bounded in the state's own coordinates."""
        return bounds(self.grid.frame.back, boxes)[:, :, : self.loop.n_states]

    def run(self) -> Iterator[None]:
        """Do the work, pausing every few milliseconds and after each step."""
        claim = self.loop.claim
        covered = yield from self._cover_start()
        while covered:
            self.steps += 1
            grown = np.flatnonzero(self.cells.grown[: self.cells.used[0]])
            self.cells.grown[grown] = False
            self.cells.growths[grown] += 1
            self.fresh = self.cells.boxes[grown]
            yield
            if not len(grown) or self.steps == claim.within:
                self.proved = claim.always or not len(grown)
                self.stuck = None if self.proved else self.fresh[0]
                return
            if self.steps < self.grid.accumulate_from:
                self.cells = self._empty(2 * len(grown))
            if self.steps + 1 == self.grid.accumulate_from and self.grid.candidate is not None:
                covered = yield from self._add(self.grid.candidate[None])
            if self.steps == 0 or 0 <= claim.first - self.steps < 2:  # else the program is the last one's
                step = self._with_levels(self.loop.step_after(self.steps), first=False)
            covered = covered and (yield from self.advance(step, self.fresh))

    def _with_levels(self, program: Program, first: bool) -> Program:
        return with_levels(program, self.loop.n_states, self.loop.n_variables, self.grid.ellipsoids, first)

    def _empty(self, room: int) -> Cells:
        room = min(room, MAX_COORDINATES // (2 * self._n_axes))
        return empty_cells(self.grid.origin, self.grid.width, self.grid.widening, room)

    def _add(self, boxes: Floats) -> Generator[None, None, bool]:
        tape = Tape(self._n_variables)
        return self.advance(tape.program([tape.false, tape.true, tape.true, *range(self._n_axes)]), boxes)

    def _cover_start(self) -> Generator[None, None, bool]:
        """Cut a box around the starts along the grid, then shrink each piece to the starts that it holds."""
        loop, frame = self.loop, self.grid.frame
        starts = np.pad(loop.system.start, [(0, 0), (0, len(self.grid.ellipsoids))])[None]
        if not (yield from self._add(np.where(frame.plain, starts, bounds(frame.into, starts)))):
            return False
        pieces, self.cells = self.boxes, self._empty(0)
        return (yield from self.advance(self._with_levels(loop.start, first=True), pieces))

    def advance(
        self, program: Program, sources: Floats, horizon: Horizon = ONE_STEP
    ) -> Generator[None, None, bool]:
        """Add what follows some boxes to the cells. False if that may break the claim, or does not fit."""
        work = scratch_for(program, self._n_axes, self._n_variables)
        while True:
            status, done, _ = _advance(
                self.loop, program, self.grid.frame, sources, horizon, self.cells, work
            )
            sources = sources[done:]
            if status == images.FINISHED:
                return True
            if status == images.STUCK:
                self.stuck = sources[0]
                return False
            if status == images.FULL:
                if 2 * self.cells.keys.size > MAX_COORDINATES:
                    self.exhausted = True
                    return False
                self.loop.work += _WORK_OF_A_CALL + _WORK_OF_A_CELL * len(self.cells.keys)
                self.cells = doubled(self.cells)
            yield


def bounds(matrix: Floats, boxes: Floats) -> Floats:
    """A box around the image of each (low, high) box under a matrix."""
    centres, radii = boxes.mean(axis=1) @ matrix.T, np.diff(boxes, axis=1)[:, 0] / 2 @ np.abs(matrix).T
    radii += ROUNDING * np.abs(boxes).max(axis=1) @ np.abs(matrix).T + UNDERFLOW
    return np.stack([centres - radii, centres + radii], axis=1)


def follow(loop: Loop, program: Program, box: Floats, steps: int, must_end: bool) -> int | None:
    """Follow one box of states with no grid: the most steps that it takes, or None if it may fail."""
    status, longest, _ = _ungridded(loop, program, box, Horizon(steps, steps + 1, must_end))
    return longest if status == images.FINISHED else None


def enclosure(loop: Loop, program: Program, box: Floats) -> Floats:
    """The form of each register, over a box of states."""
    zero = len(program.constants)  # nothing is GIVEN, so the tape runs once, with no cases
    program = program._replace(constants=np.append(program.constants, 0.0), results=np.full(NEXT, zero))
    return _ungridded(loop, program, box, ONE_STEP)[2].forms[:zero]


def _ungridded(loop: Loop, program: Program, box: Floats, horizon: Horizon) -> tuple[int, int, Scratch]:
    n_states = box.shape[1]  # with the clock, if there is one
    frame, unused = plain_frame(n_states), empty_cells(box[0], box[0], box[0], 0)
    work = scratch_for(program, n_states, n_states + len(loop.system.disturbances))
    status, _, longest = _advance(loop, program, frame, box[None], horizon, unused, work)
    return status, longest, work


def _advance(
    loop: Loop, program: Program, frame: Frame, sources: Floats, horizon: Horizon, cells: Cells, work: Scratch
) -> tuple[int, int, int]:
    """`images.advance` within the time limit, with its effort charged to the loop."""
    status, done, longest, effort = images.advance(
        program, frame, sources, loop.system.bounds, horizon, cells, work, time_is_up()
    )
    check_time()
    loop.work += _WORK_OF_A_CALL + _WORK_OF_A_SLOPE * effort * (8 + loop.n_variables)
    return status, done, longest


def load_kernels() -> None:
    """Compile every kernel or read it from the cache, so that no time limit pays for that."""
    load_simulation()
    load_supports()
    program, one = Tape(1).program([0]), np.ones(1)
    cells, work = doubled(empty_cells(one, one, one, 0)), scratch_for(program, 1, 1)
    no_boxes, no_disturbances = np.zeros((0, 2, 1)), np.zeros((2, 0))
    images.advance(program, plain_frame(1), no_boxes, no_disturbances, ONE_STEP, cells, work, time_is_up())

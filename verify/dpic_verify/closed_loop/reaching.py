"""One attempt at a proof: push boxes through the loop, keeping one box in each cell of a grid."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from dataclasses import dataclass

import numpy as np

from dpic_verify.closed_loop import images
from dpic_verify.closed_loop.cases import Scratch, scratch_for
from dpic_verify.closed_loop.cells import Cells, doubled, empty_cells
from dpic_verify.closed_loop.forms import HIGH, LOW, ROUNDING, UNDERFLOW
from dpic_verify.closed_loop.images import Frame
from dpic_verify.closed_loop.loops import NEXT, Loop
from dpic_verify.closed_loop.tape import Floats, Program, Tape

MAX_COORDINATES = 1 << 22  # cells times state variables, in one grid: about 130 MB
_OPERATIONS_AT_ONCE = 200_000


@dataclass(frozen=True, eq=False)
class Grid:
    """Each step gets fresh cells, until step `gathering`. From there on they gather all, and may come to rest.

    A box that keeps growing moves by whole multiples of `notch`.
    """

    frame: Frame
    origin: Floats
    width: Floats
    notch: Floats
    gathering: float


class Attempt:
    """After `run`, `proved` is the answer, or `exhausted` says that the grid would be too large.

    No episode from `start` breaks the claim in the steps up to `steps`, which is -1 at first. `fresh` has the
    boxes that the last of those steps added, and `stuck` the box from which the next one may break the claim.
    """

    def __init__(self, loop: Loop, grid: Grid, start: Floats) -> None:
        self.loop, self.grid, self.start = loop, grid, start
        self.steps, self.boxes = -1, 0
        self.proved = self.exhausted = False
        self.stuck: Floats | None = None
        self.cells = self._empty(0)
        self.fresh = self.cells.boxes[:0]

    def run(self) -> Iterator[None]:
        """Do the work, pausing every few milliseconds and after each step."""
        loop, claim = self.loop, self.loop.claim
        covered = yield from self._cover_start()
        work = scratch_for(loop.step, loop.n_states, loop.n_variables)
        while covered:
            self.steps += 1
            grown = np.flatnonzero(self.cells.grown[: self.cells.count[0]])
            self.cells.grown[grown] = False
            self.cells.growths[grown] += 1
            self.fresh = self.cells.boxes[grown]
            yield
            if not len(grown) or self.steps == claim.within:
                self.proved = claim.always or not len(grown)
                self.stuck = None if self.proved else self.fresh[0]
                return
            if self.steps < self.grid.gathering:
                self.cells = self._empty(2 * len(grown))
            covered = yield from self._advance(loop.step, self.fresh, work)

    def _empty(self, room: int) -> Cells:
        return empty_cells(
            self.grid.origin,
            self.grid.width,
            self.grid.notch,
            min(room, MAX_COORDINATES // (2 * self.loop.n_states)),
        )

    def _cover_start(self) -> Generator[None, None, bool]:
        """Cut a box around the starts along the grid, then shrink each piece to the starts that it holds."""
        n_states, n_variables, frame = self.loop.n_states, self.loop.n_variables, self.grid.frame
        tape = Tape(n_variables)
        stay = tape.program([tape.false, tape.true, tape.true, *range(n_states)])
        around = np.where(frame.plain, self.start, bounds(frame.into, self.start[None])[0])
        sources = around[None]
        for program in (stay, self.loop.start_in(self.start)):
            self.cells = self._empty(0)
            if not (yield from self._advance(program, sources, scratch_for(program, n_states, n_variables))):
                return False
            sources = self.cells.boxes[: self.cells.count[0]]
        return True

    def _advance(self, program: Program, sources: Floats, work: Scratch) -> Generator[None, None, bool]:
        while True:
            status, done = images.advance(
                program,
                self.grid.frame,
                sources,
                self.loop.system.bounds,
                self.cells,
                work,
                _OPERATIONS_AT_ONCE,
            )
            sources, self.boxes = sources[done:], self.boxes + done
            if status == images.FINISHED:
                return True
            if status == images.STUCK:
                self.stuck = sources[0]
                return False
            if status == images.FULL:
                if 2 * self.cells.keys.size > MAX_COORDINATES:
                    self.exhausted = True
                    return False
                self.cells = doubled(self.cells)
            yield


def bounds(matrix: Floats, boxes: Floats) -> Floats:
    """A box around the image of each (low, high) box under a matrix."""
    centres, radii = boxes.mean(axis=1) @ matrix.T, np.diff(boxes, axis=1)[:, 0] / 2 @ np.abs(matrix).T
    radii += ROUNDING * np.abs(boxes).max(axis=1) @ np.abs(matrix).T + UNDERFLOW
    return np.stack([centres - radii, centres + radii], axis=1)


def enclosure(program: Program, box: Floats, disturbances: Floats) -> Floats:
    """A (low, high) row for each register, over a box of states. NaN where there is no bound."""
    n_states, zero = box.shape[1], len(program.constants)
    program = program._replace(constants=np.append(program.constants, 0.0), results=np.full(NEXT, zero))
    work = scratch_for(program, n_states, n_states + disturbances.shape[1])
    cells = empty_cells(box[0], box[1], box[1], 0)  # nothing is GIVEN, so the tape runs once and adds nothing
    images.advance(program, plain_frame(n_states), box[None], disturbances, cells, work, 1)
    return work.forms[:zero, [LOW, HIGH]]


def plain_frame(n_states: int) -> Frame:
    return Frame(np.eye(n_states), np.eye(n_states), 0.0, np.ones(n_states, np.bool_))

"""A safety game on a partition that is refined only where the winner is not yet known.

It is the three-valued abstraction refinement of de Alfaro and Roy (2007). One fixed point takes the worst
of each cell, and finds a controlled invariant set. Another takes the best, and finds cells from which every
controller loses. Only the cells between the two are cut further.
"""

from __future__ import annotations

import copy
import math

import numpy as np

from dpic.base.floats import FLOAT32_MAX
from dpic.tape.program import Floats, Integers, Tape
from dpic_verify.closed_loop.shields.images import Mask, images_of, values_program
from dpic_verify.closed_loop.shields.measures import Measure, fitted_measure
from dpic_verify.closed_loop.shields.options import (
    MOST_JOINT_ACTIONS,
    STEPS,
    Options,
    Permissions,
    options_of,
)
from dpic_verify.closed_loop.shields.partitions import Partition, fixed_point
from dpic_verify.closed_loop.shields.plants import OpenLoop
from dpic_verify.closed_loop.shields.problem import NoShield, Problem

_MOST_AXES = 4
_FIRST_CELLS = 1024
_FEW_CELLS = 20_000
_GROWTH = 1.8  # of the undecided cells, from round to round
_DOUBT = 0.03  # the undecided mass, as a share of the safe one, that is not worth another round
_WORK_ONCE_WON = 3.0  # after which no round begins
_MOST_NODES = 8_000_000
_LEAST_SIZE = 2.0**-24
_LEAST_STRETCH = 1 / 8
_PROBES, _SHIFT = 8192, 1 / 32


class Game:
    """For each node of the `partition`, whether it is `safe`, and whether it is `hopeful`: not known to lose.

    From a safe cell, some move leads only to safe cells. Its states that break the claim are left out.
    No undecided cell is larger than `size`, when the measure of each side is multiplied by its `stretch`.
    """

    def __init__(self, plant: OpenLoop, measure: Measure, options: Options) -> None:
        self.plant, self.measure, self._moves = plant, measure, options.moves
        self.rules = Permissions(plant, plant.problem.policy, options)
        self.partition = Partition.whole(len(plant.axes))
        self.safe, self.hopeful = np.zeros(1, np.bool_), np.ones(1, np.bool_)
        self._open_moves = np.ones((1, len(options.moves)), np.bool_)  # those that are not known to lose
        self._widths, self.masses = measure.sizes(self.partition.boxes)
        self._is_losing = True  # whether the last search for lost cells paid
        self.size, self.stretch = 1.0, np.ones(len(plant.axes))

    @property
    def is_won(self) -> bool:
        return bool(self.safe[self.partition.touching(self.plant.start)].all())

    def start_in(self, cells: Mask) -> Floats | None:
        """A start that lies in one of some cells, if there is one."""
        touched = self.partition.touching(start := self.plant.start)
        boxes = self.partition.boxes[touched[cells[touched]]].clip(*start)
        if not len(boxes):
            return None
        is_corner = (boxes == start).any(axis=1)
        box = boxes[is_corner.sum(axis=1).argmax()]
        middle: Floats = box.mean(axis=0)
        return np.where(box[0] == start[0], box[0], np.where(box[1] == start[1], box[1], middle))

    def solve(self, work: float) -> None:
        """Play rounds until a start is lost or little is in doubt. Give up winning after so much `work`."""
        before = self.plant.work
        while self.play_round() and self.start_in(~self.hopeful) is None:
            is_won, doubt = self.is_won, self._mass(self.hopeful & ~self.safe)
            if self.plant.work - before > (_WORK_ONCE_WON if is_won else work):
                return
            if is_won and doubt <= _DOUBT * self._mass(self.hopeful & self.safe):
                return

    def copy(self) -> Game:
        """One that can change without this one. The arrays that change in place are its own."""
        other = copy.copy(self)
        other.safe, other.hopeful = self.safe.copy(), self.hopeful.copy()
        other._open_moves = self._open_moves.copy()
        return other

    def _mass(self, nodes: Mask) -> float:
        return float(self.masses[nodes & self.partition.is_cell].sum())

    def play_round(self) -> bool:
        """Cut the undecided cells, and decide what can be. False if there were none to cut."""
        plant, before = self.plant, len(self.safe)
        self.stretch, cells = self._stretches(), self._undecided()
        wanted = max(_GROWTH * len(cells), _FIRST_CELLS)
        while 0 < len(cells) < wanted and self.size > _LEAST_SIZE and before < _MOST_NODES:
            self.size *= 2 ** (-1 / 4)
            while len(cells := self.divide(cells, self.size)):
                cells = cells[self.masses[cells] > 0]
            cells = self._undecided()
        if len(self.safe) == before:
            return False
        boxes = self.partition.boxes[cells]
        actions, possible, usable = self.rules.applied(boxes, self._moves)
        moves = self._open_moves[cells] & possible
        images, is_void = None, np.zeros(len(cells), np.bool_)
        if self._is_losing or len(cells) < _FEW_CELLS or plant.is_certain:
            images = plant.images(boxes, actions, moves, hopeful=True)
            has_image = (images.breaks | images.ends | (images.counts > 0)).reshape(len(cells), -1)
            is_void |= moves.any(axis=1) & ~has_image.any(axis=1)  # each of its states breaks the claim
            doubt = self.masses[cells].sum()
            plant.work += fixed_point(self.partition, self.hopeful, cells, images, moves, hopeful=True)
            self._open_moves[cells] = moves
            self._is_losing = self.masses[cells[self.hopeful[cells]]].sum() < (1 - _DOUBT) * doubt
        self.safe[cells] = self.hopeful[cells]
        moves &= usable & self.hopeful[cells, None]
        if images is None or not plant.is_certain:
            images = plant.images(boxes, actions, moves)
        self.safe[cells[is_void]] = True
        moves[is_void] = True
        plant.work += fixed_point(self.partition, self.safe, cells, images, moves)
        return True

    def _undecided(self) -> Integers:
        return np.flatnonzero(self.partition.is_cell & self.hopeful & ~self.safe & (self.masses > 0))

    def divide(self, cells: Integers, size: float) -> Integers:
        """Cut across its longest side each of some cells that is larger than a size. Gives the new cells."""
        widths, before = self._widths[cells] * self.stretch, len(self.safe)
        large = (widths > size).any(axis=1)
        cells, axes, rows = cells[large], widths[large].argmax(axis=1), np.arange(large.sum())
        boxes = self.partition.boxes[cells]
        cuts = self.measure.cuts(boxes)[rows, axes]
        fits = (boxes[rows, 0, axes] <= cuts) & (cuts < boxes[rows, 1, axes])
        if fits.any():
            self.partition = self.partition.divided(cells[fits], axes[fits], cuts[fits])
            parents = self.partition.parent[before:]
            self.safe, self.hopeful, self._open_moves = (
                np.concatenate([own, own[parents]]) for own in (self.safe, self.hopeful, self._open_moves)
            )
            widths, masses = self.measure.sizes(self.partition.boxes[before:])
            self._widths, self.masses = np.vstack([self._widths, widths]), np.append(self.masses, masses)
        return np.arange(before, len(self.safe))

    def parts(self, nodes: Integers, size: float) -> Integers:
        """The children of those of some nodes that are larger than a size. Cells are first divided."""
        nodes = nodes[(self._widths[nodes] * self.stretch > size).any(axis=1)]
        self.divide(nodes[self.partition.left[nodes] == 0], size)
        return self.partition.under(nodes)

    def _stretches(self) -> Floats:
        """How often a shift along each axis changes a cell's kind. Cells are thin across the boundary."""
        low, high = self.measure.shares(self.measure.support)
        shares = np.random.default_rng(0).uniform(low, high, (_PROBES, len(low)))
        shifts = np.vstack([np.zeros(len(low)), _SHIFT * np.eye(len(low))])
        cells = np.array([self.partition.cells_of(self.measure.states(shares + shift)) for shift in shifts])
        kinds = self.hopeful[cells] * (1 + self.safe[cells])
        changes = np.abs(kinds[1:] - kinds[0]).sum(axis=1) + math.sqrt(_PROBES)
        changes *= 0.7 ** (np.arange(len(low))[::-1] / len(low))  # or equal axes would all be cut at once
        return np.asarray(np.maximum(changes / changes.max(), _LEAST_STRETCH))


_last_won: dict[str, tuple[Game, Options]] = {}


def solved(problem: Problem, work: float) -> tuple[Game, Options] | NoShield:
    """If it is won within so much `work`, the same problem always gives the same game.

    So that a proof need not repeat what the synthesis has just done, a won game is kept for one more call.
    """
    policy, system = problem.policy, problem.system
    fields = (value.tolist() if isinstance(value, np.ndarray) else value for value in vars(system).values())
    key = repr((*fields, problem.claim.condition, policy.inputs, policy.heads, policy.outputs, policy.shield))
    if key in _last_won:
        return _last_won.pop(key)
    _last_won.clear()
    if len(policy.outputs) > max(STEPS) or math.prod(map(len, policy.heads)) > MOST_JOINT_ACTIONS:
        return NoShield(f"cells serve up to {MOST_JOINT_ACTIONS} actions or {max(STEPS)} outputs")
    options = options_of(policy, system)
    if np.abs(options.levels).max(initial=0) >= FLOAT32_MAX:
        return NoShield("the actions have no bounds; give them as outputs.NAME = [low, high] under [system]")
    if system.flow:
        from dpic_verify.closed_loop.shields.flows import OpenFlow

    plant = OpenFlow(problem, options.moves[:, 0]) if system.flow else OpenLoop(problem)
    if not 0 < len(plant.axes) <= _MOST_AXES:
        return NoShield(
            f"cells serve 1 to {_MOST_AXES} state variables, and this depends on {len(plant.axes)}"
        )
    game = Game(plant, fitted_measure(plant, options.moves[:, 0]), options)
    game.solve(work)
    if game.is_won:
        _last_won[key] = game.copy(), options
    return game, options


def load_kernels(problem: Problem) -> None:
    """Compile the kernels or read them from the cache, so that no time limit pays for that."""
    tape, whole = Tape(1), Partition.whole(1)
    images = images_of(values_program(tape, [0]), whole.boxes)
    fixed_point(whole, np.ones(1, np.bool_), np.zeros(1, np.int64), images, np.ones((1, 1), np.bool_))
    if problem.system.flow:
        from dpic_verify.closed_loop.shields import flows

        flows.load_kernel()

"""A shield from a safety game on cells: a tree that allows the actions which lead only to safe cells."""

from __future__ import annotations

import itertools

import numpy as np

from dpic.tape.program import Floats, Integers
from dpic_verify.closed_loop.shields.games import Game, solved
from dpic_verify.closed_loop.shields.images import Mask
from dpic_verify.closed_loop.shields.options import Options
from dpic_verify.closed_loop.shields.partitions import fixed_point
from dpic_verify.closed_loop.shields.parts import parts_of, splits_in
from dpic_verify.closed_loop.shields.plants import OpenLoop
from dpic_verify.closed_loop.shields.problem import NoShield, Problem, Solution
from dpic_verify.closed_loop.shields.trees import Node, Table, grown, pruned
from dpic_verify.closed_loop.wording import values

MOST_SPLITS = 320  # some 6 KB of code
_WORK_OF_SHARPENING = 0.5
_FITS = 6


def synthesise(problem: Problem) -> Solution | NoShield:
    if isinstance(found := solved(problem), NoShield):
        return found
    game, options = found
    if not game.is_won or game.plant.may_start_broken:
        return _defeat(game, options)
    plant = game.plant
    cells, safe, usable = _sharpened(game, options)
    inputs, shown, unseen = _observed(plant, game.partition.boxes[cells])
    blind = f"the policy does not observe {' or '.join(unseen)}" if unseen else ""
    weights, kept = game.masses[cells], np.ones(len(cells), np.bool_)
    for _ in range(_FITS if inputs else 0):
        table = _table(shown[kept], weights[kept], safe[kept], usable[kept], options)
        tree = _fitted(table, inputs, options, problem)
        unsuited = [leaf.cells[~table.suits(leaf.label)[table.kinds[leaf.cells]]] for leaf in tree.leaves()]
        if not len(lost := np.concatenate(unsuited)):
            guards, clamps = parts_of(tree, inputs, options, problem)
            summary = _summary(game, splits_in([*guards, *clamps]))
            return Solution(summary + f"; {blind}, so it assumes the worst" * bool(blind), guards, clamps)
        game.safe[cells[kept][lost]] = False
        kept = game.safe[cells]
        safe[kept] = _safe_options(game, options, cells[kept], safe[kept], shrinks=True)
        kept = game.safe[cells]
        if not game.is_won:
            break
    if blind:
        return NoShield(
            f"{blind}, which a safe action depends on; add an `observe` entry and an input for it"
        )
    what = "inputs, with their noise," if plant.system.noisy else "inputs"
    return NoShield(
        f"a controller that sees the exact state can keep to it, but no tree of {MOST_SPLITS} splits on the "
        f"policy's {what} was found that does"
    )


def _safe_options(game: Game, options: Options, cells: Integers, tried: Mask, shrinks: bool = False) -> Mask:
    """Those of the pieces `tried` that lead from each cell only to safe ones, or that the rules forbid there.

    If it `shrinks`, cells that have no usable one first cease to be safe.
    """
    plant, boxes = game.plant, game.partition.boxes[cells]
    actions, possible, usable = game.rules.applied(boxes, options.pieces)
    good = tried & possible
    images = plant.images(boxes, actions, good)
    if shrinks:
        fixed_point(game.partition, game.safe, cells, images, good & usable)
    plant.work += fixed_point(game.partition, game.safe, cells, images, good, shrinks=False)
    return good | ~possible


def _sharpened(game: Game, options: Options) -> tuple[Integers, Mask, Mask]:
    """The safe cells, with their safe and their usable pieces. Large ones are cut if not all are safe."""

    def judged(cells: Integers) -> Mask:
        is_level = (options.places % 2 == 0).all(axis=1)
        safe = _safe_options(game, options, cells, np.tile(is_level, (len(cells), 1)))
        if is_level.all():
            return safe
        # A range is tried only if the levels at its corners are safe.
        is_corner = (np.abs(options.places[:, None] - options.places) <= 1).all(axis=2) & is_level
        tried = ((~safe).astype(np.float32) @ is_corner.T == 0) & ~is_level
        return safe | _safe_options(game, options, cells, tried)

    cells = np.flatnonzero(game.partition.is_cell & game.safe & game.hopeful)
    safe, size = judged(cells), 1.0
    most = game.plant.work + _WORK_OF_SHARPENING
    while size > game.size and game.plant.work < most:
        if len(fresh := game.divide(cells[~safe.all(axis=1)], size)):
            kept = game.partition.is_cell[cells]
            cells, safe = np.concatenate([cells[kept], fresh]), np.vstack([safe[kept], judged(fresh)])
        else:
            size *= 2**-0.5
    return cells, safe, game.rules.applied(game.partition.boxes[cells], options.pieces)[2]


def _observed(plant: OpenLoop, boxes: Floats) -> tuple[list[int], Floats, list[str]]:
    """The inputs that tell of the cells' variables alone, their boxes, and the variables that none reads."""
    tape, obs = plant.sensed()
    states, axes = set(range(len(plant.system.states))), set(plant.axes.tolist())
    reads = [tape.needed([value])[0] & states for value in obs]
    inputs = [index for index, own in enumerate(reads) if own and own <= axes]
    shown = plant.bounds(tape, [obs[index] for index in inputs], boxes)
    unseen = sorted(axes.difference(*(reads[index] for index in inputs)))
    shown = np.where(np.isnan(shown), [[-np.inf], [np.inf]], shown)
    return inputs, shown, [plant.system.states[axis] for axis in unseen]


def _table(shown: Floats, weights: Floats, safe: Mask, usable: Mask, options: Options) -> Table:
    rows = np.ascontiguousarray(np.packbits(np.hstack([safe, usable]), axis=1))
    _, firsts, kinds = np.unique(rows.view(f"V{rows.shape[1]}")[:, 0], return_index=True, return_inverse=True)
    ranges, places = None, options.places
    if places.size:
        spans = list(itertools.combinations_with_replacement(range(0, places.max() + 1, 2), 2))
        ends = np.array(list(itertools.product(spans, repeat=places.shape[1])))[:, None]
        ranges = ((ends[..., 0] <= places) & (places <= ends[..., 1])).all(axis=2)
    return Table(shown, weights + 1e-300, kinds, safe[firsts], (safe & usable)[firsts], ranges)


def _fitted(table: Table, inputs: list[int], options: Options, problem: Problem) -> Node:
    """The least pruned tree whose shield is small enough, by bisection of the price of a split."""
    tree, low, high = grown(table, MOST_SPLITS), -24.0, 10.0
    for _ in range(12):
        middle = (low + high) / 2
        guards, clamps = parts_of(pruned(tree, 2**middle)[0], inputs, options, problem)
        low, high = (middle, high) if splits_in([*guards, *clamps]) > MOST_SPLITS else (low, middle)
    return pruned(tree, 2**high)[0]


def _summary(game: Game, splits: int) -> str:
    cells = game.partition.is_cell & game.hopeful
    masses = game.masses[cells]
    share = masses[game.safe[cells]].sum() / masses.sum()
    return f"{splits} splits; its safe set has at least {share:.0%} of the states that can be kept safe"


def _defeat(game: Game, options: Options) -> NoShield:
    """Why a game was not won. With continuous actions, a start is surely lost only if it is to all ranges."""
    plant, doubted = game.plant, game.start_in(~game.safe | ~game.hopeful)
    if game.start_in(~game.hopeful) is not None and options.levels.size:
        game = Game(plant, game.measure, options.cover)
        game.solve()
    lost = game.start_in(~game.hopeful)
    if lost is None and doubted is None:
        return NoShield("a start may itself break it")
    start = plant.system.start.mean(axis=0)
    start[plant.axes] = doubted if lost is None else lost
    where = f"from the start {values(plant.system.states, start, '.9g')}"
    if lost is None:
        return NoShield(f"no safe actions were found {where}, though some may exist")
    who = "no controller" + " that obeys the rules" * bool(plant.problem.policy.shield)
    return NoShield(f"{where}, {who} can keep to it for ever", certain=True)

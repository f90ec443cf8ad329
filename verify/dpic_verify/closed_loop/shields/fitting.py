"""A shield from a safety game on cells: a tree that allows the actions which lead only to safe cells."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace

import numpy as np

from dpic.base.deadline import seconds_left
from dpic.tape.program import Integers
from dpic_verify.closed_loop.shields.games import Game, solved
from dpic_verify.closed_loop.shields.images import Mask
from dpic_verify.closed_loop.shields.options import Options
from dpic_verify.closed_loop.shields.partitions import fixed_point
from dpic_verify.closed_loop.shields.parts import parts_of, splits_in
from dpic_verify.closed_loop.shields.plants import OpenLoop
from dpic_verify.closed_loop.shields.problem import NoShield, Problem, Solution
from dpic_verify.closed_loop.shields.trees import Node, Table, grown, pruned
from dpic_verify.closed_loop.wording import values

MOST_SPLITS = 480  # some 6 KB of flash on a Cortex-M4
_WORK_OF_SHARPENING = 0.5
_SECONDS_A_WORK, _MOST_WORK = 4.0, 100.0  # a round that begins should end in time
_FITS = 6


def synthesise(problem: Problem) -> Solution | NoShield:
    work = min(seconds_left() / _SECONDS_A_WORK, _MOST_WORK)
    if isinstance(found := solved(problem, work), NoShield):
        return found
    game, options = found
    if not game.is_won or game.plant.may_start_broken:
        return _defeat(game, options, work)
    plant, (nodes, safe) = game.plant, _judged_nodes(game, options)
    inputs, unseen = _observed(plant)
    blind = f"the policy does not observe {' or '.join(unseen)}" if unseen else ""
    for _ in range(_FITS if inputs else 0):
        table = _table(game, options, inputs, nodes, safe)
        tree = _fitted(table, inputs, options, problem)
        unsuited = [leaf.cells[~table.suits(leaf.label)[table.kinds[leaf.cells]]] for leaf in tree.leaves()]
        if not len(lost := nodes[np.concatenate(unsuited)]):
            guards, clamps = parts_of(tree, inputs, options, problem)
            free = sum(leaf.weights.sum() for leaf in tree.leaves() if leaf.label.all())
            summary = (
                f"{splits_in([*guards, *clamps])} splits; all actions stay free in {free:.0%} of its set"
            )
            return Solution(summary + f"; {blind}, so it assumes the worst" * bool(blind), guards, clamps)
        # Where the tree cannot tell nodes apart, they are taken as single cells, or else given up.
        cells = np.flatnonzero(game.partition.is_cell & game.safe & game.hopeful)
        if len(cells) == len(nodes):
            game.safe[lost] = False
            safe = _safe_options(game, options, nodes, safe, shrinks=True)[game.safe[nodes]]
            nodes = nodes[game.safe[nodes]]
        else:
            nodes, safe = cells, _judged(game, options, cells)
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


def _judged(game: Game, options: Options, nodes: Integers) -> Mask:
    """The safe pieces of each node. A range is tried only if the levels at its corners are safe."""
    is_level = (options.places % 2 == 0).all(axis=1)
    safe = _safe_options(game, options, nodes, np.tile(is_level, (len(nodes), 1)))
    if is_level.all():
        return safe
    is_corner = (np.abs(options.places[:, None] - options.places) <= 1).all(axis=2) & is_level
    tried = ((~safe).astype(np.float32) @ is_corner.T == 0) & ~is_level
    return safe | _safe_options(game, options, nodes, tried)


def _judged_nodes(game: Game, options: Options) -> tuple[Integers, Mask]:
    """Nodes that make up the safe set, and their safe pieces.

    One is taken apart if it has none that the rules allow. So are the largest of those that lack some.
    """
    plant, size, done = game.plant, 1.0, []
    nodes, safe = np.zeros(0, np.int64), np.zeros((0, len(options.pieces)), np.bool_)
    fresh, most = game.partition.merged(game.safe & game.hopeful), math.inf
    while len(fresh) or (size > game.size and plant.work < most):
        if len(fresh):
            own = _judged(game, options, fresh)
            usable = game.rules.applied(game.partition.boxes[fresh], options.pieces)[2]
            is_stuck = ~(own & usable).any(axis=1) & ~game.partition.is_cell[fresh]
            is_free = own.all(axis=1) & ~is_stuck
            done.append(fresh[is_free])
            is_open = ~(is_stuck | is_free)
            nodes, safe = np.append(nodes, fresh[is_open]), np.vstack([safe, own[is_open]])
            fresh = game.partition.under(fresh[is_stuck])
            continue
        most = min(most, plant.work + _WORK_OF_SHARPENING)
        if not len(fresh := game.parts(nodes, size)):
            size *= 2**-0.5
        kept = ~np.isin(nodes, game.partition.parent[fresh])
        nodes, safe = nodes[kept], safe[kept]
    free = np.concatenate(done)
    return np.append(nodes, free), np.vstack([safe, np.ones((len(free), safe.shape[1]), np.bool_)])


def _observed(plant: OpenLoop) -> tuple[list[int], list[str]]:
    """The inputs that tell of the cells' variables alone, and the variables that none of those reads."""
    tape, obs = plant.sensed()
    states, axes = set(range(len(plant.system.states))), set(plant.axes.tolist())
    reads = [tape.needed([value])[0] & states for value in obs]
    inputs = [index for index, own in enumerate(reads) if own and own <= axes]
    unseen = sorted(axes.difference(*(reads[index] for index in inputs)))
    return inputs, [plant.system.states[axis] for axis in unseen]


def _table(game: Game, options: Options, inputs: list[int], nodes: Integers, safe: Mask) -> Table:
    boxes, (tape, obs) = game.partition.boxes[nodes], game.plant.sensed()
    shown = game.plant.sensed_images(tape, [obs[index] for index in inputs], boxes).hulls()
    shown = np.where(np.isnan(shown), [[-np.inf], [np.inf]], shown)
    usable, weights = game.rules.applied(boxes, options.pieces)[2], game.masses[nodes]
    rows = np.ascontiguousarray(np.packbits(np.hstack([safe, usable]), axis=1))
    _, firsts, kinds = np.unique(rows.view(f"V{rows.shape[1]}")[:, 0], return_index=True, return_inverse=True)
    ranges, places = None, options.places
    if places.size:
        spans = list(itertools.combinations_with_replacement(range(0, places.max() + 1, 2), 2))
        ends = np.array(list(itertools.product(spans, repeat=places.shape[1])))[:, None]
        ranges = np.asarray(((ends[..., 0] <= places) & (places <= ends[..., 1])).all(axis=2))
    return Table(shown, weights + 1e-300, kinds, safe[firsts], (safe & usable)[firsts], ranges)


def _fitted(table: Table, inputs: list[int], options: Options, problem: Problem) -> Node:
    """The least pruned tree whose shield is small enough, by bisection of the price of a split."""
    tree, low, high = grown(table, MOST_SPLITS), -24.0, 10.0
    for _ in range(12):
        middle = (low + high) / 2
        guards, clamps = parts_of(pruned(tree, 2**middle)[0], inputs, options, problem)
        low, high = (middle, high) if splits_in([*guards, *clamps]) > MOST_SPLITS else (low, middle)
    return pruned(tree, 2**high)[0]


def _defeat(game: Game, options: Options, work: float) -> NoShield:
    """Why a game was not won. With continuous actions, a start is surely lost only if it is to all ranges."""
    plant, doubted = game.plant, game.start_in(~game.safe | ~game.hopeful)
    if game.start_in(~game.hopeful) is not None and options.levels.size:
        game = Game(plant, game.measure, replace(options, moves=options.cover))
        game.solve(work)
    lost = game.start_in(~game.hopeful)
    if lost is None and doubted is None:
        return NoShield("a start may itself break it")
    start = plant.system.start.mean(axis=0)
    start[plant.axes] = doubted if lost is None else lost
    where = f"from the start {values(plant.system.states, start, '.9g')}"
    if lost is None:
        return NoShield(f"no safe actions were found {where}, though some may exist")
    policy = plant.problem.policy
    ranges = " and ".join(f"{own.name} from {own.low:g} to {own.high:g}" for own in policy.outputs)
    who = f"no controller with the policy's {ranges or 'actions'}" + " that obeys the rules" * bool(
        policy.shield
    )
    return NoShield(f"{where}, {who} can keep to it for ever", certain=True)

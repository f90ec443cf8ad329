"""From an engine's sets to a proof that the checker accepts.

The checker's arithmetic is not the engines', so its images differ a little. The sets are grown until they
hold those too. The linear programs are solved here, so that the checker only adds up their multipliers.
"""

from __future__ import annotations

import collections
import contextlib
import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from dpic.base.deadline import check_time
from dpic.tape.program import Floats, Integers
from dpic_verify.closed_loop.certificate import grids, parts, polyhedra
from dpic_verify.closed_loop.certificate.container import NotShownError, Proof
from dpic_verify.closed_loop.certificate.stages import Image
from dpic_verify.closed_loop.engines.findings import Reach
from dpic_verify.closed_loop.engines.portfolio import proofs_with_sets
from dpic_verify.closed_loop.loops import Loop
from dpic_verify.closed_loop.sets import simplex
from dpic_verify.closed_loop.sets.polyhedra import Polyhedra
from dpic_verify.closed_loop.sets.reachability import MAX_COORDINATES, Grid, Reachability

_DIGITS = 8  # of a box's ends: the file is smaller, and another machine's sine finds room in it
_MOST_REPAIRS, _PARTS_TRIED = 200, 256
_FIRST_MARGIN = 1e-9


def proof_of(reaches: Mapping[Loop, Reach]) -> Proof | None:
    """A part for each loop of a claim, from its own proof or else from another engine's."""
    obligations = [_part(*entry) for entry in reaches.items()]
    return {"kind": "steps", "obligations": obligations} if all(obligations) else None


def _part(loop: Loop, own: Reach) -> Proof | None:
    heading = {"variables": list(loop.system.states), "ignored": np.flatnonzero(~loop.relevant).tolist()}
    # The proof of an `eventually` is that of its least bound, which takes more sets than the claim needs.
    for reach in itertools.chain(
        [own] * (loop.claim.always or own.parts is not None), proofs_with_sets(loop.reduced)
    ):
        with contextlib.suppress(NotShownError), np.errstate(all="ignore"):
            if reach.polyhedra:
                return _of_polyhedra(loop, heading, reach.polyhedra)
            if reach.parts is not None:
                return _of_parts(loop, heading)
            if reach.grid:
                return _of_grid(loop, heading, reach.grid)
    return None


def _is_followed(loop: Loop, stages: Integers) -> Any:
    return stages < (math.inf if loop.claim.within is None else loop.claim.within)


def _of_parts(loop: Loop, heading: Proof) -> Proof:
    """Halve the starts until the checker can follow each part. It follows hundreds as quickly as one."""
    part = {"shape": "parts", **heading, "last": loop.claim.within}
    sets = parts.Parts(loop.policy, loop.system, loop.claim, part | {"halvings": []})
    boxes, halvings = sets.parts, list[list[int]]()
    wide = np.flatnonzero(sets.start[0] < sets.start[1]).tolist()
    for axis in itertools.islice(itertools.cycle(wide or [0]), _MOST_REPAIRS if wide else 1):
        is_tried = len(boxes) >= _PARTS_TRIED or not halvings
        failing = sets.failing(boxes) if is_tried else np.ones(len(boxes), np.bool_)
        if not failing.any():
            return part | {"halvings": halvings}
        halvings.append(np.where(failing, axis, -1).tolist())
        boxes = parts.halved(boxes[failing], np.full(failing.sum(), axis))
        if boxes.size > MAX_COORDINATES:
            break
    raise NotShownError


def _of_grid(loop: Loop, heading: Proof, grid: Grid) -> Proof:
    """The stages are computed afresh on the engine's grid, except that an invariant starts from its own."""
    attempt, n = Reachability(loop.reduced, grid), loop.n_states
    if loop.claim.always:
        collections.deque(attempt.run(), maxlen=0)
    repeats = attempt.steps > attempt.grid.accumulate_from and not len(attempt.fresh)
    last = int(attempt.grid.accumulate_from) if repeats else loop.claim.within
    last = attempt.steps + _MOST_REPAIRS if last is None else last
    ellipsoids = [
        [*own.row.real, -own.centre.real, *own.row.imag, -own.centre.imag, own.rate.real, own.rate.imag]
        for own in grid.ellipsoids
    ]
    arrays = {"into": grid.frame.into[:n, :n], "back": grid.frame.back[:n, :n], "ellipsoids": ellipsoids}
    arrays |= {"origin": grid.origin, "width": grid.width}
    part = {"shape": "boxes", **heading, "last": last} | {
        key: np.array(a).tolist() for key, a in arrays.items()
    }
    sets = grids.Grid(loop.policy, loop.system, loop.claim, part | {"sets": []})
    finished: list[list[float]] = []
    grown = sets.stage
    for step in range(last + _MOST_REPAIRS):
        keys, pieces = [sets.keys[:0]], [sets.boxes[:0]]
        for image, stages in sets.images(grown[_is_followed(loop, sets.stage[grown])], step == 0):
            if image.new is None:
                raise NotShownError
            for _, own_keys, own_pieces in sets.uncovered(image, stages):
                keys.append(own_keys)
                pieces.append(own_pieces)
        if step == last and repeats:
            keys.append(np.insert(attempt.cells.keys[: len(attempt.boxes)], 0, last, axis=1))
            pieces.append(attempt.boxes)
        if step <= last:  # no later step leads to the stage before
            finished += _listed(sets)
            sets.hold(keys[0], pieces[0])
        margin = grid.widening * min(max(step - last, 0) / 16, 1.0)
        grown = _grow(sets, np.concatenate(keys), np.concatenate(pieces), margin)
        if (len(finished) + len(sets.keys)) * n > MAX_COORDINATES:
            break
        if not len(grown):
            if not loop.claim.always and len(sets.keys):
                break
            return part | {"last": min(step, last), "sets": finished + _listed(sets)}
    raise NotShownError


def _listed(sets: grids.Grid) -> list[list[float]]:
    return [
        key + low + high for key, (low, high) in zip(sets.keys.tolist(), sets.boxes.tolist(), strict=True)
    ]


def _grow(sets: grids.Grid, keys: Integers, pieces: Floats, margin: Floats) -> Integers:
    """Make the sets hold some pieces, and where they grow a margin more. Gives the sets that changed."""
    new = keys[sets.places(keys) < 0]
    new = new[np.unique(grids.hashed(new), return_index=True)[1]]
    empty = np.broadcast_to([[math.inf], [-math.inf]], (len(new), *sets.boxes.shape[1:]))
    sets.hold(np.concatenate([sets.keys, new]), np.concatenate([sets.boxes, empty]))
    places = sets.places(keys)
    grown, outward = np.unique(places), np.array([[-1.0], [1.0]])
    extents = sets.boxes * outward
    np.maximum.at(extents, places, pieces * outward)
    extents, before = extents[grown], sets.boxes[grown] * outward
    edges = (sets.origin + (sets.keys[grown, None, 1:] + [[0], [1]]) * sets.width) * outward
    scale = 10.0 ** (_DIGITS - np.ceil(np.log10(np.abs(extents) + margin)))
    wider = np.fmin(np.ceil((extents + margin * np.isfinite(before)) * scale) / scale, math.inf)
    wider = np.where(
        np.isfinite(wider), np.minimum(wider, edges), extents
    )  # or it would seep into the next cell
    sets.boxes[grown] = np.where(extents > before, np.maximum(extents, wider), before) * outward
    return grown


def _of_polyhedra(loop: Loop, heading: Proof, attempt: Polyhedra) -> Proof:
    history, n = attempt.history, loop.n_states
    last = len(history) - 1
    if last > attempt.accumulate_from and attempt.is_closed:
        last = int(attempt.accumulate_from)
        history = [*history[:last], history[-1]]
    places = {key: place for place, key in enumerate((k, at) for k, own in enumerate(history) for at in own)}
    part = {
        "shape": "polyhedra",
        **heading,
        "last": last,
        "directions": attempt.template.directions[2 * n :].tolist(),
    }
    rows = [[stage, *history[stage][location]] for stage, location in places]
    sets = polyhedra.Polyhedra(loop.policy, loop.system, loop.claim, part | {"sets": rows, "multipliers": {}})
    grown, multipliers = np.arange(len(rows)), dict[int, dict[str, Any]]()
    for repair in range(last + _MOST_REPAIRS):
        limits, changed = list(sets.limits.copy()), set()
        multipliers |= {source: {} for source in grown.tolist()}
        for image, stages in sets.images(grown[_is_followed(loop, sets.stage[grown])], repair == 0):
            for row in np.flatnonzero(image.case.alive).tolist():
                bounds, weights = _solved(sets, image, row, stages[row])
                if weights:
                    multipliers.setdefault(int(image.sources[row]), {})[sets.name(image, row)] = weights
                if sets.covers(bounds, image, stages[row]):
                    continue
                if image.new is None or np.isnan(bounds).any():
                    raise NotShownError
                box = bounds[: 2 * n].reshape(1, 2, n) * [[-1], [1]]
                place = places.setdefault(
                    (min(stages[row] + 1, last), attempt.locations(box)[0]), len(places)
                )
                limits += [bounds[:-1]] * (place == len(limits))
                margin = min(_FIRST_MARGIN * 4 ** min(repair, 20), 1e-3) * np.abs(bounds[:-1])
                limits[place] = np.where(bounds[:-1] > limits[place], bounds[:-1] + margin, limits[place])
                changed.add(place)
        sets.hold(
            np.array([stage for stage, _ in places], np.int64), np.reshape(limits, (-1, len(sets.directions)))
        )
        if not loop.claim.always and last in sets.stage:
            break
        if not len(grown := np.array(sorted(changed), np.int64)):
            rows = [
                [stage, *(limit if math.isfinite(limit) else str(limit) for limit in own)]
                for stage, own in zip(sets.stage.tolist(), sets.limits.tolist(), strict=True)
            ]
            return part | {"sets": rows, "multipliers": dict(collections.ChainMap(*multipliers.values()))}
    raise NotShownError


def _solved(
    sets: polyhedra.Polyhedra, image: Image, row: int, stage: int
) -> tuple[Floats, list[list[float]]]:
    """A case's bounds, and the multipliers that show them, of which there are none if it needs none."""
    check_time()
    problem = sets.problem(image, row)
    weights = np.zeros((len(problem.objectives), len(problem.constraints)))
    constraints = problem.constraints * np.append(-1.0, np.ones(problem.constraints.shape[1] - 1))
    tableau, bounds = simplex.tableau_for(len(constraints), constraints.shape[1] - 1), problem.bounds(weights)
    for objectives in ([-1], range(len(weights) - 1)):
        if sets.covers(bounds, image, stage):
            break
        for objective in objectives:
            found = simplex.maximum(constraints, problem.objectives[objective, 1:].copy(), -math.inf, tableau)
            if (found == -math.inf) == (objective == -1):
                weights[objective] = tableau.multipliers
        bounds = problem.bounds(weights)
    return bounds, [[*place, float(weights[tuple(place)])] for place in np.argwhere(weights).tolist()]

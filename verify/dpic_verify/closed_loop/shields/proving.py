"""The proof that a shield keeps a system safe for ever, whatever the tree under it does.

The candidate is the controlled invariant set of the safety game. Nothing about it is trusted. The proof is an
induction: the starts lie in the set, and each action that the shield lets through leads from the set into it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dpic.policy.policy import Policy
from dpic.spec.claims import Claim
from dpic.tape.program import Integers
from dpic_verify.closed_loop import wording
from dpic_verify.closed_loop.certificate.cells import INSIDE, OUTSIDE
from dpic_verify.closed_loop.certificate.container import Proof
from dpic_verify.closed_loop.engines.falsification import falsify
from dpic_verify.closed_loop.engines.findings import Reach
from dpic_verify.closed_loop.loops import Loop
from dpic_verify.closed_loop.results import ClaimResult
from dpic_verify.closed_loop.shields.games import Game, solved
from dpic_verify.closed_loop.shields.images import Mask
from dpic_verify.closed_loop.shields.options import Options, Permissions
from dpic_verify.closed_loop.shields.partitions import Partition, fixed_point
from dpic_verify.closed_loop.shields.problem import NoShield, Problem, without_trees

_MORE_ROUNDS = 3  # for a shield that was made for other starts or other claims
_WORK_OF_CUTTING = 4.0


@dataclass(frozen=True, eq=False)
class Invariant:
    """The states that keep to the claim in the cells `inside`, which bound the variables at `axes`."""

    partition: Partition
    inside: Mask
    axes: Integers


def verdicts(problem: Problem, claims: Sequence[Claim]) -> dict[Claim, ClaimResult]:
    """A proof of each of the claims that make up a problem, or of none."""
    policy, system = problem.policy, problem.system
    if not claims or not (system.flow or next(falsify(Loop(policy, system, problem.claim))) is None):
        return {}
    if (invariant := invariant_of(problem)) is None:
        return {}
    method = f"induction over {invariant.inside.sum():,} cells, for every action that the shield allows"
    if system.flow:
        from dpic_verify.closed_loop.flow.plants import plant_of
        from dpic_verify.closed_loop.flow.verdicts import proved

        return {claim: proved(plant_of(policy, system, claim), claim.within, method) for claim in claims}
    results = {}
    for claim in claims:
        result = wording.proved({Loop(policy, system, claim): Reach(0, method, True)}, None)
        others = [other.name for other in claims if other is not claim]
        results[claim] = replace(result, certify=partial(_certificate, invariant, system.states, others))
    return results


def _certificate(invariant: Invariant, variables: Sequence[str], others: list[str]) -> Proof:
    """The cells as the checker reads them. A part of the tree that has none inside becomes one node."""
    tree, levels = invariant.partition, [np.zeros(1, np.int64)]
    while len(splits := levels[-1][~tree.is_cell[levels[-1]]]):
        levels.append((tree.left[splits, None] + [0, 1]).ravel())
    has_inside = invariant.inside.copy()
    for level in reversed(levels[1:]):
        has_inside[tree.parent[level[::2]]] = has_inside[level[::2]] | has_inside[level[1::2]]
    order = np.concatenate([levels[0], *(level[has_inside[tree.parent[level]]] for level in levels[1:])])
    nodes = np.where(has_inside, np.where(tree.is_cell, INSIDE, invariant.axes[tree.axis]), OUTSIDE)[order]
    ignored = np.setdiff1d(range(len(variables)), invariant.axes).tolist()
    part = {"shape": "cells", "variables": list(variables), "ignored": ignored, "last": 0}
    part |= {"nodes": nodes.tolist(), "cuts": tree.cut[order[nodes >= 0]].tolist()}
    return {"kind": "steps", "obligations": [part]} | ({"together_with": others} if others else {})


def invariant_of(problem: Problem) -> Invariant | None:
    """A set that proves the claim of the problem's policy, and of any other with its shield."""
    if isinstance(found := solved(replace(problem, policy=without_trees(problem.policy))), NoShield):
        return None
    game, options = found
    for more in range(_MORE_ROUNDS + 1):
        if game.plant.may_start_broken or not game.is_won or (more and not game.play_round()):
            break
        if (inside := _inductive(game, options, problem.policy)) is not None:
            return Invariant(game.partition, inside & game.partition.is_cell, game.plant.axes)
    return None


def _inductive(game: Game, options: Options, policy: Policy) -> Mask | None:
    """Safe cells, with the starts among them, that the policy cannot leave. Large ones are cut to show it."""
    plant, shield = game.plant, Permissions(game.plant, policy)
    most = plant.work + _WORK_OF_CUTTING

    def leaving(cells: Integers, inside: Mask, shrinks: bool) -> Integers:
        boxes, stays = game.partition.boxes[cells], np.ones((len(cells), 1), np.bool_)
        images = plant.images(boxes, *shield.taken(boxes, options))
        plant.work += fixed_point(game.partition, inside, cells, images, stays, shrinks=shrinks)
        return cells[~(stays[:, 0] & inside[cells])]

    def safe_cells() -> Integers:
        return np.flatnonzero(game.partition.is_cell & game.safe)

    cells, is_closed = safe_cells(), True
    while len(cells) and plant.work < most:
        failed = leaving(cells, game.safe, False)
        cells = game.divide(failed, game.size)
        is_closed &= len(cells) == 2 * len(failed)
    if is_closed and not len(cells):
        return game.safe
    while True:
        failed = leaving(safe_cells(), inside := game.safe.copy(), True)
        inside[failed] = False
        if inside[game.partition.touching(plant.start)].all():
            return inside
        if plant.work > most or not len(game.divide(failed, game.size)):
            return None

"""The proof that a shield keeps a system safe for ever, whatever the tree under it does.

The candidate is the controlled invariant set of the safety game. Nothing about it is trusted. The proof is an
induction: the starts lie in the set, and each action that the shield lets through leads from the set into it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dpic.base.deadline import seconds_left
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
from dpic_verify.closed_loop.shields.problem import NoShield, Problem, with_rules_only

_MORE_ROUNDS = 3  # for a shield that was made for other starts or other claims
_WORK_OF_CUTTING = 4.0


@dataclass(frozen=True, eq=False)
class Invariant:
    """The states that keep to the claim in the boxes of some `nodes`, which bound the variables at `axes`."""

    partition: Partition
    nodes: Integers
    axes: Integers


def verdicts(problem: Problem, claims: Sequence[Claim]) -> dict[Claim, ClaimResult]:
    """A proof of each of the claims that make up a problem, or of none."""
    policy, system = problem.policy, problem.system
    if not claims or not (system.flow or next(falsify(Loop(policy, system, problem.claim))) is None):
        return {}
    if (invariant := invariant_of(problem)) is None:
        return {}
    method = f"induction over {len(invariant.nodes):,} cells, for every action that the shield allows"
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
    has_inside = np.zeros(len(invariant.partition.left), np.bool_)
    has_inside[invariant.nodes] = True
    tree, levels = (
        invariant.partition._replace(left=invariant.partition.left * ~has_inside),
        [np.zeros(1, np.int64)],
    )
    while len(level := tree.under(levels[-1])):
        levels.append(level)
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
    ruled = replace(problem, policy=with_rules_only(problem.policy))
    if isinstance(found := solved(ruled, seconds_left() / 2), NoShield):
        return None
    game, options = found
    for more in range(_MORE_ROUNDS + 1):
        if game.plant.may_start_broken or not game.is_won or (more and not game.play_round()):
            break
        if (nodes := _inductive(game, options, problem.policy)) is not None:
            return Invariant(game.partition, nodes, game.plant.axes)
    return None


def _inductive(game: Game, options: Options, policy: Policy) -> Integers | None:
    """Nodes that hold the starts, and that no allowed action leaves. Each is as large as it can be shown."""
    plant, shield = game.plant, Permissions(game.plant, policy, options)
    most = plant.work + max(_WORK_OF_CUTTING, plant.work)

    def staying(nodes: Integers, inside: Mask, shrinks: bool) -> Mask:
        images, stays = shield.images(game.partition.boxes[nodes]), np.ones((len(nodes), 1), np.bool_)
        plant.work += fixed_point(game.partition, inside, nodes, images, stays, shrinks=shrinks)
        return stays[:, 0]

    nodes, shown, is_open = game.partition.merged(game.safe), [], False
    while len(nodes) and plant.work < most:
        stays = staying(nodes, game.safe, False)
        shown.append(nodes[stays])
        game.divide(nodes[~stays & game.partition.is_cell[nodes]], game.size)
        is_open |= bool(game.partition.is_cell[nodes[~stays]].any())
        nodes = game.partition.under(nodes[~stays])
    if not (is_open or len(nodes)):
        return np.concatenate(shown)
    # The shield does not keep all of the set, but it may keep a part that holds the starts.
    while True:
        cells, inside = np.flatnonzero(game.partition.is_cell & game.safe), game.safe.copy()
        stays = staying(cells, inside, True)
        assert stays[inside[cells]].all()
        if inside[game.partition.touching(plant.start)].all():
            return cells[inside[cells]]
        if plant.work > most or not len(game.divide(cells[~inside[cells]], game.size)):
            return None

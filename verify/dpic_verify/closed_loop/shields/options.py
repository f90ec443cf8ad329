"""The actions as a few boxes, and which of them a policy's own shield lets through in a cell."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import cast

import numpy as np

from dpic.policy.decision import Arithmetic, clamped
from dpic.policy.policy import Policy
from dpic.policy.shield import ROUNDING
from dpic.spec.systems import System
from dpic.tape.lowering import TapeArithmetic
from dpic.tape.program import Floats, Integers
from dpic_verify.closed_loop.shields.images import Images, Mask
from dpic_verify.closed_loop.shields.plants import OpenLoop

MOST_JOINT_ACTIONS = 64
STEPS = {1: 8, 2: 4, 3: 2}  # into which an output's range is cut, by the number of outputs
_PADDING = 2.0**-10


@dataclass(frozen=True, eq=False)
class Options:
    """`pieces` are (low, high) boxes that hold every action: each joint index, or parts of the outputs.

    Along an output, they are by turns one of its `levels` and the range up to the next. The first and the
    last reach out to the policy's bounds. `places` numbers them so. The game is played with the `moves`.
    """

    pieces: Floats
    moves: Floats
    levels: Floats
    places: Integers

    @property
    def padding(self) -> Floats:
        """For each output, the room to leave beside a rule's limit, enough for intervals to show it."""
        return np.asarray(_PADDING * np.ptp(self.levels, axis=0) + 1e-37)

    @property
    def cover(self) -> Floats:
        """The pieces without those that lie on the edge of others."""
        is_edge = (self.places % 2 == 0) & (self.places > 0) & (self.places < self.places.max(initial=0))
        return np.asarray(self.pieces[~is_edge.any(axis=1)])


def options_of(policy: Policy, system: System) -> Options:
    if not policy.outputs:
        indices = np.arange(len(policy.joint_actions), dtype=np.float64).reshape(-1, 1, 1).repeat(2, axis=1)
        return Options(indices, indices, np.zeros((0, 0)), np.zeros((len(indices), 0), np.int64))
    own, steps = np.array([(each.low, each.high) for each in policy.outputs]).T, STEPS[len(policy.outputs)]
    taken = own.clip(np.min(system.outputs), np.max(system.outputs)) if system.outputs else own
    levels = np.linspace(taken[0], taken[1], steps + 1).astype(np.float32).clip(*own)
    edges = np.vstack([own[:1], levels.repeat(2, axis=0)[1:-1], own[1:]])
    places = np.array(list(itertools.product(range(2 * steps + 1), repeat=len(policy.outputs))))
    outputs = np.arange(len(policy.outputs))
    pieces = np.stack([edges[places, outputs], edges[places + 1, outputs]], axis=1)
    moves = np.array(list(itertools.product(*levels[:: min(steps // 2, 2)].T)))
    return Options(pieces, np.stack([moves] * 2, axis=1), levels, places)


class Permissions:
    """What a policy's shield does to actions, for any body."""

    def __init__(self, plant: OpenLoop, policy: Policy, options: Options) -> None:
        self._plant, self._policy, self._options = plant, policy, options
        self._tape, obs = tape, _ = plant.sensed()
        ops = cast("Arithmetic[int, int]", TapeArithmetic(tape, obs))
        if policy.outputs:  # `clamped` never falls as the body's value rises
            ends = [(index, end) for index, own in enumerate(policy.outputs) for end in (own.low, own.high)]
            self._values = [clamped(ops, policy, index, tape.number(end)) for index, end in ends]
        else:
            applies = [ops.condition(guard.when) for guard in policy.guards]
            barred = [tape.any_of(applies[guard] for guard in guards) for guards in policy.guards_against]
            self._values = [tape.any_of([tape.negation(own), tape.all_of(barred)]) for own in barred]

    def _cases(self, states: Floats) -> Images:
        """For each box, bounds on whether each joint action may be taken, or on each output's two ends."""
        found = self._plant.sensed_images(self._tape, self._values, states)
        if outputs := self._policy.outputs:
            widest = np.array([(own.low, own.high) for own in outputs]).T.repeat(2, axis=1)
            found = found._replace(boxes=np.where(np.isnan(found.boxes), widest, found.boxes))
        return found

    def applied(self, states: Floats, actions: Floats) -> tuple[Floats, Mask, Mask]:
        """For each box and action: what it may become, whether it may be allowed, and if it surely is."""
        bounds = self._cases(states if self._policy.shield else states[:1]).hulls()
        bounds, shape = np.broadcast_to(bounds, (len(states), *bounds.shape[1:])), (len(states), len(actions))
        if not self._policy.outputs:
            return np.broadcast_to(actions, (*shape, 2, 1)), bounds[:, 1] != 0, bounds[:, 0] == 1
        floors, ceilings = bounds[:, None, :, ::2].copy(), bounds[:, None, :, 1::2].copy()
        if any(clamp.limits for clamp in self._policy.clamps):
            floors[:, :, 1] += 2 * (ROUNDING * np.abs(floors[:, :, 1]) + self._options.padding)
            ceilings[:, :, 0] -= 2 * (ROUNDING * np.abs(ceilings[:, :, 0]) + self._options.padding)
        moved = np.minimum(np.maximum(actions, floors), ceilings)
        return moved, np.ones(shape, np.bool_), np.ones(shape, np.bool_)

    def images(self, states: Floats) -> Images:
        """For each box, one image that holds where it may go under all that the policy may do there."""
        cases, pieces = self._cases(states), self._options.cover
        if self._policy.outputs:
            # Each case is taken alone, since the actions between two ranges need not be safe.
            rows = np.unique(
                np.column_stack([cases.owners, cases.boxes[:, 0, ::2], cases.boxes[:, 1, 1::2]]), axis=0
            )
            owners, (low, high) = rows[:, 0].astype(np.int64), np.split(rows[:, None, 1:], 2, axis=2)
            lows, highs = np.maximum(pieces[:, 0], low), np.minimum(pieces[:, 1], high)
            actions = np.stack([lows, highs], axis=2)
            wanted = ((lows < highs) | ((lows == highs) & (low == high))).all(axis=2)
        else:
            owners, wanted = np.arange(len(states)), cases.hulls()[:, 1] != 0
            actions = np.broadcast_to(pieces, (len(states), *pieces.shape))
        assert cases.counts.all()
        found = self._plant.images(states[owners], actions, wanted)
        return found.grouped(owners.repeat(len(pieces)), len(states))

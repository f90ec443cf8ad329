"""One stage that leads into itself, made of some cells of a k-d tree."""

from __future__ import annotations

import math

import numpy as np

from dpic.base.deadline import check_time
from dpic.base.errors import DpicError
from dpic.policy.policy import Policy
from dpic.spec.claims import Claim
from dpic.spec.systems import System
from dpic_verify.closed_loop.certificate.cases import Integers
from dpic_verify.closed_loop.certificate.container import Proof
from dpic_verify.closed_loop.certificate.stages import Image, Stages, numbers, whole

INSIDE, OUTSIDE = -1, -2


class Cells(Stages):
    """`nodes` lists a tree level by level: a variable's place for a split, or else INSIDE or OUTSIDE.

    Split k sends the states that are at most `cuts[k]` to node 2k + 1, and the others to node 2k + 2.
    """

    def __init__(self, policy: Policy, system: System, claim: Claim, proof: Proof) -> None:
        super().__init__(policy, system, claim, proof)
        self.nodes = nodes = whole(numbers(proof, "nodes", -1), "a node", OUTSIDE, self.n - 1)
        self.cuts, self.split = numbers(proof, "cuts", int((nodes >= 0).sum())), np.cumsum(nodes >= 0) - 1
        is_early = (2 * self.split + 1 <= np.arange(len(nodes))) & (nodes >= 0)
        if self.last or len(nodes) != 2 * len(self.cuts) + 1 or is_early.any():
            raise DpicError("'nodes' are no tree, or 'last' is not 0")
        boxes, order = np.zeros((len(nodes), 2, self.n)), np.zeros(len(nodes))
        boxes[0], level, width = np.where(self.ignored, 0.0, [[-math.inf], [math.inf]]), np.zeros(1, int), 1.0
        while len(level := level[nodes[level] >= 0]):
            check_time()
            left, axes, cuts = 2 * self.split[level] + 1, nodes[level], self.cuts[self.split[level]]
            boxes[left] = boxes[left + 1] = boxes[level]
            boxes[left, 1, axes] = np.minimum(boxes[level, 1, axes], cuts)
            boxes[left + 1, 0, axes] = np.maximum(boxes[level, 0, axes], np.nextafter(cuts, math.inf))
            order[left], order[left + 1] = order[level], order[level] + width
            level, width = np.concatenate([left, left + 1]), width / 2
        if (boxes[:, 0] > boxes[:, 1]).any():
            raise DpicError("a cut lies outside its cell")
        # Neighbours take the same ways through the policy, so they are checked together.
        self.boxes = boxes[nodes == INSIDE][np.argsort(order[nodes == INSIDE])]
        self.stage = np.zeros(len(self.boxes), np.int64)

    def escapes(self, image: Image, stages: Integers) -> Integers:
        rows = np.flatnonzero(image.case.alive)
        if image.new is None:
            return rows
        low, high = (
            np.array([np.broadcast_to(getattr(form, side), len(stages)) for form in image.new])
            for side in ("low", "high")
        )
        if (unknown := np.isnan(low[:, rows]).any(axis=0) | np.isnan(high[:, rows]).any(axis=0)).any():
            return np.asarray(rows[unknown])
        rows = rows[~(low[:, rows] > high[:, rows]).any(axis=0)]
        at = np.zeros(len(rows), np.int64)
        while len(rows) and not (self.nodes[at] == OUTSIDE).any():
            check_time()
            rows, at = rows[self.nodes[at] >= 0], at[self.nodes[at] >= 0]
            axes, split = self.nodes[at], self.split[at]
            left, right = low[axes, rows] <= self.cuts[split], high[axes, rows] > self.cuts[split]
            rows, at = (
                np.append(rows[left], rows[right]),
                np.append(2 * split[left] + 1, 2 * split[right] + 2),
            )
        return np.asarray(rows[self.nodes[at] == OUTSIDE])

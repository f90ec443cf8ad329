"""Stages that the checker computes itself: an affine image of each part of the starts, step after step."""

from __future__ import annotations

import math

import numpy as np

from dpic.base.errors import DpicError
from dpic.policy.policy import Policy
from dpic.spec.claims import Claim
from dpic.spec.systems import System
from dpic_verify.closed_loop.certificate.arithmetic import ROUNDING, Floats, Form, linear
from dpic_verify.closed_loop.certificate.cases import Case, Integers
from dpic_verify.closed_loop.certificate.container import NotShownError, Proof
from dpic_verify.closed_loop.certificate.stages import START, Stages, numbers, whole

_MOST_CASES = 256  # of one part, at one step
_PARTS_AT_ONCE = 4096


def halved(boxes: Floats, axes: Integers) -> Floats:
    """The lower halves of (low, high) boxes, each along its axis, and then the upper halves."""
    lower, upper, rows = boxes.copy(), boxes.copy(), np.arange(len(boxes))
    lower[rows, 1, axes] = upper[rows, 0, axes] = boxes[rows, :, axes].mean(axis=1)
    return np.concatenate([lower, upper])


class Parts(Stages):
    """`halvings` has a list for each round: the axis along which each box is halved, or -1 if it is a part.

    The first round has the box of starts, and each later one the halves that the one before made.
    """

    def __init__(self, policy: Policy, system: System, claim: Claim, proof: Proof) -> None:
        super().__init__(policy, system, claim, proof)
        if not isinstance(rounds := proof.get("halvings"), list):
            raise DpicError("it holds no list of halvings")
        parts, boxes = [], self.start[None]
        for entry in rounds:
            axes = whole(numbers({"halvings": entry}, "halvings", len(boxes)), "an axis", -1, self.n - 1)
            parts.append(boxes[axes < 0])
            boxes = halved(boxes[axes >= 0], axes[axes >= 0])
        self.parts = np.concatenate([*parts, boxes])
        self._starts, self._forms = self.parts, np.zeros((self.n, self.n + 4, 0))

    def __len__(self) -> int:
        return len(self.parts)

    def start_boxes(self) -> Floats:
        return self._starts

    def state(self, case: Case, coordinates: list[Form], sources: Integers) -> list[Form]:
        if sources[0] == START:
            return coordinates
        return [
            linear(zip(slopes, coordinates, strict=True), centre, error, low, high)
            for low, high, error, centre, *slopes in self._forms[:, :, sources]
        ]

    def check(self) -> None:
        if (failing := self.failing(self.parts)).any():
            raise NotShownError(f"an episode from part {failing.argmax()} of the starts may break the claim")

    def failing(self, parts: Floats) -> np.ndarray:
        """For each box of starts, whether it is not shown to keep the claim."""
        batches = range(0, len(parts), _PARTS_AT_ONCE)
        return np.concatenate([self._failing(parts[first : first + _PARTS_AT_ONCE]) for first in batches])

    def _failing(self, parts: Floats) -> np.ndarray:
        n, within, failing = self.n, self.claim.within, np.zeros(len(parts), np.bool_)
        self._starts, self.boxes, self.stage = parts, parts[:0], np.zeros(0, np.int64)
        owners = np.arange(len(parts))
        for step in range(int(min(self.last, math.inf if within is None else within)) + 1):
            found, forms = [owners[:0]], [self._forms[:, :, :0]]
            for image, _ in self.images(np.arange(len(self.stage)), step == 0):
                own = owners[image.sources if step else image.case.rows][image.case.alive]
                if image.new is None:
                    failing[own] = True
                    continue
                found.append(own)
                forms.append(np.array([self._kept(form, image.case) for form in image.new]))
            owners = np.concatenate(found)
            failing |= np.bincount(owners, minlength=len(parts)) > _MOST_CASES
            self._forms, owners = (
                np.concatenate(forms, axis=2)[:, :, ~failing[owners]],
                owners[~failing[owners]],
            )
            self.boxes, self.stage = np.full((len(owners), 2, n), [[-1.0], [1.0]]), np.full(len(owners), step)
            if not len(owners):
                break
        if not (self.claim.always and step == within):
            failing[owners] = True
        return failing

    def _kept(self, form: Form, case: Case) -> Floats:
        """Rows of low, high, error, centre and slopes. The disturbances' slopes go into the error."""
        error = form.error + np.abs(form.terms[1 + self.n :]).sum(axis=0) + ROUNDING * form.size
        rows = np.broadcast_arrays(form.low, form.high, error, *form.terms[: 1 + self.n], case.alive)[:-1]
        return np.array(rows)[:, case.alive]

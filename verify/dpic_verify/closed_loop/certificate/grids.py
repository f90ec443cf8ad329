"""Stages made of boxes, at most one in each cell of a grid, in coordinates of the proof's choice."""

from __future__ import annotations

import math
from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from dpic.base.deadline import check_time
from dpic.base.errors import DpicError
from dpic.policy.policy import Policy
from dpic.spec.claims import Claim
from dpic.spec.systems import System
from dpic_verify.closed_loop.certificate.arithmetic import (
    HUGE,
    ROUNDING,
    TINY,
    Floats,
    Form,
    linear,
    product,
    variable,
)
from dpic_verify.closed_loop.certificate.cases import Case, Integers
from dpic_verify.closed_loop.certificate.container import NotShownError, Proof
from dpic_verify.closed_loop.certificate.stages import START, Image, Stages, numbers, whole

_FARTHEST_CELL, _PIECES_AT_ONCE = 2.0**40, 1 << 19


class Grid(Stages):
    """A set's box bounds `into @ state`, and then a level for each ellipsoid.

    An ellipsoid is two rows, each of weights and an offset, and then a complex rate. The rows give a complex
    number, whose squared size is at most the level. The check is tight if a step multiplies it by the rate.
    """

    def __init__(self, policy: Policy, system: System, claim: Claim, proof: Proof) -> None:
        super().__init__(policy, system, claim, proof)
        n = self.n
        self.into, self.back = numbers(proof, "into", n, n), numbers(proof, "back", n, n)
        self.ellipsoids = numbers(proof, "ellipsoids", -1, 2 * n + 4)
        if len(self.ellipsoids) > n or np.abs(self.ellipsoids).max(initial=0) > HUGE:
            raise DpicError("'ellipsoids' are too many or too large")
        axes = n + len(self.ellipsoids)
        self.origin, self.width = numbers(proof, "origin", axes), numbers(proof, "width", axes)
        sets = numbers(proof, "sets", -1, 1 + 3 * axes)
        whole(sets[:, 0], "a stage", 0, self.last)
        keys = whole(sets[:, : 1 + axes], "a cell", -_FARTHEST_CELL, _FARTHEST_CELL)
        self.hold(keys, sets[:, 1 + axes :].reshape(-1, 2, axes))
        self._plain = (self.into == np.eye(n)).all(axis=1)
        exact = np.vectorize(Fraction, otypes=[object])
        defect = np.abs(exact(self.back) @ exact(self.into) - np.eye(n, dtype=int)).sum(axis=1).max()
        if defect > 0.25 or not (self.width > 0).all():
            raise NotShownError("'back' does not undo 'into', or a cell has no width")
        self._defect = float(defect)

    def hold(self, keys: Integers, boxes: Floats) -> None:
        """Take these sets. A key is the stage and then the cell."""
        self.keys, self.stage, self.boxes = keys, keys[:, 0], boxes
        self._order = np.argsort(codes := hashed(keys))
        self._codes = codes[self._order]

    def places(self, keys: Integers) -> Integers:
        """The set that has each key, or -1."""
        if not len(self.keys):
            return np.full(len(keys), -1)
        found = self._order[np.searchsorted(self._codes[:-1], hashed(keys))]
        return np.where((self.keys[found] == keys).all(axis=1), found, -1)

    def start_boxes(self) -> Floats:
        state = [variable(self.start[:, :, None], axis) for axis in range(self.n)]
        box = np.pad(_boxes(self._projected(state), 1), [(0, 0), (0, 0), (0, len(self.ellipsoids))])
        return np.concatenate([pieces for _, _, pieces in self._cut(box)])

    def state(self, case: Case, coordinates: list[Form], sources: Integers) -> list[Form] | None:
        own, levels = coordinates[: self.n], coordinates[self.n :]
        state = own
        if not self._plain.all():
            # The state is `back @ own` less `(back @ into - I) @ state`, and at most twice the first in size.
            rough = [linear(zip(row, own, strict=True)) for row in self.back]
            error = 2 * self._defect * np.max([value.size for value in rough], axis=0) + TINY
            triples = zip(self._plain, own, rough, strict=True)
            state = [
                exact if plain else linear([(1.0, value)], 0.0, error) for plain, exact, value in triples
            ]
        for ellipsoid, level in zip(self.ellipsoids, levels, strict=True) if sources[0] != START else ():
            point = _point(ellipsoid, state)
            if not case.less(_dot(point, point), level, False):
                return None
        return state

    def _projected(self, state: list[Form]) -> list[Form]:
        triples = zip(self._plain, state, self.into, strict=True)
        return [own if plain else linear(zip(row, state, strict=True)) for plain, own, row in triples]

    def _levels(self, image: Image, new: list[Form], is_start: bool) -> Iterator[Form]:
        """At least |after|², which is |turned|² + (after - turned) · (after + turned)."""
        for ellipsoid, level in zip(self.ellipsoids, image.coordinates[self.n :], strict=True):
            before, after, (real, imaginary) = (
                _point(ellipsoid, image.old),
                _point(ellipsoid, new),
                ellipsoid[-2:],
            )
            turned = [
                linear(zip(row, before, strict=True)) for row in ((real, -imaginary), (imaginary, real))
            ]
            less, more = (
                [linear([(1.0, a), (sign, b)]) for a, b in zip(after, turned, strict=True)]
                for sign in (-1.0, 1.0)
            )
            gain = (real**2 + imaginary**2) * (1 + ROUNDING) + TINY
            yield _dot(after, after) if is_start else linear([(gain, level), (1.0, _dot(less, more))])

    def escapes(self, image: Image, stages: Integers) -> Integers:
        if image.new is None:
            return np.flatnonzero(image.case.alive)
        return next((rows for rows, _, _ in self.uncovered(image, stages) if len(rows)), stages[:0])

    def uncovered(self, image: Image, stages: Integers) -> Iterator[tuple[Integers, Integers, Floats]]:
        """The pieces of a case's next states that no set holds: their rows in the case, keys and boxes."""
        assert image.new is not None
        forms = [*self._projected(image.new), *self._levels(image, image.new, stages[0] == START)]
        boxes = _boxes(forms, len(stages))
        rows = np.flatnonzero(image.case.alive & ~(boxes[:, 0] > boxes[:, 1]).any(axis=1))
        for owners, cells, pieces in self._cut(boxes[rows]):
            keys = np.column_stack([np.minimum(stages[rows[owners]] + 1, self.last), cells])
            places = self.places(keys)
            out = places < 0
            held, within = self.boxes[places[~out]], pieces[~out]
            out[~out] = ~((held[:, 0] <= within[:, 0]) & (within[:, 1] <= held[:, 1])).all(axis=1)
            yield rows[owners[out]], keys[out], pieces[out]

    def _cut(self, boxes: Floats) -> Iterator[tuple[Integers, Integers, Floats]]:
        """Batches of pieces: which box each is of, its cell, and its own box.

        Along an axis, a box's pieces begin where it does, meet each other and end where it does. So they
        cover it, however the cells' edges are rounded.
        """
        low, high, origin, width = boxes[:, 0], boxes[:, 1], self.origin, self.width
        first, last = (
            np.floor((end - origin) / width).clip(-_FARTHEST_CELL, _FARTHEST_CELL) for end in (low, high)
        )
        last -= (first < last) & (high <= origin + last * width)
        first += (first < last) & (low >= origin + (first + 1) * width)
        totals = (last - first + 1).prod(axis=1)
        if not (np.isfinite(boxes).all() and (totals <= _PIECES_AT_ONCE).all()):
            raise NotShownError("a start or a step has no bound, or spans too many cells")
        batches = np.cumsum(totals) // _PIECES_AT_ONCE
        for rows in np.split(np.arange(len(boxes)), 1 + np.flatnonzero(np.diff(batches))):
            check_time()
            counts = totals[rows].astype(np.int64)
            owners = rows.repeat(counts)
            rest, cells = np.arange(len(owners)) - (np.cumsum(counts) - counts).repeat(counts), first[owners]
            for axis, sizes in enumerate((last - first + 1).astype(np.int64)[owners].T):
                rest, offset = np.divmod(rest, sizes)
                cells[:, axis] += offset
            lows = np.where(
                cells == first[owners], low[owners], np.minimum(origin + cells * width, high[owners])
            )
            highs = np.where(
                cells == last[owners], high[owners], np.maximum(origin + (cells + 1) * width, low[owners])
            )
            yield owners, cells.astype(np.int64), np.stack([lows, highs], axis=1)


def hashed(keys: Integers) -> Integers:
    """A number for each row. Two rows that share one can only make a check fail."""
    codes = np.zeros(len(keys), np.int64)
    for column in keys.T:
        codes = (codes + column + 1) * 0x5851F42D4C957F2D
        codes ^= (codes >> 32) & 0xFFFFFFFF
    return codes


def _boxes(forms: list[Form], count: int) -> Floats:
    return np.array([np.broadcast_to([form.low, form.high], (2, count)) for form in forms]).transpose(2, 1, 0)


def _point(ellipsoid: Floats, state: list[Form]) -> list[Form]:
    return [linear(zip(row[:-1], state, strict=True), row[-1]) for row in ellipsoid[:-2].reshape(2, -1)]


def _dot(left: list[Form], right: list[Form]) -> Form:
    """In real arithmetic. Its ends are not NaN."""
    products = list(map(product, left, right))
    low, high = products[0].low + products[1].low, products[0].high + products[1].high
    low, high = (
        np.fmax(np.nextafter(low, -math.inf), -math.inf),
        np.fmin(np.nextafter(high, math.inf), math.inf),
    )
    return linear([(1.0, part) for part in products], 0.0, 0.0, low, high)

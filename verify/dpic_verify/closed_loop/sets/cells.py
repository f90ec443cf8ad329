"""A set of states as a union of boxes, one in each occupied cell of an unbounded grid, with widening."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dpic.base.kernels import inner, kernel
from dpic.tape.program import Floats, Integers

_FARTHEST_CELL = 2.0**40
_EXACT_GROWTHS = 6


class Cells(NamedTuple):
    """A hash table of cells. Along an axis, cell k starts at `origin + k * width`.

    The first `used[0]` rows are in use: `keys[c]` is a cell's place and `boxes[c]` its (low, high).
    `grown[c]` is set whenever the box grows, and `growths[c]` counts the times that it was cleared again.
    `slots` holds 1 + c, or 0.
    """

    origin: Floats
    width: Floats
    widening: Floats
    used: Integers
    keys: Integers
    boxes: Floats
    grown: NDArray[np.bool_]
    growths: NDArray[np.int32]
    slots: NDArray[np.int32]


def empty_cells(origin: Floats, width: Floats, widening: Floats, room: int) -> Cells:
    capacity = 1 << max(room - 1, 15).bit_length()
    return Cells(
        origin,
        width,
        widening,
        np.zeros(1, np.int64),
        np.empty((capacity, len(width)), np.int64),
        np.empty((capacity, 2, len(width))),
        np.zeros(capacity, np.bool_),
        np.zeros(capacity, np.int32),
        np.zeros(2 * capacity, np.int32),
    )


def doubled(cells: Cells) -> Cells:
    """The same cells, with room for as many again."""
    larger = empty_cells(cells.origin, cells.width, cells.widening, 2 * len(cells.keys))
    for name in ("used", "keys", "boxes", "grown", "growths"):
        old = getattr(cells, name)
        getattr(larger, name)[: len(old)] = old
    _fill_slots(larger)
    return larger


@kernel
def _fill_slots(cells: Cells) -> None:
    for cell in range(cells.used[0]):
        cells.slots[_slot(cells.slots, cells.keys, cells.keys[cell])] = cell + 1


@inner
def _slot(slots: NDArray[np.int32], keys: Integers, key: Integers) -> int:
    """The slot that holds a key, or the free one where it belongs."""
    mixed = 0
    for axis in range(len(key)):
        mixed = (mixed ^ key[axis]) * 0x2545F4914F6CDD1D
        mixed ^= mixed >> 29
    slot = mixed & (len(slots) - 1)
    while slots[slot]:
        same = True
        for axis in range(len(key)):
            same &= keys[slots[slot] - 1, axis] == key[axis]
        if same:
            break
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@inner
def insert(cells: Cells, box: Floats, span: Integers) -> int:
    """Add a box, cut along the grid. Gives the number of pieces, or 0 if the table is too small for them.

    `span` is scratch: the first cell's key, the last one's, and the present one's.
    """
    origin, width, first, last, key = cells.origin, cells.width, span[0], span[1], span[2]
    pieces = 1.0
    for axis in range(len(key)):
        low, high = (box[0, axis] - origin[axis]) / width[axis], (box[1, axis] - origin[axis]) / width[axis]
        low, high = (
            min(max(low, -_FARTHEST_CELL), _FARTHEST_CELL),
            min(max(high, -_FARTHEST_CELL), _FARTHEST_CELL),
        )
        first[axis], last[axis] = math.floor(low), math.floor(high)
        # A box that only touches a cell stays out of it, or whole cells would seep into their neighbours.
        if first[axis] < last[axis] and box[1, axis] <= origin[axis] + last[axis] * width[axis]:
            last[axis] -= 1
        if first[axis] < last[axis] and box[0, axis] >= origin[axis] + (first[axis] + 1) * width[axis]:
            first[axis] += 1
        key[axis] = first[axis]
        pieces *= last[axis] - first[axis] + 1
    if pieces > len(cells.keys):
        return 0

    for _ in range(int(pieces)):
        slot = _slot(cells.slots, cells.keys, key)
        if not cells.slots[slot]:
            cell = cells.used[0]
            if cell == len(cells.keys):
                return 0
            cells.used[0] = cells.slots[slot] = cell + 1
            for axis in range(len(key)):
                cells.keys[cell, axis] = key[axis]
                cells.boxes[cell, 0, axis], cells.boxes[cell, 1, axis] = math.inf, -math.inf
        cell = cells.slots[slot] - 1
        for axis in range(len(key)):
            floor, ceiling = (
                origin[axis] + key[axis] * width[axis],
                origin[axis] + (key[axis] + 1) * width[axis],
            )
            low = box[0, axis] if key[axis] == first[axis] else min(floor, box[1, axis])
            high = box[1, axis] if key[axis] == last[axis] else max(ceiling, box[0, axis])
            # A box that keeps growing moves by whole multiples of `widening`, so that it stops.
            widening, widens = cells.widening[axis], cells.growths[cell] > _EXACT_GROWTHS
            if low < cells.boxes[cell, 0, axis]:
                widened = (
                    max(floor, ceiling - np.ceil((ceiling - low) / widening) * widening) if widens else low
                )
                cells.boxes[cell, 0, axis], cells.grown[cell] = min(low, widened), True
            if high > cells.boxes[cell, 1, axis]:
                widened = (
                    min(ceiling, floor + np.ceil((high - floor) / widening) * widening) if widens else high
                )
                cells.boxes[cell, 1, axis], cells.grown[cell] = max(high, widened), True
        for axis in range(len(key)):
            if key[axis] < last[axis]:
                key[axis] += 1
                break
            key[axis] = first[axis]
    return int(pieces)

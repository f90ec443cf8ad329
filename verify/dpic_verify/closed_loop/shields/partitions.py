"""A k-d tree that divides all states into cells, and the greatest fixed point of a safety game on them."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dpic.base.deadline import check_time
from dpic.base.kernels import inner, kernel
from dpic.tape.program import Floats, Integers
from dpic_verify.closed_loop.shields.images import Images, Mask

_OUT, _IN = 1, 2  # what the cells under a node are; a node may have both
_SECONDS_A_VISIT = 1.2e-8


class Partition(NamedTuple):
    """A node's states go to `left` if their variable `axis` is at most `cut`, else to the node after that.

    A cell is a node whose `left` is 0. `boxes` has each node's least and greatest doubles, so no two cells
    share a state. Children come after their `parent`.
    """

    axis: Integers
    cut: Floats
    left: Integers
    parent: Integers
    boxes: Floats

    @staticmethod
    def whole(n_axes: int) -> Partition:
        zero, box = np.zeros(1, np.int64), np.repeat([[[-math.inf], [math.inf]]], n_axes, axis=2)
        return Partition(zero, np.zeros(1), zero, zero - 1, box)

    @property
    def is_cell(self) -> Mask:
        return np.asarray(self.left == 0)

    def divided(self, cells: Integers, axes: Integers, cuts: Floats) -> Partition:
        """The partition with two new nodes under each of some cells."""
        boxes, pairs = self.boxes[cells].repeat(2, axis=0), 2 * np.arange(len(cells))
        assert ((boxes[pairs, 0, axes] <= cuts) & (cuts < boxes[pairs, 1, axes])).all()
        boxes[pairs, 1, axes], boxes[pairs + 1, 0, axes] = cuts, np.nextafter(cuts, math.inf)
        axis, left = (np.pad(field, (0, len(boxes))) for field in (self.axis, self.left))
        cut = np.pad(self.cut, (0, len(boxes)))
        axis[cells], cut[cells], left[cells] = axes, cuts, len(self.left) + pairs
        parent = np.concatenate([self.parent, cells.repeat(2)])
        return Partition(axis, cut, left, parent, np.concatenate([self.boxes, boxes]))

    def cells_of(self, states: Floats) -> Integers:
        nodes, rows = np.zeros(len(states), np.int64), np.arange(len(states))
        while len(rows := rows[self.left[nodes[rows]] > 0]):
            at = nodes[rows]
            nodes[rows] = self.left[at] + (states[rows, self.axis[at]] > self.cut[at])
        return nodes

    def under(self, nodes: Integers) -> Integers:
        """The children of those of some nodes that have any."""
        left = self.left[nodes]
        return np.ravel(left[left > 0, None] + np.arange(2))

    def touching(self, box: Floats) -> Integers:
        """The cells that share a state with a box."""
        nodes, cells = np.zeros(1, np.int64), []
        while len(nodes):
            boxes = self.boxes[nodes]
            nodes = nodes[((boxes[:, 0] <= box[1]) & (box[0] <= boxes[:, 1])).all(axis=1)]
            cells.append(nodes[self.left[nodes] == 0])
            nodes = self.under(nodes)
        return np.concatenate(cells)

    def merged(self, inside: Mask) -> Integers:
        """The fewest nodes under which lie just the cells `inside`."""
        is_full = _kinds(self, inside) == _IN
        return np.flatnonzero(is_full & ~np.append(False, is_full[self.parent[1:]]))


def _kinds(partition: Partition, inside: Mask) -> NDArray[np.int8]:
    kinds = (inside.view(np.int8) + np.int8(_OUT)) * partition.is_cell
    _gather(partition.parent, kinds)
    return kinds


@kernel
def _gather(parent: Integers, kinds: NDArray[np.int8]) -> None:
    for node in range(len(kinds) - 1, 0, -1):
        kinds[parent[node]] |= kinds[node]


class _Board(NamedTuple):
    """`kinds` has _OUT and _IN for each node, and `changed` the last sweep that took out a cell under it.

    The boxes of image i begin at `firsts[i]`, and box k lies under the node `anchors[k]`. A cell's option
    `tried[cell]` was last found good.
    """

    kinds: NDArray[np.int8]
    changed: NDArray[np.int32]
    firsts: Integers
    anchors: Integers
    tried: Integers
    stack: Integers


def fixed_point(
    partition: Partition,
    inside: Mask,
    cells: Integers,
    images: Images,
    options: Mask,
    *,
    hopeful: bool = False,
    shrinks: bool = True,
) -> float:
    """Take out of `inside` each of the `cells` that has no good option, until all that are left have one.

    Each of `options[cell]` has equally many images, and is good if all of them are. An image is good if it
    cannot break the claim or leave the set. If it is `hopeful`, it need only possibly end or stay in the set.
    Options that are not good are cleared. Unless it `shrinks`, nothing else changes, and the `cells` may be
    any nodes. Gives the work.
    """
    board = _Board(
        _kinds(partition, inside),
        np.zeros(len(inside), np.int32),
        np.concatenate([[0], np.cumsum(images.counts)]),
        np.zeros(len(images.boxes), np.int64),
        np.full(len(cells), -1),
        np.zeros(len(inside) + 1, np.int64),
    )
    settled = images.ends if hopeful else images.breaks
    number, visits, removed = 1, 0, int(shrinks)
    while True:
        check_time()
        is_last = not removed
        removed, more = _sweep(
            partition, board, cells, settled, images.boxes, options, hopeful, number, is_last
        )
        number, visits = number + 1, visits + more
        if is_last:
            if shrinks:
                inside[cells] = board.kinds[cells] == _IN
            return int(visits) * _SECONDS_A_VISIT


@inner
def _touches(partition: Partition, board: _Board, boxes: Floats, box: int, kind: int) -> tuple[bool, int]:
    """Whether a box shares a state with a cell of some kind, and how many nodes that took."""
    stack, top, visits, is_alone = board.stack, 1, 0, True
    stack[0] = board.anchors[box]
    while top:
        top, visits = top - 1, visits + 1
        node = stack[top]
        if is_alone:
            board.anchors[box] = node
        if board.kinds[node] == kind:
            return True, visits
        if board.kinds[node] == _IN + _OUT:
            axis, cut, left = partition.axis[node], partition.cut[node], partition.left[node]
            if boxes[box, 0, axis] <= cut:
                stack[top], top = left, top + 1
            if boxes[box, 1, axis] > cut:
                stack[top], top = left + 1, top + 1
            is_alone &= top == 1
    return False, visits


@kernel
def _sweep(
    partition: Partition,
    board: _Board,
    cells: Integers,
    settled: Mask,
    boxes: Floats,
    options: Mask,
    hopeful: bool,
    number: int,
    is_last: bool,
) -> tuple[int, int]:
    """Find each cell a good option or take it out. The last sweep tries every option, and takes out none.

    An image that is `settled` is good if it is `hopeful`, and otherwise bad. Gives how many cells went, and
    the nodes visited.
    """
    kinds, firsts, n_options, removed, visits = board.kinds, board.firsts, options.shape[1], 0, 0
    each = len(settled) // max(options.size, 1)
    for turn in range(len(cells)):
        cell = turn if number % 2 else len(cells) - 1 - turn
        if kinds[cells[cell]] != _IN and not is_last:
            continue
        option, is_good = board.tried[cell], False
        if option >= 0 and not is_last:
            image, is_good = (cell * n_options + option) * each, True
            for box in range(firsts[image], firsts[image + each]):
                is_good &= board.changed[board.anchors[box]] < number - 1
            visits += 1
            if is_good:
                continue
        for option in range(n_options):
            if not options[cell, option]:
                continue
            for image in range((cell * n_options + option) * each, (cell * n_options + option + 1) * each):
                is_found, box = settled[image], firsts[image]
                while box < firsts[image + 1] and not is_found:
                    is_found, more = _touches(partition, board, boxes, box, _IN if hopeful else _OUT)
                    box, visits = box + 1, visits + more
                if is_found != hopeful:
                    options[cell, option] = False
                    break
            if options[cell, option] and not is_last:
                board.tried[cell], is_good = option, True
                break
        if not is_good and not is_last:
            node, removed = cells[cell], removed + 1
            kinds[node], board.changed[node] = _OUT, number
            while node:
                node = partition.parent[node]
                left = partition.left[node]
                if board.changed[node] == number and kinds[node] == kinds[left] | kinds[left + 1]:
                    break
                kinds[node], board.changed[node] = kinds[left] | kinds[left + 1], number
    return removed, visits

"""Sound images of many boxes under one program of the tape, case by case."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dpic.base.deadline import check_time
from dpic.base.kernels import kernel
from dpic.tape.program import Floats, Integers, Program, Tape
from dpic_verify.closed_loop.loops import BROKEN, GIVEN, GOING, NEXT
from dpic_verify.closed_loop.sets.affine import HIGH, LOW
from dpic_verify.closed_loop.sets.cases import MAX_DEPTH, Scratch, enter, run, scratch_for, split
from dpic_verify.closed_loop.sets.images import Frame, load, outlook, plain_frame

Mask = NDArray[np.bool_]

_MAX_CASES = 256
_BOXES_AT_ONCE = 1 << 14
_SECONDS_AN_OPERATION = 2.5e-8


class Images(NamedTuple):
    """For each source: whether it may break the claim, whether it may end safely, and its number of `boxes`.

    The boxes are (low, high) rows, in the order of their sources. They hold all results that go on.
    `work` is in seconds of a usual machine, and unlike a clock it repeats.
    """

    breaks: Mask
    ends: Mask
    counts: Integers
    boxes: Floats
    work: float = 0.0

    @property
    def owners(self) -> Integers:
        return np.repeat(np.arange(len(self.counts)), self.counts)

    def spread(self, chosen: Mask) -> Images:
        """These as the images of the `chosen` sources, among others that have none."""
        (breaks, ends), counts = np.zeros((2, len(chosen)), np.bool_), np.zeros(len(chosen), np.int64)
        breaks[chosen], ends[chosen], counts[chosen] = self.breaks, self.ends, self.counts
        return Images(breaks, ends, counts, self.boxes, self.work)

    def grouped(self, groups: Integers, count: int) -> Images:
        """One image for each of so many groups. `groups` has that of each source, in rising order."""
        breaks, ends, counts = (np.bincount(groups, field, count) for field in self[:3])
        return Images(breaks > 0, ends > 0, counts.astype(np.int64), self.boxes, self.work)

    def hulls(self) -> Floats:
        """One box for each source, which must have some."""
        firsts = np.cumsum(self.counts) - self.counts
        assert self.counts.all()
        if not len(firsts):
            return self.boxes
        sides = np.minimum.reduceat(self.boxes[:, 0], firsts), np.maximum.reduceat(self.boxes[:, 1], firsts)
        return np.stack(sides, axis=1)


def joined(parts: Sequence[Images]) -> Images:
    breaks, ends, counts, boxes = (np.concatenate([part[field] for part in parts]) for field in range(4))
    return Images(breaks, ends, counts, boxes, sum(part.work for part in parts))


def values_program(tape: Tape, values: Sequence[int]) -> Program:
    """A program whose images are just those of some registers."""
    return tape.program([tape.false, tape.true, tape.true, *values])


def images_of(program: Program, sources: Floats) -> Images:
    """The program's results are those of a `Loop.step`. A bound that is NaN means any value at all."""
    count, _, n_variables = sources.shape
    work, frame = scratch_for(program, 1, n_variables), plain_frame(n_variables)
    flags, counts = np.zeros((2, count), np.bool_), np.zeros(count, np.int64)
    room = np.empty((_BOXES_AT_ONCE + _MAX_CASES + MAX_DEPTH, 2, len(program.results) - NEXT))
    sources, done, runs, boxes = np.ascontiguousarray(sources), 0, 0, [room[:0]]
    while done < count:
        check_time()
        done, used, more = _images(program, frame, sources, done, work, flags, counts, room)
        boxes.append(room[:used].copy())
        runs += more
    seconds = runs * (len(program.ops) + n_variables) * _SECONDS_AN_OPERATION
    return Images(flags[0], flags[1], counts, np.concatenate(boxes), seconds)


@kernel
def _images(
    program: Program,
    frame: Frame,
    sources: Floats,
    source: int,
    work: Scratch,
    flags: Mask,
    counts: Integers,
    room: Floats,
) -> tuple[int, int, int]:
    """From `source` on, set each one's two `flags` and its count, and put its boxes into `room`.

    Gives the next source, the number of boxes, and how often the program ran.
    """
    forms, results, used, runs = work.forms, program.results, 0, 0
    while source < len(sources) and runs < _BOXES_AT_ONCE:
        for side in range(2):
            for axis in range(sources.shape[2]):
                work.boxes[0, side, axis] = sources[source, side, axis]
        work.cases[0, 0], top, first = 0, 1, runs
        while top:
            top, runs = top - 1, runs + 1
            depth = enter(work, top)
            load(frame, work.boxes[top], forms)
            if not run(program, work, depth, 1) or forms[results[GIVEN], HIGH] == 0:
                continue
            may_break, may_go_on, test = outlook(program, work)
            if test < len(program.tests) and depth < MAX_DEPTH and runs - first < _MAX_CASES:
                top = split(program.tests, test, depth + 1, 1, work, top)
                continue
            flags[0, source] |= may_break
            flags[1, source] |= forms[results[BROKEN], LOW] != 1 and forms[results[GOING], LOW] != 1
            if may_go_on:
                for axis in range(room.shape[2]):
                    room[used, 0, axis] = forms[results[NEXT + axis], LOW]
                    room[used, 1, axis] = forms[results[NEXT + axis], HIGH]
                counts[source] += 1
                used += 1
        source += 1
    return source, used, runs

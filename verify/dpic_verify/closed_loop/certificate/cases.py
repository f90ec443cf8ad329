"""Every way through a computation's comparisons, for many boxes at once.

The computation is run again for each way, on the boxes that may go that way, shrunk to the part that can.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from dpic.base.deadline import check_time
from dpic_verify.closed_loop.certificate.arithmetic import ROUNDING, Floats, Form, around, linear, number
from dpic_verify.closed_loop.certificate.container import NotShownError

Result = TypeVar("Result")
Integers = NDArray[np.int64]


class _BranchError(Exception):
    """A case has no boxes left, or has been replaced by two."""


class Case:
    """The boxes `box[low or high, variable, box]`, of which those that are `alive` may take this `path`.

    `rows` are their places among the boxes first given. In each pair of `ordered`, the first is at most the
    second, unless one is NaN.
    """

    def __init__(self, box: Floats, rows: Integers, path: list[bool], pending: list[Case]) -> None:
        self.box, self.rows, self.path, self._pending = box, rows, path, pending
        self.alive = np.ones(len(rows), np.bool_)
        self.ordered: list[tuple[Form, Form]] = []

    def number(self, value: float) -> Form:
        return number(value, self.box.shape[1])

    def less(self, a: Form, b: Form, strict: bool = True, ties_count: bool = True) -> bool:
        """Whether `a < b`, or if not `strict` `a <= b`. Unless `ties_count`, a tie may go either way."""
        if a.constant is not None and b.constant is not None:
            return a.constant < b.constant if strict else a.constant <= b.constant
        self.alive &= ~((a.low > a.high) | (b.low > b.high))
        holds = self.alive & ~(a.low >= b.high if strict and ties_count else a.low > b.high)
        fails = self.alive & ~(a.high <= b.low if not strict and ties_count else a.high < b.low)
        if len(self.ordered) == len(self.path):
            if not ties_count:  # only now: a tie that was sent one way must stay there when its box shrinks
                fails &= ~(a.high <= b.low)
                holds &= ~(fails & (a.low >= b.high))
            if holds.any() and fails.any():
                self._branch(True, holds, holds & fails, linear([(1.0, a), (-1.0, b)]))
                self._branch(False, fails, holds & fails, linear([(1.0, b), (-1.0, a)]))
                raise _BranchError
            self.path.append(bool(holds.any()))
        outcome = self.path[len(self.ordered)]
        self.alive = holds if outcome else fails
        if not self.alive.any():
            raise _BranchError
        self._order(*((a, b) if outcome else (b, a)), ties_count and strict == outcome)
        return outcome

    def _order(self, lesser: Form, greater: Form, strict: bool) -> None:
        self.ordered.append((lesser, greater))
        ceiling, floor = greater.high, lesser.low
        if strict:
            ceiling, floor = np.nextafter(ceiling, -math.inf), np.nextafter(floor, math.inf)
        known = ~(np.isnan(ceiling) | np.isnan(floor))
        if lesser.constant is None:
            lesser.high = np.where(known, np.minimum(lesser.high, ceiling), lesser.high)
        if greater.constant is None:
            greater.low = np.where(known, np.maximum(greater.low, floor), greater.low)

    def _branch(self, outcome: bool, kept: NDArray[np.bool_], cut: NDArray[np.bool_], excess: Form) -> None:
        """Add the case in which `excess` is at most 0. A box that is not `cut` lies wholly in it."""
        slopes, (middle, radius), (low, high) = excess.terms[1:], around(*self.box), self.box
        room = np.abs(slopes).sum(axis=0) + excess.error + ROUNDING * excess.size - excess.terms[0]
        reach = (room / np.abs(slopes) - 1 + ROUNDING) * radius + ROUNDING * np.abs(middle)
        cuts = cut & (room < 2 * np.abs(slopes)) & (radius > 1e-200)
        high = np.where(cuts & (slopes > 0), np.clip(middle + reach, low, high), high)
        low = np.where(cuts & (slopes < 0), np.clip(middle - reach, low, high), low)
        kept = kept & ~(cut & (room < 0))
        if kept.any():
            box = np.array([low[:, kept], high[:, kept]])
            self._pending.append(Case(box, self.rows[kept], [*self.path, outcome], self._pending))


def cases(boxes: Floats, compute: Callable[[Case], Result]) -> Iterator[tuple[Case, Result]]:
    """Cases that between them hold every point of the (low, high) boxes, each with what it computes.

    What `compute` does may depend on its boxes only through `Case.less`.
    """
    pending: list[Case] = []
    pending.append(Case(np.ascontiguousarray(boxes.transpose(1, 2, 0)), np.arange(len(boxes)), [], pending))
    while pending:
        check_time()
        try:
            result = compute(case := pending.pop())
        except _BranchError:
            continue
        except RecursionError:
            raise NotShownError("its definitions are nested too deeply for the checker") from None
        yield case, result

"""A search for inputs so far from every test's edge that rounding cannot matter. Its `unsat` proves nothing.

Z3 likes the very corners of a region, and a corner rounded to floats is often outside it.
"""

from __future__ import annotations

import math

from dpic.base.floats import Precision
from dpic.policy.boxes import Box
from dpic_verify.smt.reals import Real, Reals, exactly
from dpic_verify.smt.script import all_of, negated

_MARGIN = 2.0**-22  # four times what rounding an input to float32 can move it, relative to its size


class Margins(Reals):
    """Exact arithmetic on finite inputs, none of them larger than `size`, nor that than `largest`."""

    def __init__(self, precision: Precision, box: Box, largest: float) -> None:
        super().__init__(precision, box)
        self.largest = largest
        self.require(f"(<= 1.0 {self.declare('size', 'Real')} {self._constant(largest)})")

    def input(self, index: int) -> Real:
        term = super().input(index)
        self.require(all_of([negated(term.nan), self._within(term.value, "size")]))
        return term

    def _bound(self, index: int) -> float:
        return min(super()._bound(index), self.largest)

    def _round(self, exact: Real, precision: Precision, may_underflow: bool) -> Real:
        return exact

    def floor32(self, term: Real) -> Real:
        return term

    def test(self, operator: str, left: Real, right: Real) -> str:
        if operator != "==" and 0 < (margin := _MARGIN * (left.gain + right.gain)) < 2.0**1000:
            gap = f"(* {exactly(2.0 ** math.ceil(math.log2(margin)))} size)"
            self.require(negated(self._within(f"(- {left.value} {right.value})", gap)))
        return self.compare(operator, left, right)

"""Reals with one error for a whole bounded sum. Its `unsat` is a proof, and most rules leave room for it."""

from __future__ import annotations

import math
from collections.abc import Sequence

from dpic.base.floats import Precision
from dpic.policy.boxes import Box
from dpic_verify.smt.reals import Real, Reals, exactly, raised
from dpic_verify.smt.script import any_of

_FAR_FROM_OVERFLOW = 2.0**1000


class Coarse(Reals):
    def __init__(self, precision: Precision, box: Box) -> None:
        super().__init__(precision, box)
        self.sums = 0  # with none, this is the very script that `Reals` gives

    @property
    def is_exact(self) -> bool:
        return not self.sums and super().is_exact

    def total(self, weights: Sequence[float], terms: Sequence[Real]) -> Real:
        pairs = list(zip(weights, terms, strict=True))
        size = raised(sum(abs(weight) * term.bound for weight, term in pairs))
        if not size < _FAR_FROM_OVERFLOW or len(pairs) == 1:
            return super().total(weights, terms)
        # n products and their sum err by under 2n units of the products' sizes, underflow included.
        error = exactly(2.0 ** math.frexp(2 * len(pairs) * 2.0**-53 * size)[1])
        name, self.sums = self.declare(f"sum{self.sums}", "Real"), self.sums + 1
        products = " ".join(f"(* {exactly(weight)} {term.value})" for weight, term in pairs)
        self.require(self._within(f"(- {name} {products})", error))
        return Real(name, self.define("Bool", any_of(term.nan for term in terms)), raised(size))

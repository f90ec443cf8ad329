"""Doubles in the floating-point theory: exact, and slow to solve. A term is the text of a Float64."""

from __future__ import annotations

import struct

from dpic_verify.smt.script import Model, Script

_COMPARISONS = {"<": "fp.lt", "<=": "fp.leq", "==": "fp.eq"}


class Floats(Script[str]):
    logic = "QF_FP"

    def input_is_nan(self, index: int) -> str:
        return self.is_nan(self.input(index))

    def input_at_most(self, index: int, limit: float) -> str:
        return self.compare("<=", self.input(index), self.number(limit))

    def input_is_whole(self, index: int) -> str:
        name = self.input(index)
        return f"(and (= {name} (fp.roundToIntegral RNE {name})) (not (= {name} {self.number(-0.0)})))"

    def input(self, index: int) -> str:
        name = self.declare(f"x{index}", self.precision.title())
        return name if self.precision == "float64" else self._term(f"((_ to_fp 11 53) RNE {name})")

    def number(self, value: float) -> str:
        bits = f"{int.from_bytes(struct.pack('>d', value)):064b}"
        return self._term(f"(fp #b{bits[0]} #b{bits[1:12]} #b{bits[12:]})")

    def is_nan(self, term: str) -> str:
        return f"(fp.isNaN {term})"

    def compare(self, operator: str, left: str, right: str) -> str:
        return f"({_COMPARISONS[operator]} {left} {right})"

    def choose(self, condition: str, then: str, otherwise: str) -> str:
        return then if then == otherwise else self._term(f"(ite {condition} {then} {otherwise})")

    def add(self, left: str, right: str) -> str:
        return self._term(f"(fp.add RNE {left} {right})")

    def multiply(self, weight: float, term: str) -> str:
        if abs(weight) == 1:
            return term if weight == 1 else self._term(f"(fp.neg {term})")
        return self._term(f"(fp.mul RNE {self.number(weight)} {term})")

    def divide(self, term: str, divisor: float) -> str:
        return self._term(f"(fp.div RNE {term} {self.number(divisor)})")

    def product(self, left: str, right: str) -> str:
        return self._term(f"(fp.mul RNE {left} {right})")

    def ratio(self, left: str, right: str) -> str:
        return self._term(f"(fp.div RNE {left} {right})")

    def root(self, term: str) -> str:
        return self._term(f"(fp.sqrt RNE {term})")

    def absolute(self, term: str) -> str:
        return self._term(f"(fp.abs {term})")

    def floor32(self, term: str) -> str:
        return self._term(f"((_ to_fp 11 53) RNE ((_ to_fp 8 24) RTN {term}))")

    def to_float32(self, term: str) -> str:
        return self._term(f"((_ to_fp 11 53) RNE ((_ to_fp 8 24) RNE {term}))")

    def value_in(self, model: Model, index: int) -> float:
        return float(model.get(f"x{index}", 0.0))

    def _term(self, text: str) -> str:
        return self.define("Float64", text)

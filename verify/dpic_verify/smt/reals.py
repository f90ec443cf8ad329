"""Doubles as real numbers: quick to solve, and true of every real run, so `unsat` is a proof.

This is the standard model of rounding (Higham, Accuracy and Stability of Numerical Algorithms): a result
is any real within the rounding error of the exact one. So a model may be no real run, and must be replayed.
A term is a real with a flag for NaN, and infinity is a real beyond every double. Zero has no sign, so a
division by it may give either infinity.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache
from itertools import permutations

import numpy as np

from dpic.base.floats import FLOAT32_MAX, PRECISIONS, Precision, ceil_to, nearest, representable
from dpic.base.spans import ANYTHING, finite, step
from dpic.policy.boxes import Box
from dpic_verify.smt.script import Model, Script, all_of, any_of, negated

_INFINITY = 2**1200  # beyond any double
_MOST_TO_ORDER = 32  # roundings, since each pair of them gets a constraint


@dataclass(frozen=True)
class Real:
    value: str
    nan: str = "false"
    bound: float = math.inf  # on its size; if this is finite, so is the term
    gain: float = 0.0  # how far it can move when each input moves by 1
    is_float32: bool = False
    exact: str | None = None  # what it was rounded from


@lru_cache(maxsize=4096)
def exactly(number: float | Fraction) -> str:
    """A number as an SMT-LIB fraction. A printed decimal would be another number."""
    fraction = Fraction(_INFINITY) if number in (math.inf, -math.inf) else abs(Fraction(number))
    text = f"{fraction.numerator}.0"
    text = text if fraction.denominator == 1 else f"(/ {text} {fraction.denominator}.0)"
    return f"(- {text})" if number < 0 else text


class Reals(Script[Real]):
    def __init__(self, precision: Precision, box: Box) -> None:
        super().__init__(precision, box)
        self.computed_with: dict[int, Real] = {}  # the inputs that are more than compared with constants
        self._limits: dict[int, set[float]] = {}
        self._rounded: dict[tuple[str, Precision], str] = {}
        self._floored: dict[str, str] = {}
        self._unknowns: dict[tuple[str, ...], str] = {}  # exact products, quotients and roots
        self._float32_sums: dict[str, None] = {}
        self._poles, self._has_integers = 0, False

    @property
    def logic(self) -> str:  # type: ignore[override]
        return f"QF_{'N' if self.is_nonlinear else 'L'}{'I' * self._has_integers}RA"

    @property
    def is_nonlinear(self) -> bool:
        return bool(self._unknowns)

    @property
    def is_exact(self) -> bool:
        """Whether every model stands for a real run."""
        return not self.computed_with and not (self._rounded or self._floored or self._unknowns)

    def input_is_nan(self, index: int) -> str:
        return self.declare(f"nan{index}", "Bool") if self.box.get(index, ANYTHING).nan else "false"

    def input_at_most(self, index: int, limit: float) -> str:
        if limit == math.inf:
            return "true"
        if limit not in self._limits.setdefault(index, set()):
            self._limits[index].add(limit)
            if index in self.computed_with:
                self._exclude_gap(index, limit)
        return f"(<= {self.declare(f'x{index}', 'Real')} {self._constant(limit)})"

    def input_is_whole(self, index: int) -> str:
        self._has_integers = True
        return f"(= {self.declare(f'x{index}', 'Real')} (to_real {self.declare(f'whole{index}', 'Int')}))"

    def input(self, index: int) -> Real:
        if index not in self.computed_with:
            name, nan, bound = self.declare(f"x{index}", "Real"), self.input_is_nan(index), self._bound(index)
            self.computed_with[index] = Real(name, nan, bound, 1.0, self.precision == "float32")
            self.require(self._within(name, self._constant(bound)))
            edges = {-math.inf, finite(self.precision).high} if bound == math.inf else set()
            for limit in sorted(edges | self._limits.get(index, set())):
                self._exclude_gap(index, limit)
        return self.computed_with[index]

    def _bound(self, index: int) -> float:
        span = self.box.get(index, ANYTHING)
        return max(abs(span.low), abs(span.high))

    def _exclude_gap(self, index: int, limit: float) -> None:
        following = self._constant(step(limit, 1, self.precision))
        self.require(f"(or (<= x{index} {self._constant(limit)}) (>= x{index} {following}))")

    def _constant(self, number: float | Fraction) -> str:
        text = exactly(number)
        return text if len(text) < 60 else self.define("Real", text if text[0] == "(" else f"(/ {text} 1.0)")

    def _within(self, term: str, size: str) -> str:
        return f"(<= (- {size}) {term} {size})"

    def number(self, value: float) -> Real:
        return Real(self._constant(value), bound=abs(value), is_float32=_is_float32(value))

    def is_nan(self, term: Real) -> str:
        return term.nan

    def compare(self, operator: str, left: Real, right: Real) -> str:
        for rounded, other in ((left, right), (right, left)):
            if rounded.exact and (other.is_float32 or not rounded.is_float32):
                for order in ("<=", ">="):  # rounding never passes a number that it could round to
                    before = f"({order} {rounded.exact} {other.value})"
                    self.require(f"(=> {before} ({order} {rounded.value} {other.value}))")
        comparison = f"({operator.replace('==', '=')} {left.value} {right.value})"
        return all_of([negated(left.nan), negated(right.nan), comparison])

    def choose(self, condition: str, then: Real, otherwise: Real) -> Real:
        if then == otherwise:
            return then
        nan = then.nan if then.nan == otherwise.nan else f"(ite {condition} {then.nan} {otherwise.nan})"
        return Real(
            self.define("Real", f"(ite {condition} {then.value} {otherwise.value})"),
            self.define("Bool", nan),
            max(then.bound, otherwise.bound),
            max(then.gain, otherwise.gain),
            then.is_float32 and otherwise.is_float32,
        )

    def add(self, left: Real, right: Real) -> Real:
        terms = sorted((left, right), key=lambda term: term.value)  # so that a + b is b + a
        up, down = (any_of(self._is(term, end) for term in terms) for end in (math.inf, -math.inf))
        exact = self._unless_infinite(up, down, f"(+ {terms[0].value} {terms[1].value})")
        if left.is_float32 and right.is_float32:
            self._float32_sums[exact] = None
        nan = any_of([left.nan, right.nan, "false" if up == "false" else all_of([up, down])])
        return self._round(
            Real(exact, nan, left.bound + right.bound, left.gain + right.gain), "float64", False
        )

    def multiply(self, weight: float, term: Real) -> Real:
        if weight == 1:
            return term
        if weight == -1:
            return replace(term, value=f"(- {term.value})", exact=term.exact and f"(- {term.exact})")
        if weight == 0:
            undefined = any_of([term.nan, self._is(term, math.inf), self._is(term, -math.inf)])
            return replace(self.number(0.0), nan=self.define("Bool", undefined))
        product = self._scaled(term, Fraction(weight), abs(weight) * term.bound, abs(weight) * term.gain)
        is_exact = term.is_float32 and _is_float32(weight)
        return product if is_exact else self._round(product, "float64", True)

    def divide(self, term: Real, divisor: float) -> Real:
        size = abs(divisor)
        quotient = self._scaled(term, 1 / Fraction(divisor), term.bound / size, term.gain / size)
        return self._round(quotient, "float64", True)

    def _scaled(self, term: Real, factor: Fraction, bound: float, gain: float) -> Real:
        """The exact product with a factor other than zero."""
        up, down = (self._is(term, math.inf if sign * factor > 0 else -math.inf) for sign in (1, -1))
        exact = self._unless_infinite(up, down, f"(* {exactly(factor)} {term.value})")
        return Real(exact, term.nan, raised(bound), gain)

    def product(self, left: Real, right: Real) -> Real:
        a, b = sorted((left.value, right.value))
        unknown = self._unknown(("*", a, b), lambda name: f"(= {name} (* {a} {b}))")
        infinite = any_of([self._is_infinite(left), self._is_infinite(right)])
        undefined = all_of([infinite, f"(or (= {a} 0.0) (= {b} 0.0))"]) if infinite != "false" else infinite
        exact = Real(
            self._infinite_where(infinite, f"(= (> {a} 0.0) (> {b} 0.0))", unknown),
            self.define("Bool", any_of([left.nan, right.nan, undefined])),
            raised(left.bound * right.bound) if infinite == "false" else math.inf,
            left.gain * min(right.bound, 2.0**10) + right.gain * min(left.bound, 2.0**10),
        )
        return exact if left.is_float32 and right.is_float32 else self._round(exact, "float64", True)

    def ratio(self, left: Real, right: Real) -> Real:
        a, b, self._poles = left.value, right.value, self._poles + 1
        unknown = self._unknown(("/", a, b), lambda name: f"(or (= {b} 0.0) (= (* {name} {b}) {a}))")
        is_infinite, vanishes = self._is_infinite(left), self._is_infinite(right)
        positive = f"(ite (= {b} 0.0) {self.declare(f'plus{self._poles}', 'Bool')} (> {b} 0.0))"
        infinite = any_of([is_infinite, f"(= {b} 0.0)"])
        exact = self._infinite_where(
            infinite, f"(= (> {a} 0.0) {positive})", f"(ite {vanishes} 0.0 {unknown})"
        )
        nan = any_of([left.nan, right.nan, f"(and (= {a} 0.0) (= {b} 0.0))", all_of([is_infinite, vanishes])])
        return self._round(Real(exact, nan, math.inf, left.gain + right.gain), "float64", True)

    def root(self, term: Real) -> Real:
        a = term.value
        unknown = self._unknown(
            ("sqrt", a), lambda name: f"(and (>= {name} 0.0) (= (* {name} {name}) (ite (< {a} 0.0) 0.0 {a})))"
        )
        exact = self._infinite_where(self._is(term, math.inf), "true", unknown)
        nan = any_of([term.nan, f"(< {a} 0.0)"])
        return self._round(Real(exact, nan, raised(math.sqrt(term.bound)), term.gain), "float64", False)

    def absolute(self, term: Real) -> Real:
        negative = self.multiply(-1, term)
        return self.choose(self.compare("<", term, negative), negative, term)

    def _unknown(self, key: tuple[str, ...], defining: Callable[[str], str]) -> str:
        """The same operation on the same terms always gets the same variable."""
        if key not in self._unknowns:
            self._unknowns[key] = self.declare(f"curved{len(self._unknowns)}", "Real")
            self.require(defining(self._unknowns[key]))
        return self._unknowns[key]

    def _is_infinite(self, term: Real) -> str:
        return any_of([self._is(term, math.inf), self._is(term, -math.inf)])

    def _infinite_where(self, infinite: str, positive: str, value: str) -> str:
        up = all_of([infinite, positive]) if infinite != "false" else infinite
        return self._unless_infinite(up, infinite, value)

    def floor32(self, term: Real) -> Real:
        if term.is_float32:
            return term
        if (exact := term.value) not in self._floored:
            name = self._floored[exact] = self.declare(f"floor{len(self._floored)}", "Real")
            size = f"(ite (< {exact} 0.0) (- {exact}) {exact})"
            gap = f"(+ (* {exactly(2.0**-23)} {size}) {self._constant(2.0**-149)})"
            self.require(f"(and (<= 0.0 (- {exact} {name}) {gap}) (= (< {exact} 0.0) (< {name} 0.0)))")
        return Real(
            self._floored[exact], term.nan, min(raised(term.bound), FLOAT32_MAX), term.gain, True, exact
        )

    def finish(self) -> None:
        # No float32, nor sum of two, is so near zero that a product of it could underflow.
        inputs = [term.value for term in self.computed_with.values() if term.is_float32]
        for term in [*inputs, *self._float32_sums] if self.is_nonlinear else ():
            least = self._constant(2.0**-149)
            self.require(f"(or (= {term} 0.0) (>= {term} {least}) (<= {term} (- {least})))")
        # Rounding never reverses an order. That settles `a + 2 <= a + 2.5` however large `a` is.
        for precision in PRECISIONS if len(self._rounded) <= _MOST_TO_ORDER else ():
            alike = [(exact, name) for (exact, own), name in self._rounded.items() if own == precision]
            for (exact, name), (other, other_name) in permutations(alike, 2):
                self.require(f"(=> (<= {exact} {other}) (<= {name} {other_name}))")

    def to_float32(self, term: Real) -> Real:
        return term if term.is_float32 else self._round(term, "float32", True)

    def _is(self, term: Real, infinity: float) -> str:
        return f"(= {term.value} {self._constant(infinity)})" if term.bound == math.inf else "false"

    def _unless_infinite(self, up: str, down: str, value: str) -> str:
        if up != "false":
            value = f"(ite {up} {self._constant(math.inf)} (ite {down} {self._constant(-math.inf)} {value}))"
        return self.define("Real", value)

    def _round(self, exact: Real, precision: Precision, may_underflow: bool) -> Real:
        """The same exact value always gets the same variable."""
        bound = raised(exact.bound) if exact.bound < finite(precision).high / 2 else math.inf
        if (key := (exact.value, precision)) not in self._rounded:
            self._rounded[key] = self.declare(f"rounded{len(self._rounded)}", "Real")
            self.require(self._rounds(exact.value, self._rounded[key], bound, precision, may_underflow))
        nan = self.define("Bool", exact.nan)
        return Real(self._rounded[key], nan, bound, exact.gain, precision == "float32", exact.value)

    def _rounds(
        self, exact: str, result: str, bound: float, precision: Precision, may_underflow: bool
    ) -> str:
        limits = np.finfo(precision)
        unit = Fraction(float(limits.eps)) / 2
        tiny = Fraction(float(limits.smallest_subnormal)) * may_underflow
        error = f"(- {result} {exact})"
        up, down = (f"(+ (* {exactly(sign * unit)} {exact}) {self._constant(tiny)})" for sign in (1, -1))
        positive = f"(and (>= {result} 0.0) {self._within(error, up)})"
        negative = f"(and (<= {result} 0.0) {self._within(error, down)})"
        near = f"(and (=> (>= {exact} 0.0) {positive}) (=> (<= {exact} 0.0) {negative}))"
        if bound < math.inf:  # this follows, but spares the solver a case for each sign
            return all_of([near, self._within(error, self._constant(unit * Fraction(bound) + tiny))])
        largest, infinity = self._constant(float(limits.max)), self._constant(math.inf)
        over = f"(and (> {exact} {largest}) (= {result} {infinity}))"
        under = f"(and (< {exact} (- {largest})) (= {result} (- {infinity})))"
        return any_of([all_of([near, self._within(result, largest)]), over, under])

    def value_in(self, model: Model, index: int) -> float:
        if model.get(f"nan{index}"):
            return math.nan
        value, largest = model.get(f"x{index}", 0), finite(self.precision).high
        if abs(value) > largest:
            return math.inf if value > 0 else -math.inf if value <= -_INFINITY else -largest
        if index in self.computed_with:
            return nearest(float(value), self.precision)
        # Rounding up keeps the truth of every `x <= limit`.
        double = float(value) if float(value) >= value else math.nextafter(float(value), math.inf)
        return float(ceil_to(double, self.precision)) + 0.0


@lru_cache(maxsize=4096)
def _is_float32(value: float) -> bool:
    return representable(value, "float32")


def raised(bound: float) -> float:
    """A bound with room for rounding, its own included."""
    return bound * (1 + 2**-20) + 2**-140

"""A piecewise-linear program as a formula for Z3, with one rounding error for each linear form.

`encoding` has an unknown for every operation, which is too slow for a shield of hundreds of them. Here errors
add up along sums and products, and become an unknown only where a value is compared or chosen.
"""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import z3

from dpic.base.deadline import timed
from dpic.expressions import operators as op
from dpic.tape.program import CHOOSE, Floats, Program, is_piecewise_linear

_LARGEST = 1e30  # well within the range of float32
_ERRORS = {op.NEGATE: 0.0, op.FLOAT32: 2.0**-24, op.FLOOR32: 2.0**-23}  # relative; of any other, 2**-53
_TINY = 2.0**-140  # more than any underflow


class _Term(NamedTuple):
    """A double from `low` to `high`, within `error` of `form`. `origin` is its operation and operands."""

    form: Any
    low: float
    high: float
    error: float = 0.0
    origin: tuple[int, int, int] | None = None


class _UnboundedError(Exception):
    """A value may be too large, or NaN."""


def truths(program: Program, box: Floats) -> tuple[list[Any], list[Any], list[Any]] | None:
    """The variables, facts that hold of every run from a (low, high) box, and whether each result is positive.

    None if the program is curved, or may leave the finite numbers.
    """
    if not is_piecewise_linear(program):
        return None
    try:
        formula = _Formula(program, box)
        results = [formula.value(register) > 0 for register in program.results.tolist()]
    except _UnboundedError:
        return None
    return formula.variables, formula.facts, results


class _Formula:
    def __init__(self, program: Program, box: Floats) -> None:
        self.facts: list[Any] = []
        self._tests, self._values = program.tests.tolist(), dict[int, Any]()
        self._terms = {
            register: _Term(exactly(value), value, value)
            for register, value in enumerate(program.constants.tolist())
            if math.isfinite(value)
        }
        self.variables = [z3.FreshReal() for _ in box.T]
        for register, (low, high) in enumerate(box.T.tolist()):
            if max(-low, high) < _LARGEST:
                self._terms[register] = _Term(variable := self.variables[register], low, high)
                self.facts += exactly(low) <= variable, variable <= exactly(high)
        nodes: list[_Term] = []
        for operation, target, a, b, _ in timed(program.ops.tolist()):
            for test, *children in program.nodes[len(nodes) : a + 1 if operation >= CHOOSE else 0].tolist():
                then, otherwise = (nodes[child] if child >= 0 else self._exact(~child) for child in children)
                form = z3.If(self._less(*self._tests[test]), then.form, otherwise.form)
                nodes.append(_Term(form, min(then.low, otherwise.low), max(then.high, otherwise.high)))
            self._terms[target] = term = nodes[a] if operation >= CHOOSE else self._operated(operation, a, b)
            if not max(-term.low, term.high, term.error) < _LARGEST:
                raise _UnboundedError

    def _term(self, register: int) -> _Term:
        if register not in self._terms:
            raise _UnboundedError
        return self._terms[register]

    def _exact(self, register: int) -> _Term:
        return _Term(self.value(register), *self._term(register)[1:3])

    def _less(self, left: int, right: int, strict: bool) -> Any:
        return self.value(left) < self.value(right) if strict else self.value(left) <= self.value(right)

    def _operated(self, operation: int, left: int, right: int) -> _Term:
        a, b = self._term(left), self._term(right)
        # Rounding never reverses an order, so the results at the operands' ends bound all others.
        operands = [(x, y) if operation < op.NEGATE else (x,) for x in (a.low, a.high) for y in (b.low, b.high)]
        ends = [op.compute(operation, *each) for each in operands]
        low, high = min(ends), max(ends)
        if operation == op.ABSOLUTE:
            return _Term(z3.Abs(self.value(left)), max(a.low, -a.high, 0.0), high)
        if operation in (op.MINIMUM, op.MAXIMUM):
            pair = self.value(left), self.value(right)
            return _Term(z3.If(pair[0] <= pair[1], *pair[:: 1 if operation == op.MINIMUM else -1]), low, high)
        if operation in (op.ADD, op.SUBTRACT):
            form, error = a.form + b.form if operation == op.ADD else a.form - b.form, a.error + b.error
        elif (scaling := self._scaling(operation, left, right)) is not None:
            factor, part = scaling[0], self._term(scaling[1])
            form, error = exactly(factor) * part.form, abs(float(factor)) * part.error
        else:
            raise _UnboundedError
        if relative := _ERRORS.get(operation, 2.0**-53):
            error = (error + relative * max(-low, high) + _TINY) * (1 + 2.0**-20)
        return _Term(form, low, high, error, (operation, left, right))

    def _scaling(self, operation: int, left: int, right: int) -> tuple[Fraction, int] | None:
        """An operation as a factor on a register, before it is rounded."""
        a, b = self._term(left), self._term(right)
        if operation == op.MULTIPLY:
            return (Fraction(a.low), right) if a.low == a.high else (Fraction(b.low), left)
        if operation == op.DIVIDE:
            return 1 / Fraction(b.low), left
        return (Fraction(-1 if operation == op.NEGATE else 1), left) if operation in _ERRORS else None

    def value(self, register: int) -> Any:
        """The double in a register."""
        term = self._term(register)
        if not term.error or term.origin is None:
            return term.form
        if register not in self._values:
            operation, left, right = term.origin
            self._values[register] = value = -self.value(left) if operation == op.NEGATE else z3.FreshReal()
            error, low, high = map(exactly, (2.0 ** math.ceil(math.log2(term.error)), term.low, term.high))
            self.facts += value - term.form <= error, term.form - value <= error, low <= value, value <= high
            if operation == op.FLOOR32:
                self.facts += value <= self.value(left), z3.Implies(self.value(left) >= high, value >= high)
            elif operation in (op.ADD, op.SUBTRACT) and left < len(self.variables):
                # A step that adds nothing to a variable leaves it as it is, so a car at rest does not creep.
                change, before = self._sign(right) * (1 if operation == op.ADD else -1), self.value(left)
                self.facts += z3.Implies(change >= 0, value >= before), z3.Implies(change <= 0, value <= before)
        return self._values[register]

    def _sign(self, register: int) -> Any:
        """A real that is at least 0 only if a register is, and likewise at most 0."""
        if (origin := self._term(register).origin) is None:
            return self.value(register)
        operation, left, right = origin
        if scaling := self._scaling(*origin):
            return int(np.sign(float(scaling[0]))) * self._sign(scaling[1])
        return self.value(left) + self.value(right) * (1 if operation == op.ADD else -1)


def exactly(number: float | Fraction) -> Any:
    return z3.RealVal(str(Fraction(number)))

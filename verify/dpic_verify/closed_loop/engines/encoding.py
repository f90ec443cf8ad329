"""A piecewise-linear program as a formula for Z3, in the step verifier's model of doubles as reals."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import z3

from dpic.base.deadline import timed
from dpic.base.floats import Precision
from dpic.base.spans import Span
from dpic.expressions import operators as op
from dpic.tape.program import CHOOSE, Floats, Program, is_piecewise_linear
from dpic_verify.smt.reals import Real, Reals


class _AbsoluteErrors(Reals):
    """Only the absolute bound on each rounding, raised to a power of two.

    It follows from the relative bound, whose cases and long fractions slow an unrolled loop many times over.
    """

    def _rounds(
        self, exact: str, result: str, bound: float, precision: Precision, may_underflow: bool
    ) -> str:
        if bound == math.inf:
            return super()._rounds(exact, result, bound, precision, may_underflow)
        error = 2.0 ** math.ceil(math.log2(float(np.finfo(precision).eps) * bound + 2.0**-140))
        return self._within(f"(- {result} {exact})", self._constant(error))

    def floor32(self, term: Real) -> Real:
        """For a term within the range of float32, as a limit on an output is."""
        near, name = self.to_float32(term), self.declare(f"floored{len(self._rounded)}", "Real")
        self._rounded[name, "float32"] = name
        self.require(f"(<= {name} {term.value})")
        if near.bound < math.inf:
            gap = 2.0 ** math.ceil(math.log2(2.0**-23 * near.bound + 2.0**-140))
            self.require(f"(<= (- {term.value} {name}) {self._constant(gap)})")
        return Real(name, near.nan, near.bound, near.gain, True)


@dataclass(frozen=True, eq=False)
class Encoding:
    """`formula` holds of every run of a program that has `size` parts. The lists are its unknowns."""

    formula: Any
    size: int
    variables: list[Any]
    results: list[Any]
    roundings: list[Any]

    def applied(self, variables: Sequence[Any], solver: Any) -> list[Any]:
        """Add one more run to a solver, on these variables. Gives its results."""
        results, roundings = ([z3.FreshReal() for _ in own] for own in (self.results, self.roundings))
        unknowns = [*self.variables, *self.results, *self.roundings]
        solver.add(
            z3.substitute(self.formula, *zip(unknowns, [*variables, *results, *roundings], strict=True))
        )
        return results


def encoded(program: Program, box: Floats) -> Encoding | None:
    """For variables in a (low, high) box. None if the program is curved, or a result may not be finite."""
    if not is_piecewise_linear(program):
        return None
    script = _AbsoluteErrors(
        "float64", {axis: Span(low, high, False) for axis, (low, high) in enumerate(box.T.tolist())}
    )
    results = _results(script, program, box.shape[1])
    if any(result.nan != "false" or result.bound == math.inf for result in results):
        return None
    names = [script.declare(f"result{place}", "Real") for place in range(len(results))]
    for name, result in zip(names, results, strict=True):
        script.require(f"(= {name} {result.value})")
    variables, text = [script.input(axis).value for axis in range(box.shape[1])], script.text()
    declared = re.findall(r"\(declare-const (\S+) Real\)", text)
    assert len(declared) == text.count("(declare-const"), "each run needs its own copy of every unknown"
    roundings = sorted(set(declared) - {*variables, *names})
    formula, size = z3.And(z3.parse_smt2_string(text)), len(program.ops) + len(program.nodes)
    return Encoding(formula, size, *(list(map(z3.Real, group)) for group in (variables, names, roundings)))


def _results(script: _AbsoluteErrors, program: Program, n_variables: int) -> list[Real]:
    constants, tests = program.constants.tolist(), program.tests.tolist()
    nan = Real("0.0", nan="true")  # also stands in for each register until it is written
    terms = [*map(script.input, range(n_variables))]
    terms += (nan if math.isnan(value) else script.number(value) for value in timed(constants[n_variables:]))
    nodes: list[Real] = []
    for operation, target, a, b, _ in timed(program.ops.tolist()):
        if operation < CHOOSE:
            terms[target] = _operated(script, operation, terms[a], terms[b], constants[a], constants[b])
            continue
        for test, *children in timed(program.nodes[len(nodes) : a + 1].tolist()):
            left, right, strict = tests[test]
            holds = script.compare("<" if strict else "<=", terms[left], terms[right])
            nodes.append(
                script.choose(holds, *(nodes[child] if child >= 0 else terms[~child] for child in children))
            )
        terms[target] = nodes[a]
    return [terms[register] for register in program.results.tolist()]


def _operated(
    script: _AbsoluteErrors, operation: int, a: Real, b: Real, a_constant: float, b_constant: float
) -> Real:
    """An operand's constant is NaN if it has none."""
    match operation:
        case op.ADD:
            return script.add(a, b)
        case op.SUBTRACT:
            return script.add(a, script.multiply(-1, b))
        case op.MULTIPLY:
            return (
                script.multiply(b_constant, a) if math.isnan(a_constant) else script.multiply(a_constant, b)
            )
        case op.DIVIDE:
            return script.divide(a, b_constant)
        case op.MINIMUM:
            return script.choose(script.compare("<", b, a), b, a)
        case op.MAXIMUM:
            return script.choose(script.compare("<", a, b), b, a)
        case op.NEGATE:
            return script.multiply(-1, a)
        case op.ABSOLUTE:
            return script.choose(script.compare("<", a, script.number(0.0)), script.multiply(-1, a), a)
        case op.FLOOR32:
            return script.floor32(a)
    assert operation == op.FLOAT32
    return script.to_float32(a)

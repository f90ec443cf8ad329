"""A compiled interpreter that runs a program on single states."""

import math

import numpy as np

from dpic.base.kernels import inner, kernel
from dpic.expressions import operators as op
from dpic.tape.program import CHOOSE, Floats, Program


@inner
def floor32(value: float) -> float:
    """The greatest float32 that is no greater."""
    near = np.float32(value)
    return float(np.nextafter(near, np.float32(-np.inf)) if near > value else near)


@inner
def run_program(program: Program, values: Floats) -> None:
    """Compute every register of `values`, which holds the constants and the variables."""
    ops, nodes, tests = program.ops, program.nodes, program.tests
    for index in range(len(ops)):
        operation = ops[index, 0]
        if operation >= CHOOSE:
            node = ops[index, 2]
            while node >= 0:
                test = nodes[node, 0]
                a, b = values[tests[test, 0]], values[tests[test, 1]]
                node = nodes[node, 1] if a < b or (a == b and not tests[test, 2]) else nodes[node, 2]
            value = values[~node]
        else:
            a, b = values[np.uint64(ops[index, 2])], values[np.uint64(ops[index, 3])]
            if operation == op.ADD:
                value = a + b
            elif operation == op.SUBTRACT:
                value = a - b
            elif operation == op.MULTIPLY:
                value = a * b
            elif operation == op.DIVIDE:
                value = a / b
            elif operation == op.MINIMUM:
                value = b if b < a else a
            elif operation == op.MAXIMUM:
                value = b if b > a else a
            elif operation == op.NEGATE:
                value = -a
            elif operation == op.ABSOLUTE:
                value = abs(a)
            elif operation == op.FLOAT32:
                value = float(np.float32(a))
            elif operation == op.FLOOR32:
                value = floor32(a)
            elif operation == op.FLOOR:
                value = np.floor(a)
            elif operation == op.SIN:
                value = math.sin(a)
            elif operation == op.COS:
                value = math.cos(a)
            elif operation == op.SQRT:
                value = np.sqrt(a)
            else:
                value = math.exp(a)
        values[np.uint64(ops[index, 1])] = value


@kernel
def _evaluate(program: Program, values: Floats, rows: Floats, results: Floats) -> None:
    for row in range(len(rows)):
        for variable in range(rows.shape[1]):
            values[variable] = rows[row, variable]
        run_program(program, values)
        for place in range(len(program.results)):
            results[row, place] = values[program.results[place]]


def evaluate(program: Program, rows: Floats) -> Floats:
    """A program's results for each row of variables."""
    results = np.empty((len(rows), len(program.results)))
    _evaluate(program, program.constants.copy(), np.array(rows, np.float64, order="C"), results)
    return results

"""A compiled interpreter that runs each instruction over a block of episodes at once.

`values[row, lane]` has a row for each variable, constant and temporary, and a lane for each episode. An
instruction is decoded once for all lanes, and its loop compiles to vector instructions. Lanes never mix.
"""

import math

import numpy as np

from dpic.base.kernels import kernel
from dpic.expressions import operators as op
from dpic.tape.interpreter import floor32
from dpic.tape.program import JOIN, Floats, Integers

# Beside the operators: `c if a < b else d`, the same with `<=`, `a`, and two jumps. See `run_block`.
IF_LESS, IF_AT_MOST, COPY, JUMP, JUMP_IF_NONE = range(JOIN + 1, JOIN + 6)


@kernel
def run_block(code: Integers, values: Floats, lanes: int) -> None:
    """Run `code` on the first `lanes` lanes. An instruction is (operation, row written, rows a, b, c and d).

    A jump has the place to go to instead of a row to write. JUMP_IF_NONE is taken if `a` is 0 in every lane.
    """
    place = 0
    while place < len(code):
        operation, target = code[place, 0], code[place, 1]
        a, b, c, d = values[code[place, 2]], values[code[place, 3]], code[place, 4], code[place, 5]
        place += 1
        if operation >= JUMP:
            count = 0
            for lane in range(lanes):
                count += a[lane] != 0
            if operation == JUMP or not count:
                place = target
            continue
        out = values[target]
        if operation == op.MULTIPLY:
            for lane in range(lanes):
                out[lane] = a[lane] * b[lane]
        elif operation == op.ADD:
            for lane in range(lanes):
                out[lane] = a[lane] + b[lane]
        elif operation == op.SUBTRACT:
            for lane in range(lanes):
                out[lane] = a[lane] - b[lane]
        elif operation == op.DIVIDE:
            for lane in range(lanes):
                out[lane] = a[lane] / b[lane]
        elif operation == IF_LESS:
            then, otherwise = values[c], values[d]
            for lane in range(lanes):
                yes, no = then[lane], otherwise[lane]
                out[lane] = yes if a[lane] < b[lane] else no
        elif operation == IF_AT_MOST:
            then, otherwise = values[c], values[d]
            for lane in range(lanes):
                yes, no = then[lane], otherwise[lane]
                out[lane] = yes if a[lane] <= b[lane] else no
        elif operation == COPY:
            for lane in range(lanes):
                out[lane] = a[lane]
        elif operation == op.NEGATE:
            for lane in range(lanes):
                out[lane] = -a[lane]
        elif operation == op.ABSOLUTE:
            for lane in range(lanes):
                out[lane] = abs(a[lane])
        elif operation == op.FLOAT32:
            for lane in range(lanes):
                out[lane] = np.float32(a[lane])
        elif operation == op.FLOOR32:
            for lane in range(lanes):
                out[lane] = floor32(a[lane])
        elif operation == op.FLOOR:
            for lane in range(lanes):
                out[lane] = np.floor(a[lane])
        elif operation == op.SQRT:
            for lane in range(lanes):
                out[lane] = np.sqrt(a[lane])
        elif operation == op.SIN:
            for lane in range(lanes):
                out[lane] = math.sin(a[lane])
        elif operation == op.COS:
            for lane in range(lanes):
                out[lane] = math.cos(a[lane])
        else:
            for lane in range(lanes):
                out[lane] = math.exp(a[lane])

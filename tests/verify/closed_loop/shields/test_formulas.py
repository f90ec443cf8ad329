"""The refutation of linear formulas, against runs of the tape."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from dpic.expressions import operators as op
from dpic.tape.program import Tape
from dpic_verify.closed_loop.sets.formulas import Refutation, Runs

BOX = np.array([[-3.0, 0.0, 1.0], [2.0, 30.0, 1e3]])
CONSTANTS = 0.0, 0.1, -0.7, 2.0, 1e-17, 30.0


def drawn(tape, rng, size):
    """A register at the end of some piecewise-linear operations on the variables."""
    registers = [0, 1, 2]
    for _ in range(size):
        a, (b, c) = registers[-1], rng.choice([*registers, *map(tape.number, CONSTANTS)], 2).tolist()
        factor = tape.number(rng.choice(CONSTANTS[1:4]))
        choices = [
            *(tape.apply(each, *pair) for each in (op.ADD, op.SUBTRACT) for pair in ((a, b), (b, a))),
            *(tape.apply(each, a, b) for each in (op.MINIMUM, op.MAXIMUM)),
            *(tape.apply(each, a, factor) for each in (op.MULTIPLY, op.DIVIDE)),
            *(tape.apply(each, a) for each in (op.NEGATE, op.ABSOLUTE, op.FLOAT32, op.FLOOR32)),
            tape.select(tape.less(a, b, strict=bool(rng.integers(2))), c, a),
            tape.select(tape.any_of([tape.less(b, a), tape.equal(a, c)]), b, c),
        ]
        registers.append(choices[rng.integers(len(choices))])
    return registers[-1]


def is_excluded(tape, conditions):
    runs = Runs(tape.program(conditions), BOX)
    *rest, goal = (holds for holds, _ in runs.results)
    return all(Refutation(runs).search(rest, goal))


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.integers(1, 8))
def test_no_run_is_ever_excluded(seed, size):
    tape, rng = Tape(3), np.random.default_rng(seed)
    result = drawn(tape, rng, size)
    point = [rng.choice([*ends, rng.uniform(*ends), np.clip(rng.choice(CONSTANTS), *ends)]) for ends in BOX.T]
    [folded] = tape.replay(tape.program([result]), list(map(tape.number, point)))
    pairs = [*enumerate(point), (result, tape.constants[folded])]
    assert not is_excluded(tape, [tape.equal(register, tape.number(value)) for register, value in pairs])


def test_kinks_are_taken_apart():
    tape = Tape(3)
    lesser, greater = (tape.apply(each, 0, 1) for each in (op.MINIMUM, op.MAXIMUM))
    spread = tape.apply(op.ABSOLUTE, tape.apply(op.SUBTRACT, 0, 1))
    error = tape.apply(op.SUBTRACT, tape.apply(op.SUBTRACT, greater, lesser), spread)
    assert is_excluded(tape, [tape.less(tape.number(1e-6), error)])
    assert not is_excluded(tape, [tape.less(tape.number(-1e-6), error)])


def test_a_bound_that_has_no_margin_is_kept_exactly():
    tape = Tape(3)
    after = tape.apply(op.SUBTRACT, 2, tape.apply(op.MULTIPLY, tape.number(0.1), 0))
    before, broken = tape.less(tape.number(5), 2, strict=False), tape.less(after, tape.number(5))
    assert is_excluded(tape, [before, tape.less(0, tape.number(0), strict=False), broken])
    assert not is_excluded(tape, [before, tape.less(0, tape.number(1e-14), strict=False), broken])

import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from dpic.tape.interpreter import evaluate
from dpic.tape.lowering import decision
from dpic.tape.program import Tape
from dpic_verify.closed_loop.loops import NEXT
from tests.strategies import edge_rows, policies
from tests.verify.closed_loop.worlds import loop_of, random_equation, switch


def _libm(function):
    def quiet(value):
        try:
            return np.float64(function(value))
        except (OverflowError, ValueError) as error:
            return np.float64(math.inf if isinstance(error, OverflowError) else math.nan)

    return quiet


PYTHON = {name: _libm(getattr(math, name)) for name in ("sin", "cos", "exp")} | {
    "sqrt": np.sqrt,
    "floor": np.floor,
    "clip": lambda value, low, high: min(max(value, low), high),
    "float32": lambda value: np.float64(np.float32(value)),
}


@settings(max_examples=settings.default.max_examples * 4)
@given(policies(nonlinear=st.booleans()))
def test_a_policy_on_the_tape_decides_as_the_policy_does(policy):
    tape, rows = Tape(len(policy.inputs)), edge_rows(policy)
    program = tape.program(decision(tape, policy, range(len(policy.inputs))))
    np.testing.assert_array_equal(evaluate(program, rows), policy.decisions(rows))


@given(policies())
def test_a_program_replayed_on_another_tape_gives_the_same_results(policy):
    n, rows = len(policy.inputs), edge_rows(policy)
    first, second = Tape(n), Tape(n + 1)
    program = first.program(decision(first, policy, range(n)))
    shifted = second.program(second.replay(program, range(1, n + 1)))
    np.testing.assert_array_equal(evaluate(shifted, np.pad(rows, [(0, 0), (1, 0)])), evaluate(program, rows))


@settings(max_examples=settings.default.max_examples * 4)
@given(st.integers(0, 2**32))
def test_an_equation_means_what_it_does_in_python(seed):
    rng = np.random.default_rng(seed)
    text = random_equation(rng, ["a", "b"], 3).replace("**3", "**2")  # a cube is two products, not pow
    system = {"start": {"a": 0, "b": 0}, "step": {"a": text, "b": "b"}}
    rows = np.where(
        rng.random((20, 2)) < 0.3,
        rng.choice([0.5, 1, -1, math.inf, math.nan], (20, 2)),
        rng.normal(size=(20, 2)),
    )
    computed = evaluate(loop_of(switch(2), system, always="True").simulated_step, rows)[:, NEXT]
    for (a, b), value in zip(rows, computed, strict=True):
        try:
            with np.errstate(all="ignore"):
                expected = eval(text, PYTHON | {"a": a, "b": b})
        except ZeroDivisionError:  # of two plain Python floats
            continue
        np.testing.assert_allclose(value, expected, rtol=1e-12 if "**" in text else 0, err_msg=text)

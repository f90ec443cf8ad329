import numpy as np
import pytest

from dpic.tape.program import is_piecewise_linear
from dpic_verify.closed_loop.engines import coordinates
from dpic_verify.closed_loop.engines.findings import Failure
from dpic_verify.closed_loop.engines.identification import sample
from dpic_verify.closed_loop.engines.induction import solve
from tests.verify.closed_loop.worlds import answer, decided, example, line, loop_of, switch


def solved(policy, system, **claim):
    loop = loop_of(policy, system, **claim)
    assert is_piecewise_linear(loop.step)
    return answer(solve(loop, coordinates.plain_layout(sample(loop)).span), 200)


@pytest.mark.parametrize("step", ["s * s", "1 / s", "sin(s)", "floor(s)", "s * action"])
def test_a_curved_system_is_not_given_to_z3(step):
    assert not is_piecewise_linear(loop_of(switch(), line(step), always="True").step)


def test_z3_proves_for_ever_by_induction():
    proof = solved(switch(), line("s + 0.25 - 0.5 * action", (0.9, 1)), always="abs(s) <= 1")
    assert proof.method == "Z3, by 1-step induction"


def test_z3_proves_the_least_bound():
    system = line("s + 0.3", (0, 1))
    assert solved(switch(), system, eventually="s > 2", within=20).steps == 7
    assert isinstance(solved(switch(), system, eventually="s > 2", within=6), Failure)


def test_z3_proves_pong_on_a_small_court_for_ever():
    policy, file = example("pong")
    system = file.system | {"define": file.system["define"] | {"width": 7, "height": 2}}
    assert solved(policy, system, **file.claims[0]).proved


def test_z3_finds_a_sliver_in_many_dimensions():
    names = "abcdef"
    near = " and ".join(f"abs({name} - 0.{digit}1) < 1e-7" for digit, name in enumerate(names))
    system = {
        "start": {name: [0, 1] for name in names},
        "step": {name: name for name in names} | {"a": f"9 if {near} else a"},
    }
    episode = decided(switch(6), system, always="a < 2").counterexample
    np.testing.assert_allclose(episode.start, np.arange(6) / 10 + 0.01, atol=1e-7)

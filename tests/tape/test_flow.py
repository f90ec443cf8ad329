import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import solve_ivp

from tests.tape.plants import constant, simulator

FUNCTIONS = {"sin": math.sin, "cos": math.cos, "exp": math.exp, "sqrt": math.sqrt}


def flowing(flow, start, period, claims=({"always": "True"},), **more):
    system = {"flow": flow, "start": dict(zip(flow, start, strict=True)), "period": period, **more}
    return simulator(system, constant(", ".join(flow), 1), claims)


def solved(flow, start, period, steps, **options):
    codes = [compile(text, "flow", "eval") for text in flow.values()]

    def slopes(_, state):
        return [eval(code, FUNCTIONS | {"u": 1}, dict(zip(flow, state, strict=True))) for code in codes]

    times = period * np.arange(steps + 1)
    options = {"method": "DOP853", "rtol": 1e-12, "atol": 1e-14} | options
    return solve_ivp(slopes, times[[0, -1]], start, t_eval=times, **options).y.T


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 10**6))
def test_drawn_flows_agree_with_scipy(seed):
    rng, terms = np.random.default_rng(seed), ["a", "b", "sin(c)", "cos(a * b)", "abs(b)", "u", "min(a, c)"]
    flow = {
        name: " + ".join([f"-0.3 * {name}", *(f"{rng.normal():.3f} * {t}" for t in rng.choice(terms, 3))])
        for name in "abc"
    }
    start, period = rng.normal(size=3).tolist(), float(rng.choice([0.01, 0.3, 1]))
    played = flowing(flow, start, period).play([0], 4, record=True)
    assert played.states[0] == pytest.approx(solved(flow, start, period, 4), rel=3e-6, abs=3e-6)


@pytest.mark.parametrize(
    ("flow", "start", "period"),
    [
        ({"a": "1e9 * (cos(t) - a)", "t": "1"}, [5, 0], 0.5),
        ({"a": "b", "b": "1e5 * ((1 - a**2) * b - a)"}, [2, 0], 0.3),  # van der Pol
        ({"a": "1e4*b*c - 0.04*a", "b": "0.04*a - 1e4*b*c - 3e7*b**2", "c": "3e7*b**2"}, [1, 0, 0], 100),
    ],
)
def test_stiff_flows_agree_with_scipy(flow, start, period):
    played = flowing(flow, start, period).play([0], 4, record=True)
    wanted = solved(flow, start, period, 4, method="LSODA", rtol=1e-11)
    assert played.states[0] == pytest.approx(wanted, rel=3e-6, abs=1e-10)


def test_a_stiff_episode_changes_no_other():
    plant = flowing({"a": "k * (cos(t) - a)", "k": "0", "t": "1"}, [0, 0, 0], 0.5)
    alone = plant.play_from([[1, 2, 0]], None, 4).last_states
    assert (plant.play_from([[1, 2, 0], [1, 1e8, 0]], None, 4).last_states[0] == alone).all()


def test_a_brief_pulse_is_not_stepped_over():
    plant = flowing({"t": "1", "a": "1000 if abs(t - 0.537) < 0.001 else 0"}, [0, 0], 1)
    assert plant.play([0], 1).last_states[0, 1] == pytest.approx(2, rel=1e-6)


def test_a_relay_switches_at_its_instant():
    plant = flowing({"a": "b", "b": "-1 if a > 0 else 1"}, [0.5, 0], 0.8)  # its cycle takes 4 s
    assert plant.play([0], 10).last_states[0] == pytest.approx([0.5, 0], abs=1e-6)


def test_dry_friction_stops_a_body_and_holds_it():
    plant = flowing({"a": "b", "b": "u + (-3 if b > 0 else 3)"}, [0, 0.5], 0.1)
    assert plant.play([0], 10).last_states[0] == pytest.approx([0.0625, 0], abs=1e-4)


def test_a_held_variable_steps_from_the_old_state():
    system = 'period = 1\nstart = { a = 0, held = 1 }\nflow.a = "held"\nstep.held = "a + 2"'
    states = simulator(system, constant("a")).play([0], 2, record=True).states[0]
    assert states == pytest.approx(np.array([[0, 1], [1, 2], [3, 3]]))


@pytest.mark.parametrize(("limit", "step"), [(0.684449, 2), (0.684451, -1)])
def test_a_claim_is_watched_between_decisions(limit, step):
    plant = flowing({"a": "b", "b": "-1"}, [0, 1.17], 1, [{"always": f"a <= {limit}"}])  # peaks at 0.68445
    played = plant.play([0], 3)
    assert played.broken_at.item() == step
    assert (played.margins.item() < 0) == (step > 0)


@pytest.mark.parametrize(("first", "within", "broken"), [(1, 2, True), (2, 3, False), (0, 1, False)])
def test_only_instants_from_the_first_step_to_the_last_count(first, within, broken):
    claims = [{"always": "abs(t - 1.3) > 1e-6", "from": first, "within": within}]
    assert flowing({"t": "1"}, [0], 1, claims).play([0], 3).broken.item() == broken


def test_an_episode_fails_inside_a_thin_wall():
    played = flowing({"a": "7"}, [0], 1, fails="9.0001 < a < 9.0002 or a < -0.01").play([0], 5)
    assert (played.lengths.item(), played.failed.item(), played.broken_at.item()) == (2, True, 2)
    assert 9.0001 < played.last_states.item() < 9.0002

"""Claims whose answers are known in closed form, each true or false by little."""

import json
import math
import time
from dataclasses import asdict

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import dpic
from dpic.base.errors import DpicError
from dpic.spec.rules import read_rules
from dpic_verify.closed_loop.feedback import Feedback
from dpic_verify.closed_loop.flow.searching import Search
from dpic_verify.closed_loop.loops import Loop
from tests.verify.closed_loop.flow.flows import claims_of, decided, policy_of, rules_of

IDLE, UNIT = policy_of("u = 0"), policy_of("u = 1")
RAMP = "period = 1; start.x = 0; flow.x = 'u'"
# x is sin(2 pi t), which is 0 at every decision.
SWING = (
    f"period = 1; start.x = 0; start.v = 1; define.w = {2 * math.pi}; flow.x = 'w * v'; flow.v = 'u - w * x'"
)
LAG = "period = 0.1; start.x = [-1, 1]; start.v = [-1, 1]; flow.x = 'v'; flow.v = 'u'"
DAMPING = policy_of("u = -2 * x - 2 * v", "x, v")
HEATER = policy_of("if x <= 20:\n    action = on\nelse:\n    action = off", head="action: off, on")
ROOM = "period = 0.1; start.x = [19, 21]; disturbance.d = [-1, 1]; flow.x = '0.5 * (15 - x) + 6 * action + d'"


@pytest.mark.parametrize(
    ("claim", "verdict"),
    [
        ("always = 'x > 2.999'; from = 3; within = 5", "proved"),
        ("always = 'x > 3.001'; from = 3; within = 5", "violated"),
        ("always = 'x < 5.001'; from = 3; within = 5", "proved"),
        ("always = 'x < 4.999'; from = 3; within = 5", "violated"),
        ("always = 'abs(x - 3) < 0.001'; from = 3; within = 3", "proved"),
        ("always = 'abs(x - 3) > 0.001'; from = 3; within = 3", "violated"),
        ("always = 'x >= 0'; within = 9", "proved"),
        ("always = 'x > 0'; within = 0", "violated"),
        ("always = 'abs(x - 2.3) > 1e-7'; within = 3", "violated"),
        ("always = 'abs(x - 2.3) > 1e-7'; from = 3; within = 4", "proved"),
        ("eventually = 'x > 2.999'; within = 3", "proved"),
        ("eventually = 'x > 3.001'; within = 3", "violated"),
        ("eventually = 'x < 2.001'; from = 2; within = 4", "proved"),
        ("eventually = 'x < 1.999'; from = 2; within = 4", "violated"),
        ("eventually = 'abs(x - 1.5) < 0.4'; within = 4", "violated"),
        ("always = 'x < 700'", "violated"),
    ],
)
def test_a_claim_covers_exactly_its_steps(claim, verdict):
    assert decided(UNIT, RAMP, claim).verdict == verdict


@pytest.mark.parametrize(
    ("more", "claim", "verdict"),
    [
        ("ends = 'x > 2.5'", "always = 'x < 3.01'", "proved"),
        ("ends = 'x > 2.5'", "always = 'x < 2.99'", "violated"),
        ("ends = 'x > 2.5'", "eventually = 'x > 3.5'; within = 9", "violated"),
        ("ends = 'x < 0.5'", "always = 'x < 0.5'; within = 2", "violated"),
        ("fails = 'abs(x - 1.5) < 0.1'", "always = 'x > 0'; from = 3; within = 4", "violated"),
        ("fails = 'abs(x - 3.5) < 0.1'", "eventually = 'x > 0.5'; within = 4", "violated"),
        ("fails = 'abs(x - 3.5) < 0.1'", "eventually = 'x > 0.5'; within = 3", "proved"),
        ("start.k = 0; step.k = 'k + 1'", "always = '-0.01 < x - k < 1.01'; within = 5", "proved"),
        ("start.k = 0; step.k = 'k + 1'", "always = 'x - k < 0.99'; within = 5", "violated"),
        ("start.k = 0; step.k = 'x'", "always = 'abs(k - 2) < 0.01'; from = 3; within = 3", "proved"),
        ("start.k = 0; step.k = 'k + 1'", "eventually = 'k == 4'; within = 4", "proved"),
    ],
)
def test_ends_fails_and_steps_act_when_they_should(more, claim, verdict):
    assert decided(UNIT, f"{RAMP}; {more}", claim).verdict == verdict


@pytest.mark.parametrize("counter", [RAMP, "start.x = 0; step.x = 'x + u'"])
def test_a_claim_that_no_episode_lasts_for_is_vacuous(counter):
    system = counter + "; ends = 'x > 2.5'"
    assert decided(UNIT, system, "always = 'x < -5'; from = 4; within = 6").verdict == "vacuous"
    last = decided(UNIT, system, "always = 'x > 2.9'; from = 3; within = 6")
    assert last.verdict == "proved"
    assert last.certify()
    assert "no episode was found" not in str(last.details)


def test_a_claim_that_fails_only_between_decisions_is_violated():
    assert decided(IDLE, SWING, "always = 'x < 1.0001'; within = 3").verdict == "proved"
    episode = decided(IDLE, SWING, "always = 'x < 0.999999'; within = 3").counterexample
    assert math.sin(2 * math.pi * episode.time) >= 0.999999
    assert episode.trajectory[-1][0] == pytest.approx(math.sin(2 * math.pi * episode.time))
    assert len(episode.trajectory) == len(episode.actions) + 1


def test_a_sliver_of_failing_starts_is_found():
    policy = policy_of("if 0.3141590 < x <= 0.3141591:\n    u = 10\nelse:\n    u = 0")
    result = decided(policy, "period = 1; start.x = [0, 1]; flow.x = 'u'", "always = 'x < 2'; within = 2")
    assert policy.act(result.counterexample.start)[0] == 10


def test_a_disturbance_that_must_switch_within_a_period_is_found():
    # Held for whole periods it keeps x below 0.32. In time with the swing, it adds 0.64 in each.
    system = SWING.replace("v = 1", "v = 0").replace("'u -", "'u + d -") + "; disturbance.d = [-1, 1]"
    episode = decided(IDLE, system, "always = 'abs(x) < 1'; within = 3").counterexample
    state, pushes = episode.start, episode.disturbances["d"]
    for part, push in enumerate(pushes):
        span = np.minimum(np.array([part, part + 1]) / episode.parts, episode.time)
        swing = lambda _, s, push=push: [2 * math.pi * s[1], push - 2 * math.pi * s[0]]  # noqa: E731
        state = solve_ivp(swing, span, state, rtol=1e-12, atol=1e-14).y[:, -1]
    assert abs(state[0]) >= 1
    assert decided(IDLE, system, "always = 'abs(x) < 2'; within = 3").verdict == "proved"


def test_the_policy_sees_float32_and_noise():
    policy = policy_of("if x <= 1:\n    u = 0\nelse:\n    u = 5")
    system, claim = "period = 1; flow.x = 'u'; start.x = ", "always = 'x < 2'; within = 2"
    assert decided(policy, system + "[0, 1.00000005]", claim).verdict == "proved"
    assert decided(policy, system + "[0, 1.00000007]", claim).verdict == "violated"
    assert decided(policy, system + "[0, 0.9]; noise.x = [0, 0.09]", claim).verdict == "proved"
    assert decided(policy, system + "[0, 0.9]; noise.x = [0, 0.11]", claim).verdict == "violated"


@pytest.mark.parametrize(
    ("policy", "system", "condition"),
    [
        (DAMPING, LAG, "abs(x) < 2"),
        (DAMPING, LAG + "; start.clock = 0; flow.clock = '1'", "abs(x) < 2"),
        (DAMPING, LAG.replace("'u'", "'u + d - sin(x) / 4'") + "; disturbance.d = [-0.3, 0.3]", "abs(x) < 2"),
        (HEATER, ROOM, "18 < x < 22"),
    ],
)
def test_a_claim_with_no_limit_is_proved_by_a_box_to_which_episodes_return(policy, system, condition):
    result = decided(policy, system, f"always = '{condition}'")
    assert (result.verdict, result.steps) == ("proved", None)
    assert "for ever" in result.details[0]


def test_a_tank_with_a_lagging_heater_is_proved_up_to_a_step_by_a_proof_for_ever():
    system = (
        "period = 5; start = { x = [17, 22], coil = [17, 32] }; disturbance.draw = [0, 0.002]; "
        "noise.x = [-0.2, 0.2]; flow.x = '0.01 * (coil - x) - (0.001 + draw) * (x + 23)'; "
        "flow.coil = '1.5 * action - 0.05 * (coil - x)'"
    )
    result = decided(HEATER, system, "always = '12 < x < 30'; within = 40", 60)
    assert (result.verdict, result.steps) == ("proved", 40)


def test_a_slow_drift_is_not_proved_for_ever():
    result = decided(IDLE, "period = 1; start.x = [0, 1]; flow.x = 'u + 1e-7'", "always = 'x < 2'", 1)
    assert result.verdict == "unknown"


@pytest.mark.parametrize(
    ("rate", "true", "false"),
    [
        ("u - 5000 * (x - 0.5)", "abs(x - 0.5) < 0.001", "abs(x - 0.5) > 0.001"),
        ("u + (-1 if x > 0 else 1)", "abs(x) < 0.01", "x > 0.01"),
        ("u - clip(4 * x, -1, 1)", "0 < x < 0.1", "x > 0.1"),
    ],
)
def test_stiff_and_switching_equations_are_decided(rate, true, false):
    system = f"period = 0.5; start.x = [0.9, 1]; flow.x = '{rate}'"
    assert decided(IDLE, system, f"always = '{true}'; from = 3; within = 4").verdict == "proved"
    assert decided(IDLE, system, f"always = '{false}'; from = 3; within = 4").verdict == "violated"


@pytest.mark.parametrize(
    "rate", ["u + 2 * sqrt(abs(x))", "u + (1 if x > 0 else -1)", "u + 1 / x", "u + sqrt(x - 1)"]
)
def test_equations_with_several_solutions_or_none_are_not_proved(rate):
    system = f"period = 1; start.x = 0; flow.x = '{rate}'"
    assert decided(IDLE, system, "always = 'x < 1'; within = 2", 0.5).verdict != "proved"


def test_equations_that_simulation_cannot_solve_are_not_called_a_failure():
    result = decided(IDLE, "period = 1; start.x = -1; flow.x = 'u + sqrt(x)'", "always = 'x < 1'", 1)
    assert result.details[-1] == "simulation could not solve the equations from x = -1.0"


def test_an_unknown_keeps_the_time_and_names_the_variable():
    system = "period = 1; start.x = [0, 1]; start.y = [0, 1]; flow.x = '-x'; flow.y = 'u + y**2 + x'"
    decided(IDLE, system, "always = 'y > -1'; within = 9", 0.4)
    began = time.monotonic()
    result = decided(IDLE, system, "always = 'y > -1'; within = 9", 1)
    assert time.monotonic() - began < 2.5
    assert result.verdict == "unknown"
    assert any(line.startswith("the width of y") for line in result.details)


def test_an_unknown_reports_the_attempt_that_got_furthest():
    """No set can confirm a failure at one instant, so the substeps are halved until they use up the work."""
    claims = claims_of(UNIT, RAMP, "always = 'x != 2.7'; within = 3")
    search = Search(claims.policy, claims.system, claims.claims[0], most_work=1e-3)
    assert list(search.turns(0.05))
    assert search.direct.open[0][1].reached < 2.5
    assert search.direct.worst()[1].reached == pytest.approx(2.7, abs=0.01)


def test_a_failed_attempt_keeps_no_room_for_steps_that_it_did_not_reach():
    claims = claims_of(UNIT, RAMP, "always = 'x < 2.7'; within = 100_000")
    search = Search(claims.policy, claims.system, claims.claims[0])
    next(search.turns(1))
    assert search.direct.open[0][1].track.nbytes < 1000


def test_a_period_whose_substeps_would_underflow_is_refused():
    with pytest.raises(DpicError, match="period"):
        decided(
            IDLE, "period = 5e-324; start.x = 0; flow.x = 'u + 1e99'", "always = 'x < 1e-230'; within = 1"
        )


def test_verify_gives_json_a_picture_and_the_assumption(tmp_path):
    rules = rules_of(LAG, "always = 'abs(x) < 2'; within = 30")
    rules["claim"].append({"always": "abs(x) < 1.01", "within": 30})
    rules |= {
        "assume": "abs(x) <= 1",
        "rule": [{"name": "brakes", "when": "x > 0 and v > 0", "require": "u <= 0"}],
    }
    rule, true, false = (report := dpic.verify(DAMPING, rules, draw=tmp_path / "sets.png")).results
    assert "the system leaves assume" in rule.details[-1]
    assert (true.verdict, true.steps, false.verdict) == ("proved", 30, "violated")
    assert "real numbers" in true.trusts[0]
    assert 0 < json.loads(json.dumps(asdict(report)))["results"][2]["counterexample"]["time"] < 1
    assert (tmp_path / "sets.png").stat().st_size > 10_000


def test_feedback_scores_policies_and_remembers_failures():
    feedback = Feedback(
        read_rules(rules_of("period = 1; start.x = [0, 1]; flow.x = 'u'", "always = 'x < 2'; within = 2"))
    )
    sliver = policy_of("if 0.31415 < x <= 0.31416:\n    u = 10\nelse:\n    u = 0")
    assert feedback.shortfall(IDLE) == feedback.shortfall(sliver) == feedback.margin_shortfall(IDLE) == 0
    assert 0 < feedback.shortfall(policy_of("u = 0.6")) < feedback.shortfall(UNIT) <= 1
    assert feedback.examine(IDLE, 1).proved
    examined = feedback.examine(sliver, 5)
    assert not examined.proved
    assert sliver.act(feedback.observations(sliver, examined.starts)[0])[0] == 10
    assert feedback.shortfall(sliver) > 0


def test_the_engines_for_steps_refuse_a_flow():
    claims = claims_of(UNIT, RAMP, "always = 'x < 1'; within = 3")
    with pytest.raises(DpicError, match="flow"):
        Loop(claims.policy, claims.system, claims.claims[0])

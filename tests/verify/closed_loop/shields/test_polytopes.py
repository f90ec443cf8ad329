"""Shields from invariant polytopes, and their proof."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import dpic
from dpic.expressions import expression as ex
from dpic.policy.shield import Clamp, Limit
from dpic.policy.text.reader import read
from dpic.spec.claims import read_claims
from dpic.spec.rules import read_rules
from dpic_verify.closed_loop.engines.barriers import check_shield
from dpic_verify.closed_loop.loops import Loop
from dpic_verify.closed_loop.shields.polytopes import limits
from dpic_verify.closed_loop.shields.problem import NoShield, problem_of

EXAMPLES = Path(__file__).parents[4] / "examples" / "shields"
CRUISE = (EXAMPLES / "cruise.toml").read_text()
SLIDER = """
[system]
outputs.force = [-1, 1]
start = { x = [-1, 1], v = [-0.5, 0.5] }
disturbance.wind = [-0.2, 0.2]
noise.x = [-0.02, 0.02]
step.x = "x + 0.1 * v"
step.v = "v + 0.1 * (force + wind)"
[[claim]]
always = "abs(x) <= 5"
"""
PUSHER = "inputs: x, v\noutput force: from -1 to 1\nforce = 1"


@pytest.fixture(autouse=True)
def coarse(monkeypatch):
    monkeypatch.setattr(limits, "_TOLERANCES", [0.1])


@pytest.fixture
def posed(tmp_path):
    def pose(policy, rules):
        (tmp_path / "rules.toml").write_text(rules)
        policy = read(policy, "policy") if isinstance(policy, str) else policy
        return problem_of(read_claims(read_rules(tmp_path / "rules.toml"), policy))

    return pose


def shielded(problem):
    return replace(problem.policy, clamps=limits.synthesise(problem).clamps)


def is_proved(problem):
    return any(check_shield(Loop(problem.policy, problem.system, problem.claim)))


def test_a_car_that_always_accelerates_is_proved_for_ever_from_its_rule_text(tmp_path):
    rules, text = EXAMPLES / "cruise.toml", tmp_path / "safe.txt"
    dpic.compile(dpic.shield(EXAMPLES / "cruise.txt", rules).policy, output=text)
    text.write_text(text.read_text().replace("command = 2", "command = gap - 3 * speed"))
    [result] = dpic.verify(text, rules).results
    assert (result.verdict, result.steps) == ("proved", None)
    assert "for any tree under it" in "".join(result.details)


def test_the_car_follows_closely_and_stops_behind_one_that_brakes(posed):
    policy = shielded(posed((EXAMPLES / "cruise.txt").read_text(), CRUISE))
    gap, speed, lead, acceleration, gaps = 80.0, 20.0, 25.0, 0.0, []
    for step in range(700):
        [command] = policy.act([gap + 0.5, speed, lead, acceleration])
        gap, speed = gap + 0.1 * (lead - speed), np.clip(speed + 0.1 * acceleration, 0, 30)
        lead, acceleration = max(lead - 0.3 * (step > 500), 0), 0.8 * acceleration + 0.2 * command
        gaps.append(gap)
    assert gaps[500] < 25 and 2 <= min(gaps) < 5


def test_a_weakened_shield_or_a_harsher_plant_is_not_proved(posed, tmp_path):
    policy = shielded(posed(PUSHER, SLIDER))
    dpic.compile(policy, output=tmp_path / "safe.txt")
    text = (tmp_path / "safe.txt").read_text()
    assert is_proved(posed(text, SLIDER))
    for weak in (
        re.sub(r"(at most .*)", r"\1 + 0.01", text),
        re.sub(r"(at least .*)", r"\1 - 0.01", text),
        re.sub(r"(at most .*)", r"\1 - 99", text),  # where limits cross, the tree's own action stands
        re.sub(r"min\(limit_\d+, ", "min(1, ", text),
        re.sub(r" or [^\n]*x \+[^\n]*", "", text),  # the set grows to the whole box
    ):
        assert weak != text and not is_proved(posed(weak, SLIDER))
    for old, new in (
        ("0.02]", "0.03]"),
        ("0.2]", "0.4]"),
        ("<= 5", "<= 4.9"),
        ("x = [-1, 1]", "x = [-1, 4.99]"),
    ):
        assert not is_proved(posed(policy, SLIDER.replace(old, new)))


@pytest.mark.parametrize(
    "changes",
    [
        {"min(gap + 0.1 * (lead_speed - speed), 200)": "gap + 0.1 * (lead_speed - speed)"},
        {"acceleration + 0.2 * (command - acceleration)": "0.7 * acceleration + 0.3 * command"},
        {'"gap >= 2"': '"gap >= 2 + 0.5 * speed and speed <= 28"'},
    ],
    ids=["a gap without bound", "a lag that rounds", "a headway"],
)
def test_other_cars_are_proved(posed, changes):
    [(old, new)] = changes.items()
    rules = CRUISE.replace(old, new)
    assert is_proved(posed(shielded(posed((EXAMPLES / "cruise.txt").read_text(), rules)), rules))


def test_two_outputs_without_bounds_and_inputs_that_are_not_the_state(posed):
    rules = """
    [system]
    outputs = { left = [0, 1], right = [0, 1] }
    start = { a = [4, 5], b = [4, 5], c = [4, 5], clock = 0 }
    disturbance.demand = [0.2, 0.6]
    observe = { total = "a + b + c", b = "b", tilt = "a - c + 10", clock = "clock" }
    step.a = "a + 0.5 * (left - 0.2 * (a - b))"
    step.b = "b + 0.5 * (0.2 * (a + c - 2 * b) - demand)"
    step.c = "c + 0.5 * (right - 0.2 * (c - b))"
    step.clock = "clock + sin(a)"
    [[claim]]
    always = "0 <= a <= 9 and 0 <= c <= 9 and 2 <= b <= 7"
    """
    outputs = "output left: from -inf to inf\noutput right: from -inf to inf"
    policy = shielded(posed(f"inputs: total, b, tilt, clock\n{outputs}\nleft = 9, right = -9", rules))
    assert is_proved(posed(policy, rules))
    assert policy.act([15, 5, 10, 0])[0] >= 1 > policy.act([19, 5, 13.9, 0])[0]


def test_it_names_a_start_that_it_cannot_keep_and_leaves_curved_plants_alone(posed):
    lost = limits.synthesise(posed(PUSHER, SLIDER.replace("0.5]", "4]")))
    assert lost == NoShield("no invariant set was found that holds the start x = 1, v = 4")
    assert limits.synthesise(posed(PUSHER, SLIDER.replace("+ wind", "+ wind * v"))) is None


def test_it_counts_only_on_the_brakes_that_a_rule_allows(posed):
    gentle = "rule gentle:\n    when True\n    keep command from -5 to 2\n"
    problem = posed((EXAMPLES / "cruise.txt").read_text() + gentle, CRUISE)
    policy = replace(problem.policy, clamps=problem.policy.clamps + limits.synthesise(problem).clamps)
    assert is_proved(posed(policy, CRUISE))
    assert policy.act([30, 25, 0, 0])[0] == -5


@pytest.mark.parametrize("rule", ['when = "x < -20"\nrequire = "force <= 0"', 'require = "force <= 0.8"'])
def test_limits_that_cross_outside_the_set_do_not_lift_a_rule(tmp_path, rule):
    (rules := tmp_path / "rules.toml").write_text(f"{SLIDER}[[rule]]\n{rule}")
    dpic.compile(dpic.shield(read(PUSHER, "policy"), rules).policy, output=(text := tmp_path / "safe.txt"))
    states = np.random.default_rng(0).uniform([-60, -20], [-21, 20], (500, 2))
    assert dpic.load(text).decisions(states).max() <= 0.8
    assert [result.verdict for result in dpic.verify(text, rules).results] == ["proved", "proved"]


def test_a_limit_that_stops_just_short_of_another_leaves_a_value_only_with_room_for_rounding(tmp_path):
    (rules := tmp_path / "rules.toml").write_text('[[rule]]\nrequire = "force <= 0.8"')
    policy = dpic.shield(read(PUSHER, "policy"), rules).policy
    output, high = policy.outputs[0], Limit(ex.Quotient(ex.Input(0), 3))
    far = ex.Compare("<", ex.Input(1), ex.Number(0))
    for inner, verdict in (
        (high.inside(output, True), "proved"),
        (high.bound(output, True), "violated"),
        (ex.Conditional(far, high.inside(output, True), ex.Number(1)), "violated"),
    ):
        low = Limit(ex.Min((ex.Number(0.5), inner)))
        crossing = replace(policy, clamps=(*policy.clamps, Clamp("both", ex.TRUE, 0, low, high)))
        assert dpic.verify(crossing, rules, timeout=5).results[0].verdict == verdict


def test_an_eventually_is_not_said_to_hold_for_any_tree(posed, tmp_path):
    policy = shielded(posed(PUSHER, SLIDER))
    goal = 'fails = "abs(x) > 5"\n[[claim]]\neventually = "x >= 1.5"\nwithin = 2000'
    (rules := tmp_path / "goal.toml").write_text(SLIDER.partition("[[claim]]")[0] + goal)
    [result] = dpic.verify(policy, rules).results
    assert result.verdict == "proved" and "any tree" not in "".join(result.details)

"""Shields from claims, by the commands."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest

import dpic
from dpic.policy.text.reader import read
from dpic.spec.claims import read_claims
from dpic.spec.rules import read_rules
from dpic_verify.closed_loop import shielding
from dpic_verify.closed_loop.shields import fitting, games, synthesis
from dpic_verify.closed_loop.shields.problem import problem_of
from dpic_verify.closed_loop.shields.proving import invariant_of

ROOM = """
[system]
actions = { off = 0, on = 1 }
start.heat = [19, 21]
disturbance.draught = [-0.1, 0.1]
noise.heat = [-0.05, 0.05]
step.heat = "heat + 0.75 * action - 0.02 * (heat - 5) + draught"
reward = "-abs(heat - 30)"
[[claim]]
name = "warm"
always = "heat >= 18"
[[claim]]
name = "not hot"
always = "heat <= 22"
"""
CAR = """
[system]
outputs.command = [-6, 2]
start = { gap = [60, 80], speed = [0, 20] }
step.gap = "gap - 0.5 * speed"
step.speed = "clip(speed + 0.5 * command, 0, 30)"
fails = "gap < 0"
[[claim]]
name = "stops short"
always = "gap >= 2"
"""
HEATER = "inputs: heat\naction: off, on\naction = on"
DRIVER = "inputs: gap, speed\noutput command: from -inf to inf\ncommand = 100"


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(synthesis, "_methods", lambda _: [fitting.synthesise])
    monkeypatch.setattr(games, "_WORK_ONCE_WON", 0.03)
    monkeypatch.setattr(fitting, "_WORK_OF_SHARPENING", 0.01)
    monkeypatch.setattr(fitting, "MOST_SPLITS", 24)


@pytest.fixture
def saved(tmp_path):
    def save(policy, rules):
        (tmp_path / "policy.txt").write_text(policy)
        (tmp_path / "rules.toml").write_text(rules)
        return tmp_path / "policy.txt", tmp_path / "rules.toml"

    return save


def verdicts(verification):
    return [result.verdict for result in verification.results]


def is_inductive(policy, path):
    return invariant_of(problem_of(read_claims(read_rules(path), policy))) is not None


def test_a_shield_withholds_just_the_actions_that_may_break_the_claims(saved):
    policy, rules = saved(HEATER, ROOM)
    result = dpic.shield(policy, rules)
    assert verdicts(result.verification) == ["proved", "proved"]
    # With the noise and the draught, heating is safe up to 21.43, and not heating down to 18.42.
    assert result.policy.decisions(np.array([[18.0], [21.3], [21.45]])).ravel().tolist() == [1, 1, 0]
    idle = replace(result.policy, body=read(HEATER.replace("= on", "= off"), "idle").body)
    assert idle.decisions(np.array([[18.4], [18.55]])).ravel().tolist() == [1, 0]
    assert "every action that the shield allows" in str(dpic.verify(idle, rules))
    assert dpic.shield(result.policy, rules).policy.shield == result.policy.shield


def test_rule_text_keeps_the_proof_and_a_weakened_shield_loses_it(saved):
    policy, rules = saved(HEATER, ROOM)
    dpic.compile(dpic.shield(policy, rules).policy, output=policy.with_name("safe.txt"))
    text = policy.with_name("safe.txt").read_text()
    assert verdicts(dpic.verify(read(text, "safe"), rules)) == ["proved", "proved"]
    weakened = read(re.sub(r"21\.\d+:", "21.44:", text), "weak")
    assert not is_inductive(weakened, rules)
    assert verdicts(dpic.verify(weakened, rules, timeout=0.5))[1] != "proved"


def test_a_certificate_of_cells_is_checked_and_not_trusted(saved):
    policy, rules = saved(HEATER, ROOM)
    path, safe = policy.with_name("proof.json"), dpic.shield(policy, rules).policy
    assert dpic.verify(safe, rules, certificate=path).status == 0
    assert "the condition is heat <= 22" in str(checked := dpic.recheck(path))
    assert verdicts(checked) == ["proved", "proved"]
    assert verdicts(dpic.recheck(path, policy, rules)) == ["unknown", "unknown"]
    data = json.loads(path.read_text())
    data["proofs"]["warm"]["obligations"][0] |= {"nodes": [0, -1, -2], "cuts": [21.5]}
    data["proofs"]["not hot"]["obligations"][0] |= {"nodes": [-2], "cuts": []}
    path.write_text(json.dumps(data))
    assert verdicts(dpic.recheck(path)) == ["unknown", "unknown"]


def test_a_car_that_always_accelerates_stops_short_and_obeys_a_rule_that_limits_its_brakes(saved):
    rule = '[[rule]]\nrequire = "command >= -5.5 + speed**2 / 900"\n'
    policy, rules = saved(DRIVER, 'assume = ["0 <= speed <= 30"]\n' + CAR + rule)
    result = dpic.shield(policy, rules, env=rules, episodes=20, max_episode_steps=100, timeout=15)
    assert verdicts(result.verification) == ["proved", "proved"]
    assert (result.failures_before, result.failures_after) == (20, 0)
    free, braking = result.policy.decisions(np.array([[70.0, 10.0], [5.0, 30.0]])).ravel()
    assert (free, braking) == (100, pytest.approx(-4.5, abs=0.01))
    assert not is_inductive(result.policy, saved(DRIVER, CAR.replace("gap - 0.5", "gap - 0.8"))[1])


def test_either_way_round_a_forbidden_middle_is_proved_though_the_actions_between_are_not_safe(saved):
    system = '[system]\noutputs.u = [-1, 1]\nstart.x = [0.5, 1]\nstep.x = "0.1 * x + u"\n'
    rules = system + '[[claim]]\nalways = "0.3 <= abs(x) <= 1.04"'
    result = dpic.shield(*saved("inputs: x\noutput u: from -1 to 1\nu = 0", rules))
    assert verdicts(result.verification) == ["proved"]
    assert (abs(result.policy.decisions(np.array([[-1.0], [0.5], [1.0]]))) > 0.2).all()


def test_where_the_shield_would_leave_no_action_the_rules_win(saved):
    rule = '[[rule]]\nwhen = "heat < 10"\nrequire = "action == off"\n'
    result = dpic.shield(*saved(HEATER, ROOM + rule))
    assert verdicts(result.verification) == ["proved"] * 3


def test_a_policy_that_keeps_to_the_claims_gets_no_shield(saved, monkeypatch):
    monkeypatch.setattr(shielding, "_SECONDS_FOR_A_PROOF", 60)
    result = dpic.shield(*saved(HEATER.replace("action = on", "if heat <= 20: on\nelse: off"), ROOM))
    assert not result.policy.shield and verdicts(result.verification) == ["proved", "proved"]


def test_a_shield_for_other_claims_is_not_dropped_nor_a_rule_of_the_same_name(saved):
    rule = '[define]\nshield_case = "2 * heat"\n[[rule]]\nname = "warm"\nwhen = "shield_case > 42"\n'
    ruled = dpic.shield(*saved(HEATER, rule + 'require = "action == off"')).policy
    safe = dpic.shield(ruled, saved("", ROOM.replace("heat <= 22", "heat <= 21.2"))[1]).policy
    assert safe.guards[0] == ruled.guards[0] and len(safe.guards) > 1
    with pytest.raises(dpic.DpicError, match="has a shield for the claim 'warm and not hot'"):
        dpic.shield(safe, saved("", ROOM.replace('"warm"', '"mild"'))[1])


@pytest.mark.parametrize(
    ("policy", "rules", "words"),
    [
        (DRIVER, CAR.replace("[0, 20]", "[0, 30]"), "from the start gap = 60, speed = 30, no controller"),
        (HEATER, ROOM.replace("[19, 21]", "[17, 21]"), "from the start heat = 17, no controller"),
        (DRIVER.replace("-inf", "-1"), CAR, "no controller with the policy's command from -1 to"),
        (HEATER, ROOM.replace("1 }", "1, blast = 9 }").replace("0.75", "0.1"), "with the policy's actions"),
        (HEATER, ROOM.replace("[-0.05, 0.05]", "[-3, 3]"), "inputs, with their noise, was found"),
        (
            "inputs: clock\n" + HEATER[13:],
            ROOM.replace("noise.heat = [-0.05, 0.05]", 'observe.clock = "1"'),
            "not observe heat",
        ),
        (HEATER, ROOM.replace("always", "within = 9\neventually"), "claims with `always`"),
        (DRIVER, CAR.replace("outputs.command = [-6, 2]", ""), "the actions have no bounds"),
    ],
)
def test_without_a_shield_the_reason_is_given_and_nothing_is_written(
    saved, cli, tmp_path, policy, rules, words
):
    assert words in cli("shield", *saved(policy, rules), "-o", tmp_path / "safe.json").refusal
    assert not (tmp_path / "safe.json").exists()


@pytest.mark.slow
def test_distilling_goes_on_under_a_shield_where_no_tree_alone_is_proved(saved):
    _, rules = saved("", ROOM)
    notes = []
    policy = dpic.distill(None, rules, rules=rules, max_leaves=1, steps=50_000, notify=notes.append)
    assert policy.provenance["claims_proved"] and policy.shield and "under a shield" in notes[-1]
    assert policy.decisions(np.array([[20.0]])).tolist() == [[1]]


@pytest.mark.slow
def test_a_flow_is_kept_safe_between_decisions_too(saved):
    system = ROOM.replace('step.heat = "heat + ', 'period = 1\nflow.heat = "')
    result = dpic.shield(*saved(HEATER, system))
    assert verdicts(result.verification) == ["proved", "proved"]
    assert "at every instant, for ever" in str(result.verification)
    assert result.policy.decisions(np.array([[21.2], [21.5]])).ravel().tolist() == [1, 0]

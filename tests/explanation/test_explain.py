import math

import numpy as np
import pytest
from hypothesis import given, settings

import dpic
from dpic.explanation.decision import by_formula
from tests import strategies
from tests.policy.test_text import SAMPLE


@pytest.fixture
def sample(tmp_path):
    (tmp_path / "car.txt").write_text(SAMPLE)
    return tmp_path / "car.txt"


def test_the_path_is_told_with_the_values_on_it(sample):
    assert dpic.explain(sample, [20, 9, 4, 9]).decision.reasons == (
        "radar[0] > 2.5 (it is 9)",
        "speed - 0.5 * radar[1] > 10 (it is 18)",
    )
    assert "radar[0] is NaN" in dpic.explain(sample, [20, math.nan, 4, 9]).decision.reasons[0]


def test_a_shield_that_overrules_the_tree_is_named(sample):
    decision = dpic.explain(sample, {"speed": 0, "radar[0]": 1, "radar[1]": 9, "radar[2]": 0}).decision
    assert decision.action == (0, "off")
    assert decision.reasons[-1] == "the shield overrules steer = right, brake = off, under 'keep clear'"


def test_the_nearest_flip_crosses_the_nearest_threshold_and_no_more(sample):
    flip = dpic.explain(sample, [0, 2, 9, 9]).decision.flip
    assert flip.input == (0, np.nextafter(np.float32(2.5), 3), 9, 9)
    assert (flip.action, flip.changed, flip.exact) == ((-1, "off"), (1,), True)


@settings(max_examples=20)
@given(strategies.policies(n_splits=3, linear=False))
def test_every_kind_of_policy_is_explained_and_a_flip_flips(policy):
    decision = dpic.explain(policy, state := strategies.edge_rows(policy, 1)[0]).decision
    assert decision.action == policy.act(state)
    assert decision.reasons
    if flip := decision.flip:
        assert flip.action == policy.act(flip.input)
        assert flip.action != decision.action or by_formula(policy)


def test_the_command_prints_importance_or_a_decision(cli, sample):
    assert "steer = right  radar[0] 100%" in cli("explain", sample).out
    assert cli("explain", sample, "--json").json["importance"][0]["name"] == "radar[0]"
    listed = cli("explain", sample, "--state", "[0, 2, 9, 9]").out
    assert listed.startswith("steer = right, brake = off, because\n  radar[0] <= 2.5 (it is 2)\n")
    assert listed.endswith("radar[0] from 2 to 2.5000002\n")
    assert cli("explain", sample, "--state", "radar[0]=2, radar[1]=9, radar[2]=9, speed=0").out == listed


def test_importance_on_a_log_counts_only_the_splits_that_its_states_reach(cli, sample, tmp_path):
    log = tmp_path / "log.csv"
    log.write_text("radar[0],radar[1],radar[2],speed,action\n9,4,9,20,0\n2,9,9,0,0\n")
    near = dpic.explain(sample, data=[[0, 2, 9, 9]])
    assert [share.name for share in near.importance] == ["radar[0]"]
    assert list(near.by_action) == ["steer = right", "brake = off"]
    both = cli("explain", sample, "--data", log).out
    assert both.startswith("importance on 2 states") and "speed" in both
    assert (
        cli("explain", sample, "--data", log, "--index", 1).out
        == cli("explain", sample, "--state", "0,2,9,9").out
    )
    assert "from 0 to 1, not 2" in cli("explain", sample, "--data", log, "--index", 2).refusal
    assert "--data" in cli("explain", sample, "--index", 0).refusal


@pytest.mark.parametrize(("leaf", "words"), [("0.5", "that gives"), ("0.5 * b", "leads to another formula")])
def test_a_continuous_action_flips_where_another_leaf_takes_over(cli, tmp_path, leaf, words):
    (tmp_path / "push").write_text(
        f"inputs: a, b\noutput push: -1 to 1\nif a <= 2: push = {leaf}\nelse: push = -1"
    )
    flip = dpic.explain(tmp_path / "push", [0, 1]).decision.flip
    assert (flip.input, flip.action) == ((np.nextafter(np.float32(2), 3), 1), (-1,))
    assert words in cli("explain", tmp_path / "push", "--state", "0, 1").out


def test_a_constant_policy_cannot_flip(cli, tmp_path):
    (tmp_path / "still").write_text("inputs: a\naction: no, yes\nno")
    assert "no finite change" in cli("explain", tmp_path / "still", "--state", "1").out


@pytest.mark.parametrize(
    ("state", "words"),
    [
        ("1, 2", "4 inputs"),
        ("1,2,x,4", "'x'"),
        ("sped=1", "but the state has sped"),
        ("speed=1", "1 for 4 inputs"),
    ],
)
def test_a_bad_state_gets_one_line(cli, sample, state, words):
    assert words in cli("explain", sample, "--state", state).refusal

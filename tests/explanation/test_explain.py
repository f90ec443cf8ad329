import math

import numpy as np
import pytest
from hypothesis import given, settings

import dpic
from tests import strategies
from tests.importers.test_rule_text import SAMPLE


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
    assert not decision.flip or decision.action != decision.flip.action == policy.act(decision.flip.input)


def test_the_command_prints_importance_or_a_decision(cli, sample):
    assert "steer = right  radar[0] 100%" in cli("explain", sample).out
    assert cli("explain", sample, "--json").json["importance"][0]["name"] == "radar[0]"
    listed = cli("explain", sample, "--state", "[0, 2, 9, 9]").out
    assert listed.startswith("steer = right, brake = off, because\n  radar[0] <= 2.5 (it is 2)\n")
    assert listed.endswith("radar[0] from 2 to 2.5000002\n")
    assert cli("explain", sample, "--state", "radar[0]=2, radar[1]=9, radar[2]=9, speed=0").out == listed


def test_a_constant_policy_cannot_flip(cli, tmp_path):
    (tmp_path / "still").write_text("inputs: a\naction: no, yes\nno")
    assert "no finite change" in cli("explain", tmp_path / "still", "--state", "1").out


@pytest.mark.parametrize(
    ("state", "words"),
    [("1, 2", "4 inputs"), ("1,2,x,4", "'x'"), ("sped=1", "did you mean 'speed'"), ("speed=1", "lacks 3")],
)
def test_a_bad_state_gets_one_line(cli, sample, state, words):
    assert words in cli("explain", sample, "--state", state).refusal

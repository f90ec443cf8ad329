"""Questions of the sizes that users bring, which no solver settles if it is handed the whole policy."""

from dataclasses import replace

import numpy as np
import pytest

import dpic
from dpic.base.signature import Head, Inputs, Output
from dpic.expressions import expression as ex
from dpic.policy.bodies import ContinuousTree, DiscreteTree
from tests.strategies import random_tree
from tests.verify.cases import judged, rules, steering

NEAR_ZERO = "all(abs(v) < 0.3 for v in x)"


def verdicts(policy, tables):
    return {result.verdict for result in dpic.verify(policy, tables).results}


@pytest.fixture(scope="module")
def driver():
    """64 leaves on 200 inputs, shielded by a linear rule for each of 32 beams."""
    rng, inputs = np.random.default_rng(0), Inputs.numbered(200)
    tree, cost = random_tree(rng, inputs, 63), rng.random((64, 5))
    body = DiscreteTree(tree, cost.argmin(axis=1)[:, None], cost)
    policy = dpic.Policy(inputs=inputs, heads=[Head("steer", range(-2, 3))], body=body)
    beams = {"rule": [{"for": "i in range(32)", "when": "x[i] - 0.5 * x[64] < 2", "require": "steer >= 0"}]}
    assert verdicts(policy, beams) == {"violated"}
    return dpic.shield(policy, beams).policy


@pytest.mark.parametrize(
    ("when", "verdict"),
    [
        ("min(x[:32]) - 0.5 * x[64] < 2", "proved"),
        ("min(x[:33]) - 0.5 * x[64] < 2", "violated"),
        ("x[7] < 1.9 + 0.4 * x[64]", "proved"),
        ("sum(x[:32]) / 32 < 1.9", "proved"),
        ("sum(x[:32]) / 32 < 2.1", "violated"),
    ],
)
def test_what_follows_from_a_linear_shield_is_decided(driver, when, verdict):
    assert (
        judged(driver, when, "steer >= 0", "all(-30 <= v <= 30 for v in x)", "x[64] >= 0").verdict == verdict
    )


@pytest.fixture(scope="module")
def pilot():
    """Linear splits, and two outputs that are linear in all 8 inputs."""
    rng, inputs = np.random.default_rng(1), Inputs.numbered(8)
    tree, parts = random_tree(rng, inputs, 15, linear=True), tuple(map(ex.Input, range(8)))
    formula = [[ex.Sum(np.float32(rng.uniform(-0.2, 0.2, 8)), parts) for _ in "ab"] for _ in range(16)]
    body = ContinuousTree(tree, np.zeros((16, 2)), formula)
    return dpic.Policy(inputs=inputs, outputs=[Output(name, -2, 2) for name in "ab"], body=body)


@pytest.mark.parametrize(
    ("require", "verdict"),
    [
        ("a <= 0.8 + x[0]", "proved"),
        ("a <= 0.3 + x[0]", "violated"),
        ("abs(a - b) <= 1", "proved"),
        ("abs(a - b) <= 0.1", "violated"),
    ],
)
def test_bounds_that_tie_linear_outputs_to_inputs_or_each_other_are_decided(pilot, require, verdict):
    assert judged(pilot, NEAR_ZERO, require).verdict == verdict


@pytest.fixture(scope="module")
def forests():
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    rng = np.random.default_rng(0)
    obs = rng.uniform(-1, 1, (1000, 8))
    values = np.tanh(obs @ rng.normal(size=(8, 16))) @ rng.normal(size=(16, 3))
    best, settings = values.argmax(axis=1), {"n_estimators": 30, "max_depth": 6, "random_state": 0}
    return {
        "one head": dpic.load(RandomForestClassifier(**settings).fit(obs, best)),
        "two heads": dpic.load(RandomForestClassifier(**settings).fit(obs, np.c_[best, obs[:, 1] > 0])),
        "continuous": dpic.load(
            RandomForestRegressor(**settings).fit(obs, values[:, 0]), regressor="continuous"
        ),
    }


@pytest.mark.parametrize("kind", ["one head", "two heads", "continuous", "linear"])
def test_a_shielded_policy_differs_only_where_its_rule_applies(forests, pilot, kind, tmp_path):
    policy = forests.get(kind, pilot)
    safe = dpic.shield(policy, rules("x[1] < -0.5", "action[0] >= 0.1")).policy
    (text := tmp_path / "safe.txt").write_text(dpic.compile(safe, "rules"))
    assert dpic.diff(safe, text).verdict == "equal"
    assert dpic.diff(policy, text, assume=["x[1] >= -0.5"]).verdict == "equal"
    assert dpic.diff(policy, text).differences[0].input[1] < -0.5


def test_a_forest_with_other_shares_of_samples_is_the_same_function(forests):
    policy = forests["one head"]
    members = [
        replace(member, tree=replace(member.tree, share=member.tree.share[::-1]))
        for member in policy.body.members
    ]
    assert dpic.diff(policy, replace(policy, body=replace(policy.body, members=members))).verdict == "equal"


def test_the_second_choice_of_a_forest_with_two_heads_is_decided(forests):
    safe = dpic.shield(forests["two heads"], rules("x[1] < -0.5", "action[0] != 0")).policy
    assert judged(safe, "x[1] < -0.5", "action[1] == 0").verdict == "proved"
    assert judged(safe, "x[1] < -0.5", "action[0] == 1").verdict == "violated"
    assert dpic.robustness(safe, np.full(8, -0.6)).results[0].exact


def test_a_long_script_is_solved_in_a_process_that_the_time_limit_ends(monkeypatch):
    monkeypatch.setattr("dpic_verify.smt.z3_solver._MOST_CHARACTERS_IN_PROCESS", 0)
    policy = steering(("a <= 1", "left", "right"))
    assert judged(policy, "a < 1", "steer == left", engine="z3").verdict == "proved"
    assert judged(policy, "a >= 1", "steer == right", engine="z3").counterexample.input[0] == 1
    rules = {"rule": [{"require": "steer != ahead"}]}
    (result,) = dpic.verify(policy, rules, engine="z3", timeout=0.02).results
    assert (result.verdict, result.details) == ("unknown", ("the time limit of 0.02 s ran out",))

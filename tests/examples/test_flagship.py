import numpy as np
import pytest

from examples.autopilot import flagship
from tests import needs

needs.program("cc")


@pytest.fixture(scope="module")
def stages(tmp_path_factory):
    return flagship.run(tmp_path_factory.mktemp("flagship"), samples=40_000, episodes=100, leaves=16)


def breaks_the_rule(policy, states):
    return (states[:, :32] < 3.5).any(axis=1) & (policy.predict(states)[:, 0] < 0)


def test_the_verifier_finds_the_tree_steering_toward_an_obstacle(stages):
    before, *_ = stages
    [result] = before.verification.results
    assert result.verdict == "violated"
    assert breaks_the_rule(before.policy, np.array([result.counterexample.input])).all()
    assert result.data.breaks == breaks_the_rule(before.policy, before.trial.states).sum()


def test_the_shielded_driver_is_proved_where_the_rule_often_applies(stages):
    *_, after = stages
    after.verification.assert_proved()
    assert not breaks_the_rule(after.policy, after.trial.states).any()
    assert (after.trial.states[:, :32] < 3.5).any(axis=1).mean() >= 0.05


def test_the_compiled_c_drives_as_the_proved_policy_does_and_keeps_the_return(stages):
    before, _, after = stages
    played = flagship.try_out(flagship.ENV, after.policy.act, 10, flagship.FIRST_ROAD).states
    assert np.array_equal(after.trial.states[: len(played)], played)
    assert after.trial.mean_return >= 0.9 * before.trial.mean_return > 5


def test_the_rules_cut_collisions_by_more_than_half(stages):
    before, _, after = stages
    assert after.trial.collisions < before.trial.collisions / 2

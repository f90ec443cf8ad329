import gymnasium
import numpy as np
import pytest

import dpic
from dpic.base.signature import Head, Inputs, Output
from dpic.policy.bodies import ContinuousTree, DiscreteTree
from dpic.policy.tree import Tree
from tests.rollout import toys

STUMP = Tree([0], [0.0], [False], [~0], [~1], [0.5, 0.5])


def stump(values=(-1, 1), inputs=2):
    return dpic.Policy(
        inputs=Inputs.numbered(inputs), heads=(Head("action", values),), body=DiscreteTree(STUMP, [[1], [0]])
    )


def test_the_command_measures_a_policy_file_as_the_function_does(cli, tmp_path):
    stump().save(tmp_path / "tree.pkl")
    arguments = tmp_path / "tree.pkl", "--env", "tests.rollout.toys:Line", "--episodes", 30, "--seed", 5
    result = cli("eval", *arguments, "--env-kwargs", '{"length": 3}', "--json").json
    assert result["returns"] == list(dpic.eval(stump(), toys.Line(length=3), episodes=35).returns[5:])
    assert result["interval"][0] < result["mean_return"] == np.mean(result["returns"]) < result["interval"][1]
    assert "95% interval" in cli("eval", *arguments).out


def test_a_teacher_is_measured_like_a_policy(cli):
    assert (
        cli("eval", "bundled:cartpole", "--env", "CartPole-v1", "--episodes", 2, "--json").json["mean_return"]
        == 500
    )


def test_a_teacher_agrees_with_itself_and_visits_the_same_states():
    result = dpic.eval(toys.line_teacher, toys.Line, teacher=toys.line_teacher, episodes=40)
    assert (result.agreement, result.teacher_return) == (1, result.mean_return)
    assert result.mmd < 0.01


def test_agreement_is_measured_on_the_policys_own_steps():
    result = dpic.eval(stump(), toys.Line, teacher=toys.line_teacher, episodes=40)
    assert 0.5 < result.agreement < 0.7  # it never stands still, and is near home every other step
    assert result.teacher_return > result.mean_return
    assert result.mmd > 0.03


def test_continuous_actions_get_an_error_in_place_of_agreement():
    policy = dpic.Policy(
        inputs=Inputs.numbered(2),
        outputs=(Output("push", -1, 1),),
        body=ContinuousTree(STUMP, [[0.25], [0.25]]),
    )
    result = dpic.eval(policy, toys.Glide, teacher=lambda obs: 0 * obs[:, :1] - 0.5, episodes=3)
    assert (result.agreement, result.action_error) == (None, 0.75)


def test_episodes_that_are_cut_for_want_of_a_limit_are_reported():
    with pytest.warns(UserWarning, match="1 episodes were cut at 10000 steps"):
        dpic.eval(stump(), toys.Line(length=0), episodes=1)


@pytest.mark.parametrize(
    ("policy", "env", "message"),
    [
        (stump(inputs=3), toys.Line, r"but Line has x\[0\], x\[1\] \(2 for 3 inputs"),
        (stump(values=(0, 2)), toys.Line, r"actions are \[0, 2\]"),
        (stump(values=("back", "on")), toys.Line, "actions are"),
        (stump(), toys.Glide, "takes Box"),
    ],
)
def test_a_policy_that_does_not_fit_is_refused(policy, env, message):
    with pytest.raises(dpic.DpicError, match=message):
        dpic.eval(policy, env)


def test_a_policy_is_evaluated_where_a_sensor_is_dead(tmp_path):
    def blind():
        env = gymnasium.make("CartPole-v1")
        return gymnasium.wrappers.TransformObservation(env, lambda obs: obs * [np.nan, 1, 1, 1], None)

    (tmp_path / "tree.txt").write_text("inputs: x[0..3]\naction: 0, 1\nif x[2] + x[3] <= 0: 0\nelse: 1")
    played = [dpic.eval(tmp_path / "tree.txt", env, episodes=3) for env in (blind, "CartPole-v1")]
    assert played[0].mean_return == played[1].mean_return

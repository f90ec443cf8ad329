"""Where a policy meets an environment, names are matched and never crossed."""

from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers

import dpic
from dpic.base.signature import Head, Inputs
from dpic.policy.bodies import DiscreteTree
from dpic.policy.tree import Tree
from dpic.rollout.actor import actor
from dpic.rollout.episodes import play
from dpic.rollout.task import open_task
from tests.rollout import toys

PUSH = Head("action", (0, 1, 2))


def stump(names, reads=0, heads=(PUSH,), actions=((0,), (2,))):
    tree = Tree([reads], [0.0], [False], [~0], [~1], [0.5, 0.5])
    return dpic.Policy(inputs=Inputs(names), heads=heads, body=DiscreteTree(tree, actions))


@pytest.mark.parametrize("names", [("velocity", "position"), ("Velocity",)])
def test_inputs_are_matched_by_name_and_the_teacher_keeps_its_order(names):
    options = {"episodes": 5, "teacher": lambda obs: obs[:, 1:] * [-1.0, 0.0, 1.0]}
    result = dpic.eval(stump(names), "MountainCar-v0", **options)
    assert result == dpic.eval(stump(("position", "velocity"), reads=1), "MountainCar-v0", **options)
    assert (result.min_return > -200, result.agreement) == (True, 1)  # it arrives every time
    assert dpic.eval(stump(names), "MountainCar-v0", episodes=5).returns == result.returns


def test_recorded_states_are_in_the_policys_order():
    policy, task = stump(("velocity", "position")), open_task("MountainCar-v0")
    own = play(task, actor(stump(task.input_names, reads=1)), [0], record=True).observations
    seen = play(task.fitted_to(policy), actor(policy), [0], record=True).observations
    assert np.array_equal(seen, own[:, ::-1])


def test_other_names_are_refused_with_both_lists():
    with pytest.raises(dpic.DpicError, match=r"speed, gap, but MountainCar-v0 has position, velocity"):
        dpic.eval(stump(("speed", "gap")), "MountainCar-v0")


def test_a_tree_learnt_under_other_names_is_played_as_it_was_learnt():
    policy = dpic.distill(toys.line_teacher, toys.Named, input_names=["a", "b"], steps=2000, workers=1)
    assert policy.provenance["source_names"] == ["place", "noise"]
    played = dpic.eval(policy, toys.Named, episodes=policy.provenance["episodes"])
    assert played.mean_return == policy.provenance["mean_return"]


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ({"input_names": ["noise", "a"]}, "'noise' in another place"),
        ({"action_names": ["on", "stay", "back"]}, "'on' is -1, but in Named it is 1"),
    ],
)
def test_given_names_may_not_move_the_environments_own(names, cause):
    with pytest.raises(dpic.DpicError, match=cause):
        dpic.distill(toys.line_teacher, toys.Named, **names)


def test_heads_are_paired_by_name():
    class Plane(toys.Plane):
        action_names = ("across", "along")

    across, along = Head("across", (-1, 0, 1)), Head("along", (5, 6))
    names, options = ("at[0]",), {"episodes": 3, "teacher": toys.plane_teacher}
    ordered = stump(names, heads=(across, along), actions=[[2, 0], [0, 1]])
    swapped = stump(names, heads=(along, across), actions=[[0, 2], [1, 0]])
    assert dpic.eval(swapped, Plane, **options) == dpic.eval(ordered, Plane, **options)
    with pytest.raises(dpic.DpicError, match="'along' in another place"):
        dpic.eval(replace(swapped, heads=(along, replace(across, name="other"))), Plane)


def test_a_label_of_another_value_is_refused():
    policy = stump(("angle",), heads=(Head("action", (0, 1), ("right", "left")),), actions=[[0], [1]])
    with pytest.raises(dpic.DpicError, match="'right' is 0, but in CartPole-v1 it is 1"):
        dpic.eval(policy, "CartPole-v1")


class Reversing(gymnasium.Wrapper):
    def reset(self, **options):
        observation, info = self.env.reset(**options)
        return observation[::-1], info


class Renaming(Reversing):
    input_names = ("velocity", "position")

    def teacher_observation(self):
        return np.arange(3.0)


@pytest.mark.parametrize(
    ("wrap", "names"),
    [
        (wrappers.NormalizeObservation, ("x[0]", "x[1]")),
        (lambda env: wrappers.TransformObservation(env, lambda obs: obs * [1, 10], None), ("x[0]", "x[1]")),
        (Reversing, ("x[0]", "x[1]")),
        (lambda env: wrappers.RecordEpisodeStatistics(Renaming(env)), ("velocity", "position")),
        (wrappers.FlattenObservation, ("position", "velocity")),
    ],
)
def test_names_pass_only_through_wrappers_that_leave_the_observation(wrap, names):
    assert open_task(wrap(gymnasium.make("MountainCar-v0"))).input_names == names


def test_labels_do_not_pass_through_a_wrapper_that_changes_the_action():
    env = wrappers.TransformAction(gymnasium.make("CartPole-v1"), lambda action: 1 - action, None)
    assert open_task(env).heads[0].labels == ("0", "1")


def test_a_wrappers_teacher_observation_is_recorded():
    task = open_task(wrappers.TimeLimit(Renaming(toys.Hidden()), 2))
    assert play(task, lambda row: 0, [0], record=True).teacher_observations.tolist() == [[0, 1, 2]] * 2

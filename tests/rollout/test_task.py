import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from dpic.base.errors import DpicError
from dpic.rollout import spaces as conversions
from dpic.rollout.known_names import WELL_KNOWN
from dpic.rollout.task import open_task
from tests import needs
from tests.rollout import toys

KNOWN = [
    "CartPole-v1",
    "MountainCar-v0",
    "MountainCarContinuous-v0",
    "Acrobot-v1",
    "Pendulum-v1",
    "LunarLander-v3",
    "LunarLanderContinuous-v3",
    "BipedalWalker-v3",
    "FrozenLake-v1",
    "CliffWalking-v1",
    "Blackjack-v1",
]


@pytest.mark.parametrize("name", KNOWN)
def test_well_known_environments_have_real_names(name):
    needs.module("Box2D")
    task = open_task(name)
    assert type(task.env.unwrapped).__name__ in WELL_KNOWN
    assert not any(name.startswith("x[") for name in task.input_names)
    assert not any(head.labels[0] == "0" for head in task.heads)
    assert not any(output.name.startswith("action") for output in task.outputs)


def test_a_wrapper_that_changes_the_observation_loses_the_known_names():
    env = gymnasium.wrappers.FrameStackObservation(gymnasium.make("MountainCar-v0"), 2)
    assert open_task(env).input_names == ("x[0]", "x[1]", "x[2]", "x[3]")


def test_an_environment_may_name_its_own_inputs_and_actions():
    task = open_task(toys.Named)
    assert task.input_names == ("place", "noise")
    assert [(h.name, h.values, h.labels) for h in task.heads] == [
        ("move", (-1, 0, 1), ("back", "stay", "on"))
    ]


def test_given_names_expand_arrays_and_leave_the_masks_theirs():
    task = open_task(toys.Masked).named(["beam[2]"], ["a", "b", "c"])
    assert task.input_names == ("beam[0]", "beam[1]", "action_mask[0]", "action_mask[1]", "action_mask[2]")
    assert task.heads[0].labels == ("a", "b", "c")


def test_a_factory_is_named_by_module_and_takes_keywords():
    assert open_task("tests.rollout.toys:Line", {"home": 2}).env.home == 2


def test_a_dict_is_read_in_the_order_of_its_space():
    task = open_task(toys.Plane)
    assert task.input_names == ("at[0]", "at[1]", "goal")
    assert [head.values for head in task.heads] == [(-1, 0, 1), (5, 6)]
    assert conversions.row_reader(task.observation_space)({"goal": 2, "at": [7, 8]}).tolist() == [7, 8, 2]


def test_a_mask_in_the_observation_adds_no_inputs():
    task = open_task(toys.MaskedInDict)
    assert (task.masks, len(task.input_names)) == (slice(0, 3), 5)


def test_a_mask_in_info_counts_only_when_asked_for():
    taxi = next(name for name in gymnasium.registry if name.startswith("Taxi"))
    assert open_task(taxi).input_names == ("state",)
    assert open_task(taxi, masks=True).masks == slice(1, 7)
    assert open_task(toys.Masked, masks=False).masks is None


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(3, start=4),
        spaces.MultiDiscrete([[2, 3]], start=[[1, -1]]),
        spaces.MultiDiscrete([4]),
        spaces.MultiBinary(2),
        spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3, start=1)]),
        spaces.Dict(fire=spaces.Discrete(2), turn=spaces.Discrete(3, start=-1)),
        spaces.Box(-0.1, 0.3, (2, 1), np.float64),
    ],
    ids=str,
)
def test_the_extreme_actions_of_a_policy_lie_in_the_action_space(space):
    for end in (0, -1):
        action = [head.values[end] for head in conversions.heads(space)]
        action += [(output.low, output.high)[end] for output in conversions.outputs(space)]
        assert space.contains(
            conversions.action_writer(space)(action[0] if len(action) == 1 else tuple(action))
        )


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("CartPol-v1", {}, "CartPole"),
        ("no_such_module:make", {}, "cannot import no_such_module:make"),
        ("CartPole-v1", {"kwargs": {"colour": 1}}, "colour"),
        ("builtins:dict", {}, "not a Gymnasium environment"),
        ("CartPole-v1", {"masks": True}, "no action_masks"),
        ("CartPole-v1", {"max_episode_steps": 0}, "at least 1 step"),
    ],
)
def test_an_environment_that_cannot_be_used_is_refused_with_the_cause(env, options, message):
    with pytest.raises(DpicError, match=message):
        open_task(env, **options)

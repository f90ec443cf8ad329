import gymnasium
import numpy as np
import pytest
from gymnasium.envs.classic_control import AcrobotEnv
from gymnasium.wrappers import ClipReward

import dpic
from dpic.policy.text.reader import read
from dpic.rollout.compiled import CompiledEvaluator, compiled_evaluator
from dpic.rollout.evaluator import GymnasiumEvaluator
from dpic.rollout.models import built_in_model
from dpic.rollout.task import open_task

BOXES = {
    "Acrobot-v1": ([-3.2, -3.2, -9, -20], [3.2, 3.2, 9, 20]),
    "CartPole-v1": ([-2.4, -2, -0.21, -2], [2.4, 2, 0.21, 2]),
    "MountainCar-v0": ([-1.2, -0.07], [0.6, 0.07]),
    "MountainCarContinuous-v0": ([-1.2, -0.07], [0.6, 0.07]),
    "Pendulum-v1": ([-7, -8], [7, 8]),
}


@pytest.mark.parametrize("name", BOXES)
def test_a_model_starts_steps_and_rewards_as_gymnasium_does(name):
    theirs, ours = gymnasium.make(name).unwrapped, dpic.make_env({"system": {"model": name}})
    assert theirs.action_space == ours.action_space
    assert ours.input_names == open_task(name).input_names
    theirs.action_space.seed(0)
    endings = 0
    for seed, start in enumerate(np.random.default_rng(0).uniform(*BOXES[name], (60, len(ours.state)))):
        assert ours.reset(seed=seed)[0] == pytest.approx(theirs.reset(seed=seed)[0], abs=2e-7)
        theirs.state = start.astype(np.float32) if "Continuous" in name else start
        for _ in range(15):
            ours.state, action = np.array(theirs.state, float), theirs.action_space.sample()
            (obs, reward, ended, *_), wanted = ours.step(action), theirs.step(action)
            assert ours.state == pytest.approx(np.array(theirs.state, float), rel=1e-11, abs=1e-11)
            assert obs == pytest.approx(wanted[0], abs=1e-7)
            assert (reward, ended) == (pytest.approx(wanted[1], rel=1e-9, abs=1e-9), wanted[2])
            if ended:
                endings += 1
                break
    assert endings or name == "Pendulum-v1"
    assert built_in_model(open_task(name))[1] == gymnasium.spec(name).max_episode_steps


def test_an_unchanged_task_plays_the_same_episodes_compiled_under_the_users_names():
    text = (
        "inputs: p, v, a, w\naction: no, yes\n\nif a + w <= 0.1:\n    action = no\nelse:\n    action = yes\n"
    )
    policy, task = read(text, "policy"), open_task("CartPole-v1").renamed(list("pvaw"), ["no", "yes"])
    fast, jobs = compiled_evaluator(task, policy), [(policy.body, range(10))]
    assert isinstance(fast, CompiledEvaluator)
    assert (
        fast.play(jobs)[0].returns.tolist() == GymnasiumEvaluator(task, policy).play(jobs)[0].returns.tolist()
    )


def with_attribute(name, key, value):
    env = gymnasium.make(name)
    setattr(env.unwrapped, key, value)
    return env


@pytest.mark.parametrize(
    "make",
    [
        lambda: gymnasium.make("Pendulum-v1", g=9.99999999),
        lambda: gymnasium.make("CartPole-v1", sutton_barto_reward=True),
        lambda: with_attribute("CartPole-v1", "length", 0.6),
        lambda: with_attribute("Acrobot-v1", "book_or_nips", "nips"),
        lambda: with_attribute("Acrobot-v1", "_terminal", lambda: False),
        lambda: ClipReward(gymnasium.make("MountainCar-v0"), -2, 2),
        lambda: type("AcrobotEnv", (AcrobotEnv,), {})(),
        lambda: gymnasium.make("FrozenLake-v1"),
    ],
)
def test_a_changed_task_has_no_model(make):
    assert built_in_model(open_task(make)) is None


@pytest.mark.parametrize(("key", "value"), [("MAX_VEL_1", 12.0), ("torque_noise_max", 0.1), ("dt", 0.21)])
def test_a_task_whose_class_is_patched_has_no_model(monkeypatch, key, value):
    monkeypatch.setattr(AcrobotEnv, key, value)
    assert built_in_model(open_task("Acrobot-v1")) is None


def test_the_shortest_time_limit_counts():
    task = open_task(lambda: gymnasium.make("CartPole-v1", max_episode_steps=40), max_episode_steps=90)
    assert built_in_model(task)[1] == 40

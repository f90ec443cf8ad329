import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from dpic.rollout.task import open_task
from tests import needs

TASKS = {"dpic/Autopilot-v0": (196, [11, 11]), "dpic/Fighting-v0": (202, [8]), "dpic/Pong-v0": (7, [3])}


@pytest.fixture(params=TASKS)
def name(request):
    if "Pong" in request.param:
        needs.module("ale_py")
    return request.param


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_task_passes_gymnasiums_checker(name):
    needs.module("PIL")
    check_env(gymnasium.make(name, render_mode="rgb_array").unwrapped)


def test_every_input_and_action_has_its_own_name(name):
    task = open_task(name)
    assert (len(set(task.input_names)), [len(set(head.labels)) for head in task.heads]) == TASKS[name]
    assert task.input_names == task.env.unwrapped.input_names


def test_random_play_stays_inside_the_observation_space(name):
    env = gymnasium.make(name)
    env.action_space.seed(0)
    env.reset(seed=0)
    for _ in range(2000):
        observation, _, terminated, truncated, _ = env.step(env.action_space.sample())
        assert env.observation_space.contains(observation)
        if terminated or truncated:
            env.reset()


def test_a_seed_gives_the_same_episode_whatever_was_played_or_drawn_before(name):
    needs.module("PIL")
    env = gymnasium.make(name, render_mode="rgb_array")
    env.action_space.seed(1)
    actions = [env.action_space.sample() for _ in range(12)]

    def episode(seed, drawn):
        env.reset(seed=seed)
        frame = env.render() if drawn else None
        return [env.step(action)[0] for action in actions], frame

    first, _ = episode(5, drawn=False)
    episode(6, drawn=False)
    again, frame = episode(5, drawn=True)
    assert np.array_equal(first, again)
    assert not np.array_equal(frame, env.render())


def test_registering_imports_no_simulator():
    script = "import sys, dpic.envs; print({'numba', 'ale_py', 'PIL'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"

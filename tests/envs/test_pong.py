import numpy as np
import pytest

from dpic.envs.pong import Pong
from tests import needs

needs.module("ale_py")

STAY, UP, DOWN = range(3)


def test_the_inputs_follow_the_ball_and_paddle_on_the_screen():
    env = Pong(render_mode="rgb_array")
    env.reset(seed=0)
    misfits = []
    for step in range(200):
        above, x, *_ = env.step(UP if step < 2 else STAY)[0]
        court = env.render()[34:194]
        ball = np.argwhere((court == (236, 236, 236)).all(axis=2))
        paddle = np.argwhere((court == (92, 186, 92)).all(axis=2))
        if len(ball) == 8 and step > 10:
            misfits.append((paddle[:, 0].mean() - ball[:, 0].mean() - above, ball[:, 1].mean() - x))
    assert len(misfits) > 50
    assert np.abs(misfits)[:, 0].max() <= 4 and np.ptp(misfits, axis=0)[1] <= 2


def test_the_paddles_inputs_are_successive_differences_of_its_height():
    env = Pong()
    env.reset(seed=0)
    seen = []
    for action in [UP] * 3 + [DOWN] * 5 + [STAY] * 3:
        observation = env.step(action)[0]
        seen.append(env.teacher_observation())
        assert env.teacher_observation_space.contains(seen[-1])
        assert np.array_equal(seen[-1][:7], observation)
    velocity, acceleration, jerk, height = np.array(seen)[:, 4:8].T
    assert velocity[2] < 0 < velocity[7]
    for order, column in enumerate((velocity, acceleration, jerk), 1):
        assert np.array_equal(np.diff(height, order), column[order:])


@pytest.mark.parametrize("miss_penalty", [0, 1])
def test_standing_still_loses_every_point_and_wide_misses_can_cost_more(miss_penalty):
    env = Pong(miss_penalty=miss_penalty)
    env.reset(seed=0)
    rewards, terminated = [], False
    while not terminated:
        _, reward, terminated, _, _ = env.step(STAY)
        rewards += [reward] * (reward != 0)
    assert len(rewards) == 21
    assert max(rewards) < -1 if miss_penalty else set(rewards) == {-1}

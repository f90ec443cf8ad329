import itertools
import math

import gymnasium
import numpy as np
import pytest
from hypothesis import given

from dpic.base.errors import DpicError
from dpic.rollout.actor import actor
from dpic.rollout.episodes import play, visit
from dpic.rollout.seeds import FIRST_TRAINING_SEED, evaluation_seeds, training_seeds
from dpic.rollout.statistics import interval, mmd
from dpic.rollout.task import open_task
from tests.rollout import toys
from tests.strategies import edge_rows, policies


@given(policies() | policies(nonlinear=True))
def test_the_fast_actor_gives_exactly_the_reference_actions(policy):
    act = actor(policy)
    for row in edge_rows(policy, 40):
        assert repr(act(row)) == repr(policy.act(row))


def test_episodes_equal_those_of_a_plain_gymnasium_loop():
    def act(obs):
        return int(obs[2] + obs[3] > 0.1)

    env, returns, rows = gymnasium.make("CartPole-v1"), [], []
    for seed in range(3):
        (obs, _), total, done = env.reset(seed=seed), 0.0, False
        while not done:
            rows.append(obs)
            obs, reward, terminated, truncated, _ = env.step(act(obs))
            total, done = total + reward, terminated or truncated
        returns.append(total)
    played = play(open_task("CartPole-v1"), act, range(3), record=True)
    assert played.returns.tolist() == returns
    assert np.array_equal(played.observations, rows)


def test_recorded_states_survive_an_environment_that_reuses_its_array():
    played = visit(open_task(toys.Hidden), lambda row: 1, 13, range(9))
    assert played.lengths.tolist() == [12, 12]
    assert np.allclose(np.diff(played.observations[:12, 0]), 0.2)
    assert np.allclose(played.teacher_observations, 10 * played.observations[:, :1])


def test_a_step_limit_may_be_longer_than_the_registered_one():
    assert play(open_task("MountainCar-v0", max_episode_steps=230), lambda row: 1, [0]).steps == 230


def test_a_return_that_is_not_a_number_is_refused():
    with pytest.raises(DpicError, match="return nan for the seed 4"):
        play(open_task(toys.Line, {"home": math.nan}), lambda row: 0, [4])


def test_evaluation_seeds_cannot_reach_training_seeds():
    assert all(FIRST_TRAINING_SEED <= seed < 2**31 for seed in itertools.islice(training_seeds(7), 100))
    with pytest.raises(DpicError, match="training has the rest"):
        evaluation_seeds(2, FIRST_TRAINING_SEED - 1)


def test_the_interval_is_students():
    assert interval(np.array([1.0, 2.0, 3.0])) == pytest.approx((2 - 2.4841, 2 + 2.4841), abs=1e-4)
    assert interval(np.array([1.0])) is None


def test_mmd_is_near_zero_for_one_distribution_and_grows_with_a_shift_in_any_units():
    first, second = np.random.default_rng(0).normal(size=(2, 500, 3))
    same, near, far = (mmd(first, second + np.array([shift, 0, 0])) for shift in (0, 0.5, 3))
    assert same < 0.04 < near < far < math.sqrt(2)
    assert mmd(first * [1e-3, 1, 1], (second + np.array([3, 0, 0])) * [1e-3, 1, 1]) == pytest.approx(
        far, rel=1e-3
    )


def test_a_return_is_added_from_left_to_right_on_every_python():
    class Tenths(toys.Line):
        def move(self, action):
            return 0.1

    assert play(open_task(Tenths(length=10)), lambda row: 0, [0]).returns[0] == 0.9999999999999999

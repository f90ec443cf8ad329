import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor

import dpic
from dpic.rollout.episodes import play
from dpic.rollout.task import open_task
from tests import needs

needs.module("lightgbm")


class Signs(gymnasium.Env):
    """Each of two heads earns 1 for the sign of its input."""

    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.MultiDiscrete([2, 2], start=[-1, -1])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 10
        return self._draw(), {}

    def _draw(self):
        self.seen = self.np_random.choice([-1, 1], 2) * self.np_random.uniform(0.3, 1, 2)
        return self.seen

    def step(self, action):
        reward, self.left = float((action == -1 * (self.seen < 0)).sum()), self.left - 1
        return self._draw(), reward, False, self.left == 0, {}


class Annuity(gymnasium.Env):
    """Staying pays 1 and is cut short at once; leaving pays 2 and is the end."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 1.0 + action, action == 1, action == 0, {}


@pytest.fixture(scope="module")
def cartpole():
    return dpic.fitted_q(open_task("CartPole-v1", max_episode_steps=200), target_return=195)


def test_boosted_trees_solve_cartpole_as_a_policy_with_the_tasks_names(cartpole):
    task = open_task("CartPole-v1", max_episode_steps=200)
    assert cartpole.reached_target and cartpole.episodes < 200
    assert play(task, cartpole.policy.act, range(20)).returns.mean() >= 190
    assert cartpole.policy.inputs.names == task.input_names and cartpole.policy.heads == task.heads


def test_the_teacher_and_the_saved_policy_are_one_function(cartpole, tmp_path):
    cartpole.policy.save(tmp_path / "q.pkl")
    rows = np.random.default_rng(0).normal(0, 0.3, (500, 4))
    scores = pickle.loads(pickle.dumps(cartpole.teacher)).scores(rows)
    assert np.array_equal(dpic.load_teacher(tmp_path / "q.pkl").scores(rows), scores)


def test_an_episode_that_is_cut_short_keeps_its_future():
    result = dpic.fitted_q(Annuity, steps=400, gamma=0.9, regressor=LinearRegression())
    assert result.teacher.act([[0]]).item() == 0


@pytest.mark.parametrize(
    ("regressor", "is_trees"),
    [
        (RandomForestRegressor(4, max_depth=2), True),
        (DecisionTreeRegressor(max_depth=2), True),
        (LinearRegression(), False),
        (SVR(), False),
        (KNeighborsRegressor(), False),
    ],
    ids=lambda value: type(value).__name__,
)
def test_any_regressor_learns_several_heads(regressor, is_trees):
    result = dpic.fitted_q(Signs, regressor=regressor, target_return=17, gamma=0, steps=3000)
    corners = 0.7 * np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]])
    assert result.reached_target and np.array_equal(result.teacher.act(corners), corners > 0)
    assert result.policy.act([-0.7, 0.7]) == (-1, 0) if is_trees else result.policy is None


def test_a_seed_gives_one_policy_and_an_instance_is_enough():
    first, again, other = (dpic.fitted_q(Signs(), seed=seed, steps=100).policy for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("Pendulum-v1", {}, "needs discrete actions"),
        (Signs, {"regressor": SVR}, "must be an object with fit and predict"),
        (Signs, {"gamma": 1.5}, "gamma must be"),
    ],
)
def test_what_cannot_be_learnt_is_refused(env, options, message):
    with pytest.raises(dpic.DpicError, match=message):
        dpic.fitted_q(env, **options)

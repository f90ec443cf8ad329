from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import dpic
from benchmarks.finite import optimal_q
from dpic.base.errors import DpicError
from dpic.base.signature import Whole
from dpic.learn.search.parameters import Parameters
from dpic.learn.search.settings import Plan
from dpic.policy.text.reader import read
from dpic.rollout.spaces import whole_numbers

LAKE = {"env": "FrozenLake-v1", "env_kwargs": {"is_slippery": False}}
# The way to the goal passes six cells. Only others go left or up.
BEST = np.array([1, 2, 1, 0, 1, 0, 1, 3, 2, 2, 1, 0, 3, 2, 2, 0])
Q = np.eye(4)[BEST]
CELLS, CELL = np.arange(16)[:, None], (Whole(0, 15, is_category=True),)


def distill(*arguments, **options):
    return dpic.distill(*arguments, **{"notify": lambda _: None, **options})


@pytest.fixture(scope="module")
def skater():
    return distill(Q, **LAKE, steps=20_000, workers=1)


def test_each_space_gives_its_ranges():
    space = spaces.Dict(
        a=spaces.Discrete(3, start=-1),
        b=spaces.MultiDiscrete([2, 5], start=[0, 10]),
        c=spaces.MultiBinary(1),
        d=spaces.Box(-2, 7, (1,), np.int8),
        e=spaces.Box(0, 1, (1,)),
        f=spaces.Box(0, 2**31 - 1, (1,), np.int32),
    )
    categories = [Whole(-1, 1, True), Whole(0, 1, True), Whole(10, 14, True)]
    assert whole_numbers(space) == [*categories, Whole(0, 1), Whole(-2, 7), None, Whole(0, 2**31)]
    assert whole_numbers(spaces.Tuple(space.values())) == whole_numbers(space)


def test_cells_that_no_episode_visits_get_the_teacher_s_action(skater):
    assert (skater.inputs.whole, skater.n_leaves) == (CELL, 4)
    assert np.array_equal(skater.predict(CELLS), BEST)


@pytest.mark.slow
def test_noise_does_not_lead_the_search_away_from_an_optimal_teacher():
    q = optimal_q("Blackjack-v1")
    hands = np.array(list(np.ndindex(32, 11, 2)))
    chosen = distill(q, "Blackjack-v1", steps=50_000, workers=1).predict(hands)
    assert np.allclose(q[(*hands.T, chosen)], q.max(axis=-1).ravel())


@pytest.mark.slow
def test_the_search_improves_on_a_poor_table():
    q = optimal_q("FrozenLake-v1")
    q[9] = q[9, ::-1]
    policy = distill(q, "FrozenLake-v1", steps=500_000, workers=1)
    assert dpic.eval(policy, "FrozenLake-v1", against=q, episodes=500).difference.mean_return > 0.1


def test_a_tree_with_sets_is_resumed(skater):
    resumed = distill(Q, **LAKE, steps=5000, workers=1, resume=skater)
    assert np.array_equal(resumed.predict(CELLS), BEST)


def test_collected_data_carries_the_ranges_and_the_answers_for_unseen_cells(cli, tmp_path):
    np.save(tmp_path / "q.npy", Q)
    assert not cli(
        "collect", tmp_path / "q.npy", "--env", LAKE["env"], "--steps", 50, "-o", tmp_path / "d.npz"
    ).status
    policy = distill(tmp_path / "d.npz")
    assert policy.inputs.whole == CELL and np.array_equal(policy.predict(CELLS), BEST)


def test_a_log_has_ranges_only_from_its_teacher(skater, tmp_path):
    seen = np.tile([0, 4, 8, 9], 5)
    np.savez(log := tmp_path / "log.npz", obs=seen, actions=BEST[seen])
    assert distill(log).inputs.whole == ()
    for teacher in (Q, skater):
        policy = distill(teacher, data=log)
        assert policy.inputs.whole == CELL and np.array_equal(policy.predict(CELLS), BEST)
    np.savez(log, obs=seen + 0.5)
    assert distill(skater, data=log).inputs.whole == ()
    with pytest.raises(DpicError, match=r"no entry for the observation \[0.5\]"):
        distill(Q, data=log)


@pytest.mark.parametrize(
    ("table", "message"),
    [(Q[:9], "9 states, but .* 16 values"), (Q[:, :3], "3 outputs"), (BEST, "not a table")],
)
def test_a_table_that_does_not_fit_is_refused(table, message):
    with pytest.raises(DpicError, match=message):
        dpic.eval(table, **LAKE)


def test_a_function_may_index_by_the_observation():
    assert dpic.eval(lambda cell: dict(enumerate(BEST))[cell], **LAKE, episodes=1).mean_return == 1
    q = np.zeros((32, 11, 2, 2))
    q[:17, ..., 1] = 1
    returns = [dpic.eval(each, "Blackjack-v1", episodes=30).returns for each in (q, lambda hand: q[hand])]
    assert (
        returns[0] == returns[1] == dpic.eval(lambda x: int(x[0] < 17), "Blackjack-v1", episodes=30).returns
    )


def test_an_environment_with_more_values_is_pointed_out(skater):
    said = []
    dpic.eval(skater, "FrozenLake-v1", episodes=1, notify=said.append)
    assert not said
    dpic.eval(skater, "FrozenLake8x8-v1", episodes=1, notify=said.append)
    assert "from 0 to 15, but in FrozenLake8x8-v1 it is from 0 to 63" in said[0]


class Overflowing(gymnasium.Env):
    observation_space, action_space = spaces.Box(0, 3, (2,), np.int64), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.integers([4, 6]), {}

    def step(self, action):
        return np.zeros(2, np.int64), 1.0, True, False, {}


def test_a_range_that_the_environment_leaves_is_dropped():
    said = []
    policy = distill(lambda x: int(x[0] > 1), Overflowing, steps=2000, workers=1, notify=said.append)
    assert (
        policy.inputs.whole == (Whole(0, 3), None) and "x[1] should be a whole number from 0 to 3" in said[-1]
    )


def test_tuning_keeps_sets_and_whole_thresholds():
    text = "inputs: kind, count, level\naction: a, b\nif kind in (1, 4): a\nelif count <= 9: b\nelse: a\n"
    policy, rng = read(text, "tree.txt"), np.random.default_rng(0)
    policy = replace(policy, inputs=replace(policy.inputs, whole=(Whole(0, 5, True), Whole(0, 20), None)))
    obs = rng.integers([6, 21, 9], size=(200, 3)).astype(np.float32)
    for splits in ("axis", "linear"):
        parameters = Parameters(policy, obs, Plan(4, 0, splits), rng)
        [affine] = parameters.affines
        assert affine.node == 1 and 0 not in affine.inputs
    ordered = replace(read(text.replace("in (1, 4)", "<= 2"), "tree.txt"), inputs=policy.inputs)
    affines = Parameters(ordered, obs, Plan(4, 0, "linear"), rng).affines
    assert sorted(each.inputs.tolist() for each in affines) == [[0], [1, 2]]
    parameters = Parameters(policy, obs, Plan(4, 0), rng)
    moved = [
        parameters.tree(np.add(parameters.start, [step, 0])).tree.threshold.tolist()
        for step in (0, 0.37, -0.37)
    ]
    assert moved == [[0.5, 9], [0.5, 7], [0.5, 11]]

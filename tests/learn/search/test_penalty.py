import numpy as np

from dpic.learn.search.penalty import Penalty
from dpic.learn.search.settings import Plan
from dpic.rollout.episodes import Episodes


def episodes(failed):
    failed, nothing = np.array(failed, bool), np.empty(0)
    return Episodes(np.full(len(failed), 10.0), np.ones(len(failed), int), nothing, nothing, failed)


def test_each_multiplier_follows_its_own_rate():
    penalty = Penalty(Plan(2, 1, limits=(0.1, 0.1, 1e-4)))
    penalty.adapt(episodes([[k < 20, False, False] for k in range(100)]))
    assert penalty.multipliers.tolist() == [2, 0.5, 1]  # the last is too rare for these episodes to tell
    [played] = penalty.applied([episodes([[1, 0, 0], [0, 1, 1], [0, 0, 0]])], [[1, 2, 3]])
    assert played.returns.tolist() == [-10, -5, 10]


def test_failing_seeds_are_replayed_for_as_long_as_they_fail():
    penalty, rng = Penalty(Plan(2, 1, limits=(0.1,))), np.random.default_rng(0)
    penalty.applied([episodes([1, 0, 1]), episodes([1, 0, 0])], [[5, 6, 7]] * 2)
    assert penalty.replayed(10, rng) == [5, 7]
    penalty.applied([episodes([0, 1])], [[5, 7]])
    assert penalty.replayed(10, rng) == [7]

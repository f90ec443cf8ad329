import numpy as np
import pytest
from scipy.special import log_softmax

from dpic import DpicError
from dpic.learn.fit import costs

Q = np.array([[1.0, 3.0, 2.0], [0.0, -1.0, -5.0]])


def test_an_action_costs_its_gap_to_the_best():
    assert costs.advantage_costs(Q).tolist() == [[2, 0, 1], [0, 1, 5]]


def test_soft_costs_are_minus_the_log_probabilities_of_equation_18():
    assert costs.advantage_costs(Q + 1e4, soft=True) == pytest.approx(-log_softmax(Q, axis=1), abs=1e-6)


def test_alpha_is_added_for_every_action_but_the_teachers():
    assert costs.advantage_costs(Q, alpha=0.5).tolist() == [[2.5, 0, 1.5], [0, 1.5, 5.5]]


def test_small_gaps_between_large_values_survive():
    assert costs.advantage_costs(np.array([[1e9, 1e9 + 0.25]])).tolist() == [[0.25, 0]]


def test_a_huge_penalty_is_taken_at_its_word():
    assert costs.advantage_costs(np.array([[0, -1e9, -1]])).tolist() == [[0, 1e9, 1]]


def test_each_head_has_its_own_best():
    assert costs.advantage_costs(np.array([[1, 2, 7, 5, 4]]), (2, 3)).tolist() == [[1, 0, 0, 2, 3]]
    assert costs.cloning_costs(np.array([[1, 0]]), (2, 3)).tolist() == [[1, 0, 0, 1, 1]]


@pytest.mark.parametrize("mask", [-np.inf, np.finfo(np.float32).min])
def test_a_masked_action_costs_a_little_more_than_the_worst_allowed(mask):
    table = costs.advantage_costs(np.array([[mask, 3, 1], [0, mask, mask]], np.float32))
    assert table.tolist() == [[3, 0, 2], [0, 1, 1]]


def test_a_head_with_nothing_allowed_keeps_its_scores():
    allowed = np.array([[True, False, False, False]])
    assert costs.masked(np.array([[1.0, 2, 3, 4]]), allowed, (2, 2)).tolist() == [[1, -np.inf, 3, 4]]


@pytest.mark.parametrize(
    ("row", "fault"), [([np.nan, 1], "nan"), ([np.inf, 1], "inf"), ([-np.inf] * 2, "masks")]
)
def test_scores_that_rank_nothing_are_refused_by_row(row, fault):
    with pytest.raises(DpicError, match=f"sample 1 .*{fault}"):
        costs.advantage_costs(np.array([[0, 1], row]))


def test_curvature_follows_what_the_critic_minds():
    obs, actions = np.array([[1.0], [9.0]]), np.zeros((2, 2))
    bounds = np.full(2, -1.0), np.full(2, 1.0)
    curvature = costs.critic_curvature(lambda o, a: -o[:, 0] * a[:, 0] ** 2, obs, actions, *bounds)
    floor = curvature[0, 1]
    assert floor > 0
    assert curvature - floor == pytest.approx(np.array([[1, 0], [9, 0]]))

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dpic.base.signature import Whole
from dpic.expressions.expression import Input, inputs_in
from dpic.learn.fit import fitting
from dpic.learn.fit.categories import Category, listed_in
from dpic.learn.fit.cuts import best_cut
from dpic.learn.fit.goals import Costs, Targets
from dpic.learn.search.dataset import Dataset
from dpic.learn.search.mutations import Mutator
from dpic.learn.search.settings import Plan

CATEGORY = Whole(0, 999, is_category=True)
UNBOUNDED = np.array([-np.inf]), np.array([np.inf])


def cloning(labels):
    return Costs(1 - np.eye(labels.max() + 1)[labels], (labels.max() + 1,))


def terms(body):
    return [body.tree.term_of(split) for split in range(body.tree.n_splits)]


def actions(body, obs):
    return body.action[[body.tree.leaf(row) for row in obs.tolist()], 0]


@given(st.integers(0, 10**6), st.sampled_from(["cost", "cost_entropy", "cost_harmonic", "squared"]))
def test_with_two_actions_or_one_output_the_set_is_the_best_of_all(seed, criterion):
    rng, rows = np.random.default_rng(seed), np.arange(40)
    obs = rng.permutation(rows % 6)[:, None].astype(np.float32)
    if criterion == "squared":
        goal = Targets(rng.normal(size=(40, 1)), *UNBOUNDED, rng.random((40, 1)))
    else:
        goal = Costs(rng.random((40, 2)) ** 3, (2,))
    stats = goal.statistics(criterion)

    def gain(inside):
        return best_cut(inside.astype(np.intp), 2, stats, rows)[0]

    found, inside = Category.of(obs, 0).best_set(stats, rows)
    best = max(gain(np.isin(obs[:, 0], some)) for size in (1, 2, 3) for some in combinations(range(6), size))
    assert found == pytest.approx(best, abs=1e-9) and gain(inside) == pytest.approx(best, abs=1e-9)


def test_a_table_of_actions_takes_a_leaf_for_each_and_lists_no_value_twice():
    table, values = np.random.default_rng(0).integers(7, size=300), np.arange(900) % 300
    body = fitting.fit(values[:, None], cloning(table[values]), 16, whole=[CATEGORY])
    listed = [value for term in terms(body) for value in listed_in(term)[1]]
    assert body.tree.n_leaves == 7 and len(listed) == len(set(listed)) == 300 - np.bincount(table).max()
    assert np.array_equal(actions(body, np.arange(300.0)[:, None]), table)


def test_a_category_of_many_values_does_not_win_by_learning_noise():
    rng = np.random.default_rng(0)
    obs = np.column_stack([rng.integers(1000, size=1000), rng.normal(size=1000)])
    labels = (obs[:, 1] > 0) ^ (rng.random(1000) < 0.2)
    assert terms(fitting.fit(obs, cloning(labels.astype(int)), 2, whole=[CATEGORY, None])) == [Input(1)]


def test_values_that_prove_to_be_ordered_get_a_threshold_that_covers_the_unseen():
    values = np.random.default_rng(0).integers(1000, size=200)
    body = fitting.fit(values[:, None], cloning((values > 600).astype(int)), 4, whole=[CATEGORY])
    assert terms(body) == [Input(0)] and body.tree.threshold[0] == 600


@pytest.fixture(scope="module")
def mixed():
    """The target rises with the category's number, which would make it a tempting term."""
    rng = np.random.default_rng(0)
    obs = np.column_stack([rng.integers(6, size=600), rng.normal(size=(600, 2))]).astype(np.float32)
    return obs, obs.sum(axis=1) - 2.5


@pytest.mark.parametrize("is_discrete", [True, False])
def test_no_sum_holds_a_category_in_a_fit_or_a_mutant(mixed, is_discrete):
    obs, total = mixed
    goal = (
        cloning((total > 0).astype(int)) if is_discrete else Targets(total[:, None], *UNBOUNDED, linear=True)
    )
    plan = Plan(5, 0, "linear", whole=(CATEGORY, None, None))
    body = fitting.fit(obs, goal, 4, splits="linear", whole=plan.whole)
    assert any(map(listed_in, terms(body)))
    for each in (body, *Mutator(body, Dataset(obs, goal), plan, np.random.default_rng(0)).mutants(40)):
        for term in (*terms(each), *getattr(each, "sums", ())):
            assert listed_in(term) or isinstance(term, Input) or 0 not in inputs_in([term])

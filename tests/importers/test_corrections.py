"""Scores that round to one probability, and the search for the cells where they do."""

import itertools
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dpic
from dpic.importers import cells
from dpic.policy import batch
from tests import needs
from tests.importers.sources import assert_same, data
from tests.strategies import random_policy

xgb, lgb = needs.module("xgboost"), needs.module("lightgbm")

LIGHT = {"verbose": -1, "n_jobs": 1, "min_child_samples": 1, "min_child_weight": 0}
MODELS = {
    "softprob": lambda: xgb.XGBClassifier(n_estimators=20, n_jobs=1),
    "vectors": lambda: xgb.XGBClassifier(n_estimators=20, n_jobs=1, multi_strategy="multi_output_tree"),
    "multiclass": lambda: lgb.LGBMClassifier(**LIGHT, n_estimators=20),
    "multiclassova": lambda: lgb.LGBMClassifier(**LIGHT, n_estimators=20, objective="multiclassova"),
}


@pytest.mark.parametrize("kind", MODELS)
def test_a_model_on_a_few_flags_gives_its_librarys_class_everywhere(kind):
    rows = np.array(list(itertools.product([0, 1, np.nan], repeat=4)))
    for seed in range(12):
        rng, notices = np.random.default_rng(seed), []
        x = rng.integers(2, size=(90, 4)).astype(float)
        model = MODELS[kind]().fit(x, rng.permutation(90) % 3)
        assert_same(dpic.load(model, notify=notices.append).predict(rows), model.predict(rows))
        assert not any("too large" in notice for notice in notices)


def test_xgboost_takes_the_first_of_two_scores_that_round_together():
    x, labels, _ = data()
    for gap in np.geomspace(1e-9, 1e-6, 25).tolist():
        model = xgb.XGBClassifier(n_estimators=1, learning_rate=0, base_score=[0, gap, -1], n_jobs=1)
        policy = dpic.load(model.fit(x, labels), notify=[].append)
        assert policy.act(x[0]) == model.predict(x[:1])[0]
        assert policy.act(x[0]) == (gap > 5e-8) or 2e-8 < gap < 2e-7


def with_leaves(objective, x, labels, change, **settings):
    """A LightGBM booster, with `change(tree's number, its leaves)` as each tree's leaves."""
    model = lgb.LGBMClassifier(**LIGHT, objective=objective, **settings).fit(x, labels)
    text, numbers = re.sub(r"tree_sizes=.*\n", "", model.booster_.model_to_string()), itertools.count()

    def changed(match):
        return " ".join(map(repr, map(float, change(next(numbers), np.array(match[0].split(), float)))))

    return lgb.Booster(model_str=re.sub(r"(?<=leaf_value=).*", changed, text))


def test_the_input_is_shown_where_the_last_bit_of_exp_decides(cli, tmp_path):
    leaves = [[0, 0], [5, 1e-16], [-1, -1]]
    x, labels = np.array([[0], [0], [1]] * 9), [0, 1, 2] * 9
    booster = with_leaves("multiclass", x, labels, lambda tree, _: leaves[tree], n_estimators=1)
    booster.save_model(tmp_path / "m.txt")
    assert "exp decides the class at x[0] = 1." in cli("info", tmp_path / "m.txt", "--classes", "0,1,2").err
    assert_same(dpic.load(booster, notify=[].append).predict(x), booster.predict(x).argmax(axis=1))


@pytest.mark.parametrize("shift", [30, 36, 60, -760])
def test_sigmoids_that_are_flat_tie_scores_that_are_far_apart(shift):
    rng = np.random.default_rng(0)
    x = rng.integers(3, size=(200, 4)).astype(float)
    booster = with_leaves(
        "multiclassova", x, rng.integers(3, size=200), lambda _, leaves: leaves + shift / 4, n_estimators=4
    )
    assert_same(dpic.load(booster, notify=[].append).predict(x), booster.predict(x).argmax(axis=1))


def test_a_large_model_says_what_is_unsettled_and_is_refused_for_wide_ties():
    x, labels, _ = data()
    x = np.hstack([x, np.random.default_rng(1).normal(size=(len(x), 6))])
    ordinary = with_leaves("multiclassova", x, labels, lambda _, leaves: leaves, n_estimators=20)
    with pytest.warns(UserWarning, match="too large to search for every tie"):
        policy = dpic.load(ordinary, classes=[0, 1, 2])
    assert_same(policy.predict(x), ordinary.predict(x).argmax(axis=1))
    with pytest.raises(dpic.DpicError, match="multiclassova"):
        dpic.load(with_leaves("multiclassova", x, labels, lambda _, leaves: leaves + 2, n_estimators=20))


@given(st.integers(0, 10_000), st.booleans())
def test_the_search_finds_the_cells_that_trying_every_input_does(seed, shared):
    policy = random_policy(seed, "ensemble", n_splits=3, shared=shared)
    body, precision = policy.body, policy.inputs.precision
    axes = []
    for index in range(len(policy.inputs)):
        own = np.concatenate([tree.threshold[tree.term == index] for tree in policy.trees])
        axes.append([*np.unique(own), np.inf, np.nan])
    rows = policy.observations(list(itertools.product(*axes)), 2)
    scores = batch.scores(body, rows)
    level = np.median(scores[:, 0])

    found = cells.search(body, precision, lambda least, most: most[:, 0] >= level, budget=1)
    assert found.complete
    member = found.member(found.scores + 100)
    expected = np.where(scores[:, :1] >= level, scores + 100, 0)
    assert_same(member.score[batch.leaves(member.tree, rows)], expected)
    examples = [found.example(cell, len(axes), precision) for cell in range(len(found.scores))]
    assert_same(batch.scores(body, policy.observations(examples, 2)), found.scores)

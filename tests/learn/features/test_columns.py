from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dpic
from dpic.expressions.features import read_features
from dpic.learn.features.adapters import ColumnEvaluator
from dpic.learn.features.columns import Columns
from dpic.learn.fit import draft, fitting
from dpic.learn.fit.goals import Targets
from dpic.learn.search.budget import BudgetedEvaluator
from dpic.learn.search.parameters import Parameters
from dpic.learn.search.settings import Plan
from dpic.learn.search.variants import Layout, Variants
from dpic.learn.template import template_policy
from dpic.rollout.compiled import compiled_evaluator
from dpic.rollout.evaluator import GymnasiumEvaluator
from dpic.rollout.task import open_task


def columns_of(task, *features):
    raw = template_policy(task)
    return Columns(raw, read_features(features, raw.inputs))


CART = open_task("CartPole-v1", max_episode_steps=60)
PENDULUM = open_task("Pendulum-v1", max_episode_steps=30)


def stump(columns, column, threshold):
    root = draft.Node(None, draft.Split(draft.Input(column), threshold), (draft.Node(), draft.Node()))
    return replace(columns.raw.body, tree=draft.to_tree(root, [1, 1]), action=np.array([[0], [1]]))


numbers = st.floats(width=32) | st.integers(-30, 30).map(lambda tenths: tenths / 10) | st.integers(-30, 30)


@given(st.lists(st.tuples(numbers, numbers), min_size=1, max_size=8), st.integers(-1, 1))
def test_a_row_takes_the_same_side_of_a_column_and_of_its_feature(pairs, nudge):
    columns = columns_of(CART, "q = x[0] / x[1]", "tenth = x[0] / 10", "own = max(x[0], x[1])")
    obs = np.array([(*pair, 0, 0) for pair in pairs], np.float32)
    rows = columns.rows(obs)
    for column in (4, 5, 6):
        values = rows[:, column]
        # Beyond these sizes a power of ten is not exact, and a value may be a rounding away.
        for value in values[(values == 0) | ((np.abs(values) > 1e-15) & (np.abs(values) < 1e20))]:
            tree = stump(columns, column, float(np.nextafter(value, value + nudge * (1 + abs(value)))))
            learnt = replace(columns.template, body=tree)
            assert columns.policy(learnt).decisions(obs).tolist() == learnt.decisions(rows).tolist()


def test_thresholds_stay_short_and_only_used_features_are_kept():
    columns = columns_of(CART, "a = x[0] * x[1]", "unused = x[2]**2", "b = a / x[3]")
    tree = stump(columns, 6, float(np.float32(2.3)))
    policy = replace(columns.raw, body=columns.body(tree))
    assert (policy.body.tree.threshold.tolist(), [f.name for f in policy.features]) == ([2.3], ["a", "b"])
    assert replace(columns.template, body=columns.tree(policy.body)) == replace(columns.template, body=tree)


@pytest.mark.parametrize("make", [GymnasiumEvaluator, compiled_evaluator])
def test_a_tree_on_columns_plays_as_the_saved_policy(make):
    columns = columns_of(CART, "unused = 1 / x[0]", "lean = x[2] + x[3] * abs(x[3])")
    evaluator, tree = ColumnEvaluator.around(make(CART, columns.raw), columns), stump(columns, 5, 0.0)
    [played] = evaluator.play([(tree, range(4))], states=5)
    saved = replace(columns.raw, body=columns.body(tree))
    assert played.returns.tolist() == make(CART, saved).play([(saved.body, range(4))])[0].returns.tolist()
    assert played.returns.min() > 30
    np.testing.assert_allclose(played.observations[:, 4], 1 / played.observations[:, 0], rtol=2e-5)


def test_compiled_candidates_read_features_and_tuning_survives_values_that_are_not_finite():
    columns = columns_of(PENDULUM, "root = sqrt(x[2])", "pole = 1 / max(x[1], 0)", "swing = x[0] * x[2]")
    rng, plan = np.random.default_rng(0), Plan(2, 10**6, linear_leaves=True)
    rows = columns.rows(rng.uniform(-1, 1, (400, 3)).astype(np.float32))
    wanted = np.where(rows[:, 4] <= 2, rows[:, 5], 1.5 - rows[:, 5] / 4)[:, None]
    tree = fitting.fit(rows, Targets(wanted, np.array([-2.0]), np.array([2.0]), linear=True), 2)
    assert all(draft.Input(5) in formula.parts for formula in tree.sums)
    parameters = Parameters(replace(columns.template, body=tree), rows, plan, rng)
    assert len(parameters.affines) == 3 and np.isfinite(parameters.start).all()
    assert not any(3 in affine.inputs for affine in parameters.affines)  # `root` is NaN in half of the rows

    evaluator = BudgetedEvaluator(
        ColumnEvaluator.around(compiled_evaluator(PENDULUM, columns.raw), columns), plan
    )
    vectors = parameters.start + 0.1 * parameters.free * rng.standard_normal((3, len(parameters.start)))
    variants, seeds = Variants(Layout(parameters), vectors), np.arange(6).reshape(3, 2)
    built = evaluator.mean_returns(list(variants), seeds)
    np.testing.assert_allclose(evaluator.mean_returns(variants, seeds), built, rtol=1e-3)


def test_the_estimator_takes_features():
    obs = np.random.default_rng(0).uniform(-1, 1, (300, 2))
    labels = obs[:, 0] * obs[:, 1] > 0
    assert dpic.DpicTree(2, features=["both = x[0] * x[1]"]).fit(obs, labels).score(obs, labels) == 1

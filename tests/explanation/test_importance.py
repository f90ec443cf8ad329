import dataclasses

import numpy as np
import pytest
from hypothesis import given
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import dpic
from dpic.explanation.importance import action_importance, decision_importance, overall_importance
from dpic.policy.text.reader import read
from tests import strategies
from tests.importers.sources import data

TWO_SPLITS = """
inputs: a, b, unused
action: stop, slow, fast
if a <= 0: stop @1
elif b <= 0: slow @2
else: fast @3
leaf 1: share 0.5, cost 0 5 5
leaf 2: share 0.25, cost 4 0 {gap}
leaf 3: share 0.25, cost 4 {gap} 0
"""


def information_gains(policy):
    """The paper's equation 5 at each split, times the cost that reaches it, summed by input."""
    tree, totals = policy.body.tree, np.zeros(len(policy.inputs))

    def cost(node):
        if node < 0:
            return tree.share[~node] * policy.body.cost[~node]
        return cost(tree.left[node]) + cost(tree.right[node])

    def weighted_entropy(node):
        return -sum(
            c * np.log(c / row.sum()) for row in (cost(node)[h] for h in policy.columns) for c in row if c
        )

    for split in range(tree.n_splits):
        below = weighted_entropy(tree.left[split]) + weighted_entropy(tree.right[split])
        totals[tree.term[split]] += weighted_entropy(split) - below
    return totals / totals.sum()


@pytest.mark.parametrize("kind", ["tree", "heads"])
@pytest.mark.parametrize("seed", range(5))
def test_overall_importance_is_the_information_gain_of_the_costs(kind, seed):
    policy = strategies.random_policy(seed, kind, n_splits=12)
    cost = np.random.default_rng(seed).random((13, policy.columns[-1].stop))
    policy = dataclasses.replace(policy, body=dataclasses.replace(policy.body, cost=cost))
    np.testing.assert_allclose(overall_importance(policy), information_gains(policy))


def test_a_split_between_nearly_equal_actions_matters_little():
    cheap, dear = (overall_importance(read(TWO_SPLITS.format(gap=gap), "text")) for gap in (0.01, 9))
    assert cheap[1] < 0.01 < 0.5 < dear[1]
    assert cheap[2] == dear[2] == 0


def test_a_decision_and_an_action_credit_only_their_own_path():
    policy = read(TWO_SPLITS.format(gap=1), "text")
    rows = decision_importance(policy, [[-1, 5, 0], [1, -1, 0], [1, 1, 0]])
    assert rows[0].tolist() == [1, 0, 0]
    assert rows[1, :2].all()
    np.testing.assert_allclose(action_importance(policy), rows)


def test_imported_trees_get_scikit_learns_own_importances():
    x, labels, targets = data(2)
    regressor = DecisionTreeRegressor(max_depth=5).fit(x, targets)
    classifier = DecisionTreeClassifier(criterion="entropy").fit(x, labels)
    for model, kind in ((regressor, "continuous"), (classifier, None)):
        found = overall_importance(dpic.load(model, regressor=kind))
        np.testing.assert_allclose(found, model.feature_importances_, rtol=1e-5)


@given(strategies.policies())
def test_importances_are_parts_of_one_for_every_kind_of_policy(policy):
    rows = np.vstack(
        [overall_importance(policy), decision_importance(policy, strategies.edge_rows(policy, 20))]
    )
    assert (rows >= 0).all()
    assert np.isin(rows.sum(axis=1).round(9), (0, 1)).all()

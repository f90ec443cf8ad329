import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

import dpic
from tests import needs

rng = np.random.default_rng(0)
X = rng.normal(size=(600, 3))
Q = X @ rng.normal(size=(3, 4))


@parametrize_with_checks([dpic.DpicTree()])
def test_scikit_learns_own_checks_pass(estimator, check):
    check(estimator)


def test_one_costly_state_outweighs_many_cheap_ones():
    obs, q = np.zeros((10, 1)), np.array([[1, 0.9]] * 9 + [[-100, 0]])
    assert dpic.DpicTree().fit(obs, q).predict([[0]]) == [1]
    assert dpic.DpicTree(alpha=100).fit(obs, q).predict([[0]]) == [0]


def test_it_loses_less_value_than_cloning_and_still_less_when_refined():
    cloned = DecisionTreeClassifier(max_leaf_nodes=8, random_state=0).fit(X, Q.argmax(axis=1)).predict(X)
    cloning = np.mean(Q[np.arange(len(Q)), cloned] - Q.max(axis=1))
    greedy, refined = (dpic.DpicTree(8, refine=refine).fit(X, Q).score(X, Q) for refine in (False, True))
    assert cloning < greedy < refined < 0


def test_with_ample_data_no_leaf_of_the_budget_goes_unused():
    obs = rng.normal(size=(8000, 8))
    q = np.tanh(obs @ rng.normal(size=(8, 11)))
    assert dpic.DpicTree(32).fit(obs, q).policy_.n_leaves == 32


def test_a_grid_search_takes_q_values():
    search = GridSearchCV(dpic.DpicTree(), {"max_leaves": [1, 16]}, cv=2).fit(X, Q)
    assert search.best_params_ == {"max_leaves": 16}


@pytest.mark.parametrize("labels", [[3, 7], ["left", "right"], [False, True]])
def test_labels_come_back_as_they_were_given(labels):
    model = dpic.DpicTree().fit([[0], [1]], labels)
    assert model.predict([[0], [1]]).tolist() == [model.policy_.act([x]) for x in (0, 1)] == labels


def test_the_policy_takes_a_data_frames_names_and_survives_a_file(tmp_path):
    frame = needs.module("pandas").DataFrame(X, columns=["speed", "gap", "lane"])
    model = dpic.DpicTree(8, splits="linear").fit(frame, Q)
    model.policy_.save(tmp_path / "tree.pkl")
    policy = dpic.load(tmp_path / "tree.pkl")
    assert policy.inputs.names == ("speed", "gap", "lane")
    assert (policy.predict(X) == model.predict(frame)).all()


def test_several_heads_each_get_their_best_action():
    q = np.column_stack([X[:, 0], -X[:, 0], np.zeros(600), X[:, 1], -np.ones(600)])
    model = dpic.DpicTree(4, heads=(2, 3), refine=True).fit(X, q)
    assert (model.predict(X) == np.column_stack([X[:, 0] < 0, X[:, 1] > 0])).all()


def test_a_masked_action_is_avoided_where_the_inputs_show_it():
    q = np.column_stack([np.where(X[:, 0] > 0, -np.inf, 1), np.zeros(600)])
    assert (dpic.DpicTree(2).fit(X, q).predict(X) == (X[:, 0] > 0)).all()


@pytest.mark.parametrize(
    "settings",
    [
        {"max_leaves": 0},
        {"criterion": "gini"},
        {"alpha": -1},
        {"value": "mean"},
        {"splits": "x"},
        {"heads": (2, 3)},
    ],
)
def test_a_bad_setting_is_named(settings):
    with pytest.raises(dpic.DpicError, match=next(iter(settings))):
        dpic.DpicTree(**settings).fit(X, Q)


@pytest.mark.parametrize("names", [["speed", "gap", "lane"], [2, 0, 1]])
def test_data_frames_are_read_by_their_columns_names(names):
    pandas = needs.module("pandas")
    frame, q = pandas.DataFrame(X, columns=names), pandas.DataFrame(Q, columns=list("abcd"))
    model = dpic.DpicTree(8).fit(frame, q)
    shuffled = frame[names[::-1]].assign(note="text")
    assert (model.predict(shuffled) == model.policy_.predict(X)).all()
    assert model.score(shuffled, q[list("dcba")]) == model.score(frame, Q)


def test_a_data_frame_with_other_names_is_refused():
    frame = needs.module("pandas").DataFrame(X, columns=["speed", "gap", "lane"])
    with pytest.raises(dpic.DpicError, match="takes speed, gap, lane, but the data frame has speed_m"):
        dpic.DpicTree(2).fit(frame, Q).predict(frame.add_suffix("_m"))

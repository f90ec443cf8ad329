import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from dpic import DpicError
from dpic.learn import paper
from dpic.policy import batch

rng = np.random.default_rng(0)
OBS = rng.normal(size=(250, 3)).astype(np.float32)
Q = np.tanh(OBS @ rng.normal(size=(3, 3))) + OBS[:, :1]


def learnt(method, obs=OBS, q=Q, leaves=6, score=lambda tree: 0.0):
    return paper.paper_tree(method, leaves, sample=lambda _: (obs, q), score=score, heads=q.shape[1:])


def actions(body, obs=OBS):
    return body.action[batch.leaves(body.tree, obs), 0]


def test_bc_is_scikit_learns_entropy_tree():
    peer = DecisionTreeClassifier(criterion="entropy", max_leaf_nodes=6).fit(OBS, Q.argmax(axis=1))
    assert (actions(learnt("bc")[0]) == peer.predict(OBS)).all()


def test_fq_acts_on_scikit_learns_regression_tree():
    peer = DecisionTreeRegressor(max_leaf_nodes=6).fit(OBS, Q)
    assert (actions(learnt("fq")[0]) == peer.predict(OBS).argmax(axis=1)).all()


@pytest.mark.parametrize("method", paper.METHODS)
def test_all_but_cloning_heed_a_rare_state_that_matters(method):
    obs, q = np.zeros((100, 1), np.float32), np.array([[1, 0.9]] * 90 + [[-100, 0]] * 10)
    assert actions(learnt(method, obs, q)[0], obs)[0] == (method != "bc")


@pytest.mark.parametrize("method", paper.METHODS)
def test_a_method_asks_as_often_as_it_says(method):
    asked, scored = [], []

    def sample(tree):
        asked.append(tree)
        return OBS, Q

    def score(tree):
        scored.append(tree)
        return -abs(len(scored) - 2)

    body, settings = paper.paper_tree(method, 4, sample=sample, score=score, heads=(3,), rounds=3)
    assert (len(asked), len(scored)) == paper.calls(method, 3)
    assert asked[0] is None
    if scored:
        assert body is scored[1]
        assert settings == ({"round": 2} if method == "viper" else {"alpha": 0.04})
    if method == "viper":
        assert asked[1:] == scored[:2]


def test_an_unknown_method_gets_a_suggestion():
    with pytest.raises(DpicError, match="did you mean 'dpic-r'"):
        paper.calls("dpic_r")

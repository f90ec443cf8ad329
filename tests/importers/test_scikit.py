import math
import pickle

import joblib
import numpy as np
import pytest
import sklearn
from sklearn import ensemble, tree
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

import dpic
from dpic.policy.bodies import ContinuousTree, DiscreteTree
from tests import needs
from tests.importers.sources import assert_same, data, hard_rows, scores

FEW = {"n_estimators": 5, "random_state": 0}
AVERAGED = [
    (tree.DecisionTreeClassifier, tree.DecisionTreeRegressor, {"random_state": 0}),
    (tree.ExtraTreeClassifier, tree.ExtraTreeRegressor, {"random_state": 0, "max_leaf_nodes": 30}),
    (ensemble.RandomForestClassifier, ensemble.RandomForestRegressor, FEW | {"max_depth": 4}),
    (ensemble.ExtraTreesClassifier, ensemble.ExtraTreesRegressor, FEW),
]


@pytest.mark.parametrize(("classifier", "regressor", "settings"), AVERAGED)
@pytest.mark.parametrize("missing", [False, True])
def test_trees_and_forests_answer_as_their_source(classifier, regressor, settings, missing):
    x, labels, targets = data(missing=missing)
    for y in (
        labels,
        np.array(["b", "a", "c"])[labels],
        np.column_stack([labels * 4 + 3, targets[:, 0] > 0]),
    ):
        model = classifier(**settings).fit(x, y)
        rows = hard_rows(policy := dpic.load(model), infinite=False)
        assert_same(policy.predict(rows), model.predict(rows))
    model = regressor(**settings).fit(x, targets)
    rows = hard_rows(policy := dpic.load(model, regressor="q"), infinite=False)
    assert_same(policy.predict(rows), model.predict(rows).argmax(axis=1))
    assert_same(
        dpic.load(model, regressor="continuous").predict(rows), model.predict(rows).astype(np.float32)
    )


@pytest.mark.parametrize(
    ("classes", "settings"),
    [(2, {}), (3, {}), (2, {"loss": "exponential"}), (3, {"init": "zero"}), (2, {"n_iter_no_change": 1})],
)
@pytest.mark.parametrize("seed", range(3))
def test_boosted_scores_are_equal_to_the_last_bit(classes, settings, seed):
    x, labels, _ = data(classes, seed=seed)
    weight = 1 + seed * 2 * labels
    model = ensemble.GradientBoostingClassifier(**FEW, **settings).fit(x, labels, sample_weight=weight)
    rows = hard_rows(policy := dpic.load(model), nan=False, infinite=False)
    assert_same(scores(policy, rows), model.decision_function(rows))
    assert_same(policy.predict(rows), model.predict(rows))


@pytest.mark.parametrize(
    "estimator",
    [
        tree.DecisionTreeRegressor(max_depth=4),
        ensemble.RandomForestRegressor(**FEW),
        ensemble.GradientBoostingRegressor(**FEW, loss="huber"),
        ensemble.HistGradientBoostingRegressor(max_iter=5, loss="absolute_error"),
    ],
)
def test_an_estimator_for_each_action_gives_q_values(estimator):
    x, _, targets = data()
    model = MultiOutputRegressor(estimator).fit(x, targets)
    rows = hard_rows(policy := dpic.load(model, regressor="q"), nan=False, infinite=False)
    assert_same(scores(policy, rows), model.predict(rows))
    assert_same(policy.predict(rows), model.predict(rows).argmax(axis=1))


def test_a_classifier_for_each_target_gives_several_heads():
    x, labels, targets = data()
    y = np.column_stack([labels, targets[:, 0] > 0])
    model = MultiOutputClassifier(ensemble.HistGradientBoostingClassifier(max_iter=4)).fit(x, y)
    rows = hard_rows(policy := dpic.load(model))
    assert_same(policy.predict(rows), model.predict(rows))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("missing", [False, True])
@pytest.mark.parametrize("categories", [None, np.arange(8), np.array([-7, 0.5, 1, 3, 255, 256, 1e6, 2])])
def test_histogram_boosting_routes_missing_values_and_categories(classes, missing, categories):
    x, labels, _ = data(classes, missing)
    if categories is not None:
        known = ~np.isnan(x[:, 2])
        x[known, 2] = categories[x[known, 2].astype(int)]
    model = ensemble.HistGradientBoostingClassifier(
        max_iter=5, categorical_features=None if categories is None else [2]
    ).fit(x, labels)
    rows = hard_rows(policy := dpic.load(model))
    rows[np.isinf(rows[:, 2]), 2] = 9  # its encoder refuses infinity
    assert_same(scores(policy, rows), model.decision_function(rows))
    assert_same(policy.predict(rows), model.predict(rows))


@pytest.mark.parametrize("score", [-math.ulp(0), -0.0, 0.0, math.ulp(0), 1e-17])
def test_a_binary_score_near_zero_gets_the_sources_class(score):
    x, labels, _ = data(2)
    classic = ensemble.GradientBoostingClassifier(n_estimators=1, init="zero", learning_rate=1).fit(x, labels)
    classic.estimators_[0, 0].tree_.value[:] = score
    binned = ensemble.HistGradientBoostingClassifier(max_iter=1).fit(x, labels)
    binned._baseline_prediction[:] = 0
    binned._predictors[0][0].nodes["value"] = score
    for model in (classic, binned):
        assert_same(dpic.load(model).predict(x), model.predict(x))


def test_no_threshold_is_cut_to_an_integer_and_nan_keeps_its_side():
    policy = dpic.load(tree.DecisionTreeClassifier().fit([[0], [1], [np.nan]], [3, 7, 3]))
    assert [policy.act([value]) for value in (0, 1, np.nan)] == [3, 7, 3]
    assert isinstance(policy.body, DiscreteTree)


def test_a_forest_averages_probabilities_and_does_not_vote():
    model = ensemble.RandomForestClassifier(3, bootstrap=False).fit([[0], [0]], [0, 1])
    for estimator, share in zip(model.estimators_, (0.4, 0.4, 1.0), strict=True):
        estimator.tree_.value[:] = [1 - share, share]
    assert dpic.load(model).act([0]) == 1


def test_one_regression_output_is_a_continuous_action():
    policy = dpic.load(tree.DecisionTreeRegressor().fit([[0], [1]], [0.25, -3]))
    assert isinstance(policy.body, ContinuousTree)
    assert policy.act([1]) == (-3,)


def test_a_tree_of_one_leaf_and_one_class_loads():
    assert dpic.load(tree.DecisionTreeClassifier().fit([[0], [1]], ["go", "go"])).act([5]) == "go"


@pytest.mark.parametrize("protocol", range(6))
def test_pickles_and_joblib_dumps_give_the_live_models_policy(tmp_path, protocol):
    x, labels, _ = data()
    frame = needs.module("pandas").DataFrame(x, columns=["class", "a b", "größe", "*/"])
    model = ensemble.GradientBoostingClassifier(n_estimators=2).fit(frame, labels)
    (tmp_path / "a").write_bytes(pickle.dumps(model, protocol))
    joblib.dump(model, tmp_path / "b", compress=protocol)
    assert dpic.load(tmp_path / "a") == dpic.load(tmp_path / "b") == dpic.load(model)
    assert dpic.load(model).inputs.names == tuple(frame.columns)


def test_a_tree_from_an_old_version_gives_its_recorded_answers():
    folder = needs.zoo().parent / "models"
    if not folder.exists():
        pytest.skip("needs the models that an old scikit-learn saved")
    table = np.loadtxt(folder / "sklearn-1.2.2-tree.csv", delimiter=",", skiprows=1)
    for suffix in ("pkl", "joblib"):
        assert_same(dpic.load(folder / f"sklearn-1.2.2-tree.{suffix}").predict(table[:, :-1]), table[:, -1])


def test_searches_and_bare_pipelines_stand_for_their_estimator():
    x, labels, _ = data()
    steps = Pipeline([("skip", "passthrough"), ("tree", tree.DecisionTreeClassifier())])
    search = GridSearchCV(steps, {"tree__max_depth": [1, 3]}, cv=2).fit(x, labels)
    assert dpic.load(search) == dpic.load(search.best_estimator_[-1])


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (LinearRegression(), "LinearRegression is not supported"),
        (ensemble.AdaBoostRegressor(n_estimators=1), "AdaBoostRegressor is not supported"),
        (make_pipeline(StandardScaler(), tree.DecisionTreeRegressor()), "step StandardScaler"),
        (
            ensemble.GradientBoostingRegressor(n_estimators=1, init=LinearRegression()),
            "init=LinearRegression",
        ),
        (ensemble.HistGradientBoostingRegressor(max_iter=1, loss="poisson"), "poisson"),
    ],
)
def test_what_is_unsupported_is_refused_by_name(model, words):
    x, labels, _ = data()
    with pytest.raises(dpic.DpicError, match=words):
        dpic.load(model.fit(x, labels))


def with_categories(estimator, **settings):
    if "categorical_features" not in estimator().get_params():
        pytest.skip("needs scikit-learn 1.10")
    return estimator(random_state=0, **settings)


@pytest.mark.parametrize("estimator", [kind for *kinds, _ in AVERAGED for kind in kinds])
@pytest.mark.parametrize("categories", [np.arange(8), np.array([-7, 0.1, 1, 3, 255, 256, 1e6, 2])])
def test_trees_and_forests_route_categories(tmp_path, estimator, categories):
    x, labels, _ = data(2, missing=True)
    known = ~np.isnan(x[:, 2])
    x[known, 2] = categories[x[known, 2].astype(int)]
    few = {"n_estimators": 3} if issubclass(estimator, ensemble.BaseEnsemble) else {}
    model = with_categories(estimator, categorical_features=[2], max_depth=6, **few).fit(x, labels)
    joblib.dump(model, tmp_path / "model")
    rows = np.vstack([x, hard_rows(policy := dpic.load(tmp_path / "model"), infinite=False)])
    assert any((found.term == 2).any() for found in policy.trees)
    assert_same(policy.predict(rows), model.predict(rows).astype(np.float32))


@pytest.mark.parametrize("estimator", [tree.DecisionTreeClassifier, ensemble.HistGradientBoostingClassifier])
def test_categories_that_are_text_are_taken_by_their_place_in_sorted_order(estimator):
    pandas = needs.module("pandas")
    colours = pandas.Categorical(["red", "blue", "green"] * 30, categories=["red", "green", "blue"])
    frame = pandas.DataFrame({"size": 1.0, "colour": colours})
    model = with_categories(estimator, categorical_features="from_dtype").fit(frame, [0, 1, 0] * 30)
    with pytest.warns(UserWarning, match="colour are text"):
        policy = dpic.load(model)
    assert policy.provenance["categories"] == [["blue", "green", "red"]]
    assert_same(policy.predict([[1, 2], [1, 0], [1, 1]]), model.predict(frame[:3]))


def saved_by(version, model, path):
    """The model's pickle, as if another release had written it."""
    own = f"V{sklearn.__version__}\n".encode()
    path.write_bytes(pickle.dumps(model, protocol=0).replace(own, f"V{version}\n".encode()))
    return path


@pytest.mark.parametrize("estimator", [kind for *kinds, _ in AVERAGED for kind in kinds])
def test_a_tree_or_forest_of_a_later_release_is_read_only_if_it_holds_nothing_new(cli, tmp_path, estimator):
    settings = {"n_estimators": 2} if issubclass(estimator, ensemble.BaseEnsemble) else {}
    model, path = estimator(max_depth=2, **settings).fit(*data()[:2]), tmp_path / "model"
    assert dpic.load(saved_by("1.99.0", model, path)) == dpic.load(model)
    assert "scikit-learn 2.0" in cli("info", saved_by("2.0.0", model, path)).refusal
    model.leaf_scale_ = 2
    assert "'leaf_scale_'" in cli("info", saved_by("1.99.0", model, path)).refusal
    assert cli("info", saved_by("1.9.0", model, path)).status == 0


def test_an_unknown_node_field_and_boosting_of_a_later_release_are_refused_by_name(cli, tmp_path):
    path = tmp_path / "model"
    for model, field in (
        (ensemble.GradientBoostingRegressor(n_estimators=1), b"Vimpurity\n"),
        (ensemble.HistGradientBoostingRegressor(max_iter=1), b"Vgain\n"),
    ):
        assert "scikit-learn 1.99" in cli("info", saved_by("1.99.0", model.fit(*data()[:2]), path)).refusal
        path.write_bytes(pickle.dumps(model, protocol=0).replace(field, b"Vleaf_scale\n"))
        assert "node field 'leaf_scale'" in cli("info", path).refusal


@pytest.mark.parametrize(
    "model",
    [
        tree.DecisionTreeClassifier(),
        ensemble.RandomForestRegressor(),
        ensemble.GradientBoostingClassifier(),
        ensemble.HistGradientBoostingRegressor(),
        MultiOutputRegressor(tree.DecisionTreeRegressor()),
        make_pipeline(tree.DecisionTreeClassifier()),
    ],
)
def test_an_unfitted_estimator_says_so(model):
    with pytest.raises(dpic.DpicError, match="has not been fitted"):
        dpic.load(model)


def as_version_1_2(model, trees, counts, path):
    """The pickle that an old scikit-learn would save, whose leaves hold counts."""
    for estimator, row in zip(trees, counts, strict=True):
        estimator.tree_.value[:] = row
    saved_by("1.2.2", model, path)


def test_an_old_forests_counts_become_probabilities_and_an_old_tree_keeps_its_greatest(tmp_path):
    forest = ensemble.RandomForestClassifier(2, bootstrap=False).fit([[0], [0]], [0, 1])
    as_version_1_2(forest, forest.estimators_, [[60, 40], [0, 1]], tmp_path / "forest")
    assert dpic.load(tmp_path / "forest").act([0]) == 1
    lone = tree.DecisionTreeClassifier().fit([[0]] * 3, [0, 1, 2])
    counts = np.array([1.9, math.nextafter(1.9, 2), 1.2])
    assert (counts / counts.sum()).argmax() == 0
    as_version_1_2(lone, [lone], [counts], tmp_path / "tree")
    assert dpic.load(tmp_path / "tree").act([0]) == 1

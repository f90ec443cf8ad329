import json
import pickle

import numpy as np
import pytest

import dpic
from tests import needs
from tests.importers.sources import assert_same, data, hard_rows, scores

xgb = needs.module("xgboost")

FEW = {"n_estimators": 5, "max_depth": 4, "n_jobs": 1}
CATEGORICAL = {"enable_categorical": True, "feature_types": ["q", "q", "c", "q"], "max_cat_to_onehot": 1}
DART = {"booster": "dart", "rate_drop": 0.5}


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        CATEGORICAL,
        CATEGORICAL | {"max_cat_to_onehot": 99},
        CATEGORICAL | {"missing": 1},
        {"missing": 0},
        {"missing": -999},
        DART,
        {"num_parallel_tree": 2, "subsample": 0.6},
        {"tree_method": "exact", "gamma": 3},
        {"multi_strategy": "multi_output_tree"},
    ],
)
def test_classifiers_answer_as_their_source(classes, settings):
    x, labels, _ = data(classes, missing=True)
    model = xgb.XGBClassifier(**FEW, **settings).fit(x, labels)
    rows = hard_rows(policy := dpic.load(model))
    assert_same(scores(policy, rows), model.predict(rows, output_margin=True))
    assert_same(policy.predict(rows), model.predict(rows))


@pytest.mark.parametrize("settings", [{}, DART, {"multi_strategy": "multi_output_tree"}])
def test_regressors_with_an_output_for_each_action_answer_as_their_source(settings):
    x, _, targets = data(missing=True)
    model = xgb.XGBRegressor(**FEW, **settings).fit(x, targets)
    rows = hard_rows(policy := dpic.load(model, regressor="continuous"), infinite=False)
    assert_same(policy.predict(rows), model.predict(rows))
    assert_same(dpic.load(model, regressor="q").predict(rows), model.predict(rows).argmax(axis=1))
    booster = model.get_booster()
    assert_same(dpic.load(booster, regressor="continuous").predict(rows), booster.predict(xgb.DMatrix(rows)))


@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
def test_several_labels_are_several_heads(strategy):
    x, _, targets = data()
    model = xgb.XGBClassifier(**FEW, multi_strategy=strategy).fit(x, targets > 0.5)
    rows = hard_rows(policy := dpic.load(model))
    assert_same(policy.predict(rows), model.predict(rows))


def edited(model, path, base_score, leaf):
    """The model with another base score, and one score in every leaf."""
    model.save_model(path)
    saved = json.loads(path.read_text())
    saved["learner"]["learner_model_param"]["base_score"] = f"[{base_score:.9E}]"
    for tree in saved["learner"]["gradient_booster"]["model"]["trees"]:
        tree["split_conditions"] = [float(leaf)] * len(tree["split_conditions"])
    path.write_text(json.dumps(saved))
    model.load_model(path)
    return model


@pytest.mark.parametrize(
    ("objective", "base_score"), [("binary:logistic", 0.5), ("binary:hinge", 0), ("binary:logitraw", 0)]
)
def test_the_binary_cut_is_the_sources(tmp_path, objective, base_score):
    x, labels, _ = data(2)
    model = xgb.XGBClassifier(n_estimators=1, objective=objective, n_jobs=1).fit(x, labels)
    cut = np.float32(dpic.load(model).body.base[0])
    for score, expected in ((cut, 0), (np.nextafter(cut, 1), 1)):
        model = edited(model, tmp_path / "m.json", base_score, score)
        assert dpic.load(model).act(x[0]) == model.predict(x[:1])[0] == expected


def test_the_logit_of_the_base_score_is_equal_to_the_last_bit(tmp_path):
    x, labels, _ = data(2)
    model = xgb.XGBClassifier(n_estimators=1, max_depth=1, n_jobs=1).fit(x, labels)
    for base_score in [1e-8, 1e-6, 1 - 1e-7, *np.random.default_rng(0).uniform(0.3, 0.7, 100)]:
        model = edited(model, tmp_path / "m.json", base_score, 0)
        assert dpic.load(tmp_path / "m.json").body.base[1] == model.predict(x[:1], output_margin=True)[0]


def test_an_estimator_and_its_files_stop_at_the_best_iteration_but_a_booster_does_not(tmp_path):
    x, labels, _ = data()
    frame = needs.module("pandas").DataFrame(x, columns=["a", "b", "größe", "d"])
    model = xgb.XGBClassifier(early_stopping_rounds=3, learning_rate=0.9, num_parallel_tree=2, n_jobs=1)
    model.fit(frame[:200], labels[:200], eval_set=[(frame[200:], labels[200:])], verbose=False)
    for name in ("m.json", "m.ubj"):
        model.save_model(tmp_path / name)
    (tmp_path / "m.pkl").write_bytes(pickle.dumps(model))
    rows = hard_rows(policy := dpic.load(model), infinite=False)
    assert_same(scores(policy, rows), model.predict(rows, output_margin=True))
    assert {dpic.load(path) for path in tmp_path.iterdir()} == {policy}
    assert policy.inputs.names == tuple(frame.columns)
    booster = model.get_booster()
    everything = booster.predict(xgb.DMatrix(rows), output_margin=True, validate_features=False)
    assert_same(scores(dpic.load(booster), rows), everything)


def test_a_random_forest_loads():
    x, labels, _ = data()
    model = xgb.XGBRFClassifier(**FEW, objective="multi:softmax").fit(x, labels)
    assert_same(dpic.load(model).predict(x), model.predict(x))


def test_a_data_frames_categories_are_taken_as_codes_unless_that_is_ambiguous():
    pandas = needs.module("pandas")
    x, labels, _ = data()
    codes = x[:, 2].astype(int)
    frame = pandas.DataFrame({"a": x[:, 0], "c": pandas.Categorical.from_codes(codes, list("hgfedcba"))})
    model = xgb.XGBClassifier(**FEW, enable_categorical=True).fit(frame, labels)
    assert_same((policy := dpic.load(model)).predict(x[:, [0, 2]]), model.predict(frame))
    assert policy.provenance["categories"] == [list("hgfedcba")]
    with pytest.raises(dpic.DpicError, match="numbers other than their codes"):
        dpic.load(model.fit(frame.assign(c=pandas.Categorical(codes * 10)), labels))


@pytest.mark.parametrize(
    "settings", [{"booster": "gblinear"}, {"objective": "count:poisson"}, {"objective": "reg:logistic"}]
)
def test_what_is_unsupported_is_refused_by_name(settings):
    x, labels, _ = data(2)
    with pytest.raises(dpic.DpicError, match=next(iter(settings.values()))):
        dpic.load(xgb.XGBRegressor(n_estimators=1, n_jobs=1, **settings).fit(x, labels))


def test_an_unfitted_model_and_a_dump_say_what_to_do(tmp_path):
    with pytest.raises(dpic.DpicError, match="has not been fitted"):
        dpic.load(model := xgb.XGBClassifier(**FEW))
    model.fit(*data()[:2]).get_booster().dump_model(tmp_path / "dump", dump_format="json")
    with pytest.raises(dpic.DpicError, match="save_model"):
        dpic.load(tmp_path / "dump")


def test_softmax_parts_from_the_policy_only_where_it_rounds_two_scores_together():
    x, labels, _ = data()
    model = xgb.XGBClassifier(n_estimators=1, learning_rate=0, base_score=[0, 1e-8, -1], n_jobs=1)
    assert (model.fit(x, labels).predict(x[:1]), dpic.load(model).act(x[0])) == (0, 1)

    rng = np.random.default_rng(0)
    margins = rng.normal(scale=0.3, size=(50_000, 3)).astype(np.float32)
    margins[:, 1] = margins[:, 0] + rng.uniform(0, 4e-7, len(margins))
    chosen = model.predict(np.zeros((len(margins), 4)), base_margin=margins)
    behind = margins.max(axis=1) - margins[np.arange(len(margins)), chosen]
    assert 0 < behind.max() <= 2**-23

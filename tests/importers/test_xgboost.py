import json
import pickle

import numpy as np
import pytest

import dpic
from tests import needs
from tests.importers.sources import assert_same, data, hard_rows, scores

xgb = needs.module("xgboost")
pytestmark = pytest.mark.filterwarnings("ignore:.*(--missing|--iterations|every tie)")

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


@pytest.mark.parametrize("suffix", ["json", "ubj"])
def test_a_file_says_that_it_lacks_the_missing_value_until_that_is_given(cli, tmp_path, suffix):
    x, labels, _ = data(2)
    x[labels == 1, 0] = -999
    model = xgb.XGBClassifier(**FEW, missing=-999).fit(x, labels)
    model.save_model(path := tmp_path / f"m.{suffix}")
    with pytest.warns(UserWarning, match="missing="):
        assert dpic.load(path) != dpic.load(model)
    assert_same(dpic.load(path, missing=-999, notify=pytest.fail).predict(x), model.predict(x))
    assert cli("info", path).err.count("--missing VALUE") == 1
    told = cli("info", path, "--missing", "-999", "--json")
    assert (told.json["digest"], told.err) == (dpic.load(model).digest, "")
    assert cli("info", path, "--missing", "nan").err == ""
    with pytest.raises(dpic.DpicError, match="--missing does not apply"):
        dpic.load(model, missing=0)


def test_the_file_of_a_booster_that_stopped_early_says_so_and_takes_either_reading(cli, tmp_path):
    x, _, targets = data()
    model = xgb.XGBRegressor(early_stopping_rounds=3, learning_rate=0.9, n_jobs=1)
    model.fit(x[:200], targets[:200, 0], eval_set=[(x[200:], targets[200:, 0])], verbose=False)
    model.get_booster().save_model(path := tmp_path / "m.json")
    assert "--iterations best" in cli("info", path).err
    assert cli("info", path, "--iterations", "best", "--missing", "nan").err == ""
    for iterations, expected in (("best", model.predict(x)), ("all", model.get_booster().inplace_predict(x))):
        policy = dpic.load(path, iterations=iterations, missing=np.nan, notify=pytest.fail)
        assert_same(policy.predict(x), expected)


QUANTILES = {"objective": "reg:quantileerror", "quantile_alpha": [0.45, 0.5, 0.55], "n_jobs": 1}


def saved_by(version, model, path):
    """The model's file, as if another release had written it."""
    model.save_model(path)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": version}))
    return path


def test_quantiles_are_sorted_from_the_release_that_sorts_them(tmp_path):
    x, _, targets = data(missing=True)
    model = xgb.XGBRegressor(**QUANTILES, n_estimators=40).fit(x, targets[:, 0])
    rows = hard_rows(policy := dpic.load(model, regressor="continuous"), infinite=False)
    assert_same(policy.predict(rows), model.predict(rows))
    sums = model.predict(rows, output_margin=True)
    assert (np.sort(sums) != sums).any()
    for version, expected in (([3, 3, 0], sums), ([3, 4, 0], np.sort(sums))):
        path = saved_by(version, model, tmp_path / "m.json")
        assert_same(dpic.load(path, regressor="continuous", missing=np.nan).predict(rows), expected)


def objects_in(value):
    if isinstance(value, dict):
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from objects_in(item)


def test_an_unknown_field_kind_of_split_or_release_is_refused_by_name(cli, tmp_path):
    x, labels, _ = data()
    model = xgb.XGBClassifier(**FEW | DART | {"n_estimators": 1}).fit(x, labels)
    path = saved_by([3, 99, 0], model, tmp_path / "m.json")
    assert "XGBoost 3.99" in cli("info", path).refusal
    model.save_model(path)
    saved = json.loads(path.read_text())
    for fields in list(objects_in(saved)):
        fields["leaf_scale"] = "2"
        path.write_text(json.dumps(saved))
        if fields is saved["learner"]["attributes"]:
            assert cli("info", path).status == 0
        else:
            assert "'leaf_scale'" in cli("info", path).refusal
        del fields["leaf_scale"]
    next(fields for fields in objects_in(saved) if "split_type" in fields)["split_type"][0] = 2
    path.write_text(json.dumps(saved))
    assert "split_type '2'" in cli("info", path).refusal

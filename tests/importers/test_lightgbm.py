import json
import math
import pickle
import re

import numpy as np
import pytest
from sklearn.multioutput import MultiOutputRegressor

import dpic
from tests import needs
from tests.importers.sources import assert_same, data, hard_rows, scores

lgb = needs.module("lightgbm")
pytestmark = pytest.mark.filterwarnings("ignore:.*(--classes|every tie)")

QUIET = {"n_estimators": 6, "verbose": -1, "n_jobs": 1, "min_child_samples": 5, "min_data_per_group": 5}
FOREST = {"boosting_type": "rf", "subsample": 0.7, "subsample_freq": 1}


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("missing", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"zero_as_missing": True},
        {"use_missing": False},
        {"boosting_type": "dart", "skip_drop": 0},
        FOREST,
    ],
)
def test_classifiers_answer_as_their_source(classes, missing, settings):
    x, labels, _ = data(classes, missing)
    model = lgb.LGBMClassifier(**QUIET, **settings).fit(x, labels * 4 + 3, categorical_feature=[2])
    assert "cat_threshold" in model.booster_.model_to_string()
    rows = hard_rows(policy := dpic.load(model))
    assert_same(scores(policy, rows), model.predict(rows, raw_score=True) / (6 if settings is FOREST else 1))
    assert_same(policy.predict(rows), model.predict(rows))


def test_regressors_give_q_values_or_a_continuous_action():
    x, _, targets = data(missing=True)
    model = MultiOutputRegressor(lgb.LGBMRegressor(**QUIET, **FOREST)).fit(x, targets)
    rows = hard_rows(policy := dpic.load(model, regressor="q"))
    assert_same(scores(policy, rows), model.predict(rows))
    first = model.estimators_[0]
    assert_same(dpic.load(first).predict(rows), first.predict(rows).astype(np.float32))


@pytest.mark.parametrize("slope", [1, 0.7, 3])
def test_the_binary_cut_is_where_the_probability_passes_one_half(slope):
    x, labels, _ = data(2)
    text = (
        lgb.LGBMClassifier(**QUIET | {"n_estimators": 1}, sigmoid=slope)
        .fit(x, labels)
        .booster_.model_to_string()
    )
    cut = dpic.load(lgb.Booster(model_str=text)).body.base[0].item()
    for score, expected in ((0.0, 0), (cut, 0), (math.nextafter(cut, 1), 1)):
        count = int(re.search(r"num_leaves=(\d+)", text)[1])
        edited = re.sub(r"leaf_value=.*", "leaf_value=" + " ".join([repr(score)] * count), text)
        booster = lgb.Booster(model_str=re.sub(r"tree_sizes=.*\n", "", edited))
        assert dpic.load(booster).act(x[0]) == (booster.predict(x[:1])[0] > 0.5) == expected


def test_files_and_pickles_stop_at_the_best_iteration(tmp_path):
    x, labels, _ = data()
    booster = lgb.train(
        {"objective": "multiclassova", "num_class": 3, "verbose": -1, "learning_rate": 0.9, "num_threads": 1},
        lgb.Dataset(x[:200], labels[:200], feature_name=["a", "b", "größe", "d"]),
        valid_sets=[lgb.Dataset(x[200:], labels[200:])],
        callbacks=[lgb.early_stopping(3, verbose=False)],
        keep_training_booster=True,
    )
    assert booster.best_iteration < booster.current_iteration()
    booster.save_model(tmp_path / "text")
    (tmp_path / "windows").write_bytes(
        b"\xef\xbb\xbf" + (tmp_path / "text").read_bytes().replace(b"\n", b"\r\n")
    )
    (tmp_path / "pickle").write_bytes(pickle.dumps(booster))
    rows = hard_rows(policy := dpic.load(booster))
    assert_same(policy.predict(rows), booster.predict(rows).argmax(axis=1))
    assert {dpic.load(path) for path in tmp_path.iterdir()} == {policy}
    assert policy.inputs.names == ("a", "b", "größe", "d")


def test_a_model_without_a_split_loads():
    model = lgb.LGBMRegressor(**QUIET).fit(np.zeros((20, 1)), np.full(20, 2.5))
    assert dpic.load(model).act([1]) == (2.5,)


def test_a_data_frames_categories_are_taken_as_codes_unless_that_is_ambiguous():
    pandas = needs.module("pandas")
    x, labels, _ = data()
    codes = x[:, 2].astype(int)
    frame = pandas.DataFrame({"a": x[:, 0], "c": pandas.Categorical.from_codes(codes, list("hgfedcba"))})
    model = lgb.LGBMClassifier(**QUIET).fit(frame, labels)
    assert_same((policy := dpic.load(model)).predict(x[:, [0, 2]]), model.predict(frame))
    assert policy.provenance["categories"] == [list("hgfedcba")]
    with pytest.raises(dpic.DpicError, match="numbers other than their codes"):
        dpic.load(model.fit(frame.assign(c=pandas.Categorical(codes * 10)), labels))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"linear_tree": True}, "linear_tree"),
        ({"objective": "poisson"}, "poisson"),
        ({"pred_early_stop": True}, "pred_early_stop"),
        ({"reg_sqrt": True}, "sqrt"),
        ({"objective": "binary"}, "regressor with the objective binary"),
    ],
)
def test_what_is_unsupported_is_refused_by_name(settings, words):
    x, labels, _ = data(2)
    with pytest.raises(dpic.DpicError, match=words):
        dpic.load(lgb.LGBMRegressor(**QUIET, **settings).fit(x, labels))


def test_an_unfitted_model_and_a_dump_say_what_to_do(tmp_path):
    with pytest.raises(dpic.DpicError, match="has not been fitted"):
        dpic.load(model := lgb.LGBMClassifier(**QUIET))
    (tmp_path / "dump").write_text(json.dumps(model.fit(*data()[:2]).booster_.dump_model()))
    with pytest.raises(dpic.DpicError, match="save_model"):
        dpic.load(tmp_path / "dump")


@pytest.mark.parametrize(("values", "option"), [([3, 7], "3,7"), (["go", "stop", "wait"], "go, stop,wait")])
def test_a_file_says_that_it_lacks_the_labels_until_they_are_given(cli, tmp_path, values, option):
    x, labels, _ = data(len(values))
    model = lgb.LGBMClassifier(**QUIET | {"n_estimators": 1}).fit(x, np.array(values)[labels])
    model.booster_.save_model(path := tmp_path / "m.txt")
    assert "--classes" in cli("info", path).err
    assert_same(dpic.load(path, classes=model.classes_, notify=pytest.fail).predict(x), model.predict(x))
    told = cli("info", path, "--classes", option, "--json")
    assert (told.json["digest"], told.err) == (dpic.load(model).digest, "")
    assert "--classes gives 4" in cli("info", path, "--classes", "1,2,3,4").refusal


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("version=v4", "version=v5", "version 'v5'"),
        ("label_index=", "output_scale=2\nlabel_index=", "'output_scale'"),
        ("shrinkage=", "leaf_scale=2\nshrinkage=", "'leaf_scale'"),
        ("decision_type=2", "decision_type=18", "decision_type '18'"),
        ("sigmoid:1", "sigmoid:1 shift:2", "shift:2"),
        ("\npandas_categorical", "\nparser:\n{}\nend of parser\npandas_categorical", "parser_config_file"),
    ],
)
def test_an_unknown_field_or_version_is_refused_by_name(cli, tmp_path, old, new, words):
    text = lgb.LGBMClassifier(**QUIET).fit(*data(2)[:2]).booster_.model_to_string()
    (tmp_path / "m.txt").write_text(text.replace(old, new))
    assert words in cli("info", tmp_path / "m.txt").refusal

"""`load`: files told apart by their contents, and what bad ones get."""

import json
import pickle
import re
import zipfile

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.tree import DecisionTreeRegressor

import dpic
from tests import needs
from tests.importers.sources import data
from tests.strategies import random_policy


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """A small file of each kind, as bytes."""
    x, labels, _ = data(missing=True)
    types = {"enable_categorical": True, "feature_types": ["q", "q", "c", "q"]}
    xgb = needs.module("xgboost").XGBClassifier(n_estimators=1, max_depth=2, n_jobs=1, **types).fit(x, labels)
    lgb = needs.module("lightgbm").LGBMClassifier(
        n_estimators=1, num_leaves=4, verbose=-1, min_data_per_group=5
    )
    binned = HistGradientBoostingClassifier(max_iter=1, max_depth=2, max_bins=9, categorical_features=[2])
    return {
        "forest": pickle.dumps(RandomForestClassifier(2, max_depth=2, random_state=0).fit(x, labels)),
        "binned": pickle.dumps(binned.fit(x, labels)),
        "lightgbm": lgb.fit(x, labels, categorical_feature=[2]).booster_.model_to_string().encode(),
        "json": bytes(xgb.get_booster().save_raw("json")),
        "ubjson": bytes(xgb.get_booster().save_raw("ubj")),
        "rules": dpic.compile(
            random_policy(0, "heads", linear=True, shared=True, shielded=True), "rules"
        ).encode(),
        "formulas": dpic.compile(
            random_policy(0, "continuous", linear=True, shielded=True), "rules"
        ).encode(),
        "scores": dpic.compile(random_policy(0, "ensemble", n_splits=2), "rules").encode(),
    }


def loads_or_refuses(path, content):
    """Whether it loaded. Any error but a DpicError fails the test."""
    path.write_bytes(content)
    try:
        policy = dpic.load(path)
    except dpic.DpicError as error:
        assert str(path) in str(error)
        return False
    policy.act(np.zeros(len(policy.inputs)))
    return True


@pytest.mark.parametrize(
    "kind", ["forest", "binned", "lightgbm", "json", "ubjson", "rules", "formulas", "scores"]
)
def test_a_damaged_file_loads_or_gets_one_line(samples, tmp_path, kind):
    rng, whole = np.random.default_rng(0), samples[kind]
    assert loads_or_refuses(tmp_path / "file", whole)
    for _ in range(150):
        damaged = bytearray(whole)
        at, other = rng.integers(len(whole), size=2)
        damaged[at : at + rng.integers(1, 3)] = whole[other : other + rng.integers(3)]
        loads_or_refuses(tmp_path / "file", damaged)


@pytest.mark.parametrize("kind", ["forest", "lightgbm", "json", "ubjson", "rules", "scores"])
def test_a_truncated_model_is_refused(samples, tmp_path, kind):
    last_needed = {"lightgbm": b"end of trees", "rules": b"\nleaf", "scores": b"\nleaf"}
    end = samples[kind].rindex(last_needed.get(kind, b""))
    assert not any(loads_or_refuses(tmp_path / "file", samples[kind][:size]) for size in range(0, end, 23))


@pytest.mark.parametrize(
    ("field", "value", "words"),
    [
        ("left_children", 0, "cycle"),
        ("right_children", 99, "out of range"),
        ("split_indices", 4, "reads input 4"),
        ("split_conditions", float("nan"), "NaN"),
    ],
)
def test_nodes_that_make_no_tree_are_refused(samples, tmp_path, field, value, words):
    model = json.loads(samples["json"])
    column = model["learner"]["gradient_booster"]["model"]["trees"][0][field]
    column[-1 if field == "split_conditions" else 0] = value  # the last node is a leaf
    (tmp_path / "file").write_text(json.dumps(model))
    with pytest.raises(dpic.DpicError, match=words):
        dpic.load(tmp_path / "file")


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("left_child", "0", "cycle"),
        ("right_child", "99", "out of range"),
        ("right_child", "-99", "out of range"),
        ("split_feature", "4", "reads input 4"),
        ("leaf_value", "nan", "NaN"),
        ("leaf_value", "inf", "infinite"),
    ],
)
def test_lightgbm_numbers_that_make_no_model_are_refused(cli, samples, tmp_path, key, value, words):
    (tmp_path / "file").write_text(re.sub(rf"(?m)^{key}=\S+", f"{key}={value}", samples["lightgbm"].decode()))
    assert words in cli("info", tmp_path / "file").refusal


@pytest.mark.parametrize(
    ("field", "value", "words"),
    [
        ("children_left", 0, "cycle"),
        ("children_right", 99, "out of range"),
        ("feature", 4, "reads input 4"),
        ("threshold", np.nan, "NaN"),
        ("value", np.nan, "NaN"),
    ],
)
def test_scikit_learn_numbers_that_make_no_model_are_refused(cli, samples, tmp_path, field, value, words):
    forest = pickle.loads(samples["forest"])
    column = getattr(forest.estimators_[1].tree_, field)
    column[slice(None) if field == "value" else 0] = value
    (tmp_path / "file").write_bytes(pickle.dumps(forest))
    assert words in cli("info", tmp_path / "file").refusal


def test_a_policy_is_found_whatever_its_file_is_called(tmp_path):
    policy = random_policy(1)
    for saved in ("tree.pkl", "tree.json"):
        policy.save(tmp_path / saved)
        assert dpic.load((tmp_path / saved).rename(tmp_path / "model.txt")) == policy
    assert dpic.load(policy) is policy


def test_a_dpic_tree_gives_its_policy_once_it_is_fitted():
    x, _, targets = data()
    with pytest.raises(dpic.DpicError, match="has not been fitted"):
        dpic.load(estimator := dpic.DpicTree(max_leaves=4))
    assert dpic.load(estimator.fit(x, targets)) == estimator.policy_


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (b"a,b,action\n1,2,0\n", "rule text has an 'inputs:' line"),
        (b'[[rule]]\nrequire = "a > 0"\n', "a rule file"),
        (b"\x08\x07\x12\x07pytorch", "an ONNX model"),
        (b'\x40\0\0\0\0\0\0\0{"w":', "a network's weights"),
        (b"PAR1\x15", "a log"),
        (b"binf\0\0\0?", "retired binary format"),
        (b'{"a": 1}', "holds a dict"),
        (b"[{" + b'"a":[{' * 100_000, "not valid JSON"),
        (b"[{}" + b",[]" * 5_000_000 + b"]", "limit of 5,000,000 lists"),
        (b"{i\x01a" * 100, "nested"),
        (b"{i\x01a[$d#L\x7f\xff\xff\xff\xff\xff\xff\xff", "not valid UBJSON"),
        (pickle.dumps(random_policy(0)), "its own save"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_kind_of_file_is_named(cli, tmp_path, content, words):
    (tmp_path / "file").write_bytes(content)
    assert words in cli("info", tmp_path / "file").refusal


def test_a_checkpoint_or_a_log_points_to_distill(cli, tmp_path):
    with zipfile.ZipFile(tmp_path / "agent.zip", "w") as archive:
        archive.writestr("policy.pth", "")
    np.savez(tmp_path / "log.npz", obs=[1])
    assert "dpic distill FILE --env" in cli("info", tmp_path / "agent.zip").refusal
    assert "is a log" in cli("info", tmp_path / "log.npz").refusal


def test_a_regressor_asks_what_its_outputs_are_and_takes_names(cli, tmp_path):
    x, _, targets = data()
    path = tmp_path / "q.pkl"
    path.write_bytes(pickle.dumps(DecisionTreeRegressor(max_depth=2).fit(x, targets)))
    assert "--regressor q" in cli("info", path).refusal
    names = "--input-names", "speed, radar[3]", "--action-names", "a,b,c", "--json"
    found = cli("info", path, "--regressor", "q", *names).json
    assert found["inputs"] == ["speed", "radar[0]", "radar[1]", "radar[2]"]
    assert found["heads"][0]["labels"] == ["a", "b", "c"]
    outputs = cli("info", path, "--regressor", "continuous", *names).json["outputs"]
    assert [output["name"] for output in outputs] == ["a", "b", "c"]

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dpic
from dpic.base import storage
from tests.strategies import edge_rows, policies, random_policy

SAMPLES = Path(__file__).parent / "samples"
ANSWERS = json.loads((SAMPLES / "answers.json").read_text())


def sample(name="v1-discrete"):
    return json.loads((SAMPLES / f"{name}.json").read_text())


@given(policy=policies(nonlinear=st.booleans()), suffix=st.sampled_from(["pkl", "json"]))
def test_a_saved_policy_opens_as_the_same_function(tmp_path, policy, suffix):
    policy.save(tmp_path / f"tree.{suffix}")
    opened, rows = dpic.load(tmp_path / f"tree.{suffix}"), edge_rows(policy)
    assert opened == policy
    assert np.array_equal(opened.predict(rows), policy.predict(rows))


def test_both_files_hold_the_same_plain_data(tmp_path):
    policy = random_policy(1, "heads", n_splits=200, linear=True, shielded=True)
    policy.save(tmp_path / "tree.pkl")
    policy.save(tmp_path / "tree.json")
    strict = json.loads((tmp_path / "tree.json").read_text(), parse_constant=pytest.fail)
    assert np.isinf(policy.body.tree.threshold).any()
    assert pickle.loads((tmp_path / "tree.pkl").read_bytes()) == strict


@pytest.mark.parametrize("suffix", ["pkl", "json"])
@pytest.mark.parametrize("name", ANSWERS)
def test_files_of_every_released_format_version_open_whole(name, suffix):
    policy, answers = dpic.load(SAMPLES / f"{name}.{suffix}"), ANSWERS[name]
    assert policy.predict(answers["inputs"]).tolist() == answers["actions"]
    assert policy.digest == answers["digest"]
    assert policy.provenance["environment"] == "none"


@pytest.mark.parametrize("name", ["v1-extremes", "v2-extremes", "v3-features"])
def test_rule_text_of_every_released_format_version_is_the_policy_that_it_was_written_from(name):
    assert dpic.load(SAMPLES / f"{name}.txt") == dpic.load(SAMPLES / f"{name}.json")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data.update(version=4), "format version is 4"),
        (lambda data: data.pop("guards"), "'guards' is missing"),
        (lambda data: data["body"]["tree"]["left"].__setitem__(1, 0), "cycle"),
        (lambda data: data["body"]["tree"]["left"].__setitem__(1, 99), "out of range"),
        (lambda data: data["body"]["tree"]["left"].__setitem__(0, 1.5), "integer"),
        (lambda data: data["body"]["tree"]["term"].__setitem__(0, 3), "input 3"),
        (lambda data: data["body"]["tree"]["threshold"].__setitem__(0, "nan"), "NaN"),
        (lambda data: data["body"]["action"].__setitem__(0, 3), "do not fit"),
        (lambda data: data["guards"][0].update(forbids=[6]), "does not have"),
        (lambda data: data["provenance"].update(itself=data), "repeats itself"),
        (lambda data: data["provenance"].update(wide=[[[[0] * 999] * 999] * 999] * 999), "repeats itself"),
    ],
)
def test_a_damaged_policy_gets_one_line_with_the_cause(cli, tmp_path, damage, cause):
    data = sample()
    damage(data)
    (tmp_path / "tree.pkl").write_bytes(pickle.dumps(data))
    assert cause in cli("info", tmp_path / "tree.pkl").refusal


ODD = [None, True, -1, 2**70, 1.5, "x", "inf", "\ud800", [], {}, [[]], ["sum"], [None], {"a": 1}, [1e308]]


@settings(max_examples=400)
@given(name=st.sampled_from(list(ANSWERS)), odd=st.sampled_from(ODD), random=st.randoms())
def test_any_changed_field_is_refused_or_gives_a_policy_that_runs(tmp_path, name, odd, random):
    data = item = sample(name)
    while item and isinstance(item, dict | list) and (item is data or random.random() < 0.85):
        owner, key = item, random.choice(list(item) if isinstance(item, dict) else range(len(item)))
        item = owner[key]
    owner[key] = odd
    (tmp_path / "tree.json").write_text(json.dumps(data))
    try:
        policy = dpic.load(tmp_path / "tree.json")
    except dpic.DpicError:
        return
    rows = edge_rows(policy, 20)
    assert policy.decisions(rows).tolist() == [list(policy.decide(row)) for row in rows]


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "tree.pkl").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(dpic.DpicError, match="No space left"):
        storage.write(tmp_path / "tree.pkl", "new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"tree.pkl": "old"}


@pytest.mark.parametrize(
    ("mishap", "status", "said"),
    [
        (
            "resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))",
            2,
            "dpic: cannot write out: File too large\n",
        ),
        ("os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)", -9, ""),
    ],
)
def test_a_command_that_is_cut_off_in_mid_write_leaves_the_old_file(tmp_path, mishap, status, said):
    (tmp_path / "out").write_text("old")
    script = f"import os, resource, signal; from dpic.cli.main import main; {mishap}; main()"
    command = [sys.executable, "-B", "-c", script, "report", SAMPLES / "v1-discrete.json", "-o", "out"]
    outcome = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=100)
    assert (outcome.returncode, outcome.stderr, (tmp_path / "out").read_text()) == (status, said, "old")


def test_a_file_past_the_limit_is_refused(tmp_path):
    with open(tmp_path / "tree.pkl", "wb") as file:
        file.truncate(storage.MAX_FILE_BYTES + 1)
    with pytest.raises(dpic.DpicError, match="larger than the limit"):
        dpic.load(tmp_path / "tree.pkl")


def test_a_policy_is_not_saved_under_the_name_of_code(cli, tmp_path):
    code = tmp_path / "policy.c"
    code.write_text("kept")
    assert "dpic compile" in cli("distill", "bundled:cartpole", "--env", "CartPole-v1", "-o", code).refusal
    assert code.read_text() == "kept"


def test_the_sample_rule_file_keeps_its_meaning(tmp_path):
    header = "inputs: position, velocity, angle, angular_velocity\naction: left = 0, right = 1\n"
    (tmp_path / "tree.txt").write_text(
        f"{header}if angle <= 0.15:\n  action = left\nelse:\n  action = right\n"
    )
    results = dpic.verify(tmp_path / "tree.txt", SAMPLES / "v1-rules.toml").results
    assert [(result.name, result.verdict) for result in results] == [
        ("push under a fall of 0", "violated"),
        ("push under a fall of 1", "proved"),
        ("never push right", "violated"),
        ("stays up at first", "proved"),
    ]

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from tests import needs

HIGHWAY = Path(__file__).parents[2] / "examples" / "highway"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_the_options_reach_the_teacher(cli):
    layers = {"0.weight": np.array([[0, 0, 2.0, 1], [0, 0, -2, -1]]), "2.weight": np.eye(2)[::-1].copy()}
    safetensors.numpy.save_file(layers, "pilot.safetensors")
    command = "eval", "pilot.safetensors", "--env", "CartPole-v1", "--episodes", 2
    assert cli(*command, "--activation", "ReLU", "--json").json["mean_return"] == 500
    assert "pass --activation" in cli(*command).refusal
    assert (
        "has 2 outputs, but there are 3 actions"
        in cli(*command, "--activation=relu", "--teacher-heads=3").refusal
    )
    assert "whole numbers" in cli(*command, "--teacher-heads", "two").refusal


@pytest.mark.parametrize("teacher", ["bundled:cartpole", "cartpole_pilot:act"])
def test_a_teacher_may_be_named_in_place_of_a_file(teacher, cli):
    Path("cartpole_pilot.py").write_text("def act(obs): return int(2 * obs[2] + obs[3] > 0)")
    assert cli("eval", teacher, "--env", "CartPole-v1", "--episodes", 2, "--json").json["mean_return"] == 500


def test_the_highway_example_ends_in_a_proved_controller(cli):
    needs.module("highway_env")
    shutil.copytree(HIGHWAY, ".", dirs_exist_ok=True)
    Path("hasty.py").write_text("def act(lidar): return 3 if lidar[0, 0] > 0.1 else 4")
    env = "--env", "lidar:make", "--env-kwargs", '{"vehicles": 3, "seconds": 8}'
    learnt = cli("distill", "hasty:act", *env, "--max-leaves", 2, "--steps", 400, "--workers", 1)
    assert learnt.status == 0 and "clon" in learnt.err
    assert cli("verify", "tree.pkl", "rules.toml").status == 1
    assert cli("shield", "tree.pkl", "rules.toml", "-o", "safe.pkl").status == 0
    assert cli("verify", "safe.pkl", "rules.toml").status == 0


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_tree_models_notice_is_one_line_whose_advice_works(cli):
    rows = np.random.default_rng(0).normal(size=(200, 2))
    model = needs.module("xgboost").XGBClassifier(n_estimators=2, n_jobs=1).fit(rows, rows[:, 0] > 0)
    model.save_model("model.json")
    np.savez("log.npz", obs=rows)
    learn = "--data", "log.npz", "--max-leaves", 2
    (notice,) = (line for line in cli("distill", "model.json", *learn).err.splitlines() if "missing" in line)
    assert notice.startswith("model.json: XGBoost") and "dpic compile MODEL -o teacher.txt" in notice
    assert cli("compile", "model.json", "--missing", "nan", "-o", "teacher.txt").status == 0
    advised = cli("distill", "teacher.txt", *learn)
    assert advised.status == 0 and "missing" not in advised.err

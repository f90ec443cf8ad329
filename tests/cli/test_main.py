import subprocess
import sys
from unittest import mock

import pytest

import dpic
from dpic.cli.main import COMMANDS
from dpic.policy import storage
from tests.strategies import random_policy


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help_and_a_function_of_its_name(cli, command):
    assert f"Usage: dpic {command}" in cli(command, "--help").out
    assert callable(getattr(dpic, command))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["distil"], "did you mean 'distill'"), (["info"], "POLICY"), (["info", "absent.pkl"], "absent.pkl")],
)
def test_a_mistake_gets_one_line(cli, arguments, cause):
    assert cause in cli(*arguments).refusal


@pytest.mark.parametrize(
    ("error", "cause"), [(OSError(28, "No space left on device"), "No space"), (MemoryError(), "memory")]
)
def test_a_machine_that_runs_out_is_not_reported_as_a_violation(cli, monkeypatch, error, cause):
    monkeypatch.setattr(storage, "read_bytes", mock.Mock(side_effect=error))
    assert cause in cli("info", "tree.pkl").refusal


def test_info_describes_a_policy(cli, tmp_path):
    random_policy(0, "heads", n_splits=6, shielded=True).save(tmp_path / "tree.pkl")
    assert cli("info", tmp_path / "tree.pkl", "--json").json["leaves"] == 7
    assert "left = -1, ahead = 0, right = 1" in cli("info", tmp_path / "tree.pkl").out


@pytest.mark.parametrize(
    "arguments", [["--help"], ["info", "tree.pkl"], ["compile", "tree.pkl", "--target", "c"]]
)
def test_quick_commands_import_nothing_heavy(tmp_path, arguments):
    random_policy(0).save(tmp_path / "tree.pkl")
    command = [sys.executable, "-X", "importtime", "-m", "dpic", *arguments]
    lines = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, check=True
    ).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "click" in imported
    assert not imported & {"numba", "sklearn", "torch", "gymnasium", "z3", "matplotlib"}

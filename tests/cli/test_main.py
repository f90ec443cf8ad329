import json
import os
import subprocess
import sys
from dataclasses import replace
from unittest import mock

import pytest

import dpic
from dpic.base import storage
from dpic.cli.main import COMMANDS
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


@pytest.mark.parametrize("error", [ZeroDivisionError(), EOFError(), SystemExit(1)], ids=repr)
def test_a_crash_is_not_reported_as_a_violation(cli, monkeypatch, error):
    monkeypatch.setattr(storage, "read_bytes", mock.Mock(side_effect=error))
    result = cli("info", "tree.pkl")
    assert result.status == 4
    assert result.err.splitlines()[-1].startswith(f"dpic: an unexpected error: {type(error).__name__}")


def test_a_closed_pipe_is_not_reported_as_a_violation():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([sys.executable, "-m", "dpic", "--help"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_narrow_console_encoding_gets_the_result_and_spoils_no_file(tmp_path):
    policy = random_policy(0)
    names = ("速度", *policy.inputs.names[1:])
    replace(policy, inputs=replace(policy.inputs, names=names)).save(tmp_path / "tree.pkl")

    def printed(*arguments):
        command = [sys.executable, "-m", "dpic", *arguments, "tree.pkl"]
        return subprocess.check_output(command, cwd=tmp_path, env=os.environ | {"PYTHONIOENCODING": "cp1252"})

    assert rb"\u901f\u5ea6" in printed("info")
    assert "速度" in str(json.loads(printed("info", "--json")))
    (tmp_path / "rules.txt").write_bytes(printed("compile", "--target", "rules"))
    assert dpic.load(tmp_path / "rules.txt").inputs.names == names


def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    (tmp_path / "__pycache__").touch()  # no folder can be made in a file, even by root
    (tmp_path / "doubling.py").write_text(
        "from dpic.base.kernels import compiled\n@compiled()\ndef double(x): return 2 * x"
    )
    homeless = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(tmp_path / "__pycache__"))
    code = "from doubling import double; print(double(4), double.stats.cache_path)"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=os.environ | homeless)
    assert printed.split() == [b"8", b"None"]

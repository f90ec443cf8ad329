"""However a distillation ends, the best tree so far is left, with one line and no process."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

import dpic
from tests import needs
from tests.rollout import toys

psutil = needs.module("psutil")

MAIN = """
import signal
from dpic.cli import main, output
from dpic.rollout import stopping, workers
workers.CONNECT_SECONDS = 3
output._LOG_SECONDS, stopping.GRACE_SECONDS = 0, {grace}
signal.signal(signal.SIGINT, signal.default_int_handler)
main.main()
"""


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def stopped(folder, fault, stop, *options):
    """The status and the messages of a distillation that meets a fault, and then perhaps a signal."""
    trigger, log = folder / "trigger", folder / "log"
    command = [sys.executable, "-c", MAIN.format(grace=1 if fault == "deadlock" else 60), "distill"]
    command += ["tests.rollout.toys:line_teacher", "--env", "tests.rollout.toys:Faulty", "--steps", "1000M"]
    command += ["--env-kwargs", json.dumps({"fault": fault, "trigger": str(trigger)})]
    command += ["-o", folder / "tree.pkl", *options]
    with log.open("w") as errors:
        process = subprocess.Popen(command, stderr=errors, cwd=Path(__file__).parents[2], process_group=0)
    try:
        wait_until(lambda: log.read_text().count("imitating") > 1)
        children = psutil.Process(process.pid).children(recursive=True)
        trigger.touch()
        wait_until(Path(f"{trigger}.seen").exists)
        if stop:  # a terminal sends Ctrl-C to the workers too
            (os.killpg if stop == signal.SIGINT else os.kill)(process.pid, stop)
        process.wait(30)
        wait_until(lambda: all(map(has_ended, children)))
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    return process.returncode, [line for line in log.read_text().splitlines() if line[3:4] != "%"]


def check_stop(folder, fault, stop, status, cause, *options):
    found, lines = stopped(folder, fault, stop, *options)
    assert (found, len(lines)) == (status, 1), lines
    assert cause in lines[0]
    assert lines[0].endswith(f"the best tree so far is in {folder / 'tree.pkl'}")
    assert dpic.eval(folder / "tree.pkl", toys.Line, episodes=20).mean_return > -4


@pytest.mark.parametrize(
    ("fault", "stop", "workers", "status", "cause"),
    [
        ("raise", None, 2, 2, "RuntimeError: the simulator fell over"),
        ("die", None, 2, 2, "a worker died"),
        ("hang", signal.SIGINT, 1, 130, "interrupted"),
        ("deadlock", signal.SIGINT, 1, 130, "interrupted"),
        ("hang", signal.SIGTERM, 2, 143, "terminated"),
    ],
)
def test_the_command_keeps_the_best_tree(tmp_path, fault, stop, workers, status, cause):
    check_stop(tmp_path, fault, stop, status, cause, "--workers", str(workers))


def test_workers_end_when_the_parent_is_killed(tmp_path):
    assert stopped(tmp_path, "hang", signal.SIGKILL, "--workers", "2")[0] == -signal.SIGKILL


def distill_until(action, stage, folder, fault="none", **options):
    def progress(now, _):
        if stage in now:
            action()

    options |= {"env_kwargs": {"fault": fault, "trigger": folder / "trigger"}, "output": folder / "tree.pkl"}
    return dpic.distill(
        toys.line_teacher, toys.Faulty, max_leaves=4, steps=5000, workers=1, progress=progress, **options
    )


@pytest.mark.parametrize(
    ("fault", "stage", "cause"),
    [
        ("raise", "searching", "Faulty failed after 2 steps with the seed .*RuntimeError"),
        ("exit", "4 leaves: watching", "SystemExit"),
        ("observation", "searching", "entry 1 of its observation is NaN"),
        ("reward", "measuring the tree", "gave the return nan"),
    ],
)
def test_a_failure_is_raised_with_the_tree(tmp_path, fault, stage, cause):
    with pytest.raises(dpic.DistillError, match=cause) as caught:
        distill_until((tmp_path / "trigger").touch, stage, tmp_path, fault, sweep="leaves" in stage)
    assert caught.value.policy == dpic.load(tmp_path / "tree.pkl")
    assert caught.value.policy.provenance["stopped_by"] in str(caught.value)


def test_sigterm_ends_a_program_once_the_tree_is_saved(tmp_path):
    with pytest.raises(SystemExit) as caught:
        distill_until(lambda: signal.raise_signal(signal.SIGTERM), "searching", tmp_path)
    assert (caught.value.code, caught.value.policy) == (143, dpic.load(tmp_path / "tree.pkl"))
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


@pytest.mark.parametrize("fault", ["raise", "observation", "reward"])
@pytest.mark.parametrize("command", ["eval", "collect", "distill"])
def test_a_failure_before_any_result_gets_one_line(cli, tmp_path, command, fault):
    (tmp_path / "trigger").touch()
    output = tmp_path / {"distill": "tree.pkl"}.get(command, "data.npz")
    arguments = ["--env-kwargs", json.dumps({"fault": fault, "trigger": str(tmp_path / "trigger")})]
    arguments += [] if command == "eval" else ["-o", output]
    result = cli(command, "tests.rollout.toys:line_teacher", "--env", "tests.rollout.toys:Faulty", *arguments)
    assert "Faulty" in result.refusal
    assert not output.exists()

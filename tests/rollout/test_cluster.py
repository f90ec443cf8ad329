"""A real Dask scheduler and two workers, all on loopback."""

import json
import signal
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import pytest

import dpic
from tests import needs
from tests.rollout import toys
from tests.rollout.test_stopping import check_stop
from tests.verify.risk import hazards

distributed = needs.module("distributed")

SETTINGS = {"max_leaves": 3, "steps": 40_000, "seed": 3, "env_kwargs": {"home": 0.3, "length": 40}}


@pytest.fixture
def cluster(tmp_path):
    """The scheduler's address and the workers' processes."""
    file, started = tmp_path / "scheduler.json", []

    def start(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, "--host", "127.0.0.1", "--no-dashboard"]
        command += ["--dashboard-address", "127.0.0.1:0", "--scheduler-file", file]
        started.append(subprocess.Popen(command, cwd=Path(__file__).parents[2], stderr=subprocess.DEVNULL))

    try:
        start("scheduler", "--port", "0")
        for _ in range(2):
            start("worker", "--nthreads", "1", "--no-nanny", "--local-directory", tmp_path)
        with distributed.Client(scheduler_file=str(file), timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
        yield json.loads(file.read_text())["address"], started[1:]
    finally:
        for process in started:
            process.kill()
            process.wait()


def test_a_cluster_gives_the_local_tree_though_a_worker_is_killed(cluster):
    address, (victim, survivor) = cluster

    def kill_midway(stage, done):
        if done > 0.4 and victim.poll() is None:
            victim.kill()
            time.sleep(0.01)

    env = "tests.rollout.toys:Line"
    remote = dpic.distill(toys.line_teacher, env, **SETTINGS, scheduler=address, progress=kill_midway)
    local = dpic.distill(toys.line_teacher, env, **SETTINGS, workers=1)
    assert (victim.poll() is None, survivor.poll() is None) == (False, True)
    assert (remote, remote.provenance) == (local, local.provenance)


@pytest.mark.slow
def test_a_failure_or_a_hung_step_on_a_cluster_leaves_the_best_tree(cluster, tmp_path):
    for fault, *expected in (
        ("raise", None, 2, "fell over"),
        ("hang", signal.SIGINT, 130, "interrupted"),
    ):
        (tmp_path / fault).mkdir()
        check_stop(tmp_path / fault, fault, *expected, "--scheduler", cluster[0])


@pytest.mark.slow
def test_a_cluster_that_loses_every_worker_leaves_the_best_tree(cluster, tmp_path):
    check_stop(tmp_path, "die", None, 2, "has no workers", "--scheduler", cluster[0])


def test_a_cluster_gives_the_local_verdict_on_a_risk(cluster):
    varied = "[[risk]]\nfails = 'info.load > 0.9'\nat_most = 0.3\nvary.gust = [0, 0.2]"
    system = hazards.DRIFT + "[[risk]]\nfails = 'abs(place) > 1.2'\nat_most = 0.002"
    for tree, text, options in (
        (hazards.WALKER, varied, {"env": "tests.verify.risk.hazards:Reporting"}),
        (hazards.STEERER, system, {"max_episode_steps": 3}),
    ):
        arguments = hazards.policy(tree), tomllib.loads(text)
        remote, local = (
            dpic.verify(*arguments, **options, search=50, scheduler=at) for at in (cluster[0], None)
        )
        assert remote == local and local.passed and local.results[0].failures

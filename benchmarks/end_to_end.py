"""From a checkpoint to C, with the defaults

`dpic distill CHECKPOINT --env ID --max-leaves 8` on the DQN checkpoints of rl-trained-agents, timed by the
clock as a whole command on both cores. The tree is then compiled, and its C plays 100 unseen episodes in a
plain Gymnasium loop.
"""

import ctypes
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import dpic
from benchmarks.harness import remembered, table, zoo
from examples.autopilot.flagship import loaded, try_out

TASKS = ("CartPole-v1", "MountainCar-v0", "Acrobot-v1")
EPISODES = 100


def row(env: str) -> list[object]:
    with tempfile.TemporaryDirectory() as folder:
        tree, code = Path(folder, "tree.pkl"), Path(folder, "policy.c")
        command = ["distill", zoo(f"dqn/{env}_1/{env}.zip"), "--env", env, "--max-leaves", "8", "-o", tree]
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "dpic", *command], check=True, capture_output=True)
        seconds = time.perf_counter() - start
        dpic.compile(tree, output=code)
        act = loaded(code).policy_act
        trial = try_out(env, lambda obs: act(ctypes.c_void_p(obs.ctypes.data)), EPISODES)
        policy = dpic.load(tree)
    teacher = policy.provenance["teacher_return"]
    return [env, policy.n_leaves, f"{trial.mean_return:.1f}", f"{teacher:.1f}", f"{seconds:.0f} s"]


def measure() -> str:
    rows = (remembered(f"checkpoint to C {env}", partial(row, env)) for env in TASKS)
    return table(("Task", "Leaves", "Return of the C", "Teacher", "Time"), filter(None, rows))

"""Compiled episodes

`dpic.eval` of a small tree on a file that names a built-in model, reading the file included, beside a
Python loop that steps the Gymnasium task with the same tree as generated Python. The two take turns, and
the best of five counts. Ratios are of steps a second: by the clock, where compiled episodes use every core,
and by CPU time. The last column is what a learner pays to set up one more tree.
"""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import best_seconds, table

_BY_SIGN = "if {} <= 0:\n    {}\nelse:\n    {}\n"
TREES = {
    "CartPole-v1": "inputs: position, velocity, angle, angular_velocity\naction: left, right\n"
    + _BY_SIGN.format("0.1 * velocity + 3 * angle + angular_velocity", "action = left", "action = right"),
    "MountainCar-v0": "inputs: position, velocity\naction: left, coast, right\n"
    + _BY_SIGN.format("velocity", "action = left", "action = right"),
    "MountainCarContinuous-v0": "inputs: position, velocity\noutput force: from -1 to 1\n"
    + _BY_SIGN.format("velocity", "force = -1", "force = 1"),
    "Pendulum-v1": "inputs: cos_angle, sin_angle, angular_velocity\noutput torque: from -2 to 2\n"
    + _BY_SIGN.format(
        "cos_angle - 0.8", "torque = angular_velocity", "torque = -9 * sin_angle - angular_velocity"
    ),
    "Acrobot-v1": "inputs: x[0..5]\naction: negative, none, positive\n"
    + _BY_SIGN.format("x[5]", "action = negative", "action = positive"),
}
COMPILED_EPISODES, PYTHON_EPISODES, CANDIDATES = 20_000, 60, 2000


def _python_loop(env: Any, act: Callable[[Any], Any]) -> int:
    steps, is_choice = 0, not env.action_space.shape
    for seed in range(PYTHON_EPISODES):
        obs, over = env.reset(seed=seed)[0], False
        while not over:
            action = act(obs.tolist())
            obs, _, terminated, truncated, _ = env.step(action if is_choice else np.float32(action))
            steps, over = steps + 1, terminated or truncated
    return steps


def _row(name: str, folder: Path) -> tuple[str, ...]:
    import runpy

    import gymnasium

    import dpic
    from dpic.rollout.compiled import compiled_evaluator
    from dpic.rollout.task import open_task

    (system := folder / "system.toml").write_text(f'[system]\nmodel = "{name}"\n')
    (folder / "tree.txt").write_text(TREES[name])
    policy, env = dpic.load(folder / "tree.txt"), gymnasium.make(name)
    dpic.compile(policy, output=folder / "tree.py")
    limit = gymnasium.spec(name).max_episode_steps
    compiled = partial(dpic.eval, policy, system, episodes=COMPILED_EPISODES, max_episode_steps=limit)
    python = partial(_python_loop, env, runpy.run_path(str(folder / "tree.py"))["act"])
    steps = {"compiled": compiled().mean_length * COMPILED_EPISODES, "python": python()}
    cells = []
    for clock in (time.perf_counter, time.process_time):
        seconds = best_seconds({"compiled": compiled, "python": python}, 5, clock)
        ours, theirs = (seconds[key] / steps[key] for key in steps)
        cells += [f"{theirs * 1e9:,.0f} ns", f"{ours * 1e9:,.0f} ns", f"{theirs / ours:,.0f}×"]
    evaluator = compiled_evaluator(open_task(system, max_episode_steps=1), policy)
    trees = best_seconds(
        {"": partial(evaluator.play, [(policy.body, [0])] * CANDIDATES)}, 5, time.process_time
    )
    return name, *cells[:3], *cells[4:], f"{trees[''] / CANDIDATES * 1e6:.0f} µs"


def measure() -> str:
    with tempfile.TemporaryDirectory() as folder:
        rows = [_row(name, Path(folder)) for name in TREES]
    header = ("Task", "A step in Python", "Compiled", "Ratio", "Compiled, CPU time", "Ratio", "Another tree")
    return table(header, rows)

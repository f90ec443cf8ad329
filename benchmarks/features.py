"""Ranges of array inputs

`dpic distill` with a teacher, with the [ranges](how-to/features.md#ranges-of-an-array) that it finds by
itself and without them. The second run has the inputs renamed, so that they form no array. A cell has one
tree for each seed from 0 that has been run, scored on 1,000 episodes that no training used, ± the 95%
interval over those. In Rocks, a ship that is 7 cells wide sees the height of the lowest rock in each of 33
columns, and its teacher steers by a weighted sum of their nearness. The driver's seeds differ by more than
the ranges are shown to gain. The fighter is offered none, so its trees are the same; the 7% limit that
decides this was set on these tasks.
"""

from functools import partial
from typing import Any

import gymnasium
import numpy as np

import dpic
from benchmarks.harness import remembered, table
from dpic.base.naming import entry_names
from dpic.rollout.task import open_task

COLUMNS, HALF_WIDTH, HEIGHT, EPISODES = 33, 3, 20, 1000
SHIP = slice(COLUMNS // 2 - HALF_WIDTH, COLUMNS // 2 + HALF_WIDTH + 1)


class Rocks(gymnasium.Env[np.ndarray, Any]):
    """Go left, stay or go right, on a ring of columns. Each step without a hit gains 1, up to 200."""

    input_names = tuple(entry_names("height", COLUMNS))
    observation_space = gymnasium.spaces.Box(0, HEIGHT, (COLUMNS,))
    action_space = gymnasium.spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.rocks, self.steps = list[tuple[int, int]](), 0
        return np.full(COLUMNS, HEIGHT, np.float32), {}

    def step(self, action: Any) -> Any:
        self.steps += 1
        self.rocks = [((column + 1 - action) % COLUMNS, up - 1) for column, up in self.rocks if up]
        if self.np_random.random() < 0.25:
            self.rocks.append((int(self.np_random.integers(COLUMNS)), HEIGHT - 1))
        seen = np.full(COLUMNS, HEIGHT, np.float32)
        for column, up in reversed(self.rocks):
            seen[column] = up
        is_hit = not seen[SHIP].all()
        return seen, float(not is_hit), is_hit, self.steps == 200, {}


def pilot(obs: np.ndarray) -> np.ndarray:
    offsets = np.arange(COLUMNS)[:, None] - COLUMNS // 2 - np.array([-1, 0, 1])
    return -(np.exp(-obs / 4) * (obs < HEIGHT)) @ np.exp(-((offsets / 4) ** 2)) + [0, 1e-3, 0]


# The teacher, the environment, the leaves, the steps and the seeds.
TASKS: dict[str, tuple[Any, Any, int, int, range]] = {
    "Autopilot": ("bundled:autopilot", "dpic/Autopilot-v0", 16, 6_000_000, range(3)),
    "Fighting": ("bundled:fighting", "dpic/Fighting-v0", 16, 1_000_000, range(3)),
    "Rocks": (pilot, Rocks, 8, 500_000, range(2)),
}


def run(name: str, seed: int, has_arrays: bool) -> dict[str, Any]:
    teacher, env, leaves, steps, _ = TASKS[name]
    names = None if has_arrays else [each.replace("[", "_").strip("]") for each in open_task(env).input_names]
    policy = dpic.distill(
        teacher, env, max_leaves=leaves, steps=steps, seed=seed, input_names=names, workers=1
    )
    result = dpic.eval(policy, env, episodes=EPISODES, seed=EPISODES, workers=1)
    low, high = result.interval or (0, 0)
    return {"mean": result.mean_return, "error": (high - low) / 2, "ranges": len(policy.features)}


def runs(name: str, has_arrays: bool) -> list[dict[str, Any]]:
    keys = {seed: f"features {name} {seed} {has_arrays}" for seed in TASKS[name][-1]}
    return list(filter(None, (remembered(key, partial(run, name, s, has_arrays)) for s, key in keys.items())))


def measure() -> str:
    rows = []
    for name, (_, _, leaves, steps, _) in TASKS.items():
        plain, ranged = runs(name, False), runs(name, True)
        cells = [", ".join(f"{r['mean']:.2f} ± {r['error']:.2f}" for r in each) for each in (plain, ranged)]
        rows.append([name, leaves, f"{steps:,}", *cells, ", ".join(str(r["ranges"]) for r in ranged)])
    return table(["", "Most leaves", "Steps", "Without ranges", "With ranges", "Ranges in the tree"], rows)

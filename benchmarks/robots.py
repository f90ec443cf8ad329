"""Robots.

`dpic distill` at its defaults, but for the leaves and the budget, on the teachers of
DLR-RM/rl-trained-agents. Each tree is scored by `dpic eval` on 100 episodes whose seeds no training uses, and
its teacher on as many of those as a twentieth of the budget pays for. A cell is the median over runs with the
seeds from 0, then their range and their number. CPU seconds are for one worker, and do not count the scoring.
Walker2d had no part in developing the method. A robot's default budget is 2.5M steps.
"""

import statistics
import time
from dataclasses import astuple, dataclass
from typing import Any

import dpic
from benchmarks.harness import remembered, table, zoo


@dataclass(frozen=True)
class Case:
    env: str
    algorithm: str
    saved_as: str
    leaves: int
    steps: int


CASES = (
    Case("BipedalWalker-v3", "a2c", "BipedalWalker-v3", 8, 1_000_000),
    Case("Hopper-v5", "tqc", "Hopper-v3", 4, 1_000_000),
    Case("Walker2d-v5", "sac", "Walker2d-v3", 8, 1_500_000),
    Case("HalfCheetah-v5", "sac", "HalfCheetah-v3", 16, 1_000_000),
    Case("Swimmer-v5", "sac", "Swimmer-v3", 2, 1_000_000),
    Case("Swimmer-v5", "sac", "Swimmer-v3", 2, 2_500_000),
    Case("LunarLander-v3", "dqn", "LunarLander-v2", 16, 1_000_000),
    Case("LunarLanderContinuous-v3", "ppo", "LunarLanderContinuous-v2", 4, 1_000_000),
)


def measure() -> str:
    header = ("Task", "Teacher", "Its return", "Budget", "Leaves", "Parameters", "Return", "CPU s a run")
    return table(header, filter(None, map(_row, CASES)))


def result_of(case: Case, seed: int) -> dict[str, Any] | None:
    def run() -> dict[str, Any]:
        teacher, start = zoo(f"{case.algorithm}/{case.saved_as}_1/{case.saved_as}.zip"), time.process_time()
        tree = dpic.distill(teacher, case.env, max_leaves=case.leaves, steps=case.steps, seed=seed, workers=1)
        return {
            "cpu": time.process_time() - start,
            "return": dpic.eval(tree, case.env, episodes=100, workers=1).mean_return,
            "teacher": tree.provenance["teacher_return"],
            "leaves": tree.n_leaves,
            "parameters": tree.n_parameters,
        }

    return remembered(" ".join(map(str, ("robots", *astuple(case), seed))), run)


def _row(case: Case) -> tuple[str, ...]:
    if not (results := [result for seed in range(3) if (result := result_of(case, seed))]):
        return ()

    def median(key: str) -> str:
        return f"{statistics.median(result[key] for result in results):,.0f}"

    returns = sorted(result["return"] for result in results)
    spread = f"{returns[0]:,.0f} to {returns[-1]:,.0f}, " if len(returns) > 1 else ""
    cell, budget = f"{median('return')} ({spread}n = {len(returns)})", f"{case.steps / 1e6:g}M"
    sizes = median("leaves"), median("parameters")
    return case.env, case.algorithm.upper(), median("teacher"), budget, *sizes, cell, median("cpu")

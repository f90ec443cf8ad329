"""Where the time of a search goes.

A run of `dpic.distill` on one worker is interrupted every 5 ms of CPU time, and each sample goes to the part
of the work that the stack shows. The environment's share is that of its `step` and its `reset`. The runs are
short, so imitation and the measurements weigh several times more in the whole than at the default budget.
The other columns are for the search on return that follows imitation. The driver is under its four rules.
"""

import signal
from collections import Counter
from functools import partial
from itertools import pairwise
from types import FrameType
from typing import Any

import dpic
from benchmarks.harness import ROOT, remembered, table, zoo

CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "HalfCheetah-v5": ("sac/HalfCheetah-v3", {"steps": 500_000}),
    "BipedalWalker-v3": ("ppo/BipedalWalker-v3", {"steps": 300_000, "max_leaves": 8}),
    "LunarLander-v3": ("ppo/LunarLander-v2", {"steps": 500_000}),
    "dpic/Autopilot-v0": ("", {"steps": 600_000, "rules": ROOT / "examples/autopilot/rules.toml"}),
}
# Outside the environment, a sample goes to the first of these parts that has a file on the stack.
PARTS = {
    "Policy and shield": ("rollout/actor.py", "tape/acting.py"),
    "Between steps": ("rollout/episodes.py",),
    "Learning": ("",),
}
EARLY = ("measuring", "watching", "imitating")


def part_of(frame: FrameType | None) -> str:
    stack = []
    while frame:
        stack.append(frame.f_code)
        frame = frame.f_back
    if any(
        caller.co_name == "episode" and own.co_name in ("step", "reset") for own, caller in pairwise(stack)
    ):
        return "Environment"
    files = " ".join(code.co_filename for code in stack)
    return next(part for part, names in PARTS.items() if any(name in files for name in names))


def samples(env: str) -> list[dict[str, int]]:
    """Those of imitation and the measurements, and those of the search on return."""
    name, options = CASES[env]
    teacher = zoo(f"{name}_1/{name.partition('/')[2]}.zip") if name else "bundled:autopilot"
    counts, stages = [Counter[str](), Counter[str]()], [EARLY[0]]
    signal.signal(
        signal.SIGPROF, lambda _, frame: counts[not stages[-1].startswith(EARLY)].update([part_of(frame)])
    )
    signal.setitimer(signal.ITIMER_PROF, 0.005, 0.005)
    try:
        dpic.distill(teacher, env, workers=1, progress=lambda stage, _: stages.append(stage), **options)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return list(map(dict, counts))


def measure() -> str:
    rows, columns = [], ("Environment", *PARTS)
    for env, (_, options) in CASES.items():
        if counts := remembered(f"simulator share {env}", partial(samples, env)):
            early, late = map(Counter, counts)
            whole = (early + late)["Environment"] / (early + late).total()
            shares = (f"{late[part] / late.total():.0%}" for part in columns)
            rows.append((env, f"{options['steps']:,}", f"{whole:.0%}", *shares))
    return table(("Task", "Steps", "Environment, in the whole run", *columns), rows)

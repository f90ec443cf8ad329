"""Where the time of a search goes.

A run of `dpic.distill` on one worker is interrupted every 5 ms of CPU time, and each sample goes to the part
of the work that the stack shows.
"""

import signal
from collections import Counter
from functools import partial
from types import FrameType
from typing import Any

import dpic
from benchmarks.harness import ROOT, remembered, table, zoo

CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "LunarLander-v3": ("ppo/LunarLander-v2", {"steps": 1_500_000}),
    "BipedalWalker-v3": ("ppo/BipedalWalker-v3", {"steps": 400_000, "max_leaves": 8}),
    "Hopper-v5": ("tqc/Hopper-v3", {"steps": 600_000, "max_leaves": 4}),
    "HalfCheetah-v5": ("sac/HalfCheetah-v3", {"steps": 1_000_000}),
    "dpic/Autopilot-v0": ("", {"steps": 1_000_000, "rules": ROOT / "examples/autopilot/rules.toml"}),
}
# A sample goes to the first of these parts that has a file on the stack.
PARTS = {
    "Policy": ("rollout/actor.py", "tape/acting.py"),
    "Teacher": ("learn/teaching.py",),
    "Between steps": ("rollout/episodes.py",),
    "Fitting": ("learn/fit/", "learn/oblique/"),
}
COLUMNS = ("step", "reset", *PARTS, "Other")


def part_of(frame: FrameType | None) -> str:
    stack = []
    while frame:
        stack.append(frame.f_code)
        frame = frame.f_back
    if called := [code.co_name for code in stack if code.co_name in ("step", "reset")]:
        return called[-1]
    files = " ".join(code.co_filename for code in stack)
    return next((part for part, names in PARTS.items() if any(name in files for name in names)), "Other")


def samples(env: str, **changes: Any) -> dict[str, int]:
    name, options = CASES[env]
    teacher = zoo(f"{name}_1/{name.partition('/')[2]}.zip") if name else "bundled:autopilot"
    counts: Counter[str] = Counter()
    signal.signal(signal.SIGPROF, lambda _, frame: counts.update([part_of(frame)]))
    signal.setitimer(signal.ITIMER_PROF, 0.005, 0.005)
    try:
        dpic.distill(teacher, env, workers=1, **options | changes)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return counts


def measure() -> str:
    rows = []
    for env, (_, options) in CASES.items():
        if counts := remembered(f"simulator share {env}", partial(samples, env)):
            shares = (f"{counts.get(part, 0) / sum(counts.values()):.0%}" for part in COLUMNS)
            rows.append((env, f"{options['steps']:,}", *shares))
    return table(("Task", "Steps", "`step`", "`reset`", *COLUMNS[2:]), rows)

"""What every benchmark shares.

A benchmark is a module of this folder. Its docstring is its section of docs/benchmarks.md: a title line,
then the method. Its `measure()` gives the figures. Both are Markdown. It imports peers inside functions.
"""

import json
import math
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from dpic.base import storage

ROOT = Path(__file__).resolve().parent.parent
RUNS = ROOT / "benchmarks" / ".runs"


def zoo(relative: str) -> Path:
    """A path in the clone of DLR-RM/rl-trained-agents that DPIC_ZOO names."""
    if "DPIC_ZOO" not in os.environ:
        raise SystemExit("set DPIC_ZOO to a clone of DLR-RM/rl-trained-agents")
    return Path(os.environ["DPIC_ZOO"], relative)


def best_seconds(
    contestants: Mapping[str, Callable[[], object]],
    rounds: int = 5,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, float]:
    """Each contestant's best time. They take turns, so that a busy moment slows them all."""
    best = dict.fromkeys(contestants, math.inf)
    for _ in range(rounds):
        for name, run in contestants.items():
            start = clock()
            run()
            best[name] = min(best[name], clock() - start)
    return best


def remembered(key: str, run: Callable[[], Any]) -> Any:
    """The JSON result of a long run, kept so that a benchmark resumes.

    With DPIC_FINISHED_RUNS_ONLY set, a run that has not been made gives None, and the table leaves it out.
    """
    path = RUNS / f"{quote(key, safe=' ,=')}.json"
    if not path.exists():
        if os.environ.get("DPIC_FINISHED_RUNS_ONLY"):
            return None
        RUNS.mkdir(exist_ok=True)
        storage.write(path, json.dumps(run()))
    return json.loads(path.read_text())


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A Markdown table."""
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows))

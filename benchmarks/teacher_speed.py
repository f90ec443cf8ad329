"""Running a teacher

A Stable-Baselines3 checkpoint in dpic's numpy network, beside the library's own `predict`, on one thread.
Opening is a new Python process that imports the package, loads the file and acts once. Best CPU time of
several turns.
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import best_seconds, table

NETWORKS = {"PPO": [64, 64], "DQN": [256, 256]}
BATCHES = (1, 32, 10_000)
OPENING = {
    "dpic": "import sys, dpic; dpic.load_teacher(sys.argv[1]).act([[0] * 6])",
    "library": "import sys, stable_baselines3 as s; s.DQN.load(sys.argv[1]).predict([0] * 6)",
}


def _repeat(count: int, function: Any, *args: Any) -> None:
    for _ in range(count):
        function(*args)


def _row(network: str, job: str, seconds: dict[str, float], unit: str, scale: float) -> tuple[str, ...]:
    times = (f"{seconds[name] * scale:,.1f} {unit}" for name in ("dpic", "library"))
    return network, job, *times, f"{seconds['library'] / seconds['dpic']:.1f}×"


def measure() -> str:
    import stable_baselines3
    from threadpoolctl import threadpool_limits

    from dpic import load_teacher

    rows = []
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        for algo, layers in NETWORKS.items():
            model = getattr(stable_baselines3, algo)(
                "MlpPolicy", "Acrobot-v1", policy_kwargs={"net_arch": layers}
            )
            path, network = Path(folder, f"{algo}.zip"), f"{algo}, {layers[0]} × {layers[1]}"
            model.save(path)
            acts = {"dpic": load_teacher(path).act, "library": partial(model.predict, deterministic=True)}
            for size in BATCHES:
                batch, calls = (
                    np.random.default_rng(0).normal(size=(size, 6)).astype(np.float32),
                    1 + 500 // size,
                )
                turns = {name: partial(_repeat, calls, act, batch) for name, act in acts.items()}
                seconds = best_seconds(turns, 7, time.process_time)
                rows.append(_row(network, f"batch of {size:,}", seconds, "µs", 1e6 / calls))
        starts = {
            name: partial(subprocess.run, [sys.executable, "-c", code, path], check=True)
            for name, code in OPENING.items()
        }
        rows.append(
            _row(network, "opening", best_seconds(starts, 2, lambda: sum(os.times()[2:4])), "ms", 1e3)
        )
    return table(("Network", "Job", "dpic", "Stable-Baselines3", "Ratio"), rows)

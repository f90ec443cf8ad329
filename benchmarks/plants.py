"""From equations to a proved controller

The closed-loop benchmarks of [ARCH-COMP 2025](https://github.com/verivital/ARCH-COMP2025), as system files
with a reward added. `dpic distill --env PLANT.toml --rules PLANT.toml` runs with its defaults and the seed 0:
from the competition's network, and with no teacher. Returns are means over the same 100 unseen episodes. A
verdict is that of `dpic verify` on the written tree, from the whole start set. Times are CPU seconds on one
thread, with kernels cached: learning includes its proofs, and `verify` is the function's call, without the
imports. TORA and the double pendulum had no part in developing the search.

The last column is the competition's published time of its fastest tool that rounds outward. Those tools prove
the network, on another machine, and dpic proves a tree that replaces it: the two times are not for the same
job.

The plants and networks are not part of dpic. Set `DPIC_PLANTS` to a folder with `PLANT.toml` and
`PLANT.onnx`.
"""

import os
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import dpic
from benchmarks.harness import remembered, table

PUBLISHED_SECONDS = {
    "tora": "2.85",
    "double-pendulum": "67.3",
    "pendulum": "4.08",
    "cruise": "0.49",
    "docking": "no proof",
    "unicycle": "7.09",
    "quadrotor": "33.4",
    "cart-pole": "no proof",
}


def source(name: str) -> Path:
    if "DPIC_PLANTS" not in os.environ:
        raise SystemExit("set DPIC_PLANTS to a folder with the plants and their networks")
    return Path(os.environ["DPIC_PLANTS"], name)


def learn(plant: str, taught: bool) -> dict[str, Any]:
    system, teacher = source(f"{plant}.toml"), source(f"{plant}.onnx") if taught else None
    with tempfile.TemporaryDirectory() as folder:
        start, output = time.process_time(), Path(folder, "tree.json")
        dpic.distill(teacher, system, rules=system, output=output)
        return {"seconds": time.process_time() - start, "tree": output.read_text("utf-8")}


def cells(plant: str, taught: bool, run: dict[str, Any]) -> list[object]:
    system = source(f"{plant}.toml")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tree.json").write_text(run["tree"], "utf-8")
        policy = dpic.load(Path(folder, "tree.json"))
    start = time.process_time()
    verdict = ", ".join(claim.verdict for claim in dpic.verify(policy, system).results)
    seconds = time.process_time() - start
    network = dpic.eval(source(f"{plant}.onnx"), system).mean_return
    returns = (f"{value:.4g}" for value in (policy.provenance["mean_return"], network))
    times = f"{run['seconds']:.0f}", f"{seconds:.2f}", PUBLISHED_SECONDS[plant]
    return [plant, "network" if taught else "none", policy.n_leaves, verdict, *returns, *times]


def rows() -> Iterator[list[object]]:
    for number, plant in enumerate(PUBLISHED_SECONDS):
        for taught in (True, False):
            if run := remembered(f"plant {plant}, taught={taught}", partial(learn, plant, taught)):
                if not number:
                    cells(plant, taught, run)  # loads the kernels
                yield cells(plant, taught, run)


def measure() -> str:
    header = "Plant", "Teacher", "Leaves", "Verdict", "Return", "Network's", "Learning, s", "`verify`, s"
    return table((*header, "Best tool on the network, s"), rows())

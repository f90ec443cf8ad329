"""Every command

Each command as a whole process, in CPU seconds on one thread, with any C compiler's time included. Policies
have 100, 1,000 and 10,000 splits on 200 inputs, and there are 64 rules. Logs have 20 times as many rows;
`collect` and `eval` play as many steps of CartPole, and `distill --env` of the fighting game. Start is the
time of a command's imports. Cold is the first run after an install, on the small input.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import dpic
from benchmarks.builder import transfer_data
from benchmarks.harness import table
from benchmarks.proofs import INPUTS, RULES, children_seconds, fitted

SIZES = (100, 1000, 10_000)
COMMANDS = {
    "info": "info tree.pkl",
    "compile": "compile tree.pkl -o policy.c",
    "check --exact": "check tree.pkl policy.c --exact",
    "check": "check tree.pkl policy.c",
    "verify": "verify tree.pkl rules.toml",
    "shield": "shield tree.pkl rules.toml -o safe.pkl",
    "diff": "diff tree.pkl safe.pkl",
    "robustness": "robustness tree.pkl --state {state}",
    "explain": "explain tree.pkl --state {state}",
    "report": "report tree.pkl -o report.html",
    "collect": "collect bundled:cartpole --env CartPole-v1 --steps {rows} -o data.npz",
    "eval": "eval pole.pkl --env CartPole-v1 --episodes {episodes}",
    "distill LOG": "distill log.npz -o learnt.pkl",
    "distill --env": "distill bundled:fighting --env dpic/Fighting-v0 --steps {rows} --workers 1 -o a.pkl",
}


def seconds(folder: Path, *arguments: str, **variables: str) -> float:
    start = children_seconds()
    environment = os.environ | {"NUMBA_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"} | variables
    done = subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True)
    if done.returncode > 1 or b"Traceback" in done.stderr:
        raise SystemExit(done.stderr.decode())
    return children_seconds() - start


def prepared(folder: Path, size: int) -> dict[str, object]:
    """Write the inputs of one size, and give what the commands leave open."""
    folder.mkdir()
    fitted(size).save(folder / "tree.pkl")
    dpic.load(Path(__file__).parents[1] / "examples/game_loop/pilot.txt").save(folder / "pole.pkl")
    (folder / "rules.toml").write_text(RULES.format("radar[i] < 2"))
    obs, q = transfer_data(20 * size, INPUTS, 11)
    np.savez(folder / "log.npz", obs=obs, q=q)
    return {"state": ",".join(["15"] * INPUTS), "rows": 20 * size, "episodes": size // 25}


def measure() -> str:
    rows = []
    with tempfile.TemporaryDirectory() as top:
        cases = {(folder := Path(top, str(size))): prepared(folder, size) for size in SIZES}
        for name, command in COMMANDS.items():
            lines = [
                (folder, "-m", "dpic", *command.format(**gaps).split()) for folder, gaps in cases.items()
            ]
            cache = tempfile.mkdtemp(dir=top)
            times = [seconds(*line, NUMBA_CACHE_DIR=cache) for line in (lines[0], *lines)]
            start = seconds(Path(top), "-c", f"import dpic.cli.main, dpic; dpic.{command.split()[0]}")
            rows.append([f"`{name}`", *(f"{each:.2f}" for each in (start, *times))])
    return table(("Command", "Start", "Cold", "Small", "Usual", "Large"), rows)

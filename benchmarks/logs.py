"""Learning from a log

`dpic distill LOG --max-leaves 64` on 50 float32 inputs and 4 Q-values a row, as a whole command. Memory is
the process's peak, over the size of the inputs alone as float32; on the small log it is mostly Python's
own. The kernels are already compiled. The peer reads the CSV file with pandas and fits scikit-learn's tree
to the best actions.
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.builder import transfer_data
from benchmarks.harness import table

INPUTS, ACTIONS = 50, 4
CASES = (("csv", 200_000), ("npz", 10_000_000), ("parquet", 10_000_000))
WARM_UP = ("npz", 20_000)
PEER = f"""
import sys, pandas, sklearn.tree
rows = pandas.read_csv(sys.argv[1]).to_numpy()
sklearn.tree.DecisionTreeClassifier(max_leaf_nodes=64).fit(rows[:, :{INPUTS}], rows[:, {INPUTS}:].argmax(1))
"""


def write_log(path: Path, rows: int) -> None:
    from pyarrow import csv, parquet
    from pyarrow import table as arrow_table

    obs, q = transfer_data(rows, INPUTS, ACTIONS)
    if path.suffix == ".npz":
        np.savez(path, obs=obs, q=q)
        return
    names = [f"x{index}" for index in range(INPUTS)] + [f"q{index}" for index in range(ACTIONS)]
    columns = arrow_table([*obs.T, *q.T], names)
    if path.suffix == ".csv":
        csv.write_csv(columns, path)
    else:
        parquet.write_table(columns, path, use_dictionary=False)


def measured(rows: int, *arguments: str | Path) -> list[str]:
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{arguments} failed")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    seconds = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    return [
        *(f"{each:.1f} s" for each in seconds),
        f"{peak / 1e9:.2f} GB ({peak / (4 * rows * INPUTS):.2f}×)",
    ]


def measure() -> str:
    results = []
    for kind, rows in (WARM_UP, *CASES):
        with tempfile.TemporaryDirectory() as folder:
            log, tree = Path(folder, f"log.{kind}"), Path(folder, "tree.pkl")
            with ProcessPoolExecutor(1) as writer:  # a child's peak memory counts its parent's
                writer.submit(write_log, log, rows).result()
            command = "-m", "dpic", "distill", log, "--max-leaves", "64", "-o", tree
            results.append([f"{rows:,} rows, {kind}", "dpic", *measured(rows, *command)])
            if kind == "csv":
                results.append(["", "pandas and scikit-learn", *measured(rows, "-c", PEER, log)])
    return table(["Log", "Tool", "Time", "CPU time", "Memory"], results[1:])

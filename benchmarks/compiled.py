"""Generated code against m2cgen, emlearn, tl2cgen and lleaves.

The models are scikit-learn trees and binary LightGBM models of 100 trees of 31 leaves, fitted to a noisy
scripted pilot on LunarLander (8 inputs) and on the driving task (200). They are timed on 20,000 later steps,
shuffled / in the order played. dpic has its default options, and `--optimize size` for flash.

Each contestant is built apart from its caller with `gcc -O2` (lleaves by LLVM, for this processor) and gives
an action. Peers get their inputs ready in their own types, at no charge. dpic's answers are checked against
the policy's in the same run. A ratio is the best peer's figure over dpic's, so above 1 dpic is ahead.
The batch on the largest tree varies from run to run with the state of the caches. The first run installs the
peers and builds their code, which takes about four minutes more.
"""

import ctypes
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np

import dpic
from benchmarks.compiled_models import ENSEMBLES, FOLDER, PEERS, TREES, Case, prepare
from benchmarks.harness import best_seconds, table

CALLER = """
#include <stddef.h>
{declarations};
static inline int best(const double *scores) {{
    int k = 0;
    for (int other = 1; other < {classes}; other++) k = scores[other] > scores[k] ? other : k;
    return k;
}}
void run({real} *rows, size_t count, int *out) {{ {body} }}
"""
EACH = "for (size_t k = 0; k < count; k++) {{ {real} *obs = rows + k * {inputs}; {call}; }}"
CORTEX_M4 = [
    "arm-none-eabi-gcc",
    "-Os",
    "-mcpu=cortex-m4",
    "-mthumb",
    "-mfloat-abi=hard",
    "-mfpu=fpv4-sp-d16",
]
TREE_PEERS = ("m2cgen", "emlearn", "tl2cgen")

Times = dict[str, np.ndarray]
"""Each contestant's nanoseconds a row: shuffled, and in order."""

Figures = tuple[str, np.ndarray]
"""A table, and its ratios with a row for each case."""


def measure() -> str:
    prepare()
    times = {case: c_times(case) for case in TREES + ENSEMBLES}
    sections = {
        "One C call on one tree, in nanoseconds": one_call(times),
        "A C batch, in nanoseconds a row. These peers have no batch entry point": batches(times),
        "One C call on LightGBM, in nanoseconds": boosted(times),
        "One Python call, in nanoseconds, on a list / on a NumPy row": python_calls(),
        "Cortex-M4 flash at `-Os`, in bytes": flash(),
        "The whole command on a scikit-learn pickle, in CPU seconds": commands(),
    }
    details = (f"{title}:\n\n{figures}" for title, (figures, _) in sections.items())
    return "\n\n".join([summary(*(ratios for _, ratios in sections.values())), *details])


def summary(*measured: np.ndarray) -> str:
    one, batch, lightgbm, python, size, command = measured
    rows = [
        ("One C call, one tree: each case", one),
        ("One C call, one tree: the geometric mean", np.array([geometric_mean(one.ravel())])),
        ("A C batch, shuffled", batch[:, 0]),
        ("LightGBM on 8 inputs, over lleaves", lightgbm[0, 0]),
        ("LightGBM on 8 inputs, over m2cgen", lightgbm[0, 1]),
        ("LightGBM on 200 inputs, over each of those", lightgbm[1]),
        ("One Python call, one tree, on a list", python[: len(TREES), 0]),
        ("One Python call, one tree, on a NumPy row", python[: len(TREES), 1]),
        ("Cortex-M4 flash", size),
        ("The whole command", command),
    ]
    cells = []
    for name, ratios in rows:
        ends = dict.fromkeys(f"{end:.2f}" for end in (ratios.min(), ratios.max()))
        cells.append([name, " to ".join(ends)])
    return table(["", "Ratios"], cells)


def pair(figures: np.ndarray, digits: int = 1) -> str:
    return " / ".join(f"{figure:,.{digits}f}" for figure in figures)


def best_peer(times: Times) -> np.ndarray:
    return np.min([times[peer] for peer in TREE_PEERS], axis=0)


def one_call(times: dict[Case, Times]) -> Figures:
    ratios = np.array([best_peer(times[case]) / times[case]["dpic"] for case in TREES])
    rows = [
        [case, *(pair(times[case][name]) for name in (*TREE_PEERS, "dpic")), pair(ratio, 2)]
        for case, ratio in zip(TREES, ratios, strict=True)
    ]
    return table(["Splits × inputs", *TREE_PEERS, "dpic", "Ratio"], rows), ratios


def batches(times: dict[Case, Times]) -> Figures:
    rows = []
    for case in TREES:
        peer, own = best_peer(times[case]), [times[case][name] for name in ("batch", "batch-portable")]
        rows.append([case, pair(peer), *(text for t in own for text in (pair(t), pair(peer / t, 2)))])
    header = ["Splits × inputs", "Best peer", "dpic", "Ratio", "dpic without AVX-512", "Ratio"]
    return table(header, rows), np.array([best_peer(times[case]) / times[case]["batch"] for case in TREES])


def boosted(times: dict[Case, Times]) -> Figures:
    names = ["m2cgen", "tl2cgen", "lleaves", "dpic"]
    ratios = [
        [times[case][peer] / times[case]["dpic"] for peer in ("lleaves", "m2cgen")] for case in ENSEMBLES
    ]
    rows = [
        [case, *(pair(times[case][name]) for name in names), *(pair(ratio, 2) for ratio in both)]
        for case, both in zip(ENSEMBLES, ratios, strict=True)
    ]
    return table(["Trees × inputs", *names, "Over lleaves", "Over m2cgen"], rows), np.array(ratios)


def c_times(case: Case) -> Times:
    policy = dpic.load(case.folder / "model.pkl")
    contestants, times = built(case, policy), []
    for rows in (np.random.default_rng(0).permutation(case.rows), case.rows):
        typed = {"float": rows, "double": rows.astype(np.float64)}
        outs = {name: np.zeros(len(rows), dtype=np.int32) for name in contestants}
        runs = {
            name: partial(run, typed[real].ctypes, ctypes.c_size_t(len(rows)), outs[name].ctypes)
            for name, (run, real) in contestants.items()
        }
        # Three times in a row, since a rival's copy of the inputs has pushed its own out of the cache.
        turns = [
            {name: best_seconds({name: run}, 3, time.thread_time)[name] for name, run in runs.items()}
            for _ in range(4)
        ]
        times.append({name: min(turn[name] for turn in turns) for name in runs})
        expected = policy.predict(rows)
        for name, out in outs.items():
            if name.startswith(("dpic", "batch")):
                assert (out == expected).all(), (case, name)
            else:  # a peer gives an index, and may be wrong at a threshold
                assert np.mean(out == policy.decisions(rows)[:, 0]) > 0.99, (case, name)
    return {name: np.array([t[name] for t in times]) * 1e9 / len(case.rows) for name in contestants}


def built(case: Case, policy: dpic.Policy) -> dict[str, tuple[Callable, str]]:
    """Each contestant's loop over rows, and the type of its inputs."""
    folder, classes, real = case.folder, len(policy.heads[0]), "float" if case.splits else "double"
    source = folder / "dpic.c"
    if not source.exists() or source.read_text() != dpic.compile(policy, "c"):
        dpic.compile(policy, output=source)
    header, scores = f'#include "{folder / "dpic.h"}"\nint unused', f"double scores[{classes}] = {{0}}"
    chosen = "out[k] = best(scores)" if case.splits else "out[k] = scores[0] > 0"
    entries = {
        "dpic": ("dpic.c", real, header, "out[k] = policy_act(obs)"),
        "m2cgen": (
            "m2cgen.c",
            "double",
            "void score(double *, double *)",
            f"{scores}; score(obs, scores); out[k] = best(scores)",
        ),
        "tl2cgen": (
            "tl2cgen/main.c",
            "double",
            "void predict(void *, int, double *)",
            f"{scores}; predict(obs, 1, scores); {chosen}",
        ),
    }
    if case.splits:
        declared = "int emlearn_predict(const float *, int)"
        entries["emlearn"] = ("emlearn.c", "float", declared, f"out[k] = emlearn_predict(obs, {case.inputs})")
        entries["batch"] = entries["batch-portable"] = ("dpic.c", real, header, "")
    else:
        declared = "void forest_root(double *, double *, int, int)"
        entries["lleaves"] = (
            "lleaves.o",
            "double",
            declared,
            f"{scores}; forest_root(obs, scores, 0, 1); {chosen}",
        )

    contestants = {}
    for name, (file, kind, declarations, call) in entries.items():
        body = (
            EACH.format(real=kind, inputs=case.inputs, call=call)
            if call
            else "policy_act_batch(rows, count, out);"
        )
        caller = CALLER.format(declarations=declarations, classes=classes, real=kind, body=body)
        library, code = folder / f"{name}.so", object_file(folder / file, name.endswith("portable"))
        link = ["gcc", "-O2", "-shared", "-fPIC", "-Wl,-Bsymbolic", code, "-xc", "-", "-lm", "-o", library]
        subprocess.run(link, input=caller.encode(), check=True)
        contestants[name] = ctypes.CDLL(str(library)).run, kind
    return contestants


def object_file(source: Path, portable: bool) -> Path:
    made = source.with_suffix(".portable.o" if portable else ".o")
    if not made.exists() or made.stat().st_mtime < source.stat().st_mtime:
        flags = ["-O2", "-fPIC", "-fno-semantic-interposition", *["-DPOLICY_PORTABLE"] * portable]
        subprocess.run(["gcc", *flags, "-c", source, "-o", made], check=True)
    return made


def python_calls() -> Figures:
    rows, ratios = [], []
    for case in TREES + ENSEMBLES:
        own, peer = {}, {}
        exec(dpic.compile(case.folder / "model.pkl", "python"), own)
        exec((case.folder / "m2cgen.py.txt").read_text(), peer)
        some = np.random.default_rng(0).permutation(case.rows)[:400]
        times = [python_times(own["act"], peer["score"], inputs) for inputs in (some.tolist(), list(some))]
        m2cgen, ours = np.transpose(times)
        ratios.append(m2cgen / ours)
        rows.append([case, pair(m2cgen, 0), pair(ours, 0), pair(ratios[-1], 2)])
    return table(["Splits × inputs", "m2cgen", "dpic", "Ratio"], rows), np.array(ratios)


def python_times(act: Callable, score: Callable, inputs: list) -> list[float]:
    contestants = {
        "m2cgen": lambda: [(scores := score(obs)).index(max(scores)) for obs in inputs],
        "dpic": lambda: [act(obs) for obs in inputs],
    }
    return [best * 1e9 / len(inputs) for best in best_seconds(contestants, 15, time.thread_time).values()]


def flash() -> Figures:
    rows, ratios = [], []
    for case in TREES:
        dpic.compile(case.folder / "model.pkl", output=case.folder / "small.c", optimize="size")
        peer, own = (
            flash_bytes(case.folder / "emlearn.c", "emlearn_predict"),
            flash_bytes(case.folder / "small.c", "policy_act"),
        )
        rows.append([case, f"{peer:,}", f"{own:,}", f"{peer / own:.2f}"])
        ratios.append(peer / own)
    return table(["Splits × inputs", "emlearn", "dpic", "Ratio"], rows), np.array(ratios)


def flash_bytes(source: Path, entry: str) -> int:
    """The code and tables that an entry point needs, library calls apart."""
    linked = source.with_suffix(".elf")
    if not linked.exists() or linked.stat().st_mtime < source.stat().st_mtime:
        only = ["-ffunction-sections", "-fdata-sections", "-nostdlib", "-r", f"-Wl,--gc-sections,-e{entry}"]
        subprocess.run([*CORTEX_M4, *only, source, "-o", linked], check=True)
    text, data = (
        subprocess.check_output(["arm-none-eabi-size", linked], text=True).splitlines()[1].split()[:2]
    )
    return int(text) + int(data)


def commands() -> Figures:
    def children() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    # Both run from bytecode, as installed packages do, even where a checkout is kept free of it.
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(FOLDER / "bytecode")}
    rows, ratios, run = [], [], partial(subprocess.run, stdout=subprocess.DEVNULL, env=env, check=True)
    for case in (TREES[0], TREES[-1]):
        model = case.folder / "model.pkl"
        contestants = {
            "m2cgen": partial(run, [PEERS / "bin" / "python", "-m", "m2cgen", model, "--language", "c"]),
            "dpic": partial(run, [sys.executable, "-m", "dpic", "compile", model, "--target", "c"]),
        }
        peer, own = best_seconds(contestants, rounds=5, clock=children).values()
        rows.append([case, f"{peer:.2f}", f"{own:.2f}", f"{peer / own:.2f}"])
        ratios.append(peer / own)
    return table(["Splits × inputs", "m2cgen", "dpic", "Ratio"], rows), np.array(ratios)

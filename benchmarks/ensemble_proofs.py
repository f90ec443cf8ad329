"""Proving rules of ensembles.

LightGBM is fitted to a noisy teacher with 3 actions: 100 trees an action, of 31 leaves. A rule says that an
action is never taken within a cube of inputs, around a state where the teacher thinks that action the
worst. For each of three states, five cubes close in on the size at which the rule stops holding, where it
is hardest.

The peer is Veritas (`dtai-veritas`), asked to maximise that action's lead over the best other, to drop
states that cannot lead, and to stop at its first solution. For each rule it gets the better time of two
settings, and is stopped after 3 s, which then count as its time. Its time is its search alone. dpic's is
the rule's part of one `dpic.verify` of all 15, with the set-up shared out and the kernel already compiled.
Times are CPU time.
"""

import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np

import dpic
from benchmarks.harness import RUNS, table

LIMIT = 3.0
STATES, SIZES = 3, 5

Question = tuple[int, Any, Any]
"""An action, and the corners of a cube."""


def fitted(n_inputs: int) -> tuple[Any, Any, Any]:
    """A model, some states, and the worst action in each."""
    import lightgbm

    rng = np.random.default_rng(n_inputs)
    hidden, out = rng.normal(size=(n_inputs, 16)) / n_inputs**0.5, rng.normal(size=(16, 3))
    obs = rng.normal(size=(20_000, n_inputs))
    values = np.tanh(obs @ hidden) @ out
    chosen = (values + 0.5 * rng.gumbel(size=values.shape)).argmax(axis=1)
    settings = {"objective": "multiclass", "num_class": 3, "verbose": -1, "num_threads": 1, "seed": 0}
    return (
        lightgbm.train(settings, lightgbm.Dataset(obs, chosen), 100),
        obs[:STATES],
        values[:STATES].argmin(axis=1),
    )


def rule(action: int, low: Any, high: Any) -> dict[str, str]:
    when = " and ".join(f"{a} <= x[{i}] < {b}" for i, (a, b) in enumerate(zip(low, high, strict=True)))
    return {"when": when, "require": f"action != {action}"}


def closing_in(policy: dpic.Policy, state: Any, action: int) -> Iterator[Question]:
    holds, fails = 0.0, 2.0
    for _ in range(SIZES):
        half = (holds + fails) / 2
        yield (question := (action, state - half, state + half))
        holds, fails = (half, fails) if dpic.verify(policy, {"rule": [rule(*question)]}) else (holds, half)


def ours(policy: dpic.Policy, questions: list[Question]) -> list[tuple[float, str]]:
    stamps = [time.process_time()]
    tables = {"rule": [rule(*question) for question in questions]}
    results = dpic.verify(policy, tables, progress=lambda *_: stamps.append(time.process_time())).results
    set_up, *seconds = np.diff([*stamps, time.process_time()])
    return [
        (own + set_up / len(seconds), result.verdict) for own, result in zip(seconds, results, strict=True)
    ]


def theirs(trees: Any, focal: float, action: int, low: Any, high: Any) -> tuple[float, str]:
    import veritas

    swapped = trees.copy()
    swapped.swap_class(action)
    config = veritas.Config(veritas.HeuristicType.MULTI_MAX_MAX_OUTPUT_DIFF)
    config.ignore_state_when_worse_than, config.stop_when_num_solutions_exceeds = 0.0, 1
    config.focal_eps, config.max_memory = focal, 1 << 30
    start = time.process_time()
    search = config.get_search(swapped, list(map(veritas.Interval, low, high)))
    while (reason := search.steps(20)) == veritas.StopReason.NONE and time.process_time() - start < LIMIT:
        pass
    if not search.num_solutions() and reason != veritas.StopReason.NO_MORE_OPEN:
        return LIMIT, "unknown"
    return time.process_time() - start, "violated" if search.num_solutions() else "proved"


def install_peer() -> None:
    folder, pins = RUNS / "verifiers", Path(__file__).with_name("requirements-verifiers.txt")
    if not folder.exists():
        subprocess.run(
            [sys.executable, "-m", "pip", "install", "-qr", pins, "--no-deps", "-t", folder], check=True
        )
    sys.path.append(str(folder))


def measure() -> str:
    install_peer()
    import veritas

    rows, ratios = [], []
    for n_inputs in (8, 24):
        model, states, actions = fitted(n_inputs)
        policy, trees = dpic.load(model), veritas.get_addtree(model, silent=True)
        questions = [
            each for pair in zip(states, actions.tolist(), strict=True) for each in closing_in(policy, *pair)
        ]
        own = ours(policy, questions)
        peer = [min(theirs(trees, focal, *question) for focal in (0.2, 0.8)) for question in questions]
        for (seconds, verdict), (peer_seconds, peer_verdict) in zip(own, peer, strict=True):
            assert peer_verdict in (verdict, "unknown")
            ratios.append(peer_seconds / seconds)
        for name, results in {"dpic": own, "Veritas": peer}.items():
            times, verdicts = zip(*results, strict=True)
            counts = [Counter(verdicts)[verdict] for verdict in ("proved", "violated", "unknown")]
            rows.append(
                [n_inputs, name, *counts, *(f"{of(times) * 1e3:,.1f} ms" for of in (geometric_mean, max))]
            )
    header = ["Inputs", "Verifier", "Proved", "Violated", "Stopped", "Geometric mean", "Slowest"]
    return (
        f"{table(header, rows)}\n\nVeritas takes {geometric_mean(ratios):.1f}× dpic's time in the "
        f"geometric mean, and from {min(ratios):.2g}× to {max(ratios):.0f}× on single rules."
    )

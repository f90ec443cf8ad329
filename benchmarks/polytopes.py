"""Shields from polytopes

The plants are `examples/shields/cruise.toml` and those in `benchmarks/linear_plants`. Each policy always
gives its greatest outputs. Times are CPU seconds on one thread, with kernels cached: that of synthesis, and
that of a later `dpic verify`. Flash is that of the whole policy on a Cortex-M4 at `-Os`, with the library's
routines for doubles.

The cruising car's greatest safe set comes from simulation, in which both cars brake fully. The shares are of
100,000 states drawn uniformly from the variables' whole ranges.
"""

import subprocess
import tempfile
import time
import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np

import dpic
from benchmarks.compiled import CORTEX_M4
from benchmarks.harness import ROOT, table
from benchmarks.shields import problem_for
from dpic.expressions.expression import holds
from dpic.policy.text.reader import read
from dpic_verify.closed_loop.sets.formulas import load_formulas
from dpic_verify.closed_loop.sets.reachability import load_kernels
from dpic_verify.closed_loop.shields.polytopes.limits import synthesise
from dpic_verify.closed_loop.shields.problem import Solution

CRUISE = ROOT / "examples" / "shields" / "cruise.toml"
PLANTS = sorted((ROOT / "benchmarks" / "linear_plants").glob("*.toml"))


def run(rules: Path) -> tuple[dpic.Policy, list[object]]:
    system = tomllib.loads(rules.read_text())["system"]
    outputs = [f"output {name}: from {low} to {high}" for name, (low, high) in system["outputs"].items()]
    action = ", ".join(f"{name} = {high}" for name, (_, high) in system["outputs"].items())
    policy = read("\n".join([f"inputs: {', '.join(system['start'])}", *outputs, action]), rules.stem)
    start, found = time.process_time(), synthesise(problem_for(policy, rules))
    assert isinstance(found, Solution)
    middle, safe = time.process_time(), replace(policy, clamps=found.clamps)
    [result] = dpic.verify(safe, rules).results
    times = f"{middle - start:.1f}", f"{time.process_time() - middle:.1f}"
    return safe, [rules.stem, len(policy.inputs), len(outputs), result.verdict, *times, f"{flash(safe):,}"]


def flash(policy: dpic.Policy) -> int:
    with tempfile.TemporaryDirectory() as folder:
        source, linked = Path(folder, "policy.c"), Path(folder, "policy.elf")
        dpic.compile(policy, output=source)
        options = "-nostdlib", "-ffunction-sections", "-Wl,--gc-sections,-epolicy_act"
        subprocess.run([*CORTEX_M4, *options, source, "-lgcc", "-o", linked], check=True)
        sizes = subprocess.check_output(["arm-none-eabi-size", linked], text=True).splitlines()[1].split()
    return int(sizes[0]) + int(sizes[1])


def is_safe(states: np.ndarray, first_command: float) -> np.ndarray:
    """Whether the gap holds if the lead car brakes fully, and so does this one after its first command."""
    gap, speed, lead, acceleration = states.T
    least = gap
    for command in [first_command] + [-6] * 70:
        gap, speed = np.minimum(gap + 0.1 * (lead - speed), 200), (speed + 0.1 * acceleration).clip(0, 30)
        lead, acceleration = np.maximum(lead - 0.3, 0), acceleration + 0.2 * (command - acceleration)
        least = np.minimum(least, gap)
    return np.asarray(least >= 2)


def cruising(policy: dpic.Policy) -> str:
    states = np.random.default_rng(0).uniform([2, 0, 0, -6], [200, 30, 35, 2], (100_000, 4))
    kept = np.mean(
        [not holds(policy.clamps[-1].when, state) for state in states[is_safe(states, -6)].tolist()]
    )
    free = (policy.decisions(states[is_safe(states, 2)]) == 2).mean()
    gaps = np.arange(2, 200, 0.1)
    steady = np.column_stack([gaps, np.tile([25, 25, 0], (len(gaps), 1))])
    follows, least = gaps[policy.decisions(steady)[:, 0] >= 0][0], gaps[is_safe(steady, 0)][0]
    played = dpic.eval(policy, CRUISE, episodes=200, fails="info.failed")
    return (
        f"The cruising car's invariant set has {kept:.1%} of its safe set, and its shield allows full "
        f"throttle in {free:.1%} of the states where that is safe. At a steady 25 m/s it follows at "
        f"{follows:.0f} m, where {least:.0f} m would do with an exact sensor. Of 200 episodes of 1,000 "
        f"steps, {played.failures} fail."
    )


def measure() -> str:
    load_kernels()
    load_formulas()
    policies, rows = zip(*map(run, (CRUISE, *PLANTS)), strict=True)
    header = "Plant", "Variables", "Outputs", "Verdict", "Synthesis, s", "`verify`, s", "Flash, bytes"
    return f"{table(header, rows)}\n\n{cruising(policies[0])}"

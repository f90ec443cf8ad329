"""Shields from claims

Each plant of `examples/shields` has a policy that always takes one action, and so fails. `dpic shield` runs
with `--timeout 600`, since the ball needs more than the default. Times are CPU seconds on one thread, with
kernels cached: that of the command's synthesis and proof, and that of a later `dpic verify`. Failures and
returns are from 200 episodes of up to 1,000 steps, and changed decisions from 5. Flash is that of the whole
policy on a Cortex-M4 at `-Os`, library calls apart: for continuous actions, those add about 2 KB.

The car's greatest safe set is known in closed form. The shares are of 100,000 uniform states with a gap of up
to 100 m and a speed of up to 30 m/s.
"""

import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import dpic
from benchmarks.compiled import flash_bytes
from benchmarks.harness import ROOT, remembered, table
from dpic.spec.claims import read_claims
from dpic.spec.rules import read_rules
from dpic_verify.closed_loop.sets import reachability
from dpic_verify.closed_loop.shields import fitting, games
from dpic_verify.closed_loop.shields.problem import Problem, Solution, problem_of, trees_of
from dpic_verify.closed_loop.shields.proving import invariant_of

PLANTS = ("car", "pendulum", "tank", "follower", "ball")
FOLDER = ROOT / "examples" / "shields"
TIMEOUT = 600  # so that a busy machine does not change the result


def problem_for(policy: dpic.Policy, rules: Path) -> Problem:
    problem = problem_of(read_claims(read_rules(rules), policy))
    assert problem
    return problem


def car_shares() -> list[float]:
    """The share of the safe states that the proof covers, and of safe full throttles that are allowed."""

    def is_safe(gap: np.ndarray, speed: np.ndarray) -> np.ndarray:
        return np.asarray(gap - 0.1 * np.maximum(speed[:, None] - 0.6 * np.arange(51), 0).sum(axis=1) >= 2)

    policy = dpic.load(FOLDER / "car.txt")
    found = fitting.synthesise(problem_for(policy, FOLDER / "car.toml"))
    assert isinstance(found, Solution)
    policy = replace(policy, clamps=found.clamps)
    states = np.random.default_rng(0).uniform(0, [100, 30], (100_000, 2))
    (gap, speed), invariant = states.T, invariant_of(problem_for(policy, FOLDER / "car.toml"))
    assert invariant
    is_kept = np.isin(range(len(invariant.partition.left)), invariant.nodes)
    tree = invariant.partition._replace(left=invariant.partition.left * ~is_kept)
    may_accelerate = is_safe(gap - 0.1 * speed, np.minimum(speed + 0.2, 30))
    return [
        is_kept[tree.cells_of(states[is_safe(gap, speed)])].mean(),
        (policy.decisions(states[may_accelerate]) == 2).mean(),
    ]


def run(plant: str) -> list[object]:
    policy, rules = dpic.load(FOLDER / f"{plant}.txt"), FOLDER / f"{plant}.toml"
    games.load_kernels(problem_for(policy, rules))
    reachability.load_kernels()
    start = time.process_time()
    safe = dpic.shield(policy, rules, timeout=TIMEOUT).policy
    middle = time.process_time()
    [result] = dpic.verify(safe, rules, timeout=TIMEOUT).results
    times = f"{middle - start:.1f}", f"{time.process_time() - middle:.1f}"
    with tempfile.TemporaryDirectory() as folder:
        dpic.compile(safe, output=Path(folder, "policy.c"))
        flash = flash_bytes(Path(folder, "policy.c"), "policy_act")
    before, after = (dpic.eval(own, rules, episodes=200, fails="info.failed") for own in (policy, safe))
    env, seen = dpic.make_env(rules), []
    for seed in range(5):
        obs, is_over = env.reset(seed=seed)[0], False
        while not is_over:
            seen.append(obs)
            obs, _, *ends, _ = env.step(safe.act(obs))
            is_over = any(ends)
    changed = (safe.decisions(np.array(seen)) != policy.decisions(np.array(seen))).mean()
    outcome = f"{before.failures} → {after.failures}", f"{before.mean_return:.4g} → {after.mean_return:.4g}"
    method = "cells" if any(map(trees_of, safe.shield)) else "polytopes"
    return [
        plant,
        len(policy.inputs),
        method,
        result.verdict,
        *times,
        f"{flash:,}",
        *outcome,
        f"{changed:.0%}",
    ]


def measure() -> str:
    rows = [row for plant in PLANTS if (row := remembered(f"shield {plant}", partial(run, plant)))]
    header = "Plant", "Variables", "Method", "Verdict", "`shield`, s", "`verify`, s", "Flash, bytes"
    kept, free = car_shares()
    return (
        f"{table((*header, 'Failures', 'Return', 'Decisions changed'), rows)}\n\n"
        f"By cells, the car's proof covers {kept:.1%} of its safe set, and its shield allows full throttle "
        f"in {free:.1%} of the states where that is safe."
    )

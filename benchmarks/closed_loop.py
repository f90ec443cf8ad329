"""Closed-loop proofs.

Each tree is distilled from the zoo's DQN teacher, with seed 0 and a million steps. Those for the first two
claims are distilled with `--rules`. Pong's is the example's. Times are CPU time of all of `dpic.verify`, with
its kernels compiled; for MountainCar that includes the search for the least bound.

Z3 gets the easier problem that VIPER gave it: the same tree, starts and limits, for 10 steps, with the
equations linearised about the upright pole and no rounding. Its numbers have four decimals, and it uses its
plain simplex; both make it quicker.
"""

import statistics
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import dpic
from benchmarks.harness import ROOT, best_seconds, remembered, table, zoo
from dpic.policy.policy import Policy
from dpic.spec.rules import read_rules

STEPS, SECONDS = 1_000_000, 60
EXAMPLES = ROOT / "examples" / "closed-loop"


def _rules(example: str, **changes: int) -> dict[str, Any]:
    file = read_rules(EXAMPLES / example / "rules.toml")
    return {"system": file.system, "claim": [file.claims[0] | changes]}


def _distilled(env: str, leaves: int, splits: str, example: str | None = None) -> Policy | None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tree.json")

        def run() -> str:
            teacher, rules = zoo(f"dqn/{env}_1/{env}.zip"), example and _rules(example)
            dpic.distill(
                teacher, env, max_leaves=leaves, splits=splits, steps=STEPS, rules=rules, output=path
            )
            return path.read_text()

        if text := remembered(f"closed loop, {env}, {leaves} {splits}, {example}", run):
            path.write_text(text)
            return dpic.load(path)
    return None


def _z3_linearised(policy: Any, steps: int) -> str:
    import z3

    def action(state: list[Any], node: int) -> Any:
        if node < 0:
            return z3.BoolVal(bool(policy.body.action[~node, 0]))
        term, threshold, _, left, right = tree.splits[node]
        terms = zip(tree.sums[~term].weights, tree.sums[~term].parts, strict=True) if term < 0 else ()
        value = state[term] if term >= 0 else sum(round(weight, 4) * state[x.index] for weight, x in terms)
        return z3.If(value <= round(threshold, 4), action(state, left), action(state, right))

    tree, solver, failures = policy.body.tree, z3.SimpleSolver(), []
    solver.set("arith.solver", 2, timeout=1000 * SECONDS)
    state = z3.Reals("x v a w")
    solver.add([z3.And(value >= -0.05, value <= 0.05) for value in state])
    for _ in range(steps):
        (x, v, a, w), push = state, z3.If(action(state, tree.root), z3.RealVal(1), z3.RealVal(-1))
        moved = x + 0.02 * v, v - 0.0143 * a + 0.1951 * push, a + 0.02 * w, w + 0.3155 * a - 0.2927 * push
        state = [z3.FreshReal() for _ in moved]
        solver.add([new == value for new, value in zip(state, moved, strict=True)])
        failures += [z3.Abs(state[0]) > 2.4, z3.Abs(state[2]) > 0.2094]
    solver.add(z3.Or(failures))
    return {"unsat": "proved", "sat": "violated"}.get(str(solver.check()), "unknown")


def _proof(name: str, claim: str, policy: Policy, rules: dict[str, Any]) -> tuple[str, ...]:
    start = time.process_time()
    result: Any = dpic.verify(policy, rules, timeout=SECONDS).results[0]
    seconds = time.process_time() - start
    reached = f"followed to step {result.steps}" if result.verdict == "unknown" else result.details[0]
    outcome = result.details[1] if result.verdict == "violated" else reached
    return f"{name}, {policy.n_leaves} leaves", claim, result.verdict, outcome, f"{seconds:.2f} s"


def _against_z3(name: str, policy: Policy) -> tuple[str, ...]:
    verdicts, prove = {}, partial(dpic.verify, policy, _rules("cart-pole", within=20), timeout=SECONDS)
    turns = {
        "dpic": lambda: verdicts.update(dpic=prove().results[0].verdict),
        "Z3": lambda: verdicts.update(Z3=_z3_linearised(policy, 10)),
    }
    seconds = best_seconds(turns, 2, time.process_time)
    cells = (f"{verdicts[who]} in {seconds[who]:.3f} s" for who in turns)
    ratio = "over " * (verdicts["Z3"] == "unknown") + f"{seconds['Z3'] / seconds['dpic']:.0f}×"
    return f"{name}, {policy.n_leaves} leaves", *cells, ratio


def _easy() -> str:
    from tests.verify.closed_loop.easy_claims import EASY

    seconds, proved = [], 0
    for easy in EASY.values():
        policy, start = easy.loaded(), time.process_time()
        proved += bool(dpic.verify(policy, easy.rules(), timeout=SECONDS))
        seconds.append(time.process_time() - start)
    row = f"{proved} of {len(EASY)}", f"{statistics.median(seconds):.2f} s", f"{max(seconds):.2f} s"
    return table(("Plainly true claims proved", "Median time", "Longest"), [row])


def measure() -> str:
    car = _distilled("MountainCar-v0", 4, "axis", "mountain-car")
    linear = _distilled("CartPole-v1", 2, "linear", "cart-pole")
    axis = _distilled("CartPole-v1", 8, "axis")
    pong = dpic.load(EXAMPLES / "pong" / "tree.txt")
    dpic.verify(pong, _rules("pong", within=3))  # loads the kernels
    poles = {"CartPole, linear splits": linear, "CartPole, axis splits": axis}
    proofs = [
        ("MountainCar", "the flag within 200 steps", car, _rules("mountain-car")),
        ("CartPole, linear splits", "within limits for ever", linear, _rules("cart-pole")),
        ("CartPole, axis splits", "within limits for 500 steps", axis, _rules("cart-pole", within=500)),
        ("Toy Pong", "never missed", pong, _rules("pong")),
    ]
    rows = [_proof(name, claim, policy, rules) for name, claim, policy, rules in proofs if policy]
    races = [_against_z3(name, policy) for name, policy in poles.items() if policy]
    return "\n\n".join(
        [
            table(("Tree", "Claim", "Verdict", "Result", "Time"), rows),
            table(("Tree", "dpic, 20 nonlinear steps", "Z3, 10 linearised steps", "Ratio"), races),
            _easy(),
        ]
    )

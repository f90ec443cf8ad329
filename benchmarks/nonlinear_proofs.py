"""Proving nonlinear rules.

Trees of 1,000 leaves on 8 inputs are fitted to a noisy driver. The discrete rule is to brake when
`speed**2 / 12 + 2 > gap`, with no assumptions. The continuous one is
`throttle <= (gap - 5) / 10 - speed**2 / 120`, for speeds up to 15 and gaps from 15 to 200. "With a margin"
means that the shield or the split has 2.5 where the rule has 2. For "leaves", each leaf that could break the
rule is made to brake.

Times are CPU time, the best of three. `dpic.verify` starts from a loaded policy. The commands are whole
processes, and `dpic shield` includes its own proof.
"""

import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import dpic
from benchmarks.harness import best_seconds, table
from benchmarks.proofs import children_seconds
from dpic.base.signature import Head, Inputs, Output
from dpic.base.spans import ANYTHING
from dpic.expressions.expression import Sum
from dpic.expressions.features import read_features
from dpic.policy.bodies import DiscreteTree
from dpic.policy.boxes import regions
from dpic.policy.policy import Policy
from dpic.policy.tree import Tree

INPUTS = Inputs(("speed", "gap", *(f"other[{i}]" for i in range(6))))
BRAKE = '[[rule]]\nwhen = "speed**2 / 12 + {} > gap"\nrequire = "pedal == brake"\n'
THROTTLE = """
assume = ["0 <= speed <= 15", "15 <= gap <= 200"]
[[rule]]
require = "throttle <= (gap - 5) / 10 - speed**2 / 120"
"""


def fitted(leaves: int, is_continuous: bool = False) -> Policy:
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    rng = np.random.default_rng(0)
    obs = (rng.random((40_000, len(INPUTS))) * [40, 200, *[1] * 6]).astype(np.float32)
    push = np.clip((obs[:, 1] - obs[:, 0] ** 2 / 12) / 30 + rng.normal(-1, 0.5, len(obs)), -1, 1)
    if is_continuous:
        model = DecisionTreeRegressor(max_leaf_nodes=leaves, random_state=0).fit(obs, push)
        return replace(dpic.load(model), inputs=INPUTS, outputs=(Output("throttle", -1, 1),))
    model = DecisionTreeClassifier(max_leaf_nodes=leaves, random_state=0).fit(obs, push.round().astype(int))
    pedal = Head("pedal", (-1, 0, 1), ("brake", "coast", "go"))
    return replace(dpic.load(model), inputs=INPUTS, heads=(pedal,))


def feature_first(policy: Policy, margin: float) -> Policy:
    """The same tree under one more split, which brakes where the gap is too short."""
    assert isinstance(policy.body, DiscreteTree)
    old, room = policy.body.tree, read_features([f"room = gap - (speed**2 / 12 + {margin})"], INPUTS)
    left, right = (np.where(child < 0, child, child + 1) for child in (old.left, old.right))
    tree = Tree(
        term=np.r_[-1, old.term],
        threshold=np.r_[0.0, old.threshold],
        nan_left=np.r_[True, old.nan_left],
        left=np.r_[~old.n_leaves, left],
        right=np.r_[1, right],
        share=np.r_[old.share, 0.0],
        sums=(Sum((1,), tuple(room)),),
    )
    return replace(policy, body=DiscreteTree(tree, np.r_[policy.body.action, [[0]]]))


def braking_leaves(policy: Policy) -> Policy:
    assert isinstance(policy.body, DiscreteTree)
    action = policy.body.action.copy()
    for leaf, box, _ in regions(policy.body.tree, "float32"):
        speed, gap = box.get(0, ANYTHING), box.get(1, ANYTHING)
        if max(-speed.low, speed.high) ** 2 / 12 + 2 > gap.low:
            action[leaf] = 0
    return replace(policy, body=DiscreteTree(policy.body.tree, action))


def command_seconds(status: int, *arguments: object) -> str:
    def run() -> None:
        done = subprocess.run([sys.executable, "-m", "dpic", *map(str, arguments)], capture_output=True)
        assert done.returncode == status, done

    return f"{best_seconds({'': run}, 3, children_seconds)['']:.2f} s"


def row(name: str, policy: Policy, rules: Path, verdict: str, unshielded: Policy | None = None) -> list[str]:
    def run() -> None:
        assert dpic.verify(replace(policy), rules).results[0].verdict == verdict

    policy.save(saved := rules.with_name("tree.pkl"))
    seconds = best_seconds({"": run}, 3, time.process_time)[""]
    cells = [
        name,
        verdict,
        f"{seconds * 1e3:.0f} ms",
        command_seconds(verdict != "proved", "verify", saved, rules),
    ]
    if unshielded is None:
        return [*cells, ""]
    unshielded.save(saved)
    return [*cells, command_seconds(0, "shield", saved, rules, "-o", rules.with_name("safe.pkl"))]


def measure() -> str:
    with tempfile.TemporaryDirectory() as folder:
        brake, wider, throttle = (Path(folder, f"{name}.toml") for name in ("brake", "wider", "throttle"))
        for path, text in ((brake, BRAKE.format(2)), (wider, BRAKE.format(2.5)), (throttle, THROTTLE)):
            path.write_text(text)
        tree, curve, under = fitted(1000), fitted(1000, True), partial(feature_first, fitted(999))
        rows = [
            row("Brake: as fitted", tree, brake, "violated"),
            row("Brake: shield", dpic.shield(tree, brake).policy, brake, "proved", tree),
            row("Brake: shield with a margin", dpic.shield(tree, wider).policy, brake, "proved"),
            row("Brake: split on a feature", under(2), brake, "proved"),
            row("Brake: split with a margin", under(2.5), brake, "proved"),
            row("Brake: leaves", braking_leaves(tree), brake, "proved"),
            row("Throttle: as fitted", curve, throttle, "violated"),
            row("Throttle: shield", dpic.shield(curve, throttle).policy, throttle, "proved", curve),
        ]
    return table(
        ["Rule, and what enforces it", "Verdict", "`dpic.verify`", "`dpic verify`", "`dpic shield`"], rows
    )

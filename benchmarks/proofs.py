"""Proving rules of trees.

A tree on 200 inputs with 11 actions is fitted to a noisy teacher. There are 64 rules, one for each radar
beam: never steer toward a beam that reads under 2. The fitted tree breaks them all; they hold once it is
shielded, or once 64 more splits test the beams first. The linear rules also take off half the speed.

Each time runs from a loaded policy and a rule file to the verdicts, and is CPU time. dpic's is all of
`dpic.verify`. The whole-tree baseline is `--engine z3` on the first rule of each half, and its time is
multiplied by 32. The incremental baseline gives one Z3 solver the same encoding once, and checks each rule as
an assumption; it does not test for vacuity, count leaves, or replay and word its counterexamples. A baseline
that is stopped after 15 s is marked "over".
"""

import math
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import dpic
from benchmarks.harness import best_seconds, table
from dpic.base.signature import Head, Inputs
from dpic.policy.bodies import DiscreteTree
from dpic.policy.policy import Policy
from dpic.policy.tree import Tree
from dpic.spec.rules import bind, read_rules
from dpic_verify.smt.encoder import Encoder
from dpic_verify.smt.reals import Reals
from dpic_verify.subject import Subject

BEAMS, INPUTS, LIMIT = 64, 200, 15.0
NAMES = (*(f"radar[{i}]" for i in range(BEAMS)), "speed", *(f"other[{i}]" for i in range(INPUTS - BEAMS - 1)))
RULES = """
[[rule]]
name = "left of beam {{i}}"
for = "i in range(32)"
when = "{0}"
require = "steer >= 0"

[[rule]]
name = "right of beam {{i}}"
for = "i in range(32, 64)"
when = "{0}"
require = "steer <= 0"
"""


def fitted(splits: int) -> Policy:
    from sklearn.tree import DecisionTreeClassifier

    rng = np.random.default_rng(splits)
    obs = rng.uniform(0, 30, (40_000, INPUTS)).astype(np.float32)
    pull = obs[:, :BEAMS] @ np.linspace(-1, 1, BEAMS) / 20 + rng.normal(size=len(obs))
    model = DecisionTreeClassifier(max_leaf_nodes=splits + 1, max_features=20, random_state=0)
    policy = dpic.load(model.fit(obs, np.clip(pull.round(), -5, 5).astype(int)))
    return replace(policy, inputs=Inputs(NAMES), heads=(Head("steer", tuple(range(-5, 6))),))


def beams_first(policy: Policy) -> Policy:
    """The same tree under a chain of splits that go straight on when any beam is near."""
    assert isinstance(policy.body, DiscreteTree)
    old, chain = policy.body.tree, np.arange(BEAMS)
    left, right = (np.where(child < 0, child, child + BEAMS) for child in (old.left, old.right))
    tree = Tree(
        term=np.r_[chain, old.term],
        threshold=np.r_[np.full(BEAMS, 2.0), old.threshold],
        nan_left=np.r_[np.ones(BEAMS, dtype=bool), old.nan_left],
        left=np.r_[~(old.n_leaves + chain), left],
        right=np.r_[chain + 1, right],
        share=np.r_[old.share, np.zeros(BEAMS)],
    )
    return replace(policy, body=DiscreteTree(tree, np.r_[policy.body.action, np.full((BEAMS, 1), 5)]))


def verified(policy: Policy, rules: Path, engine: str) -> set[str]:
    results = dpic.verify(replace(policy), rules, engine=engine, timeout=LIMIT / 2).results
    return {result.verdict for result in results}


def incremental(policy: Policy, rules: Path) -> set[str]:
    import z3

    script = Reals(policy.inputs.precision, {})
    encoder, solver = Encoder(Subject(policy), script), z3.SimpleSolver()
    for number, rule in enumerate(bind(read_rules(rules), policy).rules):
        script.require(
            f"(=> {script.declare(f'breaks{number}', 'Bool')} {encoder.condition(rule.violation)})"
        )
    solver.from_string(script.text())
    end, verdicts = time.monotonic() + LIMIT, set()
    for number in range(BEAMS):
        if (left := end - time.monotonic()) <= 0:
            return verdicts | {"unknown"}
        solver.set(timeout=math.ceil(1000 * left))
        answer = str(solver.check(z3.Bool(f"breaks{number}")))
        verdicts.add({"sat": "violated", "unsat": "proved"}.get(answer, "unknown"))
    return verdicts


def timed(run: Callable[[], set[str]], verdict: str) -> tuple[float, str]:
    """The best time of five runs, or of as many as two seconds allow; and "over " if a run was stopped."""
    times: list[float] = []
    while len(times) < 5 and sum(times) < 2:
        start = time.process_time()
        verdicts = run()
        times.append(time.process_time() - start)
        assert verdicts <= {verdict, "unknown"}
    return min(times), "over " * ("unknown" in verdicts)


def side_by_side(policy: Policy, rules: Path, verdict: str) -> list[str]:
    two = rules.with_name("two.toml")
    two.write_text(rules.read_text().replace("range(32)", "[0]").replace("range(32, 64)", "[32]"))
    own, stopped = timed(partial(verified, policy, rules, "boxes"), verdict)
    assert not stopped
    cells = [f"{own * 1e3:.0f} ms"]
    baselines = (partial(verified, policy, two, "z3"), BEAMS / 2), (partial(incremental, policy, rules), 1)
    for run, factor in baselines:
        seconds, over = timed(run, verdict)
        cells += f"{over}{factor * seconds:.2f} s", f"{over}{factor * seconds / own:,.0f}×"
    return cells


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def whole_process(policy: Policy, rules: Path) -> str:
    policy.save(saved := rules.with_name("tree.pkl"))
    commands = {
        "verify": ["-m", "dpic", "verify", str(saved), str(rules)],
        "import": ["-c", "import sklearn.tree"],
    }
    runs = {
        name: partial(subprocess.run, [sys.executable, *arguments], stdout=subprocess.DEVNULL)
        for name, arguments in commands.items()
    }
    assert runs["verify"]().returncode == 1
    own, other = best_seconds(runs, 5, children_seconds).values()
    return (
        f"The whole `dpic verify` process on the first row takes {own:.2f} s, which is {own / other:.2f} "
        f"of the {other:.2f} s that `import sklearn.tree` takes."
    )


def measure() -> str:
    with tempfile.TemporaryDirectory() as folder:
        plain, linear = Path(folder, "plain.toml"), Path(folder, "linear.toml")
        plain.write_text(RULES.format("radar[i] < 2"))
        linear.write_text(RULES.format("radar[i] - 0.5 * speed < 2"))
        rows, trees = [], [fitted(1023), fitted(16_000)]
        for policy in trees:
            cases = {
                "violated": (policy, plain, "violated"),
                "linear, violated": (policy, linear, "violated"),
                "hold by a shield": (dpic.shield(policy, plain).policy, plain, "proved"),
                "hold by splits": (beams_first(policy), plain, "proved"),
            }
            rows += [
                [f"{case[0].n_leaves - 1:,}", name, *side_by_side(*case)] for name, case in cases.items()
            ]
        header = ["Splits", "Rules", "dpic", "Whole tree", "Ratio", "Incremental", "Ratio"]
        return f"{table(header, rows)}\n\n{whole_process(trees[0], plain)}"

"""Learning under a risk.

Each command runs with and without `--rules`, whose file has one risk: `fails` as in the table, and
`at_most = 0.01`. The verdict is that of `dpic distill` itself. The other figures are from 2,000 further
episodes a tree, whose seeds neither learning nor that verdict used. The bound is Clopper and Pearson's, at
95%. A cell of several runs is their median and range, over the seeds from 0. Where the best trees
seldom fail anyway, as on LunarLander, a risk gains only its verdict, and the steps that it takes can cost
return.
"""

import statistics
import time
import tomllib
from dataclasses import dataclass
from typing import Any

import dpic
from benchmarks.harness import remembered, table, zoo
from dpic.spec.rules import read_rules

LIMIT, EPISODES, FIRST_SEED = 0.01, 2000, 10_000_000

PARKING = """
[system]
outputs.push = [-1, 1]
start = { place = [-1, -0.5], speed = 0 }
disturbance.gust = [-0.1, 0.1]
step = { place = "place + 0.2 * speed", speed = "speed + 0.4 * push + gust" }
reward = "-abs(place - 0.5)"
"""


@dataclass(frozen=True)
class Case:
    env: str
    teacher: str | None
    fails: str
    runs: int
    options: dict[str, Any]

    @property
    def command(self) -> str:
        options = [f"--{name.replace('_', '-')} {value}" for name, value in self.options.items()]
        teacher = [f"$DPIC_ZOO/{self.teacher}"] if self.teacher else []
        return " ".join(["dpic distill", *teacher, "--env", self.env, *options])


CASES = (
    Case(
        "LunarLander-v3",
        "ppo/LunarLander-v2_1/LunarLander-v2.zip",
        "terminated and reward == -100",
        1,
        {"max_leaves": 4, "splits": "linear", "steps": 4_000_000},
    ),
    Case(
        "MountainCar-v0",
        "dqn/MountainCar-v0_1/MountainCar-v0.zip",
        "position <= -1.15",
        5,
        {"max_leaves": 4, "steps": 6_000_000},
    ),
    Case(
        "parking.toml",
        None,
        "place > 0.55",
        5,
        {"max_leaves": 2, "max_episode_steps": 30, "steps": 20_000_000},
    ),
)


def measure() -> str:
    header = ("Task", "Fails if", "Risk", "Runs", "Held", "Failures in 2,000", "Bound, %", "Return", "CPU s")
    rows = [_row(case, is_constrained) for case in CASES for is_constrained in (False, True)]
    commands = "\n".join(f"- `{case.command}`" for case in CASES)
    plant = "In `parking.toml`, a cart in gusts is rewarded for standing 0.05 from a wall."
    return "\n\n".join([table(header, filter(None, rows)), commands, plant])


def result_of(case: Case, is_constrained: bool, seed: int) -> dict[str, Any] | None:
    def run() -> dict[str, Any]:
        env = read_rules(tomllib.loads(PARKING), needs_goal=False) if case.env == "parking.toml" else case.env
        rules = {"risk": [{"fails": case.fails, "at_most": LIMIT}]} if is_constrained else None
        teacher, start = case.teacher and zoo(case.teacher), time.process_time()
        tree = dpic.distill(teacher, env, rules=rules, seed=seed, workers=1, **case.options)
        seconds, steps = time.process_time() - start, case.options.get("max_episode_steps")
        seen = dpic.eval(
            tree,
            env,
            fails=case.fails,
            episodes=EPISODES,
            seed=FIRST_SEED,
            max_episode_steps=steps,
            workers=1,
        )
        return {
            "held": tree.provenance.get("risks_held"),
            "failures": seen.failures,
            "bound": 100 * (seen.failure_bound or 1),
            "return": seen.mean_return,
            "cpu": seconds,
        }

    key = ("constraints", case.env, *case.options.values(), is_constrained, seed)
    return remembered(" ".join(map(str, key)), run)


def _row(case: Case, is_constrained: bool) -> tuple[object, ...]:
    results = [result for seed in range(case.runs) if (result := result_of(case, is_constrained, seed))]

    def cell(key: str, form: str) -> str:
        values = [result[key] for result in results]
        spread = f" ({min(values):{form}} to {max(values):{form}})" if len(values) > 1 else ""
        return f"{statistics.median(values):{form}}{spread}"

    if not results:
        return ()
    return (
        case.env,
        f"`{case.fails}`",
        "yes" if is_constrained else "no",
        len(results),
        sum(result["held"] for result in results) if is_constrained else "",
        cell("failures", ",.0f"),
        cell("bound", ".2f"),
        cell("return", ".2f"),
        f"{statistics.median(result['cpu'] for result in results):.0f}",
    )

"""Small trees.

The default method on the teachers of DLR-RM/rl-trained-agents. Each tree is scored on 1,000 episodes (200 for
the landers) whose seeds no training uses. A cell is the median over runs with the seeds from 0, then their
range and their number. VIPER has the same budget of environment steps: 400,000 go to new states, over up to
40 rounds, and the rest to choosing among its trees, with at most 300 episodes for each. CPU seconds are for
one worker; two take little more than half of that by the clock, and give the same tree.
"""

import statistics
import time
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import dpic
from benchmarks.harness import remembered, table, zoo
from dpic.learn.runs import Learner
from dpic.learn.search.settings import Plan, Settings
from dpic.learn.search.stages import default_stages
from dpic.learn.teaching import Expert
from dpic.learn.template import template_policy
from dpic.rollout.evaluator import GymnasiumEvaluator
from dpic.rollout.seeds import evaluation_seeds
from dpic.rollout.task import open_task
from dpic.rollout.workers import Workers

MILLION = 1_000_000


@dataclass(frozen=True)
class Case:
    env: str
    algorithm: str
    leaves: int
    splits: str
    steps: int
    method: str | None = None

    @property
    def is_lander(self) -> bool:
        return self.env.startswith("LunarLander")

    @property
    def budget(self) -> str:
        return f"{self.steps / MILLION:g}M"

    @property
    def seeds(self) -> range:
        return range(3 if self.is_lander else 5)

    def plan(self, seed: int, **settings: Any) -> Plan:
        linear_leaves = self.env in ("Pendulum-v1", "LunarLanderContinuous-v3")
        return Plan(
            self.leaves, self.steps, self.splits, linear_leaves, seed, self.method, None, Settings(**settings)
        )


CAR = Case("MountainCar-v0", "dqn", 4, "axis", 10 * MILLION)
LANDER = Case("LunarLander-v3", "ppo", 16, "axis", 24 * MILLION)
SHORT_LANDER = replace(LANDER, steps=3 * MILLION)

CASES = (
    Case("CartPole-v1", "dqn", 2, "linear", 6 * MILLION),
    Case("CartPole-v1", "dqn", 3, "axis", 6 * MILLION),
    CAR,
    replace(CAR, leaves=8, steps=4 * MILLION),
    Case("Acrobot-v1", "ppo", 8, "linear", MILLION),
    Case("Acrobot-v1", "ppo", 8, "axis", MILLION),
    Case("Acrobot-v1", "ppo", 8, "axis", 30 * MILLION),
    Case("Pendulum-v1", "sac", 8, "axis", MILLION),
    Case("LunarLanderContinuous-v3", "ppo", 4, "axis", MILLION),
    Case("LunarLander-v3", "ppo", 4, "linear", 2 * MILLION),
    LANDER,
)
VERSUS_VIPER = (
    *(replace(SHORT_LANDER, leaves=leaves) for leaves in (16, 64)),
    *(replace(SHORT_LANDER, leaves=leaves, method="viper") for leaves in (16, 64, 256)),
)


def measure() -> str:
    header = ("Task", "Teacher", "Leaves", "Splits", "Budget", "dpic", "VIPER", "CPU s a run")
    parts = (
        table(header, map(_row, CASES)),
        f"Against VIPER on {SHORT_LANDER.env}, with axis splits and {SHORT_LANDER.budget} steps for each:",
        table(
            ("Method", "Leaves", "Return"),
            (("VIPER" if case.method else "dpic", case.leaves, _cell(case)) for case in VERSUS_VIPER),
        ),
    )
    return "\n\n".join(parts)


def teacher_of(case: Case) -> Path:
    saved_as = case.env.replace("-v3", "-v2")
    return zoo(f"{case.algorithm}/{saved_as}_1/{saved_as}.zip")


def learner_of(case: Case, workers: Workers) -> Learner:
    task = open_task(case.env)
    teacher = Expert.for_task(teacher_of(case), task)
    return Learner(teacher, GymnasiumEvaluator(task, template_policy(task), workers), workers)


def result_of(case: Case, seed: int, stages: Any = None, **settings: Any) -> dict[str, Any] | None:
    """A run's return on unseen seeds, its size and its cost. `stages` changes the list of stages."""

    def run() -> dict[str, Any]:
        start = time.process_time()
        learner = learner_of(case, Workers())
        if stages:
            learner = replace(learner, stages=lambda *arguments: stages(default_stages(*arguments)))
        outcome = learner.run(case.plan(seed, **settings))
        seconds = time.process_time() - start
        [played] = learner.evaluator.play([(outcome.tree, evaluation_seeds(200 if case.is_lander else 1000))])
        return {
            "return": played.returns.mean(),
            "leaves": outcome.tree.tree.n_leaves,
            "steps": outcome.steps,
            "cpu": seconds,
        }

    changes = [f"{zlib.crc32(repr(settings).encode()):x}"] if settings else []
    changes += [stages.__name__] if stages else []
    return remembered(" ".join(map(str, ("distilling", *vars(case).values(), seed, *changes))), run)


def distilled(case: Case, seed: int) -> dict[str, Any] | None:
    """As `result_of`, but by `dpic.distill` itself, which learns on a built-in model where there is one."""

    def run() -> dict[str, Any]:
        options = {"max_leaves": case.leaves, "splits": case.splits, "method": case.method}
        start = time.process_time()
        tree = dpic.distill(teacher_of(case), case.env, steps=case.steps, seed=seed, workers=1, **options)
        seconds = time.process_time() - start
        played = dpic.eval(tree, case.env, episodes=200 if case.is_lander else 1000, workers=1)
        return {"return": played.mean_return, "cpu": seconds}

    return remembered(" ".join(map(str, ("distilled", *vars(case).values(), seed))), run)


def _results(case: Case) -> list[dict[str, Any]]:
    return [result for seed in case.seeds if (result := distilled(case, seed))]


def _cell(case: Case) -> str:
    returns = [result["return"] for result in _results(case)]
    if not returns:
        return "not run"
    if len(returns) == 1:
        return f"{returns[0]:.1f} (n = 1)"
    return f"{statistics.median(returns):.1f} ({min(returns):.1f} to {max(returns):.1f}, n = {len(returns)})"


def _row(case: Case) -> tuple[object, ...]:
    results = _results(case)
    suits_viper = case.splits == "axis" and not case.is_lander and case.env != "Pendulum-v1"
    return (
        case.env,
        case.algorithm.upper(),
        case.leaves,
        case.splits,
        case.budget,
        _cell(case),
        _cell(replace(case, method="viper")) if suits_viper else "",
        f"{statistics.median(result['cpu'] for result in results):.0f}" if results else "",
    )

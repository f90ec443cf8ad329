"""Small trees against the targets.

The default method on the teachers of DLR-RM/rl-trained-agents. Each tree is scored on 1,000 episodes (200 for
the landers) whose seeds no training uses. A cell is the median over the runs that were made, with their range
and their number; the seeds count from 0. VIPER may spend the same budget of environment steps, on
up to 40 rounds of 10,000 new states and 300 episodes to choose by. CPU seconds are for one worker,
 and the trees do not depend on the number of workers.
"""

import statistics
import time
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from benchmarks.harness import remembered, table, zoo
from dpic.learn.online import runs
from dpic.learn.online.arena import Pitch
from dpic.learn.online.lessons import Shape
from dpic.learn.online.method import Stages
from dpic.learn.teaching import Tutor
from dpic.policy.progress import quiet
from dpic.rollout.seeds import evaluation_seeds
from dpic.rollout.task import open_task
from dpic.rollout.workers import Workers
from dpic.workflows.distill_online import blank_policy, dressed

MILLION = 1_000_000


@dataclass(frozen=True)
class Case:
    env: str
    algorithm: str
    leaves: int
    splits: str
    steps: int
    method: str | None = None
    stages: str = "all stages"

    @property
    def is_lander(self) -> bool:
        return self.env.startswith("LunarLander")

    @property
    def seeds(self) -> range:
        return range(3 if self.is_lander else 5)


CAR = Case("MountainCar-v0", "dqn", 4, "axis", 4 * MILLION)
LANDER = Case("LunarLander-v3", "ppo", 16, "axis", 12 * MILLION)

TARGETS = {
    Case("CartPole-v1", "dqn", 2, "linear", 6 * MILLION): 500,
    Case("CartPole-v1", "dqn", 3, "axis", 6 * MILLION): 500,
    CAR: -100.5,
    replace(CAR, leaves=8): -99,
    Case("Acrobot-v1", "ppo", 8, "linear", MILLION): -76,
    Case("Acrobot-v1", "dqn", 8, "axis", 4 * MILLION): -76,
    Case("Pendulum-v1", "sac", 8, "axis", MILLION): -170,
    Case("LunarLanderContinuous-v3", "ppo", 4, "axis", MILLION): 270,
    Case("LunarLander-v3", "ppo", 4, "linear", 2 * MILLION): 260,
    LANDER: 235,
}
VIPER_LEAVES = (16, 64, 256)

STAGES = {
    "one fit to the teacher's states": Stages(rounds=False, pruning=False, reshaping=False, tuning=False),
    "and rounds on the tree's own states": Stages(pruning=False, reshaping=False, tuning=False),
    "all but pruning": Stages(pruning=False),
    "all but editing the structure": Stages(reshaping=False),
    "all but tuning the numbers": Stages(tuning=False),
    "all stages": Stages(),
}
ABLATED = (replace(CAR, steps=2 * MILLION), replace(LANDER, steps=4 * MILLION))


def measure() -> str:
    versus_viper = [LANDER, *(replace(LANDER, leaves=leaves, method="viper") for leaves in VIPER_LEAVES)]
    vipers = {case: replace(case, method="viper") for case in TARGETS if _suits_viper(case)}
    ablation = [replace(case, stages=name) for case in ABLATED for name in STAGES]
    # Seed by seed, the targets some seeds ahead of the rest, so that a table cut short is still broad.
    for turn in range(7):
        for cases, seed in ((TARGETS, turn), ([*vipers.values(), *versus_viper, *ablation], turn - 2)):
            for case in cases:
                if seed in case.seeds:
                    _result(case, seed)
    return "\n\n".join(
        (
            table(
                ("Task", "Teacher", "Leaves", "Splits", "Budget", "Target", "dpic", "VIPER", "CPU s a run"),
                (_target_row(case, target, vipers.get(case)) for case, target in TARGETS.items()),
            ),
            "VIPER with more leaves, on LunarLander-v3:",
            table(
                ("Method", "Leaves", "Return"),
                ((c.method or "dpic", c.leaves, _cell(c)) for c in versus_viper),
            ),
            "What each stage adds:",
            table(
                (
                    "Stages",
                    *(
                        f"{case.env}, {case.leaves} leaves, {case.steps / MILLION:g}M steps"
                        for case in ABLATED
                    ),
                ),
                ((name, *(_cell(replace(case, stages=name)) for case in ABLATED)) for name in STAGES),
            ),
        )
    )


def school_of(case: Case, workers: Workers) -> runs.School:
    saved_as = case.env.replace("-v3", "-v2")
    task = open_task(case.env)
    tutor = Tutor.hired(zoo(f"{case.algorithm}/{saved_as}_1/{saved_as}.zip"), task)
    return runs.School(tutor, Pitch(task, partial(dressed, blank_policy(task))), workers)


def learnt(case: Case, school: runs.School, seed: int) -> runs.Outcome:
    shape = Shape(case.leaves, case.splits, linear_leaves=not school.tutor.heads)
    outcome = runs.run(
        school, runs.Plan(shape, case.steps, seed, case.method, stages=STAGES[case.stages]), quiet
    )
    if outcome.interrupted:
        raise KeyboardInterrupt
    return outcome


def _suits_viper(case: Case) -> bool:
    return case.splits == "axis" and not case.env.startswith(("Pendulum", "LunarLanderContinuous"))


def _result(case: Case, seed: int) -> dict[str, Any] | None:
    def run() -> dict[str, Any]:
        start = time.process_time()
        school = school_of(case, Workers())
        outcome = learnt(case, school, seed)
        seconds = time.process_time() - start
        returns = school.pitch.play(outcome.body, evaluation_seeds(200 if case.is_lander else 1000)).returns
        return {
            "return": returns.mean(),
            "leaves": outcome.body.tree.n_leaves,
            "steps": outcome.steps,
            "cpu": seconds,
        }

    return remembered(" ".join(map(str, ("distilling", *vars(case).values(), seed))), run)


def _results(case: Case) -> list[dict[str, Any]]:
    return [result for seed in case.seeds if (result := _result(case, seed))]


def _cell(case: Case) -> str:
    returns = [result["return"] for result in _results(case)]
    if not returns:
        return "not run"
    return f"{statistics.median(returns):.1f} ({min(returns):.1f} to {max(returns):.1f}, n = {len(returns)})"


def _target_row(case: Case, target: float, viper: Case | None) -> tuple[object, ...]:
    results = _results(case)
    missed = results and statistics.median(result["return"] for result in results) < target
    return (
        case.env,
        case.algorithm.upper(),
        case.leaves,
        case.splits,
        f"{case.steps / MILLION:g}M",
        target,
        _cell(case) + (" **missed**" if missed else ""),
        _cell(viper) if viper else "",
        f"{statistics.median(result['cpu'] for result in results):.0f}" if results else "",
    )

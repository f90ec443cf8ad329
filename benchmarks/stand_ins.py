"""The paper's table 3, on stand-ins

The paper's fighting game and driving simulator are proprietary, so these are [dpic's own
tasks](reference/tasks.md) with their bundled PPO teachers, and the returns cannot be compared with the
paper's. Its five methods each fit 64 leaves to the same 200,000 of the teacher's states; Dpic^R chooses α on
100 episodes. dpic's default also plays the task, for its usual budget of steps at 64 leaves and for 1,000,000
at 4. Each row is one tree, scored on 1,000 episodes that no training used. ± is the 95% interval over those
episodes, and "margin" is the share kept of the teacher's lead over random play.
"""

from dataclasses import replace
from functools import cache, partial
from itertools import islice
from typing import Any

import gymnasium
import numpy as np

import dpic
from benchmarks.harness import RUNS, remembered, table
from dpic.learn.paper import paper_tree
from dpic.learn.teaching import Expert
from dpic.learn.template import template_policy
from dpic.policy.policy import Policy
from dpic.rollout.actor import actor
from dpic.rollout.episodes import Act, play, visit
from dpic.rollout.seeds import evaluation_seeds, training_seeds
from dpic.rollout.statistics import interval
from dpic.rollout.task import Task, open_task

TASKS = {"autopilot": "dpic/Autopilot-v0", "fighting": "dpic/Fighting-v0"}
ROWS = {
    "random": "Random",
    "fq": "FQ",
    "bc": "BC",
    "viper-m": "Viper_M",
    "dpic": "Dpic",
    "dpic-r": "Dpic^R",
    "default": "dpic's default",
    "small": "dpic's default, 4 leaves",
    "teacher": "Teacher",
}
LEAVES, STATES, CHOOSING_EPISODES, EPISODES = 64, 200_000, 100, 1000
SMALL_LEAVES, SMALL_STEPS = 4, 1_000_000


class Successes(gymnasium.Wrapper):
    """Counts the episodes that end in arrival or a win."""

    count = 0

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.count += result[4].get("is_success", False)
        return result


@cache
def expert_of(name: str) -> Expert:
    return Expert.for_task(f"bundled:{name}", open_task(TASKS[name]))


@cache
def demonstrations(name: str) -> tuple[np.ndarray, np.ndarray]:
    expert = expert_of(name)
    shown = visit(expert.task, expert.act, STATES, training_seeds(0))
    return shown.observations[:STATES], expert.scores(shown)[:STATES]


def tree(name: str, method: str) -> Policy:
    """A row's tree. It is kept on disk, since the explanations use it too."""
    path = RUNS / f"stand-ins {name} {method}.pkl"
    if not path.exists():
        RUNS.mkdir(exist_ok=True)
        learn(name, method).save(path)
    return dpic.load(path)


def learn(name: str, method: str) -> Policy:
    if method in ("default", "small"):
        leaves, steps = (LEAVES, None) if method == "default" else (SMALL_LEAVES, SMALL_STEPS)
        return dpic.distill(f"bundled:{name}", TASKS[name], max_leaves=leaves, steps=steps, workers=1)
    expert = expert_of(name)
    template = template_policy(expert.task)
    choosing = list(islice(training_seeds(1), CHOOSING_EPISODES))
    body, _ = paper_tree(
        method,
        LEAVES,
        sample=lambda _: demonstrations(name),
        score=lambda body: play(expert.task, actor(replace(template, body=body)), choosing).returns.mean(),
        heads=expert.heads,
    )
    return replace(template, body=body)


def player(name: str, method: str, task: Task) -> Act:
    if method == "random":
        task.action_space.seed(0)
        return lambda _: task.action_space.sample()
    return Expert.for_task(f"bundled:{name}", task).act if method == "teacher" else actor(tree(name, method))


def score(name: str, method: str) -> dict[str, float]:
    env = Successes(gymnasium.make(TASKS[name], disable_env_checker=True))
    task = open_task(env)
    returns = play(task, player(name, method, task), evaluation_seeds(EPISODES)).returns
    low, high = interval(returns) or (0, 0)
    return {"mean": returns.mean(), "error": (high - low) / 2, "success": env.count / EPISODES}


def cells(scores: dict[str, Any], method: str) -> list[str]:
    if not (scores[method] and scores["random"] and scores["teacher"]):
        return ["not run", "", ""]
    own, floor = scores[method], scores["random"]["mean"]
    margin = (own["mean"] - floor) / (scores["teacher"]["mean"] - floor)
    return [f"{own['mean']:.2f} ± {own['error']:.2f}", f"{margin:.1%}", f"{own['success']:.1%}"]


def measure() -> str:
    driving, fighting = (
        {method: remembered(f"stand-ins {name} {method}", partial(score, name, method)) for method in ROWS}
        for name in TASKS
    )
    rows = [[title, *cells(driving, method), *cells(fighting, method)] for method, title in ROWS.items()]
    return table(["", "Autopilot", "margin", "arrives", "Fighting", "margin", "wins"], rows)

"""The paper's table 2

Each offline method of the paper, with a budget of n splits, taught by rl-trained-agents' DQN checkpoints. A
run collects 10,000 of the teacher's states, chooses α on 30 episodes, and scores the tree on 100 others. A
cell is the mean of ten runs ± its 95% interval, with the paper's figure in brackets; bold marks the best mean
here. CartPole is cut at 200 steps, as in the paper. [The paper, reproduced](reference/paper.md) reads the
table.
"""

from functools import cache, partial
from itertools import islice

import numpy as np

from benchmarks.harness import remembered, table, zoo
from dpic.base.signature import Inputs
from dpic.learn.fit.goals import Body
from dpic.learn.paper import paper_tree
from dpic.learn.teaching import Expert
from dpic.policy.policy import Policy
from dpic.rollout.actor import actor
from dpic.rollout.episodes import play, visit
from dpic.rollout.seeds import evaluation_seeds, training_seeds
from dpic.rollout.statistics import interval
from dpic.rollout.task import open_task

METHODS = ("bc", "fq", "viper-m", "dpic", "dpic-m", "dpic-r", "dpic-rm")
RUNS, STATES, CHOOSING_EPISODES, EPISODES = 10, 10_000, 30, 100

# By task and number of splits, in the order of METHODS.
PUBLISHED = {
    "CartPole-v1": {
        1: (70.4, 9.5, 28.9, 14.8, 32.1, 56.7, 38.7),
        3: (175.7, 9.3, 171.7, 17.8, 166.8, 175.7, 189.7),
        7: (167.8, 12.1, 181.2, 112.5, 154.3, 194.0, 186.1),
        15: (176.9, 12.5, 179.2, 168.3, 159.7, 192.0, 187.4),
        31: (190.0, 26.4, 168.6, 199.2, 181.9, 194.7, 185.3),
        63: (190.8, 25.9, 167.5, 171.1, 181.2, 186.9, 190.5),
    },
    "MountainCar-v0": {
        1: (-117.4, -200.0, -121.3, -117.4, -139.9, -116.5, -120.0),
        3: (-118.3, -200.0, -118.3, -118.7, -117.0, -118.4, -110.0),
        7: (-107.7, -200.0, -110.0, -105.8, -114.0, -105.3, -105.3),
        15: (-111.1, -200.0, -104.3, -106.9, -116.2, -105.3, -105.3),
        31: (-105.5, -200.0, -105.5, -106.0, -102.5, -100.0, -99.3),
        63: (-95.0, -200.0, -105.3, -94.2, -105.5, -96.6, -97.5),
    },
    "Acrobot-v1": {
        1: (-84.3, -500.0, -97.0, -86.9, -94.0, -79.4, -79.0),
        3: (-85.7, -500.0, -92.6, -83.5, -95.8, -82.5, -98.8),
        7: (-82.4, -500.0, -88.5, -94.8, -130.8, -86.9, -82.0),
        15: (-86.7, -500.0, -99.2, -83.0, -140.4, -89.3, -81.7),
        31: (-93.6, -500.0, -98.5, -90.0, -105.0, -82.5, -86.2),
        63: (-85.1, -500.0, -89.2, -86.6, -78.6, -82.2, -81.5),
    },
}


def one_run(env: str, run: int) -> dict[str, list[float]]:
    """The teacher's return, and for each method its return at each size."""
    task = open_task(env, max_episode_steps=200 if env == "CartPole-v1" else None)
    expert = Expert.for_task(zoo(f"dqn/{env}_1/{env}.zip"), task)
    seeds = training_seeds(run)
    choosing, unseen = tuple(islice(seeds, CHOOSING_EPISODES)), evaluation_seeds(EPISODES, run * EPISODES)
    shown = visit(task, expert.act, STATES, seeds)
    data = shown.observations, expert.scores(shown)

    def policy_of(body: Body) -> Policy:
        return Policy(inputs=Inputs(task.input_names), body=body, heads=task.heads)

    @cache  # methods and values of α often give the same tree
    def mean_return(policy: Policy, episodes: tuple[int, ...] | range) -> float:
        return float(play(task, actor(policy), episodes).returns.mean())

    def result(method: str, splits: int) -> float:
        body, _ = paper_tree(
            method,
            splits + 1,
            sample=lambda _: data,
            score=lambda tree: mean_return(policy_of(tree), choosing),
            heads=expert.heads,
            seed=run,
        )
        return mean_return(policy_of(body), unseen)

    returns = {method: [result(method, splits) for splits in PUBLISHED[env]] for method in METHODS}
    return {"teacher": [float(expert.play(unseen).returns.mean())], **returns}


def with_interval(values: np.ndarray) -> str:
    ends = interval(values)
    return f"{values.mean():.1f}" + (f" ± {(ends[1] - ends[0]) / 2:.1f}" if ends else "")


def task_table(env: str, runs: list[dict[str, list[float]]]) -> str:
    rows = []
    for size, (splits, published) in enumerate(PUBLISHED[env].items()):
        returns = [np.array([run[method][size] for run in runs]) for method in METHODS]
        best = max(values.mean() for values in returns)
        cells = [f"**{with_interval(v)}**" if v.mean() == best else with_interval(v) for v in returns]
        rows.append([splits, *(f"{cell} ({figure})" for cell, figure in zip(cells, published, strict=True))])
    teacher = with_interval(np.array([run["teacher"][0] for run in runs]))
    return f"{env}, {len(runs)} runs; the teacher scores {teacher}.\n\n{table(['n', *METHODS], rows)}"


def against_cloning(runs: dict[str, list[dict[str, list[float]]]]) -> str:
    """In how many settings the 95% interval of a method's difference from `bc`, run by run, excludes zero."""
    rows = []
    for method in METHODS[1:]:
        gaps = [np.array([np.subtract(run[method], run["bc"]) for run in task]).T for task in runs.values()]
        ends = np.array([interval(setting) or (0, 0) for task in gaps for setting in task])
        better, worse = (ends[:, 0] > 0).sum(), (ends[:, 1] < 0).sum()
        rows.append([method, better, len(ends) - better - worse, worse])
    return table(
        ["Settings in which it is, beside `bc` on the same data", "better", "not told apart", "worse"], rows
    )


def measure() -> str:
    runs = {}
    for env in PUBLISHED:
        made = [remembered(f"paper {env} {run}", partial(one_run, env, run)) for run in range(RUNS)]
        if finished := [run for run in made if run]:
            runs[env] = finished
    tables = [task_table(env, finished) for env, finished in runs.items()]
    return "\n\n".join([*tables, against_cloning(runs)]) if runs else "No run has finished."

"""The paper's figure 1: Pong

Trees of 80 leaves on [`dpic/Pong-v0`](reference/tasks.md#pong), taught by `bundled:pong`. A rollout is one
game. VIPER takes each game after the first from its latest tree; offline VIPER and Dpic take them all from
the teacher. All three resample states as VIPER does. Each tree plays four games on evaluation seeds, and MMD
compares the states of those games with the teacher's, as `dpic eval` does. Lines and cells are means over the
runs. dpic's default has 32 leaves and its usual budget; it and the teacher play 30 games.
"""

from dataclasses import replace
from functools import cache, partial
from itertools import islice

import numpy as np

import dpic
from benchmarks.harness import ROOT, remembered, table
from dpic.learn.paper import paper_tree
from dpic.learn.teaching import Expert
from dpic.learn.template import template_policy
from dpic.rollout.actor import actor
from dpic.rollout.episodes import Act, Episodes, play
from dpic.rollout.seeds import evaluation_seeds, training_seeds
from dpic.rollout.statistics import mmd
from dpic.rollout.task import open_task

ENV, TEACHER = "dpic/Pong-v0", "bundled:pong"
METHODS = {"VIPER": "viper-m", "offline VIPER": "viper-m", "Dpic": "dpic-m"}  # how each fits one round
ROLLOUTS = (1, 2, 4, 8, 16, 32)
RUNS, LEAVES, GAMES = 3, 80, 4
DEFAULT_LEAVES, FINAL_GAMES = 32, 30

Curve = list[tuple[float, float]]  # the return and the MMD after each of ROLLOUTS


@cache
def expert() -> Expert:
    return Expert.for_task(TEACHER, open_task(ENV))


@cache
def teachers_game(seed: int) -> Episodes:
    return expert().play([seed], record=True)


def curve(name: str, run: int) -> Curve:
    task, unseen = expert().task, evaluation_seeds(GAMES, run * GAMES)
    shown = Episodes.joined([teachers_game(seed) for seed in unseen])
    games: list[Episodes] = []
    points: Curve = []
    act = None
    for seed in islice(training_seeds(run), ROLLOUTS[-1]):
        games.append(play(task, act, [seed], record=True) if act and name == "VIPER" else teachers_game(seed))
        if name == "VIPER" or len(games) in ROLLOUTS:
            act = fitted(METHODS[name], Episodes.joined(games), run)
        if act and len(games) in ROLLOUTS:
            played = play(task, act, unseen, record=True)
            points.append((played.returns.mean(), mmd(played.observations, shown.observations)))
    return points


def fitted(method: str, games: Episodes, seed: int) -> Act:
    data = games.observations, expert().scores(games)
    body, _ = paper_tree(
        method, LEAVES, sample=lambda _: data, score=lambda _: 0.0, heads=expert().heads, seed=seed
    )
    return actor(replace(template_policy(expert().task), body=body))


def default_row() -> list[object]:
    tree = dpic.distill(TEACHER, ENV, max_leaves=DEFAULT_LEAVES, workers=1)
    result = dpic.eval(tree, ENV, episodes=FINAL_GAMES, teacher=TEACHER)
    return [
        tree.trees[0].n_leaves,
        f"{tree.provenance['steps']:,}",
        f"{result.mean_return:.1f}",
        f"{result.min_return:.0f}",
        f"{result.mmd:.3f}",
        f"{result.teacher_return:.1f}",
    ]


def plot(curves: dict[str, np.ndarray]) -> None:
    """Each array is by run, rollouts, and return or MMD. A band spans the runs."""
    from matplotlib.figure import Figure

    figure = Figure((9, 3.2), layout="constrained")
    for column, axes in enumerate(figure.subplots(1, 2)):
        for name, runs in curves.items():
            values = runs[:, :, column]
            axes.plot(ROLLOUTS, values.mean(axis=0), "o-", label=name)
            axes.fill_between(ROLLOUTS, values.min(axis=0), values.max(axis=0), alpha=0.15)
        axes.set(xscale="log", xlabel="rollouts", ylabel=("return", "MMD from the teacher")[column])
        axes.set_xticks(ROLLOUTS, map(str, ROLLOUTS))
        axes.minorticks_off()
    axes.legend(frameon=False)
    figure.savefig(ROOT / "docs/images/pong.png", dpi=100)


def measure() -> str:
    made = [
        {name: remembered(f"pong {name} {run}", partial(curve, name, run)) for name in METHODS}
        for run in range(RUNS)
    ]
    parts = []
    if finished := [run for run in made if all(run.values())]:
        curves = {name: np.array([run[name] for run in finished]) for name in METHODS}
        plot(curves)
        rows = [
            [name, *(f"{mean:.1f} ({distance:.2f})" for mean, distance in runs.mean(axis=0))]
            for name, runs in curves.items()
        ]
        header = [f"Return (MMD) by rollouts; runs: {len(finished)}", *map(str, ROLLOUTS)]
        parts += "![Return and MMD against rollouts](images/pong.png)", table(header, rows)
    if row := remembered("pong default", default_row):
        header = ["", "leaves", "steps", "return", "worst game", "MMD", "teacher's return"]
        parts.append(table(header, [["dpic's default", *row]]))
    return "\n\n".join(parts) or "No run has finished."

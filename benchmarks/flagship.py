"""The shielded driver

`examples/autopilot` at full size: a tree of 64 leaves from 200,000 steps of
[`dpic/Autopilot-v0`](reference/tasks.md#autopilot). Each row drives the same 2,000 roads, which neither
learning nor the choice of the rules' numbers used, the trees as compiled C. Endings are in 1,000 drives, and
the bound on collisions is Clopper and Pearson's, one-sided at 95%.
"""

import dpic
from benchmarks.harness import ROOT, RUNS, remembered, table
from dpic.learn.teaching import Expert
from dpic.rollout.statistics import failure_bound
from dpic.rollout.task import open_task
from examples.autopilot import flagship


def rows() -> list[list[object]]:
    from benchmarks.flagship_picture import draw

    stages = flagship.run(RUNS / "flagship")
    draw(stages[0], stages[-1], ROOT / "docs/images/flagship.png")
    teacher = Expert.for_task("bundled:autopilot", open_task(flagship.ENV))
    first = row(
        "The teacher", "", flagship.try_out(flagship.ENV, teacher.act, flagship.EPISODES, flagship.FIRST_ROAD)
    )
    return [first, *(row(stage.title, verdict(stage.verification), stage.trial) for stage in stages)]


def verdict(verification: dpic.Verification) -> str:
    return "proved" if verification.passed else verification.results[0].verdict


def row(title: str, verdict: str, trial: flagship.Trial) -> list[object]:
    counts, total = trial.outcomes, trial.outcomes.total()
    bound = 1000 * failure_bound(counts["curb"] + counts["pedestrian"], total)
    endings = (f"{1000 * counts[outcome] / total:g}" for outcome in ("pedestrian", "curb", "arrived", "time"))
    return [
        title,
        verdict,
        f"{trial.collisions:g} (at most {bound:.0f})",
        *endings,
        f"{trial.mean_return:.2f}",
    ]


def measure() -> str:
    header = [
        "",
        "Rules",
        "Collisions",
        "with a pedestrian",
        "with a curb",
        "Arrives",
        "Out of time",
        "Return",
    ]
    return table(header, remembered("flagship", rows) or [])

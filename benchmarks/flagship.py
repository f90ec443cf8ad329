"""The shielded driver

`examples/autopilot` at full size: a tree of 64 leaves from 200,000 steps of
[`dpic/Autopilot-v0`](reference/tasks.md#autopilot), and the rule that it never steers left while a beam on
the left reads under 3.5 m. That distance was chosen on other roads: a greater one applies more often and
costs more return. Both rows drive the same 1,000 roads, which training never used; the shielded driver runs
as compiled C.
"""

from benchmarks.harness import ROOT, RUNS, remembered, table
from examples.autopilot import flagship


def rows() -> list[list[object]]:
    from benchmarks.flagship_picture import draw

    before, after = flagship.run(RUNS / "flagship")
    draw(before, after, ROOT / "docs/images/flagship.png")
    return [
        row(title, stage, before.trial.mean_return)
        for title, stage in (("Distilled", before), ("Shielded", after))
    ]


def row(title: str, stage: flagship.Stage, full_return: float) -> list[object]:
    trial, [result] = stage.trial, stage.verification.results
    return [
        title,
        result.verdict,
        f"{result.data.applies / result.data.states:.1%}",
        f"{result.data.breaks / result.data.states:.1%}",
        f"{trial.mean_return:.2f} ({trial.mean_return / full_return:.1%})",
        *(trial.outcomes[outcome] for outcome in ("arrived", "pedestrian", "curb", "time")),
    ]


def measure() -> str:
    header = ["", "verdict", "states where the rule applies", "where it is broken", "return"]
    endings = ["arrives", "hits a pedestrian", "hits a curb", "runs out of time"]
    return table([*header, *endings], remembered("flagship", rows) or [])

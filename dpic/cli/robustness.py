"""`dpic robustness`."""

import os
from collections.abc import Sequence
from statistics import median
from typing import TYPE_CHECKING

import click

from dpic.cli.data_option import data_option
from dpic.cli.output import json_option, print_json, print_rows, progress_shown
from dpic.cli.policy_argument import policy_argument
from dpic.cli.verify import timeout_option
from dpic.policy.policy import Policy

if TYPE_CHECKING:
    from dpic_verify.step.radius import Radius

UNKNOWN = 3


def numbers(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


@click.command()
@policy_argument("policy")
@click.option("--state", metavar="A,B,...", type=numbers, help="One state, a number for each input.")
@data_option("A log of states.")
@click.option(
    "--scale", metavar="A,B,...", type=numbers, show_default="1", help="The unit of each input's change."
)
@timeout_option("each state")
@json_option
def command(
    policy: os.PathLike[str],
    state: list[float] | None,
    data: os.PathLike[str] | None,
    scale: list[float] | None,
    timeout: float,
    as_json: bool,
) -> int:
    """Measure how far a state's inputs can move before the action changes."""
    from dpic.workflows.robustness import robustness
    from dpic.workflows.sources import load

    if (state is None) == (data is None):
        raise click.UsageError("give either --state or --data")
    loaded = load(policy)
    with progress_shown() as progress:
        found = robustness(loaded, state or data, scale=scale, timeout=timeout, progress=progress)
    if as_json:
        print_json(found)
    else:
        print_rows(_one(loaded, state, found.results[0]) if state else _many(found.results))
    return 0 if all(result.at_least >= 0.99 * result.radius for result in found.results) else UNKNOWN


def _one(policy: Policy, state: list[float], result: "Radius") -> list[tuple[str, str]]:
    from dpic_verify.step.phrases import Phrases

    phrases, start = Phrases(policy), policy.observations(state, 1).tolist()
    radius = f"{result.radius:.7g}" if result.exact else f"from {result.at_least:.7g} to {result.radius:.7g}"
    rows = [("action", phrases.action(start)), ("radius", radius)]
    if point := result.nearest_input:
        pairs = enumerate(zip(map(phrases.number, start), map(phrases.number, point), strict=True))
        moves = (f"{phrases.name(index)} from {old} to {new}" for index, (old, new) in pairs if old != new)
        rows += ("nearest change", ", ".join(moves)), ("action there", phrases.action(point))
    return rows


def _many(results: Sequence["Radius"]) -> list[tuple[str, str]]:
    radii = sorted(result.at_least for result in results)
    weakest = min(range(len(results)), key=lambda row: results[row].at_least)
    exact = sum(result.exact for result in results)
    return [
        ("states", f"{len(results):,}, of which {exact:,} measured exactly"),
        ("least radius", f"{radii[0]:.7g}, at state {weakest}"),
        ("5th percentile", f"{radii[len(radii) // 20]:.7g}"),
        ("median", f"{median(radii):.7g}"),
        ("greatest", f"{radii[-1]:.7g}"),
    ]

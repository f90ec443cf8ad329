"""`dpic replay`."""

import os
from typing import TYPE_CHECKING, Any

import click

from dpic.base.matching import listed
from dpic.cli.environment import environment_options, fails_option, step_count, worker_options
from dpic.cli.output import json_option, print_json, print_rows, progress_shown, say
from dpic.cli.policy_argument import policy_argument

if TYPE_CHECKING:
    from dpic.workflows.replay import Replay

_MOST_LEAVES = 6
_RULES = {"overrules": "{!r} overrules the tree", "applies": "{!r} applies", "broken": "{!r} is broken"}


@click.command()
@policy_argument("policy")
@environment_options(required=False)
@click.option("-o", "--output", metavar="FILE", help="The episode: a table (.csv) or an animation (.gif).")
@click.option("--seed", metavar="S", type=int, help="Play this episode; with --episodes, those from it on.")
@click.option("--counterexample", metavar="FILE", help="Play one from this output of dpic verify --json.")
@click.option("--rules", metavar="FILE", help="The file with the risk, the claim or the system.")
@click.option("--name", metavar="NAME", help="Which rule, claim or risk, if there are several.")
@fails_option
@click.option(
    "--episodes",
    metavar="N",
    type=step_count,
    show_default="1000",
    help="Compare the failures among so many with the rest.",
)
@click.option("--before", metavar="N", default=10, help="The steps before each failure that are compared.")
@worker_options("1")
@json_option
def command(policy: os.PathLike[str], as_json: bool, **options: Any) -> None:
    """Show one episode step by step, or what comes just before failures."""
    from dpic.workflows.replay import replay

    with progress_shown() as progress:
        result = replay(policy, **options, notify=say, progress=progress)
    if as_json:
        print_json(result)
    elif result.episodes is None:
        _print_episode(result)
    else:
        _print_failures(result, options["before"])
    if options["output"] and result.steps is None:
        say(f"no episode failed, so {options['output']} is not written")
    elif options["output"]:
        say(f"wrote {options['output']}" + ("" if result.seed is None else f", with the seed {result.seed}"))


def _print_episode(result: "Replay") -> None:
    rows: list[tuple[str, object]] = [("steps", result.steps)]
    if result.total_reward is not None:
        rows.append(("return", f"{result.total_reward:.5g}"))
    if result.failed_at is not None:
        rows.append(("failed", f"after step {result.failed_at}, counting from 0"))
    if result.overruled:
        rows.append(("the shield changed", f"{result.overruled:,} of the decisions"))
    if result.last_state:
        rows.append(("last state", listed([f"{name} = {x:.6g}" for name, x in result.last_state.items()])))
    print_rows(rows)


def _print_failures(result: "Replay", before: int) -> None:
    seeds = f", with the seeds {listed(list(map(str, result.failing_seeds)))}" if result.failures else ""
    click.echo(f"{result.failures:,} of {result.episodes:,} episodes failed{seeds}")
    leaves = [each for each in result.precursors if each.kind == "leaf"][:_MOST_LEAVES]
    rows = [
        (
            f"{each.before_failures:.0%}",
            "-" if each.otherwise is None else f"{each.otherwise:.0%}",
            f"leaf {each.leaf}: {each.name}" if each.kind == "leaf" else _RULES[each.kind].format(each.name),
        )
        for each in result.precursors
        if each.kind != "leaf" or each in leaves
    ]
    if rows:
        click.echo()
        print_rows([("failures", "others", f"in play in the last {before} steps"), *rows])

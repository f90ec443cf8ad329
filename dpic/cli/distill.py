"""`dpic distill`."""

import shlex
from collections.abc import Iterator, Mapping
from typing import Any

import click

from dpic.cli.environment import environment_options, mean_with_interval, step_count, worker_options
from dpic.cli.log_options import log_options
from dpic.cli.output import json_option, print_json, print_rows, progress_shown, say
from dpic.cli.policy_argument import comma_separated
from dpic.cli.teacher_options import teacher_options
from dpic.rollout.stopping import INTERRUPTED, TERMINATED, Terminated

_FELL_SHORT = 1


@click.command()
@click.argument("teacher", required=False)
@environment_options(required=False)
@click.option(
    "-o", "--output", metavar="FILE", default="tree.pkl", help="Where the tree goes: .pkl or .json."
)
@click.option(
    "--max-leaves", metavar="N", type=int, show_default="16; 64 for a target", help="The most leaves."
)
@click.option(
    "--splits",
    type=click.Choice(["auto", "axis", "linear"], case_sensitive=False),
    default="auto",
    help="Test one input, or a weighted sum; auto takes sums where they do better.",
)
@click.option(
    "--leaf-model",
    type=click.Choice(["constant", "linear"], case_sensitive=False),
    default="linear",
    help="What a leaf gives for a continuous action.",
)
@click.option(
    "--feature",
    "features",
    metavar="'NAME = EXPRESSION'",
    multiple=True,
    help="A value of the inputs that the tree may use. May be repeated.",
)
@click.option("--max-terms", metavar="N", type=int, help="The most inputs in one sum.")
@click.option(
    "--steps",
    metavar="N",
    type=step_count,
    show_default="6M",
    help="The budget in environment steps, for each size.",
)
@click.option("--time", metavar="T", help="The budget for the whole command, such as 90s or 10m.")
@click.option(
    "--resume", metavar="POLICY", help="Go on from this tree, and keep it unless a better is found."
)
@click.option(
    "--target-return", metavar="R", type=float, help="Find the smallest tree that reaches this return."
)
@click.option("--sweep", is_flag=True, help="Learn at 2, 4, 8... leaves, and show size against return.")
@click.option(
    "--rules", metavar="FILE", help="Learn under this file's shield and risks, until its claims are proved."
)
@click.option(
    "--method",
    metavar="M",
    type=str.lower,
    help="One of the paper's: bc, fq, viper, viper-m, dpic, dpic-m, dpic-r, dpic-rm.",
)
@click.option("--data", metavar="LOG", help="Observations for the teacher to label, in place of --env.")
@click.option("--seed", metavar="S", default=0, help="The same seed gives the same tree.")
@click.option("--input-names", metavar="A,B,...", callback=comma_separated, help="Name the inputs.")
@click.option("--action-names", metavar="A,B,...", callback=comma_separated, help="Name the actions.")
@log_options
@teacher_options
@worker_options("one a core")
@json_option
def command(teacher: str | None, as_json: bool, **options: Any) -> int:
    """Learn a small tree in an environment, with or without a teacher, or from a log.

    Ctrl-C, SIGTERM and a failing environment all leave the best tree so far. The exit status is 1 if a
    target, a claim or a risk is not met.
    """
    from dpic.workflows.distill import distill
    from dpic.workflows.distill_online import stop_message

    try:
        with progress_shown() as progress:
            policy = distill(teacher, **options, notify=say, progress=progress)
    except Terminated as stop:
        say(f"dpic: {stop_message('terminated', options['output'] if stop.policy else None)}")
        return TERMINATED
    record = policy.provenance
    features = [feature.name for feature in policy.features]
    if as_json:
        print_json(
            {
                "output": options["output"],
                "leaves": policy.n_leaves,
                "parameters": policy.n_parameters,
                "digest": policy.digest,
                "features": features,
                **record,
            }
        )
    else:
        named = [("features", ", ".join(features))] if features else []
        print_rows(
            [
                ("wrote", options["output"]),
                ("leaves", policy.n_leaves),
                ("parameters", policy.n_parameters),
                *named,
                *_rows(record),
            ]
        )
    if record.get("interrupted"):
        say(f"dpic: {stop_message('interrupted', options['output'])}")
        return INTERRUPTED
    if missed := record.get("target_reached") is False:
        say(f"no tree reached a return of {options['target_return']:g}; raise --max-leaves or --steps")
    if unproved := record.get("claims_proved") is False:
        say("the claims are not proved; dpic verify shows why")
    if unheld := record.get("risks_held") is False:
        say("not every risk held; dpic verify gives the failing seeds, and can test for longer")
    if "advice" in record:
        say(_shortfall(record, options["output"]))
    return _FELL_SHORT if missed or unproved or unheld else 0


def _shortfall(record: Mapping[str, Any], output: str) -> str:
    option, reason = record["advice"]["option"], record["advice"]["reason"]
    if option.startswith(("--steps", "--time")) and not ("sizes" in record or "target_reached" in record):
        option += f" --resume {shlex.quote(output)}"
    returns = f"{record['mean_return']:.4g} against {record['teacher_return']:.4g}"
    rules = ", though the teacher is not held to the rules" * ("rules_digest" in record["settings"])
    return f"the tree is far below its teacher, {returns}{rules}; try {option}: {reason}"


def _rows(record: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    def measured(figures: Mapping[str, Any], mean: str = "mean_return", interval: str = "interval") -> str:
        return f"{mean_with_interval(figures[mean], figures[interval])} in {record['episodes']} episodes"

    if "mean_return" in record:
        yield "mean return", measured(record)
        if "teacher_return" in record:
            yield "teacher's return", measured(record, "teacher_return", "teacher_interval")
        if "resumed_return" in record:
            yield "resumed from", measured(record, "resumed_return", "resumed_interval")
        yield "measured on", f"unseen seeds, after {record['steps']:,} steps"
    for size in record.get("sizes", ()):
        yield f"at {size['leaves']} leaves", measured(size)
    if record.get("claims_proved"):
        yield "claims", "proved, of the equations in the rule file"
    for risk in record.get("risks", ()):
        counts = f"{risk['failures']:,} of {risk['episodes']:,} unseen episodes failed"
        if (probability := risk["failure_probability"]) is not None:
            counts = f"exactly {100 * probability:.6g}% of episodes fail"
        yield risk["verdict"], f"{risk['name']}: {counts}, against a limit of {100 * risk['at_most']:.12g}%"
    for name, value in record.get("held_out", {}).items():
        yield f"held-out {name.replace('_', ' ')}", f"{value:.4g}" if isinstance(value, float) else str(value)

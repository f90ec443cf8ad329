"""`dpic eval`."""

import os
from typing import Any

import click

from dpic.base.matching import listed
from dpic.cli.environment import (
    difference_rows,
    environment_options,
    fails_option,
    failure_count,
    mean_with_interval,
    worker_options,
)
from dpic.cli.output import json_option, print_json, print_rows, progress_shown, say
from dpic.cli.policy_argument import policy_argument
from dpic.cli.teacher_options import teacher_options


@click.command()
@policy_argument("policy")
@environment_options()
@click.option("--episodes", metavar="N", default=100, help="How many episodes to play.")
@click.option("--seed", metavar="S", default=0, help="The first episode's seed.")
@fails_option
@click.option("--against", metavar="POLICY", help="Compare with this policy or teacher, on the same seeds.")
@click.option("--teacher", metavar="TEACHER", help="Also give its return, the agreement with it and the MMD.")
@teacher_options
@worker_options("1")
@json_option
def command(policy: os.PathLike[str], as_json: bool, **options: Any) -> None:
    """Measure the return and the failures of a policy, or of a teacher."""
    from dpic.workflows.eval import eval

    with progress_shown() as progress:
        result = eval(policy, **options, notify=say, progress=progress)
    if as_json:
        print_json(result)
        return
    rows = [
        ("mean return", mean_with_interval(result.mean_return, result.interval)),
        ("range", f"{result.min_return:.5g} to {result.max_return:.5g}"),
        ("episodes", f"{result.episodes} of {result.environment}, {result.mean_length:.5g} steps on average"),
    ]
    if result.failing_seeds is not None:
        rows.append(("failures", failure_count(result)))
        if result.why_sampled:
            rows.append(("not exact, since", result.why_sampled))
        rows.append(("an episode fails if", str(result.fails)))
        if result.failing_seeds:
            rows.append(("failing seeds", listed(list(map(str, result.failing_seeds)))))
    if other := result.against:
        rows.append(("the other's return", mean_with_interval(other.mean_return, other.interval)))
        if other.failures is not None:
            rows.append(("the other's failures", failure_count(other)))
    if result.teacher_return is not None:
        rows.append(("teacher's return", mean_with_interval(result.teacher_return, result.teacher_interval)))
        if result.teacher_failures is not None:
            rows.append(("teacher's failures", f"{result.teacher_failures:,} of {result.episodes:,}"))
        if result.agreement is not None:
            rows.append(("agreement", f"{result.agreement:.1%} of the policy's own steps"))
        else:
            rows.append(("action error", f"{result.action_error:.3g} (root mean square)"))
        rows.append(("MMD of the states", f"{result.mmd:.3f}"))
    if result.difference:
        rows += difference_rows(result.difference, f"less the {'other' if other else 'teacher'}'s")
    print_rows(rows)

"""`dpic report`."""

from typing import Any

import click

from dpic.cli.environment import environment_options
from dpic.cli.output import progress_shown, say
from dpic.cli.policy_argument import policy_argument
from dpic.cli.teacher_options import teacher_options
from dpic.workflows.sources import PolicyFile


@click.command()
@policy_argument("policy")
@click.argument("others", nargs=-1)
@click.option("-o", "--output", metavar="FILE", default="report.html", help="Where the page goes.")
@click.option("--rules", metavar="FILE", help="Verify these rules, and show the verdicts.")
@environment_options(required=False)
@click.option("--episodes", metavar="N", default=100, help="How many episodes to play.")
@click.option("--seed", metavar="S", default=0, help="The first episode's seed.")
@click.option("--teacher", metavar="TEACHER", help="Measure its return too.")
@teacher_options
def command(policy: PolicyFile, others: tuple[str, ...], **options: Any) -> None:
    """Write one HTML page about a policy, with the returns of OTHERS beside its own."""
    from dpic.workflows.report import report

    with progress_shown() as progress:
        compared = (PolicyFile(path, policy.options) for path in others)
        report(policy, *compared, **options, notify=say, progress=progress)
    say(f"Wrote {options['output']}")

import os
from collections.abc import Callable
from typing import Any

import click

from dpic.cli.data_option import data_option
from dpic.cli.output import json_option, print_json, progress_shown, say
from dpic.cli.policy_argument import policy_argument
from dpic_verify.subject import DEFAULT_SECONDS


def timeout_option(what: str) -> Callable[[Any], Any]:
    return click.option(
        "--timeout", metavar="SECONDS", default=DEFAULT_SECONDS, help=f"The time limit for {what}."
    )


@click.command()
@policy_argument("policy")
@click.argument("rules")
@data_option("Count how often these real states break each rule.")
@timeout_option("each rule and claim")
@click.option(
    "--engine",
    type=click.Choice(["boxes", "z3"], case_sensitive=False),
    default="boxes",
    help="Leaf boxes first, or the whole policy given to Z3.",
)
@click.option("--emit-smt", metavar="FILE", help="Write the policy and the rules as SMT-LIB.")
@click.option("--junit", metavar="FILE", help="Write the results as JUnit XML.")
@click.option("--draw", metavar="FILE", help="Draw the claims' reachable sets: .png, .svg or .pdf.")
@json_option
def command(policy: os.PathLike[str], rules: str, as_json: bool, **options: Any) -> int:
    """Prove the rules and claims in RULES, or show an input that breaks them."""
    from dpic.workflows.verify import verify

    with progress_shown() as progress:
        verification = verify(policy, rules, progress=progress, **options)
    if as_json:
        print_json(verification)
    else:
        click.echo(str(verification))
    if os.environ.get("GITHUB_ACTIONS") == "true":
        for annotation in verification.annotations():
            say(annotation)
    return verification.status

import os
from collections.abc import Callable
from typing import Any

import click

from dpic.base.errors import DpicError
from dpic.cli.data_option import data_option
from dpic.cli.environment import environment_options, step_count, worker_options
from dpic.cli.output import json_option, print_json, progress_shown, say
from dpic.cli.policy_argument import policy_argument
from dpic.workflows.sources import PolicyFile
from dpic_verify.subject import DEFAULT_SECONDS


def timeout_option(what: str) -> Callable[[Any], Any]:
    return click.option(
        "--timeout", metavar="SECONDS", default=DEFAULT_SECONDS, help=f"The time limit for {what}."
    )


@click.command()
@policy_argument("policy")
@click.argument("rules", required=False)
@data_option("Count how often these real states break each rule.")
@timeout_option("each rule, claim and risk")
@environment_options(required=False)
@click.option("--episodes", metavar="N", type=step_count, help="Play at most this many for a risk's verdict.")
@click.option("--seed", metavar="S", type=int, show_default="0", help="The seed of a risk's first episode.")
@click.option(
    "--search", metavar="N", type=step_count, help="Episodes to spend looking for a risk's mildest failure."
)
@worker_options("1")
@click.option(
    "--engine",
    type=click.Choice(["boxes", "z3"], case_sensitive=False),
    default="boxes",
    help="Leaf boxes first, or the whole policy given to Z3.",
)
@click.option("--emit-smt", metavar="FILE", help="Write the policy and the rules as SMT-LIB.")
@click.option("--junit", metavar="FILE", help="Write the results as JUnit XML.")
@click.option("--draw", metavar="FILE", help="Draw the claims' reachable sets: .png, .svg or .pdf.")
@click.option("--certificate", metavar="FILE", help="Write the sets that prove the claims, for --recheck.")
@click.option(
    "--recheck", metavar="FILE", help="Check a certificate: alone, or against POLICY and RULES if given."
)
@json_option
def command(policy: PolicyFile, rules: str | None, recheck: str | None, as_json: bool, **options: Any) -> int:
    """Prove the rules and claims in RULES and test its risks, or show what breaks them."""
    from dpic.workflows import verify

    if recheck is not None:
        from dpic.workflows.recheck import recheck as rechecked

        kept = {name: options.pop(name) for name in ("timeout", "junit")}
        if given := [name for name, value in options.items() if value not in (None, "boxes")]:
            raise DpicError(f"--recheck does not take --{given[0].replace('_', '-')}")
        verification = rechecked(recheck, policy if policy.path else None, rules, **kept)
    elif rules is None:
        raise click.UsageError(f"Missing argument '{'RULES' if policy.path else 'POLICY'}'.")
    else:
        with progress_shown() as progress:
            verification = verify.verify(policy, rules, notify=say, progress=progress, **options)
    if as_json:
        print_json(verification)
    else:
        click.echo(str(verification))
    if os.environ.get("GITHUB_ACTIONS") == "true":
        for annotation in verification.annotations():
            say(annotation)
    return verification.status


next(parameter for parameter in command.params if parameter.name == "policy").required = False

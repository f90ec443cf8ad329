"""`dpic explain`."""

import re
from collections.abc import Sequence
from typing import Any

import click

from dpic.cli.data_option import data_option
from dpic.cli.output import json_option, print_json, print_rows
from dpic.cli.policy_argument import policy_argument
from dpic.cli.verify import timeout_option
from dpic.explanation.decision import by_formula
from dpic.explanation.features import abridged
from dpic.policy.policy import Policy
from dpic.policy.wording import Wording, decimal, word
from dpic.workflows.explain import Decision, Share, explain
from dpic.workflows.sources import PolicyFile, load

_MOST_INPUTS = 20
_BAR = 30


def _state(text: str) -> list[float] | dict[str, float]:
    """`1, 2`, with or without the brackets and quotes of JSON, or `a=1, b=2`."""
    if "=" not in text:
        return [float(number) for number in re.findall(r'[^][()\s,;"]+', text)]
    pairs = [item.rpartition("=") for item in re.split(r"[,;]", text) if item.strip()]
    state = {name.strip(): float(number) for name, _, number in pairs}
    if len(state) < len(pairs):
        raise ValueError("an input is named twice")
    return state


@click.command()
@policy_argument("policy")
@click.option(
    "--state", metavar="VALUES", type=_state, help="Explain one decision: '0.5, 2' or 'a=0.5, b=2'."
)
@data_option("Measure importance on this log's states.")
@click.option("--index", metavar="N", type=int, help="Explain the decision at the log's state N, from 0.")
@timeout_option("finding the nearest flip")
@json_option
def command(policy: PolicyFile, as_json: bool, **options: Any) -> None:
    """Show which inputs matter, or why the policy acts as it does in one state."""
    found = load(policy)
    result = explain(found, **options)
    if as_json:
        print_json(result)
    elif result.decision:
        _print_decision(found, result.decision)
    else:
        _print_importance(
            f"importance on {result.states:,} states" if result.states else "importance", result.importance
        )
        if result.features:
            click.echo("\nof which through features")
            print_rows([("", f.name, f"{f.share:6.1%}", abridged(f.definition)) for f in result.features])
        if result.by_action:
            click.echo("\nmost important on the way to each action")
            tops = (
                ", ".join(f"{word(s.name)} {s.share:.0%}" for s in row[:3])
                for row in result.by_action.values()
            )
            print_rows([("", *row) for row in zip(result.by_action, tops, strict=True)])


def _print_importance(title: str, shares: Sequence[Share]) -> None:
    click.echo(title if shares else f"{title}: no split gains anything")
    rows = [("", word(s.name), f"{s.share:6.1%}", "#" * round(_BAR * s.share)) for s in shares[:_MOST_INPUTS]]
    if rest := shares[_MOST_INPUTS:]:
        rows.append(("", f"{len(rest)} more", f"{sum(s.share for s in rest):6.1%}", ""))
    print_rows(rows)


def _print_decision(policy: Policy, decision: Decision) -> None:
    def action_at(obs: Sequence[float]) -> str:
        return ", ".join(Wording(policy).decision(policy.decide(obs)))

    click.echo("\n  ".join([f"{action_at(decision.input)}, because", *decision.reasons]))
    _print_importance("\nimportance in this decision", decision.importance)
    sought = "another formula" if by_formula(policy) else "another action"
    if flip := decision.flip:
        title = "the nearest change" if flip.exact else "a change, perhaps not the nearest,"
        leads = f"leads to {sought}, and gives" if by_formula(policy) else "gives"
        click.echo(f"\n{title} that {leads} {action_at(flip.input)}")
        for index in flip.changed:
            old, new = (decimal(obs[index], policy.inputs.precision) for obs in (decision.input, flip.input))
            click.echo(f"  {word(policy.inputs.names[index])} from {old} to {new}")
    elif decision.cannot_flip:
        click.echo(f"\nno finite change gives {sought}")
    else:
        click.echo(f"\nno change that gives {sought} was found in time; raise --timeout")

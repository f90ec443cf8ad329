"""`dpic demo`."""

import click

from dpic.cli.output import json_option, print_json, print_rows, progress_shown


@click.command()
@click.option("-o", "--output", metavar="FOLDER", default="dpic-demo", help="Where the files go.")
@json_option
def command(output: str, as_json: bool) -> int:
    """Distil, compile and prove a cart-pole controller from a bundled teacher."""
    from dpic.policy.wording import Wording
    from dpic.workflows.demo import demo
    from dpic_codegen.rule_text import tree_lines

    with progress_shown() as progress:
        result = demo(output, progress=progress)
    record, verification = result.policy.provenance, result.verification
    if as_json:
        print_json({"files": result.files, **record, "results": verification.results})
        return verification.status
    _heading(f"Mean return on {record['episodes']} unseen episodes of {record['environment']}")
    tree = f"tree of {result.policy.n_leaves} leaves"
    print_rows(
        [("neural teacher", f"{record['teacher_return']:.1f}"), (tree, f"{record['mean_return']:.1f}")]
    )
    _heading("\nThe whole controller")
    click.echo("\n".join(tree_lines(Wording(result.policy))))
    _heading("\nProofs")
    click.echo(str(verification))
    _heading("\nFiles")
    click.echo("\n".join(map(str, result.files)))
    return verification.status


def _heading(text: str) -> None:
    click.secho(text, bold=True)

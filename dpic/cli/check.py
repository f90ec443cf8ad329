"""`dpic check`."""

import click

from dpic.base.errors import DpicError
from dpic.base.storage import PathLike
from dpic.cli.compile import emit, template_option
from dpic.cli.output import json_option, print_json, print_rows, progress_shown
from dpic.cli.policy_argument import policy_argument


@click.command("check")
@policy_argument("policy")
@click.argument("file")
@click.option("--exact", is_flag=True, help="Run nothing: compile the policy again and compare the bytes.")
@click.option("--self-test", is_flag=True, help="Run nothing: write a C file that tests FILE on a board.")
@click.option("-o", "--output", metavar="FILE", help="Where the self-test goes, if not to standard output.")
@template_option
@json_option
def command(
    policy: PathLike,
    file: str,
    exact: bool,
    self_test: bool,
    output: str | None,
    template: str | None,
    as_json: bool,
) -> int:
    """Build and run generated code, and compare it with the policy at every leaf and threshold.

    C is built with $CC and $CFLAGS. Exit status: 0 the same, 1 different.
    """
    from dpic.workflows import check as workflow

    if self_test:
        if exact or as_json:
            raise DpicError("--self-test writes a file, so it goes with neither --exact nor --json")
        emit(workflow.self_test(policy, file, output=output), output)
        return 0
    if output is not None:
        raise DpicError("--output is where a self-test goes; add --self-test")

    with progress_shown() as progress:
        result = workflow.check(policy, file, exact=exact, template=template, progress=progress)
    if as_json:
        print_json(result)
    else:
        click.echo(result.summary)
        if first := result.first_disagreement:
            print_rows([(f"  {name}", ", ".join(map(str, values))) for name, values in vars(first).items()])
    return int(not result.agrees)

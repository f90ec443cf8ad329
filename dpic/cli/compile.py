"""`dpic compile`."""

import click

from dpic.base.storage import PathLike
from dpic.cli.output import say
from dpic.cli.policy_argument import policy_argument
from dpic_codegen.targets.table import TARGETS

template_option = click.option(
    "--template", metavar="DIR", help="A folder whose policy.j2 and syntax.toml replace the target's own."
)


@click.command("compile")
@policy_argument("policy")
@click.option("-t", "--target", help=f"One of {', '.join(TARGETS)}. By default, what -o implies.")
@click.option("-o", "--output", metavar="FILE", help="Write here, not to standard output. x.c also gets x.h.")
@click.option("--name", default="policy", help="The prefix of C's symbols, and C#'s class.")
@click.option(
    "--optimize",
    type=click.Choice(["speed", "size", "readable"], case_sensitive=False),
    default="speed",
    help="What the layout of the code serves.",
)
@click.option("--scores", is_flag=True, help="Give a single tree an entry point for its scores too.")
@template_option
def command(
    policy: PathLike,
    target: str | None,
    output: str | None,
    name: str,
    optimize: str,
    scores: bool,
    template: str | None,
) -> None:
    """Turn a policy into code that has no dependencies and acts exactly as it does."""
    from dpic.workflows.compile import compile

    code = compile(
        policy, target, output=output, name=name, optimize=optimize, scores=scores, template=template
    )
    emit(code, output)


def emit(code: str, output: str | None) -> None:
    """Print code, unless it went to a file."""
    if output is None:
        click.echo(code.encode(), nl=False)  # as bytes, so it is UTF-8 with the same line ends everywhere
    else:
        say(f"Wrote {output}")

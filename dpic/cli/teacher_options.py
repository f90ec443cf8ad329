"""The options of every command that takes a teacher."""

import functools
from collections.abc import Callable
from typing import Any

import click

from dpic.cli.output import say
from dpic.teachers.options import OUTPUTS, TeacherOptions


def _sizes(text: str) -> tuple[int, ...]:
    try:
        return tuple(int(size) for size in text.replace(",", " ").split())
    except ValueError:
        raise ValueError(f"{text!r} is not a list of whole numbers, such as 3 or 11,11") from None


def teacher_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options, and pass them to the command as one parameter, `teacher_options`."""

    @click.option(
        "--vecnormalize",
        metavar="FILE",
        help="The teacher's VecNormalize statistics, if they are not beside it; or 'none'.",
    )
    @click.option("--activation", metavar="NAME", help="Between the layers of bare weights: relu, tanh, ...")
    @click.option(
        "--teacher-outputs",
        type=click.Choice(OUTPUTS, case_sensitive=False),
        help="What the teacher's outputs are, where neither its file nor the environment says.",
    )
    @click.option(
        "--teacher-heads",
        type=_sizes,
        metavar="N[,N...]",
        help="The number of actions in each head or continuous group, where there is no environment.",
    )
    @functools.wraps(command)
    def with_options(
        vecnormalize: str | None,
        activation: str | None,
        teacher_outputs: str | None,
        teacher_heads: tuple[int, ...] | None,
        **others: Any,
    ) -> Any:
        notify = functools.cache(say)  # each notice once, however often the command loads the file
        options = TeacherOptions(vecnormalize, activation, teacher_outputs, teacher_heads or (), notify)
        return command(teacher_options=options, **others)

    return with_options

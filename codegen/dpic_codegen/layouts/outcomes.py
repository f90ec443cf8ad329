"""What a single tree's leaves do, apart from how code finds them."""

from collections.abc import Callable
from dataclasses import dataclass

from dpic_codegen.writer import Lines


@dataclass(frozen=True)
class Outcomes:
    """`codes` numbers the leaves. `finish()` gives the statements that turn the code `leaf` into an action.

    Without a shield, `direct(code, last)` is all that happens at a leaf. `last` says that no code follows it.
    """

    codes: list[int]
    finish: Callable[[], Lines]
    direct: Callable[[int, bool], Lines] | None = None

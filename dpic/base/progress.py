"""How long work tells its caller where it is."""

from collections.abc import Callable

Progress = Callable[[str, float], None]
"""Called with a short description of the present stage and the share of the whole job done, 0 to 1."""


def quiet(stage: str, done: float) -> None:
    """Show no progress."""

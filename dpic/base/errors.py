"""The one error that bad input raises."""

import importlib
from collections.abc import Iterable
from difflib import get_close_matches
from types import ModuleType


class DpicError(ValueError):
    """Bad input. The message is one line that names the cause; the command exits with status 2."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise DpicError(
            f"this needs {error.name}: run pip install '.[{extra}]' in a clone of dpic"
        ) from error


def excerpt(cause: object, length: int = 200) -> str:
    """The start of what a file or a library says, fit for a one-line message."""
    return ascii(str(cause)[:length])[1:-1]


def suggestion(word: str, known: Iterable[str]) -> str:
    """The tail of a message about an unknown word: the nearest known one, if any is near."""
    spelling = {name.lower(): name for name in known}
    near = get_close_matches(word.lower(), spelling, n=1)
    return f"; did you mean {spelling[near[0]]!r}?" if near else ""

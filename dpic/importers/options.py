"""What a caller says about a model, where its file does not."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

from dpic.base.errors import DpicError

Iterations = Literal["best", "all"]


@dataclass(frozen=True)
class Options:
    """See `dpic.load`. `notify` is told what the import had to assume, or could not settle."""

    missing: float | None = None
    classes: Sequence[Any] | None = None
    iterations: Iterations | None = None
    notify: Callable[[str], object] = warnings.warn
    advice: str = ""  # ends a notice that names an option, for a caller that lacks the option

    def __post_init__(self) -> None:
        if not (self.missing is None or isinstance(self.missing, Real)):
            raise DpicError(f"missing is {self.missing!r}, not a number")
        if isinstance(self.classes, str):
            raise DpicError("classes must be a list, not one string")
        if self.iterations not in (None, "best", "all"):
            raise DpicError(f"iterations is {self.iterations!r}, not 'best' or 'all'")

    @property
    def given(self) -> set[str]:
        """The names of the options that are set."""
        return {name for name in ("missing", "classes", "iterations") if getattr(self, name) is not None}


NO_OPTIONS = Options()

"""What a user can say about a teacher that its file does not."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field

from dpic.base.errors import DpicError, suggestion
from dpic.base.storage import PathLike

OUTPUTS = ("q", "logits", "probabilities", "actions", "continuous", "scaled", "tanh")


@dataclass(frozen=True)
class TeacherOptions:
    """Each field but `notify` stands for the command-line option in its comment."""

    vecnormalize: PathLike | None = None  # --vecnormalize: a file of statistics, or "none"
    activation: str | None = None  # --activation: between the layers of bare weights
    outputs: str | None = None  # --teacher-outputs: one of OUTPUTS
    heads: tuple[int, ...] = ()  # --teacher-heads: the number of actions in each head
    notify: Callable[[str], object] = field(default=warnings.warn, compare=False)  # of a tree model's import

    def __post_init__(self) -> None:
        if self.outputs is not None and self.outputs not in OUTPUTS:
            hint = suggestion(self.outputs, OUTPUTS)
            raise DpicError(
                f"a teacher's outputs are one of {', '.join(OUTPUTS)}, not {self.outputs!r}{hint}"
            )
        if any(size < 1 for size in self.heads):
            raise DpicError("each of a teacher's heads needs at least one action")

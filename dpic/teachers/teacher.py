"""The one value that every kind of teacher becomes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from dpic.base.errors import DpicError
from dpic.base.signature import Head, Whole, head_columns

Kind = Literal["q", "logits", "actions", "continuous"]


@dataclass(frozen=True, eq=False)
class Teacher:
    """A policy to distil. It takes observations as a tree does: a flat row each, in the environment's units.

    What `forward` gives for each row depends on `kind`:

    - "q", "logits": a score for each action, the heads side by side. Logits need not be normalised.
    - "actions": the index of each head's action. A tree can only clone such a teacher.
    - "continuous": the deterministic action, in the environment's units.
    """

    kind: Kind
    forward: Callable[[np.ndarray], np.ndarray]
    n_inputs: int
    heads: tuple[int, ...] = ()  # the number of actions in each discrete head
    low: tuple[float, ...] = ()  # the bounds of each continuous action, infinite where unknown
    high: tuple[float, ...] = ()
    std: tuple[float, ...] | None = None  # of the exploration noise on each continuous action
    critic: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    name: str = "the teacher"
    digest: str = ""  # SHA-256 of the weights, in hex; empty for a function
    recorded_return: float | None = None  # the mean over the last episodes of training
    gamma: float | None = None
    input_names: tuple[str, ...] = ()  # where it has names of its own
    own_heads: tuple[Head, ...] = ()  # the values of its actions, where it does not take the environment's
    whole: tuple[Whole | None, ...] = ()  # for a log: the range of each input that it takes as whole

    @property
    def has_scores(self) -> bool:
        return self.kind in ("q", "logits")

    def scores(self, observations: ArrayLike) -> np.ndarray:
        """Q-values or logits, (rows, sum(heads)). Minus infinity marks an action that is ruled out."""
        if not self.has_scores:
            raise DpicError(f"{self.name} gives only actions, not Q-values or logits")
        return self._outputs(observations)

    def act(self, observations: ArrayLike) -> np.ndarray:
        """The greedy actions: int64 indices from 0, (rows, heads), or float32 values, (rows, outputs)."""
        outputs = self._outputs(observations)
        return self.best(outputs) if self.has_scores else outputs

    def best(self, scores: np.ndarray) -> np.ndarray:
        """The index of each head's first best score, (rows, heads)."""
        actions = np.empty((len(scores), len(self.heads)), np.int64)
        for head, columns in enumerate(self._columns):
            actions[:, head] = scores[:, columns].argmax(axis=1)
        return actions

    def values(self, observations: ArrayLike, actions: ArrayLike) -> np.ndarray:
        """The critic's Q(s, a) for continuous actions in the environment's units, (rows,)."""
        if self.critic is None:
            raise DpicError(f"{self.name} has no critic")
        rows = self._rows(observations)
        return self._checked(self.critic(rows, np.asarray(actions, np.float32)), rows)

    @cached_property
    def _columns(self) -> list[slice]:
        return head_columns(self.heads)

    def _outputs(self, observations: ArrayLike) -> np.ndarray:
        rows = self._rows(observations)
        return self._checked(self.forward(rows), rows)

    def _rows(self, observations: ArrayLike) -> np.ndarray:
        rows = np.asarray(observations)
        if rows.ndim != 2 or rows.shape[1] != self.n_inputs:
            raise DpicError(
                f"{self.name} takes rows of {self.n_inputs} inputs, but got an array of shape {rows.shape}"
            )
        return rows

    def _checked(self, outputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
        if np.isfinite(outputs).all():
            return outputs
        broken = ~(outputs < np.inf) if self.has_scores else ~np.isfinite(outputs)
        if broken.any():
            where = tuple(np.argwhere(broken)[0])
            shown = ", ".join(f"{value:.6g}" for value in rows[where[0], :8])
            more = ", ..." if self.n_inputs > 8 else ""
            raise DpicError(f"{self.name} gives {outputs[where]} for the observation [{shown}{more}]")
        return outputs

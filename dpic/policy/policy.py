"""The Policy: the one value that is evaluated, proved and compiled."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dpic.base.errors import DpicError
from dpic.base.floats import narrowed
from dpic.base.matching import RENAME, match_names
from dpic.base.signature import ActionValue
from dpic.base.storage import PathLike
from dpic.policy import batch, evaluate, writing
from dpic.policy.bodies import count_parameters
from dpic.policy.function import Function


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Policy(Function):
    """A function from inputs to an action, with a record of where it came from.

    Two policies are equal when all but their provenance is.
    """

    provenance: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            plain = json.dumps(dict(self.provenance), allow_nan=False, default=lambda value: value.tolist())
        except (AttributeError, TypeError, ValueError) as error:
            raise DpicError(f"the provenance is not plain data: {error}") from error
        object.__setattr__(self, "provenance", json.loads(plain))

    @cached_property
    def digest(self) -> str:
        """SHA-256, in hexadecimal, of all but the provenance."""
        return writing.digest(self)

    @property
    def n_parameters(self) -> int:
        """The thresholds, the terms of the sums, and the leaves' own actions, constants or scores."""
        return count_parameters(self.body)

    def match_inputs(
        self, offered: Sequence[str], source: str, *, remedy: str = RENAME, origin: str | None = None
    ) -> list[int]:
        """For each input, its place among the names that `source` offers: see `match_names`.

        A provenance has the `source_names` that the inputs were learnt under. In format version 1 it has
        only the environment's id or the log's file name, which is compared with `origin`.
        """
        recorded = self.provenance.get("source_names")
        learnt_as: Sequence[str] | None = None
        if isinstance(recorded, list):
            learnt_as = list(map(str, recorded))
        elif origin is not None and origin in map(self.provenance.get, ("environment", "log")):
            learnt_as = offered
        if learnt_as is not None and len(learnt_as) != len(self.inputs):
            learnt_as = None
        return match_names(self.inputs.names, offered, source, remedy=remedy, learnt_as=learnt_as)

    def observations(self, values: Any, dimensions: int) -> NDArray[np.floating]:
        """One observation, or a row for each of many, checked and in the inputs' precision.

        The columns of a data frame, and the labels of one of its rows, are matched to the inputs by name.
        """
        if (labels := _labels(values)) is not None:
            remedy = "rename its columns, or pass an array"
            places = self.match_inputs(labels, "the data frame", remedy=remedy)
            values = np.asarray(values)[..., places]
        try:
            array = narrowed(values, self.inputs.precision)
        except (TypeError, ValueError) as error:
            raise DpicError(f"an observation must be numbers: {error}") from error
        if array.ndim != dimensions or array.shape[-1] != len(self.inputs.names):
            wanted = f"{'rows of ' * (dimensions - 1)}{len(self.inputs)} inputs"
            raise DpicError(f"the policy takes {wanted}, not an array of shape {array.shape}")
        return array

    def decide(self, obs: ArrayLike) -> tuple[Any, ...]:
        """An index for each head, or a number for each output, from the reference evaluator."""
        return evaluate.decide(self, self.observations(obs, 1).tolist())

    def action_of(self, decision: tuple[Any, ...]) -> ActionValue | tuple[ActionValue, ...]:
        """A decision as users get it: the value of the one head, else a tuple."""
        if self.outputs:
            return decision
        if len(self.heads) == 1:
            return self.heads[0].values[int(decision[0])]
        return tuple(head.values[index] for head, index in zip(self.heads, decision, strict=True))

    def act(self, obs: ArrayLike) -> ActionValue | tuple[ActionValue, ...]:
        """The action for one observation, as the generated Python gives it."""
        return self.action_of(self.decide(obs))

    def decisions(self, observations: ArrayLike) -> NDArray[Any]:
        """`decide` for each row: integers or float32, a column for each head or output."""
        return batch.decide(self, self.observations(observations, 2))

    def predict(self, observations: ArrayLike) -> NDArray[Any]:
        """`act` for each row: a vector for one head, else a column for each head or output.

        A data frame's columns are matched to the inputs by name.
        """
        decisions = self.decisions(observations)
        if self.outputs:
            return decisions
        mixed = len({type(value) for head in self.heads for value in head.values}) > 1
        tables = [np.array(head.values, dtype=object if mixed else None) for head in self.heads]
        values = [table[chosen] for table, chosen in zip(tables, decisions.T, strict=True)]
        return values[0] if len(values) == 1 else np.column_stack(values)

    def save(self, path: PathLike) -> None:
        """Write the policy as JSON if the name ends in `.json`, else as a pickle of the same plain data."""
        writing.save(self, self.provenance, path)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Policy) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def _repr_svg_(self) -> str:
        """The picture that a notebook shows."""
        from dpic.policy.drawing import svg

        return svg(self)

    def __repr__(self) -> str:
        actions = ", ".join(self.action_names)
        return f"<Policy {self.digest[:12]}: {len(self.inputs)} inputs, {self.n_leaves} leaves -> {actions}>"


def _labels(values: Any) -> list[str] | None:
    """The column names of a pandas, Polars or Arrow table, or the labels of a pandas row."""
    for attribute in ("column_names", "columns", "index"):
        labels = getattr(values, attribute, None)
        if labels is not None and not callable(labels):
            return list(map(str, labels))
    return None

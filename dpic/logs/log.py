"""A log in memory, and the checks that do not depend on its file's format."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dpic.base import naming
from dpic.base.errors import DpicError
from dpic.base.floats import narrowed
from dpic.base.signature import Head, Output, Whole, head_columns
from dpic.base.storage import PathLike

MAX_BYTES = 16 << 30
MAX_ACTIONS = 1024
_FREE_BYTES, _MAX_PACKING = 256 << 20, 100
_SUM_TOLERANCE = 0.05

Place = Callable[[int, int], str]
"""Names the cell at a row and column of an array, as the file's user would."""
Check = Callable[[np.ndarray, Place], np.ndarray]
Choice = Callable[[Sequence[str]], list[int]]
"""Picks the place of each of a policy's inputs among the names that a log offers."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Log:
    """Discrete `heads` come with `scores`, or else with indices in `actions`; `outputs` with `actions`."""

    obs: np.ndarray
    input_names: tuple[str, ...]
    whole: tuple[Whole | None, ...] = ()  # from a space, and never guessed from the rows
    heads: tuple[Head, ...] = ()
    outputs: tuple[Output, ...] = ()
    scores: np.ndarray | None = None  # Q-values or logits
    actions: np.ndarray | None = None
    logged: tuple[np.ndarray, ...] = ()  # each column of actions as written, where others are learnt from
    masks: slice | None = None  # of the inputs
    curvature: np.ndarray | None = None
    weight: np.ndarray | None = None
    domain: "Log | None" = None  # the teacher's answer for every observation, where there are few
    origin: dict[str, Any] = field(default_factory=dict)  # for a tree's provenance
    reading: str = ""  # which part of the file was taken for what

    def named(self, inputs: Sequence[str] | None, actions: naming.ActionNames | None) -> "Log":
        """The log with other names for its inputs or actions."""
        log = (
            self if inputs is None else replace(self, input_names=naming.expanded(inputs, self.obs.shape[1]))
        )
        if actions is None:
            return log
        if self.heads:
            return replace(log, heads=naming.named_heads(self.heads, actions))
        return replace(log, outputs=naming.named_outputs(self.outputs, actions))


def check_size(path: PathLike, unpacked: int, packed: int = 0) -> None:
    """Refuse a log that is too large, or that unpacks as no real log does."""
    if unpacked > MAX_BYTES:
        raise DpicError(f"{path} holds more than the limit of {MAX_BYTES >> 30} GiB of numbers")
    if packed and unpacked > max(_FREE_BYTES, _MAX_PACKING * packed):
        raise DpicError(
            f"{path} would unpack to {unpacked >> 20} MiB, over {_MAX_PACKING} times its size; "
            "if that is right, save it without compression"
        )


def refuse(wrong: np.ndarray, values: np.ndarray, place: Place, why: str) -> None:
    """Name the first wrong cell of a table, if there is one."""
    if wrong.any():
        row, column = divmod(int(wrong.argmax()), wrong.shape[1])
        value = values[row, column]
        raise DpicError(f"{place(row, column)} is {'NaN' if value != value else f'{value:.6g}'}{why}")


def checked_inputs(obs: np.ndarray, place: Place) -> np.ndarray:
    if np.isnan(obs.min()):
        refuse(np.isnan(obs), obs, place, "")
    return np.ascontiguousarray(narrowed(obs, "float32"))


def unchecked(obs: np.ndarray, place: Place) -> np.ndarray:
    """States for a finished policy, which has its own precision and a branch for NaN."""
    return obs


def checked_scores(scores: np.ndarray, sizes: Sequence[int], place: Place) -> np.ndarray:
    refuse(~(scores < np.inf), scores, place, "; only -inf, for a masked action, may stand for a number")
    for columns in head_columns(sizes):
        best = scores[:, columns].max(axis=1, keepdims=True)
        refuse(best == -np.inf, best, _shifted(place, columns), ", and so is every other action's score")
    return scores


def scores_of_probabilities(probabilities: np.ndarray, sizes: Sequence[int], place: Place) -> np.ndarray:
    """Their logarithms, which are the advantages of the paper's equation 18."""
    refuse(~((probabilities >= 0) & (probabilities <= 1.001)), probabilities, place, ", not a probability")
    for columns in head_columns(sizes):
        total = probabilities[:, columns].sum(axis=1)
        if (wrong := np.abs(total - 1) > _SUM_TOLERANCE).any():
            row = int(wrong.argmax())
            raise DpicError(
                f"the probabilities from {place(row, columns.start)} on sum to {total[row]:.4g}, not 1"
            )
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(probabilities, dtype=np.float32))


def checked_weights(weight: np.ndarray, place: Place) -> np.ndarray:
    refuse(~((weight >= 0) & (weight < np.inf)), weight, place, ", which cannot be a sample's weight")
    return weight


def _shifted(place: Place, columns: slice) -> Place:
    return lambda row, column: place(row, columns.start + column)


def read_actions(columns: Sequence[np.ndarray], names: Sequence[str], kind: str | None) -> dict[str, Any]:
    """The fields of a Log for logged actions: finite numbers or text, a column for each head or output."""
    found = [np.unique(column) for column in columns]
    if kind == "continuous" and any(column.dtype.kind == "U" for column in columns):
        raise DpicError("actions that are text cannot be continuous")
    if kind == "discrete" or (kind is None and _are_discrete(found, names, len(columns[0]))):
        for name, values in zip(names, found, strict=True):
            if len(values) > MAX_ACTIONS:
                raise DpicError(f"{name!r} has {len(values)} different actions; the limit is {MAX_ACTIONS}")
        heads = tuple(Head(name, _as_written(values)) for name, values in zip(names, found, strict=True))
        indices = [values.searchsorted(column) for values, column in zip(found, columns, strict=True)]
        return {"heads": heads, "actions": np.column_stack(indices)}
    actions = narrowed(np.column_stack(columns), "float32")
    bounds = zip(names, actions.min(axis=0).tolist(), actions.max(axis=0).tolist(), strict=True)
    return {"outputs": tuple(Output(*entry) for entry in bounds), "actions": actions}


def _are_discrete(found: Sequence[np.ndarray], names: Sequence[str], rows: int) -> bool:
    """From each column's distinct values. A column that never changes could be of either kind."""
    kinds = {_are_choices(values, rows): n for n, values in zip(names, found, strict=True) if len(values) > 1}
    if len(kinds) > 1:
        raise DpicError(
            f"{kinds[True]!r} looks discrete and {kinds[False]!r} continuous, but a tree takes one kind; "
            "learn a tree for each with --action-columns, or say --action-type"
        )
    return False not in kinds


def _are_choices(values: np.ndarray, rows: int) -> bool:
    """Whether distinct values look like discrete actions: text, whole and not many, or few and repeated."""
    if values.dtype.kind == "U":
        return True
    whole = bool((values.astype(np.float64) % 1 == 0).all())
    return len(values) <= (128 if whole else min(16, rows / 5))


def _as_written(values: np.ndarray) -> tuple[Any, ...]:
    """Actions as Python values, in their shortest digits: a float32 0.1 is the action 0.1."""
    return tuple((values.astype(str).astype(float) if values.dtype.kind == "f" else values).tolist())

"""From a table that arrives in chunks, of text or of numbers, to a log."""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dpic.learn.logs import log
from dpic.learn.logs.columns import Roles, assign, listed, scored_heads
from dpic.learn.logs.log import Log, Place
from dpic.learn.logs.options import LogOptions
from dpic.policy.actions import Head
from dpic.policy.errors import DpicError
from dpic.policy.storage import PathLike

_WORDS = {"true": 1.0, "false": 0.0}
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null")
_SWAP_COMMA = str.maketrans(",.", ".,")
_EVIDENCE = 20  # rows, before the action usually logged beside a best score means anything


@dataclass(frozen=True)
class Chunk:
    """Some rows: their numbers as the user sees them, and each column as numbers or as objects."""

    rows: Sequence[int]
    columns: Sequence[np.ndarray]


@dataclass(frozen=True)
class Table:
    path: PathLike
    names: Sequence[str]
    chunks: Iterator[Chunk]
    decimal_comma: bool = False

    def place(self, chunk: Chunk, columns: Sequence[int]) -> Place:
        return lambda row, column: (
            f"{self.path}, row {chunk.rows[row]}, column {self.names[columns[column]]!r}"
        )

    def numbers(self, chunk: Chunk, columns: Sequence[int]) -> np.ndarray:
        """Some columns as floats: float32 if that is how they all come."""
        single = all(chunk.columns[column].dtype == np.float32 for column in columns)
        values = np.empty((len(columns), len(chunk.rows)), np.float32 if single else np.float64)
        for position, column in enumerate(columns):
            cells = chunk.columns[column]
            try:
                values[position] = [c.translate(_SWAP_COMMA) for c in cells] if self.decimal_comma else cells
            except (TypeError, ValueError):
                found = [number(cell, self.decimal_comma) for cell in cells]
                if None in found:
                    row = found.index(None)
                    raise DpicError(
                        self._no_number(self.place(chunk, columns)(row, position), cells[row])
                    ) from None
                values[position] = found
        return values.T

    def _no_number(self, place: str, cell: object) -> str:
        if not str(cell).strip():
            return f"{place} is empty"
        if number(cell, not self.decimal_comma) is not None:
            mark = "comma" if self.decimal_comma else "point"
            return f"{place} is {cell!r}; write all numbers with a decimal {mark} and no thousands separator"
        return f"{place} is {str(cell)[:40]!r}, not a number; mend it, or leave it out with --ignore-columns"


def number(cell: object, decimal_comma: bool = False) -> float | None:
    """A cell as a number, if it is one. Engines write their flags as words."""
    text = str(cell).strip().lower().replace("\N{MINUS SIGN}", "-")
    try:
        return float(text.translate(_SWAP_COMMA) if decimal_comma else text)
    except ValueError:
        return _WORDS.get(text)


class _Rows:
    """An array that grows in place, so that a large log is never in memory twice."""

    def __init__(self) -> None:
        self.buffer, self.count = bytearray(), 0

    def add(self, rows: np.ndarray) -> None:
        if not self.count:
            self.dtype = rows.dtype
        self.buffer += rows.astype(self.dtype, copy=False).tobytes()
        self.count += len(rows)

    def array(self) -> np.ndarray:
        return np.frombuffer(self.buffer, self.dtype).reshape(self.count, -1)


class _Actions:
    """A column of logged actions: all numbers, or all text, as its first cell is."""

    def __init__(self, table: Table, column: int) -> None:
        self.table, self.column, self.values = table, column, _Rows()
        self.labels: dict[str, int] = {}

    def add(self, chunk: Chunk) -> None:
        cells, place = chunk.columns[self.column], self.table.place(chunk, [self.column])
        if not self.labels and (self.values.count or number(cells[0], self.table.decimal_comma) is not None):
            values = self.table.numbers(chunk, [self.column])
            log.refuse(~np.isfinite(values), values, place, "")
            self.values.add(values)
            return
        texts = ["" if cell is None else unicodedata.normalize("NFKC", str(cell)).strip() for cell in cells]
        for text in dict.fromkeys(texts):
            if text not in self.labels and (fault := self._fault(text)):
                raise DpicError(f"{place(texts.index(text), 0)} {fault}")
            self.labels.setdefault(text, len(self.labels))
        self.values.add(np.array([self.labels[text] for text in texts]))

    def _fault(self, label: str) -> str | None:
        """Why a new label cannot be an action."""
        if label.lower() in _MISSING:
            return f"is {label!r}, which marks a missing value" if label else "is empty"
        if len(self.labels) == log.MAX_ACTIONS:
            return f"is one action more than the limit of {log.MAX_ACTIONS}"
        twin = next((known for known in self.labels if known.casefold() == label.casefold()), None)
        return twin and f"is {label[:40]!r}, but an earlier row has {twin[:40]!r}; spell them alike"

    def array(self) -> np.ndarray:
        values = self.values.array()[:, 0]
        return np.array(list(self.labels))[values] if self.labels else values


def read_table(table: Table, options: LogOptions, labelled: bool) -> Log:
    """With `labelled` false, only the inputs and the weights are read."""
    roles = assign(table.names, options)
    if not labelled:
        roles = replace(roles, q=[], probabilities=[], actions=[])
    elif not (roles.q or roles.probabilities or roles.actions):
        raise DpicError(
            f"{table.path} has no Q-values (q_0, q_1, ...), probabilities (prob_0, ...) or action among its "
            f"columns {listed(table.names)}; use --q-columns or --action-columns, or give a teacher"
        )
    data, actions = _gathered(table, roles)
    if not actions:
        return data
    names = [table.names[column] for column in roles.actions]
    names = ["action"] if [name.lower() for name in names] == ["action"] else names
    logged = log.read_actions(actions, names, options.action_type)
    if data.scores is None:
        return replace(data, **logged)
    usual = _usual_actions(data, logged)
    if usual is None and roles.q and not options.q_columns:  # q0, q1, ... may as well be joint angles
        raise DpicError(
            f"in {table.path}, {listed([table.names[c] for c in roles.q])} look like Q-values, but the "
            "logged actions do not follow them; name them with --q-columns, or among --input-columns"
        )
    return replace(data, heads=(_valued(data.heads[0], usual),)) if usual else data


def _gathered(table: Table, roles: Roles) -> tuple[Log, list[np.ndarray]]:
    """All rows, checked: as a log without actions, and each column of actions."""
    heads, scored = scored_heads(table.names, roles.q or roles.probabilities)
    check_scores = log.checked_scores if roles.q else log.scores_of_probabilities
    obs, scores, weight = _Rows(), _Rows(), _Rows()
    parts = (
        (obs, roles.inputs, log.checked_inputs),
        (scores, scored, lambda values, place: check_scores(values, [len(head) for head in heads], place)),
        (weight, roles.weight, log.checked_weights),
    )
    actions = [_Actions(table, column) for column in roles.actions]
    for chunk in table.chunks:
        for rows, columns, check in parts:
            if columns:
                rows.add(check(table.numbers(chunk, columns), table.place(chunk, columns)))
        for column in actions:
            column.add(chunk)
        log.check_size(table.path, len(obs.buffer) + len(scores.buffer))
    if not obs.count:
        raise DpicError(f"{table.path} has no rows of data")
    data = Log(
        obs=obs.array(),
        input_names=tuple(table.names[column] for column in roles.inputs),
        heads=heads,
        scores=scores.array() if scored else None,
        weight=weight.array()[:, 0] if roles.weight else None,
        reading=roles.described(table.names),
    )
    return data, [column.array() for column in actions]


def _usual_actions(data: Log, logged: dict[str, Any]) -> dict[int, Any] | None:
    """The action usually logged where each score of a single head is best; None if they are unrelated."""
    assert data.scores is not None
    if len(logged.get("heads", ())) != len(data.heads):
        return None
    if len(data.heads) > 1:
        return {}
    best, values, chosen = data.scores.argmax(axis=1), logged["heads"][0].values, logged["actions"][:, 0]
    common = np.flatnonzero(np.bincount(best) >= _EVIDENCE).tolist()
    usual = {column: values[np.bincount(chosen[best == column]).argmax()] for column in common}
    return usual if len(set(usual.values())) == len(usual) and len(values) <= len(data.heads[0]) else None


def _valued(head: Head, usual: dict[int, Any]) -> Head:
    """A head, given the action that is usually logged where each of some columns is best."""
    labels = () if head.labels == tuple(map(str, head.values)) else head.labels
    logged, complete = tuple(usual.values()), len(usual) == len(head)
    if isinstance(logged[0], str):
        return Head(head.name, head.values, logged) if complete and not labels else head
    numbers = np.array(head.values)
    shifts = np.subtract(logged, numbers[list(usual)])
    if (shifts == shifts[0]).all():  # as where a language counts from 1
        return Head(head.name, tuple(numbers + shifts[0]), labels)
    return Head(head.name, logged, labels) if complete else head

"""From a table that arrives in chunks, of text or of numbers, to a log."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dpic.base.errors import DpicError
from dpic.base.naming import entry_names
from dpic.base.storage import PathLike
from dpic.logs import log, logged
from dpic.logs.columns import Roles, assign, listed, matching, scored_heads
from dpic.logs.log import Log, Place
from dpic.logs.masks import with_masks
from dpic.logs.options import LogOptions

MAX_LABEL = 100

_WORDS = {"true": 1.0, "false": 0.0}
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null")
_SURELY_SCORES = re.compile("logit|val", re.I)
_SWAP_COMMA = str.maketrans(",.", ".,")
_DECIMAL = re.compile(r"[-+\N{MINUS SIGN}]?\d*([.,])\d+(?:e[-+]?\d+)?", re.I)
_THOUSANDS = re.compile(r"[-+\N{MINUS SIGN}]?[1-9]\d{0,2}[.,]\d{3}")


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
    mark: str | None = "."  # before the decimals; None if the opening rows do not show which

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
                values[position] = _with_points(cells, self.mark) if cells.dtype == object else cells
            except (TypeError, ValueError):
                for row, cell in enumerate(cells):
                    if (found := number(cell, self.mark)) is None:
                        place = self.place(chunk, columns)(row, position)
                        raise DpicError(self._no_number(place, cell)) from None
                    values[position, row] = found
        return values.T

    def _no_number(self, place: str, cell: object) -> str:
        if cell is None or not str(cell).strip():
            return f"{place} is empty"
        if self.mark is None and _THOUSANDS.fullmatch(text := str(cell).strip()):
            return (
                f"{place} is {text!r}, which could have decimals or a thousands separator; "
                "save the log as .xlsx, or with commas between cells and decimal points"
            )
        if re.fullmatch(r"-?\d[\d\s]*[.,][\d.,\s]*\d", str(cell).strip()):
            mark = "comma" if self.mark == "," else "point"
            return f"{place} is {cell!r}; write all numbers with a decimal {mark} and no thousands separator"
        return f"{place} is {str(cell)[:40]!r}, not a number; mend it, or leave its column out"


def decimal_mark(text: str) -> str | None:
    """The point or comma in a number, unless it could as well separate thousands."""
    match = _DECIMAL.fullmatch(text.strip())
    return match[1] if match and not _THOUSANDS.fullmatch(match[0]) else None


def _with_points(texts: Any, mark: str | None) -> Any:
    """Numbers as Python writes them. One in another notation than its file's then fails to parse."""
    if mark is None:
        return ["" if _THOUSANDS.fullmatch(text.strip()) else text.replace(",", ".") for text in texts]
    return [text.translate(_SWAP_COMMA) for text in texts] if mark == "," else texts


def number(cell: object, mark: str | None = ".") -> float | None:
    """A cell as a number, if it is one. Engines write their flags as words."""
    text = str(cell).strip().lower().replace("\N{MINUS SIGN}", "-")
    try:
        return float(_with_points([text], mark)[0])
    except ValueError:
        return _WORDS.get(text)


def spread_names(names: Sequence[str], widths: Sequence[int | None]) -> list[str]:
    """A column that has a width holds lists, and stands for `name[0]`, `name[1]` and so on."""
    pairs = zip(names, widths, strict=True)
    return [each for name, width in pairs for each in ([name] if width is None else entry_names(name, width))]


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
        if not self.labels and (self.values.count or number(str(cells[0]).replace(",", ".")) is not None):
            values = self.table.numbers(chunk, [self.column])
            log.refuse(~np.isfinite(values), values, place, "")
            self.values.add(values)
            return
        texts, indices = ["" if cell is None else str(cell) for cell in cells], {}
        for text in dict.fromkeys(texts):
            label = unicodedata.normalize("NFKC", text).strip()
            if label not in self.labels and (fault := self._fault(label)):
                raise DpicError(f"{place(texts.index(text), 0)} {fault}")
            indices[text] = self.labels.setdefault(label, len(self.labels))
        self.values.add(np.array([indices[text] for text in texts]))

    def _fault(self, label: str) -> str | None:
        """Why a new label cannot be an action."""
        if label.lower() in _MISSING:
            return f"is {label!r}, which marks a missing value" if label else "is empty"
        if len(label) > MAX_LABEL:
            return f"is longer than the limit of {MAX_LABEL} characters for an action"
        if len(self.labels) == log.MAX_ACTIONS:
            return f"is one action more than the limit of {log.MAX_ACTIONS}"
        twin = next((known for known in self.labels if known.casefold() == label.casefold()), None)
        return twin and f"is {label[:40]!r}, but an earlier row has {twin[:40]!r}; spell them alike"

    def array(self) -> np.ndarray:
        values = self.values.array()[:, 0]
        return np.array(list(self.labels))[values] if self.labels else values


def read_table(table: Table, options: LogOptions, labelled: bool) -> Log:
    """The log in a table. Unless `labelled`, scores are not read, and actions only as `logged`."""
    roles = assign(table.names, options)
    if not roles.inputs:
        raise DpicError("no column of the log is left as an input; name them with --input-columns")
    if not labelled:
        return _gathered(table, replace(roles, q=[], probabilities=[]))
    if not (roles.q or roles.probabilities or roles.actions):
        raise DpicError(
            f"{table.path} has no Q-values (q_0, q_1, ...), probabilities (prob_0, ...) or action among its "
            f"columns {listed(table.names)}; use --q-columns or --action-columns, or give a teacher"
        )
    data = _gathered(table, roles)
    if data.scores is None:
        names = [table.names[column] for column in roles.actions]
        names = ["action"] if [name.lower() for name in names] == ["action"] else names
        return with_masks(
            replace(data, logged=(), **log.read_actions(data.logged, names, options.action_type))
        )
    data, q_names = with_masks(data), listed([table.names[column] for column in roles.q])
    if usual := logged.usual_actions(data):
        return logged.with_logged_values(data, usual)
    if data.logged and roles.q and not (options.q_columns or _SURELY_SCORES.search(q_names)):
        raise DpicError(  # q0, q1, ... may as well be joint angles
            f"in {table.path}, {q_names} look like Q-values, but the logged actions do not follow them; "
            "name them with --q-columns, or among --input-columns"
        )
    return data


def read_inputs(table: Table, wanted: Sequence[str], choose: log.Choice, columns: Sequence[str]) -> Log:
    """A log of inputs alone. `choose` is offered the usual inputs, and any column that is `wanted`."""
    inputs = matching(columns, table.names)
    if not inputs:
        offered, named = assign(table.names, LogOptions()).inputs, set(map(str.casefold, wanted))
        if more := {i for i, name in enumerate(table.names) if name.casefold() in named}.difference(offered):
            offered = sorted({*offered, *more})
        inputs = [offered[place] for place in choose([table.names[index] for index in offered])]
    return _gathered(table, Roles(inputs, [], [], [], []), log.unchecked)


def _gathered(table: Table, roles: Roles, check_inputs: log.Check = log.checked_inputs) -> Log:
    """All rows, checked, with the actions as `logged`."""
    heads, scored = scored_heads(table.names, roles.q or roles.probabilities)
    check_scores = log.checked_scores if roles.q else log.scores_of_probabilities
    obs, scores, weight = _Rows(), _Rows(), _Rows()
    parts = (
        (obs, roles.inputs, check_inputs),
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
    return Log(
        obs=obs.array(),
        input_names=tuple(table.names[column] for column in roles.inputs),
        heads=heads,
        scores=scores.array() if scored else None,
        logged=tuple(column.array() for column in actions),
        weight=weight.array()[:, 0] if roles.weight else None,
        reading=roles.described(table.names),
    )

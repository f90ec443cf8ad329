"""CSV and its relatives, as engines, libraries and spreadsheets write them."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from statistics import mode

import numpy as np

from dpic.learn.logs.tables import Chunk, Table, number, spread_names
from dpic.policy.errors import DpicError
from dpic.policy.naming import entry_names
from dpic.policy.storage import PathLike

MAX_LINE = 1 << 17  # the csv module's limit for a cell
CHUNK_CELLS = 30_000

_SEPARATORS = "\t;|, "  # the comma comes late, since beside the others it is a decimal mark
_OPENING_LINES = 200
_DECIMAL_COMMA = re.compile(r"[-+\N{MINUS SIGN}]?\d*,\d+(e[-+]?\d+)?", re.I)
_THOUSANDS = re.compile(r"[-+\N{MINUS SIGN}]?[1-9]\d{0,2},\d{3}")

Row = tuple[int, list[str]]
"""A row's number, which a spreadsheet would show beside it, and its cells."""


@dataclass(frozen=True)
class _Layout:
    """What the opening lines say about the rest. `header` is empty if there is none."""

    separator: str
    header: list[str]
    widths: list[int | None]  # for each column, the length of its vectors if it holds any
    first_row: int
    decimal_comma: bool
    plain: np.dtype | None  # of a row, for NumPy's reader, if the rows are such as it reads


@contextmanager
def open_text(path: PathLike) -> Iterator[Table]:
    try:
        with open(path, encoding="utf-8-sig", newline="") as file:
            lines = map(_bounded, iter(lambda: file.readline(MAX_LINE), ""))
            opening = list(islice(lines, _OPENING_LINES))
            layout = _layout(opening, path)
            names = [cell.strip() for cell in layout.header or entry_names("x", len(layout.widths))]
            names[0] = names[0].lstrip("# ")  # as numpy.savetxt writes a header
            chunks = _chunks(chain(opening, lines), layout, path)
            yield Table(path, spread_names(names, layout.widths), chunks, layout.decimal_comma)
    except UnicodeDecodeError as error:
        raise DpicError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from error
    except csv.Error as error:
        raise DpicError(f"{path} is not a usable table: {error}") from error


def _bounded(line: str) -> str:
    if len(line) == MAX_LINE:
        raise csv.Error(f"a line is longer than {MAX_LINE:,} characters")
    return line


def _rows(lines: Iterable[str], separator: str, first: int = 1, count: int | None = None) -> list[Row]:
    """Of the next `count` rows, those that have anything in them."""
    if separator == " ":
        lines = (line.strip().removeprefix("#").strip() for line in lines)
    reader = islice(csv.reader(lines, delimiter=separator, skipinitialspace=True), count)
    return [(row, cells) for row, cells in enumerate(reader, first) if any(map(str.strip, cells))]


def _layout(opening: list[str], path: PathLike) -> _Layout:
    separator = _separator(opening)
    sample = _rows(opening, separator)
    if not sample:
        raise DpicError(f"{path} has no rows of data")
    first_row, header = _header(sample, path)
    first = next((cells for row, cells in sample if row >= first_row), header)
    decimal_comma = _has_decimal_commas(sample)
    kinds = ["f8" if re.search(r"\d", cell) and number(cell) is not None else "O" for cell in first]
    width = len(header or first)
    widths = [len(_vector(cell)) or None for cell in (first + [""] * width)[:width]]
    is_plain = "f8" in kinds and len(kinds) == width and not decimal_comma and not any(widths)
    plain = np.dtype([("", kind) for kind in kinds]) if is_plain else None
    return _Layout(separator, header, widths, first_row, decimal_comma, plain)


def _separator(opening: list[str]) -> str:
    """The first that divides the usual row."""
    for separator in _SEPARATORS:
        if mode([len(cells) for _, cells in reversed(_rows(opening, separator))] or [1]) > 1:
            return separator
    return ","


def _is_number(cell: str) -> bool:
    return number(cell) is not None or number(cell, decimal_comma=True) is not None or bool(_vector(cell))


def _entries(cell: str) -> list[str]:
    """Of a vector as engines and NumPy print one: `(1, 2)`, `[1,2]` or `[1 2]`."""
    cell = cell.strip()
    if cell[:1] + cell[-1:] not in ("()", "[]"):
        return []
    spaced = cell[1:-1].split()
    return [entry.rstrip(",;") for entry in spaced] if len(spaced) > 1 else cell[1:-1].split(",")


def _vector(cell: str) -> list[str]:
    entries = _entries(cell)
    return entries if all(number(entry.replace(",", ".")) is not None for entry in entries) else []


def _header(sample: list[Row], path: PathLike) -> tuple[int, list[str]]:
    """The number of the first row of data, and the header above it, which is empty if there is none.

    The header is the first row that is about as full as the data. Titles and notes above it are not.
    """
    full = mode([sum(bool(cell.strip()) for cell in cells) for _, cells in reversed(sample)])
    candidates = [
        (row, cells) for row, cells in sample if sum(bool(c.strip()) for c in cells[1:]) >= full - 1
    ]
    # In a narrow table a note can be as full as the header, which is then the last row without a number.
    worded = 0
    while full <= 3 and worded + 2 < len(candidates) and not any(map(_is_number, candidates[worded + 1][1])):
        worded += 1
    row, cells = candidates[worded]
    filled = [cell.strip() for cell in cells if cell.strip()]
    if len(filled) > 1 and filled == list(map(str, range(len(filled)))):  # as pandas names nameless columns
        return row + 1, [cell and f"x[{cell.strip()}]" for cell in cells]
    if any(map(_is_number, filled)):
        _refuse_short_header([each for each in sample if each[0] < row], (row, cells), path)
    return (row, []) if all(map(_is_number, filled)) else (row + 1, cells)


def _refuse_short_header(above: list[Row], first: Row, path: PathLike) -> None:
    """A program that writes decimal commas between commas seems to have a title, and no header."""
    for _, cells in above:
        if (
            len(cells) > 1
            and all(cell.strip() and not _is_number(cell) for cell in cells)
            and "#" not in cells[0]
        ):
            raise DpicError(
                f"{path}, row {first[0]} has {len(first[1])} cells, but the header names {len(cells)}; where "
                "numbers have decimal commas or cells hold vectors, separate the cells with semicolons"
            )


def _has_decimal_commas(sample: list[Row]) -> bool:
    """Whether some number has a comma that cannot be a thousands separator."""
    cells = (
        each.strip() for _, row in sample for cell in row if "," in cell for each in _entries(cell) or [cell]
    )
    return any(_DECIMAL_COMMA.fullmatch(cell) and not _THOUSANDS.fullmatch(cell) for cell in cells)


def _chunks(lines: Iterator[str], layout: _Layout, path: PathLike) -> Iterator[Chunk]:
    _rows(lines, layout.separator, count=layout.first_row - 1)
    row = layout.first_row
    while batch := list(islice(lines, CHUNK_CELLS // len(layout.widths) + 1)):
        if columns := _plain_columns(batch, layout):
            yield Chunk(range(row, row + len(batch)), columns)
        # A quoted cell may hold line ends, so as many rows may take more lines.
        elif rows := _data(_rows(chain(batch, lines), layout.separator, row, len(batch)), layout, path):
            numbers, cells = zip(*rows, strict=True)
            yield Chunk(numbers, list(chain(*map(_spread, np.array(cells, dtype=object).T, layout.widths))))
        row += len(batch)


def _spread(cells: np.ndarray, width: int | None) -> list[np.ndarray]:
    """A cell that is no vector of this width fails as a number if the column is used."""
    if width is None:
        return [cells]
    rows = [
        entries if len(entries := _entries(cell)) == width else [f"not {width} numbers"] * width
        for cell in cells
    ]
    return list(np.array(rows, dtype=object).T)


def _plain_columns(lines: list[str], layout: _Layout) -> list[np.ndarray] | None:
    """The columns of lines that hold nothing odd, three times as fast as by the csv module."""
    if layout.plain is None or not lines[0].strip() or any('"' in line or "#" in line for line in lines):
        return None
    separator = None if layout.separator == " " else layout.separator
    try:
        rows = np.loadtxt(lines, layout.plain, comments=None, delimiter=separator, ndmin=1)
    except ValueError:
        return None
    return [rows[name] for name in layout.plain.names or ()] if len(rows) == len(lines) else None


def _data(rows: list[Row], layout: _Layout, path: PathLike) -> list[Row]:
    """Rows of the right width, less comments, and the header where an appended run has written it again."""
    header, width = layout.header, len(layout.widths)
    named = max((index + 1 for index, cell in enumerate(header) if cell.strip()), default=width)
    kept = []
    for row, cells in rows:
        # A full row that starts with a spreadsheet's #DIV/0! is no comment.
        if cells == header or cells[0].startswith("# " if len(cells) == width else "#"):
            continue
        if len(cells) < named or any(map(str.strip, cells[width:])):
            fault = f"ends before column {header[len(cells)]!r}" if len(cells) < len(header) else "is ragged"
            raise DpicError(f"{path}, row {row} {fault}: it has {len(cells)} cells, not {named}")
        kept.append((row, cells[:width] + [""] * (width - len(cells))))  # separators may end a line
    return kept

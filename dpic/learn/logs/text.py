"""CSV and its relatives, as engines, libraries and spreadsheets write them."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from statistics import mode

import numpy as np

from dpic.learn.logs.tables import CHUNK_CELLS, Chunk, Table, number
from dpic.policy.errors import DpicError
from dpic.policy.naming import entry_names
from dpic.policy.storage import PathLike

MAX_LINE = 1 << 22

_SEPARATORS = "\t;|, "  # the comma comes late, since beside the others it is a decimal mark
_OPENING_LINES = 200
_DECIMAL_COMMA = re.compile(r"[-+\N{MINUS SIGN}]?\d*,\d+(e[-+]?\d+)?", re.I)
_THOUSANDS = re.compile(r"[-+\N{MINUS SIGN}]?[1-9]\d{0,2},\d{3}")

Row = tuple[int, list[str]]
"""A row's number, which a spreadsheet would show beside it, and its cells."""


@contextmanager
def open_text(path: PathLike) -> Iterator[Table]:
    try:
        with open(path, encoding="utf-8-sig", newline="") as file:
            lines = map(_bounded, iter(lambda: file.readline(MAX_LINE), ""))
            opening = list(islice(lines, _OPENING_LINES))
            separator = _separator(opening)
            sample = list(_rows(opening, separator))
            if not sample:
                raise DpicError(f"{path} has no rows of data")
            first, header = _header(sample)
            rows = (row for row in _rows(chain(opening, lines), separator) if row[0] >= first)
            names = [cell.strip() for cell in header or entry_names("x", len(sample[-1][1]))]
            names[0] = names[0].lstrip("# ")  # as numpy.savetxt writes a header
            yield Table(path, names, _chunks(rows, header, len(names), path), _has_decimal_commas(sample))
    except UnicodeDecodeError as error:
        raise DpicError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from error
    except csv.Error as error:
        raise DpicError(f"{path} is not a usable table: {error}") from error


def _bounded(line: str) -> str:
    if len(line) == MAX_LINE:
        raise csv.Error(f"a line is longer than {MAX_LINE:,} characters")
    return line


def _rows(lines: Iterable[str], separator: str) -> Iterator[Row]:
    """The rows that have anything in them."""
    if separator == " ":
        lines = (line.strip().removeprefix("#") for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return ((row, cells) for row, cells in enumerate(reader, 1) if any(map(str.strip, cells)))


def _separator(opening: list[str]) -> str:
    """The first that divides the usual row."""
    for separator in _SEPARATORS:
        if mode([len(cells) for _, cells in _rows(opening, separator)][::-1] or [1]) > 1:
            return separator
    return ","


def _is_number(cell: str) -> bool:
    return number(cell) is not None or number(cell, decimal_comma=True) is not None


def _header(sample: list[Row]) -> tuple[int, list[str]]:
    """The number of the first row of data, and the header above it, which is empty if there is none.

    The header is the first row that is about as full as the data. Titles and notes above it are not.
    """
    full = mode([sum(bool(cell.strip()) for cell in cells) for _, cells in reversed(sample)])
    candidates = [
        (row, cells)
        for row, cells in sample
        if sum(bool(cell.strip()) for cell in cells[1:]) >= full - 1 and not _is_note(cells)
    ]
    if not candidates:
        return sample[0][0] + 1, sample[0][1]
    # In a narrow table a note can be as full as the header, which is then the last row without a number.
    worded = 0
    while full <= 3 and worded + 2 < len(candidates) and not any(map(_is_number, candidates[worded + 1][1])):
        worded += 1
    row, cells = candidates[worded]
    return (row, []) if all(_is_number(cell) for cell in cells if cell.strip()) else (row + 1, cells)


def _is_note(cells: list[str]) -> bool:
    """Excel's line that names the separator."""
    return cells[0].lower().startswith("sep=")


def _is_comment(cells: list[str], width: int) -> bool:
    """A full row that starts with a spreadsheet's #DIV/0! or #N/A is no comment."""
    return cells[0].startswith("# " if len(cells) == width else "#")


def _has_decimal_commas(sample: list[Row]) -> bool:
    """Whether some number has a comma that cannot be a thousands separator."""
    cells = (cell.strip() for _, row in sample for cell in row)
    return any(_DECIMAL_COMMA.fullmatch(cell) and not _THOUSANDS.fullmatch(cell) for cell in cells)


def _chunks(rows: Iterator[Row], header: list[str], width: int, path: PathLike) -> Iterator[Chunk]:
    """Rows in chunks, less comments, and the header where an appended run has written it again."""
    named = max((index + 1 for index, cell in enumerate(header) if cell.strip()), default=width)
    data = (row for row in rows if row[1] != header and not _is_comment(row[1], width))
    while batch := list(islice(data, CHUNK_CELLS // width + 1)):
        for row, cells in batch:
            if len(cells) != width:
                if len(cells) < named or any(map(str.strip, cells[width:])):
                    fault = (
                        f"ends before column {header[len(cells)]!r}"
                        if len(cells) < len(header)
                        else "is ragged"
                    )
                    raise DpicError(f"{path}, row {row} {fault}: it has {len(cells)} cells, not {named}")
                cells[:] = (cells + [""] * width)[:width]  # separators at the end of a line mean nothing
        numbers, table = zip(*batch, strict=True)
        yield Chunk(numbers, list(np.array(table, dtype=object).T))

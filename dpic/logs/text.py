"""CSV and JSON lines, as engines, libraries and spreadsheets write them, perhaps compressed with gzip."""

import csv
import gzip
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from itertools import chain, islice
from statistics import mode
from typing import Any

import numpy as np

from dpic.base.errors import DpicError
from dpic.base.storage import PathLike
from dpic.files.archives import reading
from dpic.logs.cells import OPENING_ROWS, Layout, Row, filled, find_layout
from dpic.logs.columns import BOOKKEEPING
from dpic.logs.log import check_size
from dpic.logs.tables import Chunk, Table, number

MAX_LINE = 1 << 17  # the csv module's limit for a cell

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_SEPARATORS = "\t;|, "  # the comma comes late, since beside the others it is a decimal mark


@contextmanager
def _lines(path: PathLike) -> Iterator[Iterator[str]]:
    def bounded(line: str) -> str:
        if len(line) == MAX_LINE:
            raise DpicError(f"in {path}, a line is longer than {MAX_LINE:,} characters")
        return line

    is_packed = os.fspath(path).lower().endswith(".gz")
    with reading(str(path), "table"), gzip.open(path) if is_packed else open(path, "rb") as file:
        sample = file.read(MAX_LINE)
        while block := file.read(MAX_LINE):
            if sample.isascii() and not block.isascii():  # the first accent may come late
                sample = block + file.read(3)
            if is_packed:
                check_size(path, file.tell(), os.path.getsize(path))
        file.seek(0)
        found = _encoding(sample, path)
        text = TextIOWrapper(file, found, newline="")
        try:
            yield map(bounded, iter(lambda: text.readline(MAX_LINE), ""))
        except UnicodeError:
            raise DpicError(f"{path} is not {found} text throughout; save it as UTF-8") from None
        except csv.Error as error:
            raise DpicError(f"{path} is not a usable table: {error}") from error


def _encoding(sample: bytes, path: PathLike) -> str:
    if sample.isascii() and b"\0" not in sample:  # spares the usual log the detector's memory
        return "utf-8"
    import chardet

    if found := chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"]:
        return found
    raise DpicError(f"{path} is not text; if it is a workbook or compressed, its name must say so")


@contextmanager
def open_csv(path: PathLike) -> Iterator[Table]:
    with _lines(path) as lines:
        opening = list(islice(lines, OPENING_ROWS))
        separator = next((each for each in _SEPARATORS if _usual_width(_rows(opening, each)) > 1), ",")
        layout = find_layout(path, _rows(opening, separator), may_group=separator in ";\t")
        yield layout.table(_chunks(chain(opening, lines), separator, layout))


def _usual_width(rows: list[Row]) -> int:
    return mode([len(cells) for _, cells in reversed(rows)] or [1])


def _rows(lines: Iterable[str], separator: str, first: int = 1, count: int | None = None) -> list[Row]:
    """Of the next `count` rows, those that have anything in them."""
    if separator == " ":
        lines = (line.strip().removeprefix("#").strip() for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return list(filled(enumerate(islice(reader, count), first)))


def _chunks(lines: Iterator[str], separator: str, layout: Layout) -> Iterator[Chunk]:
    row, first = layout.first
    _rows(lines, separator, count=row - 1)
    kinds = ["f8" if re.search(r"\d", cell) and number(cell) is not None else "O" for cell in first]
    row_type = np.dtype([("", kind) for kind in kinds])
    odd = '"#' if layout.mark == "." else '"#.,'
    is_plain = "f8" in kinds and len(first) == len(layout.widths) and not any(layout.widths)
    while batch := list(islice(lines, layout.chunk_rows)):
        if is_plain and (columns := _plain_columns(batch, separator, row_type, odd)):
            yield Chunk(range(row, row + len(batch)), columns)
        else:  # a quoted cell may hold line ends, so as many rows may take more lines
            yield from layout.chunks(_rows(chain(batch, lines), separator, row, len(batch)))
        row += len(batch)


def _plain_columns(lines: list[str], separator: str, kinds: np.dtype, odd: str) -> list[np.ndarray] | None:
    """The columns of lines that hold nothing `odd`, three times as fast as by the csv module."""
    if not lines[0].strip() or any(map("".join(lines).__contains__, odd)):
        return None
    try:
        rows = np.loadtxt(lines, kinds, comments=None, delimiter=separator.strip(" ") or None, ndmin=1)
    except ValueError:
        return None
    return [rows[name] for name in kinds.names or ()] if len(rows) == len(lines) else None


@contextmanager
def open_json_lines(path: PathLike) -> Iterator[Table]:
    with _lines(path) as lines:
        records = ((row, _record(line, f"{path}, row {row}")) for row, line in filled(enumerate(lines, 1)))
        opening = list(islice(records, OPENING_ROWS))
        keys = dict.fromkeys(key for _, record in opening for key in record)
        if not keys:
            raise DpicError(f"{path} has no rows of data")

        def as_row(row: int, record: dict[str, str]) -> Row:
            if new := [key for key in record if key not in keys and not BOOKKEEPING.fullmatch(key)]:
                raise DpicError(f"{path}, row {row} has the key {new[0][:40]!r}, which the first rows lack")
            return row, [record.get(key, "") for key in keys]

        layout = Layout(path, list(keys), as_row(*opening[0]))
        yield layout.table(layout.chunks(as_row(*each) for each in chain(opening, records)))


def _record(line: str, place: str) -> dict[str, str]:
    try:
        record = json.loads(line, object_pairs_hook=tuple)
    except ValueError as error:
        raise DpicError(f"{place} is not JSON: {getattr(error, 'msg', 'a number is too long')}") from error
    if not isinstance(record, tuple):
        raise DpicError(f'{place} is not an object, such as {{"speed": 1.5, "action": 0}}')
    cells = list(_flattened(record))
    if len(found := dict(cells)) < len(cells):
        raise DpicError(f"{place} has a key twice")
    return found


def _flattened(pairs: tuple[tuple[str, Any], ...], prefix: str = "") -> Iterator[tuple[str, str]]:
    """An inner object's keys become `outer.inner`, and nested lists one vector."""
    for key, value in pairs:
        if isinstance(value, tuple):
            yield from _flattened(value, f"{prefix}{key}.")
        elif isinstance(value, list):
            yield prefix + key, "[" + re.sub(r"[][']", "", str(value)) + "]"
        else:
            yield prefix + key, "" if value is None else str(value)

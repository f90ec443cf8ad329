"""From rows of text cells, as a CSV file or a workbook has them, to a table."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from statistics import mode
from typing import TypeVar

import numpy as np

from dpic.base.errors import DpicError
from dpic.base.naming import entry_names
from dpic.base.storage import PathLike
from dpic.logs.tables import Chunk, Table, decimal_mark, number, spread_names

OPENING_ROWS = 200
CHUNK_CELLS = 30_000

Row = tuple[int, list[str]]
"""A row's number, which a spreadsheet would show beside it, and its cells."""
_Texts = TypeVar("_Texts", bound=Sequence[str])


@dataclass(frozen=True)
class Layout:
    path: PathLike
    header: list[str]  # empty if there is none
    first: Row  # of data
    mark: str | None = "."

    @cached_property
    def widths(self) -> list[int | None]:
        """For each column, the length of its vectors if it holds any."""
        cells = self.first[1] + [""] * len(self.header)
        return [len(_vector(cell)) or None for cell in cells[: len(self.header or self.first[1])]]

    @property
    def chunk_rows(self) -> int:
        return CHUNK_CELLS // sum(width or 1 for width in self.widths) + 1

    def table(self, chunks: Iterator[Chunk]) -> Table:
        names = [cell.strip() for cell in self.header or entry_names("x", len(self.widths))]
        names[0] = names[0].lstrip("# ")  # as numpy.savetxt writes a header
        return Table(self.path, spread_names(names, self.widths), chunks, self.mark)

    def chunks(self, rows: Iterable[Row]) -> Iterator[Chunk]:
        data = self._data(rows)
        while batch := list(islice(data, self.chunk_rows)):
            numbers, cells = zip(*batch, strict=True)
            yield Chunk(numbers, list(chain(*map(_spread, np.array(cells, dtype=object).T, self.widths))))

    def _data(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Rows of the right width, less titles, comments, and the header that an appended run repeats."""
        header, width = self.header, len(self.widths)
        named = max((index + 1 for index, cell in enumerate(header) if cell.strip()), default=width)
        for row, cells in rows:
            # A full row that starts with a spreadsheet's #DIV/0! is no comment.
            is_comment = cells[0].startswith("# " if len(cells) == width and any(cells[width > 1 :]) else "#")
            if row < self.first[0] or cells == header or is_comment:
                continue
            if len(cells) < named or any(map(str.strip, cells[width:])):
                fault = f"ends before column {header[len(cells)]!r}" if header[len(cells) :] else "is ragged"
                raise DpicError(f"{self.path}, row {row} {fault}: it has {len(cells)} cells, not {named}")
            yield row, cells[:width] + [""] * (width - len(cells))  # separators may end a line


def filled(rows: Iterable[tuple[int, _Texts]]) -> Iterator[tuple[int, _Texts]]:
    return (row for row in rows if any(map(str.strip, row[1])))


def find_layout(path: PathLike, opening: list[Row], may_group: bool = False) -> Layout:
    """The header and decimal mark that the first rows show. With `may_group`, 1.000 may be a thousand."""
    if not opening:
        raise DpicError(f"{path} has no rows of data")
    start, header = _header(opening, path)
    data = [(row, cells) for row, cells in opening if row >= start and not cells[0].startswith("# ")]
    marks = [decimal_mark(each) for _, cells in data for cell in cells for each in _entries(cell) or [cell]]
    mark = mode(list(filter(None, marks)) or [None if may_group else "."])
    return Layout(path, header, data[0] if data else (start, header), mark)


def _header(opening: list[Row], path: PathLike) -> tuple[int, list[str]]:
    """The number of the first row of data, and the header above it, which is empty if there is none.

    The header is the first row that is about as full as the data. Titles and notes above it are not.
    """
    full = mode([sum(bool(cell.strip()) for cell in cells) for _, cells in reversed(opening)])
    rows = [(row, cells) for row, cells in opening if sum(bool(c.strip()) for c in cells[1:]) >= full - 1]
    # In a narrow table a note can be as full as the header, which is then the last row without a number.
    while full <= 3 and len(rows) > 2 and not any(map(is_number, rows[1][1])):
        del rows[0]
    row, cells = rows[0]
    texts = [cell.strip() for cell in cells if cell.strip()]
    if len(texts) > 1 and texts == list(map(str, range(len(texts)))):  # as pandas names nameless columns
        return row + 1, [cell and f"x[{cell.strip()}]" for cell in cells]
    # A program that writes decimal commas between commas seems to have a title, and no header.
    for above in (each for at, each in opening if at < row and any(map(is_number, texts))):
        if len(above) > 1 and "#" not in above[0] and all(c.strip() and not is_number(c) for c in above):
            raise DpicError(
                f"{path}, row {row} has {len(cells)} cells, but the header names {len(above)}; where "
                "numbers have decimal commas or cells hold vectors, separate the cells with semicolons"
            )
    return (row, []) if all(map(is_number, texts)) else (row + 1, cells)


def is_number(cell: str) -> bool:
    return number(cell.replace(",", ".")) is not None or bool(_vector(cell))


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


def _spread(cells: np.ndarray, width: int | None) -> list[np.ndarray]:
    """A column for each entry of vectors. A cell of another width fails as a number if it is used."""
    if width is None:
        return [cells]
    rows = [each if len(each) == width else [f"not {width} numbers"] * width for each in map(_entries, cells)]
    return list(np.array(rows, dtype=object).T)

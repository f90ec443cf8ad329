"""Excel workbooks."""

import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any

from dpic.base.errors import DpicError, excerpt
from dpic.base.storage import PathLike
from dpic.files.archives import reading
from dpic.logs.cells import OPENING_ROWS, Row, filled, find_layout, is_number
from dpic.logs.columns import listed
from dpic.logs.log import check_size
from dpic.logs.tables import Table


@contextmanager
def open_workbook(path: PathLike) -> Iterator[Table]:
    """The table on the one sheet that holds numbers."""
    from python_calamine import CalamineError, CalamineWorkbook

    with reading(str(path), "workbook"), zipfile.ZipFile(path) as archive:
        check_size(path, sum(member.file_size for member in archive.infolist()), os.path.getsize(path))
    sheets = {}
    try:
        with CalamineWorkbook.from_path(path) as book:
            for name in book.sheet_names:
                rows = _rows(book.get_sheet_by_name(name, load_merged_cells=False))
                opening = list(islice(rows, OPENING_ROWS))
                if any(is_number(cell) for _, cells in opening for cell in cells):
                    sheets[name] = opening, rows
    except CalamineError as error:
        raise DpicError(f"{path} is not a usable workbook: {excerpt(error)}") from error
    if len(sheets) > 1:
        raise DpicError(
            f"{path} has data on the sheets {listed(list(sheets))}; save the log's sheet as a file of its own"
        )
    if not sheets:
        raise DpicError(f"{path} has no sheet with numbers, each in a cell of its own")
    ((opening, rows),) = sheets.values()
    layout = find_layout(path, opening)
    yield layout.table(layout.chunks(chain(opening, rows)))


def _rows(sheet: Any) -> Iterator[Row]:
    rows = sheet.iter_rows(preserve_errors=True) if sheet.height else ()
    return filled(enumerate((list(map(_text, row)) for row in rows), 1))


def _text(cell: object) -> str:
    """A number's text reads back as the same number. An error, such as #DIV/0!, has a `value`."""
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(getattr(cell, "value", cell))

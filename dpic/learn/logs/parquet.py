"""Parquet files. A column of lists, such as `obs`, becomes the columns `obs[0]`, `obs[1]` and so on."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np

from dpic.learn.logs.log import check_size
from dpic.learn.logs.tables import Chunk, Table
from dpic.policy.errors import DpicError, import_extra
from dpic.policy.naming import entry_names
from dpic.policy.storage import PathLike

_CHUNK_ROWS = 16_384


@contextmanager
def open_parquet(path: PathLike) -> Iterator[Table]:
    arrow, parquet = import_extra("pyarrow", "parquet"), import_extra("pyarrow.parquet", "parquet")
    try:
        with open(path, "rb") as source:
            file = parquet.ParquetFile(source, buffer_size=1 << 18, pre_buffer=False)
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            cells = sum(g.column(index).num_values for g in groups for index in range(g.num_columns))
            check_size(path, 4 * cells, os.path.getsize(path))
            batches = file.iter_batches(_CHUNK_ROWS, use_threads=False)
            first = next(batches, None)
            if first is None:
                raise DpicError(f"{path} has no rows of data")
            widths = [_width(column) for column in first.columns]
            parts = zip(first.column_names, widths, strict=True)
            names = [[name] if width is None else entry_names(name, width) for name, width in parts]
            yield Table(path, list(chain(*names)), _chunks(chain([first], batches), widths, path))
    except (arrow.ArrowException, UnicodeDecodeError) as error:
        raise DpicError(f"{path} is not a usable Parquet file: {ascii(str(error)[:200])[1:-1]}") from error


def _width(column: Any) -> int | None:
    """The length of the first list, in a column of lists."""
    return len(column[0].as_py() or ()) if hasattr(column, "value_lengths") else None


def _chunks(batches: Iterator[Any], widths: list[int | None], path: PathLike) -> Iterator[Chunk]:
    start = 1
    for batch in batches:
        rows, columns = range(start, start + batch.num_rows), []
        for name, column, width in zip(batch.column_names, batch.columns, widths, strict=True):
            if width is None:
                columns.append(_values(column))
                continue
            lengths = column.value_lengths().fill_null(0).to_numpy()
            if (wrong := lengths != width).any():
                row = int(wrong.argmax())
                raise DpicError(
                    f"{path}, row {rows[row]}, column {name!r} has {lengths[row]} entries, not {width}"
                )
            columns += list(_values(column.flatten()).reshape(len(rows), width).T)
        yield Chunk(rows, columns)
        start = rows.stop


def _values(column: Any) -> np.ndarray:
    """Numbers as they are, with NaN for a null; all else as objects."""
    values = column.to_numpy(zero_copy_only=False)
    return values if values.dtype.kind in "biuf" else values.astype(object)

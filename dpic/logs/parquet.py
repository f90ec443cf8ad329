"""Parquet files. A column of lists, such as `obs`, becomes the columns `obs[0]`, `obs[1]` and so on."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np

from dpic.base.errors import DpicError, excerpt, import_extra
from dpic.base.storage import PathLike
from dpic.logs.log import check_size
from dpic.logs.tables import Chunk, Table, spread_names

_CHUNK_ROWS = 16_384


@contextmanager
def open_parquet(path: PathLike) -> Iterator[Table]:
    arrow, parquet = import_extra("pyarrow", "parquet"), import_extra("pyarrow.parquet", "parquet")
    try:
        with open(path, "rb") as source:
            schema = parquet.read_metadata(source).schema
            # As a dictionary, a text that every row repeats is in memory once.
            texts = [index for index, each in enumerate(schema) if each.physical_type == "BYTE_ARRAY"]
            file = parquet.ParquetFile(source, buffer_size=1 << 18, pre_buffer=False, read_dictionary=texts)
            check_size(path, _unpacked_bytes(file), os.path.getsize(path))
            batches = file.iter_batches(_CHUNK_ROWS, use_threads=False)
            first = next(batches, None)
            if first is None:
                raise DpicError(f"{path} has no rows of data")
            widths = [_width(column) for column in first.columns]
            yield Table(
                path, spread_names(first.column_names, widths), _chunks(chain([first], batches), widths)
            )
    except (arrow.ArrowException, UnicodeDecodeError) as error:
        raise DpicError(f"{path} is not a usable Parquet file: {excerpt(error)}") from error


def _unpacked_bytes(file: Any) -> int:
    """Only a column's own record says how long its lists are, and pyarrow aborts on a damaged one."""
    lists = [index for index, column in enumerate(file.schema) if column.max_repetition_level]
    if lists:
        file.reader.scan_contents(lists)  # raises instead, and keeps nothing in memory
    size = 0
    for group in map(file.metadata.row_group, range(file.num_row_groups)):
        cells = group.num_rows * group.num_columns + sum(group.column(index).num_values for index in lists)
        size += max(4 * cells, group.total_byte_size)
    return size


def _width(column: Any) -> int | None:
    """The length of the first list, in a column of lists."""
    return len(column[0].as_py() or ()) if hasattr(column, "value_lengths") else None


def _chunks(batches: Iterator[Any], widths: list[int | None]) -> Iterator[Chunk]:
    start = 1
    for batch in batches:
        parts = (_expanded(column, width) for column, width in zip(batch.columns, widths, strict=True))
        yield Chunk(range(start, start + batch.num_rows), list(chain(*parts)))
        start += batch.num_rows


def _expanded(column: Any, width: int | None) -> list[np.ndarray]:
    if width is None:
        return [_values(column)]
    lengths = column.value_lengths().fill_null(0).tolist()
    if set(lengths) == {width}:
        return list(_values(column.flatten()).reshape(len(column), width).T)
    # Ragged lists are a fault only in a column that is used, where these cells fail as numbers.
    return [np.array([0 if n == width else f"{n} entries, not {width}" for n in lengths], object)] * width


def _values(column: Any) -> np.ndarray:
    """Numbers as they are, with NaN for a null; all else as objects."""
    if hasattr(column, "dictionary"):
        return np.asarray(
            np.append(_values(column.dictionary).astype(object), [None])[column.indices.fill_null(-1)]
        )
    values = column.to_numpy(zero_copy_only=False)
    return np.asarray(values if values.dtype.kind in "biuf" else values.astype(object))

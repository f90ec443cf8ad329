"""A log from a file. A new format is a function that opens it as a `Table`, and an entry in `_FORMATS`."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from dpic.base.errors import DpicError, excerpt
from dpic.base.storage import PathLike
from dpic.logs.arrays import Arrays, open_arrays, read_arrays, read_input_arrays
from dpic.logs.log import Choice, Log
from dpic.logs.options import ACTION_TYPES, LogOptions
from dpic.logs.parquet import open_parquet
from dpic.logs.tables import Table, read_inputs, read_table
from dpic.logs.text import open_csv, open_json_lines
from dpic.logs.workbook import open_workbook

_TEXT = {".csv": open_csv, ".tsv": open_csv, ".txt": open_csv, ".jsonl": open_json_lines}
_FORMATS: dict[str, Callable[[PathLike], AbstractContextManager[Table | Arrays]]] = {
    ".npz": open_arrays,
    **_TEXT,
    ".xlsx": open_workbook,
    ".parquet": open_parquet,
    ".pq": open_parquet,
}
SUFFIXES = tuple(_FORMATS)
_UNREAD_SUFFIXES = (".xls", ".ods", ".npy")


def is_log(path: PathLike) -> bool:
    """Whether a file is meant as a log, if perhaps of a kind that is not read."""
    return _suffix(path) in (*SUFFIXES, *_UNREAD_SUFFIXES)


def _suffix(path: PathLike) -> str:
    """The suffix that tells a file's format: that of `log.csv.gz` is `.csv`."""
    inner = Path(os.fspath(path).lower().removesuffix(".gz")).suffix
    return inner if inner in _TEXT else Path(path).suffix.lower()


def read_log(path: PathLike, options: LogOptions | None = None, *, labelled: bool = True) -> Log:
    """The log in a file. Unless `labelled`, a teacher will label it, and actions are kept as `logged`."""
    options = options or LogOptions()
    if options.action_type not in (None, *ACTION_TYPES):
        raise DpicError(f"actions are 'discrete' or 'continuous', not {options.action_type!r}")
    with _opened(path) as source:
        if isinstance(source, Table):
            return read_table(source, options, labelled)
        return read_arrays(source, options, labelled)


def read_observations(path: PathLike, wanted: Sequence[str], choose: Choice, columns: Sequence[str]) -> Log:
    """The inputs alone, as they are written: the `columns` if given, else those that `choose` picks."""
    with _opened(path) as source:
        if isinstance(source, Table):
            return read_inputs(source, wanted, choose, columns)
        return read_input_arrays(source, wanted, choose, columns)


@contextmanager
def _opened(path: PathLike) -> Iterator[Table | Arrays]:
    suffix = _suffix(path)
    if suffix not in SUFFIXES:
        raise DpicError(f"{path} is not a kind of log that dpic reads; save it as {', '.join(SUFFIXES)}")
    try:
        if os.path.isfile(path) and not os.path.getsize(path):
            raise DpicError(f"{path} is empty")
        with _FORMATS[suffix](path) as source:
            yield source
    except OSError as error:
        raise DpicError(f"cannot read {path}: {error.strerror or excerpt(error)}") from error
    except MemoryError:
        raise DpicError(f"{path} is damaged, or too large for this machine's memory") from None

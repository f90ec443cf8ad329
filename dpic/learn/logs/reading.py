"""A log from a file of any of the formats."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from dpic.learn.logs.arrays import read_arrays, read_input_arrays
from dpic.learn.logs.log import Log
from dpic.learn.logs.options import ACTION_TYPES, LogOptions
from dpic.learn.logs.parquet import open_parquet
from dpic.learn.logs.tables import Table, read_inputs, read_table
from dpic.learn.logs.text import open_text
from dpic.policy.errors import DpicError, excerpt
from dpic.policy.storage import PathLike

PARQUET_SUFFIXES = (".parquet", ".pq")
SUFFIXES = (".npz", ".csv", ".tsv", ".txt", *PARQUET_SUFFIXES)
_UNREAD_SUFFIXES = (".xlsx", ".xls", ".ods", ".jsonl", ".npy")


def is_log(path: PathLike) -> bool:
    """Whether a file is meant as a log, if perhaps of a kind that is not read."""
    return Path(path).suffix.lower() in (*SUFFIXES, *_UNREAD_SUFFIXES)


def read_log(path: PathLike, options: LogOptions | None = None, *, labelled: bool = True) -> Log:
    """With `labelled` false, a teacher will label the observations, and any actions are kept as `logged`."""
    options = options or LogOptions()
    if options.action_type not in (None, *ACTION_TYPES):
        raise DpicError(f"actions are 'discrete' or 'continuous', not {options.action_type!r}")
    return _read(
        path,
        partial(read_arrays, options=options, labelled=labelled),
        partial(read_table, options=options, labelled=labelled),
    )


def read_observations(path: PathLike, names: Sequence[str]) -> Log:
    """The inputs alone, as they are written. From a table that has columns of all these names, those."""
    return _read(path, read_input_arrays, partial(read_inputs, wanted=names))


def _read(path: PathLike, from_arrays: Callable[[PathLike], Log], from_table: Callable[[Table], Log]) -> Log:
    suffix = Path(path).suffix.lower()
    if suffix not in SUFFIXES:
        raise DpicError(f"{path} is not a kind of log that dpic reads; save it as {', '.join(SUFFIXES)}")
    try:
        if os.path.isfile(path) and not os.path.getsize(path):
            raise DpicError(f"{path} is empty")
        if suffix == ".npz":
            return from_arrays(path)
        with open_parquet(path) if suffix in PARQUET_SUFFIXES else open_text(path) as table:
            return from_table(table)
    except OSError as error:
        raise DpicError(f"cannot read {path}: {error.strerror or excerpt(error)}") from error
    except MemoryError:
        raise DpicError(f"{path} is damaged, or too large for this machine's memory") from None

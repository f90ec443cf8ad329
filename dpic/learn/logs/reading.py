"""A log from a file of any of the formats."""

import os
from pathlib import Path

from dpic.learn.logs import PARQUET_SUFFIXES, SUFFIXES, is_log
from dpic.learn.logs.arrays import read_arrays
from dpic.learn.logs.log import Log
from dpic.learn.logs.options import ACTION_TYPES, LogOptions
from dpic.learn.logs.parquet import open_parquet
from dpic.learn.logs.tables import read_table
from dpic.learn.logs.text import open_text
from dpic.policy.errors import DpicError
from dpic.policy.storage import PathLike


def read_log(path: PathLike, options: LogOptions | None = None, *, labelled: bool = True) -> Log:
    """With `labelled` false, only the observations are wanted: a teacher will label them."""
    options, suffix = options or LogOptions(), Path(path).suffix.lower()
    if not is_log(path):
        raise DpicError(f"{path} is not a log, whose name ends in one of {', '.join(SUFFIXES)}")
    if options.action_type not in (None, *ACTION_TYPES):
        raise DpicError(f"actions are 'discrete' or 'continuous', not {options.action_type!r}")
    try:
        if os.path.isfile(path) and not os.path.getsize(path):
            raise DpicError(f"{path} is empty")
        if suffix == ".npz":
            return read_arrays(path, options, labelled)
        with open_parquet(path) if suffix in PARQUET_SUFFIXES else open_text(path) as table:
            return read_table(table, options, labelled)
    except OSError as error:
        raise DpicError(f"cannot read {path}: {error.strerror or ascii(str(error)[:200])}") from error
    except MemoryError:
        raise DpicError(f"{path} is damaged, or too large for this machine's memory") from None

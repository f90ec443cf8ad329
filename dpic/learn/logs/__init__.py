"""Logs of observations, with or without what a policy made of them."""

from pathlib import Path

from dpic.policy.storage import PathLike

TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
PARQUET_SUFFIXES = (".parquet", ".pq")
SUFFIXES = (".npz", *TEXT_SUFFIXES, *PARQUET_SUFFIXES)


def is_log(path: PathLike) -> bool:
    return Path(path).suffix.lower() in SUFFIXES

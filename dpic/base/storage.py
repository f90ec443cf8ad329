"""Bounded reads and atomic writes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from dpic.base.errors import DpicError

PathLike = str | os.PathLike[str]

MAX_FILE_BYTES = 1 << 30
MAX_UNPACKED_BYTES = 256 << 20


def read_bytes(path: PathLike, limit: int = MAX_FILE_BYTES) -> bytes:
    """The whole of a file that is neither empty nor larger than `limit`."""
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            # A pipe reports no size, so it is read up to the limit.
            data = b"" if size > limit else file.read(size or limit + 1)
    except OSError as error:
        raise DpicError(f"cannot read {path}: {error.strerror}") from error
    if max(size, len(data)) > limit:
        raise DpicError(f"{path} is larger than the limit of {limit >> 20} MiB")
    if not data:
        raise DpicError(f"{path} is empty")
    return data


def decode(data: bytes, path: PathLike) -> str:
    """UTF-8 text, less its byte-order mark."""
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise DpicError(f"{path} is not UTF-8 text (byte {error.start}); save it as UTF-8") from error


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is whole and on disk."""
    target = Path(os.path.realpath(path))
    draft = target.parent / f".{target.name[:100]}.{os.urandom(4).hex()}.part"
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            with open(path, "wb") as device:  # /dev/null or a pipe must not be replaced
                yield device
            return
        try:
            with open(draft, "xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                draft.chmod(target.stat().st_mode)
            os.replace(draft, target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise DpicError(f"cannot write {path}: {error.strerror}") from error


def write(path: PathLike, content: str | bytes) -> None:
    """Replace a file atomically. Text is written as UTF-8 with its line ends as they are."""
    with replacing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def check_output(path: PathLike, *inputs: object) -> None:
    """Refuse, before long work starts, an output that cannot be written or that is one of the inputs."""
    target = Path(path)
    if target.is_dir():
        raise DpicError(f"cannot write {path}: it is a folder")
    if not target.parent.is_dir():
        raise DpicError(f"cannot write {path}: there is no folder {target.parent}")
    for source in inputs:
        is_file = isinstance(source, str | os.PathLike) and os.path.isfile(source)
        if is_file and target.exists() and target.samefile(str(source)):
            raise DpicError(f"cannot write {path}: it is also an input")

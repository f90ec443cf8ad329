"""Zip archives with a cap on what they unpack to, and one message for all damage."""

import io
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from dpic.base.errors import DpicError, excerpt
from dpic.base.storage import MAX_UNPACKED_BYTES

MAGIC = b"PK\x03\x04"

# What fields of the wrong type or size raise on their way through a reader.
_DAMAGE = (
    *(ArithmeticError, AttributeError, EOFError, LookupError, RuntimeError, TypeError, ValueError),
    *(struct.error, zipfile.BadZipFile, zlib.error),
)


@contextmanager
def reading(name: str, kind: str) -> Iterator[None]:
    """Report what goes wrong inside as damage to the file."""
    try:
        yield
    except DpicError:
        raise
    except _DAMAGE as error:
        cause = excerpt(error)
        cause = f"{cause} is missing" if isinstance(error, KeyError) else cause or "it ends too soon"
        raise DpicError(f"{name} is not a usable {kind}: {cause}") from error


class Archive:
    def __init__(self, data: bytes, name: str) -> None:
        self._name = name
        self._room = MAX_UNPACKED_BYTES
        try:
            self._zip = zipfile.ZipFile(io.BytesIO(data))
            if min(entry.header_offset for entry in self._zip.infolist()):
                raise EOFError  # with its own end gone, a checkpoint opens as one of the archives inside it
        except _DAMAGE as error:
            raise DpicError(f"{name} is a zip archive that is cut short or damaged") from error
        # Archives made by hand often hold one folder, and on a Mac a second, hidden one.
        paths = [path for path in self._zip.namelist() if not path.startswith("__MACOSX/")]
        folder = paths[0].partition("/")[0] + "/" if paths else ""
        self._folder = folder if all(path.startswith(folder) for path in paths) else ""
        self.names = {path.removeprefix(self._folder) for path in paths}

    def read(self, member: str) -> bytes:
        if member not in self.names:
            raise KeyError(member)
        entry = self._zip.getinfo(self._folder + member)
        self._room -= entry.file_size
        if self._room < 0:
            raise DpicError(f"{self._name} unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 20} MiB")
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # zipfile bounds no other
            raise DpicError(f"{self._name} is compressed by a method other than deflate")
        with self._zip.open(entry) as file:
            return file.read(entry.file_size)

"""The allow-list unpickler. Nothing that a file names is imported or called."""

import io
import pickle
import re
import struct
import zlib
from collections.abc import Callable
from functools import cache
from typing import Any

from dpic.base.errors import DpicError, excerpt
from dpic.base.storage import MAX_UNPACKED_BYTES
from dpic.files.pickles_records import MAX_OPCODES, Record

__all__ = ["Record", "is_pickle", "unpickle", "unpickle_at"]

_ZLIB = (b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda", b"\x1f\x8b")
_BZ2 = (b"BZh",)
_LZMA = (b"\xfd7zXZ", b"\x5d\x00")
_LZ4 = b"\x04\x22\x4d\x18"
_PROTOCOLS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_OLD_PROTOCOLS = (b"ccopy_reg\n", b"ccopyreg\n", b"(dp0\n", b"}q\x00")

# What malformed opcodes, or well-formed ones on operands of the wrong type, raise.
_MALFORMED = (
    pickle.UnpicklingError,
    struct.error,
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    TypeError,
    ValueError,
)


def is_pickle(data: bytes) -> bool:
    """Whether the bytes start as a pickle or a compressed joblib dump does."""
    return data.startswith((*_PROTOCOLS, *_OLD_PROTOCOLS, *_ZLIB, *_BZ2, *_LZMA, _LZ4))


def unpickle(data: bytes, name: str, persistent: Callable[[Any], Any] | None = None) -> Any:
    """The contents of a pickle or joblib dump; `name` is the file's, for messages.

    Builtin data and numpy arrays (read-only), dtypes and scalars come back as themselves, ordered and
    default dicts as dicts, a bytearray as bytes, and all else as a `Record`. `persistent` maps a
    persistent id to its object.
    """
    if not _is_plain(data):
        return unpickle_at(_decompress(data, name), 0, name, persistent)[0]
    try:
        return pickle.loads(data)
    except _MALFORMED as error:
        raise _damaged(name, error) from error


def unpickle_at(
    data: bytes, start: int, name: str, persistent: Callable[[Any], Any] | None = None
) -> tuple[Any, int]:
    """The pickle that begins at `start`, and the offset of its end."""
    from dpic.files.pickles_machine import Machine, Refused  # plain data needs neither it nor numpy

    stream = io.BytesIO(data)
    stream.seek(start)
    try:
        return Machine(stream, len(data), persistent).load(), stream.tell()
    except Refused as error:
        raise DpicError(f"{name} {error}") from error
    except DpicError:
        raise
    except _MALFORMED as error:
        raise _damaged(name, error) from error


def _damaged(name: str, error: Exception) -> DpicError:
    cause = "it ends too soon" if isinstance(error, EOFError | struct.error) else excerpt(error, 80)
    return DpicError(f"{name} is damaged or is not a pickle: {cause}")


@cache
def _plain_run() -> re.Pattern[bytes]:
    """A run of the fixed-size opcodes of numbers, lists and dicts."""
    return re.compile(
        rb"(?:[GJKMhjq\x80\x95](?:(?<=[G\x95]).{8}|(?<=[Khq\x80]).|(?<=M)..|(?<=[Jj]).{4})"
        rb"|[\](}aesuN\x88\x89\x94])*+",
        re.DOTALL,
    )


# The opcodes of text, bytes and long integers, with the width of the length that follows each.
_LENGTH_WIDTHS = {0x8C: 1, 0x43: 1, 0x8A: 1, 0x58: 4, 0x42: 4, 0x8D: 8, 0x8E: 8}


def _is_plain(data: bytes) -> bool:
    """Whether the C unpickler is safe on this: no names, no tuples to hash, no memo index to allocate for."""
    if data.count(pickle.EMPTY_LIST) + data.count(pickle.EMPTY_DICT) > MAX_OPCODES:
        return False  # each of these bytes would take 64 of memory, and only the slow machine counts
    run, at = _plain_run().match, 0
    while at < len(data) and (match := run(data, at)) and (at := match.end()) < len(data):
        width = _LENGTH_WIDTHS.get(data[at])
        if width is None:
            return at == len(data) - 1 and data[at:] == pickle.STOP
        at += 1 + width + int.from_bytes(data[at + 1 : at + 1 + width], "little")
    return False


def _decompress(data: bytes, name: str) -> bytes:
    import bz2
    import lzma

    decompressor: Any
    if data.startswith(_ZLIB):
        decompressor = zlib.decompressobj(zlib.MAX_WBITS | 32)  # with a zlib or a gzip header
    elif data.startswith(_BZ2):
        decompressor = bz2.BZ2Decompressor()
    elif data.startswith(_LZMA):
        decompressor = lzma.LZMADecompressor(memlimit=MAX_UNPACKED_BYTES)
    elif data.startswith(_LZ4):
        raise DpicError(f"{name} is compressed with lz4; save it with joblib.dump(..., compress=3)")
    else:
        return data
    try:
        unpacked = decompressor.decompress(data, MAX_UNPACKED_BYTES + 1)
    except (zlib.error, lzma.LZMAError, OSError) as error:
        raise _damaged(name, error) from error
    if len(unpacked) > MAX_UNPACKED_BYTES:
        raise DpicError(f"{name} unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 20} MiB")
    if not decompressor.eof:
        raise _damaged(name, EOFError())
    return bytes(unpacked)

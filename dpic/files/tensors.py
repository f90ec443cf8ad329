"""Named arrays from the files of `torch.save` and safetensors, without torch."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import safetensors

from dpic.base.errors import DpicError
from dpic.base.storage import MAX_UNPACKED_BYTES
from dpic.files import archives
from dpic.files.pickles import Record, unpickle, unpickle_at

# torch's first format is five pickles in a row, of which the first is a magic number.
LEGACY_MAGIC = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19."
MAX_ENTRIES = 10_000

_BFLOAT16 = "<u2"
_TYPES = {
    "<f8": ("DoubleStorage", "F64"),
    "<f4": ("FloatStorage", "F32"),
    "<f2": ("HalfStorage", "F16"),
    _BFLOAT16: ("BFloat16Storage", "BF16"),
    "<i8": ("LongStorage", "I64"),
    "<i4": ("IntStorage", "I32"),
    "u1": ("ByteStorage", "U8"),
    "?": ("BoolStorage", "BOOL"),
}
_DTYPES = {name: np.dtype(code) for code, names in _TYPES.items() for name in names}
_PROGRAM_MEMBERS = {"constants.pkl", "archive_format", "serialized_exported_program.json"}


def natural_key(name: str) -> list[str]:
    """Sorts layer 2 before layer 10."""
    return [piece.zfill(20) if piece.isdigit() else piece for piece in re.split(r"(\d+)", name)]


def is_safetensors(data: bytes) -> bool:
    return data[4:9] == b"\0\0\0\0{"  # the end of the header's length, and the start of the header


def read_safetensors(data: bytes) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """The tensors, and the metadata."""
    try:
        entries = safetensors.deserialize(data)  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        raise ValueError(error) from error
    tensors = {
        key: _widened(np.frombuffer(entry["data"], _dtype(entry["dtype"])).reshape(entry["shape"]))
        for key, entry in entries
    }
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    return tensors, header.get("__metadata__") or {}


def read_state_dict(data: bytes, name: str) -> dict[str, np.ndarray]:
    """The tensors of a dict, and of the dicts in it under dotted names."""
    storages = _Storages(name)
    if data.startswith(LEGACY_MAGIC):
        contents = _read_legacy(data, name, storages)
    else:
        contents = _read_zipped(archives.Archive(data, name), name, storages)
    if not isinstance(contents, dict):
        found = contents if isinstance(contents, Record) else type(contents).__name__
        raise DpicError(f"{name} holds a {found}, not a state dict; export the model to ONNX")
    tensors = {}
    for count, (key, value) in enumerate(_entries(contents)):
        if count == MAX_ENTRIES:
            raise DpicError(f"{name} holds more than the limit of {MAX_ENTRIES:,} entries")
        if isinstance(value, Record) and value.name == "_rebuild_parameter" and value.args:
            value = value.args[0]
        if isinstance(value, Record) and value.name == "_rebuild_tensor_v2" and value.args:
            tensors[key] = storages.tensor(*value.args[:4])
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            tensors[key] = value
    return tensors


def _entries(contents: dict[Any, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in contents.items():
        if isinstance(value, dict):
            yield from ((f"{_label(key)}.{_label(inner)}", item) for inner, item in value.items())
        else:
            yield _label(key), value


def _label(key: Any) -> str:
    return key[:200] if isinstance(key, str) else ""


class _Storages:
    """The flat arrays that a file's tensors are views of."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.dtypes: dict[str, np.dtype] = {}
        self.contents: dict[str, bytes] = {}
        self.room = MAX_UNPACKED_BYTES

    def declare(self, identifier: Any) -> str:
        _, kind, key = identifier[:3]
        if not isinstance(key, str):
            raise ValueError("a tensor has no storage")
        self.dtypes[key] = _dtype(kind.name)
        return key

    def tensor(self, key: Any, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> np.ndarray:
        if not isinstance(key, str) or not all(type(n) is int and n >= 0 for n in (offset, *shape, *strides)):
            raise ValueError("a tensor has a bad shape")
        dtype = self.dtypes[key]
        self.room -= math.prod(shape[:32]) * dtype.itemsize  # views may overlap, and so outgrow the file
        if self.room < 0:
            raise DpicError(f"{self.name} holds more than {MAX_UNPACKED_BYTES >> 20} MiB of weights")
        flat = np.frombuffer(self.contents[key], dtype)
        if 0 in shape:
            return flat[:0].reshape(shape)
        if offset + sum((size - 1) * step for size, step in zip(shape, strides, strict=True)) >= len(flat):
            raise ValueError("a tensor is larger than its storage")
        steps = [step * dtype.itemsize for step in strides]
        return _widened(np.lib.stride_tricks.as_strided(flat[offset:], shape, steps, writeable=False))


def _read_zipped(archive: archives.Archive, name: str, storages: _Storages) -> Any:
    if archive.names & _PROGRAM_MEMBERS:
        raise DpicError(
            f"{name} is a TorchScript or torch.export program, and loading one can run code; "
            "export the model to ONNX with torch.onnx.export"
        )
    if "data.pkl" not in archive.names:
        raise DpicError(f"{name} is a zip archive, but no Stable-Baselines3 checkpoint or PyTorch state dict")
    if "byteorder" in archive.names and archive.read("byteorder") != b"little":
        raise ValueError("it was saved on a big-endian machine")
    contents = unpickle(archive.read("data.pkl"), name, storages.declare)
    storages.contents = {key: archive.read(f"data/{key}") for key in storages.dtypes}
    return contents


def _read_legacy(data: bytes, name: str, storages: _Storages) -> Any:
    _version, at = unpickle_at(data, len(LEGACY_MAGIC), name)
    _system, at = unpickle_at(data, at, name)
    contents, at = unpickle_at(data, at, name, storages.declare)
    keys, at = unpickle_at(data, at, name)
    for key in keys:
        if not isinstance(key, str):
            raise ValueError("a tensor has no storage")
        end = at + 8 + int.from_bytes(data[at : at + 8], "little") * storages.dtypes[key].itemsize
        storages.contents[key], at = data[at + 8 : end], end
    return contents


def _dtype(name: str) -> np.dtype:
    if name not in _DTYPES:
        raise ValueError(f"dpic does not read tensors of type {name}")
    return _DTYPES[name]


def _widened(array: np.ndarray) -> np.ndarray:
    """numpy has no bfloat16, which is the upper half of a float32."""
    return (array.astype(np.uint32) << 16).view(np.float32) if array.dtype == _BFLOAT16 else array

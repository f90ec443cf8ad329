"""Universal Binary JSON, as XGBoost writes it. Typed arrays come back as numpy arrays."""

import io
from typing import Any

import numpy as np

from dpic.base.errors import DpicError

_MAX_NESTING = 50
_CONSTANTS = {b"T": True, b"F": False, b"Z": None}
_CODES = {b"i": "i1", b"U": "u1", b"I": "i2", b"l": "i4", b"L": "i8", b"d": "f4", b"D": "f8"}
_NUMBERS = {marker: np.dtype(">" + code) for marker, code in _CODES.items()}


def parse(data: bytes, name: str) -> Any:
    try:
        reader = _Reader(data)
        return reader.value(reader.take(1), 0)
    except (ValueError, OverflowError) as error:
        raise DpicError(f"{name} is not valid UBJSON: {error}") from error


class _Reader(io.BytesIO):
    def take(self, count: int) -> bytes:
        data = self.read(count)
        if len(data) != count:
            raise ValueError("it ends too soon")
        return data

    def numbers(self, marker: bytes, count: int) -> np.ndarray:
        if marker not in _NUMBERS:
            raise ValueError(f"the marker before byte {self.tell()} is unknown")
        kind = _NUMBERS[marker]
        return np.frombuffer(self.take(count * kind.itemsize), kind).astype(kind.newbyteorder("="))

    def length(self, marker: bytes) -> int:
        if marker not in b"iUIlL":
            raise ValueError(f"the length before byte {self.tell()} is not a whole number")
        return int.from_bytes(self.take(_NUMBERS[marker].itemsize), "big")

    def text(self, marker: bytes) -> str:
        return self.take(self.length(marker)).decode()

    def value(self, marker: bytes, depth: int) -> Any:
        if depth > _MAX_NESTING:
            raise ValueError(f"it is nested more than {_MAX_NESTING} deep")
        if marker == b"{":
            markers = iter(lambda: self.take(1), b"}")
            return {self.text(first): self.value(self.take(1), depth + 1) for first in markers}
        if marker == b"[":
            return self.array(depth + 1)
        if marker == b"S":
            return self.text(self.take(1))
        return _CONSTANTS[marker] if marker in _CONSTANTS else self.numbers(marker, 1).item()

    def array(self, depth: int) -> Any:
        first = self.take(1)
        if first == b"$":
            kind, _ = self.take(1), self.take(1)
            return self.numbers(kind, self.length(self.take(1)))
        if first == b"#":
            return [self.value(self.take(1), depth) for _ in range(self.length(self.take(1)))]
        self.seek(-1, io.SEEK_CUR)
        return [self.value(marker, depth) for marker in iter(lambda: self.take(1), b"]")]

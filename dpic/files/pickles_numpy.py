"""numpy's pickled values, rebuilt through its public, validating constructors.

numpy's own `__setstate__` trusts what it is given: it would let a file pass bytes off as pointers.
"""

import math
import re
from typing import Any

import numpy as np

_TYPE_CODE = re.compile(r"[biufcSUVO]\d{1,9}")
_MAX_DIMENSIONS = 32
_MAX_FIELDS = 256


def dtype(code: Any, state: Any) -> np.dtype:
    """From the first argument and the state of a pickled dtype."""
    if not isinstance(code, str) or not _TYPE_CODE.fullmatch(code):
        raise ValueError("an array holds neither numbers, text nor objects")
    _, byte_order, subarray, names, fields, size = state[:6]
    if code[0] == "O":
        return np.dtype(object)
    if subarray is not None:
        return np.dtype((_member(subarray[0]), shape(subarray[1])))
    if names is None:
        return np.dtype((">" if byte_order == ">" else "<") + code)
    if len(names) > _MAX_FIELDS or not all(isinstance(name, str) for name in names):
        raise ValueError("an array has bad field names")
    formats = [_member(fields[name][0]) for name in names]
    offsets = [fields[name][1] for name in names]
    return np.dtype({"names": list(names), "formats": formats, "offsets": offsets, "itemsize": size})


def _member(value: Any) -> np.dtype:
    if not isinstance(value, np.dtype) or value.hasobject or value.base.names is not None:
        raise ValueError("an array's field is neither a number nor text")
    return value


def shape(value: Any) -> tuple[int, ...]:
    sizes_are_valid = len(value) <= _MAX_DIMENSIONS and all(
        isinstance(size, int | np.integer) and 0 <= size < 1 << 40 for size in value
    )
    if not sizes_are_valid:
        raise ValueError("an array has a bad shape")
    return tuple(int(size) for size in value)


def array(contents: Any, kind: Any, sizes: Any, fortran: bool) -> np.ndarray:
    """A read-only array in native byte order, from its bytes or from the list of its objects."""
    sizes = shape(sizes)
    if not isinstance(kind, np.dtype) or kind.subdtype is not None:
        raise ValueError("an array has no type")
    if type(contents) is not (list if kind.hasobject else bytes):
        raise ValueError("an array has no contents")
    if len(contents) != math.prod(sizes) * (1 if kind.hasobject else kind.itemsize):
        raise ValueError("an array's contents do not fill its shape")
    if kind.hasobject:
        values = np.fromiter(contents, object, len(contents)).reshape(sizes)  # listed in C order regardless
    else:
        flat = np.frombuffer(bytes(contents), kind).astype(kind.newbyteorder("="), copy=False)
        if kind.kind == "U" and flat.view(np.uint32).max(initial=0) > 0x10FFFF:
            raise ValueError("an array's text is not Unicode")
        values = flat.reshape(sizes, order="F" if fortran else "C")
    values.flags.writeable = False
    return values


def scalar(kind: Any, contents: Any) -> Any:
    if isinstance(kind, np.dtype) and kind.kind in "SU" and not kind.itemsize:
        return kind.type()
    return array(contents, kind, (), False)[()]

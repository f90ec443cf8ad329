"""The standard library's pickle machine, with every opcode that imports, calls or builds replaced."""

import io
import math
import pickle
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from dpic.files import pickles_numpy
from dpic.files.pickles_records import MAX_OPCODES, Record

# Calls into these packages are how models save themselves, and become records. Any other call is refused:
# it would be just as inert, but a file that makes one is not what it claims to be.
_MODEL_PACKAGES = {
    *("numpy", "scipy", "pandas", "pyarrow", "joblib", "sklearn", "_loss", "lightgbm", "xgboost"),
    *("torch", "gym", "gymnasium", "stable_baselines3", "sb3_contrib"),
    *("collections", "datetime", "decimal", "fractions", "functools", "pathlib", "random"),
}
_INERT_BUILTINS = {"complex", "getattr", "object", "range", "xrange", "slice"}
_RENAMED_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg"}


class Refused(Exception):
    """The rest of a sentence that starts with the file's name."""


class _Memo(dict[int, Any]):
    """The pickle's memo, in which a finished array or dtype takes the place of its record."""

    def __init__(self) -> None:
        self.finished: dict[Record, Any] = {}

    def __getitem__(self, index: int) -> Any:
        value = super().__getitem__(index)
        return self.finished.get(value, value) if isinstance(value, Record) else value


class Machine(pickle._Unpickler):
    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = dict(pickle._Unpickler.dispatch)
    stack: list[Any]
    read: Callable[[int], bytes]
    pop_mark: Callable[[], list[Any]]

    def __init__(self, stream: io.BytesIO, size: int, persistent: Callable[[Any], Any] | None) -> None:
        super().__init__(stream, encoding="latin1")
        self.stream = stream
        self.persistent = persistent
        self.memo = _Memo()
        self.opcodes_left = MAX_OPCODES
        self.bytes_left = 4 * size  # memoised contents could otherwise be copied without end
        self.nested = False

    def load(self) -> Any:
        """The base class's loop, with a count. Frames only serve buffering, so they are skipped."""
        self.read, self.readline = self._read, self.stream.readline
        self.metastack: list[list[Any]] = []
        self.stack = []
        self.append = self.stack.append
        while (opcode := self._read(1)) != pickle.STOP:
            self.opcodes_left -= 1
            if self.opcodes_left < 0:
                raise Refused(f"holds more than the limit of {MAX_OPCODES:,} pickled items")
            if opcode[0] not in self.dispatch:
                raise ValueError(f"byte {self.stream.tell() - 1} is no instruction")
            self.dispatch[opcode[0]](self)
        return self.stack.pop()

    def _read(self, count: int) -> bytes:
        data = self.stream.read(count)
        if len(data) != count:
            raise EOFError
        return data

    def _spend(self, contents: Any) -> Any:
        self.bytes_left -= len(contents)
        if self.bytes_left < 0:
            raise Refused("unpacks to far more than its size")
        return contents

    # Names and calls

    def find_class(self, module: str, name: str) -> Record:
        if max(len(module), len(name)) > 1000:
            raise ValueError("a name is too long")
        return Record(_RENAMED_MODULES.get(module, module).replace("numpy._core", "numpy.core"), name)

    def persistent_load(self, identifier: Any) -> Any:
        if self.persistent is None:
            raise Refused("refers to data outside itself, as part of a PyTorch file does")
        return self.persistent(identifier)

    def _call(self, callee: Any, args: Any) -> Any:
        record = _instance(callee, args)
        match record.module, record.name, args:
            case "numpy.core.multiarray", "scalar", (kind, contents):
                return pickles_numpy.scalar(kind, self._spend(contents))
            case "numpy.core.numeric", "_frombuffer", (contents, kind, shape, order, *axes):
                array = pickles_numpy.array(self._spend(contents), kind, shape, order == "F")
                return array.transpose(pickles_numpy.shape(axes[0])) if order == "K" else array
            case "copyreg", "_reconstructor", (cls, *_):
                return _instance(cls, ())
            case "copyreg", "__newobj__", (cls, *rest):
                return _instance(cls, tuple(self._spend(rest)))
            case "collections", "OrderedDict", (list(pairs),):
                return {_key(key): value for key, value in self._spend(pairs)}
            case "collections", "OrderedDict" | "defaultdict", _:
                return {}
            case "builtins", "set" | "frozenset", (list(members),):
                return set(map(_key, self._spend(members)))
            case "builtins", "bytes" | "bytearray", () | (bytes(),):
                return args[0] if args else b""
            case ("_codecs", "encode", (str(text), _)) | ("builtins", "bytearray", (str(text), _)):
                return self._spend(text).encode("latin1")
        if record.module.partition(".")[0] in _MODEL_PACKAGES:
            return record
        if record.module == "builtins" and record.name in _INERT_BUILTINS:
            return record
        raise Refused(f"asks to call {record}; dpic never runs code from a file")

    def _reduce(self) -> None:
        args = self.stack.pop()
        self.stack[-1] = self._call(self.stack[-1], args)

    def _instantiate(self, callee: Any, args: list[Any]) -> None:
        self.append(self._call(callee, tuple(args)))

    def _new_object(self) -> None:
        args = self.stack.pop()
        self.stack[-1] = _instance(self.stack[-1], args)

    def _new_object_with_keywords(self) -> None:
        self.stack.pop()
        self._new_object()

    # State

    def _build(self) -> None:
        state = self.stack.pop()
        record = self.stack[-1]
        if isinstance(record, dict):  # the attributes of an OrderedDict
            return
        if not isinstance(record, Record) or record.args is None:
            raise ValueError("it sets the state of something that has none")
        finished: Any
        if (record.module, record.name) == ("numpy", "dtype"):
            finished = pickles_numpy.dtype(record.args[0], state)
        elif (record.module, record.name) == ("numpy.core.multiarray", "_reconstruct"):
            shape, kind, fortran, contents = state[-4:]
            finished = pickles_numpy.array(self._spend(contents), kind, shape, bool(fortran))
        elif record.name == "NumpyArrayWrapper" and record.module.endswith("joblib.numpy_pickle"):
            finished = self._joblib_array(state)
        else:
            record.state = state
            return
        self.stack[-1] = self.memo.finished[record] = finished

    def _joblib_array(self, header: dict[str, Any]) -> np.ndarray:
        """joblib writes an array's contents straight after its header, outside the pickle's own grammar."""
        kind, shape = header["dtype"], pickles_numpy.shape(header["shape"])
        if kind.hasobject:
            return self._nested_array()
        if header.get("numpy_array_alignment_bytes") is not None:
            self._read(self._read(1)[0])
        contents = self._read(math.prod(shape) * kind.itemsize)
        return pickles_numpy.array(contents, kind, shape, header["order"] == "F")

    def _nested_array(self) -> np.ndarray:
        if self.nested:
            raise ValueError("joblib arrays are nested")
        inner = Machine(self.stream, 0, None)
        inner.nested, inner.opcodes_left, inner.bytes_left = True, self.opcodes_left, self.bytes_left
        array = inner.load()
        self.opcodes_left, self.bytes_left = inner.opcodes_left, inner.bytes_left
        if not isinstance(array, np.ndarray):
            raise ValueError("an array has no contents")
        return array

    # Containers

    def _set_items(self, target: Any, items: list[Any]) -> None:
        if not isinstance(target, dict | Record):
            raise ValueError("it sets an item of something that has none")
        for key, value in zip(items[::2], items[1::2], strict=True):
            target[_key(key)] = value

    def _set_item(self) -> None:
        value, key = self.stack.pop(), self.stack.pop()
        self._set_items(self.stack[-1], [key, value])

    def _set_marked_items(self) -> None:
        items = self.pop_mark()
        self._set_items(self.stack[-1], items)

    def _marked_dict(self) -> None:
        items = self.pop_mark()
        self.append({})
        self._set_items(self.stack[-1], items)

    def _add_members(self) -> None:
        members = self.pop_mark()
        set.update(self.stack[-1], map(_key, members))

    def _marked_set(self) -> None:
        members = self.pop_mark()
        self.append(set(map(_key, members)))

    def _bytearray(self) -> None:
        self.append(self._read(int.from_bytes(self._read(8), "little")))

    def _skip_frame(self) -> None:
        self._read(8)

    dispatch[pickle.REDUCE[0]] = _reduce
    dispatch[pickle.NEWOBJ[0]] = _new_object
    dispatch[pickle.NEWOBJ_EX[0]] = _new_object_with_keywords
    dispatch[pickle.BUILD[0]] = _build
    dispatch[pickle.SETITEM[0]] = _set_item
    dispatch[pickle.SETITEMS[0]] = _set_marked_items
    dispatch[pickle.DICT[0]] = _marked_dict
    dispatch[pickle.ADDITEMS[0]] = _add_members
    dispatch[pickle.FROZENSET[0]] = _marked_set
    dispatch[pickle.BYTEARRAY8[0]] = _bytearray
    dispatch[pickle.FRAME[0]] = _skip_frame
    # The extension registry hands out real classes, and out-of-band buffers are not in the file.
    del dispatch[pickle.EXT1[0]], dispatch[pickle.EXT2[0]], dispatch[pickle.EXT4[0]]
    del dispatch[pickle.NEXT_BUFFER[0]], dispatch[pickle.READONLY_BUFFER[0]]


def _instance(cls: Any, args: Any) -> Record:
    if not isinstance(cls, Record) or not isinstance(args, tuple):
        raise ValueError("it calls something that has no name")
    if cls.args is not None:
        raise Refused(f"asks to call the result of {cls}; dpic never runs code from a file")
    return Record(cls.module, cls.name, args)


def _key(value: Any) -> Any:
    """Hashing nested tuples takes unbounded time and stack, so a key is at most one short tuple."""
    parts = value if isinstance(value, tuple) and len(value) <= 32 else [value]
    if any(isinstance(part, tuple) for part in parts):
        raise ValueError("a key is nested too deeply")
    return value

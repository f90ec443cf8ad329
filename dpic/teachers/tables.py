"""A table of Q-values as a teacher: an array, or a file from `numpy.save`."""

import io
import math
from dataclasses import dataclass, replace

import numpy as np

from dpic.base.errors import DpicError
from dpic.base.signature import Whole
from dpic.files import archives
from dpic.teachers.network import digest
from dpic.teachers.outputs import interpreted
from dpic.teachers.teacher import Teacher
from dpic.teachers.wiring import Setting

MAGIC = np.lib.format.MAGIC_PREFIX


@dataclass(frozen=True, eq=False)
class _Lookup:
    """`table` has a row for each observation, the last input changing fastest."""

    name: str
    table: np.ndarray
    low: np.ndarray
    counts: tuple[int, ...]

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        places = rows - self.low
        if (wrong := ~((places >= 0) & (places < self.counts) & (places % 1 == 0)).all(axis=1)).any():
            raise DpicError(f"{self.name} has no entry for the observation {rows[wrong][0].tolist()}")
        return np.asarray(self.table[np.ravel_multi_index(tuple(places.astype(np.intp).T), self.counts)])


def read_table(data: bytes, name: str) -> np.ndarray:
    with archives.reading(name, "npy file"):
        return np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)


def from_table(table: np.ndarray, name: str, setting: Setting) -> Teacher:
    """The last axis is the actions. Before it is one for each input, or one for all observations."""
    if table.ndim < 2 or table.dtype.kind not in "iuf" or not table.size:
        raise DpicError(f"{name} is {table.dtype} of shape {table.shape}, not a table of Q-values")
    counts, given = table.shape[:-1], setting.observations
    low = np.zeros(len(counts))
    if given and all(given.whole):
        low, counts = given.low, tuple(count for part in given.parts for count in part.counts)
    if table.shape[:-1] not in (counts, (math.prod(counts),)) or (given and given.size != len(counts)):
        offered = " × ".join(map(str, counts)) + " values" if given and all(given.whole) else "no such range"
        raise DpicError(
            f"{name} has Q-values for {' × '.join(map(str, table.shape[:-1]))} states, "
            f"but the observations have {offered}"
        )
    lookup = _Lookup(name, table.reshape(-1, table.shape[-1]).astype(np.float64), low, counts)
    whole = tuple(Whole(int(first), int(first) + n - 1, True) for first, n in zip(low, counts, strict=True))
    options = replace(setting.options, outputs=setting.options.outputs or "q")
    teacher = interpreted(name, lookup, low[None], replace(setting, options=options))
    return replace(teacher, digest=digest([table]), whole=whole)

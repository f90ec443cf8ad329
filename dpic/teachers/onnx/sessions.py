"""An ONNX model in onnxruntime, as a picklable function from rows to rows."""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from dpic.base.errors import DpicError, excerpt, import_extra

MAX_WORKING_BYTES = 512 << 20


@dataclass(frozen=True)
class Feed:
    """An input of the graph. `shape` leaves out the batch axis."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    has_batch_axis: bool


@dataclass(frozen=True, eq=False)
class Session:
    name: str
    model: bytes
    observations: tuple[Feed, ...]  # they share out each row
    masks: tuple[Feed, ...]  # they get ones: the learner applies the environment's masks itself
    batched: bool

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return np.hstack(self.blocks(rows))

    def blocks(self, rows: np.ndarray) -> list[np.ndarray]:
        """Each of the graph's outputs, with a row for each observation."""
        if not len(rows):
            return [block[:0] for block in self._run(np.zeros((1, rows.shape[1])))]
        if self.batched:
            return self._run(rows)
        return [np.vstack(blocks) for blocks in zip(*(self._run(row[None]) for row in rows), strict=True)]

    def _run(self, rows: np.ndarray) -> list[np.ndarray]:
        feeds, start = {}, 0
        for feed in self.observations:
            end = start + math.prod(feed.shape)
            feeds[feed.name], start = _shaped(rows[:, start:end], feed), end
        for feed in self.masks:
            feeds[feed.name] = _shaped(np.ones((len(rows), *feed.shape)), feed)
        try:
            outputs = self._session.run(None, feeds)
        except DpicError:
            raise
        except Exception as error:  # onnxruntime's errors have no base class of their own
            raise DpicError(f"onnxruntime cannot run {self.name}: {_cause(error)}") from error
        for output in outputs:
            is_numbers = isinstance(output, np.ndarray) and output.dtype.kind in "biuf" and output.size
            if not is_numbers or (len(rows) > 1 and output.shape[:1] != (len(rows),)):
                raise DpicError(f"{self.name} does not give numbers for each observation")
        return [output.reshape(len(rows), -1) for output in outputs]

    @cached_property
    def _session(self) -> Any:
        runtime = _runtime()
        options = runtime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1  # rollouts already fill the cores
        options.log_severity_level = 4
        options.add_session_config_entry("session.use_env_allocators", "1")
        # Folding would run the graph's constant part outside the allocator's cap.
        return runtime.InferenceSession(
            self.model,
            options,
            providers=["CPUExecutionProvider"],
            disabled_optimizers=["ConstantFolding"],
            enable_fallback=False,
        )

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_session"}


@cache
def _runtime() -> Any:
    """onnxruntime, with a capped allocator for the sessions that ask for it."""
    runtime = import_extra("onnxruntime", "onnx")
    arena = runtime.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    memory = runtime.OrtMemoryInfo("Cpu", arena, 0, runtime.OrtMemType.DEFAULT)
    runtime.create_and_register_allocator(memory, runtime.OrtArenaCfg({"max_mem": MAX_WORKING_BYTES}))
    return runtime


def _shaped(block: np.ndarray, feed: Feed) -> np.ndarray:
    shape = (len(block), *feed.shape) if feed.has_batch_axis else feed.shape
    return np.ascontiguousarray(block, feed.dtype).reshape(shape)


def _cause(error: Exception) -> str:
    text = " ".join(str(error).split()).rpartition(" : ")[2]
    return excerpt(text[-200:])

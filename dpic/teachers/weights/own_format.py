"""dpic's own file for a teacher: safetensors, with the network described in its metadata."""

import json
from dataclasses import fields
from typing import Any, cast

import numpy as np
import safetensors.numpy

from dpic.base import storage
from dpic.base.errors import DpicError
from dpic.teachers.network import Bound, Encode, Layer, Network, Stage, Standardise, digest
from dpic.teachers.teacher import Teacher

FORMAT = "dpic-teacher"
VERSION = 1

_STAGES: dict[str, Any] = {"encode": Encode, "standardise": Standardise, "layer": Layer, "bound": Bound}
_NAMES = {kind: name for name, kind in _STAGES.items()}


def save(teacher: Teacher, path: storage.PathLike, *, half: bool = False) -> None:
    """Write an MLP teacher, less its critic. `half` rounds the layers' weights to float16."""
    stages = Network((teacher.forward,)).stages
    if not all(type(stage) in _NAMES for stage in stages):
        raise DpicError(f"{teacher.name} is not a plain MLP, so it cannot be saved as weights")
    tensors: dict[str, np.ndarray] = {}
    described = []
    for index, stage in enumerate(stages):
        values = vars(stage)
        arrays = {key: value for key, value in values.items() if isinstance(value, np.ndarray)}
        if half and "weight" in arrays and np.abs(arrays["weight"]).max() < np.finfo(np.float16).max:
            arrays["weight"] = arrays["weight"].astype(np.float16)
        tensors |= {f"{index}.{key}": np.ascontiguousarray(array) for key, array in arrays.items()}
        described.append(
            {"stage": _NAMES[type(stage)]} | {k: v for k, v in values.items() if k not in arrays}
        )
    facts = ("kind", "n_inputs", "heads", "std", "recorded_return", "gamma")
    description = {"version": VERSION, "stages": described} | {key: getattr(teacher, key) for key in facts}
    text = json.dumps(description, default=lambda number: number.item())
    storage.write(path, safetensors.numpy.save(tensors, {FORMAT: text}))


def from_saved(tensors: dict[str, np.ndarray], metadata: dict[str, str], name: str) -> Teacher:
    description = json.loads(metadata[FORMAT])
    if description["version"] != VERSION:
        version = description["version"]
        raise DpicError(f"{name} has format version {version!r}, and this dpic reads {VERSION}; upgrade dpic")
    stages = [_stage(index, stage, tensors) for index, stage in enumerate(description["stages"])]
    kind, n_inputs = description["kind"], int(description["n_inputs"])
    heads = tuple(map(int, description["heads"]))
    bound = stages[-1] if isinstance(stages[-1], Bound) else None
    width = Network(tuple(stages))(np.zeros((0, n_inputs), np.float32)).shape[1]
    if bound:
        fits = kind == "continuous" and not heads and bound.low.shape == bound.high.shape == (width,)
    else:
        fits = kind in ("q", "logits") and min(heads) > 0 and sum(heads) == width
    if not fits:
        raise ValueError("its layers do not fit its actions")
    return Teacher(
        kind,
        Network(tuple(stages)),
        n_inputs,
        heads,
        low=tuple(bound.low.tolist()) if bound else (),
        high=tuple(bound.high.tolist()) if bound else (),
        std=description["std"] and tuple(map(float, description["std"])),
        name=name,
        digest=digest(tensors[key] for key in sorted(tensors)),
        recorded_return=_number(description["recorded_return"]),
        gamma=_number(description["gamma"]),
    )


def _stage(index: int, described: dict[str, Any], tensors: dict[str, np.ndarray]) -> Stage:
    kind = _STAGES[described["stage"]]
    arrays = {
        field.name: tensors[f"{index}.{field.name}"] for field in fields(kind) if field.type is np.ndarray
    }
    shapes = {shape for array in arrays.values() for shape in (array.shape, (array.size,))}
    if kind is not Layer and len(shapes) > 1:
        raise ValueError("a stage's arrays differ in shape")
    return cast("Stage", kind(**arrays, **{key: value for key, value in described.items() if key != "stage"}))


def _number(value: Any) -> float | None:
    return None if value is None else float(value)

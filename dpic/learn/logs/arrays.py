"""npz files: a user's own, and those that `dpic collect` writes."""

import json
import os
import zipfile
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from dpic.learn.logs import log
from dpic.learn.logs.columns import listed, matching
from dpic.learn.logs.log import Log, Place
from dpic.learn.logs.options import LogOptions
from dpic.policy import naming, storage
from dpic.policy.actions import Head, Output
from dpic.policy.errors import DpicError
from dpic.teachers.archives import reading

FORMAT = 1

# The names that each role goes by, the likeliest first.
_INPUTS = ("obs", "observations", "observation", "states", "state", "x", "inputs", "features")
_SCORES = ("q", "q_values", "qvalues", "q_vals", "qs", "logits", "scores")
_PROBABILITIES = ("probs", "probabilities", "action_probs", "prob", "pi")
_ACTIONS = ("actions", "action", "acts", "act", "labels", "y")


def write_arrays(path: storage.PathLike, data: Log, score_name: str, **more: np.ndarray) -> None:
    """Save a log. All that is not an array goes into `dpic`, as JSON."""
    about = {
        "format": FORMAT,
        "heads": [asdict(head) for head in data.heads],
        "outputs": [asdict(output) for output in data.outputs],
        "origin": data.origin,
    }
    actions = data.actions
    if data.heads and actions is not None:
        values = [np.array(head.values)[chosen] for head, chosen in zip(data.heads, actions.T, strict=True)]
        actions = values[0] if len(values) == 1 else np.column_stack(values)
    arrays = {
        "obs": data.obs,
        score_name: data.scores,
        "actions": actions,
        "curvature": data.curvature,
        **more,
    }
    kept: dict[str, Any] = {name: array for name, array in arrays.items() if array is not None}
    with storage.replacing(path) as file:
        np.savez(file, dpic=json.dumps(about), input_names=data.input_names, **kept)


class _Arrays:
    """An open npz file, whose arrays are found by any of their usual names."""

    def __init__(self, archive: zipfile.ZipFile, path: storage.PathLike) -> None:
        self.archive, self.path = archive, path
        self.names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]

    def find(self, usual: Sequence[str], given: Sequence[str] = ()) -> list[str]:
        if given:
            return [self.names[index] for index in matching(given, self.names, "array")]
        return [name for wanted in usual for name in self.names if name.lower() == wanted][:1]

    def read(self, name: str) -> np.ndarray:
        with self.archive.open(f"{name}.npy") as member:
            try:
                return np.lib.format.read_array(member, allow_pickle=False)
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise
        raise DpicError(
            f"{self.path}: {name!r} holds Python objects, as rows of unequal length give; "
            "save it as an array of numbers or of text"
        )

    def table(self, name: str, rows: int | None = None, kinds: str = "biuf") -> np.ndarray:
        """An array with a flat row for each sample."""
        array = self.read(name)
        if array.dtype.kind not in kinds or not array.size or not array.ndim:
            raise DpicError(
                f"{self.path}: {name!r} is {array.dtype} of shape {array.shape}, not rows of numbers"
            )
        if rows is not None and len(array) != rows:
            raise DpicError(f"{self.path}: {name!r} has {len(array)} rows, but the observations have {rows}")
        if rows is not None and sum(size > 1 for size in array.shape[1:]) > 1:
            raise DpicError(
                f"{self.path}: {name!r} has the shape {array.shape}; reshape it to a row for each step"
            )
        return array.reshape(len(array), -1)

    def place(self, name: str) -> Place:
        return lambda row, column: f"{self.path}, {name}[{row}, {column}]"


def read_arrays(path: storage.PathLike, options: LogOptions, labelled: bool) -> Log:
    """With `labelled` false, only the inputs and the weights are read."""
    with reading(str(path), "npz file"), zipfile.ZipFile(path) as archive:
        log.check_size(path, sum(member.file_size for member in archive.infolist()), os.path.getsize(path))
        arrays = _Arrays(archive, path)
        about: Any = json.loads(arrays.read("dpic").item()) if "dpic" in arrays.names else {"format": FORMAT}
        if about["format"] != FORMAT:
            raise DpicError(f"{path} has format {about['format']}, which needs a newer dpic than this one")
        data = replace(
            _observations(arrays, options),
            heads=tuple(Head(**head) for head in about.get("heads", ())),
            outputs=tuple(Output(**output) for output in about.get("outputs", ())),
            origin=dict(about.get("origin", {})),
        )
        for name in arrays.find(("sample_weight", "sample_weights")):
            weight = arrays.table(name, len(data.obs))
            data = replace(data, weight=log.checked_weights(weight, arrays.place(name)))
        return _with_labels(data, arrays, options) if labelled else data


def _observations(arrays: _Arrays, options: LogOptions) -> Log:
    sources = arrays.find(_INPUTS, options.input_columns)
    if not sources:
        raise DpicError(
            f"{arrays.path} has no array 'obs' among {listed(arrays.names) or 'none'}; "
            "name the observations with --input-columns"
        )
    parts = [log.checked_inputs(arrays.table(name), arrays.place(name)) for name in sources]
    if len(parts) > 1:
        widths = zip(sources, (part.shape[1] for part in parts), strict=True)
        names = [each for name, n in widths for each in (naming.entry_names(name, n) if n > 1 else [name])]
        return Log(obs=np.hstack(parts), input_names=tuple(names))
    names = naming.entry_names("x", parts[0].shape[1])
    for name in arrays.find(("input_names", "feature_names")):
        names = arrays.read(name).astype(str).ravel().tolist()
    return Log(obs=parts[0], input_names=naming.expanded(names, parts[0].shape[1]))


def _with_labels(data: Log, arrays: _Arrays, options: LogOptions) -> Log:
    given = options.q_columns, options.probability_columns, options.action_columns
    usual = ((), (), ()) if any(given) else (_SCORES, _PROBABILITIES, _ACTIONS)
    q, probabilities, actions = map(arrays.find, usual, given)
    if q or probabilities:
        data = _with_scores(data, arrays, q or probabilities, are_probabilities=not q)
    elif actions:
        data = _with_actions(data, arrays, actions, options.action_type)
    else:
        raise DpicError(
            f"{arrays.path} has no array 'q', 'logits', 'probs' or 'actions' among {listed(arrays.names)}; "
            "name one with --q-columns or --action-columns, or give a teacher"
        )
    for name in arrays.find(("action_names",)):
        names = arrays.read(name).astype(str).ravel().tolist()
        data = data.named(None, names)
    return data


def _with_scores(data: Log, arrays: _Arrays, sources: list[str], are_probabilities: bool) -> Log:
    """Several arrays are a head each."""
    parts = []
    for name in sources:
        part = arrays.table(name, len(data.obs))
        sizes = [len(head) for head in data.heads] or part.shape[1:]
        if not 2 <= part.shape[1] == sum(sizes):
            raise DpicError(
                f"{arrays.path}: {name!r} has {part.shape[1]} columns, not one for each action; "
                "to learn from the actions, name them with --action-columns"
            )
        check = log.scores_of_probabilities if are_probabilities else log.checked_scores
        parts.append(
            check(part.astype(np.result_type(part, np.float32), copy=False), sizes, arrays.place(name))
        )
    names = sources if len(sources) > 1 else ["action"]
    heads = tuple(Head.numbered(part.shape[1], name) for name, part in zip(names, parts, strict=True))
    return replace(data, heads=data.heads or heads, scores=parts[0] if len(parts) == 1 else np.hstack(parts))


def _with_actions(data: Log, arrays: _Arrays, sources: list[str], kind: str | None) -> Log:
    columns, names = [], []
    for name in sources:
        part = arrays.table(name, len(data.obs), "biufUS")
        if part.dtype.kind in "US":
            part = part.astype(str)
        else:
            log.refuse(~np.isfinite(part), part, arrays.place(name), "")
        if name.lower() == "y" and part.shape[1] > 1 and kind is None:
            raise DpicError(
                f"{arrays.path}: 'y' could be Q-values or actions; say --q-columns y, or --action-type"
            )
        stem = name if len(sources) > 1 else "action"
        names += naming.entry_names(stem, part.shape[1]) if part.shape[1] > 1 else [stem]
        columns += list(part.T)
    if data.heads:
        pairs = zip(data.heads, columns, strict=True)
        indices = [list(map(head.values.index, column.tolist())) for head, column in pairs]
        return replace(data, actions=np.column_stack(indices))
    if data.outputs:
        curvature = [arrays.table(name, len(data.obs)) for name in arrays.find(("curvature",))]
        return replace(data, actions=np.column_stack(columns), curvature=curvature[0] if curvature else None)
    return replace(data, **log.read_actions(columns, names, kind))

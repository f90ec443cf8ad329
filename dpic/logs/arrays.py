"""npz files: a user's own, and those that `dpic collect` writes."""

import json
import os
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from itertools import chain
from typing import Any

import numpy as np

from dpic.base import naming, storage
from dpic.base.errors import DpicError
from dpic.base.signature import Head, Output, Whole
from dpic.files.archives import reading
from dpic.logs import log
from dpic.logs.columns import listed, matching
from dpic.logs.log import Log, Place
from dpic.logs.masks import with_masks
from dpic.logs.options import LogOptions

FORMAT = 2

# The names that each role goes by, the likeliest first.
_INPUTS = ("obs", "observations", "observation", "states", "state", "x", "inputs", "features")
_SCORES = ("q", "q_values", "qvalues", "q_vals", "qs", "logits", "scores")
_PROBABILITIES = ("probs", "probabilities", "action_probs", "prob", "pi")
_MASKS = ("action_mask", "action_masks")
_ACTIONS = ("actions", "action", "acts", "act", "labels", "y")


def write_arrays(path: storage.PathLike, data: Log, score_name: str, **more: np.ndarray) -> None:
    """Save a log. All that is not an array goes into `dpic`, as JSON."""
    about = {
        "format": FORMAT,
        "whole": [own and asdict(own) for own in data.whole],
        "heads": [asdict(head) for head in data.heads],
        "outputs": [asdict(output) for output in data.outputs],
        "origin": data.origin,
    }
    actions = data.actions
    if data.heads and actions is not None:
        values = [np.array(head.values)[chosen] for head, chosen in zip(data.heads, actions.T, strict=True)]
        actions = values[0] if len(values) == 1 else np.column_stack(values)
    arrays = {"obs": data.obs, score_name: data.scores, "actions": actions, "curvature": data.curvature}
    if data.domain:
        arrays |= {"domain_obs": data.domain.obs, "domain_scores": data.domain.scores}
    kept: dict[str, Any] = {name: array for name, array in (arrays | more).items() if array is not None}
    with storage.replacing(path) as file:
        np.savez(file, dpic=json.dumps(about), input_names=data.input_names, **kept)


class Arrays:
    """An open npz file, whose arrays are found by any of their usual names."""

    def __init__(self, archive: zipfile.ZipFile, path: storage.PathLike) -> None:
        self.archive, self.path = archive, path
        self.names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
        self.shapes: dict[str, tuple[int, ...]] = {}  # of the tables read so far
        self.about: Any = json.loads(self.read("dpic").item()) if "dpic" in self.names else {"format": FORMAT}
        if self.about["format"] == 1:  # it did not record the ranges of whole-number inputs
            self.about |= {"format": 2, "whole": []}
        if self.about["format"] != FORMAT:
            raise DpicError(
                f"{path} has format {self.about['format']}, which needs a newer dpic than this one"
            )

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

    def texts(self, name: str) -> list[str]:
        array = self.read(name)
        if not array.nbytes:  # a header may claim any number of empty texts
            raise DpicError(f"{self.path}: {name!r} is empty")
        return list(array.astype(str).ravel().tolist())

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
        self.shapes[name] = array.shape
        return array.reshape(len(array), -1)

    def place(self, name: str) -> Place:
        return lambda row, column: f"{self.path}, {name}[{row}, {column}]"


@contextmanager
def open_arrays(path: storage.PathLike) -> Iterator[Arrays]:
    with reading(str(path), "npz file"), zipfile.ZipFile(path) as archive:
        log.check_size(path, sum(member.file_size for member in archive.infolist()), os.path.getsize(path))
        yield Arrays(archive, path)


def read_arrays(arrays: Arrays, options: LogOptions, labelled: bool) -> Log:
    """The log in an npz file. Unless `labelled`, scores are not read, and actions only as `logged`."""
    data = replace(
        _observations(arrays, options.input_columns, log.checked_inputs),
        heads=tuple(Head(**head) for head in arrays.about.get("heads", ())),
        outputs=tuple(Output(**output) for output in arrays.about.get("outputs", ())),
        origin=dict(arrays.about.get("origin", {})),
    )
    if arrays.find(_INPUTS, options.input_columns) == ["obs"]:
        whole = tuple(own and Whole(**own) for own in arrays.about.get("whole", ()))
        data = replace(data, whole=whole if len(whole) == len(data.input_names) else ())
        if labelled and data.heads and data.whole and "domain_obs" in arrays.names:
            data = replace(data, domain=_domain(data, arrays))
    for name in arrays.find(("sample_weight", "sample_weights")):
        weight = arrays.table(name, len(data.obs))
        data = replace(data, weight=log.checked_weights(weight, arrays.place(name))[:, 0])
    if labelled:
        return with_masks(_with_labels(data, arrays, options))
    sources = arrays.find(_ACTIONS[:-1], options.action_columns)
    return replace(data, logged=tuple(_action_columns(arrays, sources, len(data.obs)).values()))


def _domain(data: Log, arrays: Arrays) -> Log:
    obs = log.checked_inputs(arrays.table("domain_obs"), arrays.place("domain_obs"))
    if obs.shape[1] != data.obs.shape[1]:
        raise DpicError(f"{arrays.path}: 'domain_obs' and 'obs' differ in their numbers of columns")
    return _with_scores(replace(data, obs=obs), arrays, ["domain_scores"], are_probabilities=False)


def read_input_arrays(
    arrays: Arrays, wanted: Sequence[str], choose: log.Choice, columns: Sequence[str]
) -> Log:
    """A log of inputs alone. `columns` name arrays, or else entries of the observations."""
    if arrays.find(list(map(str.lower, columns))):
        return _observations(arrays, columns, log.unchecked)
    stems = {name.partition("[")[0].casefold() for name in wanted}
    own = [] if arrays.find(_INPUTS) else [name for name in arrays.names if name.casefold() in stems]
    data = _observations(arrays, own, log.unchecked)
    places = matching(columns, data.input_names) or choose(data.input_names)
    return Log(obs=data.obs[:, places], input_names=tuple(data.input_names[place] for place in places))


def _observations(arrays: Arrays, given: Sequence[str], check: log.Check) -> Log:
    sources = arrays.find(_INPUTS, given)
    if not sources:
        raise DpicError(
            f"{arrays.path} has no array 'obs' among {listed(arrays.names) or 'none'}; "
            "name the observations with --input-columns"
        )
    masks = [name for name in arrays.find(_MASKS) if name not in sources]
    parts = [check(arrays.table(name), arrays.place(name)) for name in (*sources, *masks)]
    if len(set(map(len, parts))) > 1:
        raise DpicError(f"{arrays.path}: {listed(sources + masks)} differ in their numbers of rows")
    widths = zip((*sources, *masks), (part.shape[1] for part in parts), strict=True)
    names = [naming.entry_names(name, width) if width > 1 else [name] for name, width in widths]
    if len(sources) == 1:
        names[0] = naming.entry_names("x", len(names[0]))
        for name in arrays.find(("input_names", "feature_names")):
            names[0] = list(naming.expanded(arrays.texts(name), len(names[0])))
    return Log(obs=parts[0] if len(parts) == 1 else np.hstack(parts), input_names=tuple(chain(*names)))


def _with_labels(data: Log, arrays: Arrays, options: LogOptions) -> Log:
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
        data = data.named(None, arrays.texts(name))
    return data


def _with_scores(data: Log, arrays: Arrays, sources: list[str], are_probabilities: bool) -> Log:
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


def _action_columns(arrays: Arrays, sources: list[str], rows: int) -> dict[str, np.ndarray]:
    columns: dict[str, np.ndarray] = {}
    for name in sources:
        part = arrays.table(name, rows, "biufUS")
        if part.dtype.kind in "US":
            part = part.astype(str)
        else:
            log.refuse(~np.isfinite(part), part, arrays.place(name), "")
        stem = name if len(sources) > 1 else "action"
        names = naming.entry_names(stem, part.shape[1]) if part.shape[1] > 1 else [stem]
        columns |= dict(zip(names, part.T, strict=True))
    return columns


def _with_actions(data: Log, arrays: Arrays, sources: list[str], kind: str | None) -> Log:
    named = _action_columns(arrays, sources, len(data.obs))
    names, columns = list(named), list(named.values())
    if [name.lower() for name in sources] == ["y"] and len(columns) > 1 and kind is None:
        raise DpicError(
            f"{arrays.path}: 'y' could be Q-values or actions; say --q-columns y, or --action-type"
        )
    if any(len(shape) > 2 and shape[1] == len(columns) > 1 for shape in arrays.shapes.values()) and not kind:
        raise DpicError(
            f"{arrays.path} seems to hold {len(columns)} environments side by side; reshape its arrays to a "
            "row for each step, or if each row has that many actions, say --action-type"
        )
    if data.heads:
        pairs = zip(data.heads, columns, strict=True)
        indices = [list(map(head.values.index, column.tolist())) for head, column in pairs]
        return replace(data, actions=np.column_stack(indices))
    if data.outputs:
        data = replace(data, actions=np.column_stack(columns))
        for name in arrays.find(("curvature",)):
            curvature = arrays.table(name, len(data.obs)).reshape(len(data.obs), len(columns))
            data = replace(data, curvature=log.checked_weights(curvature, arrays.place(name)))
        return data
    return replace(data, **log.read_actions(columns, names, kind))

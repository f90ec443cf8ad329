"""VecNormalize statistics: where they are, whether a checkpoint needs them, and how they apply."""

import glob
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dpic.base import storage
from dpic.base.errors import DpicError
from dpic.base.matching import listed
from dpic.files.archives import reading
from dpic.files.pickles import Record, unpickle
from dpic.teachers.network import Standardise, digest
from dpic.teachers.sb3.checkpoints import Checkpoint
from dpic.teachers.spaces import Layout
from dpic.teachers.teacher import Teacher
from dpic.teachers.wiring import preceded

_WAYS_OUT = (
    "name its statistics with --vecnormalize FILE, or pass --vecnormalize none if it saw raw observations"
)
_ON_POLICY = ("actor-critic", "ars")
_STATISTICS = re.compile(r"[-_.]?vec[-_]?norm(?:ali[sz]e)?(?:[-_]stats)?", re.IGNORECASE)
_ZOO_CHECKPOINT = re.compile(r"best_model|rl_model_\d+_steps")
# The line of an RL Zoo config.yml that turns VecNormalize on for observations.
_ZOO_NORMALIZES = re.compile(rb"- normalize\s+- (?!false)(?!.*norm_obs\W+False)")


def normalised(teacher: Teacher, stage: Standardise | None) -> Teacher:
    if stage is None:
        return teacher
    weights = np.frombuffer(teacher.digest.encode(), np.uint8)
    whole = teacher.digest and digest([weights, stage.mean, stage.std, stage.clip])
    return replace(preceded(teacher, stage, teacher.n_inputs), digest=whole)


def named_statistics(choice: storage.PathLike | None, own: Layout) -> Standardise | None:
    """What the `vecnormalize` option names."""
    if choice is None or os.fspath(choice).lower() == "none":
        return None
    record = unpickle(storage.read_bytes(choice), str(choice))
    if not isinstance(record, Record) or not isinstance(record.state, dict) or "clip_obs" not in record.state:
        raise DpicError(f"{choice} does not hold VecNormalize statistics")
    with reading(str(choice), "set of statistics for this teacher"):
        return statistics_of(record.state, own)


def statistics_of(fields: dict[str, Any], own: Layout) -> Standardise | None:
    """From the attributes of a VecNormalize, live or pickled. None if it normalises only rewards."""
    if not fields["norm_obs"]:
        return None
    by_key = _moments_by_key(fields["obs_rms"], own)
    blocks = []
    for part in own.parts:
        size = part.one_hot_size
        moments = by_key.get(part.key)
        if moments is None:
            blocks.append([np.zeros(size), np.ones(size), np.full(size, np.inf)])
            continue
        moments = moments.state if isinstance(moments, Record) else vars(moments)
        mean, variance = (moments[key].astype(np.float64).ravel() for key in ("mean", "var"))
        if len(mean) != size or len(variance) != size:
            raise ValueError(f"it is for {len(mean)} inputs, not {size}")
        variance = variance + float(fields["epsilon"])
        if not (np.isfinite(mean).all() and (variance > 0).all() and float(fields["clip_obs"]) > 0):
            raise ValueError("it holds NaN or a negative variance")
        blocks.append([mean, np.sqrt(variance), np.full(size, float(fields["clip_obs"]))])
    return Standardise(*np.hstack(blocks))


def _moments_by_key(moments: Any, own: Layout) -> dict[str, Any]:
    """A Dict observation has moments for some of its keys. A lone array may go by any name."""
    by_key = moments if isinstance(moments, dict) else {"": moments}
    keys = [part.key for part in own.parts]
    if len(keys) == len(by_key) == 1:
        return dict(zip(keys, by_key.values(), strict=True))
    if not by_key.keys() <= set(keys):
        theirs, ours = (listed(list(each)) or "one array" for each in (by_key, keys))
        raise DpicError(f"the VecNormalize statistics are for {theirs}, but the teacher takes {ours}")
    return by_key


def found_statistics(path: Path, checkpoint: Checkpoint) -> Standardise | None:
    """The statistics beside a checkpoint. Where it is unclear whether any apply, the user must say."""
    needed = _was_wrapped(path, checkpoint)
    if needed is False:
        return None
    files, are_its_own = _candidates(path)
    if len(files) > 1:
        raise DpicError(f"both {files[0]} and {files[1]} could belong to {path}; {_WAYS_OUT}")
    if not files:
        if needed:
            raise missing_statistics(str(path))
        if nearby := _nearby(path):
            raise DpicError(f"it is unclear whether {nearby[0]} belongs to {path}; {_WAYS_OUT}")
        return None
    stage = named_statistics(files[0], checkpoint.observations)
    if stage is None or needed or are_its_own or _explains(stage, checkpoint):
        return stage
    raise DpicError(f"it is unclear whether {files[0]} belongs to {path}; {_WAYS_OUT}")


def missing_statistics(name: str) -> DpicError:
    return DpicError(f"{name} was trained with VecNormalize; {_WAYS_OUT}")


def _was_wrapped(path: Path, checkpoint: Checkpoint) -> bool | None:
    """Whether training went through a VecNormalize, if the checkpoint or its folder shows that."""
    is_on_policy = checkpoint.family in _ON_POLICY
    shown = shows_wrapping(
        is_on_policy, checkpoint.last_seen, checkpoint.last_original, checkpoint.observations
    )
    if shown is not None:
        return shown
    configs = [
        path.with_suffix("") / "config.yml",
        path.with_name("config.yml"),
        *_in_zoo_run(path, "config.yml"),
    ]
    return any(c.is_file() and _ZOO_NORMALIZES.search(storage.read_bytes(c)) for c in configs) or None


def shows_wrapping(
    is_on_policy: bool, seen: np.ndarray | None, original: np.ndarray | None, observations: Layout
) -> bool | None:
    """Whether a model's last observations in training show that they went through a VecNormalize."""
    if is_on_policy:  # these keep an original observation only under VecNormalize
        return True if original is not None else False if seen is not None else None
    if seen is None or original is None:
        return None
    low, high = observations.low, observations.high
    margin = 0.1 * (high - low)  # environments do stray a little past their own bounds
    inside = [bool(((rows >= low - margin) & (rows <= high + margin)).all()) for rows in (original, seen)]
    return True if inside == [True, False] or seen.dtype != original.dtype else None


def _explains(stage: Standardise, checkpoint: Checkpoint) -> bool:
    """Under VecNormalize, an off-policy checkpoint holds one observation both raw and normalised."""
    seen, original = checkpoint.last_seen, checkpoint.last_original
    if checkpoint.family in _ON_POLICY or seen is None or original is None:
        return False
    plain = len(stage.mean) == original.shape[1]
    return plain and bool(np.abs(stage(original) - seen).sum() < 0.5 * np.abs(original - seen).sum())


def _candidates(path: Path) -> tuple[list[Path], bool]:
    """The likeliest files of statistics, and whether their names tie them to this checkpoint."""
    beside = sorted(file for file in path.parent.glob("*.pkl") if _STATISTICS.search(file.stem))
    owners = {file: _STATISTICS.sub("", file.stem).strip("-_.") for file in beside}
    own = [file for file in beside if owners[file] == path.stem]
    own += path.with_suffix("").glob("vecnormalize.pkl")
    of_run = _in_zoo_run(path, "vecnormalize.pkl")
    if not own and path.stem == "best_model":
        own = of_run
    if own:
        return own, True
    others = {checkpoint.stem for checkpoint in path.parent.glob("*.zip")}
    unowned = [file for file in beside if owners[file] not in others and not file.stem.endswith("_steps")]
    return unowned + of_run, False


def _in_zoo_run(path: Path, name: str) -> list[Path]:
    """The RL Zoo keeps a run's statistics and settings in a folder named after the task."""
    return sorted(path.parent.glob(f"*/{name}")) if _ZOO_CHECKPOINT.fullmatch(path.stem) else []


def _nearby(path: Path) -> list[Path]:
    """Statistics one folder down or up, or of the same run at another step, that no other model owns."""
    folder = path.absolute().parent
    run = re.sub(r"_?\d+_steps$", "", path.stem)
    below = [file for file in folder.glob("*/*.pkl") if not os.path.exists(f"{file.parent}.zip")]
    above = folder.parent.glob("*.pkl") if run != path.stem or run == "best_model" else ()
    beside = folder.glob(f"{glob.escape(run)}_*_steps.pkl")
    unowned = [file for file in below if not any(file.parent.glob("*.zip"))]
    return sorted(file for file in (*unowned, *above, *beside) if _STATISTICS.search(file.stem))

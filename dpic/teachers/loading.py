"""From a file, a function's name or a live model to a Teacher."""

import inspect
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dpic.base import storage
from dpic.base.errors import DpicError
from dpic.base.signature import Head, Output
from dpic.envs import bundled
from dpic.files import archives, tensors
from dpic.files.pickles import is_pickle
from dpic.importers.files import read_policy
from dpic.importers.options import Options
from dpic.policy.policy import Policy
from dpic.rollout.imports import import_named
from dpic.teachers import functions, tables
from dpic.teachers.names import Columns
from dpic.teachers.onnx.models import from_onnx
from dpic.teachers.options import TeacherOptions
from dpic.teachers.policies import from_policy
from dpic.teachers.sb3 import live_models, vecnormalize
from dpic.teachers.sb3.checkpoints import is_checkpoint, read_checkpoint
from dpic.teachers.sb3.networks import rebuild
from dpic.teachers.spaces import Layout, layout_of
from dpic.teachers.teacher import Teacher
from dpic.teachers.weights import own_format as weights
from dpic.teachers.weights.state_dicts import from_weights
from dpic.teachers.wiring import Setting, wired

_ONNX_MAGIC = b"\x08"  # the tag of a model's first field, its IR version
_REFERENCE = re.compile(r"[\w.]+:[\w.]+")
_SHORTFALL = 0.25
_AS_TEACHER = ". For a teacher, give that to dpic compile MODEL -o teacher.txt, and use that file"


def load_teacher(
    source: Any,
    options: TeacherOptions | None = None,
    *,
    observation_space: Any = None,
    action_space: Any = None,
    n_inputs: int | None = None,
    separate_observation: bool = False,
    columns: Columns | None = None,
    named_actions: Sequence[Head | Output] = (),
) -> Teacher:
    """From a file, `module:function`, a Stable-Baselines3 model, torch module, function, Q-table or Policy.

    The spaces, or else `n_inputs`, say what it must fit. With `separate_observation` the tree will have
    other inputs than these, so the teacher may look at images. `columns` are the names of the tree's inputs,
    by which a teacher with names of its own finds them. A Policy's actions are paired with `named_actions`.
    """
    observations = Layout.flat(n_inputs) if n_inputs else None
    setting = Setting(
        options or TeacherOptions(),
        observations if observation_space is None else layout_of(observation_space),
        None if action_space is None else layout_of(action_space),
        separate_observation,
        columns,
        named_actions,
    )
    if not isinstance(source, str | os.PathLike):
        return _from_object(source, getattr(source, "__name__", type(source).__name__), setting)
    name = os.fspath(source)
    if name.startswith(bundled.PREFIX):
        return replace(_from_file(bundled.teacher_path(name), setting), name=name)
    if _is_reference(name):
        return _from_object(_referenced(name), name, setting)
    return _from_file(Path(name), setting)


def is_teacher_file(path: storage.PathLike) -> bool:
    """Whether a name stands for a network or a function, and not for a policy's file."""
    if os.fspath(path).startswith(bundled.PREFIX) or _is_reference(os.fspath(path)):
        return True
    path = _completed(Path(path))
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        return _is_network(file.read(len(tensors.LEGACY_MAGIC)))


def shortfall(teacher: Teacher, mean_return: float) -> str | None:
    """A warning, if the teacher does far worse here than it did in training."""
    recorded = teacher.recorded_return
    if recorded is None or mean_return >= recorded - _SHORTFALL * abs(recorded):
        return None
    return (
        f"{teacher.name} scores {mean_return:.4g} here but {recorded:.4g} in training; check that the "
        "environment, its wrappers and the VecNormalize statistics are the ones it was trained with"
    )


def _is_reference(name: str) -> bool:
    return bool(_REFERENCE.fullmatch(name)) and not os.path.exists(name)


def _referenced(reference: str) -> Any:
    """What `module:function` names or, if that is a function of no arguments, what it returns."""
    named = import_named(reference)
    if not inspect.isfunction(named) or inspect.signature(named).parameters:
        return named
    try:
        return named()
    except Exception as error:  # the user's code, which may raise anything
        raise DpicError(f"{reference} raised {type(error).__name__}: {error}") from error


def _completed(path: Path) -> Path:
    """The path, with `.zip` added if only that exists, since Stable-Baselines3 adds it when it saves."""
    zipped = Path(f"{path}.zip")
    return zipped if not os.path.isfile(path) and os.path.isfile(zipped) else path


def _is_network(start: bytes) -> bool:
    magics = archives.MAGIC, tensors.LEGACY_MAGIC, _ONNX_MAGIC, tables.MAGIC
    return start.startswith(magics) or tensors.is_safetensors(start)


def _from_file(path: Path, setting: Setting) -> Teacher:
    path = _completed(path)
    data, name = storage.read_bytes(path), str(path)
    if data.startswith(b"version https://git-lfs"):
        raise DpicError(f"{name} is a Git LFS pointer; fetch the file itself with git lfs pull")
    if not _is_network(data):
        return _from_policy_file(data, name, setting)
    if data.startswith(tables.MAGIC):
        return _from_object(tables.read_table(data, name), name, setting)
    if tensors.is_safetensors(data):
        with archives.reading(name, "safetensors file"):
            arrays, metadata = tensors.read_safetensors(data)
            if weights.FORMAT in metadata:
                teacher = _self_described(weights.from_saved(arrays, metadata, name), setting)
                return _finished(teacher, setting)
            return _finished(from_weights(arrays, name, setting), setting)
    if data.startswith(_ONNX_MAGIC):
        _refuse_activation(name, setting)
        with archives.reading(name, "ONNX model"):
            teacher, own = from_onnx(data, path, setting)
            return _finished(teacher, setting, own)
    if data.startswith(archives.MAGIC) and is_checkpoint(archive := archives.Archive(data, name)):
        with archives.reading(name, "Stable-Baselines3 checkpoint"):
            return _from_checkpoint(archive, path, setting)
    with archives.reading(name, "state dict"):
        return _finished(from_weights(tensors.read_state_dict(data, name), name, setting), setting)


def _from_policy_file(data: bytes, name: str, setting: Setting) -> Teacher:
    """A teacher from a policy or tree model. A regressor gives what the environment's actions need."""
    outputs = setting.options.outputs
    if outputs is None and setting.actions:
        outputs = "q" if setting.actions.heads else "continuous"
    if outputs not in (None, "q", "continuous"):
        raise DpicError(f"{name} is no network; the outputs of a tree model are 'q' or 'continuous'")
    try:
        policy = read_policy(data, name, outputs, Options(notify=setting.options.notify, advice=_AS_TEACHER))
    except DpicError as error:
        if is_pickle(data):
            raise
        raise DpicError(
            f"{name} is no checkpoint, ONNX model, state dict or safetensors file; read as a policy, {error}"
        ) from error
    return _from_object(policy, name, replace(setting, options=replace(setting.options, outputs=None)))


def _from_checkpoint(archive: archives.Archive, path: Path, setting: Setting) -> Teacher:
    checkpoint = read_checkpoint(archive, str(path))
    teacher = _self_described(rebuild(checkpoint), setting)
    if setting.options.vecnormalize is None:
        teacher = vecnormalize.normalised(teacher, vecnormalize.found_statistics(path, checkpoint))
    return _finished(teacher, setting, checkpoint.observations)


def _from_object(source: Any, name: str, setting: Setting) -> Teacher:
    if isinstance(source, Teacher):
        return wired(source, Layout.flat(source.n_inputs), setting)
    if isinstance(source, Policy):
        teacher = _self_described(from_policy(source, name, setting), setting)
        return _finished(teacher, setting, policy=source)
    if live_models.is_live_model(source):
        return _self_described(live_models.from_live_model(source, setting), setting)
    if isinstance(source, dict) and all(hasattr(tensor, "detach") for tensor in source.values()):
        arrays = {key: tensor.detach().cpu().float().numpy() for key, tensor in source.items()}
        with archives.reading(name, "state dict"):
            return _finished(from_weights(arrays, "the state dict", setting), setting)
    if not (callable(source) or isinstance(source, np.ndarray)):
        raise DpicError(f"a {type(source).__name__} cannot be a teacher")
    _refuse_activation(name, setting)
    if isinstance(source, np.ndarray):
        return _finished(tables.from_table(source, name, setting), setting)
    if functions.is_module(source):
        return _finished(functions.from_module(source, setting), setting)
    return _finished(functions.from_function(source, name, setting), setting)


def _finished(
    teacher: Teacher, setting: Setting, own: Layout | None = None, policy: Policy | None = None
) -> Teacher:
    """The teacher with the statistics that the options name, joined to the environment."""
    own = own or Layout.flat(teacher.n_inputs)
    statistics = vecnormalize.named_statistics(setting.options.vecnormalize, own)
    return wired(vecnormalize.normalised(teacher, statistics), own, setting, policy)


def _self_described(teacher: Teacher, setting: Setting) -> Teacher:
    if replace(setting.options, vecnormalize=None) != TeacherOptions():
        raise DpicError(
            f"{teacher.name} describes its own network; "
            "drop --activation, --teacher-outputs and --teacher-heads"
        )
    return teacher


def _refuse_activation(name: str, setting: Setting) -> None:
    if setting.options.activation is not None:
        raise DpicError(f"{name} has its own activations; --activation is only for bare weights")

"""Stable-Baselines3 checkpoints: a JSON file with pickled fields, and a state dict."""

import base64
import json
import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from dpic.policy.errors import DpicError
from dpic.policy.pickles import Record, unpickle
from dpic.teachers.archives import Archive
from dpic.teachers.network import ACTIVATIONS
from dpic.teachers.spaces import Layout, layout_of
from dpic.teachers.tensors import read_state_dict
from dpic.teachers.wiring import recurrent

MAX_VALUES = 1_000_000

# The library's modules that define policies, and the family of network that each builds.
_FAMILIES = {
    "stable_baselines3.common.policies": "actor-critic",
    "stable_baselines3.ppo.policies": "actor-critic",
    "sb3_contrib.common.maskable.policies": "actor-critic",
    "stable_baselines3.dqn.policies": "dqn",
    "sb3_contrib.qrdqn.policies": "qrdqn",
    "stable_baselines3.sac.policies": "sac",
    "sb3_contrib.tqc.policies": "sac",
    "stable_baselines3.td3.policies": "td3",
}
_EXTRACTOR = re.compile(
    r"<class 'stable_baselines3\.common\.torch_layers\.(FlattenExtractor|CombinedExtractor|NatureCNN)'>"
)
_ACTIVATION = re.compile(r"<class 'torch\.nn\.modules\.(?:activation|linear)\.(\w+)'>")


def custom_code(name: str, what: str) -> DpicError:
    """The network is partly defined by its author's code, which opening a file must not run."""
    return DpicError(
        f"{name} has {what} that dpic cannot rebuild from a file; "
        "pass the loaded model in Python or as module:function, or export it to ONNX"
    )


@dataclass(frozen=True, eq=False)
class Checkpoint:
    name: str
    family: str
    activation: str
    settings: dict[str, Any]  # policy_kwargs, with what JSON cannot hold as its repr
    uses_sde: bool
    weights: dict[str, np.ndarray]
    observations: Layout
    actions: Layout
    gamma: float | None
    recorded_return: float | None
    last_seen: np.ndarray | None  # the network's last inputs in training, a row for each environment
    last_original: np.ndarray | None  # the library's `_last_original_obs`, likewise


def is_checkpoint(archive: Archive) -> bool:
    return "data" in archive.names


def read_checkpoint(archive: Archive, name: str) -> Checkpoint:
    if "policy.pth" not in archive.names and "parameters" in archive.names:
        raise DpicError(f"{name} is from the TensorFlow Stable-Baselines; export it to ONNX")
    text = archive.read("data")
    if sum(map(text.count, (b",", b"[", b"{"))) > MAX_VALUES:  # parsed, each takes far more than its text
        raise DpicError(f"{name} holds more than the limit of {MAX_VALUES:,} settings")
    data = json.loads(text)
    family, settings = _family(data, name), data["policy_kwargs"] or {}
    if "features_extractor_class" in settings and not _EXTRACTOR.fullmatch(
        settings["features_extractor_class"]
    ):
        raise custom_code(name, "a features extractor")
    observations = layout_of(_unpickled(data, "observation_space", name))
    return Checkpoint(
        name=name,
        family=family,
        activation=_activation(settings, family, name),
        settings=settings,
        uses_sde=bool(data.get("use_sde")),
        weights=read_state_dict(archive.read("policy.pth"), name),
        observations=observations,
        actions=layout_of(_unpickled(data, "action_space", name)),
        gamma=data["gamma"] if isinstance(data.get("gamma"), float) else None,
        recorded_return=_mean_return(_unpickled(data, "ep_info_buffer", name)),
        last_seen=_rows(_unpickled(data, "_last_obs", name), observations),
        last_original=_rows(_unpickled(data, "_last_original_obs", name), observations),
    )


def _unpickled(data: dict[str, Any], key: str, name: str) -> Any:
    return unpickle(base64.b64decode(data[key][":serialized:"]), name) if data.get(key) else None


def _family(data: dict[str, Any], name: str) -> str:
    module = data["policy_class"]["__module__"]
    if module == "sb3_contrib.common.recurrent.policies":
        raise recurrent(name)
    if module not in _FAMILIES:
        raise custom_code(name, f"a policy class from {module[:80]!r}")
    _unpickled(data, "policy_class", name)  # refuses a file that hides a call here
    return _FAMILIES[module]


def _activation(settings: dict[str, Any], family: str, name: str) -> str:
    if "activation_fn" not in settings:
        return "tanh" if family == "actor-critic" else "relu"
    match = _ACTIVATION.fullmatch(settings["activation_fn"])
    if not match or match[1].lower() not in ACTIVATIONS:
        raise custom_code(name, f"an activation, {settings['activation_fn'][:80]!r},")
    return match[1].lower()


def _mean_return(buffer: Any) -> float | None:
    """From the deque of the last episodes in training."""
    episodes = buffer.elements if isinstance(buffer, Record) else []
    returns = [float(episode["r"]) for episode in episodes if "r" in episode]
    return sum(returns) / len(returns) if returns and math.isfinite(sum(returns)) else None


def _rows(batch: Any, observations: Layout) -> np.ndarray | None:
    if batch is None:
        return None
    blocks = [batch[part.key] if part.key else batch for part in observations.parts]
    pairs = zip(blocks, observations.parts, strict=True)
    return np.hstack([block.reshape(-1, len(part.low)) for block, part in pairs])

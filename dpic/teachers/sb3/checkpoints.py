"""Stable-Baselines3 checkpoints: a JSON file with pickled fields, and a state dict."""

import base64
import json
import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from dpic.base.errors import DpicError
from dpic.base.signature import Head
from dpic.files.archives import Archive
from dpic.files.pickles import Record, unpickle
from dpic.files.tensors import read_state_dict
from dpic.teachers.network import ACTIVATIONS
from dpic.teachers.spaces import Layout, layout_of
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
    "sb3_contrib.ars.policies": "ars",
}
# Arguments of the library's policies that are read here, show in the weights, or leave the action as it is.
_SETTINGS = {
    *(":type:", ":serialized:", "device", "optimizer_class", "optimizer_kwargs", "ortho_init"),
    *("net_arch", "activation_fn", "n_critics", "n_quantiles", "normalize_images", "with_bias"),
    *("features_extractor_class", "features_extractor_kwargs", "share_features_extractor"),
    *("use_sde", "sde_net_arch", "log_std_init", "full_std", "use_expln", "clip_mean", "squash_output"),
}
_EXTRACTOR_SETTINGS = {"features_dim", "cnn_output_dim", "normalized_image"}
# Likewise for the tensors of its state dicts.
_TENSORS = re.compile(
    r"log_std|((pi_|vf_|sde_)?features_extractor|mlp_extractor\.(shared|policy|value)_net|action_net|value_net"
    r"|(q_net|quantile_net)\.(q_net|quantile_net|features_extractor)|\w+_target|critic"
    r"|actor\.(latent_pi|mu|log_std|(sde_)?features_extractor))(\..+)?"
)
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
    policy_class = _unpickled(data, "policy_class", name)  # refuses a file that hides a call here
    if family == "ars":
        settings = {"squash_output": policy_class.name != "ARSLinearPolicy", **settings}
    key = "features_extractor_class"
    if key in settings and not _EXTRACTOR.fullmatch(settings[key]):
        raise custom_code(name, "a features extractor")
    observations = layout_of(_unpickled(data, "observation_space", name))
    check_observations(observations, name)
    weights = read_state_dict(archive.read("policy.pth"), name)
    _refuse_unknown(settings, weights, name)
    return Checkpoint(
        name=name,
        family=family,
        activation=_activation(settings, family, name),
        settings=settings,
        uses_sde=bool(data.get("use_sde")),
        weights=weights,
        observations=observations,
        actions=layout_of(_unpickled(data, "action_space", name)),
        gamma=data["gamma"] if isinstance(data.get("gamma"), float) else None,
        # The episodes that ARS records are those of perturbed policies.
        recorded_return=None if family == "ars" else _mean_return(_unpickled(data, "ep_info_buffer", name)),
        last_seen=observation_rows(_unpickled(data, "_last_obs", name), observations),
        last_original=observation_rows(_unpickled(data, "_last_original_obs", name), observations),
    )


def check_observations(observations: Layout, name: str) -> None:
    if any(part.kind == "discrete" and part.low.any() for part in observations.parts):
        raise DpicError(
            f"{name} has a discrete observation that does not start at 0, and Stable-Baselines3 cannot "
            "encode all its values; train with a wrapper that shifts it"
        )


def trained_heads(actions: Layout) -> tuple[Head, ...]:
    """The library ignores a space's `start`: in training and in `predict`, its actions count from 0."""
    return tuple(map(Head.numbered, actions.heads)) if actions.heads and actions.low.any() else ()


def _refuse_unknown(settings: dict[str, Any], weights: dict[str, np.ndarray], name: str) -> None:
    inner = settings.get("features_extractor_kwargs") or {}
    unknown = set(settings) - _SETTINGS
    unknown |= set(inner) - _EXTRACTOR_SETTINGS if isinstance(inner, dict) else {"features_extractor_kwargs"}
    if unknown:
        raise custom_code(name, f"a setting, {min(unknown)[:80]!r},")
    for key in weights:
        if not _TENSORS.fullmatch(key):
            raise custom_code(name, f"a tensor, {key[:80]!r},")


def _unpickled(data: dict[str, Any], key: str, name: str) -> Any:
    return unpickle(base64.b64decode(data[key][":serialized:"]), name) if data.get(key) else None


def _family(data: dict[str, Any], name: str) -> str:
    module = data["policy_class"]["__module__"]
    if module == "sb3_contrib.common.recurrent.policies":
        raise recurrent(name)
    if module not in _FAMILIES:
        raise custom_code(name, f"a policy class from {module[:80]!r}")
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


def observation_rows(batch: Any, observations: Layout) -> np.ndarray | None:
    if batch is None:
        return None
    blocks = [batch[part.key] if part.key else batch for part in observations.parts]
    pairs = zip(blocks, observations.parts, strict=True)
    return np.hstack([block.reshape(-1, len(part.low)) for block, part in pairs])

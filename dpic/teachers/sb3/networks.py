"""The networks of Stable-Baselines3's policies, rebuilt from their weights."""

import re
from dataclasses import dataclass, replace

import numpy as np

from dpic.teachers.network import Bound, Convolution, Layer, Network, Stage, Standardise, digest, follow
from dpic.teachers.sb3.checkpoints import Checkpoint, custom_code, trained_heads
from dpic.teachers.teacher import Kind, Teacher

_NATURE_STRIDES = (4, 2, 1)
_EXTRACTORS = {
    "actor-critic": ("pi_features_extractor", "features_extractor"),
    "dqn": ("q_net.features_extractor",),
    "qrdqn": ("quantile_net.features_extractor",),
    "sac": ("actor.features_extractor",),
    "td3": ("actor.features_extractor",),
    "ars": ("features_extractor",),
}


@dataclass(frozen=True)
class Critics:
    """The mean of several Q-networks, and of their quantiles if they have any."""

    networks: tuple[Network, ...]

    def __call__(self, rows: np.ndarray, actions: np.ndarray) -> np.ndarray:
        inputs = np.hstack([rows, actions])
        return np.asarray(np.hstack([network(inputs) for network in self.networks]).mean(axis=1))


def rebuild(checkpoint: Checkpoint) -> Teacher:
    """The teacher, with its inputs as the network takes them: one-hot, and normalised."""
    features, n_features = _features(checkpoint)
    kind, layers = _policy_layers(checkpoint)
    actions = checkpoint.actions
    widths = len(layers[0].weight), len(layers[-1].bias)
    if not follow(layers) or widths != (n_features, sum(actions.heads) or actions.size):
        raise ValueError("its layers do not fit each other or its spaces")
    teacher = Teacher(
        kind,
        Network((*features, *layers)),
        checkpoint.observations.one_hot_size,
        actions.heads,
        name=checkpoint.name,
        digest=digest(checkpoint.weights.values()),
        recorded_return=checkpoint.recorded_return,
        gamma=checkpoint.gamma,
        own_heads=trained_heads(actions),
    )
    if kind != "continuous":
        return teacher
    low, high = actions.low.astype(np.float32), actions.high.astype(np.float32)
    return replace(
        teacher,
        forward=Network((teacher.forward, Bound(low, high, stretch=layers[-1].activation == "tanh"))),
        low=tuple(low.tolist()),
        high=tuple(high.tolist()),
        std=_std(checkpoint),
        critic=None if features else _critics(checkpoint),
    )


def _policy_layers(checkpoint: Checkpoint) -> tuple[Kind, list[Layer]]:
    match checkpoint.family:
        case "dqn":
            return "q", _mlp(checkpoint, "q_net.q_net", last="identity")
        case "qrdqn":
            *hidden, quantiles = _mlp(checkpoint, "quantile_net.quantile_net", last="identity")
            count = checkpoint.actions.heads[0]
            weight = quantiles.weight.reshape(len(quantiles.weight), -1, count).mean(axis=1, dtype=float)
            return "q", [*hidden, Layer(weight, quantiles.bias.reshape(-1, count).mean(axis=0, dtype=float))]
        case "td3":
            return "continuous", _mlp(checkpoint, "actor.mu", last="tanh")
        case "sac":
            return "continuous", [*_mlp(checkpoint, "actor.latent_pi"), *_sac_mean(checkpoint)]
        case "ars":
            return _ars_layers(checkpoint)
    hidden = [*_mlp(checkpoint, "mlp_extractor.shared_net"), *_mlp(checkpoint, "mlp_extractor.policy_net")]
    squashed = checkpoint.settings.get("squash_output") and not checkpoint.actions.heads
    if squashed and not checkpoint.uses_sde:  # old versions scaled such actions without squashing them
        raise custom_code(checkpoint.name, "a setting, 'squash_output' without gSDE,")
    last = _layer(checkpoint, "action_net", "tanh" if squashed else "identity")
    # A binary head has one logit, that of action 1 over action 0; in MaskablePPO it has two.
    if checkpoint.actions.parts[0].kind == "binary" and len(last.bias) == checkpoint.actions.size:
        before = np.arange(len(last.bias))
        last = Layer(np.insert(last.weight, before, 0, axis=1), np.insert(last.bias, before, 0))
    return "logits" if checkpoint.actions.heads else "continuous", [*hidden, last]


def _ars_layers(checkpoint: Checkpoint) -> tuple[Kind, list[Layer]]:
    """Its layers may have no bias. Before sb3-contrib 1.7, the one layer of a linear policy had no number."""
    weights = {re.sub(r"^action_net\.(?=\D)", "action_net.0.", k): v for k, v in checkpoint.weights.items()}
    for key in [key for key in weights if key.endswith(".weight")]:
        weights.setdefault(key.removesuffix("weight") + "bias", np.zeros(len(weights[key])))
    is_discrete = bool(checkpoint.actions.heads)
    last = "tanh" if checkpoint.settings["squash_output"] and not is_discrete else "identity"
    layers = _mlp(replace(checkpoint, weights=weights), "action_net", last)
    return "logits" if is_discrete else "continuous", layers


def _sac_mean(checkpoint: Checkpoint) -> list[Layer]:
    if "actor.mu.weight" in checkpoint.weights:
        return [_layer(checkpoint, "actor.mu", "tanh")]
    limit = float(checkpoint.settings.get("clip_mean", 2.0))  # with gSDE, the mean is clipped before tanh
    mean = _layer(checkpoint, "actor.mu.0", "identity")
    clipped = Layer(mean.weight / limit, mean.bias / limit, "hardtanh")
    return [clipped, Layer(limit * np.eye(len(mean.bias)), np.zeros(len(mean.bias)), "tanh")]


def _std(checkpoint: Checkpoint) -> tuple[float, ...] | None:
    """Only a plain Gaussian policy has noise that does not depend on the state."""
    if checkpoint.family != "actor-critic" or checkpoint.uses_sde:
        return None
    return tuple(
        np.exp(checkpoint.weights["log_std"].reshape(checkpoint.actions.size).clip(-20, 20)).tolist()
    )


def _critics(checkpoint: Checkpoint) -> Critics | None:
    """The library's critics take the observation beside the action, scaled to [-1, 1]."""
    low, high, size = checkpoint.actions.low, checkpoint.actions.high, checkpoint.observations.one_hot_size
    stacks: list[list[Layer]] = []
    while f"critic.qf{len(stacks)}.0.weight" in checkpoint.weights:
        stacks.append(_mlp(checkpoint, f"critic.qf{len(stacks)}", last="identity"))
    if not stacks:
        return None
    if not all(follow(layers) and len(layers[0].weight) == size + len(low) for layers in stacks):
        raise ValueError("its critic does not fit its spaces")
    mean, std = np.r_[np.zeros(size), (high + low) / 2], np.r_[np.ones(size), (high - low) / 2]
    scale = Standardise(mean, std, np.full(len(mean), np.inf))
    return Critics(tuple(Network((scale, *layers)) for layers in stacks))


def _features(checkpoint: Checkpoint) -> tuple[list[Stage], int]:
    """The stages ahead of the policy's own layers, and the size of what they give."""
    observations, weights = checkpoint.observations, checkpoint.weights
    stages: list[Stage] = []
    prefixes = [p for p in _EXTRACTORS[checkpoint.family] if any(key.startswith(p) for key in weights)]
    if len(observations.parts) > 1 and observations.has_image:
        raise custom_code(checkpoint.name, "a mix of images and other inputs")
    if observations.has_image and checkpoint.settings.get("normalize_images", True):
        stages.append(Standardise(np.zeros(1), np.full(1, 255.0), np.full(1, np.inf)))
    if not prefixes:
        return stages, observations.one_hot_size
    if f"{prefixes[0]}.cnn.0.weight" not in weights:
        raise custom_code(checkpoint.name, "a features extractor")
    channels, height, width = observations.parts[0].shape
    for index, stride in enumerate(_NATURE_STRIDES):
        kernels, bias = (weights[f"{prefixes[0]}.cnn.{2 * index}.{part}"] for part in ("weight", "bias"))
        size = kernels.shape[-1]
        layer = Layer(kernels.reshape(len(bias), channels * size * size).T, bias, "relu")
        stages.append(Convolution((channels, height, width), size, stride, layer))
        channels, height, width = len(bias), (height - size) // stride + 1, (width - size) // stride + 1
    last = _layer(checkpoint, f"{prefixes[0]}.linear.0", "relu")
    if min(height, width) < 1 or len(last.weight) != channels * height * width:
        raise ValueError("its layers do not fit its images")
    return [*stages, last], len(last.bias)


def _mlp(checkpoint: Checkpoint, prefix: str, last: str | None = None) -> list[Layer]:
    """An `nn.Sequential` in which linear layers and activations alternate."""
    count = sum(key.startswith(f"{prefix}.") for key in checkpoint.weights) // 2
    names = [f"{prefix}.{2 * index}" for index in range(count)]
    if not all(f"{name}.weight" in checkpoint.weights for name in names):
        raise custom_code(checkpoint.name, "layers")
    layers = [_layer(checkpoint, name, checkpoint.activation) for name in names]
    return layers if last is None else [*layers[:-1], replace(layers[-1], activation=last)]


def _layer(checkpoint: Checkpoint, name: str, activation: str) -> Layer:
    return Layer(checkpoint.weights[f"{name}.weight"].T, checkpoint.weights[f"{name}.bias"], activation)

"""Which layers of a wrapped environment still describe what the outermost one observes and takes."""

import copy
import functools
from typing import Any

import gymnasium
import numpy as np

from dpic.rollout import spaces


def first_reset(env: gymnasium.Env) -> tuple[dict[str, Any], list[gymnasium.Env]]:
    """The `info` of a reset, and the layers down to the first wrapper that changes the observation.

    Any wrapper may do that, so what each layer returns is compared.
    """
    layers = layers_of(env)
    info, rows = _first_rows(layers)
    for depth, layer in enumerate(layers[:-1]):
        if not (np.array_equal(rows[depth], rows[depth + 1]) and _passes_a_sample(layer)):
            return info, layers[: depth + 1]
    return info, layers


def acting_alike(env: gymnasium.Env) -> list[gymnasium.Env]:
    """The layers from the outside in, down to the first wrapper that changes the action."""
    layers = layers_of(env)
    for depth, layer in enumerate(layers[:-1]):
        if isinstance(layer, gymnasium.ActionWrapper) or layer.action_space != layers[depth + 1].action_space:
            return layers[: depth + 1]
    return layers


def layers_of(env: gymnasium.Env) -> list[gymnasium.Env]:
    """The wrappers from the outside in, and then the bare environment."""
    layers = [env]
    while isinstance(env, gymnasium.Wrapper):
        layers.append(env := env.env)
    return layers


def _first_rows(layers: list[Any]) -> tuple[dict[str, Any], list[np.ndarray]]:
    """One reset of the outermost layer: its `info`, and each layer's flat observation."""
    rows = [np.array(np.nan)] * len(layers)

    def listen(depth: int, reset: Any) -> Any:
        @functools.wraps(reset)  # Gymnasium's checker reads the signature
        def recording(*arguments: Any, **options: Any) -> Any:
            observation, info = reset(*arguments, **options)
            rows[depth] = _flat(layers[depth].observation_space, observation)
            return observation, info

        return recording

    overrides = [vars(layer).get("reset") for layer in layers]
    try:
        for depth, layer in enumerate(layers):
            layer.reset = listen(depth, layer.reset)
        return layers[0].reset(seed=0)[1], rows
    finally:
        for layer, override in zip(layers, overrides, strict=True):
            del layer.reset
            if override:
                layer.reset = override


def _passes_a_sample(layer: Any) -> bool:
    """A first observation can be all zeros, which would hide a change of order or scale."""
    if not isinstance(layer, gymnasium.ObservationWrapper):
        return True
    space = copy.deepcopy(layer.env.observation_space)
    space.seed(0)
    before = _flat(space, sample := space.sample())
    return np.array_equal(before, _flat(layer.observation_space, layer.observation(sample)))


def _flat(space: gymnasium.Space[Any], observation: Any) -> np.ndarray:
    """NaN, which equals nothing, if it is not an observation that a tree could read."""
    try:
        return np.array(spaces.row_reader(space)(observation), np.float32)
    except (TypeError, ValueError, LookupError):
        return np.array(np.nan)

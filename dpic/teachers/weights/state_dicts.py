"""An MLP from its weights alone: a state dict or a safetensors file."""

import itertools
import re
from dataclasses import replace

import numpy as np

from dpic.base.errors import DpicError
from dpic.files.tensors import natural_key
from dpic.teachers.network import Layer, Network, activation_named, digest, follow
from dpic.teachers.outputs import interpreted, refuse_open_squashing
from dpic.teachers.spaces import Layout
from dpic.teachers.teacher import Teacher
from dpic.teachers.wiring import Setting, recurrent

MAX_BLOCKS = 6

# Tensors that are saved beside a policy's and play no part in its greedy action.
_ASIDE = re.compile(
    r"critic|target|optim|log_?std|(?<![a-z])(?<!q_)(?<!action_)(value|vf)(?![a-z])", re.IGNORECASE
)
_WAY_OUT = "export the model to ONNX, or pass it in Python or as module:function"


def from_weights(tensors: dict[str, np.ndarray], name: str, setting: Setting) -> Teacher:
    kept = {key: tensors[key] for key in sorted(tensors, key=natural_key) if not _ASIDE.search(key)}
    *hidden, last = _in_order(_blocks(kept, name), name, setting)
    options = setting.options
    if hidden and options.activation is None:
        raise DpicError(f"{name} does not say what is between its layers; pass --activation relu, tanh, ...")
    refuse_open_squashing(name, setting)
    activation = activation_named(options.activation or "identity")
    layers = [*(replace(layer, activation=activation) for layer in hidden), last]
    probes = Layout.flat(len(layers[0].weight)).sample(8)
    return replace(interpreted(name, Network(tuple(layers)), probes, setting), digest=digest(kept.values()))


def _blocks(tensors: dict[str, np.ndarray], name: str) -> list[list[Layer]]:
    """The linear layers, in runs whose names differ only in their numbers."""
    if any("weight_hh" in key for key in tensors):
        raise recurrent(name)
    blocks: dict[str, list[Layer]] = {}
    for key, tensor in tensors.items():
        owner, _, role = key.rpartition(".")
        weight = tensors.get(key.removesuffix(role) + "weight")
        if role not in ("weight", "bias") or weight is None or weight.ndim != 2:
            what = "a convolution over images" if tensor.ndim == 4 else "not part of a linear layer"
            raise DpicError(f"{name} is not a plain MLP, since {key!r} is {what}; {_WAY_OUT}")
        if role == "weight":
            bias = tensors.get(key.removesuffix(role) + "bias", np.zeros(len(weight)))
            blocks.setdefault(re.sub(r"\d+", "", owner), []).append(Layer(weight.T, bias))
    if not blocks:
        raise DpicError(f"{name} holds no weights of a policy")
    return list(blocks.values())


def _in_order(blocks: list[list[Layer]], name: str, setting: Setting) -> list[Layer]:
    """The one order of the blocks in which the shapes fit."""
    chains = []
    if len(blocks) <= MAX_BLOCKS:
        orders = ([layer for block in order for layer in block] for order in itertools.permutations(blocks))
        chains = [layers for layers in orders if follow(layers)]
    if len(chains) > 1 and setting.observations:
        sizes = setting.observations.size, setting.observations.one_hot_size
        chains = [layers for layers in chains if len(layers[0].weight) in sizes] or chains
    if len(chains) != 1:
        fault = "could be applied in more than one order" if chains else "do not form one chain"
        raise DpicError(f"the layers of {name} {fault}; {_WAY_OUT}")
    return chains[0]

"""A feed-forward network in numpy: a chain of stages, each from rows to rows."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from dpic.base.errors import DpicError, suggestion

Stage = Callable[[np.ndarray], np.ndarray]

_ROWS_AT_ONCE = 1024  # keeps a hidden layer in the cache
_CELLS_AT_ONCE = 1 << 20  # and a batch of images in memory
_ZERO = np.float32(0)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * x))


def _elu(x: np.ndarray, alpha: float = 1.0) -> np.ndarray:
    return np.asarray(np.maximum(x, 0) + alpha * np.expm1(np.minimum(x, 0)))


def _gelu(x: np.ndarray) -> np.ndarray:
    from scipy.special import ndtr

    return np.asarray(x * ndtr(x))


# Named and parameterised as in torch.nn by default. Each may overwrite its argument.
ACTIVATIONS: dict[str, Stage] = {
    "identity": lambda x: x,
    "relu": lambda x: np.maximum(x, _ZERO, out=x),
    "tanh": lambda x: np.tanh(x, out=x),
    "elu": _elu,
    "gelu": _gelu,
    "hardtanh": lambda x: np.clip(x, -1, 1),
    "leakyrelu": lambda x: np.maximum(x, 0.01 * x),
    "mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "relu6": lambda x: np.clip(x, 0, 6),
    "selu": lambda x: 1.0507009873554805 * _elu(x, 1.6732632423543772),
    "sigmoid": _sigmoid,
    "silu": lambda x: x * _sigmoid(x),
    "softplus": lambda x: np.logaddexp(x, 0),
}


def activation_named(text: str) -> str:
    """The key in ACTIVATIONS for a name as people type it."""
    name = text.lower().removeprefix("torch.").removeprefix("nn.").replace("_", "").replace("-", "")
    name = "silu" if name == "swish" else name
    if name not in ACTIVATIONS:
        hint = suggestion(name, ACTIVATIONS) or f"; it knows {', '.join(ACTIVATIONS)}"
        raise DpicError(f"dpic does not know the activation {text[:60]!r}{hint}")
    return name


@dataclass(frozen=True, eq=False)
class Layer:
    """`activation(rows @ weight + bias)`. The weight is (inputs, outputs): torch's, transposed."""

    weight: np.ndarray
    bias: np.ndarray
    activation: str = "identity"

    def __post_init__(self) -> None:
        for name in ("weight", "bias"):
            with np.errstate(over="ignore", invalid="ignore"):
                object.__setattr__(self, name, np.array(getattr(self, name), np.float32, order="C"))
        object.__setattr__(self, "activation", activation_named(self.activation))
        if self.weight.ndim != 2 or self.weight.size == 0 or self.bias.shape != self.weight.shape[1:]:
            raise ValueError(f"a layer has weights of shape {self.weight.shape} and bias {self.bias.shape}")
        if not (np.isfinite(self.weight).all() and np.isfinite(self.bias).all()):
            raise ValueError("some weights are NaN or infinite, as when training has diverged")

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        sums = rows.astype(np.float32, copy=False).dot(self.weight)
        sums += self.bias
        return ACTIVATIONS[self.activation](sums)


def follow(layers: Iterable[Layer]) -> bool:
    """Whether each layer takes as many inputs as the one before it gives."""
    return all(first.weight.shape[1] == second.weight.shape[0] for first, second in pairwise(layers))


@dataclass(frozen=True, eq=False)
class Convolution:
    """An unpadded convolution of rows that are images of `shape`, channels first, as is its result."""

    shape: tuple[int, int, int]
    size: int
    stride: int
    layer: Layer  # from one window, channels first, to the channels of one pixel

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        images = rows.astype(np.float32, copy=False).reshape(-1, *self.shape)
        windows = np.lib.stride_tricks.sliding_window_view(images, (self.size, self.size), axis=(2, 3))
        windows = windows[:, :, :: self.stride, :: self.stride].transpose(0, 2, 3, 1, 4, 5)
        pixels = self.layer(windows.reshape(-1, len(self.layer.weight)))
        images = pixels.reshape(*windows.shape[:3], len(self.layer.bias)).transpose(0, 3, 1, 2)
        return images.reshape(len(rows), np.prod(images.shape[1:]))


@dataclass(frozen=True, eq=False)
class Standardise:
    """`(rows - mean) / std`, clipped to ±`clip`, in double precision as VecNormalize does it."""

    mean: np.ndarray
    std: np.ndarray
    clip: np.ndarray

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        scaled = (rows - self.mean) / self.std
        return np.asarray(np.minimum(np.maximum(scaled, -self.clip, out=scaled), self.clip, out=scaled))


@dataclass(frozen=True, eq=False)
class Encode:
    """Output j is input `column[j]`, or, where `category[j]` is not NaN, whether that input equals it."""

    column: np.ndarray
    category: np.ndarray

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        picked = rows[:, self.column]
        return np.where(np.isnan(self.category), picked, picked == self.category)


@dataclass(frozen=True, eq=False)
class Bound:
    """Continuous actions, clipped to their bounds; if `stretch`, first mapped from [-1, 1] onto them."""

    low: np.ndarray
    high: np.ndarray
    stretch: bool

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        if self.stretch:
            rows = self.low + 0.5 * (rows + 1) * (self.high - self.low)
        return np.asarray(np.minimum(np.maximum(rows, self.low), self.high).astype(np.float32, copy=False))


@dataclass(frozen=True, eq=False)
class Network:
    """Its stages in turn. A stage that is itself a network is spliced in."""

    stages: tuple[Stage, ...]

    def __post_init__(self) -> None:
        groups = (stage.stages if isinstance(stage, Network) else (stage,) for stage in self.stages)
        object.__setattr__(self, "stages", tuple(stage for group in groups for stage in group))

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        step = max(1, min(_ROWS_AT_ONCE, _CELLS_AT_ONCE // rows.shape[1]))
        if len(rows) > step:
            return np.concatenate([self(rows[start : start + step]) for start in range(0, len(rows), step)])
        for stage in self.stages:
            rows = stage(rows)
        return rows


def digest(arrays: Iterable[np.ndarray]) -> str:
    """SHA-256 of the arrays' bytes, in hex."""
    hasher = hashlib.sha256()
    for array in arrays:
        hasher.update(array.tobytes())
    return hasher.hexdigest()

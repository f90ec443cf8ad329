"""An observation's layout: each input's name and bounds, in order."""

import numpy as np
from gymnasium.spaces import Box

Inputs = dict[str, tuple[float, float]]


def array(name: str, size: int, low: float, high: float) -> Inputs:
    """The inputs name[0], name[1] and so on."""
    return {f"{name}[{index}]": (low, high) for index in range(size)}


def space(inputs: Inputs) -> Box:
    low, high = np.array(list(inputs.values()), dtype=np.float32).T
    return Box(low, high)

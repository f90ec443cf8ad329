"""Environments and systems whose failures are known."""

import enum

import numpy as np

from dpic.policy.text.reader import read
from tests.rollout import toys

WALKER = """inputs: place, noise
action move: back = -1, stay = 0, on = 1
if place <= 0: on
else: back
"""

# It is pulled to 0, and pushed about by wind. The sensor is noisy, and `drift` is hidden.
DRIFT = """
[system]
actions = { left = -1, right = 1 }
start = { place = [-1, 1], drift = [-0.1, 0.1] }
disturbance.wind = [-0.3, 0.3]
observe = { spare = "2 * place + wind", place = "place" }
noise.place = [-0.1, 0.1]
step = { place = "place + 0.2 * action + drift + wind", drift = "drift" }
reward = "-abs(place)"
ends = "abs(place) < 0.005"
fails = "abs(place) > 1.1"
"""
# One start in 100,000 lies in the disc.
NEEDLE = """
[system]
actions = [-1, 1]
start = { place = 0, a = [-1, 1], b = [-1, 1] }
step = { place = "0.1 * action", a = "a", b = "b" }
fails = "(a - 0.6)**2 + (b + 0.3)**2 < 4e-5 / pi"
[[risk]]
fails = "info.failed"
at_most = 0.01
"""
STEERER = "inputs: place\naction: right = 1, left = -1\nif place <= 0: right\nelse: left\n"


class Mood(enum.Enum):
    CALM = 1
    WILD = 2


class Reporting(toys.Named):
    """Its last step tells whether `noise`, which is uniform from -1 to 1, is above `edge`."""

    def __init__(self, edge=0.8, gust=0.0, idle=0.0, **others):
        super().__init__(**{"length": 3, **others})
        self.edge, self.gust = edge, gust

    def step(self, action):
        observation, reward, _, over, _ = super().step(action)
        info = {"time": np.int64(self.time), "car": {"at": self.state}, "load": self.gust + self.state[1]}
        if over:
            fell = info["load"] > self.edge
            info |= {"outcome": "fell" if fell else "home", "is_success": ~fell, "mood": Mood(1 + fell)}
        return observation, reward, over, False, info


def noises(count):
    """The `noise` of each seed."""
    return np.array([Reporting().reset(seed=seed)[0][1] for seed in range(count)])


def policy(text):
    return read(text, "policy.txt")

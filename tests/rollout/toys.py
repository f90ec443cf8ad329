"""Small environments whose best policies are known, and teachers for them."""

import ctypes
import os
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete


class Line(gymnasium.Env):
    """Walk to `home` and stay. The actions are the steps -1, 0 and 1."""

    observation_space = Box(-9, 9, (2,))
    action_space = Discrete(3, start=-1)

    def __init__(self, home=0.0, length=12, seeds=None, pause=0.0):
        self.home, self.length, self.seeds, self.pause = home, length, seeds, pause

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.seeds is not None:
            self.seeds.append(seed)
        self.state, self.time = self.np_random.uniform(-1, 1, 2).astype(np.float32), 0
        return self.observe(), {}

    def observe(self):
        return self.state  # the same array every time, as some simulators give

    def move(self, action):
        self.state[0] += 0.2 * action
        return -abs(self.state[0] - self.home)

    def step(self, action):
        assert self.action_space.contains(action), action
        if self.pause:
            time.sleep(self.pause)
        reward = self.move(action)
        self.time += 1
        return self.observe(), reward, False, self.time == self.length, {}


def line_teacher(obs):
    return -np.abs(obs[:, :1] + [-0.2, 0.0, 0.2])


def line_actions(obs):
    return line_teacher(obs).argmax(axis=1) - 1


class Named(Line):
    input_names = ("place", "noise")
    action_names = {"move": ("back", "stay", "on")}  # noqa: RUF012


class Hidden(Line):
    """The teacher sees the place alone, and scaled."""

    def teacher_observation(self):
        return self.state[:1] * 10


class Masked(Line):
    """Standing still is allowed at even times only."""

    def action_masks(self):
        return np.array([True, self.time % 2 == 0, True])

    def move(self, action):
        assert self.action_masks()[action + 1], "a masked action was taken"
        return super().move(action)


class MaskedInDict(Masked):
    observation_space = Dict(action_mask=Box(0, 1, (3,), np.int8), state=Line.observation_space)

    def observe(self):
        return {"state": self.state, "action_mask": self.action_masks().astype(np.int8)}


class Plane(Line):
    """Two heads, and an observation in parts: walk to (`goal`, 0)."""

    observation_space = Dict(at=Box(-9, 9, (2,)), goal=Discrete(2, start=1))
    action_space = MultiDiscrete([3, 2], start=[-1, 5])

    def observe(self):
        return {"goal": 1, "at": self.state}

    def move(self, action):
        self.state += 0.2 * np.array([action[0], 2 * action[1] - 11])
        return -np.abs(self.state - [1, 0]).sum()


def plane_teacher(obs):
    return -np.abs(np.hstack([obs[:, :1] - 1 + [-0.2, 0.0, 0.2], obs[:, 1:2] + [-0.2, 0.2]]))


class Glide(Line):
    """The best action is -2 × place, as far as the bounds allow."""

    action_space = Box(-1, 1, (1,))

    def move(self, action):
        self.state[0] += 0.5 * action[0]
        return -abs(self.state[0] - self.home)


def glide_teacher(obs):
    return np.clip(-2 * obs[:, :1], -1, 1)


class Quiz(Line):
    """A point for each right answer: whether the two inputs sum to more than 0."""

    action_space = Discrete(2)

    def move(self, action):
        right = action == (self.state.sum() > 0)
        self.state[:] = self.np_random.uniform(-1, 1, 2)
        return float(right)


def quiz_teacher(obs):
    return obs.sum(axis=1, keepdims=True) * [-1.0, 1.0]


class Faulty(Line):
    """Goes wrong once the file `trigger` exists, and then leaves a file beside it."""

    def __init__(self, fault, trigger):
        super().__init__()
        self.fault, self.trigger = fault, trigger

    def step(self, action):
        observation, reward, *rest = super().step(action)
        if self.time != 3 or not os.path.exists(self.trigger):
            return observation, reward, *rest
        Path(f"{self.trigger}.seen").touch()
        match self.fault:
            case "raise":
                raise RuntimeError("the simulator\nfell over")
            case "exit":
                sys.exit(1)
            case "die":
                os._exit(1)
            case "hang":
                time.sleep(600)
            case "deadlock":  # in native code, where Python's signal handlers do not run
                mutex = ctypes.create_string_buffer(128)
                for _ in range(2):
                    ctypes.CDLL(None).pthread_mutex_lock(mutex)
            case "observation":
                observation = np.array([0, np.nan])
            case "reward":
                reward = np.nan
        return observation, reward, *rest

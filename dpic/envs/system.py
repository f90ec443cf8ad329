"""A system file as a Gymnasium environment."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box, Discrete

from dpic.base.errors import DpicError
from dpic.base.floats import FLOAT32_MAX
from dpic.spec.environments import Environment, read_environment
from dpic.spec.rules import RuleSource, place
from dpic.tape.program import Floats
from dpic.tape.single import Episode


def make_env(system: RuleSource, *, max_episode_steps: int | None = None) -> SystemEnv:
    """A file's `[system]` as a `gymnasium.Env`, with `input_names` and `action_names`.

    An episode is truncated after `max_episode_steps`, else the claims' greatest `within`, else 1,000 steps.
    """
    if max_episode_steps is not None and max_episode_steps < 1:
        raise DpicError(f"the limit of an episode must be at least 1 step, but is {max_episode_steps}")
    environment = read_environment(system)
    return SystemEnv(environment, max_episode_steps or environment.steps)


class SystemEnv(gymnasium.Env[Floats, Any]):
    """Observations are doubles. A discrete action is an index into `action_values`.

    `info["failed"]` tells whether an episode that is terminated has reached `fails`.
    """

    def __init__(self, environment: Environment, steps: int) -> None:
        self.environment, self.steps, blank = environment, steps, environment.blank
        self.name = Path(environment.file.path).name
        self.input_names = blank.inputs.names
        self.observation_space = Box(-FLOAT32_MAX, FLOAT32_MAX, (len(blank.inputs),), np.float64)
        if blank.heads:
            self.action_names, self.action_values = blank.heads[0].labels, blank.heads[0].values
            self.action_space = Discrete(len(self.action_values))
        else:
            low, high = np.array([(each.low, each.high) for each in environment.outputs], np.float32).T
            self.action_names, self.action_space = blank.action_names, Box(low, high)
        self.spec = EnvSpec(
            "dpic/System-v0",
            "dpic.envs.system:make_env",
            max_episode_steps=steps,
            kwargs={"system": environment.file, "max_episode_steps": steps},
        )
        self._episode, self._taken = Episode(environment.system, blank), -1
        self._disturbances = environment.system.bounds[0]

    @property
    def state(self) -> Floats:
        """The state variables, in the order of `start`."""
        return self._episode.state

    @state.setter
    def state(self, state: Floats) -> None:
        """Begin again from this state, with the disturbances that were drawn last."""
        self._episode.begin(state)
        self._episode.observe(self._disturbances)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Floats, dict[str, Any]]:
        super().reset(seed=seed)
        self._episode.begin(self._drawn(self.environment.system.start))
        self._taken = 0
        return self._observed(), {}

    def step(self, action: Any) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        if self._taken < 0:
            raise gymnasium.error.ResetNeeded("call reset before step")
        decision = np.asarray(action, np.float64).ravel()
        if isinstance(self.action_space, Discrete):
            fits = len(decision) == 1 and decision.item() in range(len(self.action_values))
        else:
            fits = len(decision) == len(self.action_names) and not np.isnan(decision).any()
        if not fits:
            raise DpicError(f"{self.name} takes actions of {self.action_space}, not {action}")
        with place(f"{self.environment.file.path}, system"):
            reward, ended, failed = self._episode.step(decision)
        self._taken += 1
        return self._observed(), reward, ended or failed, self._taken >= self.steps, {"failed": failed}

    def _observed(self) -> Floats:
        self._disturbances = self._drawn(self.environment.system.bounds)
        return self._episode.observe(self._disturbances)

    def _drawn(self, ranges: Floats) -> Floats:
        """As compiled episodes draw them, to the last bit."""
        low, high = ranges
        return np.asarray(low + (high - low) * self.np_random.random(len(low))) if len(low) else low

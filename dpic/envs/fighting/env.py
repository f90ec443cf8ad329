"""Knock out a scripted opponent before time runs out."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete

from dpic.envs.fighting import duel
from dpic.envs.inputs import Inputs, array, space

REWARD_PER_DAMAGE, REWARD_FOR_WINNING, REWARD_PER_TICK_SAVED = 0.5, 50.0, 0.25


def _fighter_inputs(prefix: str, health: float) -> Inputs:
    inputs: Inputs = {
        "health": (0, health),
        "mana": (0, duel.FULL_MANA),
        "room_behind": (0, duel.ARENA),
        "windup": (0, duel.WINDUP.max()),
        "recovery": (0, duel.RECOVERY.max() + duel.STAGGER),
        "stun": (0, duel.STUN),
        "combo_stage": (0, duel.COMBOS - 1),
    }
    inputs |= {f"combo{combo}": (0, 1) for combo in range(duel.COMBOS)}
    inputs |= {f"doing_{action}": (0, 1) for action in duel.ACTIONS}
    for index, attack in enumerate(duel.ACTIONS[: duel.ATTACKS]):
        inputs[f"{attack}_ready"] = (0, 1)
        inputs[f"{attack}_cooldown"] = (0, duel.COOLDOWN.max())
        inputs[f"{attack}_windup"] = (0, duel.WINDUP[index])
        inputs[f"{attack}_damage"] = (0, duel.DAMAGE[index] * duel.FINISHER_BONUS)
    for action in duel.ACTIONS:
        inputs |= array(f"did_{action}", duel.HISTORY, 0, 1)
    return {prefix + name: bounds for name, bounds in inputs.items()}


INPUTS: Inputs = {
    "distance": (0, duel.ARENA),
    "time_left": (0, duel.TICKS),
    **_fighter_inputs("", duel.HEALTH[0]),
    **_fighter_inputs("opponent_", duel.HEALTH[1]),
}


class Fighting(gymnasium.Env[np.ndarray, Any]):
    """A step is one decision, and lasts until the player can act again.

    The last step's info has `outcome` (won, lost or time) and `is_success`.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012
    input_names = tuple(INPUTS)
    action_names = {"action": duel.ACTIONS}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self.observation_space = space(INPUTS)
        self.action_space = Discrete(len(duel.ACTIONS))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.fighters = duel.new_fighters(self.np_random)
        self.tick = 0
        self._dice = self.np_random.random(duel.TICKS)
        return duel.sense(self.fighters, self.tick), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not 0 <= action < len(duel.ACTIONS):
            raise ValueError(f"actions run from 0 to {len(duel.ACTIONS) - 1}, not {action}")
        if self.tick == duel.TICKS:
            raise gymnasium.error.ResetNeeded("time has run out")
        health = self.fighters["health"]
        own_before, other_before = health.tolist()
        self.tick = duel.play(self.fighters, int(action), self._dice, self.tick)
        own, other = health.tolist()
        reward = REWARD_PER_DAMAGE * ((other_before - other) - (own_before - own))
        info = {}
        if other == 0:
            reward += REWARD_FOR_WINNING + REWARD_PER_TICK_SAVED * (duel.TICKS - self.tick)
            info = {"outcome": "won", "is_success": True}
        elif own == 0 or self.tick == duel.TICKS:
            info = {"outcome": "time" if own else "lost", "is_success": False}
        return duel.sense(self.fighters, self.tick), reward, bool(info), False, info

    def render(self) -> Any:
        from dpic.envs.fighting.picture import draw

        return draw(self.fighters, self.tick) if self.render_mode else None

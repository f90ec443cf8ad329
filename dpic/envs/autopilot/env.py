"""Drive to the end of a winding road without touching a curb or a pedestrian."""

from collections.abc import Collection
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import MultiDiscrete

from dpic.envs.autopilot import world
from dpic.envs.autopilot.world import BEAMS, BENDS, HALF_WIDTH, RANGE, THREAT_WIDTH, TOP_SPEED, TRACKS
from dpic.envs.inputs import Inputs, array, space

NOTCHES = range(-5, 6)
REWARD_PER_METRE, COST_PER_STEP, REWARD_FOR_ARRIVING, COST_OF_COLLISION = 0.05, 0.02, 5.0, 5.0
OUTCOMES = {world.ARRIVED: "arrived", world.HIT_CURB: "curb", world.HIT_PEDESTRIAN: "pedestrian"}

INPUTS: Inputs = {
    **array("radar", BEAMS, 0, RANGE),
    **array("closing", BEAMS, -1, TOP_SPEED + 1),
    **array("bend", BENDS, -60, 60),
    **array("pedestrian_distance", TRACKS, -5, RANGE),
    **array("pedestrian_offset", TRACKS, -15, 15),
    **array("pedestrian_drift", TRACKS, -1, 1),
    **array("pedestrian_passing", TRACKS, -15, 15),
    "threat_distance": (-5, RANGE),
    "threat_passing": (-THREAT_WIDTH, THREAT_WIDTH),
    "threat_drift": (-1, 1),
    "speed": (0, TOP_SPEED),
    "lane_offset": (-HALF_WIDTH - 3, HALF_WIDTH + 3),
    "heading_error": (-180, 180),
    "lane_bearing": (-180, 180),
    "distance_left": (0, world.DESTINATION + 3),
}


class Autopilot(gymnasium.Env[np.ndarray, Any]):
    """Beam 0 points left and beam 63 right; negative steer is left and negative throttle brakes.

    The last step's info has `outcome` (arrived, curb or pedestrian) and `is_success`, unless time ran out.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": round(1 / world.STEP)}  # noqa: RUF012
    input_names = tuple(INPUTS)
    action_names = dict.fromkeys(("steer", "throttle"), tuple(map(str, NOTCHES)))

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self.observation_space = space(INPUTS)
        self.action_space = MultiDiscrete([len(NOTCHES)] * 2, start=[NOTCHES.start] * 2)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.road = world.new_road(self.np_random)
        self.cars = world.new_car(self.road, self.np_random)
        self.walkers = world.new_walkers(self.road, self.np_random)
        return world.sense(self.road, self.cars, self.walkers), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        steer, throttle = int(action[0]), int(action[1])
        if steer not in NOTCHES or throttle not in NOTCHES:
            raise ValueError(f"steer and throttle run from -5 to 5, not {action}")
        along = self.cars["along"]
        before = along.item()
        world.walk(self.road, self.walkers, self.np_random.standard_normal(world.WALKERS))
        status = world.drive(self.road, self.cars, self.walkers, steer, throttle)
        reward = REWARD_PER_METRE * (along.item() - before) - COST_PER_STEP
        info = {}
        if status != world.DRIVING:
            info = {"outcome": OUTCOMES[status], "is_success": status == world.ARRIVED}
            reward += REWARD_FOR_ARRIVING if status == world.ARRIVED else -COST_OF_COLLISION
        return world.sense(self.road, self.cars, self.walkers), reward, bool(info), False, info

    def render(self) -> Any:
        return self.draw() if self.render_mode else None

    def draw(self, beams: Collection[int] = ()) -> np.ndarray:
        """The scene from above as an RGB array, with `beams` picked out."""
        from dpic.envs.autopilot.picture import draw

        return draw(self.road, self.cars, self.walkers, beams)

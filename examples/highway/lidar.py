"""highway-env's motorway, seen through its lidar."""

import gymnasium
import highway_env  # noqa: F401  (registers the ids)

BEAMS = 16
# By default, crawling earns most of what there is to earn. Here it earns nothing.
REWARDS = {"normalize_reward": False, "high_speed_reward": 1, "right_lane_reward": 0, "collision_reward": -3}


def make(vehicles: int = 8, seconds: int = 20) -> gymnasium.Env:
    """Beam 0 points ahead and the rest follow clockwise. Each gives a distance and a speed, both over 60."""
    lidar = {"type": "LidarObservation", "cells": BEAMS}
    config = {"observation": lidar, "vehicles_count": vehicles, "duration": seconds}
    env = gymnasium.make("highway-fast-v0", config=config | REWARDS)
    names = [f"{quantity}_{beam}" for beam in range(BEAMS) for quantity in ("distance", "speed")]
    vars(env.unwrapped).update(input_names=names, action_names=["left", "keep", "right", "faster", "slower"])
    return env

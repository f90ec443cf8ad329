"""What Gymnasium's own environments observe and do, after their source."""

from typing import Any

import gymnasium

from dpic.rollout import mujoco_names, spaces

_CAR = "position velocity"
_LANDER = "x y vx vy angle angular_velocity left_contact right_contact"
_JOINTS = "hip_1 hip_1_speed knee_1 knee_1_speed contact_1 hip_2 hip_2_speed knee_2 knee_2_speed contact_2"

# By the class of the bare environment: its inputs, its discrete actions, its continuous actions.
WELL_KNOWN = {
    "CartPoleEnv": ("position velocity angle angular_velocity", "left right", ""),
    "MountainCarEnv": (_CAR, "left coast right", ""),
    "Continuous_MountainCarEnv": (_CAR, "", "force"),
    "AcrobotEnv": (
        "cos_angle_1 sin_angle_1 cos_angle_2 sin_angle_2 angular_velocity_1 angular_velocity_2",
        "negative none positive",
        "",
    ),
    "PendulumEnv": ("cos_angle sin_angle angular_velocity", "", "torque"),
    "LunarLander": (_LANDER, "idle left_engine main_engine right_engine", "main_engine side_engines"),
    "BipedalWalker": (
        f"hull_angle hull_angular_velocity vx vy {_JOINTS} lidar[10]",
        "",
        "hip_1_torque knee_1_torque hip_2_torque knee_2_torque",
    ),
    "FrozenLakeEnv": ("cell", "left down right up", ""),
    "CliffWalkingEnv": ("cell", "up right down left", ""),
    "TaxiEnv": ("state", "south north east west pick_up drop_off", ""),
    "BlackjackEnv": ("player_sum dealer_card usable_ace", "stick hit", ""),
}


def known_names(env: gymnasium.Env[Any, Any]) -> dict[str, list[str] | None]:
    """The `input_names` and `action_names` of a bare environment, if its class is one of Gymnasium's."""
    kind = type(env)
    if kind.__module__.startswith("gymnasium.envs.mujoco."):
        return {"input_names": mujoco_names.inputs(env), "action_names": mujoco_names.actions(env)}
    if not kind.__module__.startswith("gymnasium.") or kind.__name__ not in WELL_KNOWN:
        return {}
    inputs, labels, outputs = map(str.split, WELL_KNOWN[kind.__name__])
    return {"input_names": inputs, "action_names": labels if spaces.heads(env.action_space) else outputs}

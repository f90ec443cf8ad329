"""What inputs and actions are called: by the user, by the environment, or as Gymnasium's docs have them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from dpic.policy.actions import Head, Output
from dpic.policy.errors import DpicError
from dpic.rollout.spaces import entry_names

ActionNames = Sequence[str] | Mapping[str, Sequence[str]]
"""One head's labels or the outputs' names; or a mapping from each head's name to its labels."""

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


def expanded(names: Sequence[str], count: int) -> list[str]:
    """`count` input names. Where fewer are given, `radar[64]` stands for `radar[0]` to `radar[63]`."""
    found = list(names)
    if len(found) < count:
        arrays = [(name, re.fullmatch(r"(.+)\[(\d{1,6})\]", name)) for name in names]
        found = [n for name, a in arrays for n in (entry_names(a[1], int(a[2])) if a else [name])]
    if len(found) != count:
        raise DpicError(f"there are {count} inputs, but {len(found)} input names")
    return found


def named_heads(heads: tuple[Head, ...], names: ActionNames) -> tuple[Head, ...]:
    """Heads with new labels, or new names, or both."""
    if not isinstance(names, Mapping):
        names = {heads[0].name: names} if len(heads) == 1 else dict.fromkeys(names, ())
    if len(names) != len(heads):
        raise DpicError(f"there are {len(heads)} action heads, but names for {len(names)}")
    return tuple(
        replace(head, name=name, labels=tuple(labels) or head.labels)
        for head, (name, labels) in zip(heads, names.items(), strict=True)
    )


def named_outputs(outputs: tuple[Output, ...], names: ActionNames) -> tuple[Output, ...]:
    if len(names) != len(outputs):
        raise DpicError(f"there are {len(outputs)} continuous actions, but {len(names)} action names")
    return tuple(replace(output, name=name) for output, name in zip(outputs, names, strict=True))

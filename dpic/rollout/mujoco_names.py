"""Names for Gymnasium's MuJoCo tasks, versions 4 and 5, after each one's `_get_obs`.

They come from the joints of the loaded model, so they follow `xml_file` and the arguments that add or drop
a part of the observation. `name[n]` stands for n entries.
"""

import re
from typing import Any

_FREE, _SLIDE, _HINGE = 0, 2, 3  # MuJoCo's `mjtJoint`
_FREE_POSITIONS = "x y z quaternion_w quaternion_x quaternion_y quaternion_z"
_FREE_VELOCITIES = "vx vy vz angular_velocity_x angular_velocity_y angular_velocity_z"
_AXES = {"rootx": "x", "rootz": "z", "slider1": "x", "slider2": "y"}
_PLAINER = {
    **{"rooty": "torso", "free_body_rot": "torso", "motor1_rot": "rotor_1", "motor2_rot": "rotor_2"},
    **{"slider": "cart", "hinge": "pole", "hinge2": "pole_2", "joint0": "shoulder", "joint1": "elbow"},
    **{f"{end[0]}{part}": f"{end}_{part}" for end in ("back", "front") for part in ("thigh", "shin", "foot")},
}
# How many of the first positions `exclude_current_positions_from_observation` drops.
_EXCLUDED = {
    "half_cheetah": 1,
    "hopper": 1,
    "walker2d": 1,
    "swimmer": 2,
    "ant": 2,
    "humanoid": 2,
    "humanoidstandup": 2,
}


def inputs(env: Any) -> list[str] | None:
    found = re.fullmatch(r".+\.(\w+)_v([45])", type(env).__module__)
    joints = [_coordinates(env.model.joint(index)) for index in range(env.model.njnt)]
    if not found or not all(positions for positions, _ in joints):
        return None
    task, is_v4 = found[1], found[2] == "4"
    positions, velocities = ([name for joint in joints for name in joint[side]] for side in (0, 1))
    if task in _EXCLUDED:
        first = _EXCLUDED[task] if getattr(env, "_exclude_current_positions_from_observation", True) else 0
        names = positions[first:] + velocities + _of_bodies(env, task, is_v4)
    elif task == "inverted_pendulum":
        names = positions + velocities
    elif task == "inverted_double_pendulum":
        forces = [f"constraint_force[{len(velocities)}]" if is_v4 else "constraint_force"]
        names = positions[:1] + _each("sin cos", positions[1:]) + velocities + forces
    elif task == "reacher":
        offsets = _each("fingertip_offset", "xyz" if is_v4 else "xy")
        names = _each("cos sin", positions[:2]) + positions[2:] + velocities[:2] + offsets
    elif task == "pusher":
        names = positions[:7] + velocities[:7] + _each("fingertip object goal", "xyz")
    else:
        return None
    return names if len(set(names)) == len(names) else None


def actions(env: Any) -> list[str] | None:
    """None unless each actuator is a plain motor on a joint of its own."""
    model, names = env.model, []
    for index in range(model.nu):
        motor = model.actuator(index)
        if any(kind.item() for kind in (motor.trntype, motor.dyntype, motor.gaintype, motor.biastype)):
            return None
        joint = model.joint(motor.trnid[0])
        if not joint.name or joint.type.item() not in (_SLIDE, _HINGE):
            return None
        names.append(f"{_stem(joint)}_{'torque' if joint.type.item() == _HINGE else 'force'}")
    return names if (len(set(names)),) == env.action_space.shape else None


def _stem(joint: Any) -> str:
    return _PLAINER.get(joint.name, re.sub(r"\W", "_", joint.name).removesuffix("_joint"))


def _coordinates(joint: Any) -> tuple[list[str], list[str]]:
    """A joint's entries in `qpos` and in `qvel`, or none if it cannot be named."""
    kind, stem = joint.type.item(), _stem(joint)
    if kind == _FREE:
        return _FREE_POSITIONS.split(), _FREE_VELOCITIES.split()
    if kind == _SLIDE and stem in _AXES:
        return [_AXES[stem]], [f"v{_AXES[stem]}"]
    if kind == _SLIDE and stem:
        return [stem if stem.endswith(("_x", "_y")) else f"{stem}_position"], [f"{stem}_velocity"]
    return ([f"{stem}_angle"], [f"{stem}_angular_velocity"]) if kind == _HINGE and stem else ([], [])


def _of_bodies(env: Any, task: str, is_v4: bool) -> list[str]:
    """The arrays that follow the joints. Version 5 leaves out the world's body, and the unpowered root."""
    bodies = env.model.nbody - (not is_v4)
    parts = {
        "cinert": f"inertia[{10 * bodies}]",
        "cvel": f"body_velocity[{6 * bodies}]",
        "qfrc_actuator": f"actuator_force[{env.model.nv - 6 * (not is_v4)}]",
        "cfrc_ext": f"contact_force[{6 * bodies}]",
    }
    if not is_v4:
        return [name for key, name in parts.items() if getattr(env, f"_include_{key}_in_observation", False)]
    if task == "ant":
        return [parts["cfrc_ext"]] if env._use_contact_forces else []
    return list(parts.values()) if task.startswith("humanoid") else []


def _each(prefixes: str, names: Any) -> list[str]:
    return [f"{prefix}_{name}" for prefix in prefixes.split() for name in names]

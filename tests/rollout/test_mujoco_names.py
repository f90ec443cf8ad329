import re
from pathlib import Path

import numpy as np
import pytest

from dpic.rollout.task import open_task
from tests import needs

needs.module("mujoco")

TASKS = "Ant HalfCheetah Hopper Humanoid HumanoidStandup Swimmer Walker2d"
TASKS += " InvertedPendulum InvertedDoublePendulum Reacher"
CHANGED = [
    ("Hopper-v4", {"exclude_current_positions_from_observation": False}),
    ("Ant-v4", {"use_contact_forces": True}),
    (
        "Ant-v5",
        {"include_cfrc_ext_in_observation": False, "exclude_current_positions_from_observation": False},
    ),
    ("Humanoid-v5", {"include_cinert_in_observation": False, "include_qfrc_actuator_in_observation": False}),
]


@pytest.fixture(autouse=True)
def _away_from_the_source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes a log there


@pytest.mark.parametrize(
    ("name", "kwargs"),
    [
        *((f"{task}-v{version}", {}) for task in TASKS.split() for version in "45"),
        ("Pusher-v5", {}),
        *CHANGED,
    ],
)
def test_a_joints_names_are_those_of_its_angle_velocity_and_motor(name, kwargs):
    task = open_task(name, kwargs)
    env = task.env.unwrapped
    assert "x[0]" not in task.input_names
    for index, output in enumerate(task.outputs):
        stem, joint = output.name.rpartition("_")[0], env.model.joint(env.model.actuator_trnid[index, 0])
        positions, velocities = env.data.qpos.copy(), env.data.qvel.copy()
        positions[joint.qposadr], velocities[joint.dofadr] = (angle := 0.1 + index / 100), 1 + index / 10
        env.set_state(positions, velocities)
        seen = dict(zip(task.input_names, env._get_obs(), strict=True))
        expected = {f"{stem}_angle": angle, f"{stem}_position": angle, f"sin_{stem}_angle": np.sin(angle)}
        expected |= dict.fromkeys([f"{stem}_velocity", f"{stem}_angular_velocity"], 1 + index / 10)
        assert [seen[key] == value for key, value in expected.items() if key in seen] == [True, True]


def test_names_follow_another_model_or_are_left_out(tmp_path):
    text = Path(open_task("Hopper-v5").env.unwrapped.fullpath).read_text()
    (path := tmp_path / "robot.xml").write_text(text.replace("leg_joint", "knee"))
    assert open_task("Hopper-v5", {"xml_file": str(path)}).input_names[3] == "knee_angle"
    path.write_text(re.sub(r'name="rooty"', "", text).replace("<motor ctrllimited", "<position ctrllimited"))
    task = open_task("Hopper-v5", {"xml_file": str(path)})
    assert (task.input_names[0], task.outputs[0].name) == ("x[0]", "action_0")

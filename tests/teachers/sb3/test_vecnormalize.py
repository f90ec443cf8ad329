import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from dpic import DpicError, TeacherOptions, load_teacher
from dpic.teachers.loading import shortfall
from tests import needs
from tests.teachers.models import CHOICE, MIXED, Noise, assert_acts_alike, model_of, sb3, torch

WIDE = spaces.Box(np.float32([-40, -20, -10]), np.float32([90, 70, 30]))
AWAY_FROM_ZERO = spaces.Box(50, 60, (3,))


def trained(algo, observations=WIDE, **settings):
    plain = sb3.common.vec_env.DummyVecEnv([lambda: Noise(observations, CHOICE)])
    env = sb3.common.vec_env.VecNormalize(plain, clip_obs=1.2, **settings)
    return model_of(algo, observations, env=env).learn(20), env


@pytest.mark.parametrize("algo", ["A2C", "DQN"])
@pytest.mark.parametrize(
    ("checkpoint", "statistics"),
    [
        ("agent.zip", "agent/vecnormalize.pkl"),
        ("agent.zip", "vec_normalize.pkl"),
        ("agent.zip", "agent_VecNormalize.pkl"),
        ("best_model.zip", "Task-v0/vecnormalize.pkl"),
        ("rl_model_20_steps.zip", "Task-v0/vecnormalize.pkl"),
        ("rl_model_20_steps.zip", "rl_model_vecnormalize_20_steps.pkl"),
    ],
)
def test_statistics_are_found_beside_a_checkpoint(algo, checkpoint, statistics, tmp_path):
    model, env = trained(algo)
    (tmp_path / statistics).parent.mkdir(exist_ok=True)
    (tmp_path / "rl_model_vecnormalize_10_steps.pkl").write_text("another checkpoint's")
    model.save(tmp_path / checkpoint)
    env.save(tmp_path / statistics)
    assert_acts_alike(load_teacher(tmp_path / checkpoint), model, normalise=env.normalize_obs)


@pytest.mark.parametrize(
    ("observations", "settings"),
    [(WIDE, {}), (WIDE, {"norm_obs": False}), (MIXED, {"norm_obs_keys": ["speed"]})],
)
def test_named_and_live_statistics_apply(observations, settings, tmp_path):
    model, env = trained("A2C", observations, **settings)
    model.save(tmp_path / "agent.zip")
    env.save(tmp_path / "elsewhere")
    named = load_teacher(tmp_path / "agent.zip", TeacherOptions(vecnormalize=tmp_path / "elsewhere"))
    for teacher in (named, load_teacher(model)):
        assert_acts_alike(teacher, model, normalise=env.normalize_obs)


@pytest.mark.parametrize(("algo", "observations"), [("A2C", WIDE), ("DQN", AWAY_FROM_ZERO)])
def test_a_checkpoint_without_its_statistics_is_refused(algo, observations, tmp_path):
    trained(algo, observations)[0].save(tmp_path / "agent.zip")
    with pytest.raises(DpicError, match="was trained with VecNormalize; name its statistics"):
        load_teacher(tmp_path / "agent.zip")
    assert load_teacher(tmp_path / "agent.zip", TeacherOptions(vecnormalize="None")).n_inputs == 3


@pytest.mark.parametrize("algo", ["A2C", "DQN"])
def test_a_model_that_was_loaded_without_its_statistics_is_refused(algo, tmp_path):
    trained(algo, AWAY_FROM_ZERO)[0].save(tmp_path / "agent.zip")
    with pytest.raises(DpicError, match="was trained with VecNormalize"):
        load_teacher(getattr(sb3, algo).load(tmp_path / "agent.zip"))


def test_the_zoos_configuration_shows_that_statistics_are_missing(tmp_path):
    trained("DQN")[0].save(tmp_path / "agent.zip")
    (tmp_path / "config.yml").write_bytes(b"- - - gamma\r\n    - 0.9\r\n  - - normalize\r\n    - true\r\n")
    with pytest.raises(DpicError, match="was trained with VecNormalize"):
        load_teacher(tmp_path / "agent.zip")


@pytest.mark.parametrize(
    ("checkpoint", "statistics"),
    [
        ("agent.zip", "statistics/vec_normalize.pkl"),
        ("checkpoints/agent_20_steps.zip", "vecnormalize.pkl"),
        ("agent_20_steps.zip", "agent_vecnormalize_10_steps.pkl"),
    ],
)
def test_statistics_nearby_are_asked_about(checkpoint, statistics, tmp_path):
    model, env = trained("DQN")
    for name in (checkpoint, statistics):
        (tmp_path / name).parent.mkdir(exist_ok=True)
    model.save(tmp_path / checkpoint)
    env.save(tmp_path / statistics)
    with pytest.raises(DpicError, match=f"unclear whether .*{Path(statistics).name}"):
        load_teacher(tmp_path / checkpoint)


def test_the_configuration_of_a_zoo_run_speaks_for_its_checkpoints(tmp_path):
    trained("DQN")[0].save(tmp_path / "rl_model_5000_steps.zip")
    (tmp_path / "Task-v0").mkdir()
    (tmp_path / "Task-v0/config.yml").write_text("- - - normalize\n    - true\n")
    with pytest.raises(DpicError, match="was trained with VecNormalize"):
        load_teacher(tmp_path / "rl_model_5000_steps.zip")


def test_statistics_of_keys_that_the_teacher_lacks_are_refused(tmp_path):
    trained("A2C", spaces.Dict(a=WIDE, b=WIDE))[1].save(tmp_path / "keys.pkl")
    with pytest.raises(DpicError, match="are for a, b, but the teacher takes one array"):
        load_teacher(torch.nn.Linear(6, 3), TeacherOptions(vecnormalize=tmp_path / "keys.pkl"))


def test_another_models_statistics_in_the_same_folder_are_never_applied(tmp_path):
    trained("A2C")[1].save(tmp_path / "vecnormalize.pkl")
    on_policy = model_of("A2C", WIDE).learn(10)
    on_policy.save(tmp_path / "a2c.zip")
    model_of("DQN", WIDE).learn(10).save(tmp_path / "dqn.zip")
    assert_acts_alike(load_teacher(tmp_path / "a2c.zip"), on_policy)
    with pytest.raises(DpicError, match="unclear whether"):
        load_teacher(tmp_path / "dqn.zip")


def test_statistics_of_another_size_or_kind_are_refused(tmp_path):
    trained("A2C")[1].save(tmp_path / "three.pkl")
    (tmp_path / "list.pkl").write_bytes(b"\x80\x04].")
    for name, message in [("three.pkl", "for 3 inputs, not 5"), ("list.pkl", "does not hold VecNormalize")]:
        with pytest.raises(DpicError, match=message):
            load_teacher(model_of("A2C"), TeacherOptions(vecnormalize=tmp_path / name))


def test_a_zoo_teacher_falls_short_only_without_its_statistics(tmp_path):
    path = needs.zoo("ppo/MountainCar-v0_1/MountainCar-v0.zip")
    with pytest.raises(DpicError, match="was trained with VecNormalize"):
        load_teacher(shutil.copy(path, tmp_path))
    whole, raw = load_teacher(path), load_teacher(path, TeacherOptions(vecnormalize="none"))
    assert whole.digest != raw.digest
    assert shortfall(whole, _episode(whole)) is None
    assert "scores -200 here but -111.3 in training" in shortfall(raw, _episode(raw))


def _episode(teacher):
    env = gymnasium.make("MountainCar-v0")
    observation, total, ends = env.reset(seed=1)[0], 0, []
    while not any(ends):
        observation, reward, *ends, _ = env.step(teacher.act([observation]).item())
        total += reward
    return total

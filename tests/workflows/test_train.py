import json
import pickle
import zipfile

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

import dpic
from tests import needs

library = needs.module("stable_baselines3")

SMALL = {"net_arch": [16], "learning_rate": 0.02, "batch_size": 64}
QUICK = {
    "ppo": SMALL | {"n_envs": 8, "n_steps": 16, "n_epochs": 2},
    "dqn": SMALL | {"learning_starts": 64, "n_steps": 1},
}


class Gauge(gymnasium.Env):
    """One step: answer -1 to a low reading and 1 to a high one. Both are far from zero, and close."""

    observation_space = Box(-np.inf, np.inf, (1,))

    def __init__(self, heads=1, reading=500.0):
        self.action_space = Discrete(3, start=-1) if heads == 1 else MultiDiscrete([3, 3], start=[-1, -1])
        self.reading = reading
        self.seeds = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seeds.append(seed)
        self.side = self.np_random.choice([-1, 1])
        return self.seen(), {}

    def seen(self):
        return np.array([self.reading + self.side / 10], np.float32)

    def step(self, action):
        assert self.action_space.contains(action)
        return self.seen(), float(np.mean(action == self.side)), True, False, {}


class Blindfold(Gauge):
    """Only the teacher sees the reading."""

    def seen(self):
        return np.zeros(1, np.float32)

    def teacher_observation(self):
        return np.array([self.side, 0], np.float32)


class Panel(Gauge):
    observation_space = Dict({"noise": Box(0, 1, (2,)), "lamp": Discrete(2)})

    def seen(self):
        return {"noise": self.np_random.random(2, np.float32), "lamp": int(self.side > 0)}


def train(env, output, algo="ppo", **options):
    return dpic.train(env, algo, output=output, **{"steps": 1280, "settings": QUICK[algo]} | options)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    train(Gauge, folder / "teacher.zip", checkpoints=folder / "all")
    return folder


@pytest.mark.parametrize(
    ("env", "algo", "suffix"),
    [
        (Gauge, "dqn", ".zip"),
        (lambda: Gauge(heads=2), "ppo", ".safetensors"),
        (Blindfold, "ppo", ".zip"),
        (Panel, "ppo", ".zip"),
    ],
)
def test_the_saved_teacher_solves_a_task_with_a_known_answer(tmp_path, env, algo, suffix):
    result = train(env, tmp_path / f"teacher{suffix}", algo)
    assert result.mean_return == dpic.eval(result.output, env, episodes=20).mean_return == 1


def test_stable_baselines3_opens_the_checkpoint_and_needs_no_normalisation(trained):
    model = library.PPO.load(trained / "teacher.zip", device="cpu")
    assert model.predict(np.array([[499.9], [500.1]]), deterministic=True)[0].tolist() == [0, 2]


def test_twenty_checkpoints_are_kept_and_never_overwritten(trained):
    assert len(list((trained / "all").iterdir())) == 20
    with pytest.raises(dpic.DpicError, match="earlier run"):
        train(Gauge, trained / "other.zip", checkpoints=trained / "all")


def test_resuming_starts_from_the_checkpoints_function(trained, tmp_path):
    frozen = QUICK["ppo"] | {"learning_rate": 0}
    train(Gauge, tmp_path / "more.zip", resume=trained / "teacher.zip", steps=8, settings=frozen, seed=3)
    rows = np.linspace(499.8, 500.2, 9)[:, None]
    before, after = (
        dpic.load_teacher(path).scores(rows) for path in (trained / "teacher.zip", tmp_path / "more.zip")
    )
    assert after == pytest.approx(before, abs=0.02)


def test_resuming_runs_no_code_from_the_file(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    with zipfile.ZipFile(tmp_path / "trap.zip", "w") as archive:
        archive.writestr("policy.pth", pickle.dumps(Trap(), protocol=2))
    with pytest.raises(dpic.DpicError, match=r"trap\.zip"):
        train(Gauge, tmp_path / "out.zip", resume=tmp_path / "trap.zip")
    assert [path.name for path in tmp_path.iterdir()] == ["trap.zip"]


def test_a_seed_gives_the_same_file_and_a_target_ends_the_run(tmp_path):
    first, second = (train(Gauge, tmp_path / f"{name}.safetensors", target_return=1) for name in "ab")
    assert first.steps < 1280
    assert first.output.read_bytes() == second.output.read_bytes()


def test_an_interrupted_run_leaves_its_best_teacher_and_used_no_evaluation_seed(tmp_path):
    envs = []

    def make():
        envs.append(Gauge())
        return envs[-1]

    def interrupt(stage, done):
        if done > 0.8:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(make, tmp_path / "teacher.zip", progress=interrupt)
    # The first reset of all only reads the task's names.
    assert min(seed for env in envs for seed in env.seeds[env is envs[0] :] if seed is not None) >= 1 << 30
    assert dpic.eval(tmp_path / "teacher.zip", Gauge, episodes=20).mean_return == 1


def test_the_command_trains_continuous_actions(cli, tmp_path):
    settings = json.dumps(QUICK["ppo"])
    options = "--steps", 16, "--episodes", 2, "--max-episode-steps", 5, "--settings", settings, "--json"
    result = cli("train", "Pendulum-v1", "-o", tmp_path / "teacher.safetensors", *options).json
    assert dpic.load_teacher(result["output"]).high == (2,)
    assert -5 * 16.3 < result["mean_return"] < 0


def test_the_command_boosts_a_teacher_that_is_also_a_policy(cli, tmp_path):
    needs.module("lightgbm")
    output = tmp_path / "teacher.pkl"
    result = cli(
        "train",
        "CartPole-v1",
        "--algo",
        "gbt",
        "--max-episode-steps",
        40,
        "--target-return",
        35,
        "-o",
        output,
        "--json",
    )
    assert 30 < result.json["mean_return"] <= 40
    assert dpic.load(output).inputs.names[2] == "angle"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("Nowhere-v0", "Nowhere"),
        ("Pendulum-v1 --algo dqn", "use ppo"),
        ("Nowhere-v0 --algo gbt", "a policy is .pkl or .json"),
        ("CartPole-v1 --steps 0", "at least 1"),
        ("CartPole-v1 --seed -1", "negative"),
        ("CartPole-v1 --target-return nan", "finite"),
        ("CartPole-v1 --resume none.zip", "none.zip"),
        ("CartPole-v1 --settings gamma=1", "JSON"),
        ('CartPole-v1 --settings {"gama":1}', "did you mean 'gamma'"),
        ('CartPole-v1 --settings {"gamma":"high"}', "must be a number"),
        ('CartPole-v1 --settings {"n_envs":0}', "above 0"),
        ('CartPole-v1 --settings {"net_arch":[]}', "layer sizes"),
        ('CartPole-v1 --settings {"batch_size":1}', "batch_size"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(cli, tmp_path, arguments, cause):
    assert cause in cli("train", *arguments.split(), "-o", tmp_path / "teacher.zip").refusal
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("env", "cause"), [(Gauge(), "several"), (lambda: Gauge(reading=np.nan), "NaN")])
def test_an_environment_that_cannot_be_learnt_from_is_refused(tmp_path, env, cause):
    with pytest.raises(dpic.DpicError, match=cause):
        train(env, tmp_path / "teacher.zip")

import pickle

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import dpic
from dpic.policy.text.reader import read
from dpic.rollout.compiled import CompiledEvaluator, compiled_evaluator
from dpic.rollout.evaluator import GymnasiumEvaluator
from dpic.rollout.task import open_task

CART = """[system]
period = 0.25
outputs = { push = [-1, 1], brake = [0, 1] }
start = { gap = [1, 3], speed = [-1, 1] }
disturbance.slope = [-0.2, 0.2]
noise.gap = [-0.1, 0.1]
flow = { gap = "-speed", speed = "push - brake * speed + slope" }
reward = "previous(gap) - gap - push**2"
fails = "gap <= 0.7"
ends = "gap > 3.2"
"""
DRIVER = """inputs: speed, gap
output brake: from 0 to 1
output push: from -5 to 5

if gap <= 2:
    brake = 0.5
    push = 2 * gap - 1.5 - speed
else:
    brake = 0.25
    push = 0.5 * speed
"""
SWITCH = """[system]
actions = { up = 2, down = -3 }
start.level = [0, 1]
step.level = "level + action / 10"
reward = "-abs(level)"
"""
RELAY = (
    "inputs: level\naction: up = 2, down = -3\n\nif level <= 0:\n    action = up\nelse:\n    action = down\n"
)
STIFF = CART.replace(
    'gap = "-speed", speed = "push', 'gap = "-speed", speed = "1e6 * (sin(gap) - speed) + push'
)
PAIRS = [(CART, DRIVER), (SWITCH, RELAY), (STIFF, DRIVER)]
NAMES = ["flow", "choices", "stiff"]


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "plant.toml").write_text(text)
        return str(tmp_path / "plant.toml")

    return save


@pytest.mark.filterwarnings("error", "ignore:.*symmetric and normalized")
@pytest.mark.parametrize(
    "text", [CART, SWITCH, '[system]\nmodel = "Acrobot-v1"'], ids=["flow", "choices", "model"]
)
def test_gymnasiums_checker_passes(saved, text):
    check_env(dpic.make_env(saved(text)))


def test_the_environment_has_the_files_names_and_clips_actions(saved):
    env = dpic.make_env(saved(CART))
    assert (env.input_names, env.action_names) == (("gap", "speed"), ("push", "brake"))
    results = [(env.reset(seed=1), env.step(action))[1] for action in ([7, -2], [1, 0])]
    assert results[0][0].tolist() == results[1][0].tolist() and results[0][1] == results[1][1]
    with pytest.raises(dpic.DpicError, match="takes actions of"):
        env.step([np.nan, 0])


@pytest.mark.parametrize(
    ("claims", "limit", "steps"),
    [("", None, 1000), ('[[claim]]\nalways = "True"\nwithin = 7\n' * 2, None, 7), ("", 1200, 1200)],
)
def test_the_length_of_an_episode(saved, claims, limit, steps):
    result = dpic.eval(read(RELAY, "relay"), saved(SWITCH + claims), episodes=2, max_episode_steps=limit)
    assert (result.mean_length, result.failures) == (steps, None)


@pytest.mark.parametrize(("system", "text"), PAIRS, ids=NAMES)
def test_compiled_episodes_are_those_of_the_environment(saved, system, text):
    task, policy = open_task(saved(system), max_episode_steps=12), read(text, "policy")
    fast, slow = (
        compiled_evaluator(task, policy),
        GymnasiumEvaluator(pickle.loads(pickle.dumps(task)), policy),
    )
    assert isinstance(fast, CompiledEvaluator)
    (ours,), (theirs,) = (each.play([(policy.body, range(3, 23))], states=5) for each in (fast, slow))
    for name in ("returns", "lengths", "failed", "observations"):
        assert getattr(ours, name).tolist() == getattr(theirs, name).tolist()


def test_eval_counts_the_episodes_that_fail_for_a_policy_and_a_teacher(saved):
    path, policy = saved(CART), read(DRIVER, "driver")
    result = dpic.eval(policy, path, episodes=30, seed=5, max_episode_steps=30)
    env, failing = dpic.make_env(path, max_episode_steps=30), []
    for seed in range(5, 35):
        obs, over = env.reset(seed=seed)[0], False
        while not over:
            obs, _, terminated, truncated, info = env.step(policy.act(obs[::-1])[::-1])
            over = terminated or truncated
        failing += [seed] * info["failed"]
    assert 0 < result.failures < 30 and list(result.failing_seeds) == failing
    assert dpic.eval(lambda obs: np.array([1.0, 0.0]), path, episodes=4, max_episode_steps=40).failures == 4


def test_a_teacher_gives_indices_and_a_policy_and_a_log_the_systems_values(saved, tmp_path):
    def teacher(obs):
        return int(obs[0] <= 0)

    path = saved(SWITCH)
    result = dpic.eval(read(RELAY, "relay"), path, teacher=teacher, episodes=3, max_episode_steps=20)
    assert result.agreement == 1 and result.teacher_return == result.mean_return
    dpic.collect(teacher, path, tmp_path / "log.npz", steps=200, max_episode_steps=20)
    tree = dpic.distill(tmp_path / "log.npz", max_leaves=2)
    assert (tree.act([-1]), tree.act([1])) == (2, -3)
    with pytest.raises(dpic.DpicError, match=r"takes \[-3, 2\]"):
        dpic.eval(read(RELAY.replace("= 2", "= 1").replace("-3", "0"), "relay"), path)


@pytest.mark.parametrize("text", [CART, SWITCH], ids=NAMES[:2])
def test_stable_baselines3_trains_on_it(saved, text):
    sb3 = pytest.importorskip("stable_baselines3")
    env = dpic.make_env(path := saved(text), max_episode_steps=10)
    model = sb3.PPO("MlpPolicy", env, n_steps=32, batch_size=32, n_epochs=1, seed=0).learn(64)
    obs, total, over = env.reset(seed=0)[0], 0.0, False
    while not over:
        obs, reward, terminated, truncated, _ = env.step(model.predict(obs, deterministic=True)[0])
        total, over = total + reward, terminated or truncated
    assert dpic.eval(model, path, episodes=1, max_episode_steps=10).mean_return == pytest.approx(total, 1e-4)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (
            'step.a = "sqrt(a) - 0.6 + u"',
            r"step\.a: this takes the square root of a negative .* at a = -0\.4",
        ),
        (
            'step.a = "a - 1 + u"\nobserve.a = "a / a"',
            r"observe\.a: this divides by zero, in step 2 at a = 0$",
        ),
        ('step.a = "a - 1 + u"\ndefine.b = "1 / a"\nreward = "2 * b"', r"define\.b: this divides by zero"),
        ('step.a = "a - 1 + u"\nreward = "previous(1 / a)"', r"reward: this divides by zero, in step 2"),
        ('step.a = "2 * a * a + u"', r"step\.a: this overflows, in step 11"),
        ('period = 1\nflow.a = "u - 1 - sqrt(a)"', r"flow\.a: this takes the square root of a negative"),
        ('period = 2\nflow.a = "a * a + u"', r"flow\.a: the solution grows without bound"),
        ('step.a = "previous(a) + u"', r"step\.a: .* only the reward can use previous"),
    ],
)
@pytest.mark.parametrize("compiled", [True, False])
def test_bad_equations_are_refused_with_the_key_and_the_cause(saved, lines, message, compiled):
    path = saved(f"[system]\noutputs.u = [-1, 1]\nstart.a = 1\n{lines}")
    policy = read("inputs: a\noutput u: from -1 to 1\n\nu = 0\n", "idle")
    with pytest.raises(dpic.DpicError, match=r"^\S*plant\.toml, system: " + message):
        dpic.eval(policy if compiled else lambda obs: np.zeros(1), path, episodes=1)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("[constants]\na = 1", {}, r"has no \[system\]"),
        (SWITCH.replace("actions = { up = 2, down = -3 }", ""), {}, "must say what it takes"),
        (SWITCH.replace("{ up = 2, down = -3 }", "[1, 1]"), {}, "actions: two actions"),
        (SWITCH.replace("[0, 1]", "[1, 0]"), {}, "start.level: the range is empty"),
        (SWITCH, {"env_kwargs": {"a": 1}}, "takes no keyword arguments"),
    ],
)
def test_a_file_that_is_no_environment_is_refused(saved, text, options, message):
    with pytest.raises(dpic.DpicError, match=message):
        dpic.eval(read(RELAY, "relay"), saved(text), **options)

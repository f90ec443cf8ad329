import ctypes
import os
import signal
import subprocess
import sys
from dataclasses import replace

import gymnasium
import numpy as np
import pytest

import dpic
from dpic.learn.paper import METHODS
from dpic.rollout.seeds import FIRST_TRAINING_SEED
from tests import needs
from tests.rollout import toys

LINE = ("tests.rollout.toys:line_teacher", "--env", "tests.rollout.toys:Line")


def distill(teacher, env, **options):
    return dpic.distill(teacher, env, **{"max_leaves": 3, "steps": 8000, "workers": 1, **options})


def keeps_the_return(policy):
    return policy.provenance["mean_return"] >= policy.provenance["teacher_return"] - 0.15


def generated(policy):
    module = {}
    exec(dpic.compile(policy, "python"), module)
    return module["act"]


@pytest.mark.parametrize(
    ("name", "steps", "least"),
    [("CartPole-v1", 200_000, 495), ("MountainCar-v0", 1_000_000, -103), ("Acrobot-v1", 100_000, -86)],
)
def test_trees_from_real_checkpoints_keep_the_return_as_compiled_c(name, steps, least, tmp_path):
    policy = distill(needs.zoo(f"dqn/{name}_1/{name}.zip"), name, max_leaves=8, steps=steps)
    dpic.compile(policy, "c", output=tmp_path / "policy.c")
    subprocess.run(
        [needs.program("gcc"), "-shared", "-fPIC", "policy.c", "-o", "policy.so"], cwd=tmp_path, check=True
    )
    act = ctypes.CDLL(str(tmp_path / "policy.so")).policy_act
    env, returns = gymnasium.make(name), [0.0] * 100
    for seed in range(100):
        (obs, _), done = env.reset(seed=seed), False
        while not done:
            obs, reward, terminated, truncated, _ = env.step(act(obs.tobytes()))
            returns[seed], done = returns[seed] + reward, terminated or truncated
    assert np.mean(returns) >= least
    assert np.mean(returns[: policy.provenance["episodes"]]) == pytest.approx(
        policy.provenance["mean_return"]
    )


def test_the_command_writes_the_tree_with_its_names_and_provenance(cli, tmp_path):
    options = (
        "--steps",
        "8k",
        "--workers",
        1,
        "--input-names",
        "place, noise",
        "--action-names",
        "back,stay,on",
    )
    done = cli("distill", *LINE, "--max-leaves", 3, *options, "-o", tmp_path / "tree.json", "--json")
    policy = dpic.load(tmp_path / "tree.json")
    assert (done.status, done.json["leaves"], done.json["digest"]) == (0, 3, policy.digest)
    assert (policy.inputs.names, policy.heads[0].labels) == (("place", "noise"), ("back", "stay", "on"))
    assert [policy.act([place, 0]) for place in (-0.5, 0, 0.5)] == [1, 0, -1]
    assert policy.provenance["settings"]["steps"] == 8000
    assert (
        policy.provenance["mean_return"]
        == dpic.eval(policy, toys.Line, episodes=done.json["episodes"]).mean_return
    )


def test_seeds_below_the_training_range_are_played_only_to_report():
    seeds = []
    policy = distill(toys.line_teacher, toys.Line(seeds=seeds))
    reported = list(range(policy.provenance["episodes"]))
    assert [seed for seed in seeds if seed < FIRST_TRAINING_SEED] == [0, *reported, *reported]


def test_a_seed_gives_one_tree_whatever_the_number_of_workers():
    options = {"steps": 60_000, "env_kwargs": {"home": 0.3, "length": 40}}
    one, two = (distill(toys.line_teacher, toys.Line, workers=count, **options) for count in (1, 2))
    assert (one, one.provenance) == (two, two.provenance)
    assert distill(toys.line_teacher, toys.Line, seed=1, **options) != one


def test_an_environment_that_workers_cannot_make_is_played_here(tmp_path):
    notes = []
    with open(tmp_path / "log", "w") as unpicklable:
        policy = distill(
            toys.line_teacher, lambda: unpicklable and toys.Line(), workers=2, notify=notes.append
        )
    assert keeps_the_return(policy)
    assert "going on in one process" in notes[0]


def test_several_heads_are_learnt_from_a_dict_observation():
    policy = distill(toys.plane_teacher, toys.Plane, max_leaves=6, steps=20_000)
    assert keeps_the_return(policy)
    assert generated(policy)([-0.5, 0.5, 1]) == (1, 5)


def test_a_discrete_observation_is_one_input():
    shortest = np.array([1, 2, 1, 0, 1, 0, 1, 0, 2, 1, 1, 0, 0, 2, 2, 0])

    def teacher(obs):
        return np.eye(4)[shortest[obs[:, 0].astype(int)]]

    policy = distill(teacher, "FrozenLake-v1", env_kwargs={"is_slippery": False}, max_leaves=8)
    assert (policy.inputs.names, policy.provenance["mean_return"]) == (("cell",), 1)


def test_continuous_leaves_are_linear_unless_asked_to_be_constant():
    linear = distill(toys.glide_teacher, toys.Glide, max_leaves=2)
    constant = distill(toys.glide_teacher, toys.Glide, max_leaves=2, leaf_model="constant")
    assert keeps_the_return(linear)
    assert linear.body.sums
    assert not constant.body.sums


def test_one_linear_split_does_what_one_axis_split_cannot():
    axis, linear = (distill(toys.quiz_teacher, toys.Quiz, max_leaves=2, splits=s) for s in ("axis", "linear"))
    assert linear.provenance["mean_return"] > 11.9 > 10 > axis.provenance["mean_return"]


def test_the_search_stops_when_every_episode_has_the_top_return():
    policy = distill(toys.quiz_teacher, toys.Quiz, max_leaves=2, splits="linear", steps=None)
    assert policy.provenance["steps"] < policy.provenance["settings"]["steps"] / 50


def test_the_teacher_may_see_something_else_than_the_tree():
    policy = distill(lambda seen: toys.line_teacher(seen / 10), toys.Hidden)
    assert keeps_the_return(policy)
    assert len(policy.inputs) == 2


def test_a_teacher_that_gives_only_actions_is_cloned_and_that_is_said():
    notes = []
    assert keeps_the_return(distill(toys.line_actions, toys.Line, notify=notes.append))
    assert "cloning" in notes[0]


def test_generated_code_obeys_action_masks():
    policy = distill(toys.line_teacher, toys.Masked)  # the environment fails on a masked action
    act = generated(policy)
    assert keeps_the_return(policy)
    for place in np.linspace(-1, 1, 21):
        assert [act([place, 0, *mask]) for mask in np.eye(3)] == [-1, 0, 1]
    assert (
        dpic.eval(policy, toys.Masked, episodes=policy.provenance["episodes"]).mean_return
        == policy.provenance["mean_return"]
    )


@pytest.mark.parametrize("method", METHODS)
def test_each_method_of_the_paper_learns_the_toy(method):
    policy = distill(toys.line_teacher, toys.Line, method=method, max_leaves=8)
    assert policy.provenance["settings"]["method"] == method
    assert policy.provenance["mean_return"] > -3 if method != "fq" else policy.n_leaves > 1


@pytest.mark.slow
def test_a_target_gives_the_smallest_tree_that_reaches_it():
    sizes = [
        distill(toys.line_teacher, toys.Line, max_leaves=8, target_return=r, steps=60_000)
        for r in (-7, -2.4, -1.4)
    ]
    assert [policy.n_leaves for policy in sizes] == [1, 2, 3]
    assert all(policy.provenance["target_reached"] for policy in sizes)


def test_a_target_out_of_reach_still_writes_the_best_tree_and_exits_with_1(cli, tmp_path):
    done = cli(
        "distill",
        *LINE,
        "--target-return",
        5,
        "--max-leaves",
        2,
        "--steps",
        5000,
        "--workers",
        1,
        "-o",
        tmp_path / "t.pkl",
    )
    assert (done.status, dpic.load(tmp_path / "t.pkl").n_leaves) == (1, 2)
    assert "no tree reached a return of 5" in done.err


@pytest.mark.slow
def test_a_sweep_records_size_against_return():
    sizes = distill(toys.quiz_teacher, toys.Quiz, max_leaves=8, sweep=True).provenance["sizes"]
    assert [size["leaves"] for size in sizes] in ([2, 4, 7], [2, 4, 8])  # an idle leaf is left out
    assert sizes[0]["mean_return"] < sizes[1]["mean_return"] < sizes[2]["mean_return"]


@pytest.mark.skipif(os.name != "posix", reason="sends a signal to a process group")
def test_ctrl_c_keeps_the_best_tree_so_far(tmp_path):
    arguments = "distill", *LINE, "--steps", "1000M", "--workers", "2", "-o", tmp_path / "tree.pkl"
    code = (
        "import dpic.cli.output as o; from dpic.cli.main import main; o._LOG_SECONDS = 0;"
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); main()"
    )
    command = [sys.executable, "-c", code, *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        imitating = (line for line in process.stderr if "imitating" in line)
        next(imitating), next(imitating)
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does: to the workers too
        rest = process.stderr.read()
    policy = dpic.load(tmp_path / "tree.pkl")
    assert (process.returncode, policy.provenance["interrupted"]) == (130, True)
    assert "best tree so far" in rest
    assert "Traceback" not in rest


def test_a_teacher_far_below_its_recorded_return_is_reported():
    teacher = dpic.load_teacher(
        toys.line_teacher, observation_space=toys.Line.observation_space, action_space=toys.Line.action_space
    )
    with pytest.warns(UserWarning, match="but 50 in training"):
        distill(replace(teacher, recorded_return=50.0), toys.Line, steps=500)


def test_rules_are_in_force_while_learning_and_proved_after():
    rules = {"rule": [{"name": "keep out", "when": "place > -0.5", "require": "move != 'on'"}]}
    policy = distill(toys.line_teacher, toys.Named, rules=rules)
    assert dpic.verify(policy, rules).passed
    assert policy.provenance["mean_return"] < policy.provenance["teacher_return"] - 0.5


@pytest.mark.slow
def test_failing_starts_are_fed_back_until_a_claim_is_proved():
    def with_the_velocity(obs):  # fails on 38 of 100,000 starts
        return obs[:, 1:] * [-1.0, 0.0, 1.0]

    claim = {"name": "arrives", "eventually": "position >= 0.5", "within": 200}
    rules = {"system": {"model": "MountainCar-v0"}, "claim": [claim]}
    policy = distill(with_the_velocity, "MountainCar-v0", max_leaves=4, steps=200_000, rules=rules)
    assert policy.provenance["claims_proved"]
    assert dpic.verify(policy, rules).passed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (LINE[:1], "needs an environment"),
        (("bundled:cartpole", "--env", "MountainCar-v0"), "2 discrete actions, but the environment has 3"),
        ((*LINE, "--max-leaves", 0), "from 1 to 4096 leaves"),
        ((*LINE, "--steps", "lots"), "not a count"),
        ((*LINE, "--method", "vipr"), "viper"),
        ((*LINE, "--method", "bc", "--splits", "linear"), "as in the paper"),
        ((*LINE, "--target-return", "nan"), "finite"),
        ((*LINE, "--input-names", "a,b,c"), "2 inputs, but 3 input names"),
        ((*LINE, "--env-kwargs", "home=1"), "not a JSON object"),
        ((*LINE, "--workers", 0), "at least 1"),
        ((*LINE, "-o", "nowhere/tree.pkl"), "no folder"),
        (("data.npz", "--env", "CartPole-v1"), "without episodes"),
    ],
)
def test_bad_settings_are_refused_before_any_work(cli, arguments, message):
    assert message in cli("distill", *arguments).refusal


def test_rule_text_can_teach(tmp_path):
    text = tmp_path / "teacher.txt"
    dpic.compile(distill(toys.line_teacher, toys.Line), "rules", output=text)
    assert keeps_the_return(distill(text, toys.Line, notify=print))

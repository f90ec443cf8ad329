"""Learning with no teacher, and on system files."""

import numpy as np
import onnx
import pytest

import dpic
from dpic.rollout.seeds import FIRST_TRAINING_SEED
from tests.rollout import toys

CART = """[system]
outputs.push = [-1, 1]
start = { place = [-1, -0.5], speed = 0 }
step = { place = "place + 0.2 * speed", speed = "speed + 0.4 * push" }
"""
GREEDY = 'reward = "place"\n'
WALL = '[[claim]]\nalways = "place <= 0.5"\nwithin = 25\n'
PARKS = '[[claim]]\nalways = "abs(place) <= 0.05"\nfrom = 20\nwithin = 25\n'
STAIRS = """[system]
actions = { down = -1, stay = 0, up = 1 }
start.floor = [-5, 5]
step.floor = "floor + action"
reward = "-abs(floor - 2)"
"""


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "plant.toml").write_text(text)
        return tmp_path / "plant.toml"

    return save


def verdicts(policy, path):
    return [claim.verdict for claim in dpic.verify(policy, path).results]


def test_the_claims_outrank_the_reward_and_the_written_tree_is_proved(saved, cli, tmp_path):
    path, tree = saved(CART + GREEDY + WALL), tmp_path / "tree.json"
    done = cli("distill", "--env", path, "--rules", path, "--steps", "3M", "-o", tree, "--json")
    assert (done.status, done.json["claims_proved"], verdicts(tree, path)) == (0, True, ["proved"])
    assert "teacher" not in done.json
    assert done.json["mean_return"] == pytest.approx(dpic.eval(tree, path).mean_return)
    assert done.json["mean_return"] > 3  # standing still gives -19


def test_claims_that_no_rules_ask_for_are_said_to_be_left_out(saved):
    path, notices = saved(CART + GREEDY + WALL), []
    policy = dpic.distill(env=path, steps=100_000, notify=notices.append)
    assert "claims_proved" not in policy.provenance
    assert verdicts(policy, path) == ["violated"]
    assert "--rules" in notices[0]


def test_claims_alone_are_enough_and_a_seed_gives_one_tree(saved):
    path = saved(CART + PARKS)
    first, second = (dpic.distill(env=path, steps=400_000) for _ in range(2))
    assert (first.n_leaves, first.provenance["claims_proved"], verdicts(first, path)) == (1, True, ["proved"])
    assert first.digest == second.digest


def test_a_claim_that_no_tree_can_keep_is_not_proved(saved, cli, tmp_path):
    path = saved(CART + PARKS.replace("from = 20", "from = 1"))
    done = cli(
        "distill", "--env", path, "--rules", path, "--steps", "100k", "-o", tmp_path / "t.pkl", "--json"
    )
    assert (done.status, done.json["claims_proved"]) == (1, False)


def test_discrete_actions_keep_the_values_of_the_file(saved):
    policy = dpic.distill(env=saved(STAIRS), max_episode_steps=12, max_leaves=3, steps=400_000)
    assert [policy.act([floor]) for floor in (-3, 2, 4)] == [1, 0, -1]


def test_trees_that_make_the_plant_overflow_only_lose(saved):
    text = '[system]\noutputs.u = [-9, 9]\nstart.x = [1, 1.5]\nstep.x = "x**3 + u"\nreward = "-abs(x)"\n'
    assert dpic.distill(env=saved(text), max_episode_steps=12, steps=400_000).provenance["mean_return"] > -2


def test_any_gymnasium_task_is_learnt_and_then_measured_on_unseen_seeds():
    seeds = []
    policy = dpic.distill(env=toys.Line(seeds=seeds), max_leaves=3, steps=30_000)
    assert [policy.act([place, 0]) for place in (-0.5, 0.5)] == [1, -1]
    count = policy.provenance["episodes"]
    assert seeds[-count:] == list(range(count))
    assert sum(seed >= FIRST_TRAINING_SEED for seed in seeds) > 1000


def test_a_network_for_a_system_needs_no_option_though_it_is_a_convolution(saved, tmp_path):
    helper, weights = onnx.helper, np.array([[[[-2, -2]]]], np.float32)
    graph = helper.make_graph(
        [helper.make_node("Conv", ["x", "w"], ["y"]), helper.make_node("Flatten", ["y"], ["u"])],
        "network",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, (1, 1, 1, 2))],
        [helper.make_tensor_value_info("u", onnx.TensorProto.FLOAT, (1, 1))],
        [onnx.numpy_helper.from_array(weights, "w")],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    onnx.save(model, tmp_path / "network.onnx")
    path = saved(CART + 'reward = "-abs(place)"\n' + PARKS)
    with pytest.warns(UserWarning, match="in the units of plant.toml"):
        record = dpic.distill(tmp_path / "network.onnx", path, rules=path, steps=300_000).provenance
    assert record["claims_proved"]
    assert record["mean_return"] > record["teacher_return"] > -5


@pytest.mark.parametrize(
    ("options", "cause"),
    [({}, "nothing to learn from"), ({"env": "CartPole-v1", "method": "viper"}, "imitates a teacher")],
)
def test_what_needs_a_teacher_is_refused_without_one(options, cause):
    with pytest.raises(dpic.DpicError, match=cause):
        dpic.distill(**options)


def test_a_system_that_prefers_no_tree_is_refused(saved):
    with pytest.raises(dpic.DpicError, match="add a reward"):
        dpic.distill(env=saved(CART))

"""Each exporter's convention is rebuilt here from its documented names and outputs."""

import pickle

import numpy as np
import pytest
from gymnasium import spaces

from dpic import DpicError, TeacherOptions, load_teacher
from tests import needs
from tests.teachers.models import (
    BOX,
    CHOICE,
    MIXED,
    TORQUES,
    Wrapped,
    assert_acts_alike,
    model_of,
    samples,
    torch,
)

onnx = needs.module("onnx")
needs.module("onnxruntime")
nn = torch.nn


def fitted(path, model, **options):
    return load_teacher(
        path,
        TeacherOptions(**options),
        observation_space=model.observation_space,
        action_space=model.action_space,
    )


def whole_policy(model, deterministic=True):
    return Wrapped(lambda seen: model.policy(seen, deterministic=deterministic), model.policy)


@pytest.mark.parametrize(
    ("algo", "actions", "kind"),
    [
        ("PPO", CHOICE, "logits"),
        ("PPO", spaces.MultiDiscrete([3, 4]), "logits"),
        ("PPO", spaces.MultiBinary(2), "actions"),
        ("DQN", CHOICE, "q"),
        ("PPO", TORQUES, "continuous"),
        ("SAC", TORQUES, "continuous"),
        ("TD3", TORQUES, "continuous"),
    ],
)
def test_a_stable_baselines3_export_acts_as_its_model(algo, actions, kind, export):
    model = model_of(algo, actions=actions)
    teacher = pickle.loads(pickle.dumps(fitted(export(whole_policy(model), {"input": (1, 5)}), model)))
    assert teacher.kind == kind
    assert_acts_alike(teacher, model)


def test_an_export_that_gives_actions_yields_the_q_values_behind_them(export):
    model = model_of("DQN")
    path, (_, rows) = export(whole_policy(model), {"input": (1, 5)}), samples(BOX)
    np.testing.assert_allclose(
        load_teacher(path).scores(rows), model.q_net(torch.tensor(rows)).detach(), atol=1e-5
    )


def test_a_sampling_export_teaches_its_most_likely_action(export):
    model = model_of("PPO")
    assert_acts_alike(fitted(export(whole_policy(model, False), {"input": (1, 5)}), model), model)


def test_an_export_that_adds_noise_is_refused(export):
    noisy = Wrapped(lambda seen: seen + torch.randn_like(seen))
    with pytest.raises(DpicError, match="different outputs for the same observation"):
        load_teacher(export(noisy, {"input": (1, 5)}))


def test_named_inputs_are_matched_with_a_dicts_keys(export):
    model = model_of("PPO", MIXED)
    policy = Wrapped(lambda a, b, c: model.policy({"lamps": a, "speed": b, "gear": c}, True), model.policy)
    path = export(policy, {"lamps": (1, 3), "speed": (1, 2), "gear": torch.zeros(1, dtype=torch.int64)})
    assert_acts_alike(fitted(path, model), model)


@pytest.mark.parametrize("actions", [spaces.MultiDiscrete([3, 2]), TORQUES])
def test_a_godot_rl_agents_export_acts_as_its_model(actions, export):
    model = model_of("PPO", spaces.Dict(obs=BOX), actions)
    layers = nn.Sequential(model.policy.mlp_extractor.policy_net, model.policy.action_net)
    policy = Wrapped(lambda seen, state: (layers(seen), state), layers)
    axes = {name: {0: "batch_size"} for name in ("obs", "state_ins", "output", "state_outs")}
    path = export(policy, {"obs": (1, 5), "state_ins": (1,)}, ["output", "state_outs"], dynamic_axes=axes)
    assert_acts_alike(fitted(path, model), model)
    with pytest.raises(DpicError, match=r"does not say what its . outputs are"):
        load_teacher(path)
    options = TeacherOptions(outputs="logits", heads=(3, 2)) if actions != TORQUES else None
    if options:
        assert_acts_alike(load_teacher(path, options), model)


def test_an_ml_agents_export_yields_the_logits_of_each_branch(export):
    body = nn.Linear(7, 5)

    def policy(rays, state, masks, _memory):
        logits = body(torch.cat([rays, state], 1)) * masks - 1e8 * (1 - masks)
        branches = [branch.softmax(-1) for branch in logits.split([3, 2], 1)]
        sampled = torch.cat([branch.multinomial(1) for branch in branches], 1)
        greedy = torch.cat([branch.argmax(1, keepdim=True) for branch in branches], 1)
        return torch.tensor([3.0]), torch.tensor([0.0]), sampled, torch.tensor([[3.0, 2.0]]), greedy

    inputs = {"obs_0": (1, 4), "obs_1": (1, 3), "action_masks": (1, 5), "recurrent_in": (1, 1, 0)}
    outputs = ["version_number", "memory_size", "discrete_actions", "discrete_action_output_shape"]
    teacher = load_teacher(
        export(Wrapped(policy, body), inputs, [*outputs, "deterministic_discrete_actions"])
    )
    _, rows = samples(spaces.Box(-1, 1, (7,)))
    assert (teacher.kind, teacher.heads) == ("logits", (3, 2))
    np.testing.assert_allclose(teacher.scores(rows), body(torch.tensor(rows)).detach(), atol=1e-6)


@pytest.mark.parametrize("trainer", ["ppo", "sac"])
def test_an_ml_agents_export_gives_its_deterministic_continuous_actions(trainer, export):
    body = nn.Linear(5, 2)
    limit = torch.tanh if trainer == "sac" else lambda mean: mean.clamp(-3, 3) / 3

    def policy(seen):
        mean = body(seen)
        return (
            torch.tensor([3.0]),
            limit(mean + torch.randn_like(mean)),
            mean if trainer == "sac" else limit(mean),
        )

    outputs = ["version_number", "continuous_actions", "deterministic_continuous_actions"]
    teacher = load_teacher(export(Wrapped(policy, body), {"obs_0": (1, 5)}, outputs))
    _, rows = samples(BOX)
    np.testing.assert_allclose(teacher.act(rows), limit(body(torch.tensor(rows))).detach(), atol=1e-6)


@pytest.mark.parametrize("other", ["q", "q_value", "log_prob"])
def test_a_critics_output_is_not_taken_for_a_continuous_action(other, export):
    actor, critic = nn.Linear(5, 1), nn.Linear(5, 1)
    path = export(
        Wrapped(lambda seen: (critic(seen), actor(seen)), actor, critic), {"x": (1, 5)}, [other, "mu"]
    )
    _, rows = samples(BOX)
    teacher = load_teacher(path, action_space=spaces.Box(-np.inf, np.inf, (1,)))
    np.testing.assert_allclose(teacher.act(rows), actor(torch.tensor(rows)).detach(), atol=1e-6)


@pytest.mark.parametrize("shape", [(1, 5), (5,)])
def test_a_graph_that_only_takes_one_observation_is_run_row_by_row(shape, export):
    body = nn.Linear(5, 3)
    path = export(
        Wrapped(lambda seen: body(seen.reshape(1, 5) - seen.mean()), body), {"x": shape}, ["q_values"]
    )
    rows = torch.tensor(samples(BOX)[1])
    expected = body(rows - rows.mean(1, keepdim=True)).detach()
    np.testing.assert_allclose(load_teacher(path).scores(rows), expected, atol=1e-5)


def test_weights_in_a_second_file_are_read_from_beside_the_model(export, tmp_path):
    body = nn.Linear(5, 3)
    path = export(body, {"x": (1, 5)}, ["logits"])
    onnx.save(
        onnx.load(path), path, save_as_external_data=True, location="policy.onnx.data", size_threshold=0
    )
    _, rows = samples(BOX)
    np.testing.assert_allclose(load_teacher(path).scores(rows), body(torch.tensor(rows)).detach(), atol=1e-6)
    (tmp_path / "policy.onnx.data").unlink()
    with pytest.raises(DpicError, match="weights in a second file"):
        load_teacher(path)


def test_recurrent_and_image_graphs_are_refused(export):
    cell = nn.Linear(5, 5)
    cases = [
        (nn.GRU(5, 3), {"obs": (1, 1, 5)}, "is recurrent"),
        (
            Wrapped(lambda seen, state: cell(seen + state), cell),
            {"obs": (1, 5), "recurrent_in": (1, 5)},
            "is recurrent",
        ),
        (nn.Sequential(nn.Conv2d(1, 3, 4), nn.Flatten()), {"obs": (1, 1, 4, 4)}, "looks at images"),
    ]
    for module, inputs, message in cases:
        with pytest.raises(DpicError, match=message):
            load_teacher(export(module, inputs), action_space=CHOICE)


def test_a_graph_that_asks_for_gigabytes_is_refused(tmp_path):
    text = """<ir_version: 8, opset_import: ["": 17]>
    bomb (float[1, 2] x) => (float[1, 2] logits) <int64[2] size = {30000, 30000}> {
        zeros = ConstantOfShape(size)
        total = ReduceSum(zeros)
        logits = Add(x, total)
    }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "bomb.onnx")
    with pytest.raises(DpicError, match=r"onnxruntime cannot run .*memory"):
        load_teacher(tmp_path / "bomb.onnx")

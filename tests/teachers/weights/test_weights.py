from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from dpic import DpicError, TeacherOptions, load_teacher
from dpic.teachers.network import Layer, Network
from dpic.teachers.weights import own_format as weights
from tests import needs
from tests.teachers.models import BOX, CHOICE, MIXED, TORQUES, assert_acts_alike, model_of, samples, torch

nn = torch.nn
save_safetensors = needs.module("safetensors.torch").save_file
ROWS = samples(BOX)[1]
WRITERS = {
    "zipped": torch.save,
    "legacy": lambda tensors, path: torch.save(tensors, path, _use_new_zipfile_serialization=False),
    "nested": lambda tensors, path: torch.save({"step": 3, "model": tensors, "target": tensors}, path),
    "safetensors": save_safetensors,
}


def linear(name, inputs, outputs):
    return {f"{name}.{key}": tensor for key, tensor in nn.Linear(inputs, outputs).state_dict().items()}


def loaded(source, actions=CHOICE, **options):
    return load_teacher(source, TeacherOptions(**options), observation_space=BOX, action_space=actions)


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
def test_bare_weights_give_the_modules_outputs(writer, dtype, tmp_path):
    hidden = [part for _ in range(5) for part in (nn.Linear(6, 6), nn.LeakyReLU())]
    module = nn.Sequential(nn.Linear(5, 6, bias=False), nn.LeakyReLU(), *hidden, nn.Linear(6, 3)).to(dtype)
    WRITERS[writer](module.state_dict(), tmp_path / "weights")
    scores = loaded(tmp_path / "weights", activation="leaky_relu").scores(ROWS)
    np.testing.assert_allclose(scores, module.float()(torch.tensor(ROWS)).detach(), atol=1e-6)


def test_views_and_parameters_are_read_with_their_strides(tmp_path):
    table = torch.randn(9, 9)
    torch.save({"weight": table[2:7, 1:7:2].T, "bias": nn.Parameter(table[0, :3])}, tmp_path / "w.pt")
    expected = ROWS @ table[2:7, 1:7:2].numpy() + table[0, :3].numpy()
    np.testing.assert_allclose(loaded(tmp_path / "w.pt").scores(ROWS), expected, atol=1e-5)


def test_layers_are_ordered_by_their_shapes_and_the_critic_is_left_aside():
    tensors = (
        linear("action_head", 7, 2) | linear("fc2", 8, 7) | linear("fc1", 5, 8) | linear("value_head", 7, 1)
    )
    rows = torch.tensor(ROWS)
    for name in ("fc1", "fc2", "action_head"):
        rows = nn.functional.linear(rows, tensors[f"{name}.weight"], tensors[f"{name}.bias"]).tanh()
    teacher = loaded(tensors | {"actor_logstd": torch.zeros(2)}, TORQUES, activation="Tanh", outputs="tanh")
    np.testing.assert_allclose(teacher.act(ROWS), rows.numpy() * [2, 2.5] + [0, 2.5], atol=1e-5)


TWO_LAYERS = linear("0", 5, 8) | linear("2", 8, 3)


@pytest.mark.parametrize(
    ("tensors", "options", "message"),
    [
        (TWO_LAYERS, {}, "pass --activation"),
        (TWO_LAYERS, {"activation": "rellu"}, "did you mean 'relu'"),
        (
            TWO_LAYERS,
            {"activation": "relu", "actions": spaces.Box(-1, 1, (3,))},
            "how its outputs become actions",
        ),
        (TWO_LAYERS | {"1.weight": torch.ones(8)}, {}, "'1.weight' is not part of a linear layer"),
        (TWO_LAYERS | {"obs_mean": torch.ones(5)}, {}, "'obs_mean' is not part of a linear layer"),
        (TWO_LAYERS | linear("other", 4, 4), {}, "do not form one chain"),
        (linear("a", 5, 5) | linear("b", 5, 5) | linear("c", 5, 3), {}, "more than one order"),
        (nn.GRU(5, 3).state_dict(), {}, "is recurrent"),
        (nn.Conv2d(1, 3, 2, bias=False).state_dict(), {}, "a convolution over images"),
    ],
)
def test_what_weights_leave_open_is_never_guessed(tensors, options, message):
    with pytest.raises(DpicError, match=message):
        loaded(tensors, **options)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "save",
    [
        torch.save,
        lambda module, path: torch.jit.trace(module, torch.zeros(5)).save(path),
        lambda module, path: torch.export.save(torch.export.export(module, (torch.zeros(5),)), path),
    ],
    ids=["module", "torchscript", "export"],
)
def test_a_saved_program_is_refused_with_a_pointer_to_onnx(save, tmp_path):
    save(nn.Linear(5, 3), tmp_path / "model.pt2")
    with pytest.raises(DpicError, match="export the model to ONNX"):
        load_teacher(tmp_path / "model.pt2")


@pytest.mark.parametrize(("observations", "actions"), [(BOX, spaces.MultiDiscrete([2, 3])), (MIXED, TORQUES)])
def test_a_saved_teacher_is_the_same_teacher(observations, actions, tmp_path):
    model = model_of("PPO", observations, actions)
    teacher = replace(load_teacher(model), recorded_return=np.float32(12.5))
    weights.save(teacher, tmp_path / "t.safetensors")
    again = load_teacher(tmp_path / "t.safetensors", observation_space=observations, action_space=actions)
    assert_acts_alike(again, model)
    for fact in ("kind", "n_inputs", "heads", "low", "high", "std", "recorded_return", "gamma"):
        assert getattr(again, fact) == getattr(teacher, fact)


def test_half_precision_halves_the_file(tmp_path):
    teacher = load_teacher(model_of("DQN", net_arch=[128, 128]))
    weights.save(teacher, tmp_path / "full")
    weights.save(teacher, tmp_path / "half", half=True)
    assert (tmp_path / "half").stat().st_size < 0.53 * (tmp_path / "full").stat().st_size
    np.testing.assert_allclose(load_teacher(tmp_path / "half").scores(ROWS), teacher.scores(ROWS), atol=0.02)


def test_the_first_format_version_always_opens():
    teacher = load_teacher(Path(__file__).with_name("version-1.safetensors"))
    assert (teacher.kind, teacher.low, teacher.high, teacher.recorded_return) == (
        "continuous",
        (0,),
        (10,),
        7,
    )
    assert teacher.act([[3, 0], [3, 1], [99, 1]])[:, 0].tolist() == [6.25, 7.5, 8.75]


def test_a_newer_format_version_asks_for_an_upgrade(tmp_path):
    safetensors.numpy.save_file({"a": np.zeros(1)}, tmp_path / "t", {weights.FORMAT: '{"version": 2}'})
    with pytest.raises(DpicError, match="format version 2, and this dpic reads 1; upgrade"):
        load_teacher(tmp_path / "t")


@given(st.integers(0, 3000), st.integers(0, 99))
def test_a_batch_of_any_size_gives_what_double_precision_does(count, seed):
    random = np.random.default_rng(seed)
    first, second, rows = (
        random.normal(size=(4, 6)),
        random.normal(size=(6, 2)),
        random.normal(size=(count, 4)),
    )
    network = Network((Layer(first, first[0], "relu"), Layer(second, second[0], "tanh")))
    expected = np.tanh(np.maximum(rows @ first + first[0], 0) @ second + second[0])
    np.testing.assert_allclose(network(rows), expected, atol=1e-5)

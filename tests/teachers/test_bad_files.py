import base64
import io
import json
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

from dpic import DpicError, TeacherOptions, load_teacher
from dpic.files import archives
from tests import needs
from tests.files.test_pickles import Call
from tests.teachers.damage import mutations
from tests.teachers.models import MIXED, TORQUES, Noise, model_of, sb3, torch

onnx = needs.module("onnx")

GRAPH = """<ir_version: 8, opset_import: ["": 17]>
policy (float[1, 2] obs) => (int64[1] action) <float[2, 2] w = {1, 2, 3, 4}> {
    q = MatMul(obs, w)
    p = Softmax(q)
    action = ArgMax<axis = 1, keepdims = 0>(p)
}"""


def zipped(members, method=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def unzipped(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def written(save, *args, **options):
    file = io.BytesIO()
    save(*args, file, **options)
    return file.getvalue()


@pytest.fixture(scope="module")
def model():
    plain = sb3.common.vec_env.DummyVecEnv([lambda: Noise(MIXED, TORQUES)])
    return model_of("SAC", MIXED, env=sb3.common.vec_env.VecNormalize(plain, norm_obs_keys=["speed"])).learn(
        3
    )


@pytest.fixture(scope="module")
def members(model):
    return {
        name: data for name, data in unzipped(written(model.save)).items() if name in ("data", "policy.pth")
    }


@pytest.fixture(scope="module")
def files(members):
    layer = torch.nn.Linear(2, 3).state_dict()
    return {
        "checkpoint": zipped(members, zipfile.ZIP_DEFLATED),
        "state dict": written(torch.save, layer),
        "legacy": written(torch.save, layer, _use_new_zipfile_serialization=False),
        "safetensors": Path(__file__).with_name("weights").joinpath("version-1.safetensors").read_bytes(),
        "onnx": onnx.parser.parse_model(GRAPH).SerializeToString(),
    }


@pytest.fixture
def attempt(tmp_path, capfd):
    """Loads and uses a file. Gives the refusal, which must be one line and all that is said, or None."""

    def load(data, statistics=None, **options):
        (tmp_path / "teacher").write_bytes(data)
        if statistics:
            options["vecnormalize"] = tmp_path / "statistics"
            options["vecnormalize"].write_bytes(statistics)
        try:
            teacher = load_teacher(tmp_path / "teacher", TeacherOptions(**options))
            with np.errstate(all="ignore"):
                teacher.act(np.ones((2, teacher.n_inputs)))
        except DpicError as error:
            assert str(error).isprintable() and len(str(error)) < 600 and capfd.readouterr() == ("", "")
            return str(error)

    return load


def options_for(kind):
    return {"outputs": "q"} if kind in ("state dict", "legacy") else {}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (b"speed,angle\n1,2\n", "is no checkpoint, ONNX model"),
        (b'{"a": 1}', "is no checkpoint, ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (written(lambda file: np.savez(file, a=[1])), "is a zip archive, but no"),
        (zipped({"data": "{}", "parameters": ""}), "TensorFlow"),
        (zipped({"data": "[" * 100_000, "policy.pth": ""}), "not a usable"),
        (zipped({"data": "[]," * 600_000, "policy.pth": ""}), "limit of 1,000,000 settings"),
        (pickle.dumps(Call(os.system, "true")), "asks to call posix.system"),
        (written(torch.save, {"weight": Call(eval, "1")}), "asks to call builtins.eval"),
        (written(torch.save, {"weight": torch.zeros(1).expand(1 << 20, 1 << 20)}), "more than 256 MiB"),
    ],
    ids=range(11),
)
def test_the_wrong_kind_of_file_is_named(data, message, attempt):
    assert message in attempt(data)


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    for path, message in [(tmp_path / "no.zip", "No such file"), (tmp_path, "Is a directory")]:
        with pytest.raises(DpicError, match=message):
            load_teacher(path)


@pytest.mark.parametrize("field", ["observation_space", "policy_class", "ep_info_buffer"])
def test_a_call_in_a_checkpoint_is_refused_and_not_made(field, members, attempt, tmp_path):
    data = json.loads(members["data"])
    data[field][":serialized:"] = base64.b64encode(pickle.dumps(Call(os.mkdir, tmp_path / "made"))).decode()
    assert "asks to call posix.mkdir" in attempt(zipped(members | {"data": json.dumps(data)}))
    assert not (tmp_path / "made").exists()


def test_an_archive_that_unpacks_past_the_limit_is_refused(members, attempt, monkeypatch):
    monkeypatch.setattr(archives, "MAX_UNPACKED_BYTES", 1 << 20)
    bomb = zipped(members | {"policy.pth": bytes(2 << 20)}, zipfile.ZIP_DEFLATED)
    assert "unpacks to more than the limit of 1 MiB" in attempt(bomb)


def test_a_cut_checkpoint_does_not_open_as_the_archive_inside_it(members, attempt):
    assert "cut short" in attempt(zipped(members | {"last": bytes(500)})[:-400])


def test_onnx_of_an_old_format_opens_and_of_a_future_one_is_named(attempt):
    model = onnx.parser.parse_model(GRAPH)
    model.graph.input.append(onnx.helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, (2, 2)))
    model.ir_version = 3
    assert attempt(model.SerializeToString()) is None
    model.ir_version = 99
    assert "format version 99" in attempt(model.SerializeToString())


def test_a_checkpoint_that_was_unpacked_and_zipped_again_opens(members, attempt):
    again = {f"model/{name}": data for name, data in members.items()} | {"__MACOSX/._model": b"x"}
    assert attempt(zipped(again)) is None


@pytest.mark.parametrize("kind", ["checkpoint", "state dict", "legacy", "safetensors", "onnx"])
def test_a_cut_file_is_refused_and_a_damaged_one_never_crashes(kind, files, attempt):
    data, options = files[kind], options_for(kind)
    assert attempt(data, **options) is None
    for end in range(1, len(data), len(data) // 20):
        assert attempt(data[:end], **options)
    for mutated in mutations(data, 150):
        attempt(mutated, **options)


def test_damage_behind_the_checksums_never_crashes(model, members, attempt):
    inner = unzipped(members["policy.pth"])
    index = next(name for name in inner if name.endswith("data.pkl"))
    for mutated in mutations(inner[index], 60):
        attempt(zipped(members | {"policy.pth": zipped(inner | {index: mutated})}))
    data = json.loads(members["data"])
    for field in ("observation_space", "action_space", "_last_obs"):
        for mutated in mutations(base64.b64decode(data[field][":serialized:"]), 40):
            changed = data | {field: {":serialized:": base64.b64encode(mutated).decode()}}
            attempt(zipped(members | {"data": json.dumps(changed)}))
    for field in ("policy_class", "policy_kwargs", "observation_space", "gamma", "ep_info_buffer"):
        for value in (None, 1, "text", [1], {"activation_fn": 1}):
            attempt(zipped(members | {"data": json.dumps(data | {field: value})}))
    for mutated in mutations(pickle.dumps(model.get_env()), 60):
        attempt(zipped(members), statistics=mutated)

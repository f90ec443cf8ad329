from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dpic import DpicError, LogOptions
from dpic.base.signature import Whole
from dpic.logs import log as checks
from dpic.logs.reading import read_log

SAMPLE = Path(__file__).parent / "format-1.npz"
OBS = np.arange(6.0).reshape(3, 2)
Q = np.array([[0.25, 0.75], [1, 0], [0.5, 0.5]])
ONE_OUTPUT = '{"format": 1, "outputs": [{"name": "push"}]}'


@pytest.fixture
def read(tmp_path):
    def call(options=None, **arrays):
        np.savez(tmp_path / "log.npz", **arrays)
        return read_log(tmp_path / "log.npz", options)

    return call


@pytest.mark.parametrize("inputs", ["obs", "observations", "X", "states"])
@pytest.mark.parametrize("scores", ["q", "Q", "q_values", "logits", "probs"])
def test_arrays_are_found_by_their_usual_names(read, inputs, scores):
    log = read(**{inputs: OBS, scores: Q, "rewards": np.ones(3), "infos": np.array([{}] * 3)})
    assert log.obs.tolist() == OBS.tolist()
    assert (np.exp(log.scores) if scores == "probs" else log.scores) == pytest.approx(Q)


def test_names_weights_and_an_axis_of_one_environment_are_understood(read):
    names = {"feature_names": ["a", "b"], "action_names": ["no", "yes"]}
    log = read(obs=OBS[:, None], q=Q[:, None], sample_weight=[1, 2, 0], **names)
    assert (log.input_names, log.heads[0].labels, log.weight.tolist()) == (
        ("a", "b"),
        ("no", "yes"),
        [1, 2, 0],
    )


def test_an_array_of_masks_joins_the_inputs(read):
    log = read(obs=OBS, q=Q, action_masks=Q > 0)
    assert (log.input_names[log.masks], log.obs[1].tolist()) == (
        ("action_masks[0]", "action_masks[1]"),
        [2, 3, 1, 0],
    )


def test_actions_keep_their_values(read):
    assert read(obs=OBS, actions=["a", "c", "a"]).heads[0].values == ("a", "c")
    assert [head.values for head in read(obs=OBS, actions=[[1, 5], [2, 5], [1, 9]]).heads] == [(1, 2), (5, 9)]
    assert [(o.low, o.high) for o in read(obs=OBS, actions=Q + 0.125).outputs] == [
        (0.375, 1.125),
        (0.125, 0.875),
    ]


def test_options_pick_and_join_arrays(read):
    options = LogOptions(input_columns=["speed", "ray"], q_columns=["steer", "gas"])
    log = read(options, ray=OBS, speed=[7, 8, 9], steer=Q, gas=-Q)
    assert (log.input_names, log.obs[0].tolist()) == (("speed", "ray[0]", "ray[1]"), [7, 0, 1])
    assert [head.name for head in log.heads] == ["steer", "gas"]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"obs": np.where(OBS == 5, np.nan, OBS), "q": Q}, r"obs\[2, 1\] is NaN"),
        ({"obs": OBS, "q": np.where(Q == 1, np.nan, Q)}, r"q\[1, 0\] is NaN"),
        ({"obs": OBS, "probs": Q - 0.5}, r"probs\[0, 0\] is -0.25, not a probability"),
        ({"obs": OBS, "q": Q[:2]}, "'q' has 2 rows, but the observations have 3"),
        ({"obs": OBS, "q": Q[:, 0]}, "not one for each action"),
        ({"obs": OBS, "q": np.zeros((3, 2, 2))}, "reshape"),
        ({"obs": OBS[:0], "q": Q[:0]}, "not rows of numbers"),
        ({"obs": np.array([[1], [1, 2]], dtype=object), "q": Q}, "Python objects"),
        ({"obs": OBS, "y": Q}, "could be Q-values or actions"),
        ({"obs": np.ones((3, 2, 5)), "actions": np.ones((3, 2))}, "2 environments side by side"),
        ({"obs": OBS, "q": Q, "action_masks": np.ones((2, 2))}, "differ in their numbers of rows"),
        (
            {"obs": OBS, "y": Q[:, 0], "curvature": -Q[:, 0], "dpic": ONE_OUTPUT},
            r"curvature\[0, 0\] is -0.25",
        ),
        ({"obs": OBS}, "no array 'q'.* give a teacher"),
        ({"data": OBS}, "no array 'obs' among data"),
        ({"obs": OBS, "q": Q, "dpic": '{"format": 3}'}, "needs a newer dpic"),
    ],
)
def test_a_fault_is_named(read, arrays, message):
    with pytest.raises(DpicError, match=message):
        read(**arrays)


def test_an_archive_that_unpacks_out_of_all_proportion_is_not_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(checks, "_FREE_BYTES", 1 << 20)
    np.savez_compressed(tmp_path / "log.npz", obs=np.zeros((1 << 18, 1)), actions=np.zeros(1 << 18))
    with pytest.raises(DpicError, match="would unpack to 4 MiB"):
        read_log(tmp_path / "log.npz")


def test_the_first_format_still_opens():
    log = read_log(SAMPLE)
    assert log.input_names == ("position", "velocity", "angle", "angular_velocity")
    assert (log.heads[0].labels, log.origin["environment"]) == (("left", "right"), "CartPole-v1")
    assert (log.scores.shape, log.whole, log.domain) == ((5, 2), (), None)


def test_the_second_format_opens():
    log = read_log(SAMPLE.with_name("format-2.npz"))
    assert (log.input_names, log.whole) == (("cell",), (Whole(0, 15, is_category=True),))
    assert log.domain.obs[:, 0].tolist() == list(range(16)) and log.domain.scores.shape == (16, 4)


@given(st.data())
def test_a_damaged_file_is_read_or_refused_in_a_line(tmp_path, data):
    content = bytearray(SAMPLE.read_bytes())
    places = st.integers(0, len(content) - 1)
    for at, byte in data.draw(st.lists(st.tuples(places, st.integers(0, 255)), max_size=3)):
        content[at] = byte
    (tmp_path / "log.npz").write_bytes(content[: data.draw(st.none() | places)])
    try:
        log = read_log(tmp_path / "log.npz")
    except DpicError:
        return
    assert log.obs.tolist() == read_log(SAMPLE).obs.tolist()

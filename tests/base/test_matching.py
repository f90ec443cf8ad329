from dataclasses import replace

import numpy as np
import pytest

import dpic
from dpic.base.matching import check_renaming, match_names
from tests import needs


def match(wanted, offered, **options):
    return match_names(wanted.split(), offered.split(), "the log", **options)


@pytest.mark.parametrize(
    ("wanted", "offered", "places"),
    [
        ("speed gap", "GAP time Speed", [2, 0]),
        ("v V", "V v", [1, 0]),
        ("a a", "a a", [0, 1]),
        ("obs_0 obs_1", "obs_1 obs_0 reward", [1, 0]),
        ("speed gap", "x[0] x[1]", [0, 1]),
        ("speed gap", "0 1", [0, 1]),
        ("speed gap", "obs_1 obs_0", [1, 0]),
        ("x1 x2", "speed gap", [0, 1]),
        ("Column_1 Column_0", "speed gap", [1, 0]),
        ("x[0] x[1] mask[0]", "speed gap mask[0]", [0, 1, 2]),
        ("obs_0 obs_1", "x[0] x[1]", [0, 1]),
    ],
)
def test_names_are_matched_by_name_and_numbered_ones_by_position(wanted, offered, places):
    assert match(wanted, offered) == places


@pytest.mark.parametrize(
    ("wanted", "offered"),
    [
        ("speed gap", "distance velocity"),
        ("speed gap", "speed gap_m"),
        ("x[0] x[1]", "x[0] x[1] x[2]"),
        ("x[0] x[1]", "speed gap lane"),
        ("x1 x2", "x2 x3 x4"),
        ("speed gap", "x1 y1"),
        ("speed gap", "obs_3 obs_7"),
        ("v V", "v w"),
        ("x1 x2", "v x1"),
        ("x1 x2", "x0 x1"),
    ],
)
def test_other_names_are_refused_with_both_lists(wanted, offered):
    with pytest.raises(dpic.DpicError) as refusal:
        match(wanted, offered)
    assert f"takes {', '.join(wanted.split())}, but the log has {', '.join(offered.split())}" in str(
        refusal.value
    )


def test_numbers_that_a_user_gave_do_not_override_the_names_of_learning():
    assert match("x1 x2", "gap speed", learnt_as=["speed", "gap"]) == [1, 0]
    assert match("x2 x1", "x[0] x[1]", learnt_as=["speed", "gap"]) == [0, 1]
    with pytest.raises(dpic.DpicError, match="but the log has d, v"):
        match("x1 x2", "d v", learnt_as=["speed", "gap"])


def test_a_name_that_is_offered_twice_is_refused():
    with pytest.raises(dpic.DpicError, match="2 columns named 'gap'"):
        match("speed gap", "gap speed gap")


def test_new_names_may_not_move_the_old_ones():
    check_renaming(["position", "velocity"], ["p", "Velocity"], "the car")
    with pytest.raises(dpic.DpicError, match="puts 'velocity' in another place"):
        check_renaming(["position", "velocity"], ["velocity", "p"], "the car")


@pytest.fixture
def policy(tmp_path):
    path = tmp_path / "brake.txt"
    path.write_text("inputs: speed, gap\naction: go, brake\nif gap < 5: brake\nelse: go\n")
    return dpic.load(path)


def test_a_policy_is_matched_as_it_was_learnt(policy):
    renamed = replace(policy, provenance={"source_names": ["v", "d"], "log": "play.csv"})
    assert renamed.match_inputs(["d", "t", "v"], "other.csv") == [2, 0]
    with pytest.raises(dpic.DpicError, match="--input-names"):
        renamed.match_inputs(["a", "b"], "play.csv", origin="play.csv")
    older = replace(policy, provenance={"environment": "Car-v0"})
    assert older.match_inputs(["v", "d"], "Car-v0", origin="Car-v0") == [0, 1]
    with pytest.raises(dpic.DpicError, match="speed, gap, but Bus-v0 has v, d"):
        older.match_inputs(["v", "d"], "Bus-v0", origin="Bus-v0")


def test_a_data_frame_is_read_by_its_column_names(policy):
    pandas, arrow = needs.module("pandas"), needs.module("pyarrow")
    frame = pandas.DataFrame({"Gap": [1.0, 9.0], "note": ["a", "b"], "speed": [9.0, 1.0]})
    assert policy.predict(frame).tolist() == [1, 0]
    assert policy.predict(arrow.table(frame[["Gap", "speed"]])).tolist() == [1, 0]
    assert policy.act(frame.iloc[0]) == 1
    assert policy.predict(pandas.DataFrame(np.array([[9.0, 1.0]]))).tolist() == [1]
    with pytest.raises(dpic.DpicError, match="speed, gap, but the data frame has gap_m, speed_mps"):
        policy.predict(pandas.DataFrame({"gap_m": [1.0], "speed_mps": [9.0]}))

from dataclasses import replace

import numpy as np
import pytest

import dpic
from dpic.base.signature import Inputs
from dpic.workflows.states import LogFile, read_states
from tests import needs


def policy_on(*names, **provenance):
    tree = dpic.DpicTree().fit([[0, 0], [5, 0]], [0, 1]).policy_
    return replace(tree, inputs=Inputs(names, "float64"), provenance=provenance)


@pytest.fixture
def log(tmp_path):
    def call(header, row="1,2"):
        (tmp_path / "log.csv").write_text(f"{header}\n{row}\n")
        return tmp_path / "log.csv"

    return call


@pytest.mark.parametrize(
    ("names", "header", "row"),
    [
        (("speed", "gap"), "scene,GAP,Speed,action", "cave,2,1,"),
        (("q1", "time"), "Time,q0,q1", "2,0,1"),
        (("step", "gap"), "gap,time,step", "2,0,1"),
        (("speed", "gap"), "step,obs_0,obs_1,action", "0,1,2,0"),
        (("x[0]", "x[1]"), "step,speed,gap,action", "0,1,2,0"),
        (("speed", "gap"), "", "1,2"),
    ],
)
def test_columns_are_paired_by_name_or_where_a_side_has_none_by_position(log, names, header, row):
    assert read_states(policy_on(*names), log(header, row)).tolist() == [[1, 2]]


def test_a_renamed_policy_reads_its_log_as_it_was_learnt(log):
    policy = policy_on("a", "b", source_names=["gap", "time"])
    assert read_states(policy, log("time,gap")).tolist() == [[2, 1]]
    assert read_states(policy_on("a", "b", log="log.csv"), log("speed,gap")).tolist() == [[1, 2]]


@pytest.mark.parametrize("command", ["explain", "robustness"])
def test_other_names_are_refused_until_they_are_mapped(cli, log, tmp_path, command):
    policy_on("speed", "gap").save(tmp_path / "tree.pkl")
    start = command, tmp_path / "tree.pkl", "--json", "--data"
    expected = cli(*start, log("gap,speed", "1,9")).json
    arguments = *start, log("gap_m,speed_mps", "1,9")
    refusal = cli(*arguments).refusal
    assert all(part in refusal for part in ("speed, gap", "gap_m, speed_mps", "--input-columns"))
    assert cli(*arguments, "--input-columns", "speed_mps,gap_m").json == expected
    assert "one column for each input" in cli(*arguments, "--input-columns", "gap_m").refusal
    assert "give --data" in cli(*start[:2], "--input-columns", "a,b").refusal


def test_an_npz_file_is_matched_by_the_same_rule(tmp_path):
    policy, path = policy_on("speed", "gap"), tmp_path / "log.npz"
    np.savez(path, obs=[[1, 2]], input_names=["gap_m", "speed_mps"], other=[[3, 4]])
    with pytest.raises(dpic.DpicError, match="has gap_m, speed_mps"):
        read_states(policy, path)
    assert read_states(policy, LogFile(path, ["speed_mps", "gap_m"])).tolist() == [[2, 1]]
    assert read_states(policy, LogFile(path, ["other"])).tolist() == [[3, 4]]
    np.savez(path, gap=[1], speed=[2])
    assert read_states(policy, path).tolist() == [[2, 1]]


def test_a_data_frame_is_matched_by_the_same_rule():
    frame = needs.module("pandas").DataFrame({"note": ["a"], "gap": [1], "speed": [2]})
    assert read_states(policy_on("speed", "gap"), frame).tolist() == [[2, 1]]
    with pytest.raises(dpic.DpicError, match="takes a, b, but the data frame has gap, speed"):
        read_states(policy_on("a", "b"), frame[["gap", "speed"]])


def test_states_keep_their_precision_and_nan(log, tmp_path):
    np.savez(tmp_path / "log.npz", obs=[[0.1, np.nan]])
    for path in (log("a,b", "0.1,NaN"), tmp_path / "log.npz"):
        np.testing.assert_array_equal(read_states(policy_on("a", "b"), path), [[0.1, np.nan]])

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dpic import DpicError, LogOptions
from dpic.logs import cells as text_cells
from dpic.logs import log as checks
from dpic.logs import tables, text
from dpic.logs.reading import read_log
from tests import needs
from tests.teachers.damage import mutations

CLEAN = "speed,gap,q_brake,q_go\n1.5,20,0.25,1\n-2,3.125,2,-inf\n0,inf,0,0.5\n"


@pytest.fixture
def read(tmp_path):
    def call(content, name="log.csv", labelled=True, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_log(tmp_path / name, LogOptions(**options), labelled=labelled)

    return call


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", ", "),
        "# " + CLEAN.replace(",", "  "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n,,,\n"),
        "Run 7, on Monday\n,,,\n" + CLEAN,
        "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
        CLEAN.replace("q_", "Q_").replace("-2", "\N{MINUS SIGN}2"),
        CLEAN.replace("\n-2", "\n# restarted\nspeed,gap,q_brake,q_go\n-2"),
        "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, content):
    log = read(content)
    assert log.input_names == ("speed", "gap")
    assert log.obs.tolist() == [[1.5, 20], [-2, 3.125], [0, np.inf]]
    assert log.scores.tolist() == [[0.25, 1], [2, -np.inf], [0, 0.5]]
    assert log.heads[0].labels == ("brake", "go")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("3.125", "NaN", "row 3, column 'gap' is NaN"),
        ("3.125", "", "row 3, column 'gap' is empty"),
        ("3.125", "far", "row 3, column 'gap' is 'far', not a number"),
        ("3.125", '"3,125"', "row 3, column 'gap' is '3,125'; write all numbers with a decimal point"),
        ("3.125", '"3,125.5"', "row 3, column 'gap' .* no thousands separator"),
        ("1.5", "#DIV/0!", "row 2, column 'speed' is '#DIV/0!'"),
        ("0.25", "nan", "row 2, column 'q_brake' is NaN"),
        ("0.25", "inf", "row 2, column 'q_brake' is inf"),
        (",2,-inf", ",-inf,-inf", "row 3, .* every other action"),
        (",2,-inf", ",2", "row 3 ends before column 'q_go'"),
        (",2,-inf", ",2,1,7", "row 3 .* 5 cells, not 4"),
        ("q_", "v_", "no Q-values .* speed, gap, v_brake, v_go"),
        (CLEAN, "speed,q_0,q_1\n", "no rows"),
        ("q_brake", "q_go", "2 columns named 'q_go'"),
        pytest.param("speed", "," * text.MAX_LINE, "a line is longer than", id="long line"),
        (CLEAN, "", "is empty"),
    ],
)
def test_a_fault_is_named_by_row_and_column(read, old, new, message):
    with pytest.raises(DpicError, match=message):
        read(CLEAN.replace(old, new))


def test_rows_keep_their_numbers_from_chunk_to_chunk(read, monkeypatch):
    monkeypatch.setattr(text_cells, "CHUNK_CELLS", 20)
    rows = [f"{n},{n % 2}\n" for n in range(500)]
    assert read("x,action\n" + "".join(rows)).obs[:, 0].tolist() == list(range(500))
    rows[400] = "nan,1\n"
    with pytest.raises(DpicError, match="row 402, column 'x'"):
        read("x,action\n" + "".join(rows))


def test_bookkeeping_is_no_input_and_flags_may_be_words(read):
    log = read("episode,step,x,hit,action,reward,done\n0,0,1,true,left,1,False\n0,1,2,FALSE,right ,1,True\n")
    assert (log.input_names, log.obs.tolist()) == (("x", "hit"), [[1, 1], [2, 0]])
    assert (log.heads[0].values, log.actions.tolist()) == (("left", "right"), [[0], [1]])
    assert log.reading == "inputs: x, hit; actions: action; not used: episode, step, reward, done"


def test_options_say_what_names_do_not(read):
    content = "time,ray1,ray2,note,left,right\n1,2,3,ok,0.25,0.75\n"
    log = read(content, input_columns=["RAY*", "time"], probability_columns=["left", "right"])
    assert (log.input_names, log.heads[0].labels) == (("ray1", "ray2", "time"), ("left", "right"))
    assert np.exp(log.scores) == pytest.approx(np.array([[0.25, 0.75]]))
    with pytest.raises(DpicError, match="no column 'rihgt'; did you mean 'right'"):
        read(content, action_columns=["rihgt"])


@pytest.mark.parametrize(
    "extra",
    [
        "Time (s)",
        "StepCount",
        "CumulativeReward",
        "q_max",
        "q_value",
        "max_q",
        "action_log_prob",
        "next_action",
    ],
)
def test_what_only_counts_rows_or_follows_from_the_action_has_no_role(read, extra):
    scored = read(f"x,{extra},q_0,q_1\n1,9,2,3\n")
    assert (scored.input_names, scored.scores.tolist()) == (("x",), [[2, 3]])
    assert [head.name for head in read(f"x,{extra},action_a,action_b\n1,9,2,3\n").heads] == [
        "action_a",
        "action_b",
    ]


def test_the_next_state_is_no_input_but_the_next_waypoint_is(read):
    assert read("x,v,action,next_x,next_v\n1,2,0,3,4\n").input_names == ("x", "v")
    assert read("v,gate,next_gate,action\n1,2,3,0\n").input_names == ("v", "gate", "next_gate")


def test_columns_sorted_as_text_are_put_in_the_order_of_their_numbers(read):
    names = [f"obs_{index}" for index in range(12)]
    content = ",".join(sorted(names)) + "\n" + ",".join(name[4:] for name in sorted(names))
    for options in ({}, {"input_columns": ["obs*"]}):
        log = read(content, labelled=False, **options)
        assert (list(log.input_names), log.obs[0].tolist()) == (names, list(range(12)))
    assert read("ray2,ray1,action\n1,2,0\n").input_names == ("ray2", "ray1")


@pytest.mark.parametrize(
    "row", ['"(1.5, -2)",go', '"[1.5,-2]",go', "[ 1.5 -2. ],go", "(1,50, -2,00);go", "(1.5, -2)\tgo"]
)
def test_a_cell_may_hold_a_vector(read, row):
    log = read(f"at{row[-3]}action\n" + f"{row}\n" * 4)
    assert (log.input_names, log.obs.tolist()) == (("at[0]", "at[1]"), [[1.5, -2]] * 4)


def test_a_vector_of_another_length_is_named(read):
    with pytest.raises(DpicError, match=r"row 3, column 'at\[0\]' is 'not 2 numbers'"):
        read("at,action\n[1 2],0\n[1 2 3],1\n")


@pytest.mark.parametrize("row", ["0,5,1,25,1", "0,5,1,25,left", "(1.0, 2.0),3,1"])
def test_commas_inside_unquoted_cells_are_named_as_the_cause(read, row):
    with pytest.raises(DpicError, match=r"row 2 has . cells, but the header names 3; .* semicolons"):
        read("x,y,action\n" + f"{row}\n" * 3, labelled=False)


@pytest.mark.parametrize("content", ["0,1\n5,6\n", ",0,1\n0,5,6\n"])
def test_the_numbers_that_pandas_writes_for_a_header_are_no_row(read, content):
    log = read(content, labelled=False)
    assert (log.input_names, log.obs.tolist()) == (("x[0]", "x[1]"), [[5, 6]])


def test_actions_of_both_kinds_are_not_all_made_continuous_unasked(read):
    content = "x,action_jump,action_steer\n" + "".join(f"0,{n % 2},{n / 7}\n" for n in range(50))
    with pytest.raises(DpicError, match="'action_jump' looks discrete and 'action_steer' continuous"):
        read(content)
    assert len(read(content, action_type="continuous").outputs) == 2


def test_score_columns_give_heads_values_and_order(read):
    log = read("x,q_steer[1],q_steer[-1],q_gas[0],q_gas[10],q_gas[2]\n0,1,2,3,4,5\n")
    assert [(head.name, head.values) for head in log.heads] == [("steer", (-1, 1)), ("gas", (0, 2, 10))]
    assert log.scores.tolist() == [[2, 1, 3, 5, 4]]


def test_probabilities_must_sum_to_one(read):
    with pytest.raises(DpicError, match=r"row 3, column 'prob_0' on sum to 0.6"):
        read("x,prob_0,prob_1\n0,1,0\n1,0.3,0.3\n")


def robot_log(action_of):
    rows = np.random.default_rng(0).normal(size=(200, 3)).tolist()
    return "q0,q1,x,action\n" + "".join(f"{a},{b},{x},{action_of(a, b, x)}\n" for a, b, x in rows)


def test_joint_angles_are_not_taken_for_q_values(read):
    content = robot_log(lambda a, b, x: int(x > 0.5))
    with pytest.raises(DpicError, match="q0, q1 look like Q-values"):
        read(content)
    assert read(content, input_columns=["q*", "x"]).input_names == ("q0", "q1", "x")
    assert read("q_x,q_y,action\n1,2,0\n").input_names == ("q_x", "q_y")


@pytest.mark.parametrize("seed", range(6))
def test_actions_that_are_unrelated_to_the_scores_neither_confirm_nor_renumber_them(read, seed):
    chance = np.random.default_rng(seed)
    content = robot_log(lambda *_: chance.integers(2))
    with pytest.raises(DpicError, match="look like Q-values"):
        read(content)
    assert read(content, q_columns=["q*"]).heads[0].values == (0, 1)


@pytest.mark.parametrize("values", [(0, 1), (1, 2), (-1, 1), (1, 0)])
def test_logged_actions_give_the_q_columns_their_values(read, values):
    assert read(robot_log(lambda a, b, x: values[b > a])).heads[0].values == values


@pytest.mark.parametrize(
    ("actions", "kind", "values"),
    [
        ([3, 7, 3], None, (3, 7)),
        ([-0.1, 0.1] * 10, None, (-0.1, 0.1)),
        ([0.1, 0.25, 0.7], None, None),
        (range(300), None, None),
        ([0, 1, 2], "continuous", None),
        ([0.1, 0.25], "discrete", (0.1, 0.25)),
    ],
)
def test_actions_are_discrete_where_they_are_few(read, actions, kind, values):
    log = read("x,action\n" + "".join(f"0,{action}\n" for action in actions), action_type=kind)
    assert (log.heads[0].values if log.heads else None) == values


@pytest.mark.parametrize(
    ("first", "second"), [("left", ""), ("left", "N/A"), ("left", "Left"), ("1", "nan"), ("1", "left")]
)
def test_a_missing_or_misspelt_action_is_no_label(read, first, second):
    with pytest.raises(DpicError, match="row 3, column 'action'"):
        read(f"x,y,z,action\n0,0,0,{first}\n1,1,1,{second}\n")


def test_observations_for_a_teacher_need_no_header(read):
    log = read("1 2\n3 4\n", "log.txt", labelled=False)
    assert (log.input_names, log.obs.tolist()) == (("x[0]", "x[1]"), [[1, 2], [3, 4]])


@settings(max_examples=300)
@given(
    st.lists(
        st.tuples(
            st.integers(0, len(CLEAN)), st.text(',;"\n\r\t #.-[]()q0\0é', max_size=3), st.integers(0, 9)
        )
    )
)
def test_a_mangled_table_is_read_or_refused_in_a_line(tmp_path, edits):
    content = CLEAN
    for at, new, cut in edits:
        content = content[:at] + new + content[at + cut :]
    (tmp_path / "log.csv").write_bytes(content.encode())
    try:
        log = read_log(tmp_path / "log.csv")
    except DpicError:
        return
    assert len(log.obs) == len(log.scores) > 0


def test_a_cell_is_a_number_only_in_its_files_notation():
    assert [tables.number("1,5", mark) for mark in (".", ",", None)] == [None, 1.5, 1.5]
    assert [tables.number("1.500", mark) for mark in (".", ",", None)] == [1.5, None, None]


@pytest.fixture
def parquet(tmp_path):
    def call(**columns):
        needs.module("pyarrow.parquet").write_table(
            needs.module("pyarrow").table(columns), tmp_path / "l.parquet"
        )
        return tmp_path / "l.parquet"

    return call


def test_parquet_columns_may_hold_lists_flags_and_text(parquet):
    log = read_log(
        parquet(radar=[[1.0, 2], [3, 4]], hit=[True, False], action=["go", "stop"], next_obs=[[1], []])
    )
    assert (log.input_names, log.obs.tolist()) == (("radar[0]", "radar[1]", "hit"), [[1, 2, 1], [3, 4, 0]])
    assert log.heads[0].values == ("go", "stop")
    assert read_log(parquet(x=[1], q_values=[[0.5, 2.0]])).scores.tolist() == [[0.5, 2]]


@pytest.mark.parametrize(
    ("column", "message"),
    [([1.0, None], "row 2, column 'x' is NaN"), ([[1, 2], [3]], r"row 2, column 'x.*1 entries, not 2")],
)
def test_a_parquet_fault_is_named_by_row_and_column(parquet, column, message):
    with pytest.raises(DpicError, match=message):
        read_log(parquet(x=column, action=[0, 1]))


def test_a_long_text_that_every_parquet_row_repeats_is_not_unpacked(parquet):
    repeated = needs.module("pyarrow").DictionaryArray.from_arrays(np.zeros(2000, "i4"), ["a" * 200_000])
    with pytest.raises(DpicError, match="row 1, column 'action' is longer than the limit"):
        read_log(parquet(x=np.ones(2000), action=repeated))


def test_parquet_lists_that_unpack_out_of_all_proportion_are_refused(parquet, monkeypatch):
    monkeypatch.setattr(checks, "_FREE_BYTES", 1 << 20)
    with pytest.raises(DpicError, match="would unpack to 4 MiB"):
        read_log(parquet(x=[np.zeros(1 << 20)], action=[0]))


def test_a_damaged_parquet_file_is_read_or_refused_in_a_line(parquet):
    path = parquet(x=[1.0, 2], radar=[[1.0, 2], [3, 4]], action=["go", "stop"])
    for mutated in mutations(path.read_bytes(), 300):
        path.write_bytes(mutated)
        try:
            assert len(read_log(path).obs)
        except DpicError as error:
            assert str(error).isprintable()


def test_a_truncated_parquet_file_is_refused(parquet):
    path = parquet(x=[1.0], action=[0])
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(DpicError, match="not a usable Parquet file"):
        read_log(path)


cells = st.sampled_from(["1", "-2.5", " 3e2 ", "inf", "1_0", "0x1", "nan", "", "true", '"4"', '"5\n"', "1 2"])


@given(
    st.lists(st.lists(cells, max_size=3), max_size=3),
    st.sampled_from(",;\t "),
    st.sampled_from(["\n", "\r\n"]),
)
def test_numpys_reader_and_the_csv_module_give_the_same(read, odd_rows, separator, end):
    rows = [
        ["x", "y", "action"],
        *[["0.5", "7", "go"]] * 6,
        *([*row, "stop"] for row in odd_rows),
        ["1", "2", "go"],
    ]

    def outcome():
        try:
            log = read(end.join(map(separator.join, rows)))
        except DpicError as error:
            return str(error)
        return log.obs.tolist(), log.actions.tolist(), log.heads

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_cells, "CHUNK_CELLS", 3)
        fast = outcome()
        patch.setattr(text, "_plain_columns", lambda *_: None)
        assert outcome() == fast

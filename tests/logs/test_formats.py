import csv
import gzip
import io
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dpic import DpicError
from dpic.logs import log as checks
from dpic.logs.reading import is_log, read_log, read_observations
from tests import needs
from tests.teachers.damage import mutations

HEADER = ["Höhe (°)", "gap €", "action"]
ROWS = [[1.5, 20, "arrêt"], [-2e-9, 3.125, "go"], [1234.5, 0.1, "go"]]


def as_csv(rows, separator=",", mark="."):
    text = io.StringIO()
    cells = [[str(c).replace(".", mark) for c in row] for row in rows]
    csv.writer(text, delimiter=separator).writerows(cells)
    return text.getvalue()


def as_json_lines(rows):
    return "".join(json.dumps(dict(zip(rows[0], row, strict=True))) + "\n" for row in rows[1:])


def as_workbook(*sheets):
    book, file = needs.module("openpyxl").Workbook(), io.BytesIO()
    for number, rows in enumerate(sheets):
        sheet = book.create_sheet(f"run {number}")
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


SAVED = {
    "ansi.csv": lambda rows: as_csv(rows, ";", ",").encode("cp1252"),
    "sep.csv": lambda rows: ("sep=;\r\n" + as_csv(rows, ";", ",")).encode("cp1252"),
    "unicode.txt": lambda rows: as_csv(rows, "\t", ",").encode("utf-16"),
    "big-endian.csv": lambda rows: ("\ufeff" + as_csv(rows)).encode("utf-16-be"),
    "log.CSV.GZ": lambda rows: gzip.compress(as_csv(rows).encode()),
    "log.jsonl": lambda rows: as_json_lines(rows).encode(),
    "log.jsonl.gz": lambda rows: gzip.compress(as_json_lines(rows).encode()),
    "log.xlsx": as_workbook,
    "notes.xlsx": lambda rows: as_workbook(
        [["About this log"]], [[], ["Run 7"], [], *rows[:2], ["# again"], [], rows[0], *rows[2:]]
    ),
}


@pytest.fixture
def save(tmp_path):
    def call(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return call


@pytest.mark.parametrize("name", SAVED)
def test_a_log_reads_the_same_in_every_format(save, name):
    log = read_log(save(name, SAVED[name]([HEADER, *ROWS])))
    assert is_log(name)
    assert log.input_names == tuple(HEADER[:2])
    assert log.obs.tolist() == np.float32([row[:2] for row in ROWS]).tolist()
    assert (log.heads[0].values, log.actions.tolist()) == (("arrêt", "go"), [[0], [1], [1]])


@pytest.mark.parametrize("name", [name for name in SAVED if not name.endswith("xlsx")])
@settings(max_examples=15)
@given(st.lists(st.floats(allow_nan=False), min_size=1, max_size=20))
def test_every_double_is_read_back_exactly(save, name, values):
    path = save(name, SAVED[name]([["a", "b"], *([value, 0.5] for value in values)]))
    assert read_observations(path, [], None, ["a"]).obs[:, 0].tolist() == values


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_late(save, encoding):
    content = "x,action\n" + "0.123456789,go\n" * 30_000 + "1,arrêt\n"
    assert read_log(save("log.csv", content.encode(encoding))).heads[0].values == ("arrêt", "go")


@pytest.mark.parametrize("separator", ";\t")
@pytest.mark.parametrize("mark", ".,")
def test_a_mark_that_may_separate_thousands_is_read_only_where_other_numbers_settle_it(save, separator, mark):
    rows = [["x", "action"], *[[7, 0]] * 300, [1.234, 1]]
    with pytest.raises(DpicError, match=r"row 302, column 'x' is '1.234', which could .* save the log as"):
        read_log(save("log.csv", as_csv(rows, separator, mark)))
    rows[1] = [0.5, 0]
    assert read_log(save("log.csv", as_csv(rows, separator, mark))).obs[-1] == np.float32(1.234)


def test_json_lines_may_nest_and_order_their_keys_freely(save):
    content = (
        '{"obs": {"at": [[1, 2]], "hit": true}, "q": [0, -Infinity], "info": {}}\n\n'
        '{"q": [1, 2], "info": {"lives": 3}, "obs": {"hit": false, "at": [[3, 4]]}}\n'
    )
    log = read_log(save("log.jsonl", content))
    assert log.input_names == ("obs.at[0]", "obs.at[1]", "obs.hit")
    assert (log.obs.tolist(), log.scores.tolist()) == ([[1, 2, 1], [3, 4, 0]], [[0, -np.inf], [1, 2]])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"action": 1}', ", column 'x' is empty"),
        ('{"x": null, "action": 1}', ", column 'x' is empty"),
        ('{"x": 1, "y": 2, "action": 1}', " has the key 'y'"),
        ('{"x": 1, "x": 2, "action": 1}', " has a key twice"),
        ('{"x": 1, "act', " is not JSON"),
        ("[1, 2]", " is not an object"),
    ],
)
def test_a_faulty_json_line_is_named(save, line, message):
    with pytest.raises(DpicError, match=f"row 251{message}"):
        read_log(save("log.jsonl", '{"x": 1, "action": 0}\n' * 250 + line))


def test_a_workbooks_fault_is_named_by_the_row_that_excel_shows(save):
    with pytest.raises(DpicError, match="row 5, column 'x' is '#DIV/0!'"):
        read_log(save("log.xlsx", as_workbook([[], [], ["x", "action"], [1, 0], ["#DIV/0!", 1]])))


def test_several_sheets_with_data_are_refused(save):
    with pytest.raises(DpicError, match="data on the sheets run 0, run 1; save"):
        read_log(save("log.xlsx", as_workbook([HEADER, *ROWS], [HEADER, *ROWS])))


@pytest.mark.parametrize("name", ["log.CSV.GZ", "log.xlsx"])
def test_a_log_that_unpacks_out_of_all_proportion_is_refused(save, monkeypatch, name):
    monkeypatch.setattr(checks, "_FREE_BYTES", 1 << 20)
    with pytest.raises(DpicError, match="would unpack to"):
        read_log(save(name, SAVED[name]([HEADER, *([1, 2, "a" * 30_000 + str(n)] for n in range(99))])))


@pytest.mark.parametrize("name", ["unicode.txt", "log.CSV.GZ", "log.jsonl", "log.xlsx"])
def test_a_damaged_log_is_read_or_refused_in_a_line(save, name):
    for mutated in mutations(SAVED[name]([HEADER, *ROWS]), 60):
        try:
            assert len(read_log(save(name, mutated)).obs)
        except DpicError as error:
            assert "\n" not in str(error)


def test_a_workbook_named_as_text_is_refused_with_the_cause(save):
    with pytest.raises(DpicError, match="is not text"):
        read_log(save("log.csv", as_workbook([HEADER, *ROWS])))

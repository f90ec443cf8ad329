import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import dpic
from dpic.base.signature import Head
from dpic_codegen.targets.table import TARGETS
from tests.codegen.running import search_tree
from tests.strategies import edge_rows, random_policy

GOLDEN = Path(__file__).parents[1] / "codegen" / "golden"


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    search_tree([0.671, 2]).save("tree.pkl")
    return "tree.pkl"


def python_act(policy):
    exec(dpic.compile(policy, "python"), code := {})
    return code["act"]


@pytest.mark.parametrize("target", [name for name, target in TARGETS.items() if target.toolchain])
def test_a_small_tree_reads_as_it_did(target):
    """After a change on purpose, run with DPIC_REFRESH=1 and read the difference."""
    code = dpic.compile(GOLDEN / "brake.txt", target)
    path = GOLDEN / f"brake.{target}.golden"
    if os.environ.get("DPIC_REFRESH"):
        path.write_bytes(code.encode())
    assert code == path.read_text("utf-8")


def test_without_an_output_the_code_is_printed(cli, tree):
    printed = cli("compile", tree, "--target", "C")
    assert (printed.status, printed.out) == (0, dpic.compile(tree, "c"))
    assert dpic.load(tree).digest in printed.out.splitlines()[0]


def test_a_c_file_gets_a_header_and_does_not_need_it(cli, tree):
    assert cli("compile", tree, "-o", "x.c").status == 0
    assert "int policy_act(const float *obs);" in Path("x.h").read_text()
    assert '#include "' not in Path("x.c").read_text()
    assert cli("compile", tree, "-o", "x.c", "--name", "again").status == 0
    assert "again_act" in Path("x.h").read_text()


def test_a_header_that_the_user_wrote_is_not_lost(cli, tree):
    Path("x.h").write_text("int mine;")
    assert "did not generate" in cli("compile", tree, "-o", "x.c").refusal
    assert Path("x.h").read_text() == "int mine;" and not Path("x.c").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "choose a --target"),
        (["--target", "pyton"], "did you mean 'python'"),
        (["--target", "c", "-o", "x.py"], "name of a python file"),
        (["--target", "c", "--name", "my policy"], "must be a letter"),
        (["--target", "c", "-o", "tree.pkl"], "also an input"),
        (["-o", "nowhere/x.c"], "no folder"),
        (["--target", "c", "--scores"], "no scores"),
        (["--target", "c", "--template", "nowhere"], "not a folder"),
    ],
)
def test_bad_options_get_one_line(cli, tree, arguments, cause):
    assert cause in cli("compile", tree, *arguments).refusal


def test_an_action_that_a_target_cannot_hold_is_refused():
    policy = search_tree([0], head=Head("action", (0, 2**60 + 1)))
    assert python_act(policy)([1.0]) == 2**60 + 1
    with pytest.raises(dpic.DpicError, match="cannot hold"):
        dpic.compile(policy, "javascript")


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int64"])
def test_generated_python_takes_numpy_rows_of_any_type(precision, dtype):
    policy = search_tree([0.1, 0.671, 0.6709, 2.5], precision)
    act = python_act(policy)
    for row in np.array([[0.1], [0.671], [0.6709], [2.5], [3]]).astype(dtype):
        assert act(row) == policy.act(row)
        assert dtype == "float16" or act(list(row)) == act(tuple(row)) == policy.act(row)


@pytest.mark.parametrize("n_inputs", [3, 40])
def test_generated_python_agrees_on_numpy_rows_however_they_lie_in_memory(n_inputs):
    policy = random_policy(2, "heads", n_inputs=n_inputs, n_splits=200)
    act, rows = python_act(policy), edge_rows(policy)
    for laid_out in (rows, np.asfortranarray(rows), rows.astype(np.float64)):
        assert list(map(act, laid_out)) == list(map(policy.act, rows))


def test_generated_python_refuses_a_row_of_another_length():
    with pytest.raises(ValueError, match="takes 3 inputs, not 4"):
        python_act(random_policy(0))([0.0] * 4)


def test_a_users_template_can_wrap_ours_and_change_the_syntax(cli, tree):
    Path("mine").mkdir()
    Path("mine/policy.j2").write_text('// (c) {{ Name }}\n{% include "c/policy.j2" %}', encoding="utf-8-sig")
    Path("mine/syntax.toml").write_text('indent = "\\t"\n')
    assert cli("compile", tree, "-o", "x.c", "--template", "mine").status == 0
    assert Path("x.c").read_text().startswith("// (c) Policy\n") and "\tif (obs[0]" in Path("x.c").read_text()
    assert cli("check", tree, "x.c", "--exact", "--template", "mine").status == 0
    assert cli("check", tree, "x.c", "--exact").status == 1


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("policy.j2", "{% if %}", "line 1"),
        ("policy.j2", "{{ nothing }}", "'nothing' is undefined"),
        ("syntax.toml", "indent = ", "not valid TOML"),
        ("syntax.toml", 'indnet = " "', "did you mean 'indent'"),
        ("syntax.toml", "indent = 4", "must be a value like"),
        ("syntax.toml", 'if = "if $condition"', "$test"),
        ("syntax.toml", 'decimals = "long"', "decimals"),
    ],
)
def test_a_broken_template_gets_one_line(cli, tree, file, text, cause):
    Path("mine").mkdir()
    Path("mine", file).write_text(text)
    assert cause in cli("compile", tree, "--target", "python", "--template", "mine").refusal


def test_compiling_imports_nothing_heavy(tree):
    script = (
        "import sys, dpic.cli.main as m; m.run(['compile', 'tree.pkl', '-o', 'x.c']); print(*sys.modules)"
    )
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numba", "sklearn", "gymnasium", "rich", "z3", "scipy"} & set(imported)

import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given

import dpic
from dpic.base.floats import above, below
from dpic.base.signature import Head, Inputs
from dpic.expressions import expression as ex
from dpic.policy import batch
from dpic.policy.bodies import DiscreteTree
from dpic.policy.policy import Policy
from dpic.policy.tree import Tree
from dpic_codegen.check.probes import probes
from dpic_codegen.layouts.keys import keys_of
from dpic_codegen.syntax import Syntax
from dpic_codegen.writer import Writer
from tests import needs
from tests.codegen.running import TARGETS, need_toolchain, search_tree
from tests.strategies import edge_rows, policies, random_policy


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    search_tree([0.671, 2, 5], head=Head("action", ("stay", "go", "turn"))).save("tree.pkl")
    return "tree.pkl"


def edit(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new), newline="")


@pytest.mark.parametrize(("file", "program"), [("x.c", "cc"), ("x.py", "sh"), ("x.js", "node")])
def test_code_that_was_just_compiled_agrees(cli, tree, file, program):
    needs.program(program)
    cli("compile", tree, "-o", file, "--name", "mine")
    checked = cli("check", tree, file, "--json")
    assert (checked.status, checked.json["disagreements"], checked.json["leaves_reached"]) == (0, 0, 4)
    assert cli("check", tree, file, "--exact").status == 0


def test_a_threshold_that_is_one_step_off_is_found_and_shown(cli, tree):
    needs.program("cc")
    cli("compile", tree, "-o", "x.c")
    edit("x.c", "(float)2.0", "(float)2.0000002")
    checked = cli("check", tree, "x.c", "--json")
    assert checked.status == 1
    assert checked.json["first_disagreement"] == {"input": [2 + 2**-22], "policy": ["turn"], "code": ["go"]}
    assert "first at line" in cli("check", tree, "x.c", "--exact").out


def test_a_threshold_that_forgets_the_rounding_of_doubles_is_found(cli, tree):
    cli("compile", tree, "-o", "x.py")
    edit("x.py", "2.0000001192092896", "2.0")
    assert cli("check", tree, "x.py").status == 1


def test_a_fault_in_the_batch_entry_point_alone_is_found(cli, tree):
    needs.program("cc")
    cli("compile", tree, "-o", "x.c")
    edit("x.c", "obs + row * POLICY_INPUTS", "obs")
    first = cli("check", tree, "x.c", "--json").json["first_disagreement"]
    assert first["policy"] != first["code"]


def test_code_from_another_policy_is_named_as_such(cli, tree):
    dpic.compile(search_tree([0.671, 2, 6], head=Head("action", ("stay", "go", "turn"))), output="x.py")
    for options in ([], ["--exact"]):
        checked = cli("check", tree, "x.py", *options)
        assert checked.status == 1 and "from another policy" in checked.out


def test_an_exact_check_covers_the_header_and_names_line_ends(cli, tree):
    cli("compile", tree, "-o", "x.c", "--optimize", "size")
    assert cli("check", tree, "x.c", "--exact").status == 0
    assert "check x.c in its place" in cli("check", tree, "x.h").refusal
    edit("x.h", "\n", "\r\n")
    assert "x.h differs only in its line ends" in cli("check", tree, "x.c", "--exact").out


def test_rule_text_can_be_checked_only_exactly(cli, tree):
    cli("compile", tree, "-o", "x.txt")
    assert cli("check", tree, "x.txt", "--exact").status == 0
    assert "not code that can run" in cli("check", tree, "x.txt").refusal


def test_a_drawing_with_a_name_is_checked_under_that_name(cli, tree):
    cli("compile", tree, "-o", "x.dot", "--name", "pilot")
    assert cli("check", tree, "x.dot", "--exact").status == 0
    edit("x.dot", "0.671", "0.672")
    assert cli("check", tree, "x.dot", "--exact").status == 1


def test_code_that_does_not_build_or_tools_that_are_missing_get_one_line(cli, tree, monkeypatch):
    cli("compile", tree, "-o", "x.py")
    edit("x.py", "def act(obs):", "def act(obs)")
    assert "SyntaxError" in cli("check", tree, "x.py").refusal
    cli("compile", tree, "-o", "x.lua")
    monkeypatch.setenv("PATH", "")
    assert "needs lua5.4" in cli("check", tree, "x.lua").refusal
    assert "not code that dpic compile wrote" in cli("check", tree, tree).refusal


def test_a_self_test_builds_beside_the_shipped_file(cli, tree):
    cli("compile", tree, "-o", "x.c")
    assert cli("check", tree, "x.c", "--self-test", "-o", "test.c").status == 0
    subprocess.run(
        [needs.program("cc"), "-DPOLICY_SELF_TEST_MAIN", "x.c", "test.c", "-o", "test"], check=True
    )
    assert subprocess.run("./test").returncode == 0
    assert "also an input" in cli("check", tree, "x.c", "--self-test", "-o", "x.c").refusal


@given(policies(linear=False))
def test_probes_reach_at_least_the_leaves_that_sampling_does(policy):
    rows = edge_rows(policy, 2000)
    sampled = sum(len(np.unique(batch.leaves(tree, rows))) for tree in policy.trees)
    assert probes(policy, wide=False, scores=False, n_random=2).leaves_reached >= sampled


def test_a_thin_leaf_between_two_sums_is_reached(tmp_path):
    sums = [ex.Sum([1, 1], [ex.Input(0), ex.Input(1)]), ex.Sum([1, -1], [ex.Input(0), ex.Input(1)])]
    tree = Tree(
        [~0, ~0, ~1, ~1],
        [1e6, 1e6 + 9, 3e6, 3e6 + 9],
        [True] * 4,
        [~0, 2, ~1, ~2],
        [1, ~3, 3, ~4],
        [1] * 5,
        sums,
    )
    policy = Policy(inputs=Inputs.numbered(2), heads=[Head.numbered(5)], body=DiscreteTree(tree, np.c_[:5]))
    dpic.compile(policy, output=tmp_path / "x.py")
    result = dpic.check(policy, tmp_path / "x.py")
    assert (result.agrees, result.leaves_reached) == (True, 5)


@pytest.mark.parametrize("target", TARGETS)
def test_code_that_gives_other_labels_at_the_same_places_disagrees(tmp_path, target):
    need_toolchain(target)
    policy, other = (search_tree([1], head=Head("action", labels)) for labels in ("ab", "ba"))
    dpic.compile(other, target, output=tmp_path / "code")
    first = dpic.check(policy, tmp_path / "code").first_disagreement
    assert {*first.policy, *first.code} == {"a", "b"}


@pytest.mark.parametrize(("file", "program"), [("x.js", "node"), ("x.lua", "lua5.4")])
def test_text_that_looks_like_the_number_is_not_the_number(tmp_path, file, program):
    needs.program(program)
    dpic.compile(search_tree([1], head=Head("action", "01")), output=tmp_path / file)
    assert not dpic.check(search_tree([1], head=Head.numbered(2)), tmp_path / file).agrees


def test_a_fault_in_the_portable_batch_is_found_on_any_processor(tmp_path):
    needs.program("cc")
    dpic.compile(policy := search_tree(np.arange(400)), output=tmp_path / "x.c")
    low, span = keys_of(Writer(policy, Syntax("c"), "policy"), [-np.inf, 199])
    edit(tmp_path / "x.c", f"0x{low:x}, 0x{span - low:x},", f"0x{low:x}, 0x{span - low + 1:x},")
    assert dpic.check(policy, tmp_path / "x.c").first_disagreement.input == [199 + 2**-16]


def slips(policy):
    """The policy with each threshold a step up, a step down, and with NaN going the other way."""
    tree, precision = policy.body.tree, policy.inputs.precision
    for changed in np.eye(tree.n_splits, dtype=bool):
        moved = (
            np.where(changed, step(tree.threshold, precision), tree.threshold) for step in (above, below)
        )
        for slip in (*({"threshold": values} for values in moved), {"nan_left": tree.nan_left ^ changed}):
            yield replace(policy, body=replace(policy.body, tree=replace(tree, **slip)))


@pytest.mark.parametrize("seed", range(4))
def test_probes_find_every_slip_in_one_split_that_changes_an_action(seed):
    policy = random_policy(seed, n_inputs=3, n_splits=30, shared=seed % 2)
    chosen = probes(policy, wide=False, scores=False, n_random=2)
    rows = np.array([chosen.row(number) for number in range(len(chosen.answers))])
    tree, axes = policy.body.tree, []
    for index in range(3):
        own = tree.threshold[tree.term == index]
        axes.append(np.unique([*own, *above(own, "float32"), *below(own, "float32"), np.nan]))
    everywhere = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 3)
    right = [(inputs, policy.decisions(inputs)) for inputs in (rows, everywhere)]
    found = [[(slip.decisions(inputs) != acts).any() for inputs, acts in right] for slip in slips(policy)]
    assert [by_probes for by_probes, _ in found] == [at_all for _, at_all in found]

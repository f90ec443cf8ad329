import subprocess
import sys
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest

import dpic
from dpic.base.signature import Head, Inputs
from dpic.policy.bodies import DiscreteTree
from tests import needs
from tests.verify.cases import judged, rules, steering, tree_of, turning, voting

RULES = """
assume = ["0 <= speed <= 30"]

[constants]
NEAR = 2.0

[[rule]]
name = "keep off beam {i}, 100%"
for = "i in range(2)"
when = "radar[i] < NEAR"
require = "steer != 'left'"
"""
NAMES = ("radar[0]", "radar[1]", "speed")
DRIVER = steering(
    ("radar[0] <= 2.5", "right", ("speed <= 10", "left", ("speed <= 40", "ahead", "left"))), NAMES
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)
    DRIVER.save("tree.pkl")
    (tmp_path / "rules.toml").write_text(RULES)
    (tmp_path / "log.csv").write_text(
        "Speed,radar[0],radar[1],reward\n5,3,1,0\n20,3,1,0\n5,3,9,0\n50,3,1,0\n"
    )
    return tmp_path


def test_a_violation_is_told_in_the_users_names(cli):
    outcome = cli("verify", "tree.pkl", "rules.toml", "--data", "log.csv")
    assert outcome.status == 1
    assert [" ".join(line.split()) for line in outcome.out.splitlines()[:-1]] == [
        "proved keep off beam 0, 100%",
        "NaN in radar[0] can switch `when` off; isnan() would cover that",
        "it applies to 0 of 4 states in the data, and is broken in 0 (0.00% of all)",
        "assuming 0 <= speed <= 30",
        "violated keep off beam 1, 100%",
        "input radar[0] = 3, radar[1] = 0, speed = 0",
        "path radar[0] > 2.5, speed <= 10",
        "action steer = left",
        "1 of 4 leaves can break the rule",
        "it applies to 2 of 4 states in the data, and is broken in 1 (25.00% of all)",
        "assuming 0 <= speed <= 30",
    ]


def test_json_has_the_verdicts_the_counterexample_and_the_digests(cli):
    proved, violated = cli("verify", "tree.pkl", "rules.toml", "--json").json["results"]
    assert (proved["verdict"], proved["counterexample"], proved["dead_sensors"]) == (
        "proved",
        None,
        ["radar[0]"],
    )
    assert (violated["counterexample"]["input"], violated["counterexample"]["action"]) == ([3, 0, 0], -1)
    assert (violated["policy_digest"], len(violated["rules_digest"])) == (DRIVER.digest, 64)


@pytest.mark.parametrize(
    ("when", "assume", "named"),
    [
        ("a < 2 or isnan(a)", [], ()),
        ("not a >= 2", [], ()),
        ("a < 2", ["a >= 0"], ()),
        ("min(a, b) < 2", [], ("a", "b")),
        ("a - b < 2 or isnan(a)", [], ("b",)),
    ],
)
def test_inputs_whose_nan_switches_a_rule_off_are_named(when, assume, named):
    assert judged(steering("left"), when, "steer == left", *assume).dead_sensors == named


def test_junit_and_github_annotations_mark_what_is_not_proved(cli, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    outcome = cli("verify", "tree.pkl", "rules.toml", "--junit", "out.xml")
    (annotation,) = outcome.err.splitlines()
    assert annotation.startswith(
        "::error file=rules.toml,line=7,title=violated%3A keep off beam 1%2C 100%25::input"
    )
    cases = ElementTree.parse("out.xml").findall("testsuite/testcase")
    assert [case.find("failure") is None for case in cases] == [True, False]
    odd = dpic.verify(DRIVER, {"rule": [{"name": '<\x01&"', "require": "True"}]})
    assert ElementTree.fromstring(odd.junit()).find("testsuite/testcase").get("name") == '<\ufffd&"'


def test_a_verification_is_true_only_if_all_is_proved():
    dpic.verify(DRIVER, rules("radar[0] < 2", "steer == right")).assert_proved()
    assert not dpic.verify(DRIVER, rules("False", "steer == right"))
    assert dpic.verify(DRIVER, rules("False", "steer == right")).status == 3
    with pytest.raises(AssertionError, match="action  steer = left"):
        dpic.verify("tree.pkl", "rules.toml").assert_proved()


def test_a_data_frames_columns_are_matched_by_name():
    frame = needs.module("pandas").DataFrame({"note": ["x"], "speed": [5], "radar[1]": [1], "radar[0]": [3]})
    assert judged(DRIVER, "radar[1] < 2", "steer != left", data=frame).data.breaks == 1
    with pytest.raises(dpic.DpicError, match="but the data frame has radar"):
        judged(DRIVER, "True", "True", data=frame[["radar[0]", "radar[1]"]])
    with pytest.raises(dpic.DpicError, match="rows of numbers"):
        judged(DRIVER, "True", "True", data=[[1, 2, 3], [4]])


def test_compiling_the_kernel_does_not_count_against_the_time_limit(monkeypatch):
    from dpic_verify.ensembles import kernel

    search, now = kernel.search, [0.0]

    def slow_at_first(*arguments):
        now[0] = 1000.0
        return search(*arguments)

    monkeypatch.setattr(kernel, "search", slow_at_first)
    monkeypatch.setattr("dpic_verify.subject.time", SimpleNamespace(monotonic=lambda: now[0]))
    assert judged(voting([("a <= 0", [1, 0, 0], [0, 0, 1])]), "a > 0", "steer == right").verdict == "proved"


def test_a_state_that_breaks_a_rule_settles_it_when_time_has_run_out():
    result = judged(DRIVER, "True", "steer != left", timeout=0, data=np.array([[3, 0, 5]]))
    assert (result.verdict, result.counterexample.input) == ("violated", (3, 0, 5))


def test_shielding_makes_the_failing_build_pass(cli):
    outcome = cli("shield", "tree.pkl", "rules.toml", "-o", "safe.pkl", "--data", "log.csv", "--json")
    assert (outcome.status, outcome.json["changed"]) == (0, 0.5)
    assert cli("verify", "safe.pkl", "rules.toml").status == 0
    assert "radar[1] <= 1.9999999" in cli("diff", "tree.pkl", "safe.pkl").out


def test_shielding_reports_the_return_before_and_after():
    inputs = Inputs.numbered(4)
    tree, actions = tree_of(("x[3] <= 0", [0], [1]), inputs)
    body, measured = DiscreteTree(tree, actions), {"mean_return": 200}
    policy = dpic.Policy(inputs=inputs, heads=[Head.numbered(2)], body=body, provenance=measured)
    result = dpic.shield(policy, rules("x[2] > 0", "action == 0"), env="CartPole-v1", episodes=5)
    assert (
        result.return_after < result.return_before == dpic.eval(policy, "CartPole-v1", episodes=5).mean_return
    )
    assert 0 < result.changed < 1
    assert result.policy.provenance["before_shield"] == measured


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["verify", "rules.toml", "tree.pkl"], "the policy comes first"),
        (["verify", "tree.pkl", "tree.pkl"], "not UTF-8"),
        (["verify", "tree.pkl", "rules.toml", "--junit", "rules.toml"], "also an input"),
        (["verify", "tree.pkl", "rules.toml", "--timeout", "-1"], "time limit"),
        (["verify", "tree.pkl", "rules.toml", "--draw", "sets.png"], "no [[claim]]"),
        (["shield", "tree.pkl", "rules.toml", "-o", "tree.pkl"], "also an input"),
    ],
)
def test_bad_arguments_get_one_line(cli, arguments, message):
    assert message in cli(*arguments).refusal


def test_verifying_a_tree_imports_nothing_slow():
    script = "import sys; from dpic.cli.main import run; run(sys.argv[1:]); print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script, "verify", "tree.pkl", "rules.toml"], capture_output=True, text=True
    )
    assert "1 proved, 1 violated" in done.stdout
    assert not {"z3", "numba", "sklearn", "gymnasium", "rich"} & set(done.stdout.split())


@pytest.mark.parametrize(
    ("policy", "tables"),
    [
        (DRIVER, "rules.toml"),
        (dpic.shield(DRIVER, rules("radar[1] < 2", "steer > 0")).policy, "rules.toml"),
        (steering(("a + 1.6 * b > 0", "right", "left")), rules("min(a, b) > 0", "steer == right")),
        (steering(("a + b > 0", "right", "left"), precision="float64"), rules("a > 0", "steer == right")),
        (turning("a + 0", precision="float64"), rules("a <= 1 + 2**-24", "torque <= 1")),
        (voting([("a <= 0", [1, 0, 0], [0, 0, 3]), [0, 2, 0]]), rules("a > 0", "steer == right")),
        (steering(("1 * (b / a) <= 3", "left", "right")), rules("b / a < 2", "steer == left")),
    ],
)
def test_cvc5_gives_the_emitted_smt_the_same_verdicts(folder, policy, tables):
    cvc5 = needs.module("cvc5")
    results = dpic.verify(policy, tables, emit_smt="out.smt2").results
    terms = cvc5.TermManager()
    solver, symbols = cvc5.Solver(terms), cvc5.SymbolManager(terms)
    parser, answers = cvc5.InputParser(solver, symbols), []
    parser.setFileInput(cvc5.InputLanguage.SMT_LIB_2_6, "out.smt2")
    while not (command := parser.nextCommand()).isNull():
        answers += command.invoke(solver, symbols).split()
    assert answers == [{"proved": "unsat", "violated": "sat"}[result.verdict] for result in results]


@pytest.mark.parametrize(("bound", "leaves"), [(5, True), (50, False)])
def test_a_rule_says_when_the_system_leaves_its_assumption(bound, leaves):
    system = {"start": {"a": 0}, "step": {"a": "a + 1"}, "ends": "a >= 10"}
    tables = {"assume": [f"a <= {bound}"], "rule": [{"require": "steer == left"}], "system": system}
    (result,) = dpic.verify(steering("left", "a"), tables).results
    assert result.verdict == "proved"
    assert any("leaves assume: a simulated episode has a = 6" in line for line in result.details) == leaves


def test_a_name_cannot_pass_for_another_verdict():
    tables = {"rule": [{"name": "a\nproved    b", "require": "steer == right"}]}
    assert "\nproved" not in str(dpic.verify(steering("left"), tables))

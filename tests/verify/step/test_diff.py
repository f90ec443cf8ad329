import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dpic
from dpic.base.signature import Head
from dpic.base.spans import step
from dpic.expressions import arrays
from dpic.expressions.names import Names
from dpic.expressions.parser import Parser
from dpic.policy.bodies import Ensemble
from tests.strategies import policies
from tests.verify.cases import rules, steering, turning, voting
from tests.verify.questions import grid


def altered(policy, rng):
    """A small change, which may or may not change the function."""
    if (policy.guards or policy.clamps) and rng.random() < 0.5:
        return replace(policy, guards=policy.guards[1:], clamps=policy.clamps[1:])
    tree = policy.trees[0]
    chosen, kind = rng.random(tree.n_splits) < 0.3, rng.random() < 0.5
    moved = [step(each, 1, policy.inputs.precision) for each in tree.threshold]
    changes = (
        {"nan_left": tree.nan_left ^ chosen}
        if kind
        else {"threshold": np.where(chosen, moved, tree.threshold)}
    )
    tree, body = replace(tree, **changes), policy.body
    if isinstance(body, Ensemble):
        return replace(
            policy, body=replace(body, members=(replace(body.members[0], tree=tree), *body.members[1:]))
        )
    return replace(policy, body=replace(body, tree=tree))


@given(
    policies(["tree", "heads", "continuous", "ensemble", "ensemble-heads"], linear=False, n_inputs=2),
    st.integers(0, 99),
)
def test_the_verdict_agrees_with_exhaustive_search(first, seed):
    second = altered(first, np.random.default_rng(seed))
    rows, whole = grid([first, second])
    differs = (first.decisions(rows) != second.decisions(rows)).any(axis=1)
    comparison = dpic.diff(first, second)
    assert whole and comparison.verdict == ("different" if differs.any() else "equal")
    for each in comparison.differences:
        assert each.first_action == first.act(each.input) != second.act(each.input) == each.second_action
        if each.where:
            assert differs[arrays.holds(Parser(Names(first.inputs)).condition(each.where), rows)].all()


def test_policies_of_different_shapes_and_kinds_can_be_equal():
    tree = steering(("a <= 0", "left", ("b <= 0", "ahead", "right")))
    turned = steering(("b <= 0", ("a <= 0", "left", "ahead"), ("a <= 0", "left", "right")))
    forest = voting([("a <= 0", [1, 0, 0], [0, 0, 1]), ("b <= 0", [0, 1, 0], [0, 0, 1])])
    assert {dpic.diff(tree, other).verdict for other in (turned, forest)} == {"equal"}
    linear = turning(("a + b <= 0", "2 * c", 1.0))
    assert dpic.diff(linear, dpic.shield(linear, rules("a + b > 0", "torque > 0")).policy).verdict == "equal"
    assert dpic.diff(linear, turning(("a + b <= 0", "2 * c", "0 * c + 1"))).differences[0].second_action == (
        0.25,
    )


def test_actions_are_matched_by_value():
    policy = steering(("a <= 0", "left", "right"))
    mirrored = replace(steering(("a <= 0", "right", "left")), heads=[Head("turn", (1, 0, -1))])
    assert dpic.diff(policy, mirrored).verdict == "equal"
    assert dpic.diff(policy, replace(policy, heads=mirrored.heads)).verdict == "different"


def test_a_float32_policy_rounds_where_a_float64_one_does_not():
    narrow, wide = (steering(("a <= 1", "left", "right"), precision=each) for each in ("float32", "float64"))
    assert 1 < dpic.diff(narrow, wide).differences[0].input[0] <= 1 + 2**-24
    assert (
        dpic.diff(steering(("a <= 1 + 2**-24", "left", "right"), precision="float64"), narrow).verdict
        == "equal"
    )
    narrow, wide = (
        steering(("a + b <= 1", "left", "right"), precision=each) for each in ("float32", "float64")
    )
    assert dpic.diff(narrow, wide).verdict == "unknown"


@pytest.mark.parametrize(("assume", "status"), [([], 1), (["a == a"], 0), (["a > a"], 3)])
def test_the_command_shows_a_difference_at_nan(cli, tmp_path, assume, status):
    steering(("a <= 1", "left", "right")).save(old := tmp_path / "old.pkl")
    steering(("a > 1", "right", "left")).save(new := tmp_path / "new.json")
    outcome = cli("diff", old, new, *(f"--assume={text}" for text in assume))
    assert outcome.status == status
    assert ("isnan(a)" in outcome.out) == (status == 1)
    assert math.isnan(float(cli("diff", old, new, "--json").json["differences"][0]["input"][0]))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (steering("left", "de"), "second policy takes d, e, but the first policy has a, b, c"),
        (turning(0.0), "1 and 0 discrete"),
        (steering("left", "bde"), "takes b, d, e, but the first policy has a, b, c; --input-names"),
    ],
)
def test_policies_that_do_not_fit_are_refused(other, message):
    with pytest.raises(dpic.DpicError, match=message):
        dpic.diff(steering("left"), other)


def test_inputs_are_matched_by_name(cli, tmp_path):
    shape = ("a - 2 * b <= 1", ("b <= 0", "left", "ahead"), "right")
    for names in ("abc", "cba", "ba"):
        steering(shape, names).save(tmp_path / f"{names}.pkl")
    assert cli("diff", tmp_path / "abc.pkl", tmp_path / "cba.pkl").status == 0
    assert cli("diff", tmp_path / "ba.pkl", tmp_path / "abc.pkl").status == 0
    crossed = dpic.load(tmp_path / "abc.pkl", input_names=list("bac"))
    (found,) = dpic.diff(tmp_path / "abc.pkl", crossed, limit=1).differences
    a, b, c = found.input
    assert crossed.act([b, a, c]) == found.second_action != found.first_action


def test_policies_with_different_ranges_are_compared_on_both(tmp_path):
    for name, high, action in (("few", 3, "no"), ("many", 9, "yes")):
        text = f"inputs: gear\nwhole gear: from 0 to {high}\naction: no, yes\nif gear > 8: {action}\nelse: no"
        (tmp_path / f"{name}.txt").write_text(text)
    (difference,) = dpic.diff(tmp_path / "few.txt", tmp_path / "many.txt").differences
    assert list(difference.input) == [9]

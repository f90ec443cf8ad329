"""Verdicts that turn on one float, on NaN, on overflow or on rounding."""

import math
from dataclasses import replace

import numpy as np
import pytest

import dpic
from dpic.base.signature import Head
from dpic.base.spans import step
from dpic.policy.bodies import DiscreteTree, Ensemble, Member
from dpic.policy.tree import Tree
from tests import needs
from tests.verify.cases import judged, steering, turning, voting

pytestmark = pytest.mark.parametrize("engine", ["boxes", "z3"])

FINITE = "all(isfinite(v) for v in x)"


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_a_violation_at_exactly_one_float_is_found(engine, precision):
    policy = steering(("a <= 0.671", "left", "right"), precision=precision)
    edge = float(policy.body.tree.threshold[0])
    assert judged(policy, "a >= 0.671", "steer == right", engine=engine).counterexample.input[0] == edge
    assert judged(policy, "a > 0.671", "steer == right", engine=engine).verdict == "proved"
    # A real number lies between two adjacent floats, but no input does.
    assert (
        judged(policy, f"a < {step(edge, 1, precision)!r}", "steer == left", engine=engine).verdict
        == "proved"
    )


def test_a_violation_only_at_nan_is_found(engine):
    policy = steering(("a <= 1", "ahead", "left"))
    result = judged(policy, "not a > 1", "steer == ahead", engine=engine)
    assert math.isnan(result.counterexample.input[0])
    assert result.counterexample.path == ("isnan(a)",)
    assert judged(policy, "not a > 1", "steer == ahead", "not isnan(a)", engine=engine).verdict == "proved"


def test_a_violation_only_at_infinity_is_found(engine):
    policy = steering(("a > 3.4028235e38", "left", "ahead"))
    assert judged(policy, "True", "steer == ahead", engine=engine).counterexample.input[0] == math.inf
    assert judged(policy, "isfinite(a)", "steer == ahead", engine=engine).verdict == "proved"


def test_a_violation_only_through_a_sums_rounding_is_found(engine):
    policy = steering(("a + b - c <= 0.5", "left", "right"))
    result = judged(policy, "a == c and b == 1", "steer == right", FINITE, engine=engine)
    assert abs(result.counterexample.input[0]) >= 2**53
    assert (
        judged(policy, "a == c and b == 1", "steer == right", "abs(a) < 1e9", engine=engine).verdict
        == "proved"
    )


def test_bounds_do_not_hide_a_sums_rounding(engine):
    policy = steering(("a + b - c <= 0.5", "left", "right"))
    for limit, verdict in (("2**53", "violated"), ("2**40", "proved")):
        bounded = f"all(0 <= v <= {limit} for v in x)"
        assert (
            judged(policy, "a == c and b == 1", "steer == right", bounded, engine=engine).verdict == verdict
        )


def test_a_sum_of_a_least_value_is_nan_only_where_that_value_makes_it_so(engine):
    policy, ends = steering("left"), ("a == -inf", "b == 0", "c == inf")
    assert judged(policy, "max(a, b) + c <= inf", "steer == left", *ends, engine=engine).verdict == "proved"
    assert judged(policy, "min(a, b) + c <= inf", "steer == left", *ends, engine=engine).verdict == "vacuous"
    assert judged(policy, "c - min(a, b) > 0", "steer == left", *ends, engine=engine).verdict == "proved"


def test_infinities_that_cancel_are_nan(engine):
    policy = steering(("a - b <= 0", "left", "right"))
    result = judged(policy, "a <= b", "steer == left", engine=engine)
    assert result.counterexample.input[:2] in [(math.inf, math.inf), (-math.inf, -math.inf)]
    assert judged(policy, "a <= b", "steer == left", FINITE, engine=engine).verdict == "proved"


def test_zero_times_infinity_is_nan(engine):
    policy = steering(("a + 0 * b <= 0", "left", "right"))
    assert math.isinf(
        judged(policy, "a < 0 and b == b", "steer == left", engine=engine).counterexample.input[1]
    )
    assert judged(policy, "a < 0 and isfinite(b)", "steer == left", engine=engine).verdict == "proved"


@pytest.mark.parametrize(("precision", "verdict"), [("float32", "proved"), ("float64", "violated")])
def test_only_doubles_overflow_and_underflow(engine, precision, verdict):
    policy = steering(("2 * a - 2 * b <= 0", "left", "right"), precision=precision)
    assert judged(policy, "a == b", "steer == left", FINITE, engine=engine).verdict == verdict
    policy = steering(("0.25 * a <= 0", "left", "right"), precision=precision)
    assert judged(policy, "a > 0", "steer == right", engine=engine).verdict == verdict


def test_a_rule_that_restates_a_linear_split_is_proved(engine):
    policy = steering(("a + 1.6 * b + 7 * c > 0", "right", "left"))
    assert judged(policy, "a + 1.6 * b + 7 * c > 0", "steer == right", engine=engine).verdict == "proved"
    assert judged(policy, "a + 1.6 * b + 7 * c > 0.1", "steer == right", engine=engine).verdict == "proved"
    when = "min(a, b) >= 0 and c > 0"
    assert judged(policy, when, "steer == right", "not isnan(b)", engine=engine).verdict == "proved"
    assert math.isnan(judged(policy, when, "steer == right", engine=engine).counterexample.input[1])
    assert judged(policy, "a + 1.6 * b + 7 * c >= 0", "steer == right", engine=engine).verdict == "violated"


def test_a_quotient_is_not_a_product_with_the_reciprocal(engine):
    policy = steering(("a <= 29.999998", "ahead", "left"))
    assert judged(policy, "a / 10 <= 3", "steer == ahead", engine=engine).counterexample.input[0] == 30
    assert judged(policy, "a / 10 < 3", "steer == ahead", engine=engine).verdict == "proved"
    both = judged(policy, "a / 10 + b <= 3", "steer == ahead", "0 <= b <= 1", engine=engine)
    assert both.counterexample.input[0] == 30


def test_an_output_is_rounded_to_float32_before_the_rule_sees_it(engine):
    policy = turning("a + 0", precision="float64")
    assert judged(policy, "a <= 0.1", "torque <= 0.1", engine=engine).counterexample.action[0] > 0.1
    assert (
        judged(policy, "a <= 1 + 2**-24", "torque <= 1", engine=engine).verdict == "proved"
    )  # a tie, to even
    assert judged(policy, "a <= 1 + 2**-24 + 2**-52", "torque <= 1", engine=engine).verdict == "violated"
    assert judged(policy, "isnan(a)", "torque == 0.25", engine=engine).verdict == "proved"
    assert judged(policy, "True", "abs(torque) <= 2", engine=engine).verdict == "proved"


def test_a_bound_that_depends_on_an_input_is_decided(engine):
    policy = turning(("b <= 0", 0.0, "0.5 * a"))
    assert judged(policy, "a >= 0", "torque <= a", engine=engine).verdict == "proved"
    assert judged(policy, "a >= 0", "torque <= 0.4 * a", engine=engine).verdict == "violated"


@pytest.mark.parametrize(("precision", "big"), [("float32", 2.0**24), ("float64", 2.0**53)])
def test_an_ensemble_is_summed_in_its_own_order_and_precision(engine, precision, big):
    swallowed = ("a <= 0", [0, 1, 0], [0, 0.5, 0])  # exact sums would always go ahead
    policy = voting([[0, big, 0], swallowed, [0, -big, 0]], precision)
    assert judged(policy, "True", "steer == left", engine=engine).verdict == "proved"
    assert (
        judged(voting([[0, big, 0], [0, -big, 0], swallowed], precision), "True", "steer == ahead").verdict
        == "proved"
    )


def test_the_first_of_tied_scores_wins(engine):
    policy = voting([("a <= 0", [1, 0, 0], [0, 0, 1]), ("b <= 0", [0, 1, 0], [0, 0, 1])])
    assert judged(policy, "b <= 0", "steer != right", engine=engine).verdict == "proved"
    assert judged(policy, "a <= 0", "steer == left", engine=engine).verdict == "proved"
    assert judged(policy, "b <= 0", "steer == ahead", engine=engine).counterexample.action == -1


@pytest.mark.parametrize(("other", "second_choice"), [(1.0, "right"), (2.0**60, "ahead")])
def test_a_second_choice_over_two_heads_turns_on_the_rounded_sum_of_scores(engine, other, second_choice):
    base = voting([("a <= 0", [0, 0, 0], [0, 0, 0])])
    member = Member(base.trees[0], [[3, 1, 2, other, 0], [1, 2, 3, other, 0]])
    body, heads = Ensemble([member], np.zeros(5), np.ones(5)), [*base.heads, Head("gear", (0, 1))]
    keep_off = {"rule": [{"when": "b < 0", "require": "steer != left"}]}
    policy = dpic.shield(replace(base, body=body, heads=heads), keep_off).policy
    assert judged(policy, "a <= 0 and b < 0", f"steer == {second_choice}", engine=engine).verdict == "proved"
    assert judged(policy, "a > 0", "steer == right", engine=engine).verdict == "proved"
    assert judged(policy, "b < 0", "steer == ahead", engine=engine).verdict == "violated"


def test_a_linear_rule_of_an_ensemble_is_decided(engine):
    stairs = [(f"{name} <= {limit}", [0, 0, 0], [0, 0, 1]) for name in "ab" for limit in range(4)]
    policy = voting([[3.5, 0, 0], *stairs])
    assert judged(policy, "a + b > 3 and max(a, b) <= 4", "steer == right", engine=engine).verdict == "proved"
    assert (
        judged(policy, "a + b >= 3 and max(a, b) <= 4", "steer == right", engine=engine).verdict == "violated"
    )


@pytest.mark.parametrize(
    ("when", "assume", "reason"),
    [
        ("a > 1 and a < 1.0000001", [], "never holds"),
        ("a + b > 3", ["0 <= a <= 1", "b < 2"], "never holds"),
        ("steer == right", [], "never holds"),
        ("True", ["a > b", "b > c", "c > a"], "contradict"),
    ],
)
def test_a_rule_that_never_applies_is_vacuous(engine, when, assume, reason):
    result = judged(steering(("a <= 1", "ahead", "left")), when, "steer == left", *assume, engine=engine)
    assert result.verdict == "vacuous"
    assert reason in result.details[0]


def test_no_time_means_unknown_and_never_proved(engine):
    result = judged(steering("left"), "True", "steer == left", timeout=0, engine=engine)
    assert (result.verdict, result.details) == ("unknown", ("the time limit of 0 s ran out",))


def test_a_tree_with_more_paths_than_can_be_listed_is_still_decided(engine):
    depth = 40  # both children of each split are the next split
    onward = [*range(1, depth), ~0]
    tree = Tree(range(depth), np.zeros(depth), np.zeros(depth), onward, [*onward[:-1], ~1], [0.5, 0.5])
    policy = replace(steering("left", map(str, range(depth))), body=DiscreteTree(tree, [[0], [2]]))
    assert judged(policy, "x[39] <= 0", "steer == left", engine=engine).verdict == "proved"


def test_a_deep_chain_needs_no_recursion(engine):
    shape = "right"
    for limit in range(1200, 0, -1):
        shape = (f"a <= {limit}", "ahead" if limit == 1100 else "left", shape)
    assert judged(steering(shape), "True", "steer != ahead", engine=engine).counterexample.input[0] == 1100


def test_a_real_boosted_model_agrees_with_a_search_of_all_its_cells(engine):
    lightgbm, rng = needs.module("lightgbm"), np.random.default_rng(0)
    obs = np.column_stack([rng.normal(size=(2000, 2)), rng.integers(8, size=2000)])
    chosen = (obs[:, 0] + obs[:, 1] * (obs[:, 2] % 3 - 1) + rng.normal(size=2000) / 2).round().clip(-1, 1) + 1
    obs[rng.random(2000) < 0.1, 1] = np.nan
    settings = {"objective": "multiclass", "num_class": 3, "max_bin": 15, "verbose": -1, "num_threads": 1}
    rounds, n_rules = (30, 40) if engine == "boxes" else (1, 3)
    model = lightgbm.train(settings, lightgbm.Dataset(obs, chosen, categorical_feature=[2]), rounds)
    policy = dpic.load(model)
    cuts = [np.unique(np.concatenate([t.threshold[t.term == i] for t in policy.trees])) for i in range(2)]
    cells = np.stack(np.meshgrid([*cuts[0], 9], [*cuts[1], 9, np.nan], range(8)), axis=-1).reshape(-1, 3)
    actions, verdicts = model.predict(cells, raw_score=True).argmax(axis=1), set()
    for _ in range(n_rules):
        first, second, kinds, action = *map(rng.choice, cuts), rng.choice(8, 3).tolist(), rng.integers(3)
        inside = (cells[:, 0] <= first) & ~(cells[:, 1] <= second) & np.isin(cells[:, 2], kinds)
        when = f"x[0] <= {first} and not x[1] <= {second} and x[2] in {kinds}"
        verdicts.add(verdict := judged(policy, when, f"action != {action}", engine=engine).verdict)
        assert verdict == ("violated" if (actions[inside] == action).any() else "proved")
    assert len(verdicts) == 2 or engine == "z3"

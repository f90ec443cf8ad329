"""Nonlinear rules and policies, against what Python computes at every input of a small domain."""

import itertools
import math
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given

import dpic
from dpic.base import floats
from dpic.base.errors import DpicError
from dpic.base.signature import Inputs, Whole
from dpic.base.spans import Span
from dpic.expressions import expression as ex
from dpic.expressions.names import Names
from dpic.expressions.parser import Parser
from dpic.policy.text.reader import read
from dpic_verify.logic import formulas
from dpic_verify.logic.canonical import canonical
from dpic_verify.logic.intervals import bounds_of
from dpic_verify.logic.paving import Paving
from dpic_verify.smt.coarse import Coarse
from dpic_verify.smt.encoder import Encoder
from dpic_verify.smt.floats import Floats
from dpic_verify.smt.reals import Reals
from dpic_verify.smt.z3_solver import solve
from dpic_verify.subject import Clock, Subject, Undecided
from tests.strategies import policies
from tests.verify import physics
from tests.verify.cases import judged, rules, steering, turning, voting
from tests.verify.questions import random_file
from tests.verify.step.test_soundness import check, seeds, share

PARSER = Parser(Names(Inputs(tuple("abc"), "float64")))
SMALL = (Whole(-2, 3), Whole(0, 4, is_category=True), Whole(-1, 1))
SMALL_POINTS = list(itertools.product(*(range(own.low, own.high + 1) for own in SMALL)))
ROAD = "0 <= a <= 40", "0 <= b <= 200"


def ranked(value):
    return value, math.copysign(1, value)


@share(2)
@given(seeds)
def test_bounds_hold_every_value_and_are_the_value_at_a_point(seed):
    rng = np.random.default_rng(seed)
    text = physics.value(rng, 3)
    value, computed = PARSER.value(text), physics.python(text)
    axes = rng.choice(physics.WIDE_EDGES, (3, 3)).tolist()

    def bounds(sets):
        numbers = [sorted((x for x in each if x == x), key=ranked) or [math.inf, -math.inf] for each in sets]
        ends = [
            (own[0], own[-1], any(map(math.isnan, each))) for own, each in zip(numbers, sets, strict=True)
        ]
        with np.errstate(all="ignore"):
            return bounds_of(value, lambda variable: ends[variable.index])

    low, high, nan = bounds(axes)
    for point in itertools.product(*axes):
        exact, own = float(computed(point)), bounds([[x] for x in point])
        assert repr(ex.value_of(canonical(value), point)) == repr(exact)
        if math.isnan(exact):
            assert nan and own[2] and own[0] > own[1]
        else:
            assert ranked(low) <= ranked(exact) <= ranked(high)
            assert ranked(own[0]) == ranked(exact) == ranked(own[1]) and not own[2]


@share(0.2)
@given(seeds)
def test_no_theory_rules_out_a_real_run(seed):
    rng = np.random.default_rng(seed)
    precision = ("float32", "float64")[seed % 2]
    policy, _ = physics.featured_policy(rng, True, precision)
    point = floats.narrowed(rng.choice(physics.WIDE_EDGES, 3), precision).tolist()
    box = {index: Span.of([(x, x)], math.isnan(x)) for index, x in enumerate(point)}
    test = PARSER.condition(physics.condition(rng, 2))
    taken = ex.Compare("==", ex.Action(0), ex.Number(policy.decide(point)[0]))
    goal = ex.AllOf((test if ex.holds(test, point) else ex.Not(test), taken))
    for theory in (Coarse, Reals):
        Encoder(Subject(policy), script := theory(precision, box)).require(goal)
        with suppress(Undecided):
            assert solve(script, Clock(0.3)) is not None
    exact = Floats(precision, {})
    exact.input = lambda index: exact.number(point[index])
    Encoder(Subject(policy), exact).require(ex.Not(goal))
    assert solve(exact, Clock()) is None


@share(0.3)
@given(seeds)
def test_branch_and_bound_never_loses_a_single_input(seed):
    rng, precision = np.random.default_rng(seed), ("float32", "float64")[seed % 2]
    pool = [*physics.WIDE_EDGES, *rng.normal(size=9) * 10.0 ** rng.integers(-40, 40, 9)]
    point = floats.narrowed(rng.choice(pool, 3), precision).tolist()
    tests = []
    for value in map(PARSER.value, ("a", "b", "1 / a", physics.value(rng, 2, "ab"))):
        exact = ex.value_of(value, point)
        atom = ex.IsNan(value) if math.isnan(exact) else ex.Compare("==", value, ex.Number(exact))
        tests.append(formulas.Test(atom))
    paving = Paving(Subject(steering("left", precision=precision)), formulas.every(tests), {}, None)
    found = paving.run(100_000, Clock())
    assert repr(found[0]) == repr(point[0]) and repr(found[1] + 0.0) == repr(point[1] + 0.0)


@pytest.mark.slow
@given(policies(nonlinear=True, n_inputs=3), seeds)
def test_no_engine_proves_what_some_float_breaks(policy, seed):
    tables = random_file(seed, policy, arithmetic=True, entangled=True, n_rules=2)
    verdicts = [check(policy, tables, False, engine=engine, timeout=0.3) for engine in ("boxes", "z3")]
    assert all(one == other or "unknown" in (one, other) for one, other in zip(*verdicts, strict=True))


def domain(rng, seed):
    """Whole inputs, or assumptions that leave a few awkward values; and all the inputs that remain."""
    if seed % 3:
        return "float32", SMALL, [], SMALL_POINTS
    precision = ("float32", "float64")[seed % 2]
    axes = floats.narrowed(rng.choice(physics.WIDE_EDGES, (3, 4)), precision).tolist()
    assume = [
        " or ".join(f"{name} == {x}" if x == x else f"isnan({name})" for x in axis)
        for name, axis in zip("abc", axes, strict=True)
    ]
    axes = [axis + [0.0, -0.0] * (0 in axis) for axis in axes]
    return precision, (), assume, list(itertools.product(*axes))


def acted(policy, point):
    action = policy.act(point)
    return {"torque": np.float64(action[0])} if policy.outputs else {"steer": np.float64(action)}


@pytest.mark.parametrize("is_continuous", [False, True])
@share(0.5)
@given(seeds)
def test_the_verdict_is_that_of_trying_every_input(is_continuous, seed):
    rng = np.random.default_rng(seed)
    precision, whole, assume, points = domain(rng, seed)
    policy, tests = physics.featured_policy(rng, is_continuous, precision, whole)
    parts = [test for test in tests if rng.random() < 0.4] + [physics.condition(rng, 2)] * int(
        rng.integers(2)
    )
    when, require = " and ".join(f"({part})" for part in parts) or "True", physics.demand(rng, is_continuous)
    applies, obeys = physics.python(when), physics.python(require)
    met = [point for point in points if applies(point)]
    is_broken = any(not obeys(point, **acted(policy, point)) for point in met)
    result = judged(policy, when, require, *assume)
    assert result.verdict == ("violated" if is_broken else "proved" if met else "vacuous")
    if is_broken:
        point = result.counterexample.input
        assert repr(point) in {repr(tuple(map(float, each))) for each in met}
        assert not obeys(point, **acted(policy, point))
    if seed % 5 == 0:
        assert judged(policy, when, require, *assume, engine="z3", timeout=0.2).verdict in (
            result.verdict,
            "unknown",
        )


@share(0.5)
@given(seeds)
def test_a_shield_takes_the_nearest_value_that_obeys_or_shows_an_input_with_none(seed):
    rng = np.random.default_rng(seed)
    precision, whole, assume, points = domain(rng, seed)
    policy = replace(physics.featured_policy(rng, True, precision, whole)[0], clamps=())
    when = physics.condition(rng, 1)
    limits = [physics.value(rng, 1) for _ in range(2)]
    forms = ["torque {} {}", "-torque {} {}", "abs(torque) {} {}", "torque - {1} {0} 0", "not torque {} {}"]
    parts = [
        rng.choice(forms[: 3 + 2 * at]).format(rng.choice(["<", "<="]), limit)
        for at, limit in enumerate(limits)
    ]
    require = " and ".join(parts[rng.integers(2) :])
    applies, obeys = physics.python(when), physics.python(require)

    def allowed(point):
        ends = floats.narrowed([physics.python(limit)(point) for limit in limits], "float32")
        ends = np.r_[ends, -ends, -2, 2, policy.act(point)]
        near = np.r_[ends, floats.above(ends, "float32"), floats.below(ends, "float32")]
        return [x for x in near[abs(near) <= 2] if not applies(point) or obeys(point, torque=x)]

    if not all(map(allowed, points)):
        with pytest.raises(DpicError, match=r"no action obeys .* at the input"):
            dpic.shield(policy, rules(when, require, *assume))
        return
    shielding = dpic.shield(policy, rules(when, require, *assume))
    assert shielding.verification.results[0].verdict == ("proved" if any(map(applies, points)) else "vacuous")
    for point in points:
        (own,), (taken,), values = policy.act(point), shielding.policy.act(point), allowed(point)
        assert taken == min(max(own, min(values)), max(values))


@pytest.mark.parametrize("is_continuous", [False, True])
@share(0.12)
@given(seeds)
def test_differences_and_radii_are_those_among_whole_numbers(is_continuous, seed):
    rng = np.random.default_rng(seed)
    first, other = (physics.featured_policy(rng, is_continuous, whole=SMALL)[0] for _ in range(2))
    second = replace(other, body=first.body) if seed % 2 else other
    differing = [point for point in SMALL_POINTS if first.act(point) != second.act(point)]
    comparison = dpic.diff(first, second)
    assert comparison.verdict == ("different" if differing else "equal")
    for each in comparison.differences:
        assert each.input in differing
        assert all(
            point in differing for point in filter(physics.python(each.where or "False"), SMALL_POINTS)
        )
    state = SMALL_POINTS[rng.integers(len(SMALL_POINTS))]
    moves = [np.subtract(point, state) for point in SMALL_POINTS if first.act(point) != first.act(state)]
    (result,) = dpic.robustness(first, state, scale=[1, 0.4, 2]).results
    nearest = min((max(abs(a), (b != 0) / 0.4, abs(c) / 2) for a, b, c in moves), default=math.inf)
    assert (result.radius, result.exact) == (nearest, True)


@pytest.mark.parametrize(
    ("shield", "when", "assume", "verdict"),
    [
        ("a**2 / 12 + 2 > b", "a**2 / 12 + 2 > b", (), "proved"),
        ("a**2 / 12 + 2.5 > b", "b < 2 + a * a / 12", (), "proved"),
        ("a**2 / 10 + 2 > b", "a**2 / 12 + 2 > b", (), "proved"),
        ("a**2 / 12 + 2 > b", "a**2 / 12 + 2.001 > b", ROAD, "violated"),
        ("a**2 / 12 + 2 > b", "a**2 / 12 + 2 >= b", ROAD, "violated"),
        ("a**2 / 12 + 2 > b", "a > sqrt(12 * b)", ROAD, "proved"),
        ("b / a < 3", "b / a < 2", (), "proved"),
        ("b / a < 3", "b < 2 * a", ROAD, "proved"),
        ("b < 3 * a", "a > 0 and b / a < 2", ROAD, "proved"),
        ("b < 3 * a", "b / a < 2", ROAD, "violated"),
        ("b / (a - c) < 3", "a > c and (b + 1) / (a - c) < 3", (*ROAD, "0 <= c <= 40"), "proved"),
        ("b < 3 * (a - c)", "(b / (a - c) if a > c else inf) < 2", (), "proved"),
        ("b < (a**2 - c**2) / 12 + 1.5 * a", "b < (a**2 - c**2) / 12 + 1.2 * a", ROAD, "proved"),
        ("a * b > 5", "a > 2 and b > 3", (), "proved"),
        ("sqrt(a**2 + b**2) < 5", "a**2 + b**2 < 24", (), "proved"),
        ("sqrt(a**2 + b**2) < 5", "a**2 + b**2 < 0", (), "vacuous"),
    ],
)
def test_a_shield_settles_the_rules_near_its_own(shield, when, assume, verdict):
    policy = dpic.shield(steering(("c <= 1", "ahead", "right")), rules(shield, "steer == left")).policy
    assert judged(policy, when, "steer == left", *assume).verdict == verdict


def test_a_rule_that_repeats_a_split_needs_no_search_whether_or_not_it_names_the_feature(monkeypatch):
    policy = steering(("1 * (b / a) <= 2", "left", ("c <= 1", "ahead", "right")))
    tree = replace(policy.body.tree, sums=(ex.Sum((1,), (ex.Feature("ttc", PARSER.value("b / a")),)),))
    policy = replace(policy, body=replace(policy.body, tree=tree))
    assert "where   ttc = " in "\n".join(judged(policy, "b < 1", "steer == left").details)
    monkeypatch.setattr("dpic_verify.step.solver.Solver._find_curved", None)
    for when in ("ttc <= 2", "ttc < 1.5", "2 > b / a"):
        assert judged(policy, when, "steer == left").verdict == "proved"


def test_a_counterexample_shows_the_sign_of_zero_and_what_is_defined():
    tables = rules("ttc < 2", "steer == left", "0 <= a <= 1", "5 <= b <= 9") | {"define": {"ttc": "b / a"}}
    (result,) = dpic.verify(steering("ahead"), tables).results
    assert result.details[0].startswith("input   a = -0, b = ")
    assert result.details[1] == "where   ttc = -inf"


def test_a_proof_warns_where_a_quotient_with_no_value_switches_the_rule_off():
    (warning,) = judged(steering("left"), "b / a < 2", "steer == left", *ROAD).details
    assert warning == "`when` is off where b / a is NaN, as at a = 0, b = 0, c = 0"
    assert not judged(steering("left"), "a > 0 and b / a < 2", "steer == left", *ROAD).details


@pytest.mark.parametrize("zeros", [(0.0, -0.0), (-0.0, 0.0)])
def test_leaves_that_differ_only_in_the_sign_of_zero_are_told_apart(zeros):
    assert judged(turning(("a <= 0", *zeros)), "True", "1 / torque > 0").verdict == "violated"


LIMIT = "(b - 5) / 100 - a**2 / 1200"


@pytest.mark.parametrize(
    "require", [f"torque <= {LIMIT}", f"{LIMIT} > torque", f"-1.9 - c / 99 <= torque < {LIMIT}"]
)
def test_a_computed_limit_is_proved_with_no_look_at_a_leaf(require, monkeypatch):
    monkeypatch.setattr("dpic_verify.step.outputs.OutputChoices.at_leaf", None)
    assume = (*ROAD, "0 <= c <= 1")
    shielding = dpic.shield(turning(("c <= 0.5", "a - b", 2.0)), rules("True", require, *assume))
    assert shielding.verification.passed
    assert judged(shielding.policy, "True", f"torque <= {LIMIT} + 0.001", *assume).verdict == "proved"


def test_a_limit_that_cannot_be_met_is_refused_and_its_rule_is_not_proved():
    policy, require = turning(2.0), f"torque <= {LIMIT}"
    with pytest.raises(DpicError, match=r"where it needs torque <= -[2-9].* a float32 from -2 to 2"):
        dpic.shield(policy, rules("True", require, "0 <= a <= 60", "0 <= b <= 200"))
    with pytest.raises(DpicError, match="no action obeys"):
        dpic.shield(policy, rules("True", "a / 3 <= torque <= a / 3", "0 <= a <= 1"))
    shielded = dpic.shield(policy, rules("True", require, *ROAD)).policy
    assert judged(shielded, "True", require).verdict == "violated"
    assert judged(shielded, "True", f"torque <= {LIMIT} - 1e-9", *ROAD).verdict == "violated"


@pytest.mark.parametrize("engine", ["boxes", "z3"])
@pytest.mark.parametrize("is_ensemble", [False, True])
def test_what_lies_between_whole_numbers_is_no_counterexample(engine, is_ensemble, tmp_path):
    shape = ("a <= 7.125", [0, 1, 0], ("a <= 7.5", [1, 0, 0], ("a <= 9", [0, 1, 0], [0, 0, 1])))
    policy = (
        voting([shape])
        if is_ensemble
        else steering(("a <= 7.125", "ahead", ("a <= 7.5", "left", ("a <= 9", "ahead", "right"))))
    )
    assert judged(policy, "True", "steer != left", engine=engine).verdict == "violated"
    policy = replace(policy, inputs=Inputs(tuple("abc"), whole=(Whole(0, 15), None, None)))
    options = {"engine": engine, "data": np.float32([[7.25, 0, 0]]), "emit_smt": tmp_path / "proof.smt2"}
    result = judged(policy, "a < 100", "steer != left", **options)
    assert (result.verdict, result.details[0], result.dead_sensors) == (
        "proved",
        "for whole numbers only: a from 0 to 15",
        (),
    )
    assert result.details[-1].startswith("that leaves out 1 whose values")
    assert "(set-logic QF_LIRA)" in (tmp_path / "proof.smt2").read_text()
    assert judged(policy, "a < 10.5", "steer != right", engine=engine).counterexample.input[0] == 10
    assert judged(policy, "2 * a + b == 3 and b == 0", "steer == left", engine=engine).verdict == "vacuous"
    assert dpic.robustness(policy, [7, 0, 0]).results[0].nearest_input == (10, 0, 0)
    with pytest.raises(DpicError, match="needs whole numbers: a from 0 to 15"):
        dpic.robustness(policy, [7.25, 0, 0])


def test_a_counterexample_tells_a_definition_from_a_feature_of_its_name():
    policy = read("inputs: a, b\naction: no, yes\nfeature c: a / b\nif c < 2: yes\nelse: no", "text")
    file = rules("c < 2", "action == yes", "a == 4 and b == 2") | {"define": {"c": "a / b / 2"}}
    assert "where   the rules' c = 1, c = 2" in dpic.verify(policy, file).results[0].details


def test_a_dead_end_at_minus_zero_names_its_rule_once_and_has_a_remedy():
    with pytest.raises(DpicError, match=r"obeys '[^']*' at the input a = -0.*divide by `abs"):
        dpic.shield(turning(2.0), rules("True", "abs(torque) <= 50 / a", *ROAD))
    assert dpic.shield(turning(2.0), rules("True", "abs(torque) <= 50 / abs(a)", *ROAD)).verification.passed

"""Features, sets and computed limits, in every target."""

import itertools
import math
import re
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import dpic
from dpic.base import floats
from dpic.base.signature import Inputs, Output
from dpic.expressions import expression as ex
from dpic.policy.bodies import ContinuousTree
from dpic.policy.policy import Policy
from dpic.policy.shield import Clamp, Limit
from dpic.policy.text.reader import read
from dpic.policy.tree import Tree
from dpic_codegen.check import probes
from tests import needs
from tests.codegen.running import STRICT, TARGETS, assert_agree, disagreements, job
from tests.strategies import KINDS, random_policy

every_target = pytest.mark.parametrize("target", TARGETS)

A, B = ex.Input(0), ex.Input(1)
STUMP = Tree([], [], [], [], [], [1.0])
EXTREMES = [0.0, -0.0, 1.0, -1.0, 3.0, 1e300, -1e300, 1e-300, 5e-324, math.inf, -math.inf, math.nan]


@pytest.fixture(autouse=True)
def strict_c(monkeypatch):
    monkeypatch.setenv("CC", "cc")
    monkeypatch.setenv("CFLAGS", f"-std=c99 -O1 {STRICT}")


def on_rows(policy, target, rows, answers, number=0):
    """A job whose right answers come from elsewhere than dpic."""
    given = probes.Probes(len(policy.inputs), *probes._changes(rows), np.array(answers, dtype=float), 1)
    return replace(job(policy, target, number, n_random=2), probes=given)


def giving(*values, precision="float64"):
    """A policy on two inputs with an output for each value, which is 7 where the value is NaN."""
    body = ContinuousTree(STUMP, [[7] * len(values)], [[ex.Sum((1,), (value,)) for value in values]])
    outputs = [Output(f"y{k}") for k in range(len(values))]
    return Policy(inputs=Inputs(("a", "b"), precision), outputs=outputs, body=body)


@cache
def drawn():
    choices = itertools.product(KINDS, floats.PRECISIONS)
    return [
        random_policy(seed, kind, n_splits=4, precision=precision, shielded=True, nonlinear=True)
        for seed, (kind, precision) in enumerate(choices)
    ]


@every_target
def test_drawn_policies_agree(target):
    assert_agree(target, drawn(), ("readable", "size"))


@cache
def ieee_cases(precision):
    """Policies whose outputs show each special result and the sign of each zero, and NumPy's answers."""
    rows = floats.narrowed(list(itertools.product(EXTREMES, repeat=2)), precision).astype(np.float64)
    a, b = rows.T
    with np.errstate(all="ignore"):
        cases = {
            ex.Ratio(A, B): a / b,
            ex.Product(A, B): a * b,
            ex.Power(A, 3): a * a * a,
            ex.Sqrt(A): np.sqrt(a),
            ex.Abs(A): np.abs(a),
            ex.Sum((1, 1), (A, ex.Number(-0.0))): a - 0.0,
            ex.Sum((1, 1), (A, ex.Number(0.0))): a + 0.0,
            ex.Sum((-0.0,), (A,)): -0.0 * a,
            ex.Max((ex.Number(-0.0), B)): np.where(b > 0, b, -0.0),
        }
        cases |= {ex.Ratio(ex.Number(1), value): 1 / result for value, result in cases.items()}
    results = np.column_stack(list(cases.values())).clip(-floats.FLOAT32_MAX, floats.FLOAT32_MAX)
    return giving(*cases, precision=precision), rows, np.where(np.isnan(results), 7, results).astype("f4")


@cache
def root_case():
    """The output is 0 only if the root of `a` is `b` to the last bit."""
    rng = np.random.default_rng(0)
    squares = [rng.integers(1, 0x7FF << 52, 3000).view("f8"), rng.integers(1, 1 << 52, 200).view("f8")]
    whole = np.arange(1.0, 200) ** 2
    a = np.concatenate([*squares, whole, np.nextafter(whole, 0), np.nextafter(whole, np.inf)])
    policy = giving(ex.Conditional(ex.Compare("==", ex.Sqrt(A), B), ex.Number(0), ex.Number(1)))
    return policy, np.column_stack([a, np.sqrt(a)]), np.zeros((len(a), 1))


@cache
def limit_case():
    """Outputs that want all they can get, under limits on and between float32 values."""
    exact = floats.narrowed([0, 1, 2, 0.5, 0.1, 1e-45, 1e-38, 2.0**-126, 1.9999999, 3e30], "float32")
    near = [floats.above(exact, "float64"), floats.below(exact, "float64"), [0.1, 1e-60]]
    a = np.concatenate([exact, *near])
    a = np.concatenate([a, -a])
    body = ContinuousTree(STUMP, [[2.0**110, 2.0**110, -(2.0**110), -(2.0**110)]])
    ends = [{end: Limit(A, strict)} for end in ("high", "low") for strict in (False, True)]
    clamps = [Clamp("limit", ex.TRUE, k, **end) for k, end in enumerate(ends)]
    policy = replace(giving(A, A, A, A), body=body, clamps=clamps)
    under, over = np.nextafter(a, -np.inf), np.nextafter(a, np.inf)
    answers = [*floats.floor_to([a, under], "float32"), *floats.ceil_to([a, over], "float32")]
    return policy, np.column_stack([a, a]), np.column_stack(answers)


def all_cases():
    return [*map(ieee_cases, floats.PRECISIONS), root_case(), limit_case()]


def test_the_evaluators_follow_ieee_and_round_limits_to_the_safe_side():
    for policy, rows, answers in all_cases():
        assert (policy.predict(rows) == answers).all()
        assert [policy.act(row) for row in rows[:200]] == list(map(tuple, answers[:200].tolist()))


@every_target
def test_each_target_follows_ieee_and_rounds_limits_to_the_safe_side(target):
    jobs = [on_rows(policy, target, *case, k) for k, (policy, *case) in enumerate(all_cases())]
    assert disagreements(target, jobs) == []


@pytest.mark.parametrize("flags", ["-O2 -U__SSE2__", "-O3 -march=native -ffp-contract=fast"])
@pytest.mark.parametrize("compiler", ["gcc -std=c99", "clang++ -x c++"])
def test_c_needs_no_libm_and_fuses_nothing(compiler, flags, monkeypatch):
    needs.program(compiler.split()[0])
    monkeypatch.setenv("CC", compiler)
    monkeypatch.setenv("CFLAGS", f"{flags} {STRICT}")
    a, b = np.random.default_rng(0).normal(size=(2, 200))
    # A fused product would leave its rounding error.
    errors = [ex.Sum((1, -1), (value, B)) for value in (ex.Product(A, A), ex.Power(A, 2))]
    unfused = giving(*errors), np.column_stack([a, a * a]), np.zeros((len(b), 2))
    jobs = [on_rows(policy, "c", *case, k) for k, (policy, *case) in enumerate([*all_cases(), unfused])]
    assert disagreements("c", jobs) == []


def staircase(steps):
    """A shield whose feature is a tree: it brakes where the gap is under a step function of the speed."""

    def lines(low, high, margin):
        if high - low == 1:
            return [f"{margin}return 1 if gap < {low * low / 12 + 2} else 0"]
        middle, inner = (low + high) // 2, margin + "  "
        test = f"{margin}if speed <= {middle}:"
        return [test, *lines(low, middle, inner), f"{margin}else:", *lines(middle, high, inner)]

    rule = ["go", "rule stop:", "when near > 0.5", "forbid go"]
    return read(
        "\n".join(["inputs: gap, speed", "action: go, brake", "feature near:", *lines(0, steps, " "), *rule]),
        "",
    )


@every_target
def test_a_feature_that_is_a_tree_agrees_as_branches_and_as_tables(target):
    large_set = f"inputs: cell\naction: a, b\nif cell in {tuple(range(0, 500, 3))}: a\nelse: b"
    assert_agree(target, [staircase(20), read(large_set, "")], ("speed", "size"))


SECTORS = """
inputs: speed, radar[0..39]
action: left, ahead, right
feature front: min(radar[16:24])
feature side: max(radar[0:16])
if front < 0: left
elif front > 0.1: ahead
elif speed <= 2 and side <= 0.7: right
else: left
"""


@every_target
def test_ranges_of_an_array_agree_and_need_no_doubles(target):
    policies = [read(precision + SECTORS, "") for precision in ("", "precision: float64")]
    assert_agree(target, policies, ("speed", "size"), n_random=400)
    assert all("double" not in dpic.compile(policies[0], "c", optimize=goal) for goal in ("speed", "size"))


def test_luajit_follows_ieee(monkeypatch):
    monkeypatch.setenv("LUA", needs.program("luajit"))
    jobs = [on_rows(policy, "lua", *case, k) for k, (policy, *case) in enumerate(all_cases())]
    assert disagreements("lua", jobs) == []


def test_the_probes_catch_a_change_to_any_number_of_a_feature_a_set_or_a_limit():
    limited = """inputs: gap, speed, cell\noutput throttle: from -3 to 2\nfeature stop: speed**2 / 120
if cell in (1, 4, 9, 16, 25, 36): 2\nelse: 1.5
rule a:\nwhen gap < 90\nkeep throttle at most (gap - 5) / 10 - stop"""
    jobs = []
    for policy in (staircase(6), read(limited, "")):
        own = job(policy, "python", n_random=1000)
        code = own.code.decode()
        for found in re.finditer(r"^(?:[^#\n]*[ (\-])?(\d+\.\d+)\b", code, re.MULTILINE):
            if 2.5 < float(found[1]) < 1000 and float(found[1]) != 3:
                edited = f"{code[: found.start(1)]}{float(found[1]) + 1}{code[found.end(1) :]}"
                jobs.append(
                    replace(own, code=edited.encode(), options=replace(own.options, name=f"p{len(jobs)}"))
                )
    assert len(disagreements("python", jobs)) == len(jobs) > 8


def test_generated_code_names_its_features():
    policy = read(
        "inputs: gap, closing\naction: go, brake\nfeature ttc: gap / closing\nif ttc < 2: brake\nelse: go", ""
    )
    code = dpic.compile(policy, "c")
    assert "// ttc = gap / closing\nstatic double policy_feature_ttc(" in code
    assert "// ttc < 2\n" in code

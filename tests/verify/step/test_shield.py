import ctypes
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dpic
from dpic.base.signature import Head, Inputs
from dpic.base.spans import step
from dpic.expressions import arrays
from dpic.expressions import expression as ex
from dpic.policy.bodies import DiscreteTree
from dpic.policy.policy import Policy
from dpic.policy.shield import Guard
from dpic.spec.rules import bind, read_rules
from tests import needs
from tests.strategies import KINDS, policies, random_policy, random_tree
from tests.verify.cases import judged, rules, steering, turning
from tests.verify.questions import random_file, survey

NEAR = rules("a < 2", "steer >= 0")


def shielded(policy, tables):
    return dpic.shield(policy, tables).policy


def masked(policy):
    """Input i is action i's mask."""
    masks = [Guard("mask", ex.Compare("<", ex.Input(i), ex.Number(0.5)), (i,)) for i in range(3)]
    return replace(policy, guards=masks)


@given(policies(linear=False), st.integers(0, 2**32))
def test_a_shield_obeys_the_rules_and_changes_nothing_where_they_held(policy, seed):
    tables = random_file(seed, policy, n_rules=2)
    rows, whole, _, broken = survey(policy, tables)
    bound = bind(read_rules(tables), policy)
    assumed, was_broken = arrays.holds(bound.assume, rows), np.any(broken, axis=0)
    try:
        result = dpic.shield(policy, tables)
    except dpic.DpicError as error:
        assert "no action obeys" in str(error) or policy.outputs
        if whole and policy.heads and not policy.guards:
            each = (np.tile(action, (len(rows), 1)) for action in policy.joint_actions)
            violation = ex.AnyOf(tuple(rule.violation for rule in bound.rules))
            assert (
                assumed & np.all([arrays.holds(violation, rows, action) for action in each], axis=0)
            ).any()
        return
    after = result.policy.decisions(rows)
    assert not any((assumed & arrays.holds(rule.violation, rows, after)).any() for rule in bound.rules)
    assert (after == policy.decisions(rows))[assumed & ~was_broken].all()
    assert {each.verdict for each in result.verification.results} <= {"proved", "vacuous"}
    assert shielded(result.policy, tables) == result.policy


def test_the_cheapest_allowed_action_is_taken():
    policy = shielded(steering(("b <= 0", [0, 5, 1], [0, 1, 5])), NEAR)
    assert [policy.act(obs) for obs in ([1, -1, 0], [1, 1, 0], [2, 1, 0])] == [1, 0, -1]


def test_a_continuous_action_moves_to_the_nearest_allowed_float():
    policy = shielded(turning("b + 0"), rules("a < 2", "-0.1 <= torque < 0.5"))
    assert policy.act([0, 1, 0]) == (step(0.5, -1, "float32"),)
    assert policy.act([0, -1, 0]) == (step(float(np.float32(-0.1)), 1, "float32"),)
    assert (policy.act([0, 0.25, 0]), policy.act([2, 1, 0])) == ((0.25,), (1,))
    assert shielded(turning("b + 0"), rules("True", "abs(2 * torque - 1) <= 1")).act([0, -1, 0])[
        0
    ] == pytest.approx(0)


@pytest.mark.parametrize(
    ("require", "message"),
    [("abs(torque - a) <= 1", "alone on its side"), ("abs(torque) >= 1", "leaves it 2")],
)
def test_a_bound_that_a_shield_cannot_hold_is_refused_by_name(require, message):
    with pytest.raises(dpic.DpicError, match=f"rule 'rule 1': .*{message}"):
        shielded(turning(0.0), rules("True", require))


@pytest.mark.parametrize(("policy", "action"), [(steering("left"), "steer"), (turning(0.0), "torque")])
def test_rules_that_leave_no_action_are_refused_with_the_input(policy, action):
    both = [{"when": "a >= 2", "require": f"{action} > 0"}, {"when": "b <= -3", "require": f"{action} < 0"}]
    with pytest.raises(dpic.DpicError, match="no action obeys 'rule 1', 'rule 2' at the input a = 2, b = -3"):
        shielded(policy, {"rule": both})
    assert dpic.shield(policy, {"assume": "a + b > 9 and a < 5 or a < 0", "rule": both}).verification


def test_what_a_mask_already_enforces_is_proved_where_some_action_is_open():
    policy = masked(steering("left"))
    assert judged(policy, "a == 0", "steer != left", "b == 1 or c == 1").verdict == "proved"
    assert judged(policy, "a == 0", "steer != left").counterexample.input == (0, 0, 0)


def test_a_second_shield_does_not_lift_the_first_outside_its_assumptions():
    policy = shielded(masked(steering("left")), rules("True", "steer != right", "b == 1"))
    assert policy.act([0, 0, 1]) == 1  # with nothing allowed, it would fall back on the masked "left"


def faults(guard):
    near = ex.Compare("<", ex.Input(0), ex.Number(step(2.0, -1, "float32")))
    yield [replace(guard, when=near)]
    yield [replace(guard, when=ex.Compare("<", ex.Input(1), ex.Number(2)))]
    yield [replace(guard, forbids=(1,))]
    yield [replace(guard, when=ex.AllOf((guard.when, ex.Not(ex.IsNan(ex.Input(2))))))]
    yield [guard, Guard("all the rest", ex.Compare("==", ex.Input(1), ex.Number(7)), (1, 2))]


@pytest.mark.parametrize("engine", ["boxes", "z3"])
def test_planted_faults_in_a_shield_are_caught(engine):
    good = shielded(steering(("b <= 0", "right", "left")), NEAR)
    assert dpic.verify(good, NEAR, engine=engine)
    for guards in faults(good.guards[0]):
        assert dpic.verify(replace(good, guards=guards), NEAR, engine=engine).status == 1

    limit = rules("a < 2", "torque <= 0.1")
    good = shielded(turning("b + 0"), limit)
    (clamp,) = good.clamps
    assert dpic.verify(good, limit, engine=engine)
    for clamps in ([replace(clamp, high=np.float32(0.1))], [clamp, replace(clamp, low=1, high=2)]):
        assert dpic.verify(replace(good, clamps=clamps), limit, engine=engine).status == 1


def test_a_driver_with_121_actions_is_shielded_and_proved_without_z3(monkeypatch):
    monkeypatch.setattr("dpic_verify.smt.search.search", None)
    rng, inputs = np.random.default_rng(0), Inputs.numbered(200)
    tree, heads = random_tree(rng, inputs, 255), [Head(name, range(-5, 6)) for name in ("steer", "throttle")]
    cost = rng.random((tree.n_leaves, 22))
    policy = Policy(
        inputs=inputs, heads=heads, body=DiscreteTree(tree, cost.reshape(-1, 2, 11).argmin(2), cost)
    )
    each = {
        "for": "i in range(64)",
        "when": "not x[i] >= 2",
        "require": "steer != i % 10 - 4 and throttle < i % 5",
    }
    assert dpic.verify(policy, {"rule": [each]}).status == 1
    result = dpic.shield(policy, {"rule": [each]})
    assert result.verification
    assert dpic.verify(result.policy, {"rule": [each | {"when": "x[i] < 1 and x[i + 1] > 0"}]})


def test_verdicts_hold_of_the_compiled_c(tmp_path):
    questions = []
    for seed in range(24):
        policy = random_policy(seed, KINDS[seed % 3], linear=seed % 2, shielded=seed % 5 < 2)
        tables = random_file(seed, policy, arithmetic=seed % 4 == 1)
        (tmp_path / f"p{seed}.c").write_text(dpic.compile(policy, "c", name=f"p{seed}"))
        questions.append((policy, tables, dpic.verify(policy, tables, timeout=0.5).results))
    command = [needs.program("gcc"), "-O2", "-shared", "-fPIC", "-o", "all.so", *tmp_path.glob("*.c")]
    subprocess.run(command, cwd=tmp_path, check=True)
    library, seen = ctypes.CDLL(str(tmp_path / "all.so")), set()

    def breaks(seed, policy, bound, rule, rows):
        out = np.zeros((len(rows), len(policy.action_names)), np.float32 if policy.outputs else np.int32)
        for row, action in zip(rows, out, strict=True):
            value = library[f"p{seed}_act"](*(ctypes.c_void_p(array.ctypes.data) for array in (row, action)))
            if len(policy.heads) == 1:
                action[0] = value
        for column, head in enumerate(policy.heads):
            if head.is_integer:
                out[:, column] = [head.values.index(value) for value in out[:, column]]
        return arrays.holds(ex.AllOf((bound.assume, rule.violation)), rows, out)

    for seed, (policy, tables, results) in enumerate(questions):
        bound, (rows, _, applies, _) = bind(read_rules(tables), policy), survey(policy, tables)
        for rule, result, where in zip(bound.rules, results, applies, strict=True):
            seen.add(result.verdict)
            if result.counterexample:
                assert breaks(seed, policy, bound, rule, np.float32([result.counterexample.input])).all()
            elif result.verdict == "proved":
                sample = np.random.default_rng(0).permutation(rows[where])[:500]
                assert not breaks(seed, policy, bound, rule, sample).any()
    assert seen >= {"proved", "violated"}


ROOM = """
assume = ["-50 <= temperature <= 50"]
[[rule]]
when = "temperature > {limit}"
require = "action == off"
[system]
start.temperature = [18, 22]
step.temperature = "temperature + (0.6 if action == on else 0) - 0.02 * (temperature - 5)"
[[claim]]
name = "stays comfortable"
always = "18 <= temperature <= 22"
within = 50
"""


@pytest.mark.parametrize(("limit", "verdict", "status"), [(21, "proved", 0), (10, "violated", 1)])
def test_a_shield_that_breaks_its_files_claim_is_no_success(cli, tmp_path, limit, verdict, status):
    (tmp_path / "heat.txt").write_text(
        "inputs: temperature\naction: off, on\nif temperature <= 20: on\nelse: off"
    )
    (tmp_path / "room.toml").write_text(ROOM.format(limit=limit))
    outcome = cli(
        "shield", tmp_path / "heat.txt", tmp_path / "room.toml", "-o", tmp_path / "safe.pkl", "--json"
    )
    rule, claim = outcome.json["verification"]["results"]
    assert (rule["verdict"], claim["verdict"], outcome.status) == ("proved", verdict, status)
    assert (rule["assume"], claim["assume"]) == (["-50 <= temperature <= 50"], [])

from dataclasses import replace

import pytest

from dpic.base.errors import DpicError
from dpic.base.signature import Head, Output
from dpic.policy.bodies import ContinuousTree
from dpic.spec.claims import read_claims
from dpic.spec.rules import read_rules
from dpic.tape.interpreter import evaluate
from dpic_verify.closed_loop.loops import NEXT
from tests.verify.closed_loop.test_models import SWING
from tests.verify.closed_loop.worlds import WITH_THE_VELOCITY, claims_of, line, loop_of, switch

PAIR = {"start": {"a": 0, "b": 0}, "step": {"a": "b", "b": "a"}}
WIND = {"disturbance": {"wind": [0, 1]}}


@pytest.mark.parametrize(
    ("system", "message"),
    [
        ({}, "name a 'model', or give the state variables"),
        ({"model": "MountainCar-v1"}, "did you mean 'MountainCar-v0'"),
        ({"model": "missing.toml"}, "cannot read missing.toml"),
        ({"model": 3}, "'model' must be a name"),
        (
            {"model": "MountainCar-v0"},
            "the policy takes x.0., but the system has position, velocity",
        ),
        (line("s", noize={}), "did you mean 'noise'"),
        (line("s", define=3), r"written \[system.define\]"),
        ({"start": {"s": 0}}, "step.s: this equation is missing"),
        (line("s") | {"step": {"s": "s", "z": "1"}}, "step: there is no key 'z'"),
        (line("s + wnd", **WIND), "step.s: at 'wnd'.*did you mean 'wind'"),
        (line("s > 1"), "a number is needed here"),
        (line(["s"]), "must be a number, or an expression in quotes"),
        (line("s ^ 2"), "write a power with"),
        (line("s ** 0.5"), "an exponent must be a constant whole number"),
        (line("__import__('os')"), "there is no function '__import__'"),
        (line("s", (0, "inf")), "start.s: a range's ends must be constants"),
        (line("s", (0, float("nan"))), "start.s: "),
        (line("s", (0, "s")), "start.s: a range's ends must be constants"),
        (line("s", (0, 1, 2)), r"written \[low, high\]"),
        (line("s", disturbance={"wind": [1, 0]}), "disturbance.wind: the range is empty"),
        (line("s", noise={"s": 0.1}), r"noise.s: .*written \[low, high\]"),
        (line("s", noise={"z": [0, 1]}), "noise.z: the policy does not take this observation"),
        (line("s", define={"p": "q", "q": "p + 1"}), "is defined through itself"),
        (line("s", define={"s": 1}), r"'s' is already a name of \[system.start\]"),
        (line("s", define={"action": 1}), "'action' is already a name of the policy"),
        (line("s", define={"two words": 1}), "cannot be a name"),
        (line("s", define={"u": "2 * action"}, observe={"s": "u"}), "an observation cannot read the action"),
        (line("s", ends="s > wind", **WIND), "ends: this may read only the state, not a disturbance"),
        (line("s", actions=[0, 2]), r"one of the actions \[0, 2\], but the policy has 1"),
        ({"start": {f"s{n}": 0 for n in range(65)}}, "may have 64 state variables"),
        (line("sum(s * i * j for i in range(200) for j in range(150))"), "parts"),
    ],
)
def test_a_mistake_in_a_system_is_named(system, message):
    with pytest.raises(DpicError, match=message):
        claims_of(switch(), system, always="True")


@pytest.mark.parametrize(
    ("claim", "message"),
    [
        ({}, "either 'always' or 'eventually'"),
        ({"always": "True", "eventually": "True", "within": 1}, "either 'always' or 'eventually'"),
        ({"eventually": "s > 0"}, "needs 'within'"),
        ({"always": "s > 0", "withn": 3}, "did you mean 'within'"),
        *(
            ({"always": "s > 0", "within": steps}, "whole number of steps")
            for steps in (-1, 1.5, "9", True, 10**9)
        ),
        ({"always": "s"}, "a condition is needed"),
        ({"always": "action == 0"}, "only the state, not the action"),
        ({"always": "True", "name": 3}, "'name' must be text"),
    ],
)
def test_a_mistake_in_a_claim_is_named(claim, message):
    with pytest.raises(DpicError, match=message):
        claims_of(switch(), line("s"), **claim)


def test_claims_need_a_system_and_names_of_their_own():
    with pytest.raises(DpicError, match=r"needs a \[system\]"):
        read_claims(read_rules({"claim": [{"always": "True"}]}), switch())
    with pytest.raises(DpicError, match="two claims have this name"):
        read_claims(
            read_rules({"system": line("s"), "claim": [{"name": "a", "always": "True"}] * 2}), switch()
        )


def test_a_constant_cannot_silently_fail_to_change_a_model():
    rules = {"constants": {"force": 1}, "system": {"model": "MountainCar"}, "claim": [{"always": "True"}]}
    with pytest.raises(DpicError, match=r"'force' is already a name of \[constants\]"):
        read_claims(read_rules(rules), WITH_THE_VELOCITY)


@pytest.mark.parametrize("policy", [switch(4, values=(0, 1, 2)), switch(4, values=("left", "right")), SWING])
def test_a_model_refuses_a_policy_with_other_actions(policy):
    with pytest.raises(DpicError, match=r"takes one of the actions \[0, 1\]"):
        claims_of(policy, "CartPole-v1", always="True")


@pytest.mark.parametrize(
    ("names", "seen"),
    [("ab", [1, 2]), ("ba", [2, 1]), ("BA", [2, 1]), ("b", [2]), (("x[0]", "x[1]"), [1, 2])],
)
def test_inputs_are_matched_by_name_or_by_position_if_they_have_no_names(names, seen):
    assert (
        evaluate(loop_of(switch(names=tuple(names)), PAIR, always="True").view, [[1, 2]])[0, :-1].tolist()
        == seen
    )


@pytest.mark.parametrize("names", ["bq", "pq", "aq"])
def test_other_names_are_never_paired_by_position(names):
    with pytest.raises(DpicError, match=f"takes {', '.join(names)}, but the system has a, b; observe.NAME"):
        claims_of(switch(names=tuple(names)), PAIR, always="True")


def test_a_policy_learnt_on_a_model_under_other_names_is_paired_as_it_was_learnt():
    renamed = switch(names=("p", "v"), values=(0, 1, 2))
    learnt = replace(renamed, provenance={"environment": "MountainCar-v0"})
    view = loop_of(learnt, "MountainCar", always="True").view
    assert evaluate(view, [[0.25, 0.5]])[0, :2].tolist() == [0.25, 0.5]
    swapped = {"model": "MountainCar", "observe": {"a": "velocity", "b": "position"}}
    for policy, system in ((renamed, "MountainCar"), (learnt, swapped)):
        with pytest.raises(DpicError, match="the policy takes p, v"):
            claims_of(policy, system, always="True")


OBSERVED = {name: name for name in ("position", "velocity", "angle", "angular_velocity")}


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"define": {"masspole": 5}}, "define.masspole: nothing reads this; did you mean 'pole_mass'"),
        ({"define": {"length": 2}}, "did you mean 'half_length'"),
        ({"define": {"tau": 0.2}}, "did you mean 'dt'"),
        ({"define": {"force_mag": 1}}, "did you mean 'force_magnitude'"),
        ({"define": {"gravty": 1}}, "did you mean 'gravity'"),
        ({"define": {"friction": 1, "drag": "2 * friction"}}, "define.friction: nothing reads this"),
        ({"define": {"angle_limit": 1}, "fails": False}, "define.angle_limit: nothing reads this"),
        ({"define": {"force": 20}}, "with define.force = 20, nothing in CartPole-v1 reads the action"),
        ({"disturbance": {"wind": [-9, 9]}}, "disturbance.wind: nothing reads this"),
        ({"disturbance": {"wind": [0, 1]}, "define": {"dt": "0.02  # wind"}}, "wind: nothing reads this"),
        ({"start": {"theta": [0, 1]}}, "start.theta: .*did you mean 'angle'"),
        (
            {"start": {"theta": 0}, "step": {"theta": "theta"}},
            "start.theta: nothing reads this; did you mean",
        ),
        ({"step": {"theta": 0}}, "step: there is no key 'theta'; did you mean 'angle'"),
        ({"noise": {"theta": [0, 1]}}, "noise.theta: .*did you mean 'angle'"),
        ({"observe": OBSERVED | {"angel": "angle + 1"}}, "observe.angel: .*did you mean 'angle'"),
        ({"period": 1}, "period: nothing reads this"),
    ],
)
def test_an_entry_over_a_model_that_nothing_reads_is_refused(entries, message):
    with pytest.raises(DpicError, match=message):
        claims_of(switch(names=tuple(OBSERVED)), {"model": "CartPole-v1"} | entries, always="True")


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        (WIND | {"define": {"gust": "2 * wind"}}, "disturbance.wind: nothing reads this"),
        (WIND | {"observe": {"a": "a", "c": "wind"}}, "disturbance.wind: nothing reads this"),
        ({"noise": {"b": [0, 1]}}, "noise.b: the policy does not take this observation"),
    ],
)
def test_a_disturbance_or_noise_that_reaches_nothing_is_refused(entries, message):
    with pytest.raises(DpicError, match=message):
        claims_of(switch(names=("a",)), PAIR | entries, always="True")


def test_entries_that_are_read_are_kept_and_those_that_change_the_model_are_listed():
    system = {
        "model": "CartPole-v1",
        "start": {"clock": 0},
        "disturbance": {"wind": [0, 1]},
        "define": {"length": 2, "half_length": "length / 2", "dt": 0.02, "late": "clock > LATE"},
        "step": {"clock": "clock + x[5]"},
    }
    constants = {"LATE": 3, "NEAR": 1, "pi": 3}
    rules = {"constants": constants, "system": system, "claim": [{"always": "not late"}]}
    file = read_rules(rules | {"rule": [{"require": "x[0] < NEAR"}]})
    assert read_claims(file, switch(4)).system.changes == (
        "define.length = 2",
        'define.half_length = "length / 2"',
        'step.clock = "clock + x[5]"',
        "constants.pi = 3",
    )
    with pytest.raises(DpicError, match=r"constants\.NEAR: nothing reads this"):
        read_claims(read_rules(rules), switch(4))


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"constants": {"masspole": 5}}, "constants.masspole: nothing reads this; did you mean 'pole_mass'"),
        ({"claim": [{"always": "True", "from": 3, "within": 2}]}, "'from' must be a whole number"),
        ({"risk": [{"fails": "True"}]}, "which this cannot check"),
    ],
)
def test_a_table_that_nothing_reads_is_refused(tables, message):
    rules = {"system": {"model": "CartPole-v1"}, "claim": [{"always": "True"}]} | tables
    with pytest.raises(DpicError, match=message):
        read_claims(read_rules(rules), switch(4))


@pytest.mark.parametrize(
    ("system", "message"),
    [
        ("CartPole-v1", "'Right' is the action 1 in the system, but 0 in the policy"),
        (
            line("s", actions={"left": 0, "up": 1}),
            "'left' is the action 0 in the system, but 1 in the policy",
        ),
        (line("1 if action == LEFT else 0", define={"LEFT": 0}), "'LEFT' is the action 0 here, but 1"),
        (line("1 if left else 0", define={"left": "action == 0"}), "'left' is the action 0 here, but 1"),
    ],
)
def test_a_label_that_the_system_gives_to_another_value_is_refused(system, message):
    policy = switch(4 if isinstance(system, str) else 1)
    with pytest.raises(DpicError, match=message):
        claims_of(replace(policy, heads=[Head("action", (0, 1), ("Right", "left"))]), system, always="True")


def test_an_output_s_name_that_the_system_gives_to_another_place_is_refused():
    body = ContinuousTree(SWING.body.tree, [[0.0, 0.0]], [[None, None]])
    policy = replace(switch(), heads=(), outputs=[Output("brake", 0, 1), Output("steer", 0, 1)], body=body)
    claims_of(policy, line("s + steer", define={"steer": "action[1]"}), always="True")
    with pytest.raises(DpicError, match=r"reads action\[0\], but the policy's 'steer' is action\[1\]"):
        claims_of(policy, line("s + steer", define={"steer": "action[0]"}), always="True")
    with pytest.raises(DpicError, match="hides the policy's 'steer'"):
        claims_of(policy, line("s + steer - brake", define={"steer": 0}), always="True")


def test_equations_all_read_the_old_state_and_definitions_come_in_any_order():
    chain = {f"d{n}": f"d{n + 1} + 1" for n in range(2000)} | {"d2000": "a if big else 0", "big": "b > a"}
    system = PAIR | {"define": chain, "step": {"a": "b", "b": "d0"}}
    assert evaluate(loop_of(switch(2), system, always="True").simulated_step, [[1, 2]])[
        0, NEXT:
    ].tolist() == [2, 2001]


def test_a_model_file_is_found_beside_the_rules_and_can_be_changed(tmp_path):
    (tmp_path / "tank.toml").write_text('[system]\nstart.s = [0, 1]\nstep.s = "s + rate"\ndefine.rate = 1\n')
    (tmp_path / "rules.toml").write_text(
        '[system]\nmodel = "tank.toml"\nstart.s = 5\n[[claim]]\nalways = "s < rate"\n'
    )
    system = read_claims(read_rules(tmp_path / "rules.toml"), switch()).system
    assert (system.start.tolist(), system.environment) == ([[5], [5]], None)


def test_the_digest_covers_a_model_file_whose_constants_are_not_passed_over(tmp_path):
    (rules := tmp_path / "rules.toml").write_text('system.model = "tank.toml"\n[[claim]]\nalways = "s < 9"\n')
    digests = set()
    for step in ("s + 1", "s + 2"):
        (tmp_path / "tank.toml").write_text(text := f'[system]\nstart.s = 0\nstep.s = "{step}"\n')
        digests.add(read_rules(rules).digest)
    assert len(digests) == 2
    (tmp_path / "tank.toml").write_text(text + "[constants]\nrate = 2\n")
    with pytest.raises(DpicError, match="move 'constants' to this file"):
        read_rules(rules)


@pytest.mark.parametrize(
    ("table", "entry", "meant"),
    [
        ("system.define", 'fails = "a <= 0"', "fails"),
        ("system.define", 'Fail = "a <= 0"', "fails"),
        ("constants", 'ends = "a <= 0"', "ends"),
        ("system.observe", 'a = "a"\nreward = "-a"', "reward"),
    ],
)
def test_a_key_that_has_slipped_into_another_table_is_refused(cli, tmp_path, table, entry, meant):
    system = '[system]\nstart.a = 1\nstep.a = "a - action"\n'
    (tmp_path / "rules.toml").write_text(f'{system}[{table}]\n{entry}\n[[claim]]\nalways = "a <= 1"')
    (tmp_path / "tree.txt").write_text("inputs: a\naction: 0, 1\naction = 1")
    assert f"meant as {meant!r}" in cli("verify", tmp_path / "tree.txt", tmp_path / "rules.toml").refusal

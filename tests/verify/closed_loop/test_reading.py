import pytest

from dpic.policy.errors import DpicError
from dpic.policy.rules import read_rules
from dpic_verify.closed_loop.claims import read_claims
from dpic_verify.closed_loop.loops import NEXT
from dpic_verify.closed_loop.simulating import evaluate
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
            "the policy takes x.0., but the system's observations are position, velocity",
        ),
        (line("s", noize={}), "did you mean 'noise'"),
        (line("s", define=3), r"written \[system.define\]"),
        ({"start": {"s": 0}}, "step.s: this equation is missing"),
        (line("s") | {"step": {"s": "s", "z": "1"}}, "step: there is no key 'z'"),
        (line("s + wnd", **WIND), "step.s: at 'wnd'.*did you mean 'wind'"),
        (line("s > 1"), "a number is needed here"),
        (line(["s"]), "must be a number, or an expression in quotes"),
        (line("s ^ 2"), "write a power with"),
        (line("s ** 0.5"), "a power must be a whole number"),
        (line("__import__('os')"), "there is no function '__import__'"),
        (line("s", (0, "inf")), "start.s: a range's ends must be constants"),
        (line("s", (0, float("nan"))), "start.s: "),
        (line("s", (0, "s")), "start.s: a range's ends must be constants"),
        (line("s", (0, 1, 2)), r"written \[low, high\]"),
        (line("s", disturbance={"wind": [1, 0]}), "disturbance.wind: the range is empty"),
        (line("s", noise={"s": 0.1}), r"noise.s: .*written \[low, high\]"),
        (line("s", noise={"z": [0, 1]}), "noise: there is no key 'z'"),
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
    [("ab", [1, 2]), ("ba", [2, 1]), ("BA", [2, 1]), ("b", [2]), ("pq", [1, 2]), ("aq", [1, 2])],
)
def test_inputs_are_matched_by_name_or_else_by_position(names, seen):
    assert (
        evaluate(loop_of(switch(names=tuple(names)), PAIR, always="True").view, [[1, 2]])[0, :-1].tolist()
        == seen
    )


def test_a_name_in_another_position_is_not_guessed_at():
    with pytest.raises(DpicError, match="the policy takes b, q"):
        claims_of(switch(names=("b", "q")), PAIR, always="True")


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

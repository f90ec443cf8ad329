import time
from dataclasses import replace

import gymnasium
import numpy as np
import pytest

import dpic
from dpic.base.signature import Output
from dpic.expressions import expression as ex
from dpic.policy.bodies import ContinuousTree, DiscreteTree, Ensemble, Member
from dpic.policy.shield import Clamp, Guard
from dpic.policy.tree import Tree
from dpic.spec.claims import read_claims
from dpic.spec.rules import bind, read_rules
from dpic_verify.closed_loop.assumptions import outside_assumption
from dpic_verify.closed_loop.deciding import decide_claims
from dpic_verify.closed_loop.engines.portfolio import decide
from dpic_verify.closed_loop.replay import place
from dpic_verify.closed_loop.sets.reachability import load_kernels
from tests.verify.closed_loop.test_models import SWING
from tests.verify.closed_loop.worlds import (
    UPRIGHT,
    WITH_THE_VELOCITY,
    balancer,
    claims_of,
    decided,
    example,
    line,
    loop_of,
    switch,
)

FLAG = {"eventually": "position >= 0.5", "within": 200}
COUNTER = line("s + 1", (0, 0))
HEATER = line("s + (0.1 if action == 0 else -0.1) + 0.01 * sin(s)", (-1, 1))


@pytest.mark.parametrize(
    ("system", "claim", "verdict", "steps"),
    [
        (COUNTER, {"always": "s <= 5", "within": 5}, "proved", 5),
        (COUNTER, {"always": "s <= 5", "within": 6}, "violated", 6),
        (COUNTER, {"always": "s <= 5"}, "violated", 6),
        (COUNTER, {"always": "s < 3000"}, "violated", 3000),
        (COUNTER, {"always": "s > 0", "within": 3}, "violated", 0),
        (COUNTER, {"always": "s == 0", "within": 0}, "proved", 0),
        (COUNTER, {"eventually": "s == 0", "within": 3}, "proved", 0),
        (COUNTER, {"eventually": "s == 1", "within": 0}, "violated", 0),
        (COUNTER, {"eventually": "s == 5", "within": 5}, "proved", 5),
        (COUNTER, {"eventually": "s == 5", "within": 50}, "proved", 5),
        (COUNTER, {"eventually": "s == 5", "within": 4}, "violated", 4),
        (COUNTER | {"ends": "s >= 3"}, {"eventually": "s == 5", "within": 9}, "violated", 3),
        (COUNTER | {"ends": "s >= 3"}, {"eventually": "s == 3", "within": 9}, "proved", 3),
        (COUNTER | {"ends": "s >= 3"}, {"always": "s <= 3"}, "proved", None),
        (COUNTER | {"ends": "s >= 3"}, {"always": "s < 3"}, "violated", 3),
        (COUNTER | {"ends": "s <= 1"}, {"always": "s == 0"}, "violated", 1),  # no episode ends at step 0
        (COUNTER | {"fails": "s >= 3"}, {"always": "True"}, "violated", 3),
        (COUNTER | {"fails": "s >= 3"}, {"always": "True", "within": 3}, "violated", 3),
        (COUNTER | {"fails": "s >= 3"}, {"always": "True", "within": 2}, "proved", 2),
        (COUNTER | {"fails": "s == 0"}, {"always": "True"}, "violated", 0),
        (COUNTER | {"fails": "s >= 3", "ends": "s >= 3"}, {"always": "True"}, "violated", 3),
        (COUNTER | {"fails": "s >= 3", "ends": "s >= 2"}, {"always": "True"}, "proved", None),
        (COUNTER | {"fails": "s >= 3"}, {"eventually": "s == 3", "within": 9}, "violated", 3),
        (COUNTER | {"fails": "s >= 3"}, {"eventually": "s == 1", "within": 3}, "violated", 3),
        (COUNTER | {"fails": "s >= 3"}, {"eventually": "s == 1", "within": 2}, "proved", 1),
        (COUNTER | {"fails": "s >= 3", "ends": "s >= 2"}, {"eventually": "s == 1", "within": 9}, "proved", 1),
        (line("s", (1, 0)), {"always": "False"}, "vacuous", None),
        (line("clip(s + 0.3, 0, 1)"), {"always": "0 <= s <= 1"}, "proved", None),
        (line("min(sqrt(s - 2), 1)"), {"always": "s <= 1"}, "violated", 1),  # as in Python, NaN comes first
        (line("max(2, sqrt(s - 3))"), {"always": "s != 2"}, "violated", 1),
        (line("-s / 2", (-1, 1)), {"always": "s <= 0 or sqrt(s) < 2"}, "proved", None),
        (line("s / s"), {"always": "s <= 1"}, "violated", 1),
        (line("1 / s"), {"always": "isfinite(s)"}, "violated", 1),
        (line("sqrt(s - 0.001)"), {"always": "not isnan(s)", "within": 1}, "violated", 1),
        (line("sqrt(s - 0.25) if s - 0.25 > 0 else 1"), {"always": "s <= 1"}, "proved", None),
        (line("1 / s if s > 0.5 else 1"), {"always": "s <= 2"}, "proved", None),
    ],
)
def test_a_claim_means_what_it_says(system, claim, verdict, steps):
    result = decided(switch(), system, **claim)
    taken = len(result.counterexample.actions) if result.counterexample else result.steps
    assert (result.verdict, taken) == (verdict, steps)


def test_an_assumption_prunes_no_trajectory():
    rules = read_rules({"assume": ["x[0] < 2"], "system": COUNTER, "claim": [{"always": "s <= 5"}]})
    [result] = decide_claims(read_claims(rules, switch()), 60)
    assert result.verdict == "violated" and "`assume` had no effect" in str(result.details)


def test_a_division_by_zero_that_no_start_is_found_for_is_not_proved_away():
    result = decided(switch(), line("min(0 / (s - 0.3712345678901), 1)"), 0.3, always="s <= 1")
    assert result.verdict != "proved"


def test_unknown_says_how_far_the_proof_got():
    result = decided(switch(), line("s + 1e-9 * (2 + sin(s))"), 0.5, always="s < 2")
    assert result.verdict == "unknown"
    assert result.steps > 0
    assert f"holds from step 0 to step {result.steps}" in result.details[1]


@pytest.mark.parametrize(
    ("more", "safe", "unsafe"),
    [
        ({"noise": {"s": [-0.5, 0.5]}}, 0.62, 0.58),
        (
            {"disturbance": {"wind": [-0.05, 0.05]}, "step": {"s": "s + 0.1 - 0.2 * action + wind"}},
            0.16,
            0.14,
        ),
    ],
)
def test_disturbances_and_noise_take_their_worst_values(more, safe, unsafe):
    system = HEATER | {"start": {"s": [-0.1, 0.1]}} | more
    assert decided(switch(), system, always=f"abs(s) <= {safe}").verdict == "proved"
    episode = decided(switch(), system, always=f"abs(s) <= {unsafe}").counterexample
    assert abs(episode.trajectory[-1][0]) > unsafe
    assert [len(values) for values in episode.disturbances.values()] == [len(episode.actions)]


def _kinds():
    base, never = switch(), switch(at=np.inf)
    tree, high = base.body.tree, ex.Compare("<", ex.Number(0), ex.Input(0))
    votes = [Member(switch(at=at).body.tree, [[1, 0], [0, 1]]) for at in (-0.25, 0, 0.25)]
    yield replace(never, guards=[Guard("cool", high, [0])]), never, HEATER
    yield (
        replace(base, body=Ensemble(votes, [0, 0], [3, 3], "float32")),
        replace(base, body=Ensemble(votes, [9, 0], [1, 1])),
        HEATER,
    )

    def continuous(body, **shield):
        return replace(base, heads=(), outputs=[Output("power", -1, 1)], body=body, **shield)

    system = line("1.05 * s + 0.2 * power + 0.01 * sin(s)", (-1, 1))
    leaves = ContinuousTree(tree, [[0], [0]], [[ex.Sum([-2], [ex.Input(0)])], [None]])
    yield continuous(leaves, clamps=[Clamp("cool", high, 0, high=-0.5)]), continuous(leaves), system
    forests = [Ensemble([Member(tree, [[0.5], [push]])] * 2, [0], [1]) for push in (-0.5, 0)]
    yield *map(continuous, forests), system


@pytest.mark.parametrize(("good", "bad", "system"), list(_kinds()))
def test_shields_ensembles_and_continuous_leaves_are_proved_and_refuted(good, bad, system):
    assert decided(good, system, always="abs(s) <= 1.5").verdict == "proved"
    assert decided(bad, system, always="abs(s) <= 1.5").verdict == "violated"


def test_pushing_with_the_velocity_fails_in_gymnasium_from_the_start_that_is_given():
    episode = decided(WITH_THE_VELOCITY, "MountainCar-v0", **FLAG).counterexample
    assert episode.replayed_in == "MountainCar-v0"
    assert -0.6 <= episode.start[0] <= -0.4
    env = gymnasium.make("MountainCar-v0")
    env.reset(seed=0)
    place(env, episode.start)
    obs = episode.input
    for action, state in zip(episode.actions, episode.trajectory[1:], strict=True):
        assert WITH_THE_VELOCITY.act(obs) == action
        obs, _, ended, cut, _ = env.step(action)
        assert not ended
        np.testing.assert_allclose(env.unwrapped.state, state, atol=1e-9)
    assert cut


def test_a_changed_model_is_not_said_to_be_gymnasiums():
    result = decided(WITH_THE_VELOCITY, {"model": "MountainCar-v0", "define": {"force": 0.0001}}, **FLAG)
    assert result.counterexample.replayed_in is None
    assert "Gymnasium" not in " ".join(result.details)
    assert result.changes == ("define.force = 0.0001",)
    assert result.details[-1] == "with the model changed: define.force = 0.0001"


def test_a_continuous_policy_is_replayed_in_gymnasium():
    assert (
        decided(SWING, "Pendulum", always="abs(angular_velocity) < 5").counterexample.replayed_in
        == "Pendulum-v1"
    )


def test_the_distilled_mountain_car_tree_arrives_and_not_a_step_sooner_than_is_proved():
    policy, file = example("mountain-car")
    [result] = decide_claims(read_claims(file, policy), 120)
    assert result.verdict == "proved"
    assert result.trusts == ("the equations of MountainCar-v0, run in double", "cos to within 1e-14")
    if "the least bound" in result.details[0]:
        assert decided(policy, "MountainCar-v0", **FLAG | {"within": result.steps - 1}).verdict == "violated"
    assert decided(policy, "MountainCar-v0", **FLAG | {"within": 100}).verdict == "violated"


@pytest.mark.parametrize("name", ["cart-pole", "pong"])
def test_the_other_examples_hold_for_ever(name):
    policy, file = example(name)
    [result] = decide_claims(read_claims(file, policy), 60)
    assert (result.verdict, result.steps) == ("proved", None)
    assert result.details[0].startswith("holds for ever")


@pytest.mark.parametrize("weights", [(0.6, 0.5, 8, 1), (1, 0.6, 12, 1), (0.2, 0.5, 8, 1)])
def test_a_cart_that_swings_back_and_forth_is_proved_for_ever(weights):
    result = decided(balancer(*weights), "CartPole-v1", always=UPRIGHT)
    assert result.details[2] == "by an invariant in the loop's modes"
    assert decide(loop_of(balancer(*weights), "CartPole-v1", always=UPRIGHT), work=0.6).proved


def test_a_cart_whose_swings_slowly_grow_is_refuted_long_after_an_episode_would_end():
    episode = decided(balancer(0.24, -0.03, 7.8, 1), "CartPole-v1", always=UPRIGHT).counterexample
    assert len(episode.actions) > 500
    assert episode.replayed_in == "CartPole-v1"


def test_only_the_variables_that_run_away_need_cuts():
    # On the angular velocity where it is large, else on the angle.
    tree = Tree([3, 3, 2], [-0.25, 0.25, 0], [False] * 3, [~0, 2, ~1], [1, ~3, ~2], [0.25] * 4)
    policy = replace(switch(4), body=DiscreteTree(tree, [[0], [0], [1], [1]]))
    assert decide(loop_of(policy, "CartPole-v1", always=UPRIGHT, within=60), work=0.5).proved


def test_a_continuous_policy_holds_the_pendulum_up_for_ever_through_sensor_noise():
    law = ex.Sum((-8, -0.5), (ex.Input(1), ex.Input(2)))
    policy = replace(SWING, body=ContinuousTree(SWING.body.tree, [[0.0]], [[law]]))
    system = {
        "model": "Pendulum",
        "start": {"angle": [-0.1, 0.1], "angular_velocity": [-0.1, 0.1]},
        "noise": {"angular_velocity": [-0.05, 0.05]},
    }
    assert decided(policy, system, always="abs(angle) < 0.2").verdict == "proved"
    assert decided(policy, system, always="abs(angle) < 0.1").verdict == "violated"


def test_a_slower_paddle_misses():
    policy, file = example("pong")
    system = file.system | {"define": file.system["define"] | {"paddle_speed": 1.5}}
    ball_x, ball_y, _, _, paddle = decided(policy, system, **file.claims[0]).counterexample.trajectory[-1]
    assert ball_y == 0
    assert abs(ball_x - paddle) > 4


@pytest.mark.parametrize(
    "claim", [{"always": "abs(position) < 2"}, {"eventually": "velocity > 0.3", "within": 50}]
)
def test_a_pole_that_falls_violates_any_claim(claim):
    result = decided(switch(4, at=-np.inf), "CartPole-v1", **claim)
    assert result.details[1].startswith("the episode fails at step")
    assert result.counterexample.replayed_in == "CartPole-v1"
    assert abs(result.counterexample.trajectory[-1][2]) > 0.209


def test_a_verdict_says_for_ever_only_if_no_episode_can_end():
    ending = decided(WITH_THE_VELOCITY, "MountainCar-v0", always="position < 1").details[0]
    assert (
        ending
        == "holds in every episode until it ends, which it does where position >= 0.5 and velocity >= 0"
    )
    endless = decided(switch(), line("s / 2", fails="s > 2"), always="s < 3").details
    assert endless[0] == "holds for ever in every episode, and none fails"
    assert endless[-1].startswith("no equation reads the action")


def test_an_eventually_is_not_proved_while_a_later_failure_is_not_ruled_out():
    system = line("s + 1", fails="s > 5 and sin(s * 1e9) - sin(1e9 * s + 0) > 1e-3")
    result = decided(switch(), system, 0.3, eventually="s >= 0", within=1000)
    assert result.verdict == "unknown"
    assert any(detail.startswith("the condition holds by step 0") for detail in result.details)


def test_simulation_finds_a_system_outside_its_assumption():
    def found(assume, **more):
        file = read_rules({"assume": assume, "rule": [{"require": "True"}], "system": COUNTER | more})
        return outside_assumption(read_claims(file, switch()), bind(file, switch()).assume, 30)

    assert found("x[0] < 20").endswith("has x[0] = 20 at step 20")
    assert found("x[0] < 20", ends="s >= 20") is None  # the policy never sees the last state
    assert found("x[0] < 20", ends="s >= 20", noise={"s": [0, 1]}).endswith("at step 19")


@pytest.mark.parametrize(
    ("limit", "verdict"), [(0.1 * 31 / 10, "proved"), (np.nextafter(0.1 * 31 / 10, 0), "violated")]
)
def test_a_policy_s_quotients_and_double_weights_are_followed_exactly(tmp_path, limit, verdict):
    (path := tmp_path / "tree.txt").write_text(
        f"inputs: s\naction: go = 0, brake = 1\nif 0.1 * (s + 1) / 10 <= {limit}:\n"
        "    action = go\nelse:\n    action = brake\n"
    )
    system = line("s + (9 if action == brake else 0)", (29, 30))
    assert decided(dpic.load(path), system, always="s / 10 <= 3").verdict == verdict


def _forest(n_trees, depth):
    rng, n = np.random.default_rng(0), 2**depth - 1
    children = [np.where(child < n, child, ~(child - n)) for child in 2 * np.arange(n) + [[1], [2]]]

    def member():
        thresholds = np.float32(rng.uniform(-1, 1, n))
        tree = Tree(rng.integers(0, 2, n), thresholds, [False] * n, *children, [1 / (n + 1)] * (n + 1))
        return Member(tree, rng.random((n + 1, 2)))

    return replace(switch(2), body=Ensemble([member() for _ in range(n_trees)], [0, 0], [1, 1]))


@pytest.mark.parametrize(("n_trees", "depth", "within"), [(100, 12, 10), (30, 7, 100_000), (0, 0, 100_000)])
def test_the_time_limit_holds_while_a_forest_is_read_simulated_and_proved(n_trees, depth, within):
    wobble = " + ".join(f"sin({k} * a)" for k in range(2 if n_trees else 2000))
    step = {"a": f"a + 1e-12 * (action + {wobble})", "b": "b + (sin(a * 1e9) - sin(1e9 * a + 0))"}
    policy = _forest(n_trees, depth) if n_trees else switch(2)
    claims = claims_of(policy, {"start": {"a": [-1, 1], "b": 0}, "step": step}, always="b < 1", within=within)
    load_kernels()
    began = time.monotonic()
    assert decide_claims(claims, 0.7)[0].verdict == "unknown"
    assert time.monotonic() - began < 1.7

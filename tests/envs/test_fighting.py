import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dpic.envs.fighting import duel
from dpic.envs.fighting.env import Fighting


def duel_at(gap=1.0, mana=100, **opponent):
    """By default the opponent is busy for a long time, and so does nothing."""
    env = Fighting()
    env.reset(seed=0)
    env.fighters["position"] = 5, 5 + gap
    env.fighters["mana"] = mana
    for field, value in (opponent or {"recovery": 6}).items():
        env.fighters[field][1] = value
    return env


def do(env, *actions):
    """The named inputs after the actions."""
    for action in actions:
        observation = env.step(duel.ACTIONS.index(action))[0]
    return dict(zip(env.input_names, observation, strict=True))


@pytest.mark.parametrize(
    ("combo", "damage"),
    [
        ("light skill1 skill2", 2 + 18 + 28),
        ("light skill1 heavy", 2 + 18 + 6),
        ("light heavy light skill1", 2 + 4.5 + 3 + 24),
        ("light heavy light skill2", 2 + 4.5 + 3 + 28),
    ],
)
def test_a_whole_combo_lands_unanswered_and_throws_the_opponent_clear(combo, damage):
    seen = do(duel_at(), *combo.split())
    assert (seen["health"], seen["opponent_health"], seen["combo0"]) == (150, 500 - damage, 1)
    assert seen["distance"] == 3.5


def test_a_linked_attack_winds_up_faster_and_hits_harder():
    env = duel_at()
    before, after = do(env, "wait"), do(env, "light")
    assert (before["heavy_windup"], before["heavy_damage"]) == (5, 3)
    assert (after["heavy_windup"], after["heavy_damage"], after["combo1"]) == (2, 4.5, 1)


def test_an_attack_out_of_order_ends_the_combo():
    seen = do(duel_at(), "light", "light")
    assert (seen["opponent_health"], seen["combo_stage"], seen["distance"]) == (496, 0, 3.5)


def test_a_dropped_combo_cannot_be_reopened_at_once():
    seen = do(duel_at(), "light", "wait", "wait", "wait", "wait")
    assert (seen["opponent_stun"], seen["combo_stage"], seen["distance"]) == (0, 0, 3.5)


def test_a_hit_interrupts_a_wind_up():
    seen = do(duel_at(action=duel.SKILL2, windup=4), "light")
    assert (seen["health"], seen["opponent_windup"], seen["opponent_stun"]) == (150, 0, 4)


@pytest.mark.parametrize(("attack", "blocked"), [("light", 1), ("heavy", 0), ("skill1", 1), ("skill2", 0)])
def test_only_heavy_and_skill2_break_a_guard(attack, blocked):
    seen = do(duel_at(action=duel.ACTIONS.index(attack), windup=1), "guard")
    assert (seen["health"] == 150) == blocked


def test_a_skill_needs_mana_and_then_cools_down():
    seen = do(duel_at(mana=10), "skill1")
    assert (seen["opponent_health"], seen["mana"], seen["did_wait[0]"]) == (500, 11, 1)
    seen = do(duel_at(mana=50), "skill1")
    assert (seen["opponent_health"], seen["mana"], seen["did_skill1[0]"]) == (488, 50 - 15 + 7, 1)
    assert (seen["skill1_ready"], seen["skill1_cooldown"], seen["time_left"]) == (0, 30 - 7, 420 - 7)


def test_only_the_lunge_reaches_far():
    assert do(duel_at(gap=3), "heavy")["opponent_health"] == 500
    seen = do(duel_at(gap=3), "skill1")
    assert (seen["opponent_health"], seen["distance"]) == (488, 1)


def test_a_duel_is_won_lost_or_timed_out():
    _, reward, terminated, _, info = duel_at(health=2, recovery=6).step(duel.LIGHT)
    assert (reward, terminated, info["outcome"]) == (1 + 50 + 418 / 4, True, "won")
    env = duel_at()
    env.tick = 419
    assert env.step(duel.SKILL2)[4] == {"outcome": "time", "is_success": False}
    env = duel_at()
    while not (info := env.step(duel.WAIT)[4]):
        pass
    assert info["outcome"] == "lost"


@given(st.integers(0, 1000), st.lists(st.integers(0, 7), min_size=40, max_size=80))
def test_fighters_keep_their_sides_and_a_stunned_opponent_does_no_damage(seed, actions):
    env = Fighting()
    env.reset(seed=seed)
    for action in actions:
        before, tick = env.fighters.copy(), env.tick
        observation, _, terminated, _, _ = env.step(action)
        assert env.observation_space.contains(observation)
        assert np.diff(env.fighters["position"])[0] > 0.999
        if before["stun"][1] >= env.tick - tick:
            assert env.fighters["health"][0] == before["health"][0]
        if terminated:
            break

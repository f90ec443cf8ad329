import tomllib
from fractions import Fraction
from functools import cache

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.toy_text import FrozenLakeEnv
from gymnasium.spaces import Discrete
from gymnasium.wrappers import TimeLimit, TransformReward

import dpic
from dpic.rollout.failures import watching
from dpic.rollout.task import open_task
from dpic_verify.risk import chains
from dpic_verify.risk.exact import exact_failure
from tests.verify.risk.hazards import policy

TAXI = next(name for name in gymnasium.registry if name.startswith("Taxi"))
SKATER = """inputs: cell
action: left, down, right, up
if cell <= 0: left
elif cell <= 3: up
elif cell <= 7: left
elif cell <= 8: up
elif cell <= 13: right
else: down
"""
DRIVER = (
    "inputs: state\naction: south, north, east, west, pick_up, drop_off\nif state <= 299: south\nelse: east\n"
)
HOLE = "terminated and reward == 0"


@pytest.fixture(autouse=True)
def short_checks(monkeypatch):
    monkeypatch.setattr(chains, "_STEPS_IN_GYMNASIUM", 500)
    monkeypatch.setattr(chains, "_STEPS_ELSEWHERE", 3000)


def exact(env, fails=HOLE, text=SKATER, **options):
    return exact_failure(watching(open_task(env, **options), fails, policy(text)), policy(text))


def by_fractions(env, text, fails, steps):
    bare, act = env.unwrapped, policy(text).act

    @cache
    def onward(state, left):
        action, total = act([state]), Fraction(0)
        for chance, to, reward, ends in bare.P[state][action]:
            failed = fails(to, action, reward, ends, left == 1)
            total += Fraction(chance) * (1 if failed else 0 if ends or left == 1 else onward(to, left - 1))
        return total

    return sum(Fraction(p) * onward(state, steps) for state, p in enumerate(bare.initial_state_distrib) if p)


@pytest.mark.parametrize("steps", [3, 40])
@pytest.mark.parametrize(
    ("condition", "meaning"),
    [
        (HOLE, lambda cell, action, reward, ends, cut: ends and reward == 0),
        ("truncated", lambda cell, action, reward, ends, cut: cut),
        ("truncated and not terminated", lambda cell, action, reward, ends, cut: cut and not ends),
        ("cell == 4 and action == left", lambda cell, action, reward, ends, cut: cell == 4 and action == 0),
    ],
)
def test_the_probability_is_that_of_exact_fractions(condition, meaning, steps):
    found = exact("FrozenLake-v1", condition, max_episode_steps=steps)
    truth = by_fractions(gymnasium.make("FrozenLake-v1"), SKATER, meaning, steps)
    assert abs(Fraction(found.probability) - truth) <= found.error * truth and found.error < 1e-11


def test_an_inner_time_limit_counts():
    found = exact(lambda: TimeLimit(FrozenLakeEnv(), 9), "truncated")
    assert found.probability == exact("FrozenLake-v1", "truncated", max_episode_steps=9).probability


@pytest.mark.parametrize("episodes", [1000, pytest.param(50_000, marks=pytest.mark.slow)])
def test_the_probability_is_that_of_simulation(episodes):
    result = dpic.eval(policy(SKATER), "FrozenLake-v1", fails=HOLE, episodes=episodes, max_episode_steps=20)
    chance = result.failure_probability
    assert abs(result.failure_rate - chance) < 3.5 * (chance * (1 - chance) / episodes) ** 0.5


class Coin(gymnasium.Env):
    """From state 5, one step ends in 7 with the probability `real`, or else in 6. Its table says 0.25."""

    observation_space, action_space = Discrete(3, start=5), Discrete(2)
    initial_state_distrib = (1, 0, 0)

    def __init__(self, real=0.25, lands=7, cuts=False, rest=0.75):
        self.real, self.lands, self.cuts = real, lands, cuts
        self.P = {5: [[(0.25, 7, 0, True), (rest, 6, 0, True)]] * 2}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 5, {}

    def step(self, action):
        return self.lands if self.np_random.random() < self.real else 6, 0, True, self.cuts, {}


class Gusty(FrozenLakeEnv):
    def step(self, action):
        return super().step(action if self.np_random.random() > 1e-9 else 0)


class Masked(FrozenLakeEnv):
    input_names = ("cell",)

    def action_masks(self):
        return np.ones(4, bool)


COIN = {"fails": "side == 7", "text": "inputs: side\naction: a, b\nif side <= 5: a\nelse: b\n"}
WITH_MASKS = SKATER.replace(
    "inputs: cell", "inputs: cell, " + ", ".join(f"action_mask[{k}]" for k in range(4))
)
OPEN = "inputs: cell\naction: left, down, right, up\nif cell <= 7: down\nelse: right\n"


@pytest.mark.parametrize(
    ("env", "options", "reason"),
    [
        ("FrozenLake-v1", {"fails": "info.prob < 0.5"}, "reads info"),
        ("FrozenLake-v1", {"kwargs": {"map_name": None}, "text": OPEN}, "differs each time"),
        ("FrozenLake-v1", {"max_episode_steps": 10**7}, "too long"),
        (TAXI, {"kwargs": {"fickle_passenger": True}, "text": DRIVER}, "fickle"),
        (lambda: TransformReward(FrozenLakeEnv(), abs), {}, "TransformReward"),
        (Gusty, {}, "overrides step"),
        (Masked, {"text": WITH_MASKS}, "masks"),
        (Coin, {"kwargs": {"real": 0.35}, **COIN}, "from state 5 do not follow"),
        (Coin, {"kwargs": {"lands": 5}, **COIN}, "from state 5 do not follow"),
        (Coin, {"kwargs": {"cuts": True}, **COIN}, "truncates"),
        (Coin, {"kwargs": {"rest": 0.7}, **COIN}, "add up"),
    ],
)
def test_what_could_depart_from_the_table_is_sampled(env, options, reason):
    found = exact(env, **options)
    assert found.probability is None and reason in found.why_sampled


@pytest.mark.parametrize(("at_most", "verdict"), [(0.2501, "held"), (0.2499, "violated"), (0.25, "unknown")])
def test_a_verdict_needs_no_margin_and_has_a_failing_seed(at_most, verdict):
    rules = {"risk": [{"fails": COIN["fails"], "at_most": at_most}]}
    [result] = dpic.verify(policy(COIN["text"]), rules, env=Coin, seed=10).results
    assert (result.verdict, result.failure_probability) == (verdict, 0.25)
    coin = Coin()
    coin.reset(seed=result.failing_seeds[0])
    assert coin.step(0)[0] == 7 and result.failing_seeds[0] >= 10


def test_the_commands_say_whether_it_is_exact(cli, tmp_path):
    (tree := tmp_path / "tree.txt").write_text(SKATER)
    rules = f"[[risk]]\nfails = '{HOLE}'\nat_most = 0.01\n"
    (file := tmp_path / "rules.toml").write_text(rules)
    shown = cli("verify", tree, file, "--env", "FrozenLake-v1")
    assert shown.status == 1 and "this is exact" in shown.out
    chance = f"{exact('FrozenLake-v1').probability:.10g}"
    assert chance in shown.out and chance in cli("eval", tree, "--env", "FrozenLake-v1", "--fails", HOLE).out
    varied = tomllib.loads(rules + "vary.success_rate = [0.3, 0.4]")
    [result] = dpic.verify(policy(SKATER), varied, env="FrozenLake-v1", search=0).results
    assert result.failure_probability is None and "'vary'" in result.details[-1]

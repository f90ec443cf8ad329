"""Learning under a risk."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import dpic
from dpic.rollout.seeds import FIRST_TRAINING_SEED

PARKING = """[system]
outputs.push = [-1, 1]
start = { place = [-1, -0.5], speed = 0 }
disturbance.gust = [-0.1, 0.1]
step = { place = "place + 0.2 * speed", speed = "speed + 0.4 * push + gust" }
reward = "-abs(place - 0.5)"
"""
WALL = '[[risk]]\nname = "wall"\nfails = "place > 0.55"\nat_most = 0.05\n'
SPEED = '[[risk]]\nname = "speed"\nfails = "speed > 0.9"\nat_most = 0.1\n'
FALLS = {"name": "falls", "fails": "info.fell", "at_most": 0.05}


class Ice(gymnasium.Env):
    """One step. To cross always pays, but ice thinner than `load` breaks."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def __init__(self, load=0.3, seeds=None):
        self.load, self.seeds = load, [] if seeds is None else seeds

    def reset(self, *, seed=None, options=None):
        self.seeds.append(seed)
        self.thickness = np.array([(seed or 0) * 0.6180339887 % 1], np.float32)
        return self.thickness, {}

    def step(self, action):
        fell = bool(action and self.thickness[0] < self.load)
        return self.thickness, float(action), True, False, {"fell": fell}


def reckless(obs):
    return np.tile([0.0, 1.0], (len(obs), 1))


def on_ice(teacher, risks, env=Ice, **options):
    options = {"max_leaves": 2, "steps": 15_000, "workers": 1, **options}
    return dpic.distill(teacher, env, rules={"risk": risks}, **options)


def crosses(policy, thickness):
    return policy.act(np.array([thickness], np.float32)) == 1


@pytest.fixture
def saved(tmp_path):
    def save(text, name="plant.toml"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return save


@pytest.mark.parametrize("teacher", [reckless, None])
def test_return_is_given_up_only_where_the_risk_needs_it(teacher):
    policy = on_ice(teacher, [FALLS])
    assert policy.provenance["risks_held"] and not crosses(policy, 0.24) and crosses(policy, 0.45)


def test_the_verdict_is_that_of_verify_on_seeds_that_learning_never_used():
    seeds = []
    policy = on_ice(reckless, [FALLS], Ice(seeds=seeds))
    [risk], [result] = policy.provenance["risks"], dpic.verify(policy, {"risk": [FALLS]}, env=Ice).results
    assert risk == {key: getattr(result, key) for key in risk} and risk["episodes"] > 100
    last = max(place for place, seed in enumerate(seeds) if (seed or 0) >= FIRST_TRAINING_SEED)
    assert set(range(risk["episodes"])) <= set(seeds[last:])


def test_it_learns_over_the_ranges_of_vary():
    policy = on_ice(reckless, [FALLS | {"vary": {"load": [0.6, 0.7]}}])
    assert policy.provenance["risks_held"] and not crosses(policy, 0.55) and crosses(policy, 0.85)


def test_a_target_counts_only_trees_that_keep_the_risk():
    record = on_ice(reckless, [FALLS], target_return=0.9).provenance
    assert record["risks_held"] and not record["target_reached"]


def test_each_of_several_risks_is_kept_in_compiled_episodes(saved):
    path, steps = saved(PARKING + WALL + SPEED), {"max_episode_steps": 25}
    options = {"max_leaves": 1, "steps": 2_000_000, **steps}
    with pytest.warns(UserWarning, match="risks of .* play no part"):
        free = dpic.distill(env=path, **options)
    assert {each.verdict for each in dpic.verify(free, path, search=0, **steps).results} == {"violated"}
    record = dpic.distill(env=path, rules=path, **options).provenance
    assert [(risk["name"], risk["verdict"]) for risk in record["risks"]] == [
        ("wall", "held"),
        ("speed", "held"),
    ]
    assert record["mean_return"] > 2 * free.provenance["mean_return"]


def test_a_risk_that_no_tree_keeps_is_reported_and_the_tree_is_written(saved, cli, tmp_path):
    rules = saved('[[risk]]\nname = "ends"\nfails = "terminated"\nat_most = 0.1\n')
    done = cli("distill", "--env", f"{__name__}:Ice", "--rules", rules, "--steps", 500, "--workers", 1,
               "-o", tmp_path / "tree.pkl")  # fmt: skip
    [risk] = dpic.load(tmp_path / "tree.pkl").provenance["risks"]
    assert (done.status, risk["verdict"], risk["failures"]) == (1, "violated", risk["episodes"])
    assert f"ends: {risk['failures']} of {risk['episodes']} unseen episodes failed" in done.out


def test_from_a_log_a_risk_is_tested_in_the_system_or_refused(saved):
    rows = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    log = saved("place,speed,action\n" + "\n".join(f"{a},{b},{0.5 - b / 4}" for a, b in rows), "log.csv")
    with pytest.raises(dpic.DpicError, match="a log has no episodes to test"):
        dpic.distill(log, rules=saved(WALL))
    policy = dpic.distill(log, rules=saved(PARKING + WALL), max_leaves=1, notify=lambda _: None)
    assert (policy.provenance["risks_held"], policy.provenance["risks"][0]["verdict"]) == (False, "violated")


@pytest.mark.parametrize(
    ("risk", "options", "message"),
    [
        (FALLS | {"fails": "depth > 1"}, {}, "depth"),
        (FALLS | {"vary": {"wind": [0, 1]}}, {}, "wind"),
        (FALLS, {"method": "viper"}, "cannot learn under a risk"),
    ],
)
def test_a_mistake_is_refused_before_the_work(risk, options, message):
    with pytest.raises(dpic.DpicError, match=message):
        on_ice(reckless, [risk], steps=10**9, **options)


def test_a_key_that_no_step_has_never_counts_as_held():
    with pytest.warns(UserWarning, match="had no info.fel;"), pytest.raises(dpic.DpicError, match="no step"):
        on_ice(reckless, [FALLS | {"fails": "info.fel"}], steps=500)

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dpic.policy.policy import Policy
from dpic.tape.trees import ONE, Shape
from tests.strategies import edge_rows, policies
from tests.tape.plants import constant, simulator

WALK = """
start = { a = [-1, 1], b = 2 }
disturbance.wind = [-0.5, 0.25]
noise.a = [-0.1, 0.1]
step = { a = "b + u + wind", b = "a" }
reward = "-abs(a) - u"
ends = "a > 3"
"""
STEER = """inputs: a, b
output u: from -1 to 1

if a + 0.5 * b <= 0.25:
    u = 0.5
elif a <= 1:
    u = 0.25 * a - 0.5 * b + 0.125
else:
    u = -1
"""


def showing(policy):
    """A simulator whose starts are the policy's inputs."""
    names = [f"v{index}" for index in range(len(policy.inputs))]
    policy = replace(policy, inputs=replace(policy.inputs, names=tuple(names)))
    return simulator({"start": dict.fromkeys(names, 0), "step": dict.fromkeys(names, "0")}, policy)


def decisions(plant, rows):
    return plant.play_from(rows, None, 1, record=True).decisions[:, 0]


@settings(max_examples=60, deadline=None)
@given(policies(nonlinear=st.booleans()))
def test_decisions_are_the_reference_evaluators_bit_for_bit(policy):
    rows = edge_rows(policy, 60)
    wanted = np.array([policy.decide(row) for row in rows], np.float64)
    assert decisions(showing(policy), rows).tobytes() == wanted.tobytes()


@settings(max_examples=60, deadline=None)
@given(policies(), st.integers(0, 100))
def test_a_row_of_numbers_plays_as_its_tree(policy: Policy, seed):
    if not hasattr(policy.body, "tree"):
        return
    names = [f"v{index}" for index in range(len(policy.inputs))]
    policy = replace(policy, inputs=replace(policy.inputs, names=tuple(names)))
    system = {"start": {key: [-3, 3] for key in names}, "step": {name: f"-{name} / 2" for name in names}}
    plant, shape = simulator(system, policy), Shape(policy)
    rows = [shape.numbers, *np.random.default_rng(seed).normal(size=(2, len(shape.numbers)))]
    played = plant.play_numbers(shape, rows, range(8), 2, record=True)
    trees = plant.play_trees([(shape.body(row), range(8)) for row in rows], 2, record=True)
    for index, body in enumerate([policy.body, *map(shape.body, rows[1:])]):
        own = played[8 * index : 8 * index + 8]
        wanted = [list(replace(policy, body=body).decide(obs)) for obs in own.observations[own.taken]]
        assert own.decisions[own.taken].tolist() == wanted == trees[index].decisions[own.taken].tolist()


def test_a_shape_says_what_each_number_is():
    shape = Shape(simulator(WALK, STEER).policy)
    assert shape.numbers.tolist() == [0.25, 1, 0.5, 1, 0.5, 0.25, -0.5, 0.125, -1]
    assert shape.inputs.tolist() == [ONE, 0, 1, ONE, ONE, 0, 1, ONE, ONE]
    assert shape.owners.tolist() == [0, 0, 0, 1, ~0, ~1, ~1, ~1, ~2]


def test_episodes_are_those_of_a_plain_loop_with_numpys_generator():
    plant, seeds = simulator(WALK, STEER), [*range(700), 2**32 + 5, 2**64 - 1]
    played = plant.play(seeds, 30, record=True)
    assert 0 < played.ended.sum() < len(seeds)
    for index in [*range(0, 700, 23), 700, 701]:
        rng, total, steps = np.random.default_rng(seeds[index]), 0.0, 0
        a, b = np.array([-1, 2]) + np.array([2, 0]) * rng.random(2)
        while steps < 30 and not (steps and a > 3):
            wind, noise = np.array([-0.5, -0.1]) + np.array([0.75, 0.2]) * rng.random(2)
            (u,) = plant.policy.act([a + noise, b])
            a, b, steps = b + u + wind, a, steps + 1
            total += -abs(a) - u
        assert (played.returns[index], played.lengths[index]) == (total, steps)
        assert played.states[index, steps].tolist() == played.last_states[index].tolist() == [a, b]
    again = plant.play_from(played.states[:, 0], played.disturbances, 30)
    assert again.returns.tolist() == played.returns.tolist()


@pytest.mark.parametrize(
    ("claim", "more", "margin", "step"),
    [
        ({"always": "t < 7.5"}, {}, -2.5, 8),
        ({"always": "t < 7"}, {"ends": "t >= 7"}, -2.2250738585072014e-308, 7),
        ({"always": "t < 7.5", "within": 5}, {}, 2.5, -1),
        ({"always": "t > 2.5"}, {}, -2.5, 0),
        ({"always": "t > 2.5", "from": 3}, {}, 0.5, -1),
        ({"always": "early"}, {"define": {"early": "t < 12"}}, 2, -1),
        ({"always": "t < 99", "from": 8}, {"fails": "t > 3.5"}, -0.5, 4),
        ({"always": "t < 99", "within": 3}, {"fails": "t > 3.5"}, 0.5, -1),
        ({"eventually": "t > 2.5", "within": 4}, {}, 1.5, -1),
        ({"eventually": "t > 6.5", "within": 4}, {}, -2.5, 4),
        ({"eventually": "t > 6.5", "within": 9}, {"ends": "t > 2"}, -3.5, 3),
        ({"eventually": "t < 1.5", "from": 2, "within": 4}, {}, -0.5, 4),
        ({"eventually": "t > 0.5", "within": 9}, {"fails": "t > 3.5"}, -0.5, 4),
        ({"eventually": "t > 20", "within": 30}, {}, -10, -1),
    ],
)
def test_a_claims_margin_and_the_step_that_breaks_it(claim, more, margin, step):
    system = {"start": {"t": 0}, "step": {"t": "t + 1"}, **more}
    played = simulator(system, constant("t"), [claim]).play([0], 10)
    assert (played.margins.item(), played.broken_at.item()) == (margin, step)


def test_an_episode_can_stop_once_its_claims_are_decided():
    claims = [{"always": "t < 2.5"}, {"eventually": "t > 4.5", "within": 50}]
    plant = simulator('start.t = 0\nstep.t = "t + 1"', constant("t"), claims, until_decided=True)
    assert plant.play([0], 100).lengths.item() == 5

"""The parts of the safety game, each against a slow and obvious twin."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dpic
from dpic.policy.text.reader import read
from dpic_verify.closed_loop.shields.flows import OpenFlow
from dpic_verify.closed_loop.shields.images import Images
from dpic_verify.closed_loop.shields.partitions import Partition, fixed_point
from dpic_verify.closed_loop.shields.plants import OpenLoop
from dpic_verify.closed_loop.shields.problem import problem_of
from tests.verify.closed_loop.worlds import claims_of


def random_partition(rng):
    partition = Partition.whole(2)
    for _ in range(30):
        cell, axis = rng.choice(np.flatnonzero(partition.is_cell), 1), rng.integers(2, size=1)
        cut = rng.integers(8, size=1).astype(float)
        if partition.boxes[cell, 0, axis] <= cut < partition.boxes[cell, 1, axis]:
            partition = partition.divided(cell, axis, cut)
    return partition


@given(st.integers(0, 2**32), st.booleans())
def test_the_fixed_point_is_the_greatest_set_whose_cells_all_have_a_good_option(seed, hopeful):
    rng = np.random.default_rng(seed)
    partition = random_partition(rng)
    cells = np.flatnonzero(partition.is_cell)
    counts = rng.integers(1, 3, len(cells) * 6)
    lows = rng.integers(8, size=(counts.sum(), 1, 2))
    boxes = np.hstack([lows, lows + rng.integers(2, size=lows.shape)]).astype(float)
    images = Images(*rng.random((2, len(counts))) < 0.05, counts, boxes)
    inside, options = (
        partition.is_cell & (rng.random(len(partition.left)) < 0.8),
        rng.random((len(cells), 3)) < 0.8,
    )

    own = partition.boxes[cells]
    touches = ((boxes[:, None, 0] <= own[:, 1]) & (own[:, 0] <= boxes[:, None, 1])).all(axis=2)
    expected = inside[cells]
    for _ in range(len(cells) + 1):
        found = np.bincount(images.owners, (touches & (expected == hopeful)).any(axis=1)) > 0
        good = found | images.ends if hopeful else ~(found | images.breaks)
        expected = expected & (options & good.reshape(-1, 3, 2).all(axis=2)).any(axis=1)

    fixed_point(partition, inside, cells, images, options, hopeful=hopeful)
    assert inside[cells].tolist() == expected.tolist()
    assert options[expected].any(axis=1).all()


BOUNCING = {
    "step.x": "abs(x + 0.3 * v)",
    "step.v": "-loss * v if x + 0.3 * v < 0 else v + 0.3 * (u - sin(x))",
}
SWINGING = {"flow.x": "v", "flow.v": "u - sin(x) - loss * v"}


@pytest.mark.parametrize("equations", [BOUNCING, pytest.param(SWINGING, marks=pytest.mark.slow)])
def test_images_hold_every_simulated_step(equations):
    system = {
        "outputs": {"u": [-1, 1]},
        "disturbance": {"loss": [0.7, 0.9]},
        "start": {"x": [0, 2], "v": [-2, 2]},
    }
    for key, text in equations.items():
        system.setdefault(key[:4], {})[key[5:]] = text
    system |= {"period": 0.3} if "flow" in system else {}
    problem = problem_of(
        claims_of(read("inputs: x, v\noutput u: from -1 to 1\nu = 0", "idle"), system, always="x < 9")
    )
    plant = OpenFlow(problem, np.zeros((1, 1))) if "flow" in system else OpenLoop(problem)
    env, rng = dpic.make_env({"system": system}), np.random.default_rng(0)
    for seed in range(100):
        state, action = env.reset(seed=seed)[0], rng.uniform(-1, 1, 1).astype(np.float32)
        box, actions = (
            value + rng.uniform(0, 0.2, (2, len(value))) * [[-1], [1]] for value in (state, action)
        )
        images, after = (
            plant.images(box[None], actions[None, None], np.ones((1, 1), bool)),
            env.step(action)[0],
        )
        assert ((images.boxes[:, 0] <= after) & (after <= images.boxes[:, 1])).all(axis=1).any()
        assert (images.boxes[:, 1] - images.boxes[:, 0] < 1.5).all()

from dataclasses import replace

import numpy as np
import pytest

from dpic.learn.search.parameters import Parameters
from dpic.learn.search.settings import Plan
from dpic.learn.search.variants import Layout, Variants
from dpic.policy.text.reader import read

TREE = """inputs: a, b, c
output u: from -9 to 9
output v: from -9 to 9

if a <= 0.25:
    u = 2 * b + 1, v = 0.5
elif b - 2 * c <= 0.5:
    u = -1, v = a - c
else:
    u = 3 * c, v = 0
"""


@pytest.mark.parametrize("splits", ["axis", "linear"])
@pytest.mark.parametrize("linear_leaves", [False, True])
def test_a_row_of_numbers_acts_as_the_tree_that_is_built_from_its_vector(splits, linear_leaves):
    rng, policy = np.random.default_rng(0), read(TREE, "tree")
    obs = rng.normal(size=(400, 3)).astype(np.float32)
    parameters = Parameters(policy, obs, Plan(4, 1, splits, linear_leaves), rng)
    changes = 0.5 * parameters.free * rng.normal(size=(6, len(parameters.start)))
    variants = Variants(Layout(parameters), parameters.start + changes)
    shape, rows = variants.numbered
    for built, row in zip(variants, rows, strict=True):
        slow, fast = (replace(policy, body=body).decisions(obs) for body in (built, shape.body(row)))
        assert np.allclose(slow, fast, atol=1e-4)
        assert not np.allclose(slow, policy.decisions(obs), atol=1e-2)

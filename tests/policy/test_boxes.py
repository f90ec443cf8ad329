import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dpic.base.spans import Span, step
from dpic.expressions import expression as ex
from dpic.policy.boxes import regions, turn_condition
from dpic.policy.tree import Tree
from tests.strategies import edge_rows, policies

MARKS = [-math.inf, -1.0, 0.0, step(0.0, 1, "float32"), 1.0, step(1.0, 1, "float32"), 2.0, math.inf]
PROBES = [math.nan, *MARKS, *(step(mark, way, "float32") for mark in MARKS for way in (1, -1))]
spans = st.builds(Span.of, st.lists(st.tuples(*[st.sampled_from(MARKS)] * 2), max_size=3), st.booleans())


def inside(span, value):
    return span.nan if math.isnan(value) else any(low <= value <= high for low, high in span.ranges)


@given(spans, spans)
def test_spans_behave_as_sets(first, second):
    for value in PROBES:
        assert inside(first & second, value) == (inside(first, value) and inside(second, value))
        assert inside(first | second, value) == (inside(first, value) or inside(second, value))
        assert inside(first.complement("float32"), value) != inside(first, value)
    assert bool(first & second) == any(inside(first & second, value) for value in PROBES)


@given(policies(["tree"], shielded=False))
def test_each_input_lies_in_one_region_and_that_is_its_leafs(policy):
    tree = policy.body.tree
    found = list(regions(tree, policy.inputs.precision))
    for obs in edge_rows(policy, 40).tolist():
        leaves = [
            leaf
            for leaf, box, turns in found
            if all(inside(span, obs[index]) for index, span in box.items())
            and all(ex.holds(turn_condition(tree, *turn), obs) for turn in turns)
        ]
        assert leaves == [tree.leaf(obs)]


def test_sets_of_categories_do_not_multiply_the_regions():
    depth = 40  # each level asks whether its input is in (0, 1] or (2, 3], which makes 2**40 paths
    level = np.repeat(np.arange(depth), 4)
    node, out, onward = np.arange(4 * depth), 4 * depth + 1, 4 * level + 4
    left = np.where(node % 2, onward, out)
    right = np.where(node % 4 == 3, out, node + 1)
    tree, _ = Tree.from_nodes(
        term=[*level, 0, 0],
        threshold=[*node % 4, 0, 0],
        nan_left=np.zeros(out + 1),
        left=[*left, -1, -1],
        right=[*right, -1, -1],
        weight=np.ones(out + 1),
    )
    assert len(list(regions(tree, "float32"))) == depth + 1

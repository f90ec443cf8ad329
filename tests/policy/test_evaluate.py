import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dpic.base.errors import DpicError
from dpic.base.signature import Head, Inputs, Output
from dpic.expressions import expression as ex
from dpic.policy import batch, evaluate
from dpic.policy.bodies import ContinuousTree, DiscreteTree, Ensemble, Member
from dpic.policy.policy import Policy
from dpic.policy.reordering import reordered
from dpic.policy.shield import Clamp, Guard
from dpic.policy.tree import Tree
from tests.strategies import edge_rows, policies

LEAF = Tree([], [], [], [], [], [1])
NEGATIVE = ex.Compare("<", ex.Input(0), ex.Number(0))


def stump(threshold, nan_left=False, term=0, sums=(), n_inputs=1):
    tree = Tree([term], [threshold], [nan_left], [~0], [~1], [0.5, 0.5], sums)
    return Policy(
        inputs=Inputs.numbered(n_inputs), heads=[Head("action", (3, 7))], body=DiscreteTree(tree, [[0], [1]])
    )


@pytest.mark.parametrize("numba_start", [0, math.inf], ids=["compiled", "numpy"])
@given(policy=policies(nonlinear=st.booleans()), count=st.sampled_from([1, 200, 200, 1100]))
def test_the_batch_evaluator_agrees_with_the_reference(monkeypatch, numba_start, policy, count):
    monkeypatch.setattr(batch, "_NUMBA_START_SECONDS", numba_start)
    rows = edge_rows(policy, count)
    expected = [policy.act(row) for row in rows]
    assert [tuple(a) if isinstance(a, list) else a for a in policy.predict(rows).tolist()] == expected
    assert len(policy.predict(rows[:0])) == 0


@given(policies(["tree", "heads", "ensemble", "ensemble-heads"], shielded=True))
def test_a_shield_takes_the_best_allowed_action_only_where_it_must(policy):
    bare = replace(policy, guards=())
    for obs in edge_rows(policy, 30).tolist():
        forbidden = {joint for guard in policy.guards if ex.holds(guard.when, obs) for joint in guard.forbids}
        allowed = [action for joint, action in enumerate(policy.joint_actions) if joint not in forbidden]
        if isinstance(policy.body, Ensemble):
            merit = evaluate.scores(policy.body, obs)
        else:
            merit = policy.leaf_merit[policy.body.tree.leaf(obs)]
        worth = dict(zip(policy.joint_actions, policy.joint_merit(merit), strict=True))
        own = bare.decide(obs)
        assert policy.decide(obs) == (own if own in allowed or not allowed else max(allowed, key=worth.get))


def test_a_wider_input_means_its_nearest_value():
    edge = float(np.float32(0.671))
    policy = stump(edge)
    assert [policy.act([x]) for x in (0.671, edge + 1e-12, edge + 1e-7, -1e300, 1e300)] == [3, 3, 7, 3, 7]


@pytest.mark.parametrize(("nan_left", "action"), [(True, 3), (False, 7)])
def test_nan_takes_the_stored_side(nan_left, action):
    assert stump(0, nan_left).act([math.nan]) == action


def test_a_sum_runs_in_double_in_stored_order():
    term = ex.Sum((1, 1, -1), tuple(map(ex.Input, range(3))))
    policy = stump(0.5, term=~0, sums=[term], n_inputs=3)
    assert policy.act([1e17, 1, 1e17]) == 3  # the 1 is lost
    assert policy.act([1e9, 1, 1e9]) == 7  # as it would be here, in float32


def test_an_ensemble_rounds_in_its_own_precision_and_takes_the_first_best():
    def action(precision):
        body = Ensemble([Member(LEAF, [[2.0**-30]], 1)], [1, 1], [1, 1], precision)
        return Policy(inputs=Inputs.numbered(1), heads=[Head.numbered(2)], body=body).act([0])

    assert (action("float32"), action("float64")) == (0, 1)


def test_a_guard_takes_the_cheapest_allowed_joint_action_unless_none_is():
    heads = [Head("steer", (-1, 0, 1)), Head("throttle", (0, 5))]
    body = DiscreteTree(LEAF, [[0, 1]], cost=[[0, 3, 2, 1, 0]])
    policy = Policy(inputs=Inputs.numbered(1), heads=heads, body=body, guards=[Guard("r", NEGATIVE, (0, 1))])
    assert [policy.act([x]) for x in (1, math.nan, -1)] == [(-1, 5), (-1, 5), (1, 5)]
    assert replace(policy, guards=[Guard("r", NEGATIVE, range(6))]).act([-1]) == (-1, 5)


def test_a_linear_leaf_is_clipped_then_clamped_and_its_constant_covers_nan():
    body = ContinuousTree(LEAF, [[0.25]], [[ex.Sum((2, 1), (ex.Input(0), ex.Number(0.1)))]])
    clamps = [Clamp("r", NEGATIVE, 0, low=-0.5)]
    policy = Policy(inputs=Inputs.numbered(1), outputs=[Output("torque", -2, 2)], body=body, clamps=clamps)
    actions = [policy.act([x]) for x in (0, 9, math.nan, -1)]
    assert actions == [(float(np.float32(0.1)),), (2,), (0.25,), (-0.5,)]


@pytest.mark.parametrize("obs", [[1, 2], [[1]], ["a"], 1])
def test_an_observation_of_the_wrong_shape_is_refused(obs):
    with pytest.raises(DpicError):
        stump(0).act(obs)


@given(policies(n_inputs=3))
def test_a_reordered_policy_acts_alike_on_the_reordered_inputs(policy):
    rows = edge_rows(policy)
    moved = reordered(policy, list("abcd"), [3, 0, 1])
    assert moved.decisions(rows[:, [1, 2, 1, 0]]).tobytes() == policy.decisions(rows).tobytes()

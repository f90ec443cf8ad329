import pickle

import numpy as np
import pytest

import dpic
from dpic.spec.rules import read_rules
from dpic_verify.closed_loop.feedback import Feedback
from tests.verify.closed_loop.worlds import UPRIGHT, WITH_THE_VELOCITY, balancer, example, line, switch


def test_the_shortfall_ranks_policies_by_how_easily_they_fail():
    proved, file = example("mountain-car")
    feedback = Feedback(file)
    feedback.examine(WITH_THE_VELOCITY, 60)
    feedback = pickle.loads(pickle.dumps(feedback))  # as for a worker
    never = switch(2, at=np.inf, values=(0, 1, 2))
    assert (
        1
        >= feedback.shortfall(never)
        > feedback.shortfall(WITH_THE_VELOCITY)
        > feedback.shortfall(proved)
        == 0
    )


def test_a_failing_start_is_remembered_and_its_inputs_are_given():
    system = line("9 if abs(s - 0.3) < 1e-9 and action == 0 else s")
    feedback = Feedback(read_rules({"system": system, "claim": [{"always": "s < 2", "within": 1}]}))
    bad, good = switch(at=0.5), switch(at=0.25)
    assert feedback.shortfall(bad) == 0
    examined = feedback.examine(bad, 60)
    assert not examined.proved
    assert feedback.shortfall(bad) > feedback.shortfall(good) == 0
    assert feedback.observations(bad, examined.starts)[:2, 0].tolist() == [np.float32(0.3), 9]
    examined = feedback.examine(good, 60)
    assert examined.proved
    assert feedback.observations(good, examined.starts).shape == (0, 1)


def test_a_failure_counts_against_a_policy_even_after_its_condition_has_held():
    claim = {"eventually": "abs(velocity) > 0.1", "within": 100}
    feedback = Feedback(read_rules({"system": {"model": "CartPole-v1"}, "claim": [claim]}))
    falls = switch(4, at=np.inf)
    assert feedback.shortfall(falls) > feedback.shortfall(balancer(0.6, 0.5, 8, 1)) == 0
    assert not feedback.examine(falls, 60).proved


def test_the_margin_shortfall_falls_to_nothing_as_a_loop_is_better_damped():
    feedback = Feedback(read_rules({"system": {"model": "CartPole-v1"}, "claim": [{"always": UPRIGHT}]}))
    undamped, light, firm = (
        feedback.margin_shortfall(balancer(0.4, damping, 9, 1)) for damping in (0, 0.2, 0.5)
    )
    assert 1 >= undamped > light > firm == 0
    assert (
        feedback.margin_shortfall(balancer(1.4, 1.15, 4.6, 1)) > 0
    )  # well damped, but it barely catches some starts


def test_a_claim_that_needs_no_invariant_needs_no_margin():
    assert Feedback(example("mountain-car")[1]).margin_shortfall(WITH_THE_VELOCITY) == 0


@pytest.mark.slow
def test_a_low_target_return_does_not_cut_short_the_way_to_a_proof():
    rules = {"system": {"model": "CartPole-v1"}, "claim": [{"always": UPRIGHT}]}
    options = {"max_leaves": 2, "splits": "linear", "steps": 200_000, "max_episode_steps": 100, "workers": 1}
    policy = dpic.distill(
        "bundled:cartpole", "CartPole-v1", target_return=-1e3, rules=rules, notify=print, **options
    )
    assert policy.provenance["claims_proved"]
    assert policy.provenance["target_reached"]

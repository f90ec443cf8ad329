from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dpic.base.signature import Head, Inputs, Output
from dpic.learn import runs
from dpic.learn.fit import fitting
from dpic.learn.fit.goals import Costs, Targets
from dpic.learn.search.budget import BudgetedEvaluator
from dpic.learn.search.cegis import PenalisedEvaluator
from dpic.learn.search.dataset import Dataset
from dpic.learn.search.local_search import mutate
from dpic.learn.search.mutations import Mutator
from dpic.learn.search.parameters import Parameters
from dpic.learn.search.racing import is_good_enough, race
from dpic.learn.search.settings import Plan
from dpic.learn.search.stages import Stage, run_stages
from dpic.learn.search.tuning import poll, tune
from dpic.learn.teaching import Expert
from dpic.learn.template import template_policy
from dpic.policy.bodies import ContinuousTree, DiscreteTree
from dpic.policy.policy import Policy
from dpic.policy.tree import Tree
from dpic.rollout.evaluator import GymnasiumEvaluator
from dpic.rollout.task import open_task
from dpic.rollout.workers import Workers
from tests.rollout import toys


def evaluator_of(env, plan, **kwargs):
    task = open_task(env, kwargs)
    evaluator = BudgetedEvaluator(GymnasiumEvaluator(task, template_policy(task)), plan)
    evaluator.compare([evaluator.inner.template.body], 1)
    return evaluator


def mean_return(evaluator, tree):
    return evaluator.inner.play([(tree, range(100))])[0].returns.mean()


def stump(threshold):
    return DiscreteTree(Tree([0], [threshold], [False], [~0], [~1], [0.5, 0.5]), [[2], [0]])


def fitted(seed, continuous, splits):
    rng = np.random.default_rng(seed)
    obs = (rng.normal(size=(300, 3)) * [1, 100, 0.01] + [0, 500, 0]).astype(np.float32)
    mixed = np.sin((obs - obs.mean(axis=0)) / obs.std(axis=0) @ rng.normal(size=(3, 5)))
    if continuous:
        goal = Targets(mixed[:, :2], -np.ones(2), np.ones(2), linear=True)
        actions = {"outputs": (Output("p", -1, 1), Output("q", -1, 1))}
    else:
        goal, actions = Costs(mixed + 1, (2, 3)), {"heads": (Head.numbered(2, "p"), Head.numbered(3, "q"))}
    policy = Policy(inputs=Inputs(("a", "b", "c")), body=fitting.grow(obs, goal, 5, splits=splits), **actions)
    return policy, Dataset(obs, goal), Plan(5, 1, splits, continuous)


trees = st.builds(fitted, st.integers(0, 999), st.booleans(), st.sampled_from(["axis", "linear"]))


@settings(max_examples=12)
@given(trees)
def test_mutants_keep_to_the_plan_and_leave_their_tree_as_it_was(case):
    policy, data, plan = case
    mutator = Mutator(policy.body, data, plan, np.random.default_rng(0))
    mutants = mutator.mutants(10)
    assert len(mutants) == 10
    for mutant in mutants:
        assert replace(policy, body=mutant).n_leaves <= plan.max_leaves
        assert plan.splits == "linear" or not mutant.tree.sums
    assert mutator.apply({}).tree.splits == policy.body.tree.splits


@settings(max_examples=12)
@given(trees)
def test_parameters_at_their_start_give_the_tree_back(case):
    policy, data, plan = case
    parameters = Parameters(policy, data.obs, plan, np.random.default_rng(0))
    start = np.concatenate([affine.start for affine in parameters.affines])
    again = replace(policy, body=parameters.tree(start)).decisions(data.obs)
    assert (np.abs(again - policy.decisions(data.obs)) > 1e-3).any(axis=1).sum() <= 2
    short = parameters.tree(start, plan.settings.resolution)
    moved = np.abs(replace(policy, body=short).decisions(data.obs) - policy.decisions(data.obs)) > 0.1
    assert moved.any(axis=1).mean() <= 0.02  # only states right beside a threshold


def test_a_test_whose_one_weight_turns_negative_swaps_its_sides():
    template = template_policy(open_task(toys.Line))
    obs = np.random.default_rng(0).normal(size=(50, 2)).astype(np.float32)
    policy = replace(template, body=stump(0.25))
    parameters = Parameters(policy, obs, Plan(2, 1, "linear"), np.random.default_rng(0))
    turned = replace(template, body=parameters.tree(-parameters.affines[0].start))
    assert (turned.decisions(obs) == 2 - policy.decisions(obs)).all()


@settings(max_examples=12)
@given(trees)
def test_a_refit_costs_no_more_than_the_tree_that_it_starts_from(case):
    policy, data, plan = case
    better = fitting.refit(policy.body, data.obs, data.goal, plan.max_leaves, splits=plan.splits)
    before, after = (fitting.mean_cost(each, data.obs, data.goal) for each in (policy.body, better))
    assert better.tree.n_leaves <= plan.max_leaves
    assert after <= 1.02 * before  # a sum's terms have a price, so a shorter one may cost a little more


def test_a_race_ranks_by_return_and_then_by_size():
    padded = DiscreteTree(Tree([0, 1], [0, 0], [False] * 2, [~0, ~1], [1, ~2], [0.3] * 3), [[2], [0], [0]])
    entrants = [stump(0.75), padded, stump(-0.5), stump(0), stump(0.25)]
    assert race(entrants, 3000, evaluator_of(toys.Line, Plan(3, 10_000))) is entrants[3]
    assert race(entrants[:3], 3000, evaluator_of(toys.Line, Plan(3, 10_000))) is padded


@pytest.mark.parametrize("stage", ["mutate", "tune"])
def test_each_search_on_return_mends_a_tree_that_aims_for_the_wrong_place(stage):
    evaluator = evaluator_of(toys.Line, Plan(3, 60_000), home=0.5, length=30)
    label = partial(Dataset.labelled, Expert.for_task(toys.line_teacher, evaluator.inner.task), False)
    found = (tune if stage == "tune" else partial(mutate, label))(stump(0), 60_000, evaluator)
    assert evaluator.spent <= 66_000
    assert mean_return(evaluator, found) > mean_return(evaluator, stump(0)) + 6


def test_tuning_finds_a_linear_leaf_with_no_teacher():
    evaluator = evaluator_of(toys.Glide, Plan(1, 90_000, linear_leaves=True), home=0.3, length=30)
    idle = ContinuousTree(evaluator.inner.template.body.tree, [[0.0]])
    found, _ = run_stages([Stage("", tune, 1)] * 2, idle, 90_000, evaluator, np.inf, id)
    assert mean_return(evaluator, found) > -3 > -8 > mean_return(evaluator, idle)


class Ledge(toys.Line):
    """Each step is free, but for a step forwards on one seed in fifty."""

    def move(self, action):
        return -float(self.np_random_seed % 50 == 49 and action == 1)


def test_a_rare_failure_is_found_and_mended():
    evaluator = evaluator_of(Ledge, Plan(1, 20_000), length=1)
    forwards = DiscreteTree(evaluator.inner.template.body.tree, [[2]])
    label = partial(Dataset.labelled, Expert.for_task(toys.line_teacher, evaluator.inner.task), False)
    assert not is_good_enough(forwards, evaluator, top_return=0)
    assert is_good_enough(mutate(label, forwards, 2000, evaluator), evaluator, top_return=0)


def test_stages_pass_on_their_tree_and_their_spare_steps_until_one_is_good_enough():
    evaluator, calls, kept = evaluator_of(toys.Line, Plan(2, 100_000, target=-3)), [], []
    start, poor, good = stump(5), stump(0.75), stump(0)

    def giving(result):
        return Stage("", lambda tree, steps, _: calls.append((tree, steps)) or result, 1)

    stages = [giving(start), giving(poor), giving(good), giving(start)]
    assert run_stages(stages, start, 12_000, evaluator, 0, kept.append) == (good, True)
    assert calls[:2] == [(start, 2640), (start, 3520)]  # 12% is kept back to test the target
    assert ([tree for tree, _ in calls[2:]], kept) == ([poor], [poor, good])


def test_a_fallback_runs_only_after_a_stage_that_changed_nothing_and_idle_stages_end_the_search():
    evaluator, calls = evaluator_of(toys.Line, Plan(2, 100_000)), []

    def usual(tree, *_):
        calls.append("usual")
        return stump(1) if len(calls) == 1 else tree

    stage = Stage("", usual, 1, optional=True, fallback=lambda tree, *_: calls.append("fallback") or tree)
    run_stages([stage] * 20, stump(0), 1000, evaluator, np.inf, id)
    assert calls == ["usual"] * 2 + ["fallback"] * (evaluator.settings.patience - 1)


def test_a_fault_lowers_the_returns_of_its_own_tree_alone():
    plain = evaluator_of(toys.Line, Plan(2, 1)).inner
    penalised = PenalisedEvaluator(plain, lambda policy: policy.body.tree.threshold[0], 10, Workers())
    jobs = [(stump(0), [1, 2]), (stump(0.5), [1, 2])]
    lost = [a.returns - b.returns for a, b in zip(plain.play(jobs), penalised.play(jobs), strict=True)]
    assert np.allclose(lost, [[0, 0], [7, 7]])


@pytest.mark.parametrize(("pause", "steps"), [(0.0, 6_000_000), (0.002, 100_000)])
def test_a_slow_environment_gets_a_smaller_default_budget(pause, steps):
    expert = Expert.for_task(toys.line_teacher, open_task(toys.Line, {"pause": pause}))
    assert runs.default_steps(expert.task, expert.act) == steps


def test_polling_moves_a_threshold_toward_a_better_return():
    evaluator = evaluator_of(toys.Line, Plan(2, 20_000))
    tree = poll(stump(0.5), 20_000, evaluator)
    assert tree.tree.threshold[0] < 0.5
    assert mean_return(evaluator, tree) > mean_return(evaluator, stump(0.5))

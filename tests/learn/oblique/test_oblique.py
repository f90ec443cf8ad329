from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box
from hypothesis import given, settings
from hypothesis import strategies as st

import dpic
from dpic.expressions.expression import Number
from dpic.expressions.features import read_features
from dpic.learn.features.columns import Columns
from dpic.learn.fit.goals import Targets
from dpic.learn.oblique import soft
from dpic.learn.oblique.exploring import noisy_policy
from dpic.learn.oblique.model import Model, Units
from dpic.learn.oblique.terms import shortened
from dpic.learn.runs import Learner
from dpic.learn.search.settings import Plan, Settings
from dpic.learn.teaching import Expert
from dpic.learn.template import template_policy
from dpic.rollout.evaluator import GymnasiumEvaluator
from dpic.rollout.task import open_task
from tests.rollout import toys

GAINS = np.array([[0.3, -0.2, 0.2, 0.3, -0.3, 0.2, 0, 0], [0, 0.4, 0, 0, 0, 0, 0, 0]])


class Aim(gymnasium.Env):
    """The best first action reads six of the eight inputs, and the best second action one."""

    observation_space, action_space = Box(-1, 1, (8,)), Box(-1, 1, (2,))

    def __init__(self, seen=None):
        self.seen = seen

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def observe(self):
        self.state = self.np_random.uniform(-1, 1, 8).astype(np.float32)
        return self.state

    def step(self, action):
        if self.seen is not None:
            self.seen.append(action[1])
        reward, self.time = 1 - float(((action - GAINS @ self.state) ** 2).sum()), self.time + 1
        return self.observe(), reward, False, self.time == 20, {"high": float(action[0])}


class Idle(toys.Line):
    """Any action will do, and the teacher always takes the same."""

    def observe(self):
        return self.state + 5

    def move(self, action):
        return 1 + self.np_random.random()


def biased_teacher(obs):
    return (obs @ GAINS.T + 0.25).clip(-1, 1).astype(np.float32)


def distill(env=Aim, **options):
    return dpic.distill(biased_teacher, env, **{"max_leaves": 1, "steps": 1000, "workers": 1, **options})


def widths(policy):
    return [sum(not isinstance(part, Number) for part in total.parts) for total in policy.sums]


def drawn(seed, leaves, columns):
    """Observations of unlike scales, and a model on them."""
    rng = np.random.default_rng(seed)
    obs = columns.rows((rng.normal(1, 1, (60, 8)) * 10.0 ** rng.integers(-3, 3, 8)).astype(np.float32))
    obs[:, 2] = 7
    units = Units.of(obs, Targets(rng.uniform(-1, 1, (60, 2)), -np.ones(2), np.ones(2)))
    model = soft.random_model(units, leaves, rng)
    weights = rng.normal(0, 0.4, model.weights.shape) * (rng.random(model.weights.shape) < rng.random())
    return obs, replace(model, weights=weights)


def slowly(model, row, noise):
    """The actions, and how near to a split the row came."""
    units, node, nearest = model.units, 0 if model.n_splits else ~0, np.inf
    while node >= 0:
        margin = model.weights[node] @ row + noise[node]
        node, nearest = model.children[node][int(margin > 0)], min(nearest, abs(margin))
    outputs = model.weights[model.n_splits + 2 * ~node :][:2] @ row + noise[model.n_splits :]
    return (outputs * units.output_spread + units.output_centre).clip(-1, 1), nearest


TEMPLATE = template_policy(open_task(Aim))


@settings(max_examples=20)
@given(st.integers(0, 999), st.integers(1, 6))
def test_a_model_acts_as_its_policy_does_and_is_read_back_from_it(seed, leaves):
    obs, model = drawn(seed, leaves, Columns(TEMPLATE))
    rows = model.units.rows(obs)
    body = model.body(rows)
    assert all(np.float32(weight) == weight for total in body.sums for weight in total.weights)
    for each in body, Model.of(body, model.units).body(rows):
        for row, action in zip(rows, replace(TEMPLATE, body=each).predict(obs), strict=True):
            wanted, nearest = slowly(model, row, np.zeros(leaves + 1))
            assert nearest < 0.05 or action == pytest.approx(wanted, abs=0.05)


@settings(max_examples=20)
@given(st.integers(0, 999), st.integers(1, 4))
def test_noise_reaches_each_split_and_output_beside_a_feature(seed, leaves):
    first = TEMPLATE.inputs.names[0]
    columns = Columns(TEMPLATE, tuple(read_features([f"size = abs({first})"], TEMPLATE.inputs)))
    obs, model = drawn(seed, leaves, columns)
    rows, noise = model.units.rows(obs), np.random.default_rng(seed).normal(size=(60, leaves + 1))
    policy = noisy_policy(model, np.full(len(model.weights), 0.5), rows, columns)
    for row, own, action in zip(rows, noise, policy.predict(np.hstack([obs[:, :8], noise])), strict=True):
        wanted, nearest = slowly(model, row, own / 2)
        assert nearest < 0.05 or action == pytest.approx(wanted, abs=0.05)


def test_a_soft_tree_finds_an_oblique_fold_between_two_saturating_sums():
    rng = np.random.default_rng(0)
    obs = rng.normal(size=(2000, 8)).astype(np.float32)
    actions = np.where(obs.sum(axis=1, keepdims=True) > 1, obs @ GAINS.T, -2 * obs[:, :2]).clip(-1, 1)
    goal = Targets(actions, -np.ones(2), np.ones(2))
    rows = (units := Units.of(obs, goal)).rows(obs)
    body = soft.fitted(soft.random_model(units, 2, rng), rows, goal, 1500, 1, rng).body(rows)
    assert np.quantile(np.abs(replace(TEMPLATE, body=body).predict(obs) - actions), 0.95) < 0.1


def test_a_term_that_is_dropped_is_made_up_for_by_its_twin():
    rng = np.random.default_rng(0)
    obs = rng.normal(size=(500, 8)).astype(np.float32)
    obs[:, 1] = obs[:, 0] + 0.01 * obs[:, 1]
    rows = (units := Units.of(obs, Targets(obs[:, :2], -np.ones(2), np.ones(2)))).rows(obs)
    model = replace(soft.random_model(units, 1, rng), weights=np.tile([0.5, 0.4, 0.01] + [0.0] * 6, (2, 1)))
    for most, worth in (1, 0), (None, 0.01):
        weights = shortened(model, rows, most, worth, Settings()).weights
        assert weights[0] == pytest.approx([0.9] + [0] * 8, abs=0.01)
        assert np.count_nonzero(weights[0, :-1]) == 1


def test_the_gradient_passes_a_poor_teacher_with_a_sum_as_wide_as_the_task_needs():
    teacher = Expert.for_task(biased_teacher, task := open_task(Aim))
    evaluator, brief = (
        GymnasiumEvaluator(task, TEMPLATE),
        Settings(soft_steps=0, least_batch=500, climb_cycles=2),
    )
    tree = Learner(teacher, evaluator).run(Plan(1, 25_000, "linear", True, settings=brief)).tree
    policy, [played] = replace(TEMPLATE, body=tree), evaluator.play([(tree, range(20))])
    assert teacher.play(range(20)).returns.mean() < 18 < 19.5 < played.returns.mean()
    assert widths(policy)[0] >= 6 and widths(policy)[1] < 4
    assert policy.n_parameters == sum(len(total.parts) for total in policy.sums)


@pytest.mark.parametrize("options", [{}, {"splits": "axis"}, {"splits": "linear", "max_leaves": 2}])
def test_no_sum_is_wider_than_the_cap(options):
    assert max(widths(distill(max_terms=2, **options))) == 2


def test_the_cap_holds_for_a_log_and_without_a_teacher(tmp_path):
    obs = np.random.default_rng(0).uniform(-1, 1, (500, 8)).astype(np.float32)
    np.savez(log := tmp_path / "log.npz", observations=obs, actions=obs @ GAINS.T)
    assert [widths(dpic.distill(log, max_leaves=1, max_terms=most)) for most in (None, 3)] == [[6, 1], [3, 1]]
    assert (
        max(widths(dpic.distill(env=Aim, max_leaves=1, max_terms=2, steps=20_000, workers=1)), default=0) <= 2
    )
    with pytest.raises(dpic.DpicError, match="at least 1 term"):
        distill(max_terms=0)


def test_exploring_keeps_the_shield_and_a_resumed_tree_must_fit_the_cap(tmp_path):
    (rules := tmp_path / "rules.toml").write_text('[[rule]]\nname = "low"\nrequire = "action_1 <= 0.1"\n')
    policy = distill(Aim(seen := []), rules=rules, steps=3000)
    # Only the teacher, which plays first, has no shield.
    assert max(seen[len(seen) // 3 :]) <= 0.1 < max(seen)
    assert distill(resume=policy).provenance["mean_return"] >= policy.provenance["mean_return"] - 0.2
    with pytest.raises(dpic.DpicError, match="raise --max-terms"):
        distill(resume=policy, max_terms=2)


@pytest.mark.slow
def test_the_gradient_gives_up_return_to_keep_a_risk(tmp_path):
    risk = '[[risk]]\nname = "gentle"\nfails = "info.high > 0.6"\nat_most = 0.2\n'
    (rules := tmp_path / "rules.toml").write_text(risk)
    policy = distill(rules=rules, steps=200_000)
    assert policy.provenance["risks_held"] and 14 < policy.provenance["mean_return"] < 19.9


@pytest.mark.slow
def test_the_same_seed_gives_the_same_tree_on_any_number_of_workers():
    env = "tests.learn.oblique.test_oblique:Aim"
    assert distill(env, max_leaves=2, steps=20_000) == distill(env, max_leaves=2, steps=20_000, workers=2)


def test_a_teacher_that_fails_outside_the_states_of_the_environment_still_teaches():
    def fussy(obs):
        return np.where(np.abs(obs).max(axis=1, keepdims=True) <= 1, biased_teacher(obs), np.nan)

    assert dpic.distill(fussy, Aim, max_leaves=1, steps=1000, workers=1).provenance["mean_return"] > 16


@pytest.mark.parametrize(
    ("env", "teacher", "leaves"), [(toys.Quiz, toys.quiz_teacher, 2), (Idle, toys.line_teacher, 1)]
)
def test_discrete_actions_get_an_oblique_split_where_one_is_needed(env, teacher, leaves):
    task = open_task(env)
    evaluator = GymnasiumEvaluator(task, template_policy(task))
    brief = Settings(
        least_oblique_steps=0, soft_updates=300, least_batch=500, climb_cycles=1, soft_rounds=(2, 2)
    )
    plan = Plan(2, 6000, settings=brief, chooses_splits=True)
    tree = Learner(Expert.for_task(teacher, task), evaluator).run(plan).tree
    assert tree.tree.n_leaves <= leaves and len(tree.tree.sums) == leaves - 1
    assert evaluator.play([(tree, range(20))])[0].returns.mean() > 11.5

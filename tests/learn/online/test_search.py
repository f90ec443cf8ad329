import itertools
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dpic.base.progress import quiet
from dpic.learn.fit import fitting
from dpic.learn.fit.goals import Costs, Targets
from dpic.learn.online import imitation, runs
from dpic.learn.online.arena import Arena, Pitch
from dpic.learn.online.dials import panel
from dpic.learn.online.edits import Survey
from dpic.learn.online.lessons import Lesson, Shape
from dpic.learn.online.method import Stages
from dpic.learn.online.review import Judge
from dpic.learn.teaching import Tutor
from dpic.policy import batch
from dpic.policy.bodies import DiscreteTree
from dpic.policy.tree import Tree
from dpic.rollout.seeds import training_seeds
from dpic.rollout.task import open_task
from dpic.rollout.workers import Workers
from dpic.workflows.distill_online import blank_policy, dressed
from tests.rollout import toys

IMITATION = Stages(pruning=False, reshaping=False, tuning=False)


def school_of(teacher, env, **kwargs):
    task = open_task(env, kwargs)
    return runs.School(
        Tutor.hired(teacher, task), Pitch(task, partial(dressed, blank_policy(task))), Workers()
    )


def mean_return(school, shape, steps, stages):
    outcome = runs.run(school, runs.Plan(shape, steps, stages=stages), quiet)
    assert outcome.steps <= 1.1 * steps
    return school.pitch.play(outcome.body, range(200)).returns.mean()


def fitted(seed, continuous, splits):
    rng = np.random.default_rng(seed)
    obs = (rng.normal(size=(300, 3)) * [1, 100, 0.01] + [0, 500, 0]).astype(np.float32)
    mixed = np.sin((obs - obs.mean(axis=0)) / obs.std(axis=0) @ rng.normal(size=(3, 5)))
    goal = (
        Targets(mixed[:, :2], -np.ones(2), np.ones(2), linear=True)
        if continuous
        else Costs(mixed + 1, (2, 3))
    )
    return fitting.grow(obs, goal, 5, splits=splits), Lesson(obs, goal), Shape(5, splits, continuous)


trees = st.builds(fitted, st.integers(0, 999), st.booleans(), st.sampled_from(["axis", "linear"]))


@settings(max_examples=12)
@given(trees)
def test_edits_keep_to_the_shape_and_leave_their_tree_as_it_was(case):
    body, lesson, shape = case
    survey = Survey(body, lesson, shape)
    for seed in range(10):
        _, edited = survey.propose(seed)
        assert edited.tree.n_leaves <= shape.max_leaves
        assert shape.splits == "linear" or not edited.tree.sums
    assert survey.edited({}).tree.splits == body.tree.splits


@settings(max_examples=12)
@given(trees)
def test_dials_at_their_start_give_the_tree_back(case):
    body, lesson, shape = case
    board = panel(body, lesson, shape, np.random.default_rng(0))
    start = np.concatenate([dial.start for dial in board.dials])
    cost = fitting.mean_cost(body, lesson.obs, lesson.goal)
    assert fitting.mean_cost(board.body(start), lesson.obs, lesson.goal) == pytest.approx(cost, rel=0.02)
    assert fitting.mean_cost(board.body(start, short=True), lesson.obs, lesson.goal) == pytest.approx(
        cost, rel=0.1
    )
    reached = [np.bincount(batch.leaves(b.tree, lesson.obs)) for b in (body, board.body(start))]
    assert np.abs(np.sort(reached[0]) - np.sort(reached[1])).max() <= 2


def test_a_race_ranks_by_return_and_then_by_size():
    school = school_of(toys.line_teacher, toys.Line)
    arena = Arena(school.pitch, Workers(), training_seeds(0), np.random.default_rng(0), 10_000, quiet)
    arena.pay([school.tutor.play([0])])

    def stump(threshold):
        return DiscreteTree(Tree([0], [threshold], [False], [~0], [~1], [0.5, 0.5]), [[2], [0]])

    padded = DiscreteTree(Tree([0, 1], [0, 0], [False] * 2, [~0, ~1], [1, ~2], [0.3] * 3), [[2], [0], [0]])
    bodies = [stump(0.75), padded, stump(-0.5), stump(0), stump(0.25)]
    assert arena.race(bodies, 3000, 2) == [bodies[3], padded]


@pytest.mark.parametrize("stage", ["reshaping", "tuning"])
def test_each_search_on_return_mends_a_teacher_that_aims_for_the_wrong_place(stage):
    school = school_of(toys.line_teacher, toys.Line, home=0.5, length=30)
    searched = mean_return(school, Shape(3), 90_000, Stages(**{**vars(IMITATION), stage: True}))
    assert searched > mean_return(school, Shape(3), 90_000, IMITATION) + 3


def test_tuning_mends_linear_leaves():
    school, shape = (
        school_of(toys.glide_teacher, toys.Glide, home=0.3, length=30),
        Shape(1, linear_leaves=True),
    )
    assert (
        mean_return(school, shape, 100_000, Stages())
        > -3
        > -8
        > mean_return(school, shape, 20_000, IMITATION)
    )


@pytest.mark.parametrize(("pause", "steps"), [(0.0, 6_000_000), (0.002, 100_000)])
def test_a_slow_environment_gets_a_smaller_default_budget(pause, steps):
    assert runs.default_steps(school_of(toys.line_teacher, toys.Line, pause=pause).tutor) == steps


def test_the_states_before_a_mishap_are_those_whose_next_rewards_fall_below_the_teachers():
    school = school_of("bundled:cartpole", "CartPole-v1")
    shown = school.tutor.play([0], record=True)
    by_angle = DiscreteTree(Tree([3], [0.0], [False], [~0], [~1], [0.5, 0.5]), [[0], [1]])
    played = school.pitch.play(by_angle, range(5), record=True)
    assert played.lengths.max() < 500

    def mishaps(episodes):
        lesson = Lesson.on(episodes, school.tutor, Shape(2))
        return imitation._before_mishaps(lesson, episodes, shown, np.random.default_rng(0))

    last = np.concatenate([played.observations[end - 40 : end] for end in played.lengths.cumsum()])
    assert np.isin(mishaps(played)[0].obs[:, 0], last[:, 0]).mean() > 0.8
    assert mishaps(shown) == []


def test_rare_failures_are_kept_for_edits_and_the_other_extra_episodes_are_not():
    class Ledge(toys.Line):
        def move(self, action):
            return -float(self.np_random_seed % 50 == 49)

    school = school_of(toys.line_teacher, Ledge, length=1)
    arena = Arena(school.pitch, Workers(), itertools.count(), np.random.default_rng(0), 100_000, quiet)
    shown = school.tutor.play([0])
    arena.pay([shown])
    review = Judge(school.tutor, Shape(1), shown).review(arena, blank_policy(school.pitch.task).body, 8)
    assert review.seeds.tolist() == [*range(8), 49]
    assert (list(arena.hard), review.hard.tolist()) == ([49], [False] * 8 + [True])


@settings(max_examples=12)
@given(trees)
def test_a_refit_costs_no_more_than_the_tree_that_it_starts_from(case):
    body, lesson, shape = case
    better = fitting.refit(body, lesson.obs, lesson.goal, shape.max_leaves, splits=shape.splits)
    before, after = (fitting.mean_cost(each, lesson.obs, lesson.goal) for each in (body, better))
    assert better.tree.n_leaves <= shape.max_leaves
    assert after <= 1.02 * before  # a sum's terms have a price, so a shorter one may cost a little more

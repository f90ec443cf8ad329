import numpy as np
import pytest

from dpic.learn.template import template_policy
from dpic.policy.bodies import DiscreteTree
from dpic.rollout.episodes import play
from dpic.rollout.evaluator import GymnasiumEvaluator
from dpic.rollout.task import open_task
from dpic.rollout.workers import Workers
from tests.rollout import toys


@pytest.mark.parametrize("workers", [2, 7])
def test_a_batch_gives_each_job_its_own_episodes_however_it_is_cut(workers):
    task = open_task(toys.Hidden)
    template = template_policy(task)
    jobs = [(DiscreteTree(template.body.tree, [[index]]), range(index, 9)) for index in range(3)]
    whole, cut = (GymnasiumEvaluator(task, template, Workers(n)).play(jobs, states=5) for n in (1, workers))
    for index, (one, other) in enumerate(zip(whole, cut, strict=True)):
        plain = play(task, lambda _, action=index - 1: action, range(index, 9), record=True)
        assert one.returns.tolist() == other.returns.tolist() == plain.returns.tolist()
        assert one.observations.tolist() == other.observations.tolist()
        assert len(one.observations) == 5 * len(one.returns)
        assert np.isin(one.observations, plain.observations).all()
        assert (one.teacher_observations == 10 * one.observations[:, :1]).all()


def test_jobs_for_later_lead_the_next_batch_or_run_when_they_are_needed():
    batches = []
    pool = Workers(2, lambda calls: batches.append([call() for call in calls]) or batches[-1])
    negated = pool.later(lambda job: -job, [1, 2, 3])
    assert pool.map(str, [4, 5]) == ["4", "5"]
    assert (negated(), pool.later(abs, [-6])()) == ([-1, -2, -3], [6])
    assert batches == [[-1, -2, -3, ["4"], ["5"]], [6]]

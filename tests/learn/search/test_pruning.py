from functools import partial

from dpic.learn.search.budget import BudgetedEvaluator
from dpic.learn.search.dataset import Dataset
from dpic.learn.search.pruning import prune
from dpic.learn.search.settings import Plan
from dpic.learn.teaching import Expert
from dpic.policy.text.reader import read
from dpic.rollout.evaluator import GymnasiumEvaluator
from dpic.rollout.task import open_task
from tests.rollout import toys

TREE = """inputs: place, noise
action move: back = -1, stay = 0, on = 1

if place <= -0.1:
    move = on
elif place <= 0.1:
    move = stay
elif noise <= 0.8:
    move = back
else:
    move = stay
"""


def test_a_leaf_that_gains_nothing_goes_and_the_others_stay():
    task, policy = open_task(toys.Named), read(TREE, "tree")
    label = partial(Dataset.labelled, Expert.for_task(toys.line_teacher, task), False)
    evaluator = BudgetedEvaluator(GymnasiumEvaluator(task, policy), Plan(4, 10_000))
    evaluator.compare([policy.body], 1)
    assert prune(label, policy.body, 10_000, evaluator).tree.term.tolist() == [0, 0]

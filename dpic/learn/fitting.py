"""From observations and a goal to a tree. Every function here is deterministic."""

import numpy as np

from dpic.learn import draft, editing
from dpic.learn.draft import Node
from dpic.learn.goals import DEFAULT_CRITERION, Body, Goal, what_leaves_say
from dpic.learn.splitting import Problem
from dpic.policy.errors import DpicError
from dpic.policy.progress import Progress, quiet
from dpic.policy.tree import Tree

_CYCLES = 3
_WORTH_A_CYCLE = 0.99


def fit(
    obs: np.ndarray,
    goal: Goal,
    max_leaves: int,
    *,
    splits: str = "axis",
    criterion: str = DEFAULT_CRITERION,
    min_leaf: int = 1,
    start: Body | None = None,
    rows: np.ndarray | None = None,
    progress: Progress = quiet,
) -> Body:
    """A tidy tree of low cost: grow past the budget, prune back and refit, a few times over."""
    _check_budget(max_leaves)
    problem = Problem(obs, goal, splits, min_leaf, rows)
    finder = problem.finder(criterion)
    root, loss = _first_draft(start, problem), np.inf
    for cycle in range(_CYCLES):
        progress("fitting the tree", cycle / _CYCLES)
        editing.grow(root, problem, finder, 2 * max_leaves)
        editing.prune(root, problem, max_leaves)
        editing.refit(root, problem, passes=3)
        before, loss = loss, editing.total_loss(root, problem)
        if loss >= _WORTH_A_CYCLE * before or loss == 0:
            break
    editing.tidy(root, problem)
    return _finished(root, problem)


def grow(
    obs: np.ndarray,
    goal: Goal,
    max_leaves: int,
    *,
    splits: str = "axis",
    criterion: str = DEFAULT_CRITERION,
    min_leaf: int = 1,
    start: Body | None = None,
) -> Body:
    """Best-first growth, from one leaf or from `start`. Splits that change no action are then merged."""
    _check_budget(max_leaves)
    problem = Problem(obs, goal, splits, min_leaf)
    root = _first_draft(start, problem)
    editing.grow(root, problem, problem.finder(criterion), max_leaves)
    editing.tidy(root, problem)
    return _finished(root, problem)


def refit(body: Body, obs: np.ndarray, goal: Goal, *, splits: str = "axis", passes: int = 3) -> Body:
    """Re-optimise each node with the rest fixed, and drop those that are of no use."""
    root, problem = _draft(body), Problem(obs, goal, splits)
    editing.refit(root, problem, passes)
    return _finished(root, problem)


def prune(body: Body, obs: np.ndarray, goal: Goal, max_leaves: int) -> Body:
    """The cheapest subtree with at most `max_leaves` leaves."""
    _check_budget(max_leaves)
    root, problem = _draft(body), Problem(obs, goal)
    editing.prune(root, problem, max_leaves)
    return _finished(root, problem)


def label(tree: Tree, obs: np.ndarray, goal: Goal) -> Body:
    """The best leaves for a tree's splits."""
    root, problem = draft.from_tree(tree, [None] * tree.n_leaves), Problem(obs, goal)
    editing.label(root, problem)
    return _finished(root, problem)


def tidy(body: Body, obs: np.ndarray, goal: Goal) -> Body:
    """The same actions on `obs`, with no idle split, the shortest thresholds, and fresh shares and costs."""
    root, problem = _draft(body), Problem(obs, goal)
    editing.tidy(root, problem)
    return _finished(root, problem)


def mean_cost(body: Body, obs: np.ndarray, goal: Goal) -> float:
    """The weighted mean cost of the tree's actions."""
    problem = Problem(obs, goal)
    return editing.total_loss(_draft(body), problem) / goal.mass(problem.rows)


def _check_budget(max_leaves: int) -> None:
    if max_leaves < 1:
        raise DpicError(f"a tree has at least 1 leaf, not {max_leaves}")


def _draft(body: Body) -> Node:
    return draft.from_tree(body.tree, what_leaves_say(body))


def _first_draft(start: Body | None, problem: Problem) -> Node:
    return Node(problem.goal.best_leaf(problem.obs, problem.rows)) if start is None else _draft(start)


def _finished(root: Node, problem: Problem) -> Body:
    ends, parts = zip(*draft.routed_leaves(root, problem.obs, problem.rows), strict=True)
    tree = draft.to_tree(root, [problem.goal.mass(rows) for rows in parts])
    return problem.goal.body(tree, [leaf.says for leaf in ends], parts)

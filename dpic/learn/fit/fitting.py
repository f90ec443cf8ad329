"""From observations and a goal to a tree. Every function here is deterministic.

A fit is a few cycles of three steps from `editing`: grow past the leaf budget, prune back to it, and
optimise each node with the rest fixed.
"""

from collections.abc import Sequence

import numpy as np

from dpic.base.progress import Progress, quiet
from dpic.base.signature import Whole
from dpic.learn.fit import draft, editing
from dpic.learn.fit.draft import Node
from dpic.learn.fit.goals import DEFAULT_CRITERION, Body, Goal, leaf_values
from dpic.learn.fit.splitting import Problem
from dpic.policy.tree import Tree

_CYCLES = 3
_WORTH_A_CYCLE = 0.99
_AMPLE_ROWS, _AMPLE_ROWS_A_LEAF = 300_000, 2000


def fit(
    obs: np.ndarray,
    goal: Goal,
    max_leaves: int,
    *,
    splits: str = "axis",
    criterion: str = DEFAULT_CRITERION,
    min_leaf: int = 1,
    rows: np.ndarray | None = None,
    whole: Sequence[Whole | None] = (),
    progress: Progress = quiet,
) -> Body:
    """A tidy tree of low cost on `rows`, by default all: grow past the budget, prune and refit, in cycles."""
    problem = Problem(obs, goal, splits, min_leaf, rows, whole)
    root = _single_leaf(problem)
    ample = max(_AMPLE_ROWS, _AMPLE_ROWS_A_LEAF * max_leaves)
    if len(problem.rows) > 2 * ample:  # the cycles run on a sample, and one short one on everything
        some = problem.rows[np.sort(np.random.default_rng(0).integers(len(problem.rows), size=ample))]
        _cycles(
            root,
            Problem(problem.obs[some], goal.take(some), splits, min_leaf, whole=whole),
            criterion,
            max_leaves,
            progress,
        )
        progress("fitting the tree to all rows", 0.75)
        _cycle(root, problem, criterion, max_leaves, passes=1)
    else:
        _cycles(root, problem, criterion, max_leaves, progress)
    editing.tidy(root, problem)
    return body_of(root, problem)


def _cycles(root: Node, problem: Problem, criterion: str, max_leaves: int, progress: Progress) -> None:
    loss = np.inf
    for cycle in range(_CYCLES):
        progress("fitting the tree", cycle / (_CYCLES + 1))
        _cycle(root, problem, criterion, max_leaves, passes=3)
        before, loss = loss, editing.total_loss(root, problem)
        if loss >= _WORTH_A_CYCLE * before or loss == 0:
            return


def _cycle(root: Node, problem: Problem, criterion: str, max_leaves: int, passes: int) -> None:
    editing.grow(root, problem, problem.finder(criterion), 2 * max_leaves)
    editing.prune(root, problem, max_leaves)
    editing.refit(root, problem, passes)


def refit(
    body: Body,
    obs: np.ndarray,
    goal: Goal,
    max_leaves: int,
    *,
    splits: str = "axis",
    whole: Sequence[Whole | None] = (),
) -> Body:
    """One cycle of `fit` that starts from a tree, and so builds on the work that went into it."""
    root, problem = draft_of(body), Problem(obs, goal, splits, whole=whole)
    _cycle(root, problem, DEFAULT_CRITERION, max_leaves, passes=2)
    editing.tidy(root, problem)
    return body_of(root, problem)


def grow(
    obs: np.ndarray,
    goal: Goal,
    max_leaves: int,
    *,
    splits: str = "axis",
    criterion: str = DEFAULT_CRITERION,
    min_leaf: int = 1,
    spare: int = 0,
) -> Body:
    """Best-first growth, `spare` leaves past the budget and pruned back. Idle splits are then merged."""
    problem = Problem(obs, goal, splits, min_leaf)
    root = _single_leaf(problem)
    editing.grow(root, problem, problem.finder(criterion), max_leaves + spare)
    if spare:
        editing.prune(root, problem, max_leaves)
    editing.tidy(root, problem)
    return body_of(root, problem)


def label(tree: Tree, obs: np.ndarray, goal: Goal) -> Body:
    """The best leaves for a tree's splits."""
    root, problem = draft.from_tree(tree, [None] * tree.n_leaves), Problem(obs, goal)
    editing.label(root, problem)
    return body_of(root, problem)


def tidy(body: Body, obs: np.ndarray, goal: Goal, *, whole: Sequence[Whole | None] = ()) -> Body:
    """The same actions on `obs`, with no idle split, the shortest thresholds, and fresh shares and costs."""
    root, problem = draft_of(body), Problem(obs, goal, whole=whole)
    editing.tidy(root, problem)
    return body_of(root, problem)


def mean_cost(body: Body, obs: np.ndarray, goal: Goal) -> float:
    """The weighted mean cost of the tree's actions."""
    problem = Problem(obs, goal)
    return editing.total_loss(draft_of(body), problem) / goal.mass(problem.rows)


def draft_of(body: Body) -> Node:
    """A body as linked nodes."""
    return draft.from_tree(body.tree, leaf_values(body))


def _single_leaf(problem: Problem) -> Node:
    return Node(problem.best_leaf(problem.rows))


def body_of(root: Node, problem: Problem) -> Body:
    """Linked nodes as a body, with each leaf's share and costs taken from the samples that reach it."""
    ends, parts = zip(*draft.routed_leaves(root, problem.obs, problem.rows), strict=True)
    tree = draft.to_tree(root, [problem.goal.mass(rows) for rows in parts])
    return problem.goal.body(tree, [leaf.value for leaf in ends], parts)

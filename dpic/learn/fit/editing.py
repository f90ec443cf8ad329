"""The changes that fitting makes to a tree of linked nodes, each in place.

`grow` is best-first growth. `prune` finds the best subtree of a given size by dynamic programming. `refit` is
tree alternating optimisation, or TAO (Carreira-Perpiñán and Tavallali, 2018). `tidy` changes no action.
"""

import heapq
from collections.abc import Sequence
from itertools import compress, count

import numpy as np

from dpic.expressions.expression import value_of
from dpic.learn.fit.categories import category_of, regroup
from dpic.learn.fit.cuts import Candidate
from dpic.learn.fit.draft import Node, Split, leaves, nodes, routed, routed_leaves, term_values
from dpic.learn.fit.splitting import Finder, Problem


def grow(root: Node, problem: Problem, finder: Finder, max_leaves: int) -> None:
    """Split the leaf with the greatest gain until there are `max_leaves`, or no leaf can do better."""
    obs, goal = problem.obs, problem.goal
    queue: list[tuple[float, int, Node, Candidate]] = []
    arrival = count()
    fresh: dict[Node, np.ndarray] = {}

    def consider(pairs: Sequence[tuple[Node, np.ndarray]], parent: Candidate | None) -> None:
        wanted = [not goal.settled(rows) for _, rows in pairs]
        if any(wanted):
            candidates = finder([rows for _, rows in pairs], parent)
            for (node, _), candidate, is_wanted in zip(pairs, candidates, wanted, strict=True):
                if is_wanted and candidate.gain > -np.inf:
                    heapq.heappush(queue, (-candidate.gain, next(arrival), node, candidate))

    spare = max_leaves - len(leaves(root))
    for pair in list(routed_leaves(root, obs, problem.rows)) if spare > 0 else ():
        consider([pair], None)
    while queue and spare > 0:
        *_, node, candidate = heapq.heappop(queue)
        node.become(Node(None, split := candidate.split(), (Node(), Node())))
        sides = list(zip(node.children, split.divide(obs, candidate.rows), strict=True))
        fresh.pop(node, None)
        fresh.update(sides)
        if spare := spare - 1:
            consider(sides, candidate)
    for node, rows in fresh.items():
        node.value = problem.best_leaf(rows)


def label(root: Node, problem: Problem) -> None:
    """Give each leaf the value of least cost on the samples that reach it."""
    for node, rows in routed_leaves(root, problem.obs, problem.rows):
        node.value = problem.best_leaf(rows)


def total_loss(root: Node, problem: Problem) -> float:
    reached = routed_leaves(root, problem.obs, problem.rows)
    return float(sum(problem.goal.losses(node.value, problem.obs, rows).sum() for node, rows in reached))


def refit(root: Node, problem: Problem, passes: int) -> None:
    """From the root down, give each node its best split or leaf with the rest of the tree fixed."""
    for _ in range(passes):
        changed = False
        for node, rows in routed(root, problem.obs, problem.rows):
            changed |= _refit_split(node, rows, problem)
            changed |= node.split is None and _refit_leaf(node, rows, problem)
        if not changed:
            return


def _refit_split(node: Node, rows: np.ndarray, problem: Problem) -> bool:
    changed = False
    while node.split is not None:
        saving = savings(node.children[0], node.children[1], rows, problem)
        goes_left = term_values(node.split.term, problem.obs, rows) <= node.split.threshold
        if better := problem.better_split(node.split, rows, saving):
            node.split, swapped = better
            node.children = node.children[::-1] if swapped else node.children
            return True
        # A side that does no better than the other would on its samples only holds leaves back.
        if saving.compress(goes_left).sum() <= 0:
            node.become(node.children[1])
        elif saving.compress(~goes_left).sum() >= 0:
            node.become(node.children[0])
        else:
            break
        changed = True
    return changed


def _refit_leaf(node: Node, rows: np.ndarray, problem: Problem) -> bool:
    obs, goal = problem.obs, problem.goal
    value = problem.best_leaf(rows)
    if value == node.value or goal.losses(value, obs, rows).sum() >= goal.losses(node.value, obs, rows).sum():
        return False
    node.value = value
    return True


def savings(one: Node, other: Node, rows: np.ndarray, problem: Problem) -> np.ndarray:
    """How much less each of these samples loses in the subtree `one` than in `other`."""

    def losses(root: Node) -> np.ndarray:
        for node, here in routed_leaves(root, problem.obs, rows):
            problem.scratch[here] = problem.goal.losses(node.value, problem.obs, here)
        return problem.scratch.take(rows)

    return np.asarray(losses(other) - losses(one))


def prune(root: Node, problem: Problem, max_leaves: int) -> None:
    """Keep the subtree of at most `max_leaves` leaves that costs least; of equals, the smallest."""
    obs, goal = problem.obs, problem.goal
    value, least = {}, {}  # least[node][k] is the node's least loss with exactly k + 1 leaves
    for node, rows in routed(root, obs, problem.rows):
        value[node] = node.value if node.split is None else problem.best_leaf(rows)
        least[node] = np.array([goal.losses(value[node], obs, rows).sum()])
    on_left = {}  # on_left[node][k] is the index into the left child's `least` that attains it
    for node in reversed(list(nodes(root))):
        if node.split is not None:
            left, right = node.children
            below, on_left[node] = _best_pairs(least[left], least[right], max_leaves - 1)
            least[node] = np.append(least[node], below)
    wanted = {root: int((least[root] <= least[root].min() + 1e-12 * least[root][0]).argmax())}
    for node in nodes(root):
        if wanted[node] == 0:
            node.become(Node(value[node]))
        else:
            left, right = node.children
            wanted[left] = int(on_left[node][wanted[node] - 1])
            wanted[right] = wanted[node] - 1 - wanted[left]


def _best_pairs(left: np.ndarray, right: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """For each k below `limit`, the least `left[i] + right[k - i]`, and that i."""
    size = len(left) + len(right) - 1
    least, choice = np.full(size, np.inf), np.zeros(size, int)
    short, long = sorted((left, right), key=len)
    for index, loss in enumerate(short):
        better = np.flatnonzero(loss + long < least[index : index + len(long)])
        least[index + better] = loss + long[better]
        choice[index + better] = index if short is left else better
    return least[:limit], choice[:limit]


def tidy(root: Node, problem: Problem) -> None:
    """Drop the splits that change no sample's action, and shorten the others' thresholds and sets."""
    obs = problem.obs
    names: dict[object, int] = {}
    actions = np.empty(len(obs), np.int32)
    for node, rows in routed_leaves(root, obs, problem.rows):
        actions[rows] = names.setdefault(node.value, len(names))

    def stands_in(subtree: Node, rows: np.ndarray) -> bool:
        probes = rows[:: len(rows) // 4 + 1]  # most subtrees fail at once, and cheaply, on these
        return all(names[_reach(subtree, obs, row).value] == actions[row] for row in probes.tolist()) and all(
            (actions[here] == names[leaf.value]).all() for leaf, here in routed_leaves(subtree, obs, rows)
        )

    # A subtree that has lost a split may now stand in for its sibling, so changes call for another pass.
    changed = True
    while changed:
        changed = False
        pending = [(root, problem.rows)]
        while pending:
            node, rows = pending.pop()
            if node.split is None:
                continue
            values = term_values(node.split.term, obs, rows)
            goes_left = values <= node.split.threshold
            sides = rows.compress(goes_left), rows.compress(~goes_left)
            spare = list(compress(node.children, map(stands_in, node.children, sides[::-1])))
            if spare:
                node.become(min(spare, key=lambda child: len(leaves(child))))
                pending.append((node, rows))
                changed = True
            elif category := category_of(node.split.term, problem.categories):
                pending += zip(node.children, sides, strict=True)
                node.split, swapped = category.parting(*sides)
                node.children = node.children[::-1] if swapped else node.children
            else:
                below = values.compress(goes_left).max()
                above = np.fmin.reduce(values.compress(~goes_left), initial=np.inf)
                node.split = Split.between(node.split.term, float(below), float(above))
                pending += zip(node.children, sides, strict=True)
    if problem.categories:
        regroup(root, obs, problem.rows, problem.categories)


def _reach(node: Node, obs: np.ndarray, row: int) -> Node:
    values = obs[row].tolist()
    while node.split is not None:
        node = node.children[not value_of(node.split.term, values) <= node.split.threshold]
    return node

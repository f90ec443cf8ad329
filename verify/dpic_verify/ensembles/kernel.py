"""Branch and bound for a box in which every tree is decided and each of some scores beats another.

The bound is that of Veritas (Devos, Meert and Davis, 2021), and the search is depth first.

A contest asks that one side's score be greater than the other's, or no less. A node's `best` is the most that
its tree can add to a contest's lead. Their total bounds the lead, up to a known rounding error; within that
error, the scores' own operations are redone on each tree's extreme leaves, which is exact.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from dpic.base.kernels import compiled

EXHAUSTED, FOUND, PAUSED = range(3)

_CHILDREN_DONE = 1 << 32

SPLIT = np.dtype(
    [
        ("threshold", "f8"),
        ("above", "f8"),
        ("child", "u4", 2),
        ("input", "u4"),
        ("cut", "u4"),
        ("nan_left", "?"),
    ],
    align=True,
)


class Forest(NamedTuple):
    """Nodes are numbered splits first, then leaves. A cut is a distinct threshold, sorted input by input."""

    splits: Any  # of SPLIT; `above` is the next value after the threshold
    n_cuts: int


class Contests(NamedTuple):
    """Each array begins with an axis of contests, but `best`.

    A side is 0 for the winner, 1 for the loser. It is the sum, in double, of its parts: a score a head.
    """

    best: Any  # [node, contest]; given for leaves
    lead: Any  # before any tree, with the rounding error added
    error: Any
    strict: Any
    score: Any  # [contest, side, part, node]; given for leaves
    base: Any  # [contest, side, part]
    divisor: Any  # [contest, side, part]
    is_float32: Any  # [contest, side, part]


class Stack(NamedTuple):
    """Boxes still to search, a row each, with each tree's first node that the box may leave undecided."""

    low: Any
    high: Any
    nan: Any
    roots: Any


class _Work(NamedTuple):
    seen: Any  # [split]: the last visit that reached it
    onward: Any  # [split, side]: the next undecided split or leaf
    todo: Any  # the walk's stack
    order: Any  # the undecided splits, children first
    slack: Any  # [contest]
    loss: Any  # [cut, side]: how much of the slack is lost on that side of it
    split_at: Any  # [cut]: an undecided split there, or -1
    touched: Any  # [input, 2]: its first cut with a loss, and one past its last


@compiled(nogil=True)
def search(forest: Forest, contests: Contests, stack: Stack, size: int, visits: int) -> tuple[int, int]:
    """Gives a status and the stack's new size. A box that is found is on top. A full stack pauses."""
    count, inputs = len(forest.splits), stack.low.shape[1]
    work = _Work(
        np.zeros(count, np.int32),
        np.empty((count, 2), np.uint32),
        np.empty(3 * count + 1, np.int64),
        np.empty(count, np.uint32),
        np.empty(len(contests.lead)),
        np.zeros((forest.n_cuts, 2)),
        np.full(forest.n_cuts, -1, np.int64),
        np.empty((inputs, 2), np.int64),
    )
    for visit in range(1, visits + 1):
        if size == 0 or size == len(stack.low):
            break
        top = size - 1
        undecided = _bound(forest.splits, contests.best, stack, top, work, visit)
        if not _is_open(contests, stack.roots[top], undecided, work):
            size -= 1
            continue
        if undecided == 0:
            return FOUND, size
        forced = _follow_best(forest, contests.best, stack, top, work)
        if forced < 0:
            size -= 1
        elif forced == 0:
            split, side = _most_contested(forest.splits, contests.best, stack.roots[top], work)
            for column in range(inputs):
                stack.low[size, column] = stack.low[top, column]
                stack.high[size, column] = stack.high[top, column]
                stack.nan[size, column] = stack.nan[top, column]
            for tree in range(stack.roots.shape[1]):
                stack.roots[size, tree] = stack.roots[top, tree]
            _narrow(stack, top, forest.splits[split], 1 - side)
            _narrow(stack, size, forest.splits[split], side)
            size += 1
    return PAUSED if size else EXHAUSTED, size


@compiled(nogil=True, forceinline=True)
def _skip_decided(splits: Any, low: Any, high: Any, nan: Any, node: Any) -> Any:
    while node < len(splits):
        split = splits[node]
        least, most, is_nan = low[split.input], high[split.input], nan[split.input]
        left = ((least <= split.threshold) & (least <= most)) | (is_nan & split.nan_left)
        right = (most > split.threshold) | (is_nan & (not split.nan_left))
        if left & right:
            break
        node = split.child[1 if right else 0]
    return node


@compiled(nogil=True)
def _bound(splits: Any, best: Any, stack: Stack, top: int, work: _Work, visit: int) -> int:
    """Advance the roots, and fill in `best` for the undecided splits. Gives their number."""
    low, high, nan, roots = stack.low[top], stack.high[top], stack.nan[top], stack.roots[top]
    seen, onward, todo, order = work.seen, work.onward, work.todo, work.order
    undecided = 0
    for tree in range(len(roots)):
        root = _skip_decided(splits, low, high, nan, roots[tree])
        roots[tree], todo[0] = root, root
        pending = 1 if root < len(splits) else 0
        while pending:
            pending -= 1
            node = np.uint32(todo[pending] & ~_CHILDREN_DONE)
            if todo[pending] & _CHILDREN_DONE:
                for contest in range(best.shape[1]):
                    best[node, contest] = max(best[onward[node, 0], contest], best[onward[node, 1], contest])
                order[undecided] = node
                undecided += 1
            elif seen[node] != visit:
                seen[node], todo[pending] = visit, node | _CHILDREN_DONE
                pending += 1
                for side in range(2):
                    child = _skip_decided(splits, low, high, nan, splits[node].child[side])
                    onward[node, side], todo[pending] = child, child
                    pending += child < len(splits)
    return undecided


@compiled(nogil=True)
def _is_open(contests: Contests, roots: Any, undecided: int, work: _Work) -> bool:
    """Whether every contest may still be won. With no split undecided, whether every one is."""
    best = contests.best
    for contest in range(len(contests.lead)):
        slack = contests.lead[contest]
        for root in roots:
            slack += best[root, contest]
        work.slack[contest] = slack
        if slack < 0:
            return False
        if slack <= 2 * contests.error[contest]:
            most = _extreme(contests, contest, 0, roots, undecided, work)
            least = _extreme(contests, contest, 1, roots, undecided, work)
            if most < least or (most == least and contests.strict[contest]):
                return False
    return True


@compiled(nogil=True)
def _extreme(contests: Contests, contest: int, side: int, roots: Any, undecided: int, work: _Work) -> float:
    """The winner's greatest score or the loser's least, rounded just as the policy rounds it."""
    merit = 0.0
    for part in range(contests.base.shape[2]):
        score, is_float32 = contests.score[contest, side, part], contests.is_float32[contest, side, part]
        for place in range(undecided):
            node = work.order[place]
            left, right = score[work.onward[node, 0]], score[work.onward[node, 1]]
            score[node] = min(left, right) if side else max(left, right)
        total = contests.base[contest, side, part]
        for root in roots:  # for a sum or a quotient, rounding through double changes nothing
            total = np.float64(np.float32(total + score[root])) if is_float32 else total + score[root]
        total /= contests.divisor[contest, side, part]
        merit += np.float64(np.float32(total)) if is_float32 else total
    return merit


@compiled(nogil=True)
def _follow_best(forest: Forest, best: Any, stack: Stack, top: int, work: _Work) -> int:
    """Take each turn whose other side would lose a contest. Gives how many, or -1 if they contradict."""
    splits, onward, forced = forest.splits, work.onward, 0
    for contest in range(best.shape[1]):
        for node in stack.roots[top]:
            while node < len(splits):
                left, right = best[onward[node, 0], contest], best[onward[node, 1], contest]
                if abs(left - right) <= work.slack[contest]:
                    break
                side = np.int64(right > left)
                if not _narrow(stack, top, splits[node], side):
                    return -1
                node, forced = onward[node, side], forced + 1
    return forced


@compiled(nogil=True)
def _narrow(stack: Stack, row: int, split: Any, side: int) -> bool:
    """Keep the part of a box that goes to one side of a split. Gives whether any is left."""
    low, high = stack.low[row, split.input], stack.high[row, split.input]
    low, high = (low, min(high, split.threshold)) if side == 0 else (max(low, split.above), high)
    if low > high or (side == 1 and split.threshold == np.inf):
        low, high = np.inf, -np.inf
    stack.low[row, split.input], stack.high[row, split.input] = low, high
    stack.nan[row, split.input] &= split.nan_left == (side == 0)
    return bool(low <= high or stack.nan[row, split.input])


@compiled(nogil=True)
def _most_contested(splits: Any, best: Any, roots: Any, work: _Work) -> tuple[int, int]:
    """The split at which the trees' best leaves disagree most, and its more promising side."""
    onward, loss, split_at, touched = work.onward, work.loss, work.split_at, work.touched
    for column in range(len(touched)):
        touched[column, 0], touched[column, 1] = len(split_at), 0
    for contest in range(best.shape[1]):
        weight = 1 / (work.slack[contest] + 1e-300)
        for node in roots:
            while node < len(splits):
                split = splits[node]
                left, right = best[onward[node, 0], contest], best[onward[node, 1], contest]
                side = np.uint32(right > left)
                loss[split.cut, np.uint32(1) - side] += min(abs(left - right) * weight, 1.0)
                split_at[split.cut] = node
                touched[split.input, 0] = min(touched[split.input, 0], split.cut)
                touched[split.input, 1] = max(touched[split.input, 1], split.cut + 1)
                node = onward[node, side]

    record, choice = -1.0, (0, 0)
    for column in range(len(touched)):
        # Going left of a cut also goes left of all above it, and going right goes right of all below.
        on_left, on_right = 1e-3, 1e-3
        for cut in range(touched[column, 0], touched[column, 1]):
            on_left += loss[cut, 0]
        for cut in range(touched[column, 0], touched[column, 1]):
            if split_at[cut] >= 0:
                on_right += loss[cut, 1]
                if on_left * on_right > record:
                    record, choice = on_left * on_right, (split_at[cut], int(on_right < on_left))
                on_left -= loss[cut, 0]
                loss[cut, 0], loss[cut, 1], split_at[cut] = 0.0, 0.0, -1
    return choice

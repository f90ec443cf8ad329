"""The leaves and scores of many rows, by numba kernels. `batch` uses them once that saves time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from dpic.base.kernels import compiled
from dpic.expressions.expression import Input
from dpic.policy.bodies import Ensemble
from dpic.policy.tree import Tree

_BLOCK = 1024  # rows that walk together, so that one row's loads overlap with the others'

_SPLIT = np.dtype([("threshold", "f8"), ("child", "i4", 2), ("term", "i4"), ("nan_left", "?")], align=True)


class _Forest(NamedTuple):
    """Trees laid end to end. Children and sums are numbered within their tree, as in `Tree`."""

    splits: NDArray[Any]
    first_split: NDArray[np.int64]  # for each tree, and one past the last
    first_sum: NDArray[np.int64]  # for each tree
    first_product: NDArray[np.int64]  # for each sum, and one past the last
    input: NDArray[np.int64]  # for each product
    weight: NDArray[np.float64]


_laid_out: WeakKeyDictionary[Tree | Ensemble, Any] = WeakKeyDictionary()


def leaves(tree: Tree, rows: NDArray[np.floating]) -> NDArray[np.int64]:
    if tree not in _laid_out:
        _laid_out[tree] = _forest([tree])
    return np.asarray(_leaves(_laid_out[tree], rows))


def totals(ensemble: Ensemble, rows: NDArray[np.floating]) -> NDArray[np.floating]:
    """An ensemble's scores before the divisor."""
    if ensemble not in _laid_out:
        members = ensemble.members
        _laid_out[ensemble] = (
            _forest([member.tree for member in members]),
            np.concatenate([member.score.ravel() for member in members]).astype(ensemble.precision),
            _starts([member.score.size for member in members]),
            np.array([(member.column, member.score.shape[1]) for member in members]),
        )
    summed = np.tile(ensemble.base.astype(ensemble.precision), (len(rows), 1))
    _add_scores(*_laid_out[ensemble], rows, summed)
    return summed


def _starts(lengths: Sequence[int]) -> NDArray[np.int64]:
    return np.cumsum([0, *lengths], dtype=np.int64)


def _forest(trees: Sequence[Tree]) -> _Forest:
    splits = np.zeros(sum(tree.n_splits for tree in trees), _SPLIT)
    for name in ("threshold", "term", "nan_left"):
        splits[name] = np.concatenate([getattr(tree, name) for tree in trees])
    splits["child"] = np.concatenate([np.column_stack((tree.right, tree.left)) for tree in trees])
    sums = [term for tree in trees for term in tree.sums]
    return _Forest(
        splits,
        _starts([tree.n_splits for tree in trees]),
        _starts([len(tree.sums) for tree in trees]),
        _starts([len(term.parts) for term in sums]),
        np.array([part.index for term in sums for part in term.parts if isinstance(part, Input)], np.int64),
        np.array([weight for term in sums for weight in term.weights], np.float64),
    )


@compiled(nogil=True)
def _walk(forest: _Forest, tree: int, rows: Any, node: Any, walking: Any) -> None:
    """Leave in `node[row]` the `~leaf` that each row reaches. `walking` is room for those on their way."""
    splits = forest.splits[forest.first_split[tree] : forest.first_split[tree + 1]]
    first_product = forest.first_product[forest.first_sum[tree] :]
    inputs, weights = forest.input, forest.weight
    count = len(rows) if len(splits) else 0
    for row in range(len(rows)):
        node[row], walking[row] = (0 if count else ~0), row
    while count:
        kept = 0
        for place in range(count):
            row = walking[uint64(place)]
            split = splits[uint64(node[row])]
            if split.term >= 0:
                value = np.float64(rows[row, uint64(split.term)])
            else:
                value = np.float64(-0.0)
                for product in range(first_product[~split.term], first_product[~split.term + 1]):
                    value += weights[product] * rows[row, inputs[product]]
            child = split.child[uint64((value <= split.threshold) | (split.nan_left & (value != value)))]
            node[row], walking[uint64(kept)] = child, row
            kept += child >= 0  # no branch: which rows go on cannot be predicted
        count = kept


@compiled(nogil=True)
def _leaves(forest: _Forest, rows: Any) -> Any:
    node, walking = np.empty(len(rows), np.int64), np.empty(_BLOCK, np.uint32)
    for start in range(0, len(rows), _BLOCK):
        _walk(forest, np.int64(0), rows[start : start + _BLOCK], node[start : start + _BLOCK], walking)
    return np.invert(node, node)


@compiled(nogil=True)
def _add_scores(forest: _Forest, scores: Any, first_score: Any, spans: Any, rows: Any, summed: Any) -> None:
    """`scores` holds each tree's leaves' rows in turn, and `spans[tree]` its first column and its width."""
    node, walking = np.empty(_BLOCK, np.int64), np.empty(_BLOCK, np.uint32)
    for start in range(0, len(rows), _BLOCK):
        block, block_sums = rows[start : start + _BLOCK], summed[start : start + _BLOCK]
        for tree in range(len(spans)):
            _walk(forest, tree, block, node, walking)
            first, column, width = first_score[tree], spans[tree, 0], spans[tree, 1]
            for offset in range(width):
                for row in range(len(block)):
                    block_sums[row, uint64(column + offset)] += scores[
                        uint64(first + ~node[row] * width + offset)
                    ]

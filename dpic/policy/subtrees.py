"""For each node of a tree, sums over the leaves under it."""

import numpy as np
from numpy.typing import NDArray

from dpic.policy.tree import Tree


def per_parent(tree: Tree, leaf_rows: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each node's sum of its leaves' rows, divided evenly among its parents, which is 1 for most nodes.

    A node's number is its row: splits come first, and `~leaf` counts from the end.
    """
    size = tree.n_splits + tree.n_leaves
    parents = np.bincount(np.concatenate([[tree.root], tree.left, tree.right]) % size, minlength=size)
    at_leaves = leaf_rows / parents[tree.n_splits :][::-1, None]
    return np.array(tree.fold(at_leaves, lambda split, left, right: (left + right) / parents[split]))


def shares_and_sizes(tree: Tree) -> tuple[list[float], list[int]]:
    """By a node's number: the share of the samples that a parent sends it, and about how many leaves."""
    shares, sizes = per_parent(tree, np.column_stack([tree.share, np.ones(tree.n_leaves)])).T
    return shares.tolist(), np.maximum(sizes.round(), 1).astype(int).tolist()

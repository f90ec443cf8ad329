"""One tree's splits, in flat arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from dpic.base.errors import DpicError
from dpic.expressions.expression import Condition, Conditional, Input, Number, Sum, is_flat, value_of

Node = tuple[int, float, bool, int, int]  # term, threshold, nan_left, left, right
Result = TypeVar("Result")


def freeze(owner: object, name: str, dtype: DTypeLike, dimensions: int) -> None:
    """Replace a frozen dataclass's field with a private, read-only array."""
    array = np.array(getattr(owner, name), dtype=dtype, order="C")
    if array.ndim != dimensions:
        raise DpicError(f"{name!r} has {array.ndim} dimensions, not {dimensions}")
    array.flags.writeable = False
    object.__setattr__(owner, name, array)


def split_on(condition: Condition) -> Sum:
    """The term of a split that, with the threshold 0.5, goes left where a condition holds."""
    return Sum((1,), (Conditional(condition, Number(0), Number(1)),))


def condition_of(term: Input | Sum) -> Condition | None:
    """The condition from which `split_on` made a term, if it did."""
    match term:
        case Sum((1,), (Conditional(condition, Number(0), Number(1)),)):
            return condition
    return None


@dataclass(frozen=True, eq=False)
class Tree:
    """Split `s` goes to `left[s]` where its term is `<= threshold[s]`, or is NaN and `nan_left[s]`.

    - `term[s]` is an input's index, or `~k` for `sums[k]`. A sum's parts are any values of the inputs,
      such as features.
    - A child is a later split's index, or `~leaf`. Splits may share children.
    - A threshold on an input is a value of the inputs' precision, on a sum any double. It may be infinite.
    - `share[leaf]` is the leaf's share of the samples.
    """

    term: NDArray[np.int64]
    threshold: NDArray[np.float64]
    nan_left: NDArray[np.bool_]
    left: NDArray[np.int64]
    right: NDArray[np.int64]
    share: NDArray[np.float64]
    sums: tuple[Sum, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "threshold", np.add(self.threshold, 0.0))  # one zero: -0.0 splits alike
        object.__setattr__(self, "sums", tuple(self.sums))
        for name in ("term", "left", "right"):
            freeze(self, name, np.int64, 1)
        for name in ("threshold", "share"):
            freeze(self, name, np.float64, 1)
        freeze(self, "nan_left", np.bool_, 1)
        self._check_splits()
        self._check_children()

    def _check_splits(self) -> None:
        if {len(a) for a in (self.threshold, self.nan_left, self.left, self.right)} != {self.n_splits}:
            raise DpicError("a tree's split arrays differ in length")
        if np.isnan(self.threshold).any():
            raise DpicError("a threshold is NaN")
        if self.term.min(initial=0) < -len(self.sums):
            raise DpicError("a split names a sum that does not exist")
        if not all(isinstance(s, Sum) for s in self.sums):
            raise DpicError("a split compares an input or a sum")
        if not (np.isfinite(self.share) & (self.share >= 0)).all():
            raise DpicError("a leaf's share is negative or not finite")

    def _check_children(self) -> None:
        reached = np.concatenate(([self.root], self.left, self.right))
        if reached.min() < -self.n_leaves or reached.max() >= self.n_splits:
            raise DpicError("a split's child is out of range")
        own = np.arange(self.n_splits)
        if any(((child >= 0) & (child <= own)).any() for child in (self.left, self.right)):
            raise DpicError("a split's child comes before it, which would allow a cycle")
        if not np.bincount(reached + self.n_leaves, minlength=self.n_leaves + self.n_splits).all():
            raise DpicError("a node has no parent")

    @property
    def n_splits(self) -> int:
        return len(self.term)

    @property
    def n_leaves(self) -> int:
        return len(self.share)

    @property
    def root(self) -> int:
        return 0 if self.n_splits else ~0

    @cached_property
    def is_flat(self) -> bool:
        """Whether each sum is only a weight for each of some inputs."""
        return all(map(is_flat, self.sums))

    @cached_property
    def splits(self) -> list[Node]:
        """Each split's (term, threshold, nan_left, left, right), for walks in plain Python."""
        columns = (self.term, self.threshold, self.nan_left, self.left, self.right)
        return list(zip(*(column.tolist() for column in columns), strict=True))

    @cached_property
    def depth(self) -> int:
        """The most splits on any path."""
        return self.fold([0] * self.n_leaves, lambda _, left, right: 1 + max(left, right))[self.root]

    def fold(
        self, at_leaves: Iterable[Result], at_split: Callable[[int, Result, Result], Result]
    ) -> list[Result]:
        """A result for each node, from the leaves up. `at_split` gets a split and its children's results.

        A node's number is its place in the list: splits come first, and `~leaf` counts from the end.
        """
        results: list[Any] = [None] * self.n_splits + list(at_leaves)[::-1]
        left, right = self.left.tolist(), self.right.tolist()
        for split in reversed(range(self.n_splits)):
            results[split] = at_split(split, results[left[split]], results[right[split]])
        return results

    def term_of(self, split: int) -> Input | Sum:
        """What a split compares with its threshold."""
        term = int(self.term[split])
        return Input(term) if term >= 0 else self.sums[~term]

    def leaf(self, obs: Sequence[float], path: list[tuple[int, bool]] | None = None) -> int:
        """The leaf that an observation reaches. Each (split, went left) on the way is appended to `path`."""
        splits, node = self.splits, self.root
        while node >= 0:
            term, threshold, nan_left, left, right = splits[node]
            value = obs[term] if term >= 0 else value_of(self.sums[~term], obs)
            goes_left = value <= threshold or (nan_left and value != value)
            if path is not None:
                path.append((node, goes_left))
            node = left if goes_left else right
        return ~node

    @classmethod
    def from_nodes(
        cls,
        *,
        term: ArrayLike,
        threshold: ArrayLike,
        nan_left: ArrayLike,
        left: ArrayLike,
        right: ArrayLike,
        weight: ArrayLike,
        sums: Sequence[Sum] = (),
        root: int = 0,
    ) -> tuple[Tree, NDArray[np.int64]]:
        """Build from arrays with an entry a node, in any order, where a negative `left` marks a leaf.

        Nodes and sums that the root does not reach are dropped, and the rest numbered depth first, so equal
        trees get equal arrays. The leaves' weights become shares. Also gives the node that each leaf was.
        """
        columns = [np.asarray(column) for column in (term, threshold, nan_left, left, right, weight)]
        if any(column.ndim != 1 or column.shape != columns[0].shape for column in columns):
            raise DpicError("a tree's node arrays differ in length")
        terms, thresholds, nan_lefts, lefts, rights, weights = columns
        order = np.array(_parents_first(lefts.tolist(), rights.tolist(), root), dtype=np.int64)
        splits, leaves = order[lefts[order] >= 0], order[lefts[order] < 0]
        number = np.zeros(len(lefts), dtype=np.int64)
        number[splits], number[leaves] = np.arange(len(splits)), ~np.arange(len(leaves))

        used: dict[Sum, int] = {}
        kept = terms[splits].astype(np.int64)
        if kept.min(initial=0) < -len(sums):
            raise DpicError("a split names a sum that does not exist")
        for split in np.flatnonzero(kept < 0):
            kept[split] = ~used.setdefault(sums[~kept[split]], len(used))

        share = weights[leaves].astype(np.float64)
        share = share / share.sum() if share.any() else np.full(len(leaves), 1 / len(leaves))
        children = number[lefts[splits]], number[rights[splits]]
        return cls(kept, thresholds[splits], nan_lefts[splits], *children, share, tuple(used)), leaves


def _parents_first(left: list[Any], right: list[Any], root: int) -> list[int]:
    """The nodes under the root, depth first and left first, each after all of its parents."""
    parents = [0] * len(left)
    pending = [root]
    while pending:
        node = pending.pop()
        if not 0 <= node < len(left):
            raise DpicError("a split's child is out of range")
        parents[node] += 1
        if parents[node] == 1 and left[node] >= 0:
            pending += (right[node], left[node])

    order = []
    pending = [root]
    while pending:
        node = pending.pop()
        parents[node] -= 1
        if parents[node] == 0:
            order.append(node)
            if left[node] >= 0:
                pending += (right[node], left[node])
    if any(parents):
        raise DpicError("a tree's nodes form a cycle")
    return order

"""The three kinds of body: trees, and what their leaves say."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from dpic.base.errors import DpicError
from dpic.base.floats import PRECISIONS, Precision, representable
from dpic.expressions.expression import Sum
from dpic.policy.tree import Tree, freeze

T = TypeVar("T", bound=Hashable)


def _freeze_rows(owner: object, name: str, tree: Tree, dtype: type) -> None:
    """Freeze a field that holds a row of finite numbers for each leaf."""
    freeze(owner, name, dtype, 2)
    rows = getattr(owner, name)
    if len(rows) != tree.n_leaves:
        raise DpicError(f"{name!r} has {len(rows)} rows for {tree.n_leaves} leaves")
    if not (np.abs(rows) < 1e300).all():  # so that no sum of a row overflows
        raise DpicError(f"a leaf's {name} is NaN, infinite or beyond 1e300")


@dataclass(frozen=True, eq=False)
class DiscreteTree:
    """`action[leaf, head]` is an index. `cost` and `score` have a column for each action of each head.

    A cost is the mean over the leaf's samples, lower being better. A score is an imported model's own
    probability or Q-value, higher being better. Neither decides anything until a shield forbids `action`.
    """

    tree: Tree
    action: NDArray[np.int64]
    cost: NDArray[np.float64] | None = None
    score: NDArray[np.float64] | None = None

    def __post_init__(self) -> None:
        _freeze_rows(self, "action", self.tree, np.int64)
        for name in ("cost", "score"):
            if getattr(self, name) is not None:
                _freeze_rows(self, name, self.tree, np.float64)


@dataclass(frozen=True, eq=False)
class ContinuousTree:
    """An output is `constant[leaf, output]`, a float32, unless `formula[leaf][output]` is a sum.

    A sum's value is clipped to the output's bounds, then rounded to float32.
    Where it is NaN, the constant stands. An empty `formula` means constants throughout.
    """

    tree: Tree
    constant: NDArray[np.float64]
    formula: tuple[tuple[Sum | None, ...], ...] = ()

    def __post_init__(self) -> None:
        _freeze_rows(self, "constant", self.tree, np.float64)
        leaves, outputs = self.constant.shape
        formula = tuple(map(tuple, self.formula)) or ((None,) * outputs,) * leaves
        object.__setattr__(self, "formula", formula)
        if not representable(self.constant, "float32"):
            raise DpicError("a leaf's constant is not a float32 value")
        if len(formula) != leaves or any(len(row) != outputs for row in formula):
            raise DpicError("the leaves' formulas and constants differ in shape")
        if not all(isinstance(s, Sum) for s in self.sums):
            raise DpicError("a leaf's formula must be a sum")

    @property
    def sums(self) -> list[Sum]:
        return [formula for row in self.formula for formula in row if formula is not None]


@dataclass(frozen=True, eq=False)
class Member:
    """A tree of an ensemble. It adds the row `score[leaf]` to the totals, from `column` on."""

    tree: Tree
    score: NDArray[np.float64]
    column: int = 0

    def __post_init__(self) -> None:
        _freeze_rows(self, "score", self.tree, np.float64)
        object.__setattr__(self, "column", int(self.column))

    @property
    def columns(self) -> slice:
        return slice(self.column, self.column + self.score.shape[1])


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Scores are `(base + members[0] + members[1] + ...) / divisor`, each step rounded to `precision`.

    There is a column for each action of each head, and a head takes its first best; or a column for each
    continuous output, clipped to its bounds and rounded to float32. Scores are always finite. If it
    `sorts`, as a model of several quantiles does, the outputs take the scores in rising order.
    """

    members: tuple[Member, ...]
    base: NDArray[np.float64]
    divisor: NDArray[np.float64]
    precision: Precision = "float64"
    sorts: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "members", tuple(self.members))
        freeze(self, "base", np.float64, 1)
        freeze(self, "divisor", np.float64, 1)
        if self.precision not in PRECISIONS:
            raise DpicError(f"the scores' precision is {self.precision!r}, not float32 or float64")
        if not self.members:
            raise DpicError("an ensemble has no trees")
        if self.divisor.shape != self.base.shape or not ((self.divisor >= 1) & (self.divisor < 2**31)).all():
            raise DpicError("an ensemble needs a divisor of at least 1 for each score")
        if not all(0 <= m.columns.start < m.columns.stop <= len(self.base) for m in self.members):
            raise DpicError("a tree adds to a score that does not exist")
        numbers = [self.base, self.divisor, *(member.score.ravel() for member in self.members)]
        if not representable(np.concatenate(numbers), self.precision):
            raise DpicError(f"an ensemble's scores are not {self.precision} values")
        largest = float(np.abs(self.base).max()) + sum(float(np.abs(m.score).max()) for m in self.members)
        if not largest < float(np.finfo(self.precision).max) / 1024:
            raise DpicError("an ensemble's scores are so large that their sum could overflow")


Body = DiscreteTree | ContinuousTree | Ensemble


def with_trees(body: Body, changed: Callable[[Tree], Tree]) -> Body:
    """The body with `changed(tree)` in the place of each tree."""
    if isinstance(body, Ensemble):
        return replace(body, members=tuple(replace(m, tree=changed(m.tree)) for m in body.members))
    return replace(body, tree=changed(body.tree))


def count_parameters(body: Body) -> int:
    """Each threshold, each term of a sum, and each action, constant or score that a leaf gives by itself."""
    if isinstance(body, Ensemble):
        trees, count = [m.tree for m in body.members], sum(m.score.size for m in body.members)
    elif isinstance(body, DiscreteTree):
        trees, count = [body.tree], body.action.size
    else:
        trees, count = [body.tree], sum(len(s.parts) if s else 1 for row in body.formula for s in row)
    for tree in trees:
        widths = [len(total.parts) if len(total.parts) > 1 else 0 for total in tree.sums]
        count += tree.n_splits + sum(widths[~term] for term in tree.term[tree.term < 0].tolist())
    return count


def leaf_codes(body: DiscreteTree | ContinuousTree) -> tuple[list[int], list[Any]]:
    """A code for each leaf, and for each code its action, or its constants and formulas."""
    if isinstance(body, DiscreteTree):
        return numbered(map(tuple, body.action.tolist()))
    return numbered(zip(map(tuple, body.constant.tolist()), body.formula, strict=True))


def numbered(items: Iterable[T]) -> tuple[list[int], list[T]]:
    """A code for each item, equal items sharing one, and the item of each code."""
    known: dict[T, int] = {}
    return [known.setdefault(item, len(known)) for item in items], list(known)

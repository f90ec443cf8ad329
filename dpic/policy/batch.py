"""The evaluator for many observations at once. `rows` has an observation a row, in the inputs' precision."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from dpic.base.floats import floor_to
from dpic.expressions import expression as ex
from dpic.expressions.arrays import Rows, holds, value_of
from dpic.policy.bodies import ContinuousTree, DiscreteTree, Ensemble
from dpic.policy.decision import Arithmetic, guarded, outputs
from dpic.policy.function import Function
from dpic.policy.tree import Tree

_GUARDED_AT_ONCE = 1 << 14  # rows; a shield keeps a truth value for each of them and each joint action
_NUMBA_START_SECONDS = 0.5
_numpy_seconds = 0.0


def leaves(tree: Tree, rows: Rows) -> NDArray[np.int64]:
    """The leaf that each row reaches."""
    if _worth_compiling([tree], rows):
        from dpic.policy import walks

        return walks.leaves(tree, np.ascontiguousarray(rows))
    return _leaves_in_numpy(tree, rows)


def _worth_compiling(trees: Sequence[Tree], rows: Rows) -> bool:
    """True once numpy's walks, this one included, would have taken as long as numba takes to start."""
    global _numpy_seconds
    if not all(tree.is_flat for tree in trees):
        return False
    if _numpy_seconds < _NUMBA_START_SECONDS:
        _numpy_seconds += sum(3e-6 * tree.n_splits + 3e-8 * len(rows) for tree in trees)
    return _numpy_seconds >= _NUMBA_START_SECONDS


def _leaves_in_numpy(tree: Tree, rows: Rows) -> NDArray[np.int64]:
    """Each split in turn divides the rows that have arrived at it between its children."""
    reached = np.zeros(len(rows), dtype=np.int64)
    arrivals = {0: [np.arange(len(rows))]}
    for split, (term, threshold, nan_left, *children) in enumerate(tree.splits):
        if split not in arrivals:
            continue
        parts = arrivals.pop(split)
        here = parts[0] if len(parts) == 1 else np.concatenate(parts)
        values = rows[:, term][here] if term >= 0 else value_of(tree.sums[~term], rows[here])
        goes_left = ~(values > threshold) if nan_left else values <= threshold
        for child, going in zip(children, (here.compress(goes_left), here.compress(~goes_left)), strict=True):
            if child < 0:
                reached[going] = ~child
            elif len(going):
                arrivals.setdefault(child, []).append(going)
    return reached


def scores(ensemble: Ensemble, rows: Rows) -> Rows:
    """An ensemble's scores, a row for each observation, in the ensemble's precision."""
    if _worth_compiling([member.tree for member in ensemble.members], rows):
        from dpic.policy import walks

        totals = walks.totals(ensemble, np.ascontiguousarray(rows))
    else:
        totals = np.tile(ensemble.base.astype(ensemble.precision), (len(rows), 1))
        for member in ensemble.members:
            reached = _leaves_in_numpy(member.tree, rows)
            totals[:, member.columns] += member.score.astype(ensemble.precision)[reached]
    return np.asarray(totals / ensemble.divisor.astype(ensemble.precision))


class _Arrays:
    """NumPy's arithmetic, with an entry for each of some rows."""

    number, add, less, equal, negation = np.float64, np.add, np.less, np.equal, np.logical_not
    negative, select = np.negative, staticmethod(np.where)

    def __init__(self, rows: Rows) -> None:
        self._rows = rows

    def minimum(self, left: Any, right: Any) -> Any:
        return np.where(right < left, right, left)  # of two zeros, np.minimum may give either

    def maximum(self, left: Any, right: Any) -> Any:
        return np.where(right > left, right, left)

    def to_float32(self, value: Any) -> Any:
        return value.astype(np.float32).astype(np.float64)

    def floor32(self, value: Any) -> Any:
        return floor_to(value, "float32")

    def all_of(self, tests: Iterable[Any]) -> Any:
        return reduce(np.logical_and, tests, np.True_)

    def any_of(self, tests: Iterable[Any]) -> Any:
        return reduce(np.logical_or, tests, np.False_)

    def condition(self, condition: ex.Condition) -> Any:
        return holds(condition, self._rows)

    def value(self, value: ex.Value) -> Any:
        return value_of(value, self._rows)


def decide(policy: Function, rows: Rows) -> NDArray[Any]:
    """An index for each head, or a float32 for each output, for each row."""
    if isinstance(policy.body, DiscreteTree) and policy.guards and len(rows):
        situations = _situations(policy, policy.body, rows)
        _, first, kind = np.unique(situations, return_index=True, return_inverse=True)
        return _decide(policy, rows[first])[kind]
    return _decide(policy, rows)


def _situations(policy: Function, body: DiscreteTree, rows: Rows) -> NDArray[np.int64]:
    """A number for each row. Those that reach one leaf under the same guards have the same, and act alike."""
    numbers = leaves(body.tree, rows)
    for guard in policy.guards:
        if numbers.max() >= 2**61:
            numbers = np.unique(numbers, return_inverse=True)[1]
        numbers = 2 * numbers + holds(guard.when, rows)
    return numbers


def _decide(policy: Function, rows: Rows) -> NDArray[Any]:
    if policy.guards and len(rows) > _GUARDED_AT_ONCE:
        return np.concatenate([_decide(policy, part) for part in np.array_split(rows, 2)])
    body, ops = policy.body, cast("Arithmetic[Any, Any]", _Arrays(rows))
    merit: Rows
    if isinstance(body, DiscreteTree):
        reached = leaves(body.tree, rows)
        if not policy.guards:
            return body.action[reached]
        own, merit = body.action[reached].T, policy.leaf_merit[reached].T
    else:
        merit = (_leaf_values(body, rows) if isinstance(body, ContinuousTree) else scores(body, rows)).T
        if policy.outputs:
            return np.stack(outputs(ops, policy, list(merit.astype(np.float64))), axis=1, dtype=np.float32)
        own = np.array([merit[columns].argmax(axis=0) for columns in policy.columns])
    chosen = guarded(ops, policy, list(own), list(merit.astype(np.float64))) if policy.guards else list(own)
    return np.stack(chosen, axis=1).astype(np.int64)


def _leaf_values(body: ContinuousTree, rows: Rows) -> Rows:
    reached = leaves(body.tree, rows)
    values = body.constant[reached]
    if not body.sums:
        return values
    groups = np.split(np.argsort(reached), np.bincount(reached, minlength=body.tree.n_leaves).cumsum()[:-1])
    for formulas, here in zip(body.formula, groups, strict=True):
        for output, formula in enumerate(formulas):
            if formula is not None and len(here):
                computed = value_of(formula, rows[here])
                values[here, output] = np.where(np.isnan(computed), values[here, output], computed)
    return values

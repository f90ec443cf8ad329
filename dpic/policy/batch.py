"""The evaluator for many observations at once. `rows` has an observation a row, in the inputs' precision."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from dpic.policy import expression as ex
from dpic.policy.bodies import ContinuousTree, DiscreteTree, Ensemble
from dpic.policy.tree import Tree

if TYPE_CHECKING:
    from dpic.policy.policy import Policy

Rows = NDArray[np.floating]

_CELLS_AT_ONCE = 1 << 22  # bounds the shield's table of rows by joint actions
_NUMBA_START_SECONDS = 0.5
_numpy_seconds = 0.0


def value_of(value: ex.Value, rows: Rows, decisions: NDArray[Any] | None = None) -> NDArray[np.float64]:
    """A value for each row."""
    match value:
        case ex.Input(index):
            return rows[:, index].astype(np.float64)
        case ex.Number(number):
            return np.full(len(rows), number)
        case ex.Action(index, table):
            assert decisions is not None
            chosen = decisions[:, index]
            return np.asarray(chosen if table is None else np.take(table, chosen), dtype=np.float64)
        case ex.Abs(part):
            return np.abs(value_of(part, rows, decisions))
        case ex.Quotient(part, divisor):
            with np.errstate(all="ignore"):
                return value_of(part, rows, decisions) / divisor
    parts = (value_of(part, rows, decisions) for part in value.parts)
    with np.errstate(all="ignore"):
        if isinstance(value, ex.Sum):
            return reduce(np.add, map(np.multiply, value.weights, parts))
        beats = np.less if isinstance(value, ex.Min) else np.greater
        return reduce(lambda best, part: np.where(beats(part, best), part, best), parts)


def holds(condition: ex.Condition, rows: Rows, decisions: NDArray[Any] | None = None) -> NDArray[np.bool_]:
    """Whether a condition holds, for each row."""
    match condition:
        case ex.Compare(name, left, right):
            return ex.COMPARISONS[name](value_of(left, rows, decisions), value_of(right, rows, decisions))
        case ex.IsNan(value):
            return np.isnan(value_of(value, rows, decisions))
        case ex.Not(part):
            return ~holds(part, rows, decisions)
    every = isinstance(condition, ex.AllOf)
    parts = (holds(part, rows, decisions) for part in condition.parts)
    return reduce(np.logical_and if every else np.logical_or, parts, np.full(len(rows), every))


def leaves(tree: Tree, rows: Rows) -> NDArray[np.int64]:
    """The leaf that each row reaches."""
    if _worth_compiling([tree], rows):
        from dpic.policy import walks

        return walks.leaves(tree, np.ascontiguousarray(rows))
    return _sifted(tree, rows)


def _worth_compiling(trees: Sequence[Tree], rows: Rows) -> bool:
    """True once numpy's walks, this one included, would have taken as long as numba takes to start."""
    global _numpy_seconds
    if not all(tree.is_flat for tree in trees):
        return False
    if _numpy_seconds < _NUMBA_START_SECONDS:
        _numpy_seconds += sum(3e-6 * tree.n_splits + 3e-8 * len(rows) for tree in trees)
    return _numpy_seconds >= _NUMBA_START_SECONDS


def _sifted(tree: Tree, rows: Rows) -> NDArray[np.int64]:
    """`leaves` in numpy: each split in turn shares out the rows that have arrived at it."""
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
            totals[:, member.columns] += member.score.astype(ensemble.precision)[_sifted(member.tree, rows)]
    return totals / ensemble.divisor.astype(ensemble.precision)


def decide(policy: Policy, rows: Rows) -> NDArray[Any]:
    """An index for each head, or a float32 for each output, for each row."""
    body = policy.body
    if isinstance(body, DiscreteTree):
        reached = leaves(body.tree, rows)
        if not policy.guards:
            return body.action[reached]
        return _guarded(policy, rows, body.action[reached], policy.leaf_merit[reached])
    if isinstance(body, ContinuousTree):
        return _clamped(policy, rows, _leaf_values(body, rows))
    totals = scores(body, rows)
    if policy.outputs:
        return _clamped(policy, rows, totals)
    own = np.column_stack([totals[:, columns].argmax(axis=1) for columns in policy.columns])
    return _guarded(policy, rows, own, totals) if policy.guards else own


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


def _guarded(policy: Policy, rows: Rows, own: NDArray[np.int64], merit: Rows) -> NDArray[np.int64]:
    joint = np.array(policy.joint_actions)
    own_joint = np.ravel_multi_index(tuple(own.T), [len(head) for head in policy.heads])
    step = _CELLS_AT_ONCE // len(joint)
    for start in range(0, len(rows), step):
        chunk = slice(start, start + step)
        allowed = np.ones((len(rows[chunk]), len(joint)), dtype=bool)
        for guard in policy.guards:
            allowed[np.ix_(holds(guard.when, rows[chunk]), np.array(guard.forbids, np.intp))] = False
        moved = np.flatnonzero(allowed.any(axis=1) & ~allowed[np.arange(len(allowed)), own_joint[chunk]])
        merits = policy.joint_merit(merit[start + moved])
        own[start + moved] = joint[np.where(allowed[moved], merits, -np.inf).argmax(axis=1)]
    return own


def _clamped(policy: Policy, rows: Rows, values: Rows) -> NDArray[np.float32]:
    low = np.tile([output.low for output in policy.outputs], (len(rows), 1))
    high = np.tile([output.high for output in policy.outputs], (len(rows), 1))
    own = _clipped(values, low, high)
    for clamp in policy.clamps:
        applies = holds(clamp.when, rows), clamp.output
        low[applies], high[applies] = (
            np.maximum(low[applies], clamp.low),
            np.minimum(high[applies], clamp.high),
        )
    return np.where(low <= high, _clipped(own, low, high), own)


def _clipped(values: Rows, low: Rows, high: Rows) -> NDArray[np.float32]:
    return np.where(values < low, low, np.where(values > high, high, values)).astype(np.float32)

"""Inputs on either side of each comparison of a shield, at places where that comparison decides the action.

This is modified condition/decision coverage (Chilenski and Miller, 1994), with boundary values. Rows are
first moved until one comparison decides a condition, and then to its boundary by bisection.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise, product

import numpy as np
from numpy.typing import NDArray

from dpic.expressions import arrays
from dpic.expressions import expression as ex
from dpic.expressions.arrays import Rows
from dpic.policy.policy import Policy
from dpic.policy.thresholds import upper_edges
from dpic_codegen.graph import tests_of

Mask = NDArray[np.bool_]

_SPECIAL = [math.nan, math.nan, math.inf, -math.inf, 0.0, -0.0]
_CELLS_AT_ONCE = 1 << 22
_CELLS_IN_ALL = 1 << 18  # rows times comparisons, so that a large shield takes no longer than a small one
_FEWEST_ROWS = 16
_MOST_VALUES = 8
_FINER_INPUTS = 3  # so many float32 values carry the digits of one double


def boundary_rows(policy: Policy, starts: Rows, most: int, wide: bool) -> Iterator[NDArray[np.float64]]:
    """Rows that begin as `starts`, and up to `most` for each way in which a comparison can show.

    With `wide`, they come with the doubles that only just round to them.
    """
    conditions = [part.when for part in policy.shield]
    count = max(_FEWEST_ROWS, min(len(starts), _CELLS_IN_ALL // max(1, len(tests_of(policy)))))
    search = _Search(np.random.default_rng(0))
    # One rule can hide another, so half of the rows lie where no rule applies.
    pool = np.concatenate([starts, search.forced(ex.AnyOf(tuple(conditions)), False, starts)])
    for number, when in enumerate(conditions):
        always, never = (_with_condition(policy, number, truth) for truth in (ex.TRUE, ex.FALSE))
        useful = pool[(always.decisions(pool) != never.decisions(pool)).any(axis=1)]
        chosen = np.concatenate([search.sample(useful, count), search.sample(pool, count // 2)])
        for near, far, kinds in _batches(search.pairs(when, chosen)):
            rows, others = np.concatenate([near, far]), np.concatenate([far, near])
            holds = arrays.holds(when, rows)
            applied, left = always.decisions(rows), never.decisions(rows)
            shows = (holds != np.roll(holds, len(near))) & (applied != left).any(axis=1)
            effect = [np.sign(applied - left)] if policy.outputs else [applied, left]
            ways = [np.tile(kinds, 2), shows, holds, np.isnan(rows).any(axis=1), *effect]
            rank = _rank(np.column_stack(ways), search.rng)
            kept = rank < np.where(shows, most, most // 16)
            yield rows[kept].astype(np.float64)
            if wide:
                yield _widened(rows[kept], others[kept])
    for clamp in policy.clamps:
        output = policy.outputs[clamp.output]
        for limit, level in product(clamp.limits, (output.low, (output.low + output.high) / 2, output.high)):
            rows = search.forced(clamp.when, True, search.sample(pool, count))
            for pair in search.pairs(ex.Compare("<", limit.value, ex.Number(level)), rows):
                yield np.concatenate(pair).astype(np.float64)


def _with_condition(policy: Policy, number: int, when: ex.Condition) -> Policy:
    """The policy with another condition for one of its guards, or of its clamps. It never has both."""
    return replace(
        policy,
        guards=tuple(replace(g, when=when) if k == number else g for k, g in enumerate(policy.guards)),
        clamps=tuple(replace(c, when=when) if k == number else c for k, c in enumerate(policy.clamps)),
    )


def _batches(pairs: Iterator[tuple[Rows, Rows]]) -> Iterator[tuple[Rows, Rows, NDArray[np.int64]]]:
    """Several sets of pairs at once, each pair with the number of its set."""
    while True:
        some, cells = [], 0
        while cells < _CELLS_AT_ONCE and (pair := next(pairs, None)):
            some.append(pair)
            cells += pair[0].size
        if not cells:
            return
        near, far = zip(*some, strict=True)
        yield np.concatenate(near), np.concatenate(far), np.repeat(range(len(near)), list(map(len, near)))


def _rank(keys: NDArray[np.float64], rng: np.random.Generator) -> NDArray[np.int64]:
    """Each row's place, in a random order, among the rows that equal it."""
    order = np.lexsort((rng.random(len(keys)), *keys.T))
    places, rank = np.arange(len(keys)), np.empty(len(keys), dtype=np.int64)
    is_first = np.append(True, (keys[order[1:]] != keys[order[:-1]]).any(axis=1))
    rank[order] = places - np.maximum.accumulate(places * is_first)
    return rank


def _widened(rows: Rows, others: Rows) -> NDArray[np.float64]:
    """Doubles as near to the other rows as can be, which still round to these."""
    return np.where(rows < others, upper_edges(rows), np.where(rows > others, -upper_edges(-rows), rows))


@dataclass(frozen=True)
class _Search:
    """Moves rows, which are in the inputs' precision, one input at a time."""

    rng: np.random.Generator

    def sample(self, rows: Rows, count: int) -> Rows:
        return rows[self.rng.permutation(len(rows))[:count]]

    def pairs(self, condition: ex.Condition, rows: Rows) -> Iterator[tuple[Rows, Rows]]:
        """Sets of pairs of rows that differ in one input, and most likely in one comparison's truth."""
        if isinstance(condition, ex.Not):
            yield from self.pairs(condition.part, rows)
        elif isinstance(condition, ex.Among):
            yield from self.pairs(self._one_of(condition), rows)
        elif isinstance(condition, ex.AllOf | ex.AnyOf):
            open_rows = self.forced(condition, isinstance(condition, ex.AllOf), rows)
            for part in condition.parts:
                yield from self.pairs(part, open_rows)
        elif inputs := sorted(set(ex.inputs_read(condition))):
            columns = self.rng.choice(inputs, len(rows))
            sides = [rows]
            if isinstance(condition, ex.Compare):
                sides = [*self.crossed(condition, rows, columns)]
                yield sides[0], sides[1]
                if inputs[1:]:
                    yield self.crossed_finely(condition, rows, inputs)
                    # A min or max passes over NaN, and then has another boundary.
                    with_nan = _with(rows, self.rng.choice(inputs, len(rows)), math.nan)
                    yield self.crossed(condition, with_nan, columns)
            for side in sides:
                yield side, _with(side, columns, self.rng.choice(_SPECIAL, len(rows)))

    def forced(self, condition: ex.Condition, truth: bool, rows: Rows) -> Rows:
        """The rows, each changed as little as gives the condition that truth, where a way is found."""
        if isinstance(condition, ex.Not):
            return self.forced(condition.part, not truth, rows)
        condition = self._one_of(condition) if isinstance(condition, ex.Among) and truth else condition
        rows, wrong = rows.copy(), np.flatnonzero(arrays.holds(condition, rows) != truth)
        if isinstance(condition, ex.AllOf | ex.AnyOf):
            needs_all = isinstance(condition, ex.AllOf) == truth
            choice = self.rng.integers(max(1, len(condition.parts)), size=len(wrong))
            for k, part in enumerate(condition.parts):
                if len(some := wrong if needs_all else wrong[choice == k]):
                    rows[some] = self.forced(part, truth, rows[some])
        elif len(wrong) and (inputs := sorted(set(ex.inputs_read(condition)))):
            columns, start = self.rng.choice(inputs, len(wrong)), rows[wrong]
            tries = [_with(start, columns, value) for value in (math.nan, 0.0)]
            if isinstance(condition, ex.Compare):
                tries += self.crossed_finely(condition, start, inputs) if condition.operator == "==" else ()
                tries += self.crossed(condition, start, columns)
            for tried in tries:  # the last one that works stands
                works = arrays.holds(condition, tried) == truth
                rows[wrong[works]] = tried[works]
        return rows

    def _one_of(self, among: ex.Among) -> ex.AnyOf:
        """A set as equalities, but only a few of a large one."""
        return ex.Among(among.part, tuple(self.rng.permutation(among.values)[:_MOST_VALUES])).equalities

    def crossed(self, test: ex.Compare, rows: Rows, columns: NDArray[np.int64]) -> tuple[Rows, Rows]:
        """Each row twice, with neighbouring values in its column that lie on either side of the boundary."""
        is_strict = self.rng.random(len(rows)) < 0.5  # so that equality is met from both sides

        def side(rows: Rows) -> Mask:
            left, right = arrays.value_of(test.left, rows), arrays.value_of(test.right, rows)
            return np.where(is_strict, left < right, left <= right)

        at = np.arange(len(rows)), columns
        rows = _with(rows, columns, np.nan_to_num(rows[at]))
        start, far = side(rows), rows[at]
        for values in self._far_values(test, rows, columns):
            far = np.where(side(_with(rows, columns, values)) != start, values, far).astype(rows.dtype)
        # Bisection over the floats' bits reaches two neighbours in as many steps as there are bits.
        inside, outside = (_flipped(end.view(f"i{rows.itemsize}")) for end in (rows[at], far))
        for _ in range(8 * rows.itemsize):
            middle = (inside >> 1) + (outside >> 1) + (inside & outside & 1)
            rows[at] = _flipped(middle).view(rows.dtype)
            same = side(rows) == start
            inside, outside = np.where(same, middle, inside), np.where(same, outside, middle)
        near, far = (_with(rows, columns, _flipped(end).view(rows.dtype)) for end in (inside, outside))
        return near, far

    def _far_values(self, test: ex.Compare, rows: Rows, columns: NDArray[np.int64]) -> Iterator[Rows]:
        """Values that may lie beyond the boundary: the extremes, and where an abs, min or max turns."""
        extreme = np.finfo(rows.dtype).max * self.rng.choice([-1, 1], len(rows))
        yield from (extreme, -extreme)
        turns = [turn for node in ex.walk(test) for turn in _turns(node)]
        # Only innermost ones, which keeps this search from nesting.
        turns = [turn for turn in turns if not any(map(_turns, ex.walk(turn)))]
        for k in self.rng.permutation(len(turns))[:4]:
            yield self.crossed(turns[k], rows, columns)[0][np.arange(len(rows)), columns]

    def crossed_finely(self, test: ex.Compare, rows: Rows, inputs: list[int]) -> tuple[Rows, Rows]:
        """As `crossed`, by one input after another from zero, so that a sum can meet a double exactly."""
        order = self.rng.permuted(np.tile(inputs, (len(rows), 1)), axis=1)
        rows = rows.copy()
        rows[:, inputs] = 0
        for columns in order.T[:_FINER_INPUTS]:
            rows, far = self.crossed(test, rows, columns)
        return rows, far


def _turns(node: ex.Expression) -> list[ex.Compare]:
    """The comparisons that an abs, min or max makes, and the zero at which a power or a root turns."""
    if isinstance(node, ex.Abs | ex.Power | ex.Sqrt):
        return [ex.Compare("<", node.part, ex.Number(0))]
    parts = node.parts if isinstance(node, ex.Min | ex.Max) else ()
    return [ex.Compare("<", *pair) for pair in pairwise(parts)]


def _with(rows: Rows, columns: NDArray[np.int64], values: Rows | float) -> Rows:
    changed = rows.copy()
    changed[np.arange(len(rows)), columns] = values
    return changed


def _flipped(bits: NDArray[np.signedinteger]) -> NDArray[np.signedinteger]:
    """Turns floats' bits into integers of the same order, and back."""
    return np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)

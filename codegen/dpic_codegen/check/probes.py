"""The inputs on which generated code is likeliest to be wrong, and the policy's answers to them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, product

import numpy as np
from numpy.typing import NDArray

from dpic.base import floats
from dpic.base.spans import Span
from dpic.expressions import arrays
from dpic.expressions import expression as ex
from dpic.policy import batch
from dpic.policy.bodies import Ensemble, leaf_codes, numbered
from dpic.policy.boxes import Box, Region, regions, turn_condition
from dpic.policy.conditionals import tree_of
from dpic.policy.policy import Policy
from dpic.policy.thresholds import upper_edges
from dpic.policy.tree import Tree
from dpic_codegen.check.boundaries import boundary_rows
from dpic_codegen.check.crossings import crossings
from dpic_codegen.graph import Graph, graph_of, nodes_of, tests_of
from dpic_codegen.layouts.ensembles import addends_of

Rows = NDArray[np.float64]
Solver = Callable[[Box, Sequence[ex.Condition]], Sequence[float] | None]
"""Finds an input in a box that meets conditions, if it can."""

_SPECIAL = [0.0, -0.0, math.nan, math.inf, -math.inf, 1e-45, -1e-45, 5e-324, -5e-324, 3.4e38, -3.4e38, 1e300]
_CELLS_AT_ONCE = 1 << 22
_REGIONS_A_NODE = 50  # shared children can make exponentially many
_HALVINGS = 64
_BASES = 4  # for the tests inside features, whose effect the rest of a policy may hide at any one row


@dataclass(frozen=True)
class Probes:
    """Rows as a stream of changes, since most differ from the one before in few inputs.

    Change `k` sets input `changed[k]` to `values[k]`; an index past the inputs ends a row. `answers` has,
    for each row, each head's integer value (or else index) or each output, and then the scores if asked for.
    """

    n_inputs: int
    changed: NDArray[np.int64]
    values: NDArray[np.float64]
    answers: Rows
    leaves_reached: int

    def row(self, number: int) -> list[float]:
        stop = np.flatnonzero(self.changed == self.n_inputs)[number]
        row = dict(zip(self.changed[:stop].tolist(), self.values[:stop].tolist(), strict=True))
        return [row[index] for index in range(self.n_inputs)]


def probes(
    policy: Policy,
    *,
    wide: bool,
    scores: bool,
    n_random: int,
    crossed: bool = True,
    solve: Solver | None = None,
) -> Probes:
    """Rows that reach each leaf, and with `crossed` each place where one split decides, with their answers.

    With `wide`, code takes doubles for float32 inputs, and also gets some that only just round.
    """
    reached = [np.zeros(tree.n_leaves, dtype=bool) for tree in policy.trees]
    wide = wide and policy.inputs.precision == "float32"
    changes, answers = [], []
    for rows in chain(_chosen_rows(policy, wide, n_random, crossed), _solved_rows(policy, reached, solve)):
        exact = policy.observations(rows, 2)
        for tree, seen in zip(policy.trees, reached, strict=True):
            seen[batch.leaves(tree, exact)] = True
        changes.append(_changes(rows if wide else exact.astype(np.float64)))
        answers.append(_answers(policy, exact, scores))
    changed, values = map(np.concatenate, zip(*changes, strict=True))
    return Probes(
        len(policy.inputs), changed, values, np.concatenate(answers), int(sum(map(np.sum, reached)))
    )


def _answers(policy: Policy, rows: arrays.Rows, scores: bool) -> Rows:
    answers = policy.decisions(rows).astype(np.float64)
    for column, head in enumerate(policy.heads):
        if head.is_integer:
            answers[:, column] = np.take(np.array(head.values), answers[:, column].astype(np.int64))
    if isinstance(policy.body, Ensemble) and scores:
        return np.hstack([answers, batch.scores(policy.body, rows)])
    return np.hstack([answers, policy.leaf_merit[batch.leaves(policy.trees[0], rows)]]) if scores else answers


def _changes(rows: Rows) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    ended = np.pad(rows, ((0, 0), (0, 1)))
    bits, differs = ended.view(np.uint64), np.ones(ended.shape, dtype=bool)
    differs[1:, :-1] = bits[1:, :-1] != bits[:-1, :-1]
    return np.nonzero(differs)[1], ended[differs]


def _chosen_rows(policy: Policy, wide: bool, n_random: int, crossed: bool) -> Iterator[Rows]:
    rng, marks = np.random.default_rng(0), _marks(policy)
    ordinary = _ordinary_rows(rng, marks, n_random)
    edges = [_around(values, policy.inputs.precision, wide) for values in marks]
    yield ordinary
    at_edges = np.column_stack([rng.choice(values, n_random) for values in edges])
    yield (mixed := np.where(rng.random(ordinary.shape) < rng.random((n_random, 1)), at_edges, ordinary))
    if policy.shield:
        starts = policy.observations(np.concatenate([mixed, _leaf_rows(policy, rng, ordinary)]), 2)
        yield from boundary_rows(policy, starts, max(1, n_random // 32), wide)
    choices = _conditional_trees(policy)
    yield from _straddling_rows(policy, [*policy.trees, *(tree for tree, _ in choices)], ordinary)
    for base in ordinary[: _BASES * bool(choices)]:
        yield from _crossing_rows(policy, [graph for _, graph in choices], base, wide)

    all_regions = (region for tree in policy.trees for region in _regions(policy, tree))
    while boxes := [r.box for r in islice(all_regions, max(1, _CELLS_AT_ONCE // (8 * len(marks))))]:
        yield np.concatenate(list(_corner_rows(boxes, ordinary[0], wide)))
    if crossed:
        yield from _crossing_rows(policy, _graphs(policy), ordinary[0], wide)
    yield from _member_rows(policy, ordinary)


def _conditional_trees(policy: Policy) -> list[tuple[Tree, Graph]]:
    """The tree of each outermost conditional."""
    conditionals = dict.fromkeys(node for node in nodes_of(policy) if isinstance(node, ex.Conditional))
    inner = {part for each in conditionals for part in (each.then, each.otherwise)}
    trees = (tree_of(each, policy.inputs.precision) for each in conditionals if each not in inner)
    return [(tree, graph_of(tree, numbered(values)[0])) for tree, values in trees]


def _member_rows(policy: Policy, ordinary: Rows) -> Iterator[Rows]:
    """Each value of each set of an input, and the whole numbers beside it, in a few ordinary rows."""
    members: dict[int, set[float]] = {}
    for test in tests_of(policy):
        if isinstance(test, ex.Among) and isinstance(test.part, ex.Input):
            beside = (value + step for value in test.values for step in (-1, 0, 1))
            members.setdefault(test.part.index, set()).update(beside)
    for (index, values), base in product(members.items(), ordinary[:_BASES]):
        rows = np.tile(base, (len(values), 1))
        rows[:, index] = sorted(values)
        yield rows


def _regions(policy: Policy, tree: Tree) -> Iterator[Region]:
    return islice(regions(tree, policy.inputs.precision), _REGIONS_A_NODE * (tree.n_splits + tree.n_leaves))


def _marks(policy: Policy) -> list[Rows]:
    """The numbers that each input is compared with."""
    marks: list[list[float]] = [[] for _ in policy.inputs.names]
    for term, threshold, *_ in (split for tree in policy.trees for split in tree.splits if split[0] >= 0):
        marks[term].append(threshold)
    for test in tests_of(policy):
        numbers = {node.value for node in ex.walk(test, into_features=False) if isinstance(node, ex.Number)}
        numbers.update(test.values if isinstance(test, ex.Among) else ())
        for index in ex.inputs_in([test]):
            marks[index] += sorted(numbers)
    return [np.array(values) for values in marks]


def _around(marks: Rows, precision: floats.Precision, wide: bool) -> Rows:
    """Numbers with their neighbours, and the special floats."""
    near = floats.narrowed(marks, precision).astype(np.float64)
    values = np.concatenate([near, floats.above(near, precision), floats.below(near, precision)])
    halfway = [upper_edges(values), floats.above(upper_edges(values), "float64")] if wide else []
    return np.concatenate([values, *halfway, _SPECIAL, [-math.nan]])


def _ordinary_rows(rng: np.random.Generator, marks: list[Rows], count: int) -> Rows:
    """Random rows on the scale of each input's thresholds, and some on larger and smaller scales."""
    columns = []
    for values in marks:
        usual = values[np.abs(values) < 1e30]
        centre, spread = (usual.mean(), usual.std() or 1.0) if len(usual) else (0.0, 1.0)
        columns.append(centre + spread * rng.normal(size=count) * rng.choice([1, 1, 1, 1, 30, 0.03], count))
    return np.column_stack(columns)


def _leaf_rows(policy: Policy, rng: np.random.Generator, ordinary: Rows) -> Rows:
    """Ordinary rows, each moved to the nearest point of a leaf's box, with some NaN where it fits."""
    every = (region.box for tree in policy.trees for region in _regions(policy, tree))
    boxes = list(islice(every, max(1, _CELLS_AT_ONCE // (16 * ordinary.shape[1]))))
    boxes *= max(2, len(ordinary) // len(boxes))
    rows = floats.narrowed(rng.choice(ordinary, len(boxes)), policy.inputs.precision).astype(np.float64)
    is_nan = rng.random(rows.shape) < 0.1
    for row, nans, box in zip(rows, is_nan, boxes, strict=True):
        row[list(box)] = [span.nearest(row[index]) for index, span in box.items()]
        nans[list(box)] &= np.array([span.nan for span in box.values()], dtype=bool)
    return np.where(is_nan, math.nan, rows)


def _straddling_rows(policy: Policy, trees: Sequence[Tree], ordinary: Rows) -> Iterator[Rows]:
    """Pairs of rows as close as can be on either side of a sum's threshold, where rounding decides."""

    def sides(rows: Rows) -> NDArray[np.int64]:
        exact = policy.observations(rows, 2)
        return np.column_stack([batch.leaves(tree, exact) for tree in trees if tree.sums])

    if not any(tree.sums for tree in trees):
        return
    near, far = ordinary[: len(ordinary) // 2], ordinary[::-1][: len(ordinary) // 2]
    differ = ((start := sides(near)) != sides(far)).any(axis=1)
    near, far, start = near[differ], far[differ], start[differ]
    for _ in range(_HALVINGS * bool(differ.any())):
        middle = (near + far) / 2
        same = (sides(middle) == start).all(axis=1, keepdims=True)
        near, far = np.where(same, middle, near), np.where(same, far, middle)
    yield np.concatenate([near, far])


def _corner_rows(boxes: list[Box], base: Rows, wide: bool) -> Iterator[Rows]:
    """In each box: its two extreme corners, each end of a gap, and NaN and minus zero where they fit."""
    boxes = [part for box in boxes for part in _gapless(box)]
    cells = [(row, index, *span[:3]) for row, box in enumerate(boxes) for index, span in box.items()]
    row, index, low, high, nan = np.array(cells, dtype=np.float64).reshape(-1, 5).T
    has_number, has_zero = low <= high, (low <= 0) & (high >= 0)
    corners = [(low, None), (high, None), (np.where(nan, math.nan, low), nan != 0)]
    corners.append((np.where(has_zero, -0.0, high), has_zero))
    if wide:
        corners += [(upper_edges(high), None), (-upper_edges(-low), None)]
    for values, is_new in corners:
        rows = np.tile(base, (len(boxes), 1))
        rows[row.astype(np.int64), index.astype(np.int64)] = np.where(has_number, values, math.nan)
        yield rows if is_new is None else rows[np.unique(row[is_new]).astype(np.int64)]


def _crossing_rows(policy: Policy, graphs: Sequence[Graph], base: Rows, wide: bool) -> Iterator[Rows]:
    """A row for each crossing, as near to the base as its box allows."""
    precision, start = policy.inputs.precision, policy.observations(base, 1).tolist()
    found = (crossing for graph in graphs for crossing in crossings(graph, precision))
    while some := list(islice(found, max(1, _CELLS_AT_ONCE // len(base)))):
        boxes, inputs, is_above = zip(*some, strict=True)
        rows = np.tile(base, (len(some), 1))
        for row, box in zip(rows, boxes, strict=True):
            row[list(box)] = [span.nearest(start[index]) for index, span in box.items()]
        if wide:
            sign, at = np.where(is_above, -1, 1), (np.arange(len(some)), list(inputs))
            rows[at] = sign * upper_edges(sign * rows[at])
        yield rows


def _graphs(policy: Policy) -> list[Graph]:
    """The trees, with one code for leaves that act alike."""
    body = policy.body
    if isinstance(body, Ensemble):
        return [addend.graph for addend in addends_of(body)]
    return [graph_of(body.tree, leaf_codes(body)[0])]


def _gapless(box: Box) -> list[Box]:
    """Boxes inside one that between them have each of its inputs' ranges."""
    ranges = {index: span.ranges for index, span in box.items() if span.gaps}
    return [
        {**box, **{index: Span(*parts[k % len(parts)], box[index].nan) for index, parts in ranges.items()}}
        for k in range(max(map(len, ranges.values()), default=1))
    ]


def _solved_rows(policy: Policy, reached: list[NDArray[np.bool_]], solve: Solver | None) -> Iterator[Rows]:
    """A row for each leaf behind sums that no row has reached by now."""
    for tree, seen in zip(policy.trees, reached, strict=True):
        if solve and tree.sums and not seen.all():
            missed = (region for region in _regions(policy, tree) if not seen[region.leaf])
            found = (solve(box, [turn_condition(tree, *turn) for turn in turns]) for _, box, turns in missed)
            if rows := [row for row in found if row is not None]:
                yield np.array(rows)

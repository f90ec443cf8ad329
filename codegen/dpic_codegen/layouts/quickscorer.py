"""The C layout for ensembles of small trees on few inputs: QuickScorer (Lucchese et al., SIGIR 2015).

Each tree has a bit for each leaf. An input's value rules out the leaves to the left of every split that it
leaves on the right, and the first leaf that no input rules out is the one reached. Values between the same
two thresholds rule out the same leaves, so the masks are looked up, for a group of trees at a time.
"""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np
from numpy.typing import NDArray

from dpic.policy.bodies import Ensemble, numbered
from dpic_codegen.graph import Graph
from dpic_codegen.layouts import ensembles, keys
from dpic_codegen.writer import Lines, Writer

MOST_LEAVES = 64
_GROUP = 16
_MOST_CELLS = 1 << 20

_Test = tuple[int, float, bool, int]
"""A split's input, threshold and whether NaN goes left, and the leaves that remain if it goes right."""


def work(graphs: Sequence[Graph]) -> float:
    """Roughly the instructions that a call takes, or infinity where the layout does not apply."""
    leaves, marks = 1 + max(graph.size() for graph in graphs), _thresholds(graphs)
    groups, bins = -(-len(graphs) // _GROUP), sum(len(thresholds) + 1 for thresholds in marks.values())
    rows = len(marks) * groups + sum(graph.size() for graph in graphs)
    if leaves > MOST_LEAVES or bins * groups + rows * _GROUP > _MOST_CELLS:
        return np.inf
    searching = sum(6 + 4 * len(thresholds).bit_length() for thresholds in marks.values())
    return searching + len(marks) * groups * (6 if leaves <= 32 else 10)


def _thresholds(graphs: Sequence[Graph]) -> dict[int, list[float]]:
    """Each input's thresholds, in order. Infinity ends them, so that NaN has a bin of its own."""
    found: dict[int, set[float]] = {}
    for split in (split for graph in graphs for split in graph.splits):
        assert isinstance(split.term, int)
        found.setdefault(split.term, {np.inf}).add(split.threshold)
    return {index: sorted(found[index]) for index in sorted(found)}


def adding(w: Writer, ensemble: Ensemble, addends: Sequence[ensembles.Addend]) -> Lines:
    """Statements that find all leaves, and then add each tree's scores."""
    graphs = [addend.graph for addend in addends]
    tests, orders = zip(*map(_unfolded, graphs), strict=True)
    groups = [tests[start : start + _GROUP] for start in range(0, len(tests), _GROUP)]
    _define_find_leaves(w, groups, _thresholds(graphs), 32 if max(map(len, orders)) <= 32 else 64)
    finding = [f"{w.private('all')} left;", f"{w.private('find_leaves')}(obs, &left);"]
    lowest_bit = w.private("lowest_bit")
    by_bit = [one._replace(rows=one.rows[order]) for one, order in zip(addends, orders, strict=True)]
    return finding + ensembles.in_a_loop(w, ensemble, by_bit, lambda tree: f"{lowest_bit}(left.tree[{tree}])")


def _define_find_leaves(
    w: Writer, groups: Sequence[Sequence[list[_Test]]], marks: dict[int, list[float]], bits: int
) -> None:
    masks: list[tuple[int, ...]] = []
    ordered: list[int] = []
    rows, starts, searches = [], {}, []
    for index, thresholds in marks.items():
        starts[index] = len(ordered)
        searches.append([(index, step) for step in _steps(len(thresholds) + 1)])
        ordered += [*keys.keys_of(w, thresholds), 0]  # NaN's bin needs no threshold, only a place
        rows.append(np.zeros((len(thresholds) + 1, len(groups)), dtype=np.int64))
        for number, group in enumerate(groups):
            own, table = _masks(group, index)
            rows[-1][:, number] = len(masks) + np.append(np.searchsorted(own, thresholds), len(table) - 1)
            masks += map(tuple, table.astype(f"uint{bits}").tolist())

    codes, distinct = numbered(masks)
    w.table("thresholds", keys.key_kind(w), keys.hexadecimal(ordered))
    w.indices("rows", np.take(codes, np.concatenate(rows)).ravel().tolist())
    listed = [", ".join(keys.hexadecimal(row)) for row in distinct]
    # The searches take their steps in turn, so that they overlap.
    steps = [step for turn in zip_longest(*searches) for step in turn if step]
    sizes = {"groups": len(groups), "group": _GROUP}
    keys.fragment(w, "masks", mask=w.type(f"u{bits}"), masks=listed, starts=starts, steps=steps, **sizes)


def _steps(bins: int) -> list[int]:
    """The steps of a binary search that never has to branch or to look past the end."""
    steps = []
    while bins > 1:
        steps.append(bins // 2)
        bins -= bins // 2
    return steps


def _unfolded(graph: Graph) -> tuple[list[_Test], list[int]]:
    """A tree's tests, and its leaves' codes from left to right. A shared node counts for each way to it."""
    tests, codes, pending = [], [], [graph.root]
    while pending:
        if (node := pending.pop()) < 0:
            codes.append(~node)
            continue
        term, threshold, nan_left, left, right, *_ = graph.splits[node]
        assert isinstance(term, int)
        on_left = ((2 << graph.size(left)) - 1) << len(codes)
        tests.append((term, threshold, nan_left, on_left ^ ((1 << MOST_LEAVES) - 1)))
        pending += (right, left)
    return tests, codes


def _masks(group: Sequence[list[_Test]], index: int) -> tuple[list[float], NDArray[np.uint64]]:
    """A group's thresholds on an input, and its masks: a row for each gap among them, then one for NaN."""
    tests = [(lane, test) for lane, tree in enumerate(group) for test in tree if test[0] == index]
    thresholds = sorted({test[1] for _, test in tests})
    table = np.full((len(thresholds) + 2, _GROUP), np.iinfo(np.uint64).max, dtype=np.uint64)
    for lane, (_, threshold, nan_left, remaining) in tests:
        table[thresholds.index(threshold) + 1 : -1 if nan_left else None, lane] &= np.uint64(remaining)
    return thresholds, table

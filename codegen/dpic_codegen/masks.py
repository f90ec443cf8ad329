"""The C layout for ensembles of small trees on few inputs: bit-vector tables.

Each tree has a bit for each leaf. An input's value rules out the leaves to the left of every split that it
leaves on the right, and the first leaf that no input rules out is the one reached. Values between the same
two thresholds rule out the same leaves, so the masks are looked up, for a group of trees at a time.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dpic_codegen import keys
from dpic_codegen.graph import Graph
from dpic_codegen.writer import Writer, unsigned

MOST_LEAVES = 64
_GROUP = 16
_MOST_CELLS = 1 << 20

_Test = tuple[int, float, bool, int]
"""A split's input, threshold and whether NaN goes left, and the leaves that remain if it goes right."""


def work(graphs: Sequence[Graph]) -> float:
    """Roughly the instructions that a call takes, or infinity where the layout does not apply."""
    leaves = 1 + max(graph.size() for graph in graphs)
    marks = _thresholds(graphs)
    if leaves > MOST_LEAVES or not marks:
        return np.inf
    groups, bins = -(-len(graphs) // _GROUP), _bins(marks)
    rows = len(marks) * groups + sum(graph.size() for graph in graphs)
    if len(marks) * bins * groups + rows * _GROUP > _MOST_CELLS:
        return np.inf
    return len(marks) * (5 * bins.bit_length() + groups * (6 if leaves <= 32 else 10))


def _thresholds(graphs: Sequence[Graph]) -> dict[int, list[float]]:
    """Each input's thresholds, in order. Infinity ends them, so that NaN has a bin of its own."""
    found: dict[int, set[float]] = {}
    for split in (split for graph in graphs for split in graph.splits):
        assert isinstance(split.term, int)
        found.setdefault(split.term, {np.inf}).add(split.threshold)
    return {index: sorted(found[index]) for index in sorted(found)}


def _bins(marks: dict[int, list[float]]) -> int:
    return 1 << max(map(len, marks.values())).bit_length()


def define_leaves(w: Writer, graphs: Sequence[Graph]) -> Sequence[list[int]]:
    """Define `find_leaves(obs, leaves)`, which gives each tree's place in the list of codes returned here."""
    tests, orders = zip(*map(_unfolded, graphs), strict=True)
    kind = "u32" if max(map(len, orders)) <= 32 else "u64"
    marks = _thresholds(graphs)
    bins, groups = _bins(marks), [tests[start : start + _GROUP] for start in range(0, len(tests), _GROUP)]

    masks: list[NDArray[np.uint64]] = []
    rows, count = np.zeros((len(marks), bins, len(groups)), dtype=np.int64), 0
    for number, group in enumerate(groups):
        for place, (index, thresholds) in enumerate(marks.items()):
            own, table = _masks(group, index)
            rows[place, :, number] = count + len(table) - 1
            rows[place, : len(thresholds), number] = count + np.searchsorted(own, thresholds)
            masks.append(table)
            count += len(table)

    padding = (1 << int(keys.key_kind(w)[1:])) - 1
    ordered = [key for t in marks.values() for key in keys.keys_of(w, t) + [padding] * (bins - len(t))]
    w.indices("inputs_read", list(marks))
    w.table("thresholds", keys.key_kind(w), keys.hexadecimal(ordered))
    w.table("rows", unsigned(count), rows.ravel().tolist())
    w.table("masks", kind, keys.hexadecimal(np.concatenate(masks).astype(f"uint{kind[1:]}").ravel().tolist()))
    sizes = {"inputs": len(marks), "bins": bins, "groups": len(groups), "group": _GROUP, "trees": len(graphs)}
    keys.fragment(w, "masks", mask=w.type(kind), **sizes)
    return orders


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

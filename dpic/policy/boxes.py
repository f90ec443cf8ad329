"""The regions of inputs that reach a tree's leaves."""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from dpic.base import floats
from dpic.base.floats import Precision
from dpic.base.spans import ANYTHING, NAN, NOTHING, Span
from dpic.expressions import expression as ex
from dpic.policy.tree import Tree

Box = Mapping[int, Span]
"""The values that each input may take. An input that is not named may take any, NaN included."""


class Region(NamedTuple):
    """The inputs in `box` that also take each (split, goes left) of `turns`, the splits on sums.

    The box is never empty, but the turns may contradict it or each other.
    """

    leaf: int
    box: Box
    turns: tuple[tuple[int, bool], ...]


def regions(tree: Tree, precision: Precision, within: Box | None = None) -> Iterator[Region]:
    """Regions that share no input and cover `within`, one at a time.

    A run of splits on one input counts as one step, so a set of categories makes no more regions than a
    threshold does. Other sharing of children gives a leaf a region for each path, which may be very many.
    """
    splits, ways_on = tree.splits, branching(tree, precision)
    pending: list[tuple[int, Box, tuple[tuple[int, bool], ...]]] = [(tree.root, within or {}, ())]
    while pending:
        node, box, turns = pending.pop()
        if node < 0:
            yield Region(~node, box, turns)
            continue
        term, _, _, left, right = splits[node]
        if term < 0:
            pending += (right, box, (*turns, (node, False))), (left, box, (*turns, (node, True)))
            continue
        for child, span in ways_on(node, box.get(term, ANYTHING)):
            if span:
                pending.append((child, {**box, term: span}, turns))


def branching(tree: Tree, precision: Precision) -> Callable[[int, Span], Iterable[tuple[int, Span]]]:
    """For a split on an input and the values there, each way on, with the values, if any, that take it."""
    splits, above = tree.splits, floats.above(tree.threshold, precision).tolist()
    if tree.n_splits >= tree.n_leaves:  # some children are shared
        return lambda node, span: _exits(tree, node, span, above).items()

    def ways_on(node: int, span: Span) -> Iterable[tuple[int, Span]]:
        _, threshold, nan_left, left, right = splits[node]
        low, high = sides(span, threshold, above[node], nan_left)
        return (right, high), (left, low)

    return ways_on


def sides(span: Span, threshold: float, above: float, nan_left: bool) -> tuple[Span, Span]:
    """The parts of a span that go left and right."""
    left = Span(-math.inf, threshold, nan_left)
    right = Span(above, math.inf, not nan_left) if above > threshold else NOTHING if nan_left else NAN
    return (left, right) if span is ANYTHING else (span & left, span & right)


def _exits(tree: Tree, first: int, span: Span, above: list[float]) -> dict[int, Span]:
    """For each way out of the run of splits on one input that starts at `first`, the values that take it."""
    arrivals, run = {first: [span]}, [first]
    while run:
        node = heapq.heappop(run)  # in order, so every parent has had its turn
        term, threshold, nan_left, *children = tree.splits[node]
        parts = sides(_union(arrivals.pop(node)), threshold, above[node], nan_left)
        for child, side in zip(children, parts, strict=True):
            if side:
                if child >= 0 and tree.splits[child][0] == term and child not in arrivals:
                    heapq.heappush(run, child)
                arrivals.setdefault(child, []).append(side)
    return {child: _union(spans) for child, spans in arrivals.items()}


def _union(spans: list[Span]) -> Span:
    return Span.of((pair for span in spans for pair in span.ranges), any(span.nan for span in spans))


def turn_condition(tree: Tree, split: int, goes_left: bool) -> ex.Condition:
    """When a split sends an input to one side."""
    term, threshold = tree.term_of(split), ex.Number(tree.threshold[split])
    at_most, over = ex.Compare("<=", term, threshold), ex.Compare("<", threshold, term)
    if goes_left == tree.nan_left[split]:
        return ex.Not(over if goes_left else at_most)
    return at_most if goes_left else over

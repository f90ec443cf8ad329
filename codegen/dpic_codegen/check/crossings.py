"""Inputs at which one split alone decides, so that any slip in its test changes the answer.

The corners of the leaves are not enough: just across a corner may lie another leaf that acts alike.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from dpic.base import floats
from dpic.base.spans import ANYTHING, NAN, Span
from dpic.expressions.expression import Sum
from dpic.policy.boxes import Box, sides
from dpic_codegen.graph import Graph

_STEPS_A_SEARCH = 2000
_VISITS_A_SPLIT = 8  # shared children can have exponentially many paths


class Crossing(NamedTuple):
    """In `box`, where `input` has one value, a split's children lead to different codes."""

    box: Box
    input: int
    is_above: bool


def crossings(graph: Graph, precision: floats.Precision) -> Iterator[Crossing]:
    """One for each split on an input and each of its threshold, the next number and NaN, if there is one."""
    above = floats.above([split.threshold for split in graph.splits], precision).tolist()

    def ways(node: int, box: Box) -> list[tuple[int, Box]]:
        """Each child that some of the box reaches, with that part of it."""
        term, threshold, nan_left, left, right, *_ = graph.splits[node]
        if isinstance(term, Sum):
            return [(left, box), (right, box)]
        span = box.get(term, ANYTHING)
        parts = zip((left, right), sides(span, threshold, above[node], nan_left), strict=True)
        return [(child, box if part == span else {**box, term: part}) for child, part in parts if part]

    def differing_box(*start: int, box: Box) -> Box | None:
        """A part of the box in which two nodes lead to different codes, if one is found."""
        pairs = [(max(start), min(start), box)]
        for _ in range(_STEPS_A_SEARCH):
            if not pairs:
                break
            later, other, box = pairs.pop()
            if later < 0 and later != other:
                return box
            if later != other:
                pairs += ((max(child, other), min(child, other), part) for child, part in ways(later, box))
        return None

    visits = [0] * len(graph.splits)
    pending: list[tuple[int, Box]] = [(graph.root, {})]
    while pending:
        node, box = pending.pop()
        if node < 0 or visits[node] == _VISITS_A_SPLIT:
            continue
        visits[node] += 1
        pending += ways(node, box)
        term, threshold, _, left, right, *_ = graph.splits[node]
        if isinstance(term, Sum):
            continue
        for value in (threshold, above[node], math.nan):
            if value in box.get(term, ANYTHING):
                only = NAN if math.isnan(value) else Span(value, value, False)
                if found := differing_box(left, right, box={**box, term: only}):
                    yield Crossing(found, term, value > threshold)

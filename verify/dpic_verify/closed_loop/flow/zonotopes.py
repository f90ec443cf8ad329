"""Sets of states: a zonotope plus a box, cut down to an interval for each variable.

A set is `head`, `generators` and a `count` of the columns in use. It holds the points
`head[CENTRE] + generators @ a + head[RADIUS] * b`, with each entry of a and b from -1 to 1, that lie from
`head[LOW]` to `head[HIGH]`. The zonotope keeps the relations between variables. The intervals keep what is
exact: whole numbers, signs and the limits of a clip.
"""

from __future__ import annotations

import numpy as np

from dpic.base.kernels import inner
from dpic.tape.program import Floats
from dpic_verify.closed_loop.flow.rounding import DOWN, SUMS, TINY, UP, add, around

LOW, HIGH, CENTRE, RADIUS, SPREAD = range(5)  # SPREAD is no less than the sum of the generators' sizes
HEAD_ROWS = 5

_NEGLIGIBLE = 1e-4  # of a variable's spread: a radius below this is not worth a generator


@inner
def set_range(head: Floats, generators: Floats, count: int, row: int, low: float, high: float) -> None:
    """Let a variable be anywhere in a range, whatever the others are."""
    head[LOW, row], head[HIGH, row], head[SPREAD, row] = low, high, 0.0
    head[CENTRE, row], head[RADIUS, row] = around(low, high)
    for column in range(count):
        generators[row, column] = 0.0


@inner
def measure(head: Floats, generators: Floats, count: int, row: int) -> None:
    """Bring a variable's SPREAD up to date, and narrow its interval to the zonotope."""
    spread = 0.0
    for column in range(count):
        spread += abs(generators[row, column])
    head[SPREAD, row] = spread * (1 + SUMS)
    reach = add(head[SPREAD, row], head[RADIUS, row], UP)
    head[LOW, row] = max(head[LOW, row], add(head[CENTRE, row], -reach, DOWN))
    head[HIGH, row] = min(head[HIGH, row], add(head[CENTRE, row], reach, UP))


@inner
def release(head: Floats, generators: Floats, count: int, first: int, last: int) -> int:
    """Make generators of some variables' radii, which a linear map then carries without loss."""
    for row in range(first, last):
        if head[RADIUS, row] > _NEGLIGIBLE * head[SPREAD, row]:
            for other in range(len(generators)):
                generators[other, count] = 0.0
            generators[row, count] = head[RADIUS, row]
            head[SPREAD, row] = add(head[SPREAD, row], head[RADIUS, row], UP)
            head[RADIUS, row] = 0.0
            count += 1
    return count


@inner
def reduce(head: Floats, generators: Floats, count: int, most: int, losses: Floats) -> int:
    """Keep to `most` generators, by boxing those that a box fits best (Girard, 2005)."""
    if count <= most:
        return count
    for column in range(count):
        total, largest = 0.0, 0.0
        for row in range(len(generators)):
            share = abs(generators[row, column]) / (head[SPREAD, row] + head[RADIUS, row] + TINY)
            total, largest = total + share, max(largest, share)
        losses[column] = total - 0.99 * largest
    low, high = 1e-30, 1.0 * len(generators)
    for _ in range(14):
        middle, kept = np.sqrt(low * high), 0
        for column in range(count):
            kept += losses[column] > middle
        low, high = (middle, high) if 4 * kept > 3 * most else (low, middle)
    kept = 0
    for row in range(len(generators)):
        boxed, kept = head[RADIUS, row], 0
        for column in range(count):
            if losses[column] > high:
                generators[row, kept] = generators[row, column]
                kept += 1
            else:
                boxed += abs(generators[row, column])
        head[RADIUS, row] = boxed * (1 + SUMS)
        measure(head, generators, kept, row)
    return kept


@inner
def combine(generators: Floats, count: int, weights: Floats, total: Floats) -> None:
    """`total = weights @ generators`."""
    for column in range(count):
        total[column] = 0.0
    for row in range(len(generators)):
        weight = weights[row]
        if weight != 0:
            for column in range(count):
                total[column] += weight * generators[row, column]

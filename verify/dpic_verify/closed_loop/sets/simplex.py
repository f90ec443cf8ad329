"""Small linear programs by the dual simplex method, with safe bounds (Neumaier and Shcherbina, 2004).

Each variable runs from -1 to 1. A row of `rows` is (limit, slopes...), for `slopes · variables <= limit`. Any
multipliers that are not negative give a valid bound, so an inexact solution costs only tightness.
"""

import math
from typing import NamedTuple

import numpy as np

from dpic.base.kernels import inner, kernel
from dpic.tape.program import Floats, Integers
from dpic_verify.closed_loop.sets.affine import ROUNDING, UNDERFLOW

_PIVOTS_A_VARIABLE = 12
_TOLERANCE = 1e-11


class Tableau(NamedTuple):
    """Scratch. `basis` has the rows that meet at `vertex`, with -1 for a face of the box, and `inverse` is
    the inverse of their matrix. `duals` is the objective as a sum of them, and `shares` is the entering row.
    """

    multipliers: Floats
    basis: Integers
    inverse: Floats
    vertex: Floats
    duals: Floats
    shares: Floats


def tableau_for(n_rows: int, n: int) -> Tableau:
    return Tableau(np.zeros(n_rows), np.zeros(n, np.int64), np.zeros((n, n)), *np.zeros((3, n)))


@kernel
def maximum(rows: Floats, objective: Floats, enough: float, tableau: Tableau) -> float:
    """At least the greatest `objective · variables`, or -inf if no point meets the rows.

    It stops early if it gets below `enough`.
    `tableau.multipliers` takes a weight for each row, and those show the result. `tableau.shares` takes what
    the weighted rows leave of the objective.
    """
    n, (multipliers, basis, inverse, vertex, duals, shares) = len(objective), tableau
    value = 0.0
    for axis in range(n):
        basis[axis], duals[axis], value = -1, abs(objective[axis]), value + abs(objective[axis])
        for place in range(n):
            inverse[axis, place] = 0.0
        vertex[axis] = inverse[axis, axis] = -1.0 if objective[axis] < 0 else 1.0
    for _ in range(_PIVOTS_A_VARIABLE * n):
        if value < enough:
            break
        row, excess = _most_broken(rows, vertex, inverse, shares)
        if excess == 0:
            break
        leaving, ratio, least = -1, math.inf, 0.0
        for place in range(n):
            least = max(least, _TOLERANCE * abs(shares[place]))
        for place in range(n):
            if shares[place] > least and duals[place] < ratio * shares[place]:
                leaving, ratio = place, duals[place] / shares[place]
        if leaving < 0:
            _spread(basis, shares, -1.0, multipliers)
            if row >= 0:
                multipliers[row] = 1.0
            if _bound(rows, objective, 0.0, multipliers, shares) < 0:
                return -math.inf
            break
        for axis in range(n):
            edge = inverse[axis, leaving] / shares[leaving]
            vertex[axis] -= excess * edge
            duals[axis] = max(duals[axis] - ratio * shares[axis], 0.0)
            for place in range(n):
                inverse[axis, place] -= shares[place] * edge
            inverse[axis, leaving] = edge
        basis[leaving], duals[leaving], value = row, ratio, value - ratio * excess
    _spread(basis, duals, 1.0, multipliers)
    return _bound(rows, objective, 1.0, multipliers, shares)


@inner
def _spread(basis: Integers, weights: Floats, sign: float, multipliers: Floats) -> None:
    for row in range(len(multipliers)):
        multipliers[row] = 0.0
    for place in range(len(basis)):
        if basis[place] >= 0:
            multipliers[basis[place]] = max(sign * weights[place], 0.0)


@inner
def _most_broken(rows: Floats, vertex: Floats, inverse: Floats, shares: Floats) -> tuple[int, float]:
    """The row, or `~axis` for a face of the box, and its excess. `shares` takes it as a sum of the basis."""
    n, worst, worst_excess, depth = len(vertex), 0, 0.0, _TOLERANCE
    for axis in range(n):
        if abs(vertex[axis]) - 1 > depth:
            worst, worst_excess, depth = ~axis, abs(vertex[axis]) - 1, abs(vertex[axis]) - 1
    for row in range(len(rows)):
        excess, length = -rows[row, 0], UNDERFLOW
        for axis in range(n):
            excess, length = excess + rows[row, 1 + axis] * vertex[axis], length + abs(rows[row, 1 + axis])
        if excess > depth * length:
            worst, worst_excess, depth = row, excess, excess / length
    for place in range(n if worst_excess else 0):
        shares[place] = 0.0 if worst >= 0 else np.sign(vertex[~worst]) * inverse[~worst, place]
        for axis in range(n if worst >= 0 else 0):
            shares[place] += rows[worst, 1 + axis] * inverse[axis, place]
    return worst, worst_excess


@inner
def _bound(rows: Floats, objective: Floats, factor: float, multipliers: Floats, rest: Floats) -> float:
    """The weighted limits, plus the most that the box allows of what the rows leave of the objective."""
    total = scale = 0.0
    for axis in range(len(rest)):
        rest[axis], scale = factor * objective[axis], scale + factor * abs(objective[axis])
    for row in range(len(rows)):
        weight = multipliers[row]
        if weight > 0:
            total, scale = total + weight * rows[row, 0], scale + weight * abs(rows[row, 0])
            for axis in range(len(rest)):
                rest[axis] -= weight * rows[row, 1 + axis]
                scale += weight * abs(rows[row, 1 + axis])
    for axis in range(len(rest)):
        total += abs(rest[axis])
    total += ROUNDING * scale + UNDERFLOW
    return total if math.isfinite(total) else math.inf

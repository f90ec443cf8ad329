"""A box less some cubes, and linear programs over it by branch and bound. Cubes are as in `sets.pieces`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from dpic.base.deadline import check_time
from dpic.tape.program import Floats
from dpic_verify.closed_loop.sets.simplex import maximum, tableau_for

_THIN = 1e-7  # of the box: a cube no thicker than this counts as empty


class Region:
    """The points of a (low, high) box that are in none of the cubes. Those that touch overlap by `seam`."""

    def __init__(self, box: Floats, cubes: Sequence[Floats] = (), seam: float = 0.0) -> None:
        self.box, self.cubes, n = box, cubes, box.shape[1]
        self._frame = np.diag([1.0, *(box[1] - box[0]) / 2])  # from variables that run from -1 to 1
        self._frame[1:, 0] = box.mean(axis=0)
        self._faces = self._scaled(np.vstack([np.zeros((0, 1 + n)), *(c for c in cubes if len(c) == 1)]))
        self._notches = [raised(self._scaled(cube), seam) for cube in cubes if len(cube) != 1]

    def _scaled(self, cube: Floats) -> Floats:
        rows = cube @ self._frame
        sizes = np.abs(rows[:, 1:]).sum(axis=1, keepdims=True)
        result: Floats = rows / np.where(sizes > 0, sizes, 1.0)
        return result

    def greatest(self, direction: Floats, cube: Floats, enough: float = math.inf) -> float:
        """The greatest `direction · point` in the region and a cube, or -inf. It stops at `enough`."""
        inside = raised(-self._scaled(cube), _THIN)
        objective, best = direction @ self._frame[1:], -math.inf
        slopes, pending = objective[1:].copy(), [np.vstack([self._faces, inside])]
        while pending and best + objective[0] < enough:
            check_time()
            rows = pending.pop()
            limits, tableau = rows.copy(), tableau_for(len(rows), len(slopes))
            limits[:, 0] *= -1
            if (value := maximum(limits, slopes, best, tableau)) <= best:
                continue
            point = np.append(1.0, tableau.vertex)
            depths = [(notch @ point).min(initial=math.inf) for notch in self._notches]
            if max(depths, default=0.0) <= _THIN / 10:
                best = value
            elif len(rows) > len(self._faces) + len(inside) + len(self._notches):
                best = value  # the simplex method gave up, and this is still an upper bound
            else:
                pending += (np.vstack([rows, row]) for row in self._notches[int(np.argmax(depths))])
        return float(best + objective[0])

    def meets(self, cube: Floats) -> bool:
        deepest = cube[:, 1:].sum(axis=0)
        return self.greatest(deepest, cube, -1e300) > -math.inf

    def hull(self) -> Floats:
        """The least (low, high) box around the region."""
        axes, anywhere = np.eye(self.box.shape[1]), self._faces[:0]
        return np.array([[side * self.greatest(side * axis, anywhere) for axis in axes] for side in (-1, 1)])

    def holds(self, points: Floats) -> NDArray[np.bool_]:
        is_cut = np.zeros(len(points), np.bool_)
        for cube in self.cubes:
            is_cut |= (cube[:, 1:] @ points.T > -cube[:, :1]).all(axis=0)
        return ~is_cut


def raised(rows: Floats, amounts: Floats | float) -> Floats:
    """Rows with more added to their constants."""
    return np.column_stack([rows[:, 0] + amounts, rows[:, 1:]])


def essential(box: Floats, cubes: Sequence[Floats], others: Sequence[Floats] = ()) -> list[int]:
    """The places of cubes that cover as much of a box, less the others, as all do. Early ones go first."""
    kept = list(range(len(cubes)))
    for place, cube in enumerate(cubes):
        if not Region(box, [*others, *(cubes[other] for other in kept if other != place)]).meets(cube):
            kept.remove(place)
    return kept


def widened(box: Floats, cubes: Sequence[Floats]) -> Iterator[Floats]:
    """The cubes, each without the faces that only part it from the others."""
    region = Region(box, cubes, seam=_THIN / 2)
    for cube in cubes:
        for place in reversed(range(len(cube))):
            cube = cube if region.meets(wider := np.delete(cube, place, axis=0)) else wider
        yield cube

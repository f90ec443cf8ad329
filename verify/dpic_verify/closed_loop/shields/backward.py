"""A robust controlled invariant set by backward iteration (Blanchini, Set Invariance in Control, 1999).

The set is a box less some cubes, so it need not be convex. Wherever no action keeps a state of the set out of
a cube, a new cube is cut off. The exact iteration would make one for each step that it takes to turn away.
Here a cut's faces look `stride` steps ahead instead, and are moved in until they cover all those states.
"""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dpic.tape.program import Floats
from dpic_verify.closed_loop.sets.pieces import Pieces
from dpic_verify.closed_loop.shields.regions import Region, essential, widened

_SAMPLES = 8192
_MARGIN = 1e-3  # of the set's width: how much further each cut goes, so that the iteration ends
_STRIDES = 1, 2, 3, 4, 6, 8, 11, 16, 23, 32, 45, 64, 90, 128
_WORTH_A_FACE = 0.02  # the share of the set that one more face of a cut must save
_ROUNDING = 2.0**-20  # of the size of a limit's terms: covers float32 inputs, weights and outputs
_LEAST_SHARE = 0.5  # an output with less than this share of the greatest effect counts as a disturbance


class Demand(NamedTuple):
    """Where `tests` are all positive, `sign * output` may be at most the greatest of `-limits`.

    Rows are over the state, and the output is scaled to run from -1 to 1. `sign` is 0 if no action helps.
    """

    output: int
    sign: int
    limits: Floats
    tests: Floats


@dataclass(eq=False)
class Cut:
    cube: Floats
    demands: list[Demand]
    is_live: bool = True


@dataclass(order=True)
class _Obligation:
    """A cube of states at which no action meets the demands of `cuts`, which the set must not meet."""

    rank: tuple[int, int]
    cube: Floats = field(compare=False)
    cuts: tuple[Cut, ...] = field(compare=False)
    demands: tuple[Demand, ...] = field(compare=False)


TRACE = 0
class Game:
    """`errors` has a row for each input: how far its greatest noise moves the estimate of the state."""

    def __init__(self, pieces: Pieces, errors: Floats, tolerance: float) -> None:
        self.pieces, self.errors, self.tolerance, self.box = pieces, errors, tolerance, pieces.domain
        self.cuts: list[Cut] = []
        self._pending: list[_Obligation] = []
        self._order, self._rng = itertools.count(), np.random.default_rng(0)
        self._size = np.append(1.0, np.abs(self.box).max(axis=0))

    @property
    def region(self) -> Region:
        return Region(self.box, [cut.cube for cut in self.cuts])

    def solve(self, most_faces: int) -> bool:
        """Cut until the set is invariant. False if it loses a start or gets too many faces."""
        pieces, axes = self.pieces, np.eye(self.pieces.n_states)
        for side, axis in zip(*np.nonzero(self.box == pieces.far), strict=True):
            beyond = (2 * side - 1) * np.append(-self.box[side, axis], axes[axis])[None]
            self._add(beyond, 2)
        for cube in widened(self.box, pieces.unsafe):
            self._add(cube)
        self._prune()
        starts, region, made = Region(pieces.system.start), self.region, 0
        while self._pending:
            duty = heapq.heappop(self._pending)
            if all(cut.is_live for cut in duty.cuts) and region.meets(duty.cube):
                cube = self._cover(duty, region)
                if TRACE: print(len(duty.cuts), "\n", cube)
                self._add(cube)
                self._prune()
                region, made = self.region, made + 1
                if starts.meets(cube) or max(sum(map(len, region.cubes)), made / 4) > most_faces:
                    return False
        return True

    def slack(self, rows: Floats) -> Floats:
        """How far each row may be from what the shield computes for it."""
        noise: Floats = np.abs(rows[:, 1:] @ self.errors.T).sum(axis=1)
        return noise + _ROUNDING * (np.abs(rows) @ self._size + 1)

    def _add(self, cube: Floats, lateness: int = 0) -> None:
        cut = Cut(cube, [demand for each in self.pieces.preimage(cube) for demand in self._demands(each)])
        self.cuts.append(cut)
        for demand in cut.demands:
            saturated = np.vstack([_raised(demand.limits, -1.0), demand.tests])
            self._oblige(lateness, saturated, (cut,), (demand,))
            for other in self.cuts:
                for rival in other.demands:
                    if rival.output == demand.output and rival.sign * demand.sign < 0:
                        self._oblige(lateness + 1, self._conflict(rival, demand), (other, cut), (rival, demand))

    def _oblige(self, rank: int, cube: Floats, cuts: tuple[Cut, ...], demands: tuple[Demand, ...]) -> None:
        heapq.heappush(self._pending, _Obligation((rank, next(self._order)), cube, cuts, demands))

    def _demands(self, cube: Floats) -> Iterator[Demand]:
        """What keeps the state and outputs out of a cube. Outputs that act together share its limits."""
        n, ranges = self.pieces.n_states, self.pieces.ranges
        rows, effects = cube[:, : 1 + n], cube[:, 1 + n :] * (ranges[1] - ranges[0]) / 2
        rows = _raised(rows, cube[:, 1 + n :] @ ranges.mean(axis=0))
        first = next((row for row in effects if row.any()), np.zeros(ranges.shape[1]))
        signs = np.sign(first) * (np.abs(first) >= _LEAST_SHARE * np.abs(first).max())
        gains = effects @ signs * (effects * signs >= 0).all(axis=1)
        rows = _raised(rows, np.abs(effects).sum(axis=1) - gains)
        limits, tests = rows[gains > 0] / gains[gains > 0, None], rows[gains <= 0]
        for output in np.flatnonzero(signs).tolist() or [0]:
            yield Demand(output, int(signs[output]), limits, tests)

    def _conflict(self, one: Demand, other: Demand) -> Floats:
        """The states at which the shield may find that two opposite demands leave no value."""
        ones, others = (_raised(each.limits, self.slack(each.limits)) for each in (one, other))
        sums, tests = (ones[:, None] + others).reshape(-1, ones.shape[1]), np.vstack([one.tests, other.tests])
        rows = np.vstack([sums, _raised(np.vstack([ones, others]), 1.0), _raised(tests, self.slack(tests))])
        errors = self.slack(rows)
        errors[: len(sums)] += _ROUNDING * (np.abs(ones)[:, None] + np.abs(others)).reshape(sums.shape) @ self._size
        return _raised(rows, errors)

    def _ahead(self, cube: Floats, rival: Demand | None) -> Iterator[Floats]:
        """A cube ever more steps earlier, where the outputs do their best or else follow a rival's limit.

        Looking ahead may take an exogenous variable out of its range, as when a lead car brakes past a stop.
        Then a face is added that has it at its worst throughout. The other faces give up as much again as they
        overran, so that they only count where the end of the range is out of reach.
        """

        def stepped(free: Floats, worst: Floats) -> tuple[Floats, Floats]:
            free, worst = (self._steered(self.pieces.earlier(rows), rival) for rows in (free, worst))
            part = np.append(0, worst[0, 1:] * self.pieces.exogenous)
            return free, _raised(worst - part, self._greatest(part))

        pair = stepped(cube, cube[:1])
        for step in range(1, max(_STRIDES) + 1):
            (free, worst), pair = pair, stepped(*pair)
            if step in _STRIDES:
                overrun = self._greatest(pair[0][0] - pair[1][0]) * (1 + _MARGIN)
                is_overrun = overrun > _ROUNDING * np.abs(free[0]) @ self._size
                yield np.vstack([worst, _raised(free, overrun)]) if is_overrun else free

    def _greatest(self, row: Floats) -> float:
        return float(row[0] + (row[1:] * self.box).max(axis=0).sum())

    def _steered(self, cube: Floats, rival: Demand | None) -> Floats:
        """A cube over the state alone, from one over the outputs too."""
        ranges, (rows, effects) = self.pieces.ranges, np.split(cube, [1 + self.pieces.n_states], axis=1)
        if rival is not None:
            low, high = ranges[:, rival.output]
            value = _raised(-rival.sign * (high - low) / 2 * rival.limits[:1], (low + high) / 2)
            rows, effects[:, rival.output] = rows + effects[:, [rival.output]] * value, 0
        return _raised(rows, (effects[:, None] * ranges).min(axis=1).sum(axis=1))

    def _cover(self, duty: _Obligation, region: Region) -> Floats:
        """The cube that looks furthest ahead, of those that cover an obligation's states within tolerance."""
        centre = np.append(1, self.pieces.system.start.mean(axis=0))

        def fitted(cube: Floats) -> tuple[float, Floats]:
            shift = max(region.greatest(-row[1:], duty.cube) - row[0] for row in cube)
            distance = abs((cube @ centre).min()) or 1.0
            return shift / distance, _raised(cube, shift + _MARGIN * distance)

        rivals = duty.demands[::-1] if len(duty.cuts) > 1 else [None]
        options = []
        for cut, rival in zip(duty.cuts, rivals, strict=True):
            series = map(fitted, self._ahead(cut.cube, rival))
            (least, best), stride = next(series), 0
            for excess, cube in series:
                if not abs(excess - least) <= self.tolerance:
                    break
                best, stride = cube, stride + 1
            options.append((stride, best))
        return max(options, key=lambda option: option[0])[1]

    def _prune(self) -> None:
        kept = essential(self.box, [cut.cube for cut in self.cuts])
        for place, cut in enumerate(self.cuts):
            cut.is_live = place in kept
        self.cuts = [cut for cut in self.cuts if cut.is_live]


def _raised(rows: Floats, amounts: Floats | float) -> Floats:
    return np.column_stack([rows[:, 0] + amounts, rows[:, 1:]])

"""A robust controlled invariant set by backward iteration (Blanchini, Set Invariance in Control, 1999).

The set is a box less some cubes, so it need not be convex. Wherever no action keeps a state of the set out of
a cube, a new cube is cut off. The exact iteration would make one for each step that it takes to turn away.
Here a cut's faces look `stride` steps ahead instead, and are moved in until they cover all those states.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dpic.tape.program import Floats
from dpic_verify.closed_loop.sets.pieces import Pieces
from dpic_verify.closed_loop.shields.polytopes.regions import Region, essential, raised, widened

_FENCE = 0.9  # of the way to the far side of the box
_MARGIN = 1e-3  # of its distance from the starts: how much further each cut goes, so that the iteration ends
_STRIDES = 1, 2, 3, 4, 6, 8, 11, 16, 23, 32, 45, 64, 90, 128
_SPARE_CUTS = 64  # beyond the budget of faces, since cuts that later ones cover are dropped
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


class _Obligation(NamedTuple):
    """In every state of the set, some action must meet one demand, or two opposite ones. `cuts` made them."""

    lateness: int
    order: int
    cuts: tuple[Cut, ...]
    demands: tuple[Demand, ...]


class Game:
    """`noise` has the size of the noise on each of the policy's inputs, which give the state by `estimate`.

    A cut may go further than it must by `tolerance`, as a share of its distance from the starts.
    A variable that nothing bounds may drift off, unless the game `is_fenced`.
    """

    def __init__(
        self, pieces: Pieces, estimate: Floats, noise: Floats, tolerance: float, is_fenced: bool = False
    ) -> None:
        self.is_fenced = is_fenced
        self.pieces, self.estimate, self.noise, self.tolerance = pieces, estimate, noise, tolerance
        self.box = self.hull = pieces.domain
        self.cuts: list[Cut] = []
        self.lost: Floats | None = None  # the corner of the starts that is deepest in a cut
        self._pending: list[_Obligation] = []
        self._order = itertools.count()

    @property
    def region(self) -> Region:
        return Region(self.box, [cut.cube for cut in self.cuts])

    @property
    def n_faces(self) -> int:
        return sum(len(cut.cube) for cut in self.cuts)

    @property
    def is_open(self) -> NDArray[np.bool_]:
        """For each side of the box, whether the set reaches it and a step may pass it."""
        pieces = self.pieces
        may_pass = pieces.image(self.hull, pieces.ranges) / pieces.far > 1 + _ROUNDING
        return np.asarray(may_pass & (self.hull / pieces.far > 1 - _MARGIN))

    def solve(self, most_faces: int) -> bool:
        """Cut until the set is invariant. False if it gets too many faces, or has `lost` a start."""
        pieces, unsafe = self.pieces, list(widened(self.box, self.pieces.unsafe))
        if any(map(self._loses_start, unsafe)):
            return False
        self.hull = Region(self.box, unsafe).hull()
        for side, axis in zip(*np.nonzero(self.box == pieces.far), strict=True) if self.is_fenced else ():
            row = np.append(-_FENCE * self.box[side, axis], np.eye(pieces.n_states)[axis])
            self._add((2 * side - 1) * row[None], lateness=2)
        for cube in filter(Region(self.box).meets, unsafe):
            wider = raised(cube, _MARGIN * self._distance(cube))
            self._add(cube if Region(pieces.start).meets(wider) else wider)
        region, made = self._pruned(), 0
        while self._pending:
            duty = heapq.heappop(self._pending)
            if all(cut.is_live for cut in duty.cuts) and region.meets(states := self._states(duty)):
                if self._loses_start(cube := self._cover(duty, states, region)):
                    return False
                self._add(cube)
                region, made = self._pruned(), made + 1
                if max(self.n_faces, made - _SPARE_CUTS) > most_faces:
                    return False
        return True

    def _loses_start(self, cube: Floats) -> bool:
        start = self.pieces.start
        if not Region(start).meets(cube):
            return False
        self.lost = np.where(cube[:, 1:].sum(axis=0) > 0, start[1], start[0])
        return True

    def slack(self, rows: Floats, noisy: bool = True) -> Floats:
        """How far each row may be from what the shield computes for it."""
        sizes = np.abs(self.pieces.observed) @ np.append(1, np.abs(self.hull).max(axis=0)) + self.noise
        slopes = np.abs(rows[:, 1:] @ self.estimate[:, 1:])
        result: Floats = slopes @ (noisy * self.noise + _ROUNDING * sizes) + _ROUNDING * (
            np.abs(rows[:, 0]) + 1
        )
        return result

    def _add(self, cube: Floats, lateness: int = 0) -> None:
        cut = Cut(cube, [demand for each in self.pieces.preimage(cube) for demand in self._demands(each)])
        self.cuts.append(cut)
        for demand in cut.demands:
            heapq.heappush(self._pending, _Obligation(lateness, next(self._order), (cut,), (demand,)))
            for other in self.cuts:
                for rival in other.demands:
                    if rival.output == demand.output and rival.sign * demand.sign < 0:
                        duty = _Obligation(lateness + 1, next(self._order), (other, cut), (rival, demand))
                        heapq.heappush(self._pending, duty)

    def _demands(self, cube: Floats) -> Iterator[Demand]:
        """What keeps the state and outputs out of a cube. Outputs that act together share its limits."""
        n, ranges = self.pieces.n_states, self.pieces.ranges
        rows, effects = cube[:, : 1 + n], cube[:, 1 + n :] * (ranges[1] - ranges[0]) / 2
        rows = raised(rows, cube[:, 1 + n :] @ ranges.mean(axis=0))
        first = next((row for row in effects if row.any()), np.zeros(ranges.shape[1]))
        signs = np.sign(first) * (np.abs(first) >= _LEAST_SHARE * np.abs(first).max())
        gains = effects @ signs * (effects * signs >= 0).all(axis=1)
        rows = raised(rows, np.abs(effects).sum(axis=1) - gains)
        limits, tests = rows[gains > 0] / gains[gains > 0, None], rows[gains <= 0]
        for output in np.flatnonzero(signs).tolist() or [0]:
            yield Demand(output, int(signs[output]), limits, tests)

    def _states(self, duty: _Obligation) -> Floats:
        """Where a demand is beyond the output's range, or the shield may find that two leave no value."""
        if len(duty.demands) == 1:
            return np.vstack([raised(duty.demands[0].limits, -1.0), duty.demands[0].tests])
        ones, others = (raised(each.limits, self.slack(each.limits)) for each in duty.demands)
        tests = np.vstack([each.tests for each in duty.demands])
        sums = (ones[:, None] + others).reshape(-1, ones.shape[1])
        rows = np.vstack([sums, raised(np.vstack([ones, others]), 1.0), raised(tests, self.slack(tests))])
        rounding = sum(self.slack(each, noisy=False).max() for each in (ones, others))
        return raised(rows, self.slack(rows) + rounding)

    def _ahead(self, cube: Floats, rival: Demand | None) -> Iterator[Floats]:
        """A cube ever more steps earlier, where the outputs do their best or else follow a rival's limit.

        Looking ahead may take an exogenous variable out of its range, as when a lead car brakes past a stop.
        Then a face is added that has it at its worst throughout. The other faces give up as much again as
        they overran, so that they only count where the end of the range is out of reach.
        """

        def stepped(free: Floats, worst: Floats) -> tuple[Floats, Floats]:
            free, worst = (self._steered(self.pieces.earlier(rows), rival) for rows in (free, worst))
            part = np.append(0, worst[0, 1:] * self.pieces.exogenous)
            return free, raised(worst - part, self._greatest(part))

        pair = stepped(cube, cube[:1])
        for step in range(1, max(_STRIDES) + 1):
            (free, worst), pair = pair, stepped(*pair)
            if step in _STRIDES:
                overrun = self._greatest(pair[0][0] - pair[1][0]) * (1 + _MARGIN)
                is_overrun = overrun > self.slack(free[:1], noisy=False)[0]
                yield np.vstack([worst, raised(free, overrun)]) if is_overrun else free

    def _distance(self, cube: Floats) -> float:
        return float(abs((cube @ np.append(1, self.pieces.start.mean(axis=0))).min()) or 1.0)

    def _greatest(self, row: Floats) -> float:
        return float(row[0] + (row[1:] * self.box).max(axis=0).sum())

    def _steered(self, cube: Floats, rival: Demand | None) -> Floats:
        """A cube over the state alone, from one over the outputs too."""
        ranges, (rows, effects) = self.pieces.ranges, np.split(cube, [1 + self.pieces.n_states], axis=1)
        if rival is not None:
            low, high = ranges[:, rival.output]
            value = raised(-rival.sign * (high - low) / 2 * rival.limits[:1], (low + high) / 2)
            rows, effects[:, rival.output] = rows + effects[:, [rival.output]] * value, 0
        return raised(rows, (effects[:, None] * ranges).min(axis=1).sum(axis=1))

    def _cover(self, duty: _Obligation, states: Floats, region: Region) -> Floats:
        """The cube that looks furthest ahead, of those that cover an obligation's states within tolerance."""

        def fitted(cube: Floats) -> tuple[float, Floats]:
            shift = max(region.greatest(-row[1:], states) - row[0] for row in cube)
            if len(duty.cuts) == len(cube) == 1:  # no action can save the states of an exact preimage
                shift = max(shift, 0.0)
            distance = self._distance(cube)
            return shift / distance, raised(cube, shift + _MARGIN * distance)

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
        cube = max(options, key=lambda option: option[0])[1]
        return cube / (np.abs(cube[:, 1:]).max() or 1.0)

    def _pruned(self) -> Region:
        """Drop the cuts that the others cover."""
        kept = essential(self.box, [cut.cube for cut in self.cuts])
        for place, cut in enumerate(self.cuts):
            cut.is_live = place in kept
        self.cuts = [cut for cut in self.cuts if cut.is_live]
        self.hull = (region := self.region).hull()
        return region

"""Inductive invariants by guess and check: a candidate from the loop's linear modes, checked by reachability.

Boxes take hundreds of steps to grow into an invariant by themselves. With a good candidate added to them,
they stop growing after a few. A poor one costs only time, since more states never make a claim easier to
prove.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from dpic.spec.claims import Claim
from dpic.tape.program import Floats
from dpic_verify.closed_loop.engines.coordinates import framed
from dpic_verify.closed_loop.engines.findings import Engine
from dpic_verify.closed_loop.engines.identification import Fit, Modes, Sample
from dpic_verify.closed_loop.engines.refinement import findings_of
from dpic_verify.closed_loop.loops import Loop
from dpic_verify.closed_loop.sets.ellipsoids import Ellipsoid
from dpic_verify.closed_loop.sets.images import Frame
from dpic_verify.closed_loop.sets.reachability import Grid, Reachability

_TRANSIENT = 16  # steps before an episode settles
_SIZES_TRIED = 3
_CUTS, _WIDENINGS, _FINER = 6, 1024, 1.3
_LONG = 200  # fewer steps than this are as quick to follow one by one


@dataclass(frozen=True, eq=False)
class Candidate:
    """A box around `centre` in a frame of modes, each of which a step multiplies by its entry of `rates`.

    Settled episodes stay within `seen` of the centre, and would stay within `worst` if all that the modes do
    not explain always decoupled outward. The frame ends in an axis for each ellipsoid.
    """

    frame: Frame
    rates: NDArray[np.complex128]
    centre: Floats
    seen: Floats
    worst: Floats
    ellipsoids: tuple[Ellipsoid, ...]

    def grid(self, size: float, fineness: int) -> Grid:
        """With the candidate at `size` times the worst case. More `fineness` gives more cells."""
        radius = np.maximum(size * self.worst, self.seen)
        levels = radius[self.rates.imag > 0] ** 2
        box = np.array([[*self.centre - radius, *0 * levels], [*self.centre + radius, *levels]])
        # A mode with no memory is what the policy switches on, so it needs the most cuts.
        cuts = np.pad(np.where(self.rates == 0, 2, 1) * _CUTS * _FINER**fineness, (0, len(levels)))
        grid = Grid.over(self.frame, box, cuts, _WIDENINGS * _FINER**fineness, _TRANSIENT)
        return replace(grid, ellipsoids=self.ellipsoids, candidate=box)

    def boundary(self, sizes: Floats, rng: np.random.Generator) -> Floats:
        """For each size, a state on the edge of the candidate."""
        n = len(self.rates)
        sides = rng.choice([-1.0, 1.0], (len(sizes), n))
        for pair in zip(*map(np.flatnonzero, (self.rates.imag > 0, self.rates.imag < 0)), strict=False):
            turn = rng.uniform(0, 2 * math.pi, len(sizes))
            sides[:, pair] = np.column_stack([np.cos(turn), np.sin(turn)])
        modes: Floats = self.centre + sides * sizes[:, None] * self.worst
        return modes @ self.frame.back[:n, :n].T


def needs_invariant(claim: Claim) -> bool:
    return claim.always and claim.horizon(_LONG) == _LONG


def candidates(fit: Fit | None, steps: Sample) -> list[Candidate]:
    """One for each linear model of the loop in which every mode dies away."""
    settled = steps.age >= min(2 * _TRANSIENT, steps.age.max(initial=0))
    before, after = steps.before[settled, : steps.after.shape[1]], steps.after[settled]
    models = [modes for modes in (fit.sliding, fit.whole) if modes] if fit else []
    found = (_candidate(*modes, before, after) for modes in models if (np.abs(modes.rates) < 1).all())
    return [candidate for candidate in found if candidate]


def _candidate(
    rates: NDArray[np.complex128], rows: NDArray[np.complex128], before: Floats, after: Floats
) -> Candidate | None:
    modes = before @ rows.T
    pushes = after @ rows.T - rates * modes
    centre = pushes.mean(axis=0) / (1 - rates)
    pushes -= pushes.mean(axis=0)
    # Turn each pair so that the pushes lie along its first axis, where a box loses the least of them.
    turn = np.where(rates.imag != 0, np.exp(-0.5j * np.angle((pushes**2).mean(axis=0))), 1)
    seen, worst = np.abs(modes - centre).max(axis=0), np.abs(pushes).max(axis=0) / (1 - np.abs(rates))
    rows, centre = rows * turn[:, None], centre * turn
    ellipsoids = tuple(
        Ellipsoid(rows[mode], centre[mode], rates[mode]) for mode in np.flatnonzero(rates.imag > 0)
    )
    into = np.eye(len(rates) + len(ellipsoids))
    into[: len(rates), : len(rates)] = Modes(rates, rows).real_rows
    frame = framed(into)
    return frame and Candidate(
        frame, rates, np.where(rates.imag >= 0, centre.real, centre.imag), seen, worst, ellipsoids
    )


def check_candidate(loop: Loop, candidate: Candidate) -> Engine:
    """On ever finer grids, bisect for a size at which the candidate neither grows nor may break the claim."""
    for fineness in itertools.count():
        small, large = 0.5, 2.0
        for _ in range(_SIZES_TRIED):
            size = math.sqrt(small * large)
            attempt = Reachability(loop, candidate.grid(size, fineness))
            for finding in findings_of(attempt, "an invariant in the loop's modes"):
                yield finding
                if _is_diverging(attempt):
                    break
            if attempt.exhausted:
                return
            small, large = (size, large) if attempt.stuck is None else (small, size)


def _is_diverging(attempt: Reachability) -> bool:
    """In a candidate that is large enough, ever fewer boxes grow."""
    steps = attempt.steps - attempt.grid.accumulate_from
    return steps >= 8 and len(attempt.fresh) * steps > 5 * len(attempt.boxes)

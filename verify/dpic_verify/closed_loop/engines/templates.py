"""Two engines on template polyhedra: plain intervals, and directions that are learnt from each failure.

The second follows Bogomolov, Frehse, Giacobbe and Henzinger, Counterexample-guided refinement of template
polyhedra (2017). Any directions give sound proofs.
"""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator

import numpy as np

from dpic.tape.program import Floats
from dpic_verify.closed_loop.engines.findings import Engine, Reach
from dpic_verify.closed_loop.engines.identification import Sample, unclipped_jacobian
from dpic_verify.closed_loop.loops import Loop
from dpic_verify.closed_loop.sets.affine import UNDERFLOW
from dpic_verify.closed_loop.sets.polyhedra import Location, Polyhedra, Template, axes, box_of

_DELAYS = (0, 8, 64, 512, 4096)  # steps followed one by one before the intervals are widened
_SHORT_PATIENCE, _LONG_PATIENCE = 2, 400
_WIDENING = 3e-3  # of the simulated states' extent
_WIDEST_ANGLE, _NARROWEST_ANGLE, _FINER = 0.15, 0.002, 0.7
_MOST_DIRECTIONS, _TURNS = 256, 8
# A variable that the action cannot move drifts only as far as its limits, so its weight in a direction that a
# step preserves is somewhere between all and none of its weight along one failing path.
_SHARES = np.array([[1.0], [0.0], [0.5]])


def intervals(loop: Loop) -> Engine:
    """Interval analysis, which settles what follows from signs, clips and monotony, even without bounds."""
    directions = axes(loop.n_states)
    for delay in _DELAYS if loop.claim.always else (math.inf,):
        template = Template(directions, np.zeros(len(directions)), _SHORT_PATIENCE, loop.claim.first + delay)
        attempt = Polyhedra(loop, template)
        yield from _findings(attempt, "intervals")
        if len(attempt.history) <= attempt.accumulate_from + 1:
            return  # it failed before any widening


def polyhedra(loop: Loop, steps: Sample) -> Engine:
    """After a failure, add the modes of the loop's linear part and the directions that led to it."""
    extent, modes = np.ptp(steps.states, axis=0), _modes(unclipped_jacobian(loop, steps))
    extent = np.where(extent > UNDERFLOW, extent, 1.0)
    directions, angle, widening = axes(loop.n_states), _WIDEST_ANGLE, _WIDENING
    while angle > _NARROWEST_ANGLE and len(directions) <= _MOST_DIRECTIONS:
        slack = widening * np.linalg.norm(directions * extent, axis=1)
        attempt = Polyhedra(
            loop, Template(directions, slack, _LONG_PATIENCE, 0 if loop.claim.always else math.inf)
        )
        yield from _findings(attempt, "polyhedra")
        known = len(directions)
        directions = _added(directions, modes, extent, angle)
        for cause in _causes(attempt, extent):
            directions = _added(directions, np.where(loop.exogenous, _SHARES * cause, cause), extent, angle)
            yield None
        if len(directions) == known:
            angle, widening = angle * _FINER, widening * _FINER**2


def _added(directions: Floats, candidates: Floats, extent: Floats, angle: float) -> Floats:
    """The directions, and each candidate that is not within `angle` of one, once the variables are scaled."""
    for new in candidates:
        scaled, length = directions * extent, np.linalg.norm(new * extent)
        if (scaled @ (new * extent) / np.linalg.norm(scaled, axis=1)).max() < math.cos(angle) * length:
            directions = np.vstack([directions, new / length])
    return directions


def _findings(attempt: Polyhedra, method: str) -> Generator[Reach | None, None, None]:
    for _ in attempt.run():
        yield None
    steps, n = len(attempt.history) - 1, attempt.loop.n_states
    stuck = None if attempt.stuck is None or steps < 0 else box_of(attempt.history[-1][attempt.stuck], n)
    yield Reach(steps, method, attempt.proved, box=stuck, polyhedra=attempt if attempt.proved else None)


def _modes(jacobian: Floats) -> Floats:
    """The directions that a linear step only shrinks or stretches, and some in each plane that it turns."""
    rows = np.linalg.eig(jacobian.T)[1].T
    return np.vstack([(rows * np.exp(2j * np.pi * turn / _TURNS)).real.round(12) for turn in range(_TURNS)])


def _causes(attempt: Polyhedra, extent: Floats) -> Iterator[Floats]:
    """Back from a failure, the direction at each step in which the sets reached too far."""
    target, cause = attempt.stuck, attempt.cause
    for step in reversed(range(-1, len(attempt.history) - 1)):
        if target is None or not 0 < (length := np.linalg.norm(cause * extent)) < math.inf:
            return
        yield (cause := cause / length)
        sources = attempt.history[step] if step >= 0 else {}
        steps: list[tuple[float, Location | None, Floats]] = [(-math.inf, None, cause)]
        for source, limits in sources.items():
            if images := attempt.images(attempt.loop.step_after(step), limits, cause[None]):
                cases = zip(attempt.locations(images.boxes), images.bounds, images.causes, strict=True)
                steps += [(bounds[0], source, why) for reached, bounds, why in cases if reached == target]
        _, target, cause = max(steps, key=lambda entry: entry[0])

"""Two engines of reachability analysis that refine on failure: finer grids, and bisection of the starts."""

from __future__ import annotations

import itertools
import math

import numpy as np

from dpic_verify.closed_loop.engines.coordinates import Layout
from dpic_verify.closed_loop.engines.falsification import played, random_trials
from dpic_verify.closed_loop.engines.findings import Engine, Reach
from dpic_verify.closed_loop.loops import Loop
from dpic_verify.closed_loop.sets.reachability import Reachability, follow

_MOST_CUTS = 1e11
_LATEST_ACCUMULATION = 32
_DEEPEST_HALVING = 52


def refine(loop: Loop, layout: Layout) -> Engine:
    """Reachability from all starts at once, on ever finer grids: each has about three times the cells."""
    finer = min(3 ** (1 / np.count_nonzero(layout.detail)), 2.0)
    accumulate_from = 0 if loop.claim.always else math.inf
    for cuts in itertools.takewhile(lambda cuts: cuts < _MOST_CUTS, (finer**n for n in itertools.count())):
        attempt = Reachability(loop, layout.grid(cuts, accumulate_from))
        yield from findings_of(attempt, f"boxes in {layout.name}")
        if attempt.exhausted:
            return
        # Accumulating forgets when a state is reached, so it waits until the transient is over.
        latest = loop.claim.first + _LATEST_ACCUMULATION
        accumulate_from = max(accumulate_from, min(attempt.steps + 2, latest))


def findings_of(attempt: Reachability, method: str) -> Engine:
    """Run an analysis as an engine, with a finding for each step that it gains and for its end."""
    steps = -1
    for _ in attempt.run():
        if attempt.steps > steps:
            box = attempt.around(attempt.fresh[:1])[0] if len(attempt.fresh) else None
            yield Reach(attempt.steps, method, grid=attempt.grid, box=box)
        else:
            yield None
        steps = attempt.steps
    box = None if attempt.stuck is None else attempt.around(attempt.stuck[None])[0]
    stuck = None if box is None else box.mean(axis=0)
    yield Reach(attempt.steps, method, attempt.proved, stuck, attempt.grid, box=box)


def bisect_starts(loop: Loop) -> Engine:
    """Follow each part of the starts to the end. Where that fails, simulate, and halve the part.

    The work goes only where it is needed, so this finds thin slivers and least bounds.
    """
    within, must_end, start = loop.claim.within, not loop.claim.always, loop.system.start
    assert within is not None
    rng, axes = np.random.default_rng(2), np.flatnonzero(start[0] < start[1])
    pending, parts, longest = [(start, 0)], [], 0
    while pending:
        part, depth = pending.pop()
        begins = follow(loop, loop.start, part, 1, must_end and not within) is not None
        if (
            begins
            and (steps := follow(loop, loop.clocked_step, loop.clocked(part), within, must_end)) is not None
        ):
            parts.append(part)
            longest = max(longest, steps)
            yield None
            continue
        yield played(loop, random_trials(loop, part, 4, rng), within)[1]
        if depth == _DEEPEST_HALVING * len(axes):
            return
        axis, lower, upper = axes[depth % len(axes)], part.copy(), part.copy()
        lower[1, axis] = upper[0, axis] = part[:, axis].mean()
        pending += [(upper, depth + 1), (lower, depth + 1)]
    method = "affine forms" + f" from {len(parts)} parts of the starts" * (len(parts) > 1)
    yield Reach(longest, method, True, parts=np.array(parts))

"""Proofs by set propagation that refine themselves."""

from __future__ import annotations

import itertools
import math

import numpy as np

from dpic_verify.closed_loop.falsifying import played, random_trials
from dpic_verify.closed_loop.findings import Cover, Method, Reach
from dpic_verify.closed_loop.frames import Layout
from dpic_verify.closed_loop.loops import Loop
from dpic_verify.closed_loop.reaching import Attempt

_MOST_CUTS = 1e11
_LATEST_GATHERING = 32
_CELLS_OF_A_PART = 1024
_DEEPEST_HALVING = 44


def refine(loop: Loop, layout: Layout) -> Method:
    """Follow all starts at once, on ever finer grids. Each has about three times the cells of the last."""
    finer = min(3 ** (1 / np.count_nonzero(layout.detail)), 2.0)
    gathering = 0 if loop.claim.always else math.inf
    for cuts in itertools.takewhile(lambda cuts: cuts < _MOST_CUTS, (finer**n for n in itertools.count())):
        attempt = Attempt(loop, layout.grid(cuts, gathering), loop.system.start)
        steps = -1
        for _ in attempt.run():
            yield _reach(attempt, layout) if attempt.steps > steps else None
            steps = attempt.steps
        yield _reach(attempt, layout)
        if attempt.exhausted:
            return
        # Gathering blurs when a state is reached, so it waits until the start has faded.
        gathering = max(gathering, min(attempt.steps + 2, _LATEST_GATHERING))


def _reach(attempt: Attempt, layout: Layout) -> Reach:
    stuck = None if attempt.stuck is None else layout.frame.back @ attempt.stuck.mean(axis=0)
    cover = Cover(attempt.grid, attempt.start, attempt.steps)
    return Reach(attempt.steps, f"boxes in {layout.name}", attempt.proved, (cover,), stuck)


def divide(loop: Loop, layout: Layout) -> Method:
    """Halve the box of starts wherever a proof fails, and simulate there. This finds thin slivers."""
    assert loop.claim.within is not None
    rng, start = np.random.default_rng(2), loop.system.start
    axes = np.flatnonzero(start[0] < start[1])
    cuts = _CELLS_OF_A_PART ** (1 / max(loop.n_states, 2))
    pending, covers = [(start, 0)], []
    while pending:
        part, depth = pending.pop()
        attempt = Attempt(loop, layout.grid(cuts * 2 ** (depth / max(len(axes), 1))), part)
        yield from attempt.run()
        if attempt.proved:
            covers.append(Cover(attempt.grid, part, attempt.steps))
            continue
        yield played(loop, random_trials(loop, part, 16, rng), loop.claim.within)[1]
        if attempt.exhausted or depth == _DEEPEST_HALVING * len(axes):
            return
        axis, lower, upper = axes[depth % len(axes)], part.copy(), part.copy()
        lower[1, axis] = upper[0, axis] = part[:, axis].mean()
        pending += [(upper, depth + 1), (lower, depth + 1)]
    method = f"boxes in {layout.name}" + f", from {len(covers)} parts of the start" * (len(covers) > 1)
    yield Reach(max(cover.steps for cover in covers), method, True, tuple(covers))

"""Robustness-guided falsification, as in S-TaLiRo (Annpureddy et al., 2011).

It simulates from corners and random starts, and then around the episodes with the least robustness margin.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from dpic.tape.interpreter import evaluate
from dpic.tape.program import Floats, Integers
from dpic_verify.closed_loop.engines.findings import Engine, Failure, Trials
from dpic_verify.closed_loop.loops import Loop
from dpic_verify.closed_loop.simulation import Runs, simulate

_OPERATIONS_A_ROUND = 3_000_000
_PERIOD = 128  # steps after which random disturbances repeat
_ELITE = 8
_FOR_EVER = (500, 100, 2000, 100, 500, 20_000)  # the rounds' horizons, where a claim has none


def random_trials(
    loop: Loop, box: Floats, count: int, rng: np.random.Generator, cornered: float = 0.25
) -> Trials:
    """A share of the starts are corners of the box. Disturbances are often extreme, and held for a while."""
    shares = rng.random((count, loop.n_states))
    shares = np.where(np.arange(count)[:, None] < cornered * count, shares.round(), shares)
    bounds = loop.system.bounds
    pushes = rng.random((count, _PERIOD, bounds.shape[1]))
    if bounds.size:
        held = np.arange(_PERIOD) // 2 ** rng.integers(0, _PERIOD.bit_length(), (count, 1))
        pushes = np.take_along_axis(pushes, held[..., None], axis=1)
        pushes = np.where(rng.random((count, 1, 1)) < 0.75, pushes.round(), pushes)
    return Trials(_within(box, shares), _within(bounds, pushes))


def _within(box: Floats, shares: Floats) -> Floats:
    return np.asarray(box[0] * (1 - shares) + box[1] * shares).clip(box[0], box[1])


def nearby_trials(loop: Loop, centres: Trials, count: int, rng: np.random.Generator, finest: float) -> Trials:
    """The centres, and others around them at every scale down to `10**finest` of the ranges."""
    rows = np.arange(count) % len(centres.starts)
    scales = np.where(np.arange(count) < len(centres.starts), 0.0, 10 ** rng.uniform(finest, -0.5, count))

    def moved(values: Floats, box: Floats) -> Floats:
        steps = rng.normal(size=values.shape) * (box[1] - box[0])
        return np.asarray(values + (scales * steps.T).T).clip(box[0], box[1])

    return Trials(
        moved(centres.starts[rows], loop.system.start), moved(centres.disturbances[rows], loop.system.bounds)
    )


def played(loop: Loop, trials: Trials, horizon: int) -> tuple[Runs, Failure | None]:
    """The episodes, and the one that fails soonest, if any does."""
    runs = simulate(loop, trials.starts, trials.disturbances, horizon)
    if not runs.failed.any():
        return runs, None
    run = np.flatnonzero(runs.failed)[runs.steps[runs.failed].argmin()]
    return runs, Failure(trials.take([run]), int(runs.steps[run]))


def observed(loop: Loop, trials: Trials, horizon: int) -> tuple[Floats, Integers]:
    """The policy's inputs at each decision of some episodes, and the step of each."""
    runs = simulate(loop, trials.starts, trials.disturbances, horizon, recorded=horizon)
    taken = np.arange(horizon) < runs.steps[:, None]
    variables = np.concatenate([runs.track[:, :-1], trials.unrolled(horizon)], axis=2)[taken]
    return evaluate(loop.view, variables)[:, : len(loop.policy.inputs)], np.nonzero(taken)[1]


def affordable(loop: Loop, horizon: int, operations: int, most: int) -> int:
    """How many episodes take about so many operations of the tape."""
    return min(max(operations // ((horizon + 1) * (len(loop.simulated_step.ops) + 1)), 2), most)


def rounds(loop: Loop, operations: int) -> Iterator[tuple[Runs, Failure | None]]:
    """Endless rounds of about so many operations. The first are small, so an easy proof need not wait."""
    rng, box, within = np.random.default_rng(0), loop.system.start, loop.claim.within
    horizons = [loop.claim.first + steps for steps in _FOR_EVER] if within is None else [within]
    elite = random_trials(loop, box, 0, rng)
    for number, horizon in enumerate(itertools.cycle(horizons)):
        most = min(64 << min(number, 6), 16_384 // (1 + len(loop.system.disturbances)))
        count = affordable(loop, horizon, operations // 2, most)
        trials = random_trials(loop, box, count, rng, cornered=1 / (2 + number))
        if number:
            trials = trials.joined(nearby_trials(loop, elite, count, rng, -6))
        runs, failure = played(loop, trials, horizon)
        yield runs, failure
        # Every so often the elite is only of fresh episodes, so that it leaves a local minimum.
        elite = trials.take(np.argsort(runs.slack[: count if number % 16 == 15 else None])[:_ELITE])


def falsify(loop: Loop) -> Engine:
    return (failure for _, failure in rounds(loop, _OPERATIONS_A_ROUND))

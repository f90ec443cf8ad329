"""System identification: linear models of a loop, fitted by least squares to simulated episodes.

They suggest coordinates and invariants. No proof trusts them.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dpic.spec.systems import MAX_BOUND
from dpic.tape.interpreter import evaluate
from dpic.tape.program import Floats, Integers
from dpic_verify.closed_loop.engines.falsification import affordable, random_trials
from dpic_verify.closed_loop.loops import NEXT, Loop
from dpic_verify.closed_loop.simulation import simulate

_HORIZON = 300
_OPERATIONS = 1_500_000
_FITTED_CELLS = 200_000  # steps times tests
_MOST_TESTS = 2048
_FEW_VALUES = 16
_DIFFERENCED, _NUDGE = 256, 1e-3


@dataclass(frozen=True, eq=False)
class Sample:
    """Simulated steps: the variables before each, the state after it, and how many steps went before it.

    `states` has all the states that were met.
    """

    before: Floats
    after: Floats
    age: Integers
    states: Floats


def sample(loop: Loop, episodes: int = 128) -> Sample:
    horizon = loop.claim.horizon(loop.claim.first + _HORIZON)
    count = affordable(loop, horizon, _OPERATIONS, episodes)
    trials = random_trials(loop, loop.system.start, count, np.random.default_rng(1))
    track = simulate(loop, trials.starts, trials.disturbances, horizon, recorded=horizon).track
    bounded = np.abs(track).max(axis=2) <= MAX_BOUND
    taken = bounded[:, :-1] & bounded[:, 1:]
    before = np.concatenate([track[:, :-1], trials.unrolled(horizon)], axis=2)[taken]
    return Sample(before, track[:, 1:][taken], np.nonzero(taken)[1], track[bounded])


class Modes(NamedTuple):
    """A step multiplies each of `rows @ state` by its rate. The two of a turning pair are neighbours."""

    rates: NDArray[np.complex128]
    rows: NDArray[np.complex128]

    @property
    def real_rows(self) -> Floats:
        return np.where(self.rates.imag[:, None] >= 0, self.rows.real, self.rows.imag)


@dataclass(frozen=True, eq=False)
class Fit:
    """Linear models of a loop, each with a row for every state variable.

    `whole` has the modes of the closed loop. A policy that keeps switching holds the state on a surface, and
    `sliding` has the modes of that sliding motion. `decoupled` is a change of coordinates after which the
    action moves only coordinate `pivot`. `unstable` marks the variables in the open loop's fastest mode.
    A variable that takes only a few values is left out of each fit, and stays a coordinate of its own.
    """

    whole: Modes
    sliding: Modes | None = None
    decoupled: Floats | None = None
    pivot: int = 0
    unstable: NDArray[np.bool_] | None = None

    @classmethod
    def of(cls, loop: Loop, steps: Sample) -> Fit | None:
        states = steps.before[:, : loop.n_states]
        smooth = np.flatnonzero([len(np.unique(column)) > _FEW_VALUES for column in states.T])
        if len(smooth) < 2:
            return None
        scale = np.maximum(np.ptp(states[:, smooth], axis=0), 1 / MAX_BOUND)
        before, after, identity = (
            states[:, smooth] / scale,
            steps.after[:, smooth] / scale,
            np.eye(len(smooth)),
        )

        def in_units(rows: NDArray[Any]) -> NDArray[Any]:
            full = np.eye(loop.n_states, dtype=rows.dtype)
            full[np.ix_(smooth, smooth)] = rows / scale
            full /= np.abs(full).max(axis=1, keepdims=True)
            return full

        def modes(matrix: Floats, last: Floats | None = None) -> Modes:
            rates, vectors = np.linalg.eig(matrix.T)
            order = np.argsort(-np.abs(rates), kind="stable")
            rates, rows = rates[order], vectors.T[order].astype(complex)
            if last is not None:
                rates[-1], rows[-1] = 0, last
            spread = np.zeros(loop.n_states, complex)
            spread[smooth] = rates
            return Modes(spread, in_units(rows))

        whole = modes(_fitted(before, after))
        actions = np.nan_to_num(evaluate(loop.view, steps.before)[:, len(loop.policy.inputs) :])
        drift, pushes = np.hsplit(_fitted(np.hstack([before, actions]), after), [len(smooth)])
        push = loop.actuated[smooth] * pushes[:, np.abs(pushes * actions.std(axis=0)).sum(axis=0).argmax()]
        if not push.any():
            return cls(whole)
        normal, pivot, sliding = _switching_normal(loop, steps, before, actions), np.abs(push).argmax(), None
        decoupled = identity - np.outer(push / push[pivot], identity[pivot])
        decoupled[pivot] = identity[pivot]
        if normal is not None and normal @ push:
            decoupled[pivot] = normal
            sliding = modes(drift @ (identity - np.outer(push, normal) / (normal @ push)), normal)
        rates, vectors = np.linalg.eig(drift.T)
        weights, unstable = np.abs(vectors[:, np.abs(rates).argmax()]), np.ones(loop.n_states, np.bool_)
        unstable[smooth] = weights > 0.1 * weights.max()
        return cls(whole, sliding, in_units(decoupled), smooth[pivot], unstable)


def unclipped_jacobian(loop: Loop, steps: Sample) -> Floats:
    """A step's derivative, by differences, at the sampled states where the fewest of its entries are zero."""
    rows, n = steps.before[:: 1 + len(steps.before) // _DIFFERENCED], loop.n_states
    nudges = _NUDGE * np.maximum(np.ptp(steps.states, axis=0), _NUDGE)
    moved = rows[:, None] + np.eye(n + 1, loop.n_variables) * np.append(nudges, 0.0)[:, None]
    after = evaluate(loop.step, moved.reshape(-1, loop.n_variables))[:, NEXT:].reshape(-1, n + 1, n)
    after = np.nan_to_num(after).clip(-MAX_BOUND, MAX_BOUND)
    slopes = (after[:, :n] - after[:, n:]).transpose(0, 2, 1) / nudges
    counts = np.count_nonzero(slopes, axis=(1, 2))
    return np.median(slopes[counts == counts.max()], axis=0) if len(rows) else np.eye(n)


def _fitted(causes: Floats, effects: Floats) -> Floats:
    """The matrix of the least-squares affine map."""
    matrix: Floats = np.linalg.lstsq(causes - causes.mean(axis=0), effects - effects.mean(axis=0))[0]
    return matrix.T


def _switching_normal(loop: Loop, steps: Sample, states: Floats, actions: Floats) -> Floats | None:
    """The gradient of the test whose outcome most often changes when the action does."""
    program, tests = loop.view, loop.view.tests[-_MOST_TESTS:]  # a tree's root is written last
    if not len(tests):
        return None
    count = max(_FITTED_CELLS // len(tests), 256)
    sides = evaluate(program._replace(results=tests[:, :2].ravel()), steps.before[:count])
    gaps = np.nan_to_num(-np.diff(sides.clip(-MAX_BOUND, MAX_BOUND))[:, ::2])
    flips, switches = np.diff(gaps > 0, axis=0), np.diff(actions[:count], axis=0).any(axis=1, keepdims=True)
    agreement = (flips & switches).sum(axis=0) - (flips & ~switches).sum(axis=0)
    return _fitted(states[:count], gaps[:, agreement.argmax()]) if agreement.max() > 0.1 * len(gaps) else None

"""Linear models of a loop, fitted to simulated episodes. They guide proofs, which never trust them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dpic_verify.closed_loop.engines.falsification import affordable, random_trials
from dpic_verify.closed_loop.loops import Loop
from dpic_verify.closed_loop.simulation import evaluate, simulate
from dpic_verify.closed_loop.spec.systems import MAX_BOUND
from dpic_verify.closed_loop.tape import Floats, Integers

_HORIZON = 300
_OPERATIONS = 1_500_000
_FITTED_CELLS = 200_000  # steps times tests
_MOST_TESTS = 2048
_FEW_VALUES = 16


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
    horizon = loop.claim.horizon(_HORIZON)
    count = affordable(loop, horizon, _OPERATIONS, episodes)
    trials = random_trials(loop, loop.system.start, count, np.random.default_rng(1))
    track = simulate(loop, trials.starts, trials.disturbances, horizon, recorded=horizon).track
    tame = np.abs(track).max(axis=2) <= MAX_BOUND
    taken = tame[:, :-1] & tame[:, 1:]
    before = np.concatenate([track[:, :-1], trials.pushes(horizon)], axis=2)[taken]
    return Sample(before, track[:, 1:][taken], np.nonzero(taken)[1], track[tame])


class Modes(NamedTuple):
    """A step multiplies each of `rows @ state` by its rate. The two of a turning pair are neighbours."""

    rates: NDArray[np.complex128]
    rows: NDArray[np.complex128]

    @property
    def real_rows(self) -> Floats:
        return np.where(self.rates.imag[:, None] >= 0, self.rows.real, self.rows.imag)


@dataclass(frozen=True, eq=False)
class Fit:
    """Each has a row for every state variable. One that takes only a few values keeps a row to itself.

    `whole` are the modes of the loop. A controller that keeps switching holds the state to a surface, and
    `sliding` are the modes along that. Of the rows `pushed`, the action moves only `pivot`. Left to
    themselves, the `runaway` variables grow fastest, and so does any doubt about them.
    """

    whole: Modes
    sliding: Modes | None = None
    pushed: Floats | None = None
    pivot: int = 0
    runaway: NDArray[np.bool_] | None = None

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
            return full / np.abs(full).max(axis=1, keepdims=True)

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
        push = loop.steered[smooth] * pushes[:, np.abs(pushes * actions.std(axis=0)).sum(axis=0).argmax()]
        if not push.any():
            return cls(whole)
        normal, pivot, sliding = _switching_normal(loop, steps, before, actions), np.abs(push).argmax(), None
        pushed = identity - np.outer(push / push[pivot], identity[pivot])
        pushed[pivot] = identity[pivot]
        if normal is not None and normal @ push:
            pushed[pivot] = normal
            sliding = modes(drift @ (identity - np.outer(push, normal) / (normal @ push)), normal)
        rates, vectors = np.linalg.eig(drift.T)
        weights, runaway = np.abs(vectors[:, np.abs(rates).argmax()]), np.ones(loop.n_states, np.bool_)
        runaway[smooth] = weights > 0.1 * weights.max()
        return cls(whole, sliding, in_units(pushed), smooth[pivot], runaway)


def _fitted(causes: Floats, effects: Floats) -> Floats:
    """The matrix of the least-squares affine map."""
    return np.linalg.lstsq(causes - causes.mean(axis=0), effects - effects.mean(axis=0))[0].T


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

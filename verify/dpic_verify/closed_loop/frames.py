"""Coordinates in which boxes lose little, worked out from simulated episodes.

Any coordinates give sound proofs, so nothing here needs to be exact.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dpic_verify.closed_loop.falsifying import affordable, random_trials
from dpic_verify.closed_loop.forms import ROUNDING
from dpic_verify.closed_loop.images import Frame
from dpic_verify.closed_loop.loops import Loop
from dpic_verify.closed_loop.reaching import Grid, plain_frame
from dpic_verify.closed_loop.simulating import evaluate, simulate
from dpic_verify.closed_loop.systems import MAX_BOUND
from dpic_verify.closed_loop.tape import Floats

_HORIZON = 300
_OPERATIONS = 1_500_000
_FITTED_CELLS = 200_000  # steps times tests
_WORST_CONDITION = 1e4
_FEW_VALUES = 16
_NOTCHES = 128


@dataclass(frozen=True, eq=False)
class Sample:
    """Simulated steps: the variables before each and the state after it. `states` has all that were met."""

    before: Floats
    after: Floats
    states: Floats


@dataclass(frozen=True, eq=False)
class Layout:
    """A frame, the span of the sample in it, and the share of cuts that each axis needs."""

    name: str
    frame: Frame
    span: Floats
    detail: Floats

    def grid(self, cuts: float, gathering: float = math.inf) -> Grid:
        extent = np.where(self.span[1] > self.span[0], self.span[1] - self.span[0], 1.0)
        width = extent / np.where(self.detail > 0, cuts * self.detail, 0.01)
        # An axis that needs no cuts gets one wide cell. On the others, two cells meet in the middle.
        origin = self.span.mean(axis=0) - np.where(self.detail > 0, 0.0, width / 2)
        return Grid(self.frame, origin, width, extent / (cuts * _NOTCHES), gathering)


def sample(loop: Loop) -> Sample:
    horizon = min(_HORIZON if loop.claim.within is None else loop.claim.within, _HORIZON)
    count = affordable(loop, horizon, _OPERATIONS, 128)
    trials = random_trials(loop, loop.system.start, count, np.random.default_rng(1))
    track = simulate(loop, trials.starts, trials.disturbances, horizon, recorded=horizon).track
    tame = (np.abs(track) <= MAX_BOUND).all(axis=2)
    taken = tame[:, :-1] & tame[:, 1:]
    before = np.concatenate([track[:, :-1], trials.pushes(horizon)], axis=2)[taken]
    return Sample(before, track[:, 1:][taken], track[tame])


def plain_layout(steps: Sample) -> Layout:
    n_states = steps.states.shape[1]
    return _layout("the state's own coordinates", plain_frame(n_states), steps, np.ones(n_states))


def _layout(name: str, frame: Frame, steps: Sample, detail: Floats) -> Layout:
    coordinates = steps.states @ frame.into.T
    return Layout(name, frame, np.array([coordinates.min(axis=0), coordinates.max(axis=0)]), detail)


def derived_layouts(loop: Loop, steps: Sample) -> list[Layout]:
    """Frames from a linear fit of the loop. A variable that takes only a few values stays as it is."""
    states = steps.before[:, : loop.n_states]
    smooth = np.flatnonzero([len(np.unique(column)) > _FEW_VALUES for column in states.T])
    if len(smooth) < 2:
        return []
    scale, layouts = np.ptp(states[:, smooth], axis=0), []
    before, after = states[:, smooth] / scale, steps.after[:, smooth] / scale
    for name, rows, detail in _coordinates(loop, steps, before, after, loop.steered[smooth]):
        with np.errstate(all="ignore"):
            rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
        if not (np.isfinite(rows).all() and np.linalg.cond(rows) < _WORST_CONDITION):
            continue
        into, details = np.eye(loop.n_states), np.ones(loop.n_states)
        into[np.ix_(smooth, smooth)], details[smooth] = rows / scale, detail
        if frame := framed(into / np.abs(into).max(axis=1, keepdims=True)):
            layouts.append(_layout(name, frame, steps, details))
    return layouts


def framed(into: Floats) -> Frame | None:
    """The frame of a matrix, unless its computed inverse is too poor to trust."""
    back, identity = np.ascontiguousarray(np.linalg.inv(into)), np.eye(len(into))
    defect = float(
        (np.abs(back @ into - identity) + ROUNDING * np.abs(back) @ np.abs(into)).sum(axis=1).max()
    )
    return Frame(into, back, defect, (into == identity).all(axis=1)) if defect < 1e-4 else None


def _coordinates(
    loop: Loop, steps: Sample, before: Floats, after: Floats, steered: np.ndarray
) -> Iterator[tuple[str, Floats, Floats]]:
    """Each frame's name, its rows and its detail, for states scaled to one range."""
    n, even, identity = len(steered), np.ones(len(steered)), np.eye(len(steered))
    yield "the loop's modes", _modes(_fitted(before, after))[0], even

    actions = evaluate(loop.view, steps.before)[:, len(loop.policy.inputs) :]
    drift, pushes = np.hsplit(_fitted(np.hstack([before, actions]), after), [n])
    push = steered * pushes[:, np.abs(pushes * actions.std(axis=0)).sum(axis=0).argmax()]
    if not push.any():
        return
    normal, pivot = _switching_normal(loop, steps, before, actions), np.abs(push).argmax()
    rows = identity - np.outer(push / push[pivot], identity[pivot])
    rows[pivot] = identity[pivot] if normal is None else normal
    yield "coordinates of which the action moves one", rows, even + 2 * identity[pivot]

    # A controller that keeps switching holds the state to a surface, so the modes along that are what counts.
    if normal is not None and normal @ push:
        rows, real = _modes(drift @ (identity - np.outer(push, normal) / (normal @ push)))
        rows[-1] = normal
        yield "the modes along the switching surface", rows, np.append(np.where(real[:-1], 0.0, 1.0), 3.0)
        yield "the modes along the switching surface", rows, np.append(even[:-1], 2.0)


def _fitted(causes: Floats, effects: Floats) -> Floats:
    """The matrix of the least-squares affine map."""
    return np.linalg.lstsq(causes - causes.mean(axis=0), effects - effects.mean(axis=0))[0].T


def _modes(matrix: Floats) -> tuple[Floats, np.ndarray]:
    """Real rows that a linear map only scales, or turns in pairs, the slowest first; and which only scale."""
    rates, vectors = np.linalg.eig(matrix.T)
    order = np.argsort(-np.abs(rates), kind="stable")
    rates, vectors = rates[order], vectors.T[order]
    return np.where(rates.imag[:, None] >= 0, vectors.real, vectors.imag), rates.imag == 0


def _switching_normal(loop: Loop, steps: Sample, states: Floats, actions: Floats) -> Floats | None:
    """The gradient of the test whose outcome most often changes when the action does."""
    program = loop.view
    if not len(program.tests):
        return None
    count = max(_FITTED_CELLS // len(program.tests), 256)
    sides = evaluate(program._replace(results=program.tests[:, :2].ravel()), steps.before[:count])
    gaps = np.nan_to_num(sides[:, 0::2] - sides[:, 1::2], posinf=0.0, neginf=0.0)
    flips, switches = np.diff(gaps > 0, axis=0), np.diff(actions[:count], axis=0).any(axis=1, keepdims=True)
    agreement = (flips & switches).sum(axis=0) - (flips & ~switches).sum(axis=0)
    return _fitted(states[:count], gaps[:, agreement.argmax()]) if agreement.max() > 0.1 * len(gaps) else None

"""Changes of coordinates that lessen the wrapping effect, by which boxes grow as they are turned or sheared.

Any coordinates give sound proofs.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dpic.tape.program import Floats
from dpic_verify.closed_loop.engines.identification import Fit, Sample
from dpic_verify.closed_loop.sets.affine import ROUNDING
from dpic_verify.closed_loop.sets.images import Frame, plain_frame
from dpic_verify.closed_loop.sets.reachability import Grid

_WORST_DEFECT = 1e-6
_WIDENINGS = 128


@dataclass(frozen=True, eq=False)
class Layout:
    """A frame, the span of the sample in it, and the share of cuts that each axis needs."""

    name: str
    frame: Frame
    span: Floats
    detail: Floats

    def grid(self, cuts: float, accumulate_from: float = math.inf) -> Grid:
        return Grid.over(self.frame, self.span, cuts * self.detail, cuts * _WIDENINGS, accumulate_from)


def plain_layout(steps: Sample) -> Layout:
    n_states = steps.states.shape[1]
    return _layout("the state's own coordinates", plain_frame(n_states), steps, np.ones(n_states))


def _layout(name: str, frame: Frame, steps: Sample, detail: Floats) -> Layout:
    coordinates = steps.states @ frame.into.T
    return Layout(name, frame, np.array([coordinates.min(axis=0), coordinates.max(axis=0)]), detail)


def derived_layouts(fit: Fit | None, steps: Sample) -> list[Layout]:
    return [
        _layout(name, frame, steps, detail)
        for name, rows, detail in (_coordinates(fit) if fit else ())
        if (frame := framed(rows))
    ]


def _coordinates(fit: Fit) -> Iterator[tuple[str, Floats, Floats]]:
    """Each frame's name, its rows and its detail."""
    axes = np.arange(len(fit.whole.rates))
    yield "the loop's modes", fit.whole.real_rows, np.ones(len(axes))
    if fit.decoupled is not None:
        name, detail = "coordinates of which the action moves one", np.where(axes == fit.pivot, 3.0, 1.0)
        yield name, fit.decoupled, detail
        if not np.all(fit.unstable):
            yield name, fit.decoupled, detail * fit.unstable
    if fit.sliding:
        name, rates = "the modes along the switching surface", fit.sliding.rates
        yield name, fit.sliding.real_rows, np.where(rates == 0, 3.0, rates.imag != 0)
        yield name, fit.sliding.real_rows, np.where(rates == 0, 2.0, 1.0)


def framed(into: Floats) -> Frame | None:
    """The frame of a matrix, unless its computed inverse is too poor to trust."""
    back, identity = np.ascontiguousarray(np.linalg.pinv(into)), np.eye(len(into))
    defect = float(
        (np.abs(back @ into - identity) + ROUNDING * np.abs(back) @ np.abs(into)).sum(axis=1).max()
    )
    return Frame(into, back, defect, (into == identity).all(axis=1)) if defect < _WORST_DEFECT else None

"""Which states matter: a probability for each box, fitted to simulated episodes, and where to cut one.

Its tails are heavy, so that no bounds need be given: far from the episodes, cells are only larger.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from dpic.tape.program import Floats
from dpic_verify.closed_loop.shields.images import Mask
from dpic_verify.closed_loop.shields.plants import OpenLoop

_EPISODES, _STEPS = 128, 256
_FIRST_STEPS = 32  # of every episode, which show where the actions lead that avert a failure
_PROBES = 1024
_MOST_ATOMS = 16
_ATOM_MASS = 1 / 64


@dataclass(frozen=True, eq=False)
class Measure:
    """Along each axis, uniform within `scale` of the `centre`, with Pareto tails up to the `support`'s ends.

    `atoms` has for each axis the single values that many states step to, such as the limits of a clip. Each
    gets cells of its own: a car that stands still is safe where one that creeps is not.
    """

    centre: Floats
    scale: Floats
    support: Floats
    atoms: list[Floats]

    def shares(self, states: Floats) -> Floats:
        """The distribution function of each variable, less a half."""
        z = (states.clip(*self.support) - self.centre) / self.scale
        inverse = 1 / np.maximum(np.abs(z), 1)
        return np.asarray(0.375 * z.clip(-1, 1) + np.copysign(0.125 - 0.125 * inverse * inverse * inverse, z))

    def states(self, shares: Floats) -> Floats:
        """The inverse of `shares`."""
        z = (shares / 0.375).clip(-1, 1) / np.cbrt((4 - 8 * np.abs(shares)).clip(1e-15, 1))
        return np.asarray(self.centre + self.scale * z).clip(*self.support)

    def _first_atoms(self, boxes: Floats) -> Floats:
        """The least atom in each side of each box, or NaN."""
        columns = [
            np.append(atoms, math.nan)[np.searchsorted(atoms, boxes[:, 0, axis])]
            for axis, atoms in enumerate(self.atoms)
        ]
        return np.where(np.transpose(columns) <= boxes[:, 1], np.transpose(columns), math.nan)

    def sizes(self, boxes: Floats) -> tuple[Floats, Floats]:
        """The width of each side, and the probability of each box.

        A width is a probability without the atoms, or infinite if one of those must yet be cut off.
        """
        widths, has_atom = np.diff(self.shares(boxes), axis=1)[:, 0], ~np.isnan(self._first_atoms(boxes))
        masses = (widths + _ATOM_MASS * has_atom).prod(axis=1)
        return np.where(has_atom & (boxes[:, 0] < boxes[:, 1]), math.inf, widths), masses

    def cuts(self, boxes: Floats) -> Floats:
        """For each side, a cut beside an atom, or else the shortest binary fraction in its middle third."""
        low, high = self.shares(boxes).transpose(1, 0, 2)
        first, last = self.states((2 * low + high) / 3), self.states((low + 2 * high) / 3)
        step = np.ldexp(1.0, np.frexp(last - first)[1])
        coarse, fine = np.floor(last / step) * step, np.floor(2 * last / step) * step / 2
        atoms = self._first_atoms(boxes)
        beside = np.where(boxes[:, 0] < atoms, np.nextafter(atoms, -math.inf), atoms)
        return np.where(np.isnan(atoms), np.where(coarse >= first, coarse, fine), beside)


def fitted_measure(plant: OpenLoop, actions: Floats) -> Measure:
    """It spans the starts, and episodes of random `actions`: those that fail, and the beginnings of all."""
    rng, start = np.random.default_rng(0), plant.start
    states, holds = (
        rng.uniform(start[0], start[1], (_EPISODES, len(plant.axes))),
        2 ** (np.arange(_EPISODES) % 8),
    )
    chosen, rows, track = np.zeros(_EPISODES, np.int64), np.arange(_EPISODES), [states]
    owners, is_broken = [rows], np.zeros(_EPISODES, np.bool_)
    for step in range(_STEPS):
        chosen = np.where(step % holds, chosen, rng.integers(len(actions), size=_EPISODES))
        states, goes_on, breaks = _next(plant, states, actions[chosen[rows]], rng)
        is_broken[rows[breaks]], rows = True, rows[goes_on]
        track.append(states)
        owners.append(rows)
    seen, episodes = np.concatenate(track), np.concatenate(owners)
    telling = is_broken[episodes] if is_broken.any() else episodes >= 0
    weights = 1 / np.bincount(episodes)[episodes[telling]]  # a long episode counts as one
    sample = seen[telling][rng.choice(len(weights), 8 * _PROBES, p=weights / weights.sum())]
    samples = sample, np.concatenate(track[:_FIRST_STEPS]), start.repeat(_PROBES, axis=0)
    ranges = np.concatenate([np.quantile(own, [0.02, 0.98], axis=0) for own in samples])
    low, high = ranges.min(axis=0), ranges.max(axis=0)
    centre, scale = (low + high) / 2, np.where(high > low, (high - low) / 2, 1.0)

    probes = centre + scale * rng.standard_t(2, (_PROBES, len(centre)))
    ahead = _next(plant, probes, actions[rng.integers(len(actions), size=_PROBES)], rng)[0]
    support, atoms = np.repeat([[-math.inf], [math.inf]], len(centre), axis=1), []
    for axis in range(len(centre)):
        if len(values := np.unique(seen[:, axis])) <= _MOST_ATOMS:
            support[:, axis] = values[0]
        else:
            values, counts = np.unique(np.append(ahead[:, axis], start[:, axis]), return_counts=True)
            is_atom = (counts > 2) & (counts > np.sort(counts)[::-1][: _MOST_ATOMS + 1][-1])
            ends = np.array([min(values[0], seen[:, axis].min()), max(values[-1], seen[:, axis].max())])
            values = values[is_atom]
            support[:, axis] = np.where(np.isin(ends, values), ends, support[:, axis])
        atoms.append(values)
    return Measure(centre, scale, support, atoms)


def _next(
    plant: OpenLoop, states: Floats, actions: Floats, rng: np.random.Generator
) -> tuple[Floats, Mask, Mask]:
    """The next states of those that go on, which those are, and which break the claim."""
    rest = np.hstack(
        [rng.uniform(plant.pushes[0], plant.pushes[1], (len(states), plant.pushes.shape[1])), actions]
    )
    found = plant.stepped(np.stack([states] * 2, axis=1), np.stack([rest] * 2, axis=1), False)
    goes_on = (found.counts > 0) & ~found.breaks
    boxes = found.boxes[(np.cumsum(found.counts) - 1)[goes_on]]
    goes_on[goes_on] = is_finite = (np.abs(boxes) < 1e30).all(axis=(1, 2))
    return boxes[is_finite].mean(axis=1), goes_on, found.breaks

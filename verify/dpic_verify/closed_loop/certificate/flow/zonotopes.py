"""Sets of states, and the operations on them that lose no state, rounding included."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

FEW = 2.0**-48  # the relative error of 32 roundings: more than a formula on single numbers makes
MANY = 2.0**-38  # of 32,768: more than a sum over variables and generators makes, within these limits
MAX_VARIABLES, MAX_GENERATORS = 1000, 8192
HUGE, TINY = 1e100, 1e-100  # no number in use exceeds the first, so all that underflows is below the second


def plus(a: Array, b: Array, way: float) -> Array:
    """A sum rounded down (-1), to nearest (0) or up (1). Knuth's TwoSum shows whether it was exact."""
    total: Array = a + b
    if not way:
        return total
    back = total - a
    return np.where(way * ((a - (total - back)) + (b - back)) > 0, np.nextafter(total, way * np.inf), total)


def times(a: Array, b: Array, way: float, divide: bool = False) -> Array:
    """A product or a quotient, rounded as `plus` rounds, but never past zero."""
    value: Array = a / b if divide else a * b
    if not way:
        return value
    stays = (value == 0) & (way * np.sign(a) * np.sign(b) <= 0)
    return np.where(stays, value, np.nextafter(value, way * np.inf))


def middle_and_radius(low: Array, high: Array) -> tuple[Array, Array]:
    middle = (low + high) / 2
    return middle, np.maximum(high - middle, middle - low) * (1 + FEW)


def applied(matrices: Array, vectors: Array) -> Array:
    return np.asarray((matrices @ vectors[..., None])[..., 0])


@dataclass(frozen=True, eq=False)
class Sets:
    """Each is the points `centre + generators @ a + radius * b` from `low` to `high`, for a, b in [-1, 1].

    Nothing is known of a variable whose bounds are NaN. `piece` is the box of starts that a set came from,
    and `arrived` tells whether its episodes have met an `eventually`.
    """

    low: Array
    high: Array
    centre: Array
    radius: Array
    generators: Array
    piece: Array
    arrived: Array

    def __len__(self) -> int:
        return len(self.piece)

    def __getitem__(self, which: Any) -> Sets:
        parts = self.low, self.high, self.centre, self.radius, self.generators, self.piece, self.arrived
        return Sets(*(part[which] for part in parts))

    @cached_property
    def extent(self) -> Array:
        """No less than each variable's distance from the centre."""
        return np.asarray((np.abs(self.generators).sum(axis=2) + self.radius) * (1 + MANY))

    def tightened(self) -> Sets:
        low, high = plus(self.centre, -self.extent, -1), plus(self.centre, self.extent, 1)
        return replace(self, low=np.maximum(self.low, low), high=np.minimum(self.high, high))

    def assigned(self, rows: Any, low: Array, high: Array, *zonotope: Array) -> Sets:
        """With other values in some rows: a centre, a radius and generators, or else all of the range."""
        zonotope = zonotope or (*map(np.nan_to_num, middle_and_radius(low, high)), np.zeros(()))
        parts = [part.copy() for part in (self.low, self.high, self.centre, self.radius, self.generators)]
        for part, new in zip(parts, (low, high, *zonotope), strict=True):
            part[:, rows] = new
        return Sets(parts[0], parts[1], parts[2], parts[3], parts[4], self.piece, self.arrived)

    def extended(self, columns: Array) -> Sets:
        return replace(self, generators=np.concatenate([self.generators, columns], axis=2))

    def released(self, rows: Array, least: float = 1e-4) -> Sets:
        """With a generator in place of each of these variables' radii that is such a share of its extent."""
        columns, radius = np.zeros((*self.radius.shape, len(rows))), self.radius.copy()
        moved = np.where(radius[:, rows] < least * self.extent[:, rows], 0, radius[:, rows])
        columns[:, rows, np.arange(len(rows))], radius[:, rows] = moved, radius[:, rows] - moved
        return replace(self.extended(columns), radius=radius)

    def reduced(self, most: int) -> Sets:
        """With `most` generators. Those that a box fits best join the radius (Girard, 2005).

        A set with too many gives up a quarter more, so that new ones are not boxed again at once.
        """
        sets = self.extended(np.zeros((*self.radius.shape, max(most - self.generators.shape[2], 0))))
        sizes = np.abs(sets.generators)
        shares = sizes / (self.extent[..., None] + TINY)
        kept = np.argsort(0.99 * shares.max(axis=1) - shares.sum(axis=1), axis=1, kind="stable")[:, :most]
        is_boxed, each = np.ones(sizes.shape[::2]), np.arange(len(self))[:, None]
        is_freed = (sizes.any(axis=1).sum(axis=1) > most)[:, None] & (4 * np.arange(most) >= 3 * most)
        is_boxed[each, kept] = is_freed
        radius = (self.radius + applied(sizes, is_boxed)) * (1 + MANY)
        generators = np.where(is_freed[..., None], 0, sets.generators[each, :, kept])
        return replace(self, radius=radius, generators=generators.swapaxes(1, 2))

    def below(self, value: Array, slopes: Array, error: Array) -> Sets:
        """Around the points where `value + slopes @ (x - centre) <= error` (Alamo et al., 2005).

        There `along @ a` lies in a range, and the set is rewritten in that number, by any `gain` at all.
        """
        along = (slopes[:, None] @ self.generators)[:, 0]
        reach = np.abs(along).sum(axis=1) * (1 + MANY)
        slack = error + (np.abs(slopes) * (self.radius + MANY * self.extent)).sum(axis=1)
        limit = slack * (1 + MANY) + FEW * np.abs(value) - value
        gain = applied(self.generators, along) / (along * along).sum(axis=1)[:, None]
        # A side that keeps most of the set stays whole, since a cut also widens it.
        pays = (reach > TINY) & (limit < reach / 2) & np.isfinite(limit) & (np.abs(gain) < HUGE).all(axis=1)
        gain, along = np.where(pays[:, None], gain, 0), np.where(pays[:, None], along, 0)
        reach, limit = np.where(pays, reach, 0)[:, None], np.where(pays, limit, 0)[:, None]
        centre = self.centre + gain * (limit - reach) / 2
        lost = MANY * (self.extent + np.abs(gain) * (reach + np.abs(limit))) + FEW * np.abs(centre) + TINY
        generators = self.generators - gain[..., None] * along[:, None]
        radius = self.radius + lost * (gain != 0)
        sets = replace(self, centre=centre, radius=radius, generators=generators)
        return sets.extended((gain * np.abs(limit + reach) / 2)[..., None]).tightened()

    def merged(self, frame: Array) -> Sets:
        """One parallelotope around all the sets, whose edges in the first variables are along the frame's."""
        size, inverse = len(frame), np.linalg.inv(frame)
        offsets = (self.centre - self.centre[0])[:, :size]
        shapes = self.released(np.arange(size), 0).generators[:, :size]
        middles, reaches = offsets @ inverse.T, np.abs(inverse @ shapes).sum(axis=2)
        middle, half = middle_and_radius((middles - reaches).min(axis=0), (middles + reaches).max(axis=0))
        # However poor the inverse, y is frame @ inverse @ y + (1 - frame @ inverse) @ y.
        missed = np.abs(np.eye(size) - frame @ inverse) + 4 * MANY * np.abs(frame) @ np.abs(inverse)
        centre = self.centre[0, :size] + frame @ middle
        radius = 2 * missed @ (np.abs(offsets) + self.extent[:, :size]).max(axis=0) + FEW * np.abs(centre)
        generators = np.zeros((size, self.generators.shape[2]))
        generators[:, :size] = frame * half
        low, high = self.low.min(axis=0), self.high.max(axis=0)
        box = replace(self[:1], arrived=np.array([self.arrived.all()])).assigned(slice(None), low, high)
        return box.assigned(
            slice(size), low[:size], high[:size], centre, radius + TINY, generators
        ).tightened()


def joined(many: Sequence[Sets]) -> Sets:
    """Sets with equal numbers of generators, one after another."""
    names = "low", "high", "centre", "radius", "generators", "piece", "arrived"
    return Sets(*(np.concatenate([getattr(sets, name) for sets in many]) for name in names))

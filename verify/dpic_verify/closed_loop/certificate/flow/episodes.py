"""All episodes from boxes of states, held to a claim. A guide makes each choice, and none is trusted."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from dpic.base.deadline import check_time
from dpic.expressions.expression import FALSE
from dpic_verify.closed_loop.certificate.container import NotShownError
from dpic_verify.closed_loop.certificate.flow.substeps import ClosedLoop, Decision, Rates
from dpic_verify.closed_loop.certificate.flow.zonotopes import HUGE, Array, Sets, joined

FINEST = 50  # a substep of level k lasts 2**-k periods
PERIOD = 1 << FINEST
_SUBSTEPS_A_RELEASE = 4


class Guide(Protocol):
    def box(self, piece: int, low: Array, high: Array) -> Array:
        """The box that a piece's states should be in at this decision, given where they are."""

    def cuts(self, decision: Decision, step: int) -> Sequence[str | None]:
        """For each set, the name of a test at which to cut it in two, or None."""

    def substeps(self, sets: Sets, step: int, ticks: Array, last: Rates | None) -> tuple[Array, Array, Array]:
        """For each set, the level of its next substep, and the least and the greatest rates during that."""

    def merges(self, piece: int, sets: list[Sets]) -> Iterator[tuple[int, int, Array]]:
        """Places in the list, and a frame. Those two sets leave it, and one around them joins its end."""

    def refuse(self, pieces: Array, step: int, why: str) -> None:
        """Hear that the claim was not shown for these pieces."""


@dataclass(frozen=True)
class Episodes:
    """They go from step `first` to the claim's last, or to their end, or until they are in the box `home`."""

    loop: ClosedLoop
    guide: Guide
    generators: int
    first: int
    home: Array | None

    def follow(self, boxes: Array, pieces: Array) -> None:
        loop, step = self.loop, self.first
        with np.errstate(all="ignore"):
            sets = loop.boxes(boxes, pieces)
            try:
                while len(sets):
                    sets = self._decided(loop.disturbed(self._boxed(sets, step)), step)
                    sets = self._merged(loop.stepped(self._flowed(sets, step)))
                    step += 1
            except RecursionError:
                raise NotShownError("its definitions are nested too deeply for the checker") from None

    def _required(self, sets: Sets, holds: Any, step: int, why: str) -> Array:
        """Which sets go on: none of a piece that falls short."""
        if holds.all():
            return np.asarray(holds)
        self.guide.refuse(np.unique(sets.piece[~holds]), step, why)
        return ~np.isin(sets.piece, sets.piece[~holds])

    def _boxed(self, sets: Sets, step: int) -> Sets:
        low, high, inside = (
            sets.low[:, self.loop.followed],
            sets.high[:, self.loop.followed],
            sets.arrived.copy(),
        )
        for piece in np.unique(sets.piece).tolist():
            own = sets.piece == piece
            box = self.guide.box(piece, low[own].min(axis=0), high[own].max(axis=0))
            inside[own] = ((box[0] <= low[own]) & (high[own] <= box[1])).all()
        inside &= (np.abs(sets.centre) + sets.extent <= HUGE).all(axis=1)
        return sets[self._required(sets, inside, step, "the states may lie outside their box")]

    def _decided(self, sets: Sets, step: int) -> Sets:
        """Cut the sets, and hold each to the claim. Gives those that go on, with their actions."""
        loop, assumed = self.loop, dict[str, Array]()
        going = []
        while len(sets):
            decision = loop.decide(sets.reduced(self.generators).released(loop.followed), assumed)
            sets, names = decision.logic.sets, np.array(self.guide.cuts(decision, step), object)
            is_cut = np.array([name in decision.logic.open for name in names]) & names.astype(bool)
            arrived, goes_on = self._judged(decision, step, is_cut)
            going.append(replace(loop.holding(decision), arrived=arrived)[goes_on])
            sets, assumed = _cut(decision, names, np.flatnonzero(is_cut), assumed)
        return joined(going or [sets])

    def _judged(self, decision: Decision, step: int, is_cut: Array) -> tuple[Array, Array]:
        """Which sets have met an `eventually`, and which go on. One that is cut is judged in its parts."""
        loop, sets, claim = self.loop, decision.logic.sets, self.loop.claim
        counts, is_last = step >= claim.first, step == claim.within
        may_end, must_end = decision.ends.may_hold & (step > 0), ~decision.ends.may_fail & (step > 0)
        arrived = sets.arrived | (~decision.condition.may_fail & (counts and not claim.always))
        is_due = ~arrived & (not claim.always)
        is_done = must_end | is_last | (arrived & (loop.system.fails == FALSE))
        if self.home is not None and counts and step > self.first:
            rows = loop.followed
            is_done |= ((self.home[0] <= sets.low[:, rows]) & (sets.high[:, rows] <= self.home[1])).all(
                axis=1
            )
        goes_on = ~is_cut & ~is_done
        for breaks, why in (
            (decision.fails.may_hold, "an episode may fail"),
            (decision.condition.may_fail & (counts and claim.always), "the condition may not hold"),
            (is_due & (may_end | is_last), "an episode may be over before the condition has held"),
        ):
            goes_on &= self._required(sets, is_cut | ~breaks, step, why)
        return arrived, goes_on

    def _flowed(self, sets: Sets, step: int) -> Sets:
        loop, ticks, finished, last = self.loop, np.zeros(len(sets), np.int64), [], None
        for taken in itertools.count(1):
            if not len(sets):
                break
            check_time()
            levels, low, high = self.guide.substeps(sets, step, ticks, last)
            seconds, ticks = (loop.system.period or 0) / 2.0**levels, ticks + (PERIOD >> levels)
            rates = loop.rates(sets, seconds, low, high)
            is_within = ((low <= high) & (low <= rates.low) & (rates.high <= high)).all(axis=1)
            valid = self._required(sets, ticks <= PERIOD, step, "a substep runs past the period")
            valid &= self._required(sets, is_within, step, "a derivative may leave its bounds")
            is_safe = loop.is_safe(sets, seconds, rates, step)
            valid &= self._required(sets, is_safe, step, "the claim may be broken before the next decision")
            sets = loop.advanced(
                sets.released(loop.moving) if taken % _SUBSTEPS_A_RELEASE == 0 else sets, seconds, rates
            )
            sets = sets.reduced(self.generators)
            is_bounded = (np.abs(sets.centre) + sets.extent <= HUGE).all(axis=1)
            valid &= self._required(sets, is_bounded, step, "the states have no bound")
            finished.append(sets[valid & (ticks == PERIOD)])
            valid &= ticks < PERIOD
            sets, ticks, last = sets[valid], ticks[valid], Rates(*(part[valid] for part in rates))
        return joined(finished or [sets])

    def _merged(self, sets: Sets) -> Sets:
        pieces, counts = np.unique(sets.piece, return_counts=True)
        kept = [sets[np.isin(sets.piece, pieces[counts == 1])]]
        for piece in pieces[counts > 1].tolist():
            own = [sets[place : place + 1] for place in np.flatnonzero(sets.piece == piece)]
            for first, second, frame in self.guide.merges(piece, own):
                check_time()
                around = joined([own[first], own[second]]).merged(frame)
                own[:] = [*(each for place, each in enumerate(own) if place not in (first, second)), around]
            kept += own
        return joined(kept)


def _cut(
    decision: Decision, names: Array, cut: Array, assumed: dict[str, Array]
) -> tuple[Sets, dict[str, Array]]:
    """For each set that is cut, the part where its test holds and then the part where it fails."""
    places, signs = cut.repeat(2), np.tile([1, -1], len(cut))
    sets, names = decision.logic.sets[places], names[places]
    assumed = {name: outcomes[places] for name, outcomes in assumed.items()}
    value, error, slopes = np.zeros(len(sets)), np.zeros(len(sets)), np.zeros(sets.low.shape)
    for name in set(names):
        line, own = decision.logic.open[name][1].line, names == name
        value[own], slopes[own], error[own] = (part[places[own]] for part in line)
        assumed[name] = np.where(own, signs, assumed.get(name, 0))
    sets = sets.below(signs * value, signs[:, None] * slopes, error)
    has_states = ~(sets.low > sets.high).any(axis=1)
    return sets[has_states], {name: outcomes[has_states] for name, outcomes in assumed.items()}

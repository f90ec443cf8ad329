"""A proof as plain data. The prover's pieces are followed again in the checker's own arithmetic.

The two differ a little, so each choice is made afresh, and a piece that falls short is refined.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dpic.tape.program import Floats, Integers
from dpic_verify.closed_loop.certificate.container import NotShownError, Proof
from dpic_verify.closed_loop.certificate.flow.episodes import FINEST, PERIOD, Episodes
from dpic_verify.closed_loop.certificate.flow.proofs import LISTS, batches
from dpic_verify.closed_loop.certificate.flow.substeps import ClosedLoop, Decision, Rates
from dpic_verify.closed_loop.certificate.flow.zonotopes import HUGE, MAX_GENERATORS, Array, Sets
from dpic_verify.closed_loop.flow.cases import Case, closest_pairs, merged
from dpic_verify.closed_loop.flow.following import CUTS_A_CASE, Follower, Goal, Precision
from dpic_verify.closed_loop.flow.periods import CURSOR_SIZE
from dpic_verify.closed_loop.flow.plants import Plant
from dpic_verify.closed_loop.flow.proving import Piece, Prover

_TRIES = 6  # of Picard's iteration at one level
_HALVINGS = 3  # beyond the prover's shortest substep
_LOGGED, _MOST_WORK = 4096, 60.0
_SPARE = 0.04  # of a range of rates. With it, a check does not turn on how a machine rounds
_RETRIES = 8


def proof_of(provers: Sequence[Prover]) -> Proof | None:
    """None if the checker cannot follow some piece, even refined."""
    plant, home = provers[0].plant, provers[0].goal.home
    loop = ClosedLoop(plant.policy, plant.system, plant.claim, plant.followed)
    proof: dict[str, Any] = {
        "kind": "flowpipe",
        "followed": [plant.system.states[row] for row in plant.followed],
    }
    if home is not None:
        proof["home"] = home[:, plant.followed].tolist()
    for key, prover in zip(("start", "return"), provers, strict=False):
        if (stage := _stage(loop, prover)) is None:
            return None
        proof[key] = stage
    return proof


def _stage(loop: ClosedLoop, prover: Prover) -> dict[str, Any] | None:
    goal, pieces, records = prover.goal, prover.proved, {}
    home = None if goal.home is None else goal.home[:, loop.followed]
    for retry in range(_RETRIES):
        guide = _Writer(loop, prover.plant, goal, pieces)
        generators = [min(2 * piece.precision.generators + loop.size, MAX_GENERATORS) for piece in pieces]
        for most, batch in batches(loop, generators):
            boxes = np.array([pieces[place].box[:, loop.followed] for place in batch])
            try:
                Episodes(loop, guide, most, goal.step, home).follow(boxes, batch)
            except NotShownError:
                return None
        for place in set(range(len(pieces))) - guide.refused:
            records[pieces[place].halvings] = {"generators": generators[place], **guide.records[place]}
        pieces = [part for place in sorted(guide.refused) for part in _refined(pieces[place], prover, retry)]
        if not pieces:
            return _arranged(records, prover.plant.followed)
    return None


def _refined(piece: Piece, prover: Prover, retry: int) -> list[Piece]:
    """In turn finer, and halved where it is widest for its share of the whole."""
    rows, (level, generators, cases) = prover.plant.followed, piece.precision
    shares = np.ptp(piece.box[:, rows], axis=0) / np.maximum(np.ptp(prover.box[:, rows], axis=0), 1e-300)
    if retry % 2 and shares.any():
        return piece.refined(rows[shares.argmax()])
    return [Piece(piece.box, Precision(level + 1, 2 * generators, 2 * cases), piece.halvings)]


def _arranged(records: dict[Any, Any], followed: list[int]) -> dict[str, Any]:
    """The halvings that make the pieces, which are known by the sides that they took."""
    axes = {path[:depth]: axis for path in records for depth, (axis, _) in enumerate(path)}
    paths: list[Any] = [()]
    halvings = []
    for place, path in enumerate(paths):
        while path in axes:
            halvings.append([place, followed.index(axes[path])])
            paths.append((*path, (axes[path], 1)))
            path = paths[place] = (*path, (axes[path], 0))
    return {"halvings": halvings, "pieces": [records[path] for path in paths]}


def _widened(low: Array, high: Array, share: float) -> Floats:
    """Wider by a share of the width, in numbers with few digits."""
    low, high = np.minimum(low, high), np.maximum(low, high)
    spare = share * (high - low + 1e-7 * np.maximum(np.abs(low), np.abs(high)) + 1e-30)
    digits = np.nan_to_num(1 - np.floor(np.log10(spare)))
    bounds = np.nan_to_num([low - spare, high + spare]).clip(-HUGE, HUGE)
    scale = 10.0 ** np.abs(digits)
    return np.asarray(
        np.where(digits > 0, np.round(bounds * scale) / scale, np.round(bounds / scale) * scale)
    )


class _Writer:
    """The guide that makes each choice, and records it."""

    def __init__(self, loop: ClosedLoop, plant: Plant, goal: Goal, pieces: Sequence[Piece]) -> None:
        self._loop, self._last = loop, goal.last
        least, _, self._cases = np.array([piece.precision for piece in pieces]).T
        self._least, self._finest = least[:, None].repeat(goal.last + 1, axis=1), least + _HALVINGS
        for place, piece in enumerate(pieces):  # each period gets as many substeps as the prover gave it
            follower = Follower(plant.programs, plant.claim, goal, piece.precision, log=_LOGGED)
            for log in follower.attempt(piece.box, _MOST_WORK).logs:
                step, level = int(log[0, 0]), (len(log) - 1).bit_length()
                self._least[place, step] = max(self._least[place, step], level)
                self._finest[place] = max(self._finest[place], log[:, 1].max() + _HALVINGS)
        self._levels = least.copy()  # of each piece's last substep
        self._cuts: Counter[tuple[int, int]] = Counter()
        self.records: list[dict[str, list[Any]]] = [{key: [] for key in LISTS} for _ in pieces]
        self.refused: set[int] = set()

    def refuse(self, pieces: Array, step: int, why: str) -> None:
        self.refused.update(pieces.tolist())

    def box(self, piece: int, low: Array, high: Array) -> Array:
        boxes = self.records[piece]["boxes"]
        if piece in self.refused or len(boxes) > self._last:
            self.refused.add(piece)
            return np.full((2, len(low)), np.nan)
        boxes.append((box := _widened(low, high, _SPARE / 4)).tolist())
        return box

    def cuts(self, decision: Decision, step: int) -> list[str | None]:
        sets, claim = decision.logic.sets, self._loop.claim
        is_due = ~sets.arrived & (not claim.always and step >= claim.first)
        matters = (
            np.any([form.low != form.high for form in decision.held], axis=0) & (step != claim.within),
            np.logical_and(*decision.ends) & (step > 0),
            np.logical_and(*decision.condition) & is_due,
        )
        names: list[str | None] = [None] * len(sets)
        for where, bearing, earlier in zip(matters, decision.bearing, [[], *decision.bearing], strict=False):
            for name in bearing[len(earlier) :]:
                for place in np.flatnonzero(where & decision.logic.open[name][0]):
                    piece = sets.piece[place]
                    may_cut = (
                        self._cuts[piece, step] < CUTS_A_CASE * self._cases[piece] and self._cases[piece] > 1
                    )
                    if may_cut and not names[place]:
                        names[place] = name
                        self._cuts[piece, step] += 1
        for piece, cut in zip(sets.piece, names, strict=True):
            self.records[piece]["cuts"].append(cut)
        return names

    def substeps(self, sets: Sets, step: int, ticks: Array, last: Rates | None) -> tuple[Array, Array, Array]:
        """A substep is halved until its rates are bounded and it is safe, and then it grows again."""
        loop, least = self._loop, self._least[sets.piece, step]
        aligned = FINEST - np.log2((ticks | PERIOD) & -(ticks | PERIOD)).astype(np.int64)
        levels = np.maximum(np.maximum(least, self._levels[sets.piece] - 1), aligned)
        if last is None:
            still = np.zeros((len(sets), len(loop.moving)))
            last = loop.rates(sets, np.zeros(len(sets)), still, still)
        first = _widened(last.low, last.high, _SPARE)
        bounds, pending = first.copy(), np.arange(len(sets))
        while len(pending):
            own = sets[pending]
            bounds[:, pending], is_bounded, is_safe = self._bounded(
                own, step, levels[pending], first[:, pending]
            )
            pending = pending[~(is_bounded & is_safe) & (levels[pending] < self._finest[own.piece])]
            levels[pending] += 1
        self._levels[sets.piece] = levels
        for piece, *substep in zip(sets.piece, levels.tolist(), *bounds.tolist(), strict=True):
            self.records[piece]["substeps"].append(substep)
        return levels, bounds[0], bounds[1]

    def _bounded(
        self, sets: Sets, step: int, levels: Integers, bounds: Floats
    ) -> tuple[Floats, Array, Array]:
        """Picard's iteration. Gives bounds of the rates, whether they hold, and whether the sets are safe."""
        seconds = (self._loop.system.period or 0) / 2.0**levels
        for attempt in range(_TRIES):
            rates = self._loop.rates(sets, seconds, *bounds)
            low, high = _widened(rates.low, rates.high, _SPARE / 100)
            fits = (bounds[0] <= low) & (high <= bounds[1]) & np.isfinite(rates.low)
            is_bounded, wider = fits.all(axis=1), _widened(rates.low, rates.high, _SPARE * (1 + attempt))
            if is_bounded.all() or attempt == _TRIES - 1:
                break
            stays = is_bounded[:, None] | (fits & (attempt > 1))
            bounds = np.where(stays, bounds, wider)
        return bounds, is_bounded, self._loop.is_safe(sets, seconds, rates, step)

    def merges(self, piece: int, sets: list[Sets]) -> Iterator[tuple[int, int, Array]]:
        record: list[Any] = []
        self.records[piece]["merges"].append(record)
        size, cursor = len(self._loop.system.states), np.zeros(CURSOR_SIZE, np.int64)
        while len(sets) > self._cases[piece]:
            cases = {
                Case.of(
                    np.vstack([one.low, one.high]), one.centre[0], one.generators[0], one.radius[0], cursor
                ): one
                for one in sets
            }
            for first, second in closest_pairs(list(cases), len(sets) - self._cases[piece]):
                places, frame = (
                    (sets.index(cases[first]), sets.index(cases[second])),
                    merged(first, second, size)[1],
                )
                record.append([*places, frame.tolist()])
                yield *places, frame

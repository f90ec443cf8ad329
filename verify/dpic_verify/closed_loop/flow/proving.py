"""The search for a proof: pieces of a box of states are followed, and those that fail are refined.

A piece can be halved along an axis, or given more substeps, generators or cases. Each costs about twice the
work, so all are tried on one piece, and its like take the one that narrowed the sets most.
"""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from numba import config

from dpic.base.deadline import check_time
from dpic.tape.program import Floats
from dpic_verify.closed_loop.flow.following import Attempt, Follower, Goal, Precision
from dpic_verify.closed_loop.flow.periods import DONE, SPENT
from dpic_verify.closed_loop.flow.plants import Plant

_FINER, _RICHER, _CASES, _AGAIN = range(-4, 0)  # the refinements beside the axes
_MOST = Precision(level=16, generators=3072, cases=256)
_LEAST_WORK, _SHARE_OF_WORK = 0.25, 0.125  # that one attempt may take
_WAVE = 8
_USES_OF_A_CHOICE = 12
_WORTH_THREADS = 1e-3


@dataclass(frozen=True, eq=False)
class Piece:
    """A box of states. `halvings` has each axis along which it was cut from the whole, and the side taken."""

    box: Floats
    precision: Precision = field(default_factory=Precision)
    halvings: tuple[tuple[int, int], ...] = ()

    def refined(self, how: int) -> list[Piece]:
        level, generators, cases = self.precision
        if how < 0:
            precision = Precision(
                level + (how == _FINER), generators << 2 * (how == _RICHER), cases << 2 * (how == _CASES)
            )
            return [Piece(self.box, precision, self.halvings)]
        halves = [Piece(self.box.copy(), self.precision, (*self.halvings, (how, side))) for side in (0, 1)]
        halves[0].box[1, how] = halves[1].box[0, how] = self.box[:, how].mean()
        return halves

    def uses(self, how: int) -> int:
        """How often a refinement went into this piece."""
        level, generators, cases = self.precision
        counts = {
            _FINER: level,
            _RICHER: (generators // Precision().generators).bit_length(),
            _CASES: cases.bit_length() // 2,
        }
        return counts.get(how, sum(axis == how for axis, _ in self.halvings))


Tried = tuple[Piece, Attempt]


class Prover:
    """Shows that all episodes from a box meet a goal. It has succeeded once no piece is `open`."""

    def __init__(self, plant: Plant, goal: Goal, box: Floats, most_work: float) -> None:
        """No one attempt takes more than `most_work`."""
        self.plant, self.goal, self.box, self._most_work = plant, goal, box, most_work
        self.work, self.arrival = 0.0, 0
        self.proved: list[Piece] = []
        self.open: deque[Tried] = deque()
        self._choices: dict[object, list[int]] = {}  # a refinement, and how often it may yet be taken unseen
        self._last_work = 0.0
        self._begun = False

    @property
    def is_proved(self) -> bool:
        return self._begun and not self.open

    def worst(self) -> Tried | None:
        """The open piece that was followed least far, with the attempt that followed it furthest."""
        furthest = ((piece, attempt.further or attempt) for piece, attempt in self.open)
        return min(furthest, key=lambda tried: tried[1].reached, default=None)

    def progress(self) -> float:
        """The share of the steps for which the box was followed, as a mean over its volume."""
        steps = self.goal.last - self.goal.step + 1
        left = (
            0.5 ** len(piece.halvings) * (self.goal.last + 1 - attempt.step) for piece, attempt in self.open
        )
        return 1 - sum(left) / steps if self._begun else 0.0

    def waves(self) -> Iterator[None]:
        """Work in short turns until all is proved, or a piece cannot be refined."""
        self._keep(self._attempts([Piece(self.box)]))
        self._begun = True
        while self.open:
            yield
            wave: list[Piece] = []
            parents: list[Attempt] = []
            taken = 0
            while (
                taken < min(len(self.open), _WAVE)
                and (choice := self._choices.get(_kind(self.open[taken]), [0, 0]))[1]
            ):
                choice[1] -= 1
                wave += self.open[taken][0].refined(choice[0])
                parents += [self.open[taken][1]] * (len(wave) - len(parents))
                taken += 1
            tried = self._attempts(wave) if wave else self._best_refinement(*self.open[0])
            if not tried:
                return
            for (_, attempt), parent in zip(tried, parents or [self.open[0][1]] * len(tried), strict=True):
                earlier = parent.further or parent
                if attempt.status == SPENT and earlier.reached > attempt.reached:
                    attempt.further = earlier
            for _ in range(max(taken, 1)):
                self.open.popleft()
            self._keep(tried)

    def _keep(self, tried: Sequence[Tried]) -> None:
        for piece, attempt in tried:
            if attempt.status == DONE:
                self.proved.append(piece)
                self.arrival = max(self.arrival, attempt.arrival)
            else:
                self.open.append((piece, attempt))

    def _attempts(self, pieces: Sequence[Piece]) -> list[Tried]:
        work = min(max(_LEAST_WORK, _SHARE_OF_WORK * self.work), self._most_work)
        followers = [
            Follower(self.plant.programs, self.plant.claim, self.goal, piece.precision) for piece in pieces
        ]
        arguments = followers, [piece.box for piece in pieces], [work] * len(pieces)
        if len(pieces) > 1 and self._last_work > _WORTH_THREADS:
            attempts = list(_pool(os.getpid()).map(Follower.attempt, *arguments))
        else:
            attempts = list(map(Follower.attempt, *arguments))
        check_time()
        self.work += sum(attempt.work for attempt in attempts)
        self._last_work = attempts[-1].work
        return list(zip(pieces, attempts, strict=True))

    def _best_refinement(self, piece: Piece, attempt: Attempt) -> list[Tried]:
        middle, precision = piece.box.mean(axis=0), piece.precision
        axes = [
            axis for axis in self.plant.followed if piece.box[0, axis] < middle[axis] < piece.box[1, axis]
        ]
        allowed = {
            _AGAIN: attempt.status == SPENT,
            _FINER: attempt.status != SPENT and precision.level < _MOST.level,
            _CASES: attempt.straddles and precision.cases < _MOST.cases,
            _RICHER: attempt.case.generators.shape[1] > precision.generators // 2
            and precision.generators < _MOST.generators,
        }
        gains: dict[int, tuple[float, list[Tried]]] = {}
        for group in ([how for how in allowed if allowed[how]], *([axis] for axis in axes)):
            tried = self._attempts([part for how in group for part in piece.refined(how)]) if group else []
            for place, how in enumerate(group):
                parts = tried[place : place + 1] if how < 0 else tried
                gain = self._gain(attempt, [part for _, part in parts])
                gains[how] = (max(gain, 0) + 1e-3) * 0.8 ** piece.uses(how) + 1e-6 * min(gain, 0), parts
            if any(gain == np.inf for gain, _ in gains.values()):
                break
        if not gains:
            return []
        best = max(gains, key=lambda how: gains[how][0])
        self._choices[_kind((piece, attempt))] = [best, _USES_OF_A_CHOICE]
        return gains[best][1]

    def _gain(self, before: Attempt, parts: Sequence[Attempt]) -> float:
        """How much narrower the parts' sets are where the whole failed, and how much further they get."""
        if all(part.status == DONE for part in parts):
            return np.inf
        horizon = self.goal.last - self.goal.step + 1
        reached = [self.goal.last + 1 if part.status == DONE else part.reached for part in parts]
        further = (float(np.mean(reached)) - before.reached) / horizon
        step = min(before.step, *(part.step for part in parts))
        old, *new = (each.track[step, :2, self.plant.followed].T for each in (before, *parts))
        with np.errstate(all="ignore"):
            widths = (
                np.max(new, axis=0)[1] - np.min(new, axis=0)[0],
                np.mean([box[1] - box[0] for box in new], axis=0),
            )
            union, each = (
                np.nan_to_num(np.log((old[1] - old[0]) / width)).clip(-3, 3).sum() / max(len(width), 1)
                for width in widths
            )
        return float(further + union + 0.1 * each)


def _kind(tried: Tried) -> object:
    piece, attempt = tried
    return (
        piece.precision,
        tuple(sorted(axis for axis, _ in piece.halvings)),
        attempt.straddles,
        attempt.status,
    )


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process id, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(config.NUMBA_NUM_THREADS, thread_name_prefix="dpic-flow")

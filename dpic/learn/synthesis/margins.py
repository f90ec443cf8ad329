"""By how much trees keep or break the claims, from the starts that are likeliest to break them."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dpic.learn.features.columns import Columns
from dpic.learn.fit.goals import Body
from dpic.learn.search.variants import Variants
from dpic.spec.claims import Claims
from dpic.tape.episodes import Simulator
from dpic.tape.trees import Shape

_TRIALS = 96
_STEPS_FOR_EVER = 400  # after `from`, where a claim has no limit


class Margins:
    """A stock of trials, each a start and its disturbances. Trees play the few that are `hardest`."""

    def __init__(self, claims: Claims, rng: np.random.Generator, columns: Columns | None = None) -> None:
        self._columns = columns or Columns(claims.policy)
        self._claims, self._system, self._rng = claims, claims.system, rng
        self.steps = max(
            claim.first + _STEPS_FOR_EVER if claim.within is None else max(claim.within, 1)
            for claim in claims.claims
        )
        # No tree can widen the margin that a start has, so each `always` is also measured from a later step.
        later = [
            replace(claim, first=step)
            for claim in claims.claims
            if claim.always
            and (step := 1 + claim.horizon(self.steps) // 8) > claim.first
            and claim.within != 0
        ]
        self._simulator = Simulator(claims.system, self._columns.with_every_feature, [*claims.claims, *later])
        self.spent = 0
        box = claims.system.start
        self._starts = np.concatenate(
            [_corners(box, _TRIALS, rng), rng.uniform(box[0], box[1], (_TRIALS // 3, box.shape[1]))]
        )
        if not claims.system.disturbances:
            self._starts = np.unique(self._starts, axis=0)
        self._disturbances = self._drawn(len(self._starts))
        self.hardest = rng.permutation(len(self._starts))[:8]

    def shortened(self, share: float) -> "Margins":
        """For claims that begin and end after this share of their steps."""
        claims = [
            replace(
                claim,
                first=math.ceil(share * claim.first),
                within=math.ceil(share * claim.horizon(self.steps)),
            )
            for claim in self._claims.claims
        ]
        return Margins(replace(self._claims, claims=tuple(claims)), self._rng, self._columns)

    def widened(self, share: float) -> "Margins":
        """For a box of starts that is wider by this share."""
        box = self._system.start
        system = replace(self._system, start=box + share * (box - box.mean(axis=0)))
        return Margins(replace(self._claims, system=system), self._rng, self._columns)

    def add(self, states: np.ndarray) -> None:
        """Take in those of the states that are starts."""
        low, high = self._system.start
        starts = states[((low <= states) & (states <= high)).all(axis=1)]
        self._starts = np.concatenate([self._starts, starts])
        self._disturbances = np.concatenate([self._disturbances, self._drawn(len(starts))])

    def play(self, trees: Sequence[Body] | Variants, everywhere: bool) -> tuple[np.ndarray, np.ndarray]:
        """By tree and trial: the share of the steps that a failure cut off, and each claim's margin."""
        if isinstance(trees, Variants):
            forest = Shape.candidates(*trees.numbered)
        else:
            forest = Shape.joined([Shape(self._simulator.policy, self._columns.body(tree)) for tree in trees])
        trials = slice(None) if everywhere else self.hardest
        played = self._simulator.play_starts(
            forest, self._starts[trials], self._disturbances[trials], self.steps
        )
        self.spent += int(played.lengths.sum())
        lost = (played.failed & played.broken.any(axis=1)) * (1 - played.lengths / (self.steps + 1))
        lost = lost.reshape(len(trees), -1)
        return lost, played.margins.clip(-1e30, 1e30).reshape(*lost.shape, -1)

    def focus(self, lost: np.ndarray, margins: np.ndarray, count: int) -> None:
        """Put one tree's worst trials for each claim first among the hardest, and let the oldest go."""
        orders = np.array([np.lexsort((column, -lost)) for column in margins.T])
        worst = list(dict.fromkeys(orders.T.ravel().tolist()))[: max(count // 2, len(orders))]
        self.hardest = np.array(list(dict.fromkeys([*worst, *self.hardest.tolist()]))[: 2 * len(worst)])

    def _drawn(self, count: int) -> np.ndarray:
        """Disturbances that jump between their bounds, in some trials often and in others never."""
        rng, (low, high) = self._rng, self._system.bounds
        rates = (0.1 / self.steps) ** rng.random((count, 1, len(low)))
        jumps = rng.random((count, self.steps, len(low))) < rates / 2
        is_low = (jumps.cumsum(axis=1) + rng.integers(2, size=rates.shape)) % 2
        return np.asarray(np.where(is_low, low, high))


def _corners(box: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Each corner in turn if there are no more than `count`, else some at random."""
    is_wide = box[0] < box[1]
    if 1 << int(is_wide.sum()) > count:
        return np.asarray(np.where(rng.integers(2, size=(count, len(is_wide))), box[0], box[1]))
    return np.asarray(np.where(np.arange(count)[:, None] >> (is_wide.cumsum() - is_wide) & 1, box[0], box[1]))

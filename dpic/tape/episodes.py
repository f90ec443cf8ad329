"""Compiled episodes: a policy, its shield and a system's equations in one loop, on all cores.

    simulator = Simulator(system, policy, claims)
    simulator.play(range(1000), steps=200)                        # the policy, an episode for each seed
    simulator.play_from(starts, disturbances, steps=200)          # the policy, from given starts
    simulator.play_trees([(tree, seeds), ...], steps=200)         # other trees, under the policy's shield
    simulator.play_numbers(Shape(policy, tree), rows, seeds, steps=200)   # one tree, with other numbers

Nothing is compiled for a system or a tree. An episode depends only on its own tree and start or seed.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields, replace
from functools import cache, partial
from typing import Self

import numpy as np
from numba import config
from numpy.typing import ArrayLike, NDArray

from dpic.base.deadline import check_time, time_is_up
from dpic.base.errors import DpicError
from dpic.policy.bodies import ContinuousTree, DiscreteTree
from dpic.policy.policy import Policy
from dpic.spec.claims import Claim
from dpic.spec.systems import System
from dpic.tape.faults import fault_message
from dpic.tape.playing import Batch, Loop, finish, play
from dpic.tape.program import Floats, Integers
from dpic.tape.stepping import NEEDS_IMPLICIT, STATE, STEP, Stepper
from dpic.tape.trees import Forest, Shape
from dpic.tape.watching import Watched

_LANES = 136  # not a power of two, whose rows would compete for the same places in the cache
_WORTH_THREADS = 500_000  # instructions, over all steps of all episodes

Seeds = Sequence[int] | NDArray[np.integer]


@dataclass(frozen=True)
class Played:
    """Each array has an entry for each episode. An index or a slice picks episodes.

    `margins` and `broken_at` have a column for each claim: its robustness, which is negative if the claim
    broke or an `eventually` has not come true yet, and the step at or before which it broke, or -1. `faults`
    is not 0 where the equations gave no finite answer. Such an episode has failed, and breaks every claim.
    If the simulator has a `watched` condition, `failed` tells whether that held after some step,
    `failed_at` after how many, and `failure_margins` how near it came, which is at most 0 where it did.

    The last five are empty unless recorded. They have a row for each step, which is 0 past the episode's
    end. `states` has one more, as it begins with the start. `decisions` are as `Policy.decide` gives them.
    """

    returns: Floats
    lengths: Integers
    ended: NDArray[np.bool_]
    failed: NDArray[np.bool_]
    faults: Integers
    margins: Floats
    broken_at: Integers
    failed_at: Integers
    failure_margins: Floats
    last_states: Floats
    lanes: Floats  # the Stepper's rows at the end, for `Simulator.check`
    states: Floats
    disturbances: Floats
    observations: Floats
    decisions: Floats
    rewards: Floats

    @property
    def broken(self) -> NDArray[np.bool_]:
        return self.broken_at >= 0

    @property
    def taken(self) -> NDArray[np.bool_]:
        """Which recorded steps were played: `observations[taken]` are their rows, in order."""
        return np.arange(self.rewards.shape[1]) < self.lengths[:, None]

    def __getitem__(self, episodes: slice | NDArray[np.integer] | NDArray[np.bool_]) -> Played:
        return Played(*(getattr(self, name)[episodes] for name in _FIELDS))


_FIELDS = [field.name for field in fields(Played)]


class Simulator:
    """Plays a system that was read for this policy. `until_decided` stops an episode once all claims are."""

    def __init__(
        self,
        system: System,
        policy: Policy,
        claims: Sequence[Claim] = (),
        *,
        until_decided: bool = False,
        watched: Watched | None = None,
    ) -> None:
        self.watched = watched
        self.system, self.policy, self.claims = system, policy, tuple(claims)
        self.threads: int = config.NUMBA_NUM_THREADS  # one a core, unless that variable says otherwise
        self._until_decided, self._shape = until_decided, Shape(policy)
        self._forest = Shape.joined([self._shape])
        self._stepper = self._new_stepper(implicit=False)

    def _new_stepper(self, implicit: bool) -> Stepper:
        options = {"until_decided": self._until_decided, "implicit": implicit}
        return Stepper(self.system, self.policy, self._shape, self.claims, watched=self.watched, **options)

    def play(self, seeds: Seeds, steps: int, *, record: bool = False) -> Played:
        """The policy's episodes of at most `steps`. A seed gives the same one as in `dpic.make_env`."""
        return self._play(self._forest, np.zeros(len(seeds), np.int64), steps, record, seeds)

    def play_from(
        self, starts: ArrayLike, disturbances: ArrayLike | None, steps: int, *, record: bool = False
    ) -> Played:
        """`disturbances[episode]` has a row for each step, and repeats. None if the system has none."""
        starts = np.array(starts, np.float64, ndmin=2)
        given = (
            np.zeros((len(starts), 1, 0))
            if disturbances is None
            else np.array(disturbances, np.float64, order="C")
        )
        count, period, width = given.shape
        if (*starts.shape, width) != (count, len(self.system.states), len(self.system.disturbances)) or (
            width and not period
        ):
            raise ValueError("the starts or the disturbances do not fit the system")
        return self._play(self._forest, np.zeros(count, np.int64), steps, record, (), (starts, given))

    def play_trees(
        self, jobs: Sequence[tuple[DiscreteTree | ContinuousTree, Seeds]], steps: int, *, record: bool = False
    ) -> list[Played]:
        """Each tree's episodes, as the body of the policy, which must be one tree too."""
        shapes = [Shape(self.policy, tree) for tree, _ in jobs]
        if not all(map(self._fits, shapes)):
            return [self.around(tree).play(seeds, steps, record=record) for tree, seeds in jobs]
        counts = [len(seeds) for _, seeds in jobs]
        bodies = np.repeat(np.arange(len(jobs), dtype=np.int64), counts)
        seeds = np.concatenate(
            [np.asarray(seeds, np.uint64) for _, seeds in jobs] or [np.zeros(0, np.uint64)]
        )
        played = self._play(Shape.joined(shapes), bodies, steps, record, seeds)
        return [played[end - count : end] for count, end in zip(counts, np.cumsum(counts), strict=True)]

    def play_numbers(
        self, shape: Shape, numbers: ArrayLike, seeds: Seeds, steps: int, *, record: bool = False
    ) -> Played:
        """Each seed for `shape.body(row)`, for each row of numbers: `returns.reshape(rows, seeds)`."""
        own = self if self._fits(shape) else self.around(shape.body(shape.numbers))
        forest = shape.candidates(numbers)
        count = len(forest.bodies)
        bodies = np.repeat(np.arange(count, dtype=np.int64), len(seeds))
        return own._play(forest, bodies, steps, record, np.tile(np.asarray(seeds, np.uint64), count))

    def play_seeds(self, forest: Forest, seeds: NDArray[np.integer], steps: int) -> Played:
        """Each body in turn, on its own row of seeds. It may nest only the sums that the policy does."""
        return self._play(forest, np.arange(len(seeds)).repeat(seeds.shape[1]), steps, False, seeds.ravel())

    def play_starts(self, forest: Forest, starts: Floats, disturbances: Floats, steps: int) -> Played:
        """Likewise from each start, with disturbances as in `play_from`."""
        count = len(forest.bodies)
        given = np.tile(starts, (count, 1)), np.tile(disturbances, (count, 1, 1))
        return self._play(forest, np.arange(count).repeat(len(starts)), steps, False, (), given)

    def check(self, played: Played) -> Played:
        """Refuse episodes in which the equations gave no finite answer, with the key and the cause."""
        for episode in np.flatnonzero(played.faults)[:1]:
            raise DpicError(fault_message(self._stepper, played.lanes[episode]))
        return played

    def _fits(self, shape: Shape) -> bool:
        return shape.nested.items() <= self._shape.nested.items()

    def around(self, tree: DiscreteTree | ContinuousTree) -> Self:
        """The same, for a policy with this body."""
        policy = replace(self.policy, body=tree)
        return type(self)(
            self.system, policy, self.claims, until_decided=self._until_decided, watched=self.watched
        )

    def _play(
        self,
        forest: Forest,
        bodies: Integers,
        steps: int,
        record: bool,
        seeds: Seeds,
        given: tuple[Floats, Floats] | None = None,
    ) -> Played:
        if steps < 1:
            raise ValueError("an episode has at least one step")
        if self.system.is_empty and given is None:
            raise DpicError("start: a range is empty; write its lower end first")
        own, count = self._stepper, len(bodies)
        rows, observed = own.code.rows, own.inputs[: len(self.policy.inputs)]
        groups = [own.state, own.disturbances, observed, own.decision, [own.reward]]
        recorded = rows(variable for group in groups for variable in group if record)
        kept = np.tile(own.initial[: own.n_kept], (count, 1))
        state = slice(STATE, STATE + len(own.state))
        if given:
            kept[:, state] = given[0]
        if own.watch:
            kept[:, rows([own.watch.limit])] = steps
        track = np.zeros((count, steps + 1 if record else 0, sum(map(len, groups))))
        words, pushes = np.array(seeds, np.uint64), given[1] if given else np.zeros((0, 1, 0))
        batch = Batch(bodies, words, np.empty((len(words), 4), np.uint64), pushes, kept, recorded, track)
        _spread(self._loop(), forest, batch, steps, own.initial, self.threads, own.finish)

        returns, ended, failed, faults = kept[:, rows([own.total, own.ended, own.failed, own.fault])].T
        if (faults == NEEDS_IMPLICIT).any():
            self._stepper = self._new_stepper(implicit=True)
            return self._play(forest, bodies, steps, record, seeds, given)
        failure_margins = np.full(count, np.inf)
        if own.watch:
            failed, failure_margins = kept[:, rows([own.watch.failed_at, own.watch.margin])].T
        lengths, faulty = kept[:, STEP].astype(np.int64), faults[:, None] > 0
        margins = np.where(faulty, -np.inf, kept[:, rows(monitor.margin for monitor in own.monitors)])
        broken_at = kept[:, rows(monitor.broken_at for monitor in own.monitors)].astype(np.int64)
        broken_at = np.where(faulty & (broken_at < 0), lengths[:, None], broken_at)
        states, *others = np.split(track, np.cumsum([len(group) for group in groups[:-1]]), axis=2)
        disturbances, observations, decisions, rewards = (part[:, 1:] for part in others)
        outcome = (
            ended > 0,
            failed + faults > 0,
            faults.astype(np.int64),
            margins,
            broken_at,
            (failed * bool(own.watch)).astype(np.int64),
            failure_margins,
            kept[:, state],
            kept,
        )
        return Played(
            returns, lengths, *outcome, states, disturbances, observations, decisions, rewards[..., 0]
        )

    def _loop(self) -> Loop:
        own, system = self._stepper, self.system
        reward, inputs, leaves = own.code.rows([own.reward, own.inputs[0], own.leaves[0]]).tolist()
        codes = own.start, own.observe, own.move, own.initial[: own.n_variables]
        disturbances = reward - len(own.disturbances)
        return Loop(*codes, system.start, system.bounds, disturbances, inputs, leaves, self._shape.n_trees)


def _spread(
    loop: Loop, forest: Forest, batch: Batch, steps: int, initial: Floats, threads: int, last: Integers
) -> None:
    """Play a batch in pieces, on threads. The caller's thread only waits, so that Ctrl-C reaches it."""
    count, stops = len(batch.kept), (time_is_up(), np.zeros(1, np.bool_))

    def piece(pieces: int, number: int) -> None:
        own = slice(count * number // pieces, count * (number + 1) // pieces)
        part = Batch._make(array if array is batch.recorded else array[own] for array in batch)
        lanes = max(min(_LANES, len(part.kept)), 1)
        values = np.repeat(initial[:, None], lanes, axis=1)
        play(loop, forest, part, steps, values, np.zeros((2, lanes), np.int64), stops)
        if len(last) and not (stops[0][0] or stops[1][0]):
            finish(loop, part, last, values)

    if count * steps * len(loop.move) < _WORTH_THREADS:
        piece(1, 0)
    else:
        pieces = min(count, threads * min(max(count // (8 * _LANES * threads), 1), 4))
        try:
            list(_pool(os.getpid(), threads).map(partial(piece, pieces), range(pieces)))
        finally:
            stops[1].fill(True)
    check_time()


@cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """One for each process id, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(threads, thread_name_prefix="dpic-episodes")

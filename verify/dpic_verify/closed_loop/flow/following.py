"""One attempt: all the episodes from a box of states, followed at one precision."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dpic.base.deadline import check_time, time_is_up
from dpic.expressions.expression import TRUE
from dpic.spec.claims import Claim
from dpic.tape.program import Floats, Tape
from dpic_verify.closed_loop.flow import periods
from dpic_verify.closed_loop.flow.cases import Case, boxed, closest_pairs, cut, merged
from dpic_verify.closed_loop.flow.forms import UNTESTED, registers_for
from dpic_verify.closed_loop.flow.integration import integrator_for
from dpic_verify.closed_loop.flow.periods import (
    ARRIVED,
    COUNT,
    CULPRIT,
    DOUBTS,
    JOINS,
    LOGGED,
    STEP,
    TICKS,
    WORK,
)
from dpic_verify.closed_loop.flow.plants import Programs

_NEVER = 1 << 62
SECONDS_OF_WORK, _SECONDS_A_CALL = 4e-9, 1e-4
CUTS_A_CASE = 8  # at one decision, on average. Beyond that, the leaves that a set reaches are joined


class Precision(NamedTuple):
    """A period has `2**level` substeps or more. With one case, nothing is ever cut."""

    level: int = 0
    generators: int = 48
    cases: int = 1


@dataclass(frozen=True, eq=False)
class Goal:
    """Episodes are followed from `step` up to `last`, or until they are in the box `home`, if any."""

    step: int
    last: int
    home: Floats | None = None


@dataclass(eq=False)
class Attempt:
    """How far the claim was shown. `status`, `culprit` and `case` tell what stopped it, at `step`.

    `track` is a task's, from step 0. `work` is in seconds of a usual machine, and unlike a clock it repeats.
    `arrival` is the step by which the cases met an `eventually`. `logs` has a task's for each period.
    If it ran out of work, `further` is a coarser attempt on the same episodes that got further.
    """

    track: Floats
    case: Case
    status: int = periods.DONE
    step: int = 0
    work: float = 0.0
    arrival: int = 0
    straddles: bool = False
    logs: list[Floats] = field(default_factory=list)
    further: Attempt | None = None

    @property
    def culprit(self) -> int:
        return int(self.case.cursor[CULPRIT])

    @property
    def doubts(self) -> bool:
        return bool(self.case.cursor[DOUBTS])

    @property
    def share(self) -> float:
        """How much of the period after `step` had passed."""
        return int(self.case.cursor[TICKS]) / (1 << periods.FINEST)

    @property
    def reached(self) -> float:
        """The periods for which the claim was shown."""
        return self.step + self.share


class Follower:
    """Holds the room that the kernel needs, so it serves one thread."""

    def __init__(
        self,
        programs: Programs,
        claim: Claim,
        goal: Goal,
        precision: Precision,
        schedule: Floats | None = None,
        log: int = 0,
    ) -> None:
        """With a `schedule` of disturbances, it tries to show that the claim is broken.

        It keeps a `log` of so many substeps in each period.
        """
        size = programs.n_variables
        self._programs, self._goal, self._most_cases = programs, goal, precision.cases
        self.generators = np.zeros((size, precision.generators + 4 * size + 2))
        decide, watch, flow = [registers_for(program, *self.generators.shape) for program in programs[:3]]
        integrator = integrator_for(len(programs.moving), *self.generators.shape)
        self.room = periods.Room(decide, watch, flow, integrator, np.zeros(len(decide.forms), np.int64))
        track = np.empty((goal.last + 1, 4, programs.n_states))
        track[:, ::2], track[:, 1::2] = np.inf, -np.inf
        self.task = periods.Task(
            claim.always,
            claim.first,
            -1 if claim.within is None else claim.within,
            schedule is not None,
            precision.level,
            precision.generators,
            False,
            np.zeros((2, programs.n_states)) if goal.home is None else np.ascontiguousarray(goal.home),
            _NEVER if goal.home is None else max(claim.first, goal.step + 1),
            np.zeros((0, 1, 0)) if schedule is None else np.ascontiguousarray(schedule),
            track,
            np.empty((log, 2 + programs.n_states)),
            time_is_up(),
        )

    def attempt(self, box: Floats, work: float) -> Attempt:
        """Follow a box, with at most so much work.

        The cases wait in a queue, in the order of their steps. A cut puts its two parts first, and a period
        or a merge puts its result last.
        """
        queue = [boxed(box, self._programs.n_variables, self._goal.step)]
        attempt, cuts, logs = Attempt(self.task.track, queue[0]), 0, len(self.task.log) > 0
        attempt.work = 2 * _SECONDS_A_CALL + SECONDS_OF_WORK * attempt.track.size  # of making room
        while queue:
            attempt.case = case = queue.pop(0)
            step, arrived = int(case.cursor[STEP]), case.cursor[ARRIVED]
            alone = not (queue or logs) and (self.task.always or arrived)
            may_cut = self._most_cases > 1 and cuts < CUTS_A_CASE * self._most_cases
            status = self._run(attempt, self._goal.last + 1 if alone else step + 1, may_cut, work)
            attempt.step = int(case.cursor[STEP])
            attempt.arrival = max(attempt.arrival, step if case.cursor[ARRIVED] > arrived else 0)
            if status == periods.STRADDLES:
                queue[:0] = cut(case, attempt.culprit, self.room.decide.forms[-1])
                cuts += 1
            elif status == periods.GOING and attempt.step <= self._goal.last:
                queue.append(case)
                attempt.logs += [self.task.log[: case.cursor[LOGGED]].copy()] * logs
            elif status != periods.DONE:
                attempt.status, attempt.step = status, min(attempt.step, self._goal.last)
                attempt.track = attempt.track[: attempt.step + 1].copy()  # provers keep thousands of these
                return attempt
            if queue and queue[0].cursor[STEP] > step and not queue[0].outcomes:
                cuts = 0
                self._merge(queue, attempt)
        return attempt

    def _run(self, attempt: Attempt, until: int, cuts: bool, work: float) -> int:
        """Run the kernel on the attempt's case, which changes in place."""
        case, outcomes = attempt.case, self.room.decide.outcomes
        cursor, step = case.cursor, case.cursor[STEP]
        case.head, cursor[WORK], cursor[LOGGED], cursor[JOINS] = case.head.copy(), 0, 0, 0
        self.generators[:, : cursor[COUNT]] = case.generators
        outcomes.fill(UNTESTED)
        for test, outcome in case.outcomes.items():
            outcomes[test] = outcome
        task, budget = (
            self.task._replace(cuts=cuts),
            int(min((work - attempt.work) / SECONDS_OF_WORK, _NEVER)),
        )
        status: int = periods.follow(
            self._programs, task, self.room, case.head, self.generators, cursor, until, budget
        )
        check_time()
        attempt.work += _SECONDS_A_CALL + SECONDS_OF_WORK * int(cursor[WORK])
        attempt.straddles |= bool(cursor[JOINS])
        case.generators = self.generators[:, : cursor[COUNT]].copy()
        case.outcomes = case.outcomes if cursor[STEP] == step else {}
        return status

    def _merge(self, queue: list[Case], attempt: Attempt) -> None:
        while len(queue) > self._most_cases:
            for first, second in closest_pairs(queue, len(queue) - self._most_cases):
                case, _ = merged(first, second, self._programs.n_states)
                queue.remove(first)
                queue.remove(second)
                queue.append(case)
                attempt.work += 3 * _SECONDS_A_CALL


def load_kernels() -> None:
    """Compile the kernel, or read it from the cache.

    Before it reads one, numba imports all that it could compile, SciPy's linear algebra included. That takes
    longer than most proofs, and a kernel that allocates nothing has no use for it.
    """
    cache = periods.follow._cache
    if hasattr(cache, "_load_overload") and hasattr(cache, "_guard_against_spurious_io_errors"):
        cache.load_overload = cache._guard_against_spurious_io_errors()(cache._load_overload)
    idle_follower()[1].attempt(np.zeros((2, 1)), 0.0)


def idle_follower() -> tuple[Programs, Follower]:
    """For a system with no equations, which gives a kernel its types."""
    tape, none = Tape(1), np.zeros(0, np.int64)
    program = tape.program([tape.false] * 3)
    programs = Programs(program, program, program, none, none, np.zeros((2, 0)), 1, 0, 1, 1.0)
    return programs, Follower(programs, Claim("", True, TRUE, 0), Goal(0, 0), Precision())

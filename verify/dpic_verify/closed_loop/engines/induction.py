"""Bounded model checking and k-induction (Sheeran, Singh and Stålmarck, 2000), for piecewise-linear loops.

The bounds on rounding errors hold while the state is in an envelope around the simulated episodes, so staying
in that envelope is proved along with the claim.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Generator, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import z3

from dpic.base.deadline import check_time, seconds_left
from dpic.tape.program import Floats
from dpic_verify.closed_loop.engines.encoding import Encoding, encoded
from dpic_verify.closed_loop.engines.falsification import affordable, nearby_trials, played
from dpic_verify.closed_loop.engines.findings import Engine, Failure, Reach, Trials
from dpic_verify.closed_loop.loops import BROKEN, GIVEN, GOING, NEXT, Loop

_SHORTEST_CHECK, _LONGEST_CHECK = 1_000_000, 32_000_000  # in Z3's own count of its work, which repeats
_WORK_OF_A_COUNT, _WORK_OF_A_TERM = 8e-8, 1e-4
_LONG_HORIZON = 2000


def solve(loop: Loop, span: Floats) -> Engine:
    """Unroll the loop one step further each turn. `span` is the (low, high) of the simulated states."""
    claim, start = loop.claim, loop.system.start
    span = np.array([np.minimum(span[0], start[0]), np.maximum(span[1], start[1])])
    room = 2 * (span[1] - span[0]) + 1e-3 * (1 + np.abs(span).max(axis=0))
    envelope = np.array([span[0] - room, span[1] + room])
    box, step = np.hstack([envelope, loop.system.bounds]), None
    may_return = claim.always and not claim.first
    episodes, anywhere = _Path(loop, envelope, start), _Path(loop, envelope, envelope)
    for steps in itertools.count():
        if steps < 2 or 0 <= steps - claim.first < 2:  # at other steps the program is the last one's
            step = encoded(loop.step_after(steps - 1) if steps else loop.start, box)
        if step is None:
            return
        broken, going = episodes.extend(step)
        late = going if steps == claim.within and not claim.always else False
        if (yield from episodes.allows(z3.Or(broken, late))):
            yield episodes.failure()
            return
        # An episode that is back among the starts has the future of a shorter one.
        returned = _inside(episodes.state, start) if may_return and steps else False
        episodes.solver.add(going, z3.Not(returned))
        if steps == claim.within or not (yield from episodes.allows(True)):
            yield Reach(
                steps, "Z3, unrolling each episode to its end" + " or back to a start" * may_return, True
            )
            return
        yield Reach(steps, "Z3")
        if claim.always and steps > claim.first:
            broken, going = anywhere.extend(step)
            if not (yield from anywhere.allows(broken, patient=False)):
                yield Reach(steps, f"Z3, by {steps - claim.first}-step induction", True)
                return
            anywhere.solver.add(going)


class _Path:
    """Steps from any state of a box."""

    def __init__(self, loop: Loop, envelope: Floats, box: Floats) -> None:
        self.loop, self.envelope, self.solver = loop, envelope, z3.SimpleSolver()
        self.solver.set("arith.solver", 2)  # the plain simplex, which is the quicker on these
        self.solver.set(ctrl_c=False)  # or Z3 would take it for itself; each check is short
        self.start = self.state = self._fresh(box)
        self.disturbances: list[list[Any]] = []

    def _fresh(self, box: Floats) -> list[Any]:
        variables = [z3.FreshReal() for _ in box[0]]
        self.solver.add(_inside(variables, box))
        return variables

    def extend(self, encoding: Encoding) -> tuple[Any, Any]:
        """Add a step. Gives whether it breaks the claim or leaves the envelope, and whether more follow."""
        self.loop.work += _WORK_OF_A_TERM * encoding.size
        self.disturbances.append(self._fresh(self.loop.system.bounds))
        results = encoding.applied([*self.state, *self.disturbances[-1]], self.solver)
        self.state = [z3.FreshReal() for _ in self.state]
        self.solver.add(results[GIVEN] > 0, *map(operator.eq, self.state, results[NEXT:]))
        going = results[GOING] > 0
        return z3.Or(results[BROKEN] > 0, z3.And(going, z3.Not(_inside(self.state, self.envelope)))), going

    def allows(self, condition: Any, patient: bool = True) -> Generator[None, None, bool]:
        """False only if Z3 shows that the condition cannot hold."""
        switch = z3.FreshBool()
        self.solver.add(z3.Implies(switch, condition))
        for tries in itertools.count():
            self.solver.set(rlimit=min(_SHORTEST_CHECK << tries, _LONGEST_CHECK))
            self.solver.set(timeout=math.ceil(min(1000 * seconds_left(), 2**31)) + 1)
            before, answer = self._count(), self.solver.check(switch)
            self.loop.work += _WORK_OF_A_COUNT * ((self._count() - before) % 2**32)
            check_time()
            yield
            if answer != z3.unknown or not patient:
                break
        return bool(answer != z3.unsat)

    def _count(self) -> int:
        statistics = self.solver.statistics()
        return int(statistics.get_key_value("rlimit count")) if "rlimit count" in statistics.keys() else 0  # noqa: SIM118

    def failure(self) -> Failure | None:
        """Z3's episode lies on an edge and may lean on a rounding error, so its neighbours play too."""
        model, loop = self.solver.model(), self.loop

        def values(variables: Sequence[Any]) -> list[float]:
            return [
                float(model.eval(variable, model_completion=True).as_fraction()) for variable in variables
            ]

        pushes = self.disturbances[1:] or self.disturbances  # step 0 takes none
        found = Trials(np.array([values(self.start)]), np.array([list(map(values, pushes))]))
        horizon = loop.claim.first + _LONG_HORIZON if loop.claim.within is None else loop.claim.within
        count = affordable(loop, horizon, 50_000_000, 2000)
        return played(loop, nearby_trials(loop, found, count, np.random.default_rng(3), -16), horizon)[1]


def _inside(variables: Sequence[Any], box: Floats) -> Any:
    sides = zip(variables, *([z3.RealVal(str(Fraction(end))) for end in side] for side in box), strict=True)
    return z3.And([z3.And(low <= variable, variable <= high) for variable, low, high in sides])

"""Z3 on piecewise-linear loops: unrolling from the starts, and induction over several steps.

Arithmetic is exact, and each rounding is a free error within a bound. The bounds hold while the state is in
an envelope around the simulated episodes, so staying in it is proved along with the claim.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
import z3

from dpic.policy import operators as op
from dpic_verify.closed_loop.deadline import seconds_left, timed
from dpic_verify.closed_loop.engines.falsification import affordable, nearby_trials, played
from dpic_verify.closed_loop.engines.findings import Engine, Failure, Reach, Trials
from dpic_verify.closed_loop.loops import BROKEN, GIVEN, GOING, NEXT, Loop
from dpic_verify.closed_loop.sets.affine import HIGH, LOW
from dpic_verify.closed_loop.sets.reachability import enclosure
from dpic_verify.closed_loop.tape import CHOOSE, Floats, Program

_SHORTEST_CHECK, _LONGEST_CHECK = 1_000_000, 32_000_000  # in Z3's own count of its work, which repeats
_WORK_OF_A_COUNT, _WORK_OF_A_TERM = 8e-8, 1e-4
_LONG_HORIZON = 2000
_EXACT = {
    op.MINIMUM: lambda a, b: z3.If(a <= b, a, b),
    op.MAXIMUM: lambda a, b: z3.If(a >= b, a, b),
    op.NEGATE: lambda a, _: -a,
    op.ABSOLUTE: lambda a, _: z3.If(a >= 0, a, -a),
}
_ROUNDED = {
    op.ADD: operator.add,
    op.SUBTRACT: operator.sub,
    op.MULTIPLY: operator.mul,
    op.DIVIDE: operator.truediv,
    op.FLOAT32: lambda a, _: a,
}


def solve(loop: Loop, span: Floats) -> Engine:
    """`span` is the (low, high) of the simulated states."""
    claim, start = loop.claim, loop.system.start
    span = np.array([np.minimum(span[0], start[0]), np.maximum(span[1], start[1])])
    room = 2 * (span[1] - span[0]) + 1e-3 * (1 + np.abs(span).max(axis=0))
    envelope = np.array([span[0] - room, span[1] + room])
    first, step = (_Encoding.of(program, loop, envelope) for program in (loop.start, loop.step))
    if first is None or step is None:
        return
    episodes, anywhere = _Path(loop, envelope, start), _Path(loop, envelope, envelope)
    for steps in itertools.count():
        broken, going = episodes.extend(step if steps else first)
        late = going if steps == claim.within and not claim.always else False
        if (yield from episodes.allows(z3.Or(broken, late))):
            yield episodes.failure()
            return
        # An episode that is back among the starts has the future of a shorter one.
        returned = _inside(episodes.state, start) if claim.always and steps else False
        episodes.solver.add(going, z3.Not(returned))
        if steps == claim.within or not (yield from episodes.allows(True)):
            yield Reach(
                steps, "Z3, unrolling each episode to its end" + " or back to a start" * claim.always, True
            )
            return
        yield Reach(steps, "Z3")
        if claim.always and steps:
            broken, going = anywhere.extend(step)
            if not (yield from anywhere.allows(broken, patient=False)):
                yield Reach(steps, f"Z3, by {steps}-step induction", True)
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

    def extend(self, encoding: _Encoding) -> tuple[Any, Any]:
        """Add a step. Gives whether it breaks the claim or leaves the envelope, and whether more follow."""
        self.loop.work += _WORK_OF_A_TERM * (len(encoding.program.ops) + len(encoding.program.nodes))
        self.disturbances.append(self._fresh(self.loop.system.bounds))
        results = encoding.results([*self.state, *self.disturbances[-1]], self.solver)
        self.state = [z3.FreshReal() for _ in self.state]
        self.solver.add(_truth(results[GIVEN]), *map(operator.eq, self.state, results[NEXT:]))
        going = _truth(results[GOING])
        return z3.Or(
            _truth(results[BROKEN]), z3.And(going, z3.Not(_inside(self.state, self.envelope)))
        ), going

    def allows(self, condition: Any, patient: bool = True) -> Generator[None, None, bool]:
        """False only if Z3 shows that the condition cannot hold."""
        switch = z3.FreshBool()
        self.solver.add(z3.Implies(switch, condition))
        for tries in itertools.count():
            self.solver.set(rlimit=min(_SHORTEST_CHECK << tries, _LONGEST_CHECK))
            self.solver.set(timeout=math.ceil(min(1000 * seconds_left(), 2**31)) + 1)
            before, answer = self._count(), self.solver.check(switch)
            self.loop.work += _WORK_OF_A_COUNT * ((self._count() - before) % 2**32)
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
        horizon = _LONG_HORIZON if loop.claim.within is None else loop.claim.within
        count = affordable(loop, horizon, 50_000_000, 2000)
        return played(loop, nearby_trials(loop, found, count, np.random.default_rng(3), -16), horizon)[1]


@dataclass(frozen=True, eq=False)
class _Encoding:
    """A program, and the greatest size of each register within the envelope."""

    program: Program
    sizes: list[float]

    @classmethod
    def of(cls, program: Program, loop: Loop, envelope: Floats) -> _Encoding | None:
        """None if a value may overflow or be NaN. An infinite constant may only be compared."""
        sizes = np.abs(enclosure(loop, program, envelope)[:, [LOW, HIGH]]).max(axis=1)
        return None if np.isnan(sizes).any() else cls(program, sizes.tolist())

    def results(self, variables: Sequence[Any], solver: Any) -> list[Any]:
        """A register is a term and a bound on its error. A run of arithmetic has one error variable."""
        constants = self.program.constants.tolist()
        terms = [*variables, *map(_exact, timed(constants[len(variables) :]))]
        errors = [0.0] * len(terms)

        def settled(register: int) -> Any:
            if errors[register]:
                error, bound = z3.FreshReal(), _exact(2.0 ** math.ceil(math.log2(errors[register])))
                solver.add(-bound <= error, error <= bound)
                terms[register], errors[register] = terms[register] + error, 0.0
            return terms[register]

        for operation, target, a, b, _ in timed(self.program.ops.tolist()):
            if operation >= CHOOSE:
                terms[target] = self._walked(a, settled)
            elif operation in _EXACT:
                terms[target] = _EXACT[operation](settled(a), settled(b))
            else:
                terms[target] = _ROUNDED[operation](terms[a], terms[b])
                errors[target] = self._error(operation, target, a, b, errors)
        return [settled(register) for register in self.program.results.tolist()]

    def _error(self, operation: int, target: int, a: int, b: int, errors: Sequence[float]) -> float:
        """The operands' errors, carried through, and twice the operation's own, which covers this sum's."""
        if operation == op.FLOAT32:
            carried = errors[a] + 2.0**-24 * self.sizes[a] + 2.0**-149
        elif operation == op.MULTIPLY:  # one factor is a constant, and has no error
            carried = errors[a] * self.sizes[b] + errors[b] * self.sizes[a]
        else:
            carried = errors[a] / self.sizes[b] if operation == op.DIVIDE else errors[a] + errors[b]
        return carried * (1 + 2.0**-40) + 2.0**-52 * self.sizes[target] + 2.0**-200

    def _walked(self, root: int, settled: Any) -> Any:
        nodes, tests = self.program.nodes, self.program.tests
        reached, pending = set(), [root]
        while pending:
            if (node := pending.pop()) not in reached:
                reached.add(node)
                pending += nodes[node, 1:].tolist() if node >= 0 else []
        values: dict[int, Any] = {}
        for node in timed(sorted(reached)):
            if node < 0:
                values[node] = settled(~node)
                continue
            test, then, otherwise = nodes[node].tolist()
            a, b, strict = tests[test].tolist()
            holds = settled(a) < settled(b) if strict else settled(a) <= settled(b)
            values[node] = z3.If(holds, values[then], values[otherwise])
        return values[root]


def _exact(value: float) -> Any:
    """An infinity stands as a number beyond every double, which compares in the same way."""
    if math.isnan(value):
        return None
    return z3.RealVal(str(Fraction(value) if math.isfinite(value) else int(math.copysign(1, value)) << 1025))


def _truth(term: Any) -> Any:
    return term > 0


def _inside(variables: Sequence[Any], box: Floats) -> Any:
    sides = zip(variables, *box.tolist(), strict=True)
    return z3.And(
        [z3.And(_exact(low) <= variable, variable <= _exact(high)) for variable, low, high in sides]
    )

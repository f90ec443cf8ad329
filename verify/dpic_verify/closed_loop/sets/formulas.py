"""A program's runs as a formula of linear inequalities, and its refutation by branch and bound.

Each register has its affine form, which covers every rounding. A min, max or `if` whose value is computed
with gets a variable of its own, and a fact that ties this to its operands. Z3's exact simplex is too slow
for this, on the long fractions of a shield's weights.
"""

from __future__ import annotations

import math
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dpic.base.deadline import check_time, timed
from dpic.base.kernels import kernel
from dpic.expressions import operators as op
from dpic.tape.program import CHOOSE, Floats, Program
from dpic_verify.closed_loop.sets import affine
from dpic_verify.closed_loop.sets.affine import CENTRE, ERROR, HIGH, LOW, ROUNDING, SLOPES, SPREAD, UNDERFLOW
from dpic_verify.closed_loop.sets.simplex import maximum, tableau_for

_MOST_VARIABLES = 96  # for which `affine.ROUNDING` holds
_CLEARLY = 1e-9  # of the box: an inequality that holds by less may fail in doubles
_TIE_BREAK = 1e-3
_SWEEPS = 8


class Join(NamedTuple):
    """All of some formulas, or any of them. The simplest formula is the number of an inequality."""

    is_all: bool
    parts: tuple[int | Join, ...]


Formula = int | Join
Truth = tuple[Formula, Formula]  # what is so where a test holds, and where it fails
_TRUE, _FALSE = Join(True, ()), Join(False, ())


def _joined(is_all: bool, parts: Iterable[Formula]) -> Formula:
    flat: list[Formula] = []
    for part in parts:
        if isinstance(part, Join) and part.is_all == is_all:
            flat += part.parts
        elif part == (_FALSE if is_all else _TRUE):
            return part
        else:
            flat.append(part)
    return flat[0] if len(flat) == 1 else Join(is_all, tuple(flat))


def _all(*parts: Formula) -> Formula:
    return _joined(True, parts)


def _any(*parts: Formula) -> Formula:
    return _joined(False, parts)


def _chosen(test: Truth, then: Formula, otherwise: Formula) -> Formula:
    if _TRUE in (then, otherwise):
        return _any(test[0], otherwise) if then == _TRUE else _any(test[1], then)
    return _any(_all(test[0], then), _all(test[1], otherwise))


@kernel
def _compute(forms: Floats, operation: int, target: int, a: int, b: int) -> None:
    affine.compute(forms, operation, target, a, b)


class Runs:
    """`facts` hold of every run from a (low, high) box, and `results` say whether each result is positive.

    An inequality is `(lesser, greater, strict)`, where `~register` is minus a register. This raises
    OverflowError if a value may be NaN or huge, or if there are too many variables.
    """

    def __init__(self, program: Program, box: Floats) -> None:
        self.facts: list[Formula] = []
        self.inequalities: list[tuple[int, int, bool]] = []
        self._program, self._n_variables, self._zero = program, 0, len(program.constants)
        self._forms = np.zeros((self._zero + 1, SLOPES + _MOST_VARIABLES))
        self._forms[: self._zero, [LOW, HIGH, CENTRE]] = program.constants[:, None]
        self._origins: dict[int, tuple[int, int, int]] = {
            target: (operation, a, b) for operation, target, a, b, _ in program.ops.tolist()
        }
        self._tied: set[int] = set()
        self._tests: dict[int, Truth] = {}
        self._nodes: list[tuple[Truth, float, float]] = []  # whether each is positive, and its interval
        for register in np.flatnonzero(np.isfinite(box).all(axis=0)).tolist():
            self._forms[register, [LOW, HIGH]] = box[:, register]
            self._free(register)
        for target, (operation, a, b) in timed(self._origins.items()):
            self._write(target, operation, a, b)
            if operation in (op.ADD, op.SUBTRACT):
                self._add_order(target, a, b if operation == op.ADD else ~b, box.shape[1])
        self.results = list(map(self._is_positive, program.results.tolist()))

    def _add_order(self, total: int, left: int, right: int, n_variables: int) -> None:
        """Rounding never moves a variable or constant against what is added: a car at rest stays put."""
        for base, change in (left, right), (right, left):
            operation = self._origins.get(max(change, ~change), (op.MULTIPLY, 0, 0))[0]
            low, high = self._span(base)
            if 0 <= base < n_variables or (low == high and operation == op.MULTIPLY):
                self.facts.append(_any(self._is_negative(change), self._less(base, total)))
                self.facts.append(_any(self._is_negative(~change), self._less(total, base)))

    def _write(self, target: int, operation: int, a: int, b: int) -> None:
        if operation >= CHOOSE:
            for test, *children in self._program.nodes[len(self._nodes) : a + 1].tolist():
                (then, other), lows, highs = zip(*map(self._child, children), strict=True)
                holds, fails = (_chosen(self._test(test), *pair) for pair in zip(then, other, strict=True))
                self._nodes.append(((holds, fails), min(lows), max(highs)))
            low, high = self._nodes[a][1:]
            self._forms[target, [LOW, HIGH, CENTRE, ERROR]] = low, high, 0.0, max(-low, high)
            return
        if operation not in (op.MINIMUM, op.MAXIMUM):
            a, b = self._tie(a), self._tie(b)
        for operand in a, b:
            self._span(operand)
        _compute(self._forms, operation, target, a, b)

    def _span(self, value: int) -> tuple[float, float]:
        low, high = self._forms[max(value, ~value), [LOW, HIGH]].tolist()
        if not (-low <= affine.OVERFLOW and high <= affine.OVERFLOW):
            raise OverflowError
        return (low, high) if value >= 0 else (-high, -low)

    def _child(self, child: int) -> tuple[Truth, float, float]:
        return self._nodes[child] if child >= 0 else (self._is_positive(~child), *self._span(~child))

    def _free(self, register: int) -> None:
        """Give a register a variable of its own, which runs over its interval."""
        (low, high), form = self._span(register), self._forms[register]
        if self._n_variables == _MOST_VARIABLES:
            raise OverflowError
        form[CENTRE:] = 0.0
        form[CENTRE] = 0.5 * (low + high)
        form[[SPREAD, SLOPES + self._n_variables]] = (
            0.5 * (high - low) + ROUNDING * max(-low, high) + UNDERFLOW
        )
        self._n_variables += 1

    def _tie(self, register: int) -> int:
        """Make a register's form exact, if it is that of a kink."""
        operation, a, _ = self._origins.get(register, (op.ADD, 0, 0))
        is_kink = operation in (op.MINIMUM, op.MAXIMUM, op.ABSOLUTE, op.FLOOR32) or operation >= CHOOSE
        if not is_kink or register in self._tied:
            return register
        self._tied.add(register)
        self._free(register)
        if operation >= CHOOSE:
            fact = self._equals(register, a)
        elif operation == op.ABSOLUTE:
            above = _all(self._less(a, register), self._less(~a, register))
            fact = _all(above, _any(self._less(register, a), self._less(register, ~a)))
        elif operation == op.FLOOR32:
            # Two more registers take the float32 at the top of its interval, and its form as an operation.
            top, loose = len(self._forms), len(self._forms) + 1
            self._forms = np.pad(self._forms, [(0, 2), (0, 0)])
            self._forms[top, [LOW, HIGH, CENTRE]] = self._span(register)[1]
            _compute(self._forms, operation, loose, a, a)
            at_top = _any(self._less(a, top, strict=True), self._less(top, register))
            fact = _all(self._less(loose, register), self._less(register, a), at_top)
        else:
            fact = _all(self._beside(register, register, True), self._beside(register, register, False))
        self.facts.append(fact)
        return register

    def _equals(self, register: int, node: int) -> Formula:
        if node < 0:
            return _all(self._less(register, ~node), self._less(~node, register))
        check_time()
        test, *children = self._program.nodes[node].tolist()
        return _chosen(self._test(test), *(self._equals(register, child) for child in children))

    def _beside(self, register: int, other: int, is_below: bool) -> Formula:
        """That a register is at most, or at least, another. A min or max is taken apart."""
        operation, *operands = self._origins.get(other, (op.ADD, 0, 0))
        if operation not in (op.MINIMUM, op.MAXIMUM):
            return self._less(register, other) if is_below else self._less(other, register)
        check_time()
        parts = (self._beside(register, operand, is_below) for operand in operands)
        return _joined(is_below == (operation == op.MINIMUM), parts)

    def _signed(self, value: int) -> int:
        """A value in terms of a register that is no negation."""
        if value < 0:
            return ~self._signed(~value)
        operation, operand, _ = self._origins.get(value, (op.ADD, 0, 0))
        return ~self._signed(operand) if operation == op.NEGATE else self._tie(value)

    def _less(self, lesser: int, greater: int, strict: bool = False) -> Formula:
        (a_low, a_high), (b_low, b_high) = self._span(lesser), self._span(greater)
        if a_high < b_low or (a_high == b_low and not strict):
            return _TRUE
        if a_low > b_high or (a_low == b_high and strict):
            return _FALSE
        self.inequalities.append((self._signed(lesser), self._signed(greater), strict))
        return len(self.inequalities) - 1

    def _test(self, test: int) -> Truth:
        if test not in self._tests:
            left, right, strict = self._program.tests[test].tolist()
            if strict and self._span(left) == (0, 0):
                self._tests[test] = self._is_positive(right)
            else:
                self._tests[test] = self._less(left, right, strict), self._less(right, left, not strict)
        return self._tests[test]

    def _is_positive(self, register: int) -> Truth:
        operation, root, _ = self._origins.get(register, (op.ADD, 0, 0))
        if operation >= CHOOSE:
            return self._nodes[root][0]
        return self._less(self._zero, register, strict=True), self._less(register, self._zero)

    def _is_negative(self, value: int) -> Formula:
        """What is so if a value is below 0, in terms of its operands: rounding keeps a sign or makes it 0."""
        operation, a, b = self._origins.get(max(value, ~value), (-1, 0, 0))
        if operation in (op.ADD, op.SUBTRACT):
            pair = a, ~b if operation == op.ADD else b
            lesser, greater = pair[:: 1 if value >= 0 else -1]
            return self._less(lesser, greater, strict=True)
        for factor, part in {op.MULTIPLY: [(a, b), (b, a)], op.DIVIDE: [(b, a)]}.get(operation, []):
            low, high = self._span(factor)
            if low > 0 or high < 0:
                return self._is_negative(part if (low > 0) == (value >= 0) else ~part)
        return self._less(value, self._zero, strict=True)

    def rows(self) -> Floats:
        """For each inequality, a row as `simplex` takes it, which holds wherever the inequality does."""
        values = np.array(self.inequalities, np.int64).reshape(-1, 3)[:, :2]
        forms = self._forms[np.maximum(values, ~values), : SLOPES + self._n_variables]
        signed = (forms * (np.where(values < 0, -1, 1) * [1, -1])[..., None]).sum(axis=1)
        sizes = np.abs(forms[..., CENTRE]) + forms[..., SPREAD] + forms[..., ERROR]
        slack = (forms[..., ERROR] + ROUNDING * sizes).sum(axis=1) + UNDERFLOW
        return np.column_stack([slack - signed[:, CENTRE], signed[:, SLOPES:]])

    def floors(self) -> dict[int, float]:
        """The least that each side of an inequality can be, and minus it."""
        sides = {side for lesser, greater, _ in self.inequalities for side in (lesser, greater)}
        return {value: self._span(value)[0] for side in sides for value in (side, ~side)}


class Refutation:
    """Branch and bound on the disjunctions that a linear program's solution breaks, with backjumping.

    A case is ruled out by safe multipliers, or else exactly, by the order of its doubles. A cause is a mask
    with a bit for each depth whose choice it needs.
    """

    def __init__(self, runs: Runs) -> None:
        self._runs, self._rows, self._floors = runs, runs.rows(), runs.floors()
        self._lengths = np.abs(self._rows[:, 1:]).sum(axis=1) + UNDERFLOW

    def search(self, given: Sequence[Formula], goal: Formula) -> Iterator[bool]:
        """True for each case that it tries. It ends on False unless no run meets all the formulas."""
        for part in goal.parts if isinstance(goal, Join) and not goal.is_all else (goal,):
            objective = -(self._rows[:, 1:] / self._lengths[:, None])[_parted(part)[0]].sum(axis=0)
            formula = _all(*self._runs.facts, *given, part)
            if (yield from self._cause(formula, 0, objective + _TIE_BREAK, {}, [])) is None:
                yield False
                return

    def _cause(
        self,
        choice: Formula,
        depth: int,
        objective: Floats,
        held: dict[int, int],
        open_: list[tuple[Join, int]],
    ) -> Generator[bool, None, int | None]:
        """Why no run meets a choice, the inequalities `held` and the `open_` disjunctions, or None."""
        yield True
        inequalities, disjunctions = _parted(choice)
        held = dict.fromkeys(inequalities, 1 << depth) | held
        open_ = open_ + [(each, 1 << depth) for each in disjunctions]
        rows, tableau = self._rows[list(held)], tableau_for(len(held), len(objective))
        if maximum(rows, objective, -math.inf, tableau) == -math.inf:
            return sum(
                {cause for cause, weight in zip(held.values(), tableau.multipliers, strict=True) if weight}
            )
        if (cause := self._disorder(held)) is not None:
            return cause
        excesses = ((self._rows[:, 1:] @ tableau.vertex - self._rows[:, 0]) / self._lengths).tolist()

        def excess(formula: Formula) -> float:
            if isinstance(formula, int):
                return -math.inf if formula in held else float(excesses[formula])
            check_time()
            parts = map(excess, formula.parts)
            return max(parts, default=-math.inf) if formula.is_all else min(parts, default=math.inf)

        worst, place = max(((excess(each), place) for place, (each, _) in enumerate(open_)), default=(-1, 0))
        if worst < -_CLEARLY:
            return None
        (disjunction, cause), bit = open_.pop(place), 2 << depth
        for part in disjunction.parts:
            found = yield from self._cause(part, depth + 1, objective, held, open_)
            if found is None or not found & bit:
                return found
            cause |= found & ~bit
        return cause

    def _disorder(self, held: dict[int, int]) -> int | None:
        """The cause, if the inequalities push some double out of its interval."""
        floors, causes = self._floors.copy(), dict[int, int]()
        for _ in range(_SWEEPS):
            has_risen = False
            for number, cause in held.items():
                lesser, greater, strict = self._runs.inequalities[number]
                for source, target in (lesser, greater), (~greater, ~lesser):
                    floor = math.nextafter(floors[source], math.inf) if strict else floors[source]
                    if floor > floors[target]:
                        floors[target], causes[target], has_risen = floor, causes.get(source, 0) | cause, True
                        if floor > -floors[~target]:
                            return causes[target] | causes.get(~target, 0)
            if not has_risen:
                break
        return None


def _parted(formula: Formula) -> tuple[list[int], list[Join]]:
    """The inequalities and the disjunctions that make up a conjunction."""
    parts = formula.parts if isinstance(formula, Join) and formula.is_all else (formula,)
    return [part for part in parts if isinstance(part, int)], [
        part for part in parts if isinstance(part, Join)
    ]


def load_formulas() -> None:
    """Compile the kernels that this module calls, or read them from the cache."""
    _compute(np.zeros((1, SLOPES + 1)), op.ADD, 0, 0, 0)
    maximum(np.zeros((1, 2)), np.ones(1), -math.inf, tableau_for(1, 1))

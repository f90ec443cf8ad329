"""The tape: a straight-line program on doubles that holds the policy, the equations and a claim.

Each register is written once, and equal operations share one. The only conditional is a decision diagram
whose leaves are registers, so a tree, an `if` and an `and` are all one thing. A truth value is 0 or 1.
Kernels interpret a tape, so they are compiled once for all systems.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dpic.base.deadline import check_time, timed
from dpic.expressions import operators as op

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

# Beside the operators, two operations walk a diagram. A prover never splits cases on the tests of a JOIN.
CHOOSE, JOIN = len(op.OPERATORS), len(op.OPERATORS) + 1


class Program(NamedTuple):
    """A tape cut down to what its results need. The first registers hold the state, then the disturbances.

    - `ops[i]` is (operation, register written, left, right, test). A unary operation repeats its operand,
      and a diagram's operands are its root node. Only a minimum or maximum has a test, `left <= right`.
    - `nodes[k]` is (test, child if it holds, child if not). A child is an earlier node, or `~register`.
    - `tests[t]` is (left, right, strict): `left < right` if strict, else `left <= right`; false with NaN.
    - `constants[r]` is the value of a register that no operation writes.
    """

    ops: Integers
    nodes: Integers
    tests: Integers
    constants: Floats
    results: Integers


class Tape:
    """Records operations, each distinct one once. Methods take and give registers."""

    def __init__(self, n_variables: int) -> None:
        self._n_variables = self._n_registers = n_variables
        self._numbers: dict[str, int] = {}
        self._ops: dict[tuple[int, int, int], int] = {}
        self._sources: dict[int, tuple[int, int, int]] = {}
        self._nodes: dict[tuple[tuple[int, int, bool], int, int], int] = {}
        self._negated: dict[int, int] = {}  # for each negation, the truth value that it negates
        self.constants: dict[int, float] = {}
        self.false, self.true = self.number(0), self.number(1)

    def _fresh(self) -> int:
        self._n_registers += 1
        check_time()
        return self._n_registers - 1

    def number(self, value: float) -> int:
        key = float(value).hex()  # keeps the two zeros apart
        if key not in self._numbers:
            self._numbers[key] = self._fresh()
            self.constants[self._numbers[key]] = float(value)
        return self._numbers[key]

    def apply(self, operation: int, left: int, right: int | None = None) -> int:
        right = left if right is None else right
        if operation < CHOOSE and left in self.constants and right in self.constants:
            operands = (left, right) if operation < op.NEGATE else (left,)
            return self.number(op.compute(operation, *(self.constants[register] for register in operands)))
        if operation == op.MULTIPLY and self.constants.get(left) == -1:
            return self.apply(op.NEGATE, right)
        if operation == op.MULTIPLY and self.true in (left, right):
            return right if left == self.true else left
        if operation == op.DIVIDE and right == self.true:
            return left
        if (operation, left, right) not in self._ops:
            self._ops[operation, left, right] = register = self._fresh()
            self._sources[register] = operation, left, right
            if operation == op.FLOAT32:
                self._ops[op.FLOAT32, register, register] = register  # rounding again changes nothing
        return self._ops[operation, left, right]

    def fold(self, operation: int, parts: Iterable[int]) -> int:
        return reduce(lambda left, right: self.apply(operation, left, right), parts)

    def node(self, left: int, right: int, strict: bool, then: int, otherwise: int) -> int:
        """A diagram's node. Its children, and what it gives, are nodes or `~register`."""
        check_time()
        if then == otherwise:
            return then
        if left in self.constants and right in self.constants:
            a, b = self.constants[left], self.constants[right]
            return then if (a < b if strict else a <= b) else otherwise
        return self._nodes.setdefault(((left, right, strict), then, otherwise), len(self._nodes))

    def walk(self, root: int, operation: int = CHOOSE) -> int:
        """The value at the leaf that a diagram reaches."""
        return ~root if root < 0 else self.apply(operation, root)

    def less(self, left: int, right: int, strict: bool = True) -> int:
        return self.walk(self.node(left, right, strict, ~self.true, ~self.false))

    def equal(self, left: int, right: int) -> int:
        return self.all_of([self.less(left, right, strict=False), self.less(right, left, strict=False)])

    def is_nan(self, value: int) -> int:
        return self.negation(self.less(value, self.number(math.inf), strict=False))

    def select(self, condition: int, then: int, otherwise: int) -> int:
        return self.walk(self.node(self.false, condition, True, ~then, ~otherwise))

    def negation(self, condition: int) -> int:
        register = self.select(condition, self.false, self.true)
        if register not in self.constants:
            self._negated[register] = condition
        return register

    def all_of(self, conditions: Iterable[int]) -> int:
        return self._chain(conditions, self.true, self.false)

    def any_of(self, conditions: Iterable[int]) -> int:
        return self._chain(conditions, self.false, self.true)

    def _chain(self, conditions: Iterable[int], neutral: int, decisive: int) -> int:
        parts = [condition for condition in conditions if condition != neutral]
        if len(parts) == 1:
            return parts[0]
        # A comparison stays an operation of its own, so that a prover knows its outcome in what follows it.
        root = ~neutral
        for part in reversed(parts):
            goes_on_if = (neutral == self.true) != (part in self._negated)
            children = (root, ~decisive) if goes_on_if else (~decisive, root)
            root = self.node(self.false, self._negated.get(part, part), True, *children)
        return self.walk(root)

    def replay(self, program: Program, variables: Sequence[int]) -> list[int]:
        """Record a program's operations on these variables, and give its results."""
        registers = [*variables, *map(self.number, program.constants[len(variables) :])]
        tests, nodes = program.tests, list[int]()
        for operation, target, a, b, _ in program.ops.tolist():
            if operation < CHOOSE:
                registers[target] = self.apply(operation, registers[a], registers[b])
                continue
            for test, *children in map(np.ndarray.tolist, program.nodes[len(nodes) : a + 1]):
                left, right, strict = tests[test].tolist()
                children = [nodes[child] if child >= 0 else ~registers[~child] for child in children]
                nodes.append(self.node(registers[left], registers[right], bool(strict), *children))
            registers[target] = self.walk(nodes[a], operation)
        return [registers[result] for result in program.results]

    def needed(self, results: Sequence[int]) -> tuple[set[int], set[int]]:
        """The registers and the nodes that results depend on."""
        sources, nodes = self._sources, list(self._nodes)
        seen: set[int] = set()
        pending = [~register for register in results]
        while pending:
            if (item := pending.pop()) in seen:
                continue
            seen.add(item)
            check_time()
            if item >= 0:
                (left, right, _), *children = nodes[item]
                pending += (~left, ~right, *children)
            elif ~item in sources:
                operation, left, right = sources[~item]
                pending += (left,) if operation >= CHOOSE else (~left, ~right)
        return {~item for item in seen if item < 0}, {item for item in seen if item >= 0}

    def program(self, results: Sequence[int]) -> Program:
        registers, needed_nodes = self.needed(results)
        place = {old: new for new, old in enumerate(timed(sorted({*registers, *range(self._n_variables)})))}
        child = {old: new for new, old in enumerate(timed(sorted(needed_nodes)))}
        child |= {~old: ~new for old, new in place.items()}

        tests: dict[tuple[int, int, bool], int] = {}
        nodes = [
            (tests.setdefault((place[a], place[b], strict), len(tests)), child[then], child[otherwise])
            for ((a, b, strict), then, otherwise), node in timed(self._nodes.items())
            if node in needed_nodes
        ]
        ops = []
        for register, (operation, left, right) in timed(self._sources.items()):
            if register in registers:
                operand = child if operation >= CHOOSE else place
                a, b = operand[left], operand[right]
                test = (
                    tests.setdefault((a, b, False), len(tests))
                    if operation in (op.MINIMUM, op.MAXIMUM)
                    else -1
                )
                ops.append((operation, place[register], a, b, test))
        return Program(
            np.array(ops, dtype=np.int64).reshape(-1, 5),
            np.array(nodes, dtype=np.int64).reshape(-1, 3),
            np.array(list(tests), dtype=np.int64).reshape(-1, 3),
            np.array([self.constants.get(register, math.nan) for register in place]),
            np.array([place[register] for register in results], dtype=np.int64),
        )


def is_piecewise_linear(program: Program) -> bool:
    """Whether it has no curved function, and multiplies and divides only by finite constants, never by 0."""
    operation, _, left, right, _ = program.ops.T
    constants, curved = (
        program.constants,
        [number for number, entry in op.OPERATORS.items() if entry.is_curved],
    )
    products, divisors = operation == op.MULTIPLY, constants[right[operation == op.DIVIDE]]
    has_factor = np.isfinite(constants[left[products]]) | np.isfinite(constants[right[products]])
    return bool(
        not np.isin(operation, curved).any()
        and has_factor.all()
        and (np.isfinite(divisors) & (divisors != 0)).all()
    )

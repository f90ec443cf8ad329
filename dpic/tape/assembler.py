"""From assignments and loops over a tape's values to code for `run_block`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from dpic.base.deadline import timed
from dpic.expressions import operators as op
from dpic.tape.blocks import COPY, IF_AT_MOST, IF_LESS, JUMP, JUMP_IF_NONE
from dpic.tape.program import CHOOSE, Floats, Integers, Tape


@dataclass(frozen=True)
class Value:
    """A register, with Python's operators. A truth value is 0 or 1, and takes `&`, `|` and `~`."""

    tape: Tape
    register: int

    def _of(self, other: Value | float) -> int:
        return other.register if isinstance(other, Value) else self.tape.number(other)

    def apply(self, operation: int, other: Value | float | None = None) -> Value:
        right = None if other is None else self._of(other)
        return Value(self.tape, self.tape.apply(operation, self.register, right))

    def __add__(self, other: Value | float) -> Value:
        return self.apply(op.ADD, other)

    def __sub__(self, other: Value | float) -> Value:
        return self.apply(op.SUBTRACT, other)

    def __mul__(self, other: Value | float) -> Value:
        return self.apply(op.MULTIPLY, other)

    def __truediv__(self, other: Value | float) -> Value:
        return self.apply(op.DIVIDE, other)

    def __neg__(self) -> Value:
        return self.apply(op.NEGATE)

    def __abs__(self) -> Value:
        return self.apply(op.ABSOLUTE)

    def __lt__(self, other: Value | float) -> Value:
        return Value(self.tape, self.tape.less(self.register, self._of(other)))

    def __le__(self, other: Value | float) -> Value:
        return Value(self.tape, self.tape.less(self.register, self._of(other), strict=False))

    def __gt__(self, other: Value | float) -> Value:
        return Value(self.tape, self.tape.less(self._of(other), self.register))

    def __ge__(self, other: Value | float) -> Value:
        return Value(self.tape, self.tape.less(self._of(other), self.register, strict=False))

    def __and__(self, other: Value) -> Value:
        return Value(self.tape, self.tape.all_of([self.register, other.register]))

    def __or__(self, other: Value) -> Value:
        return Value(self.tape, self.tape.any_of([self.register, other.register]))

    def __invert__(self) -> Value:
        return Value(self.tape, self.tape.negation(self.register))

    def min(self, other: Value | float) -> Value:
        """As Python's `min`, it passes over an `other` that is NaN. So does `max`."""
        return self.apply(op.MINIMUM, other)

    def max(self, other: Value | float) -> Value:
        return self.apply(op.MAXIMUM, other)

    def select(self, then: Value | float, otherwise: Value | float) -> Value:
        return Value(self.tape, self.tape.select(self.register, self._of(then), self._of(otherwise)))


def registers(values: Iterable[Value]) -> list[int]:
    return [value.register for value in values]


class Assembler(Tape):
    """A tape whose variables can be assigned. A value is computed from them as they are when it is used."""

    def __init__(self) -> None:
        super().__init__(0)
        self._rows: dict[int, int] = {}  # of the variables and the constants, by register
        self._initial: list[float] = []
        self._comparisons: dict[int, tuple[tuple[int, int, bool], bool]] = {}  # and whether they hold at 1
        self._spare: list[int] = []
        self._code: list[list[int]] = []

    def node(self, left: int, right: int, strict: bool, then: int, otherwise: int) -> int:
        """A test of a comparison's truth value becomes that comparison, which saves an instruction."""
        if left == self.false and strict and right in self._comparisons:
            (left, right, strict), holds = self._comparisons[right]
            then, otherwise = (then, otherwise) if holds else (otherwise, then)
        node = super().node(left, right, strict, then, otherwise)
        if node >= 0 and {then, otherwise} == {~self.true, ~self.false}:
            self._comparisons[self.walk(node)] = (left, right, strict), then == ~self.true
        return node

    def constant(self, number: float) -> Value:
        return Value(self, self.number(number))

    def values(self, found: Iterable[int]) -> list[Value]:
        return [Value(self, register) for register in found]

    def variable(self, initial: float = 0.0) -> Value:
        register = self._fresh()
        self._rows[register] = self._new_row(initial)
        return Value(self, register)

    def variables(self, count: int) -> list[Value]:
        return [self.variable() for _ in range(count)]

    def rows(self, variables: Iterable[Value]) -> Integers:
        return np.array([self._rows[variable.register] for variable in variables], np.int64)

    def initial(self) -> Floats:
        """What each row holds before any code has run."""
        return np.array(self._initial)

    def take_code(self) -> Integers:
        """The code that was written since the last call."""
        code, self._code = self._code, []
        return np.array([line + [0] * (6 - len(line)) for line in code], np.int64).reshape(-1, 6)

    @contextmanager
    def if_any(self, flag: Value, *, repeat: bool = False) -> Iterator[None]:
        """Code that all lanes run if, or with `repeat` while, a variable is not 0 in some lane."""
        top, jump = len(self._code), [JUMP_IF_NONE, 0, self._rows[flag.register]]
        self._code.append(jump)
        yield
        self._code += [[JUMP, top]] * repeat
        jump[1] = len(self._code)

    def assign(self, changes: Mapping[Value, Value]) -> None:
        """Give variables new values, all at once. A temporary's row is used again after its last reader."""
        results = {new.register: new for old, new in changes.items() if new != old}
        lines = self._lines(list(results))
        overwritten = {variable.register for variable in changes}
        lines += [(COPY, result, [result]) for result in results if result in overwritten]
        last_read = {operand: place for place, (*_, operands) in enumerate(lines) for operand in operands}
        targets = {new.register: old.register for old, new in changes.items()}
        temporary: dict[int, int] = {}
        for place, (operation, result, operands) in enumerate(timed(lines)):
            rows = [temporary[item] if item in temporary else self._row(item) for item in operands]
            variable = targets.get(result)
            if variable is not None and last_read.get(variable, -1) < place:
                temporary[result] = self._rows[variable]
            else:
                temporary[result] = self._spare.pop() if self._spare else self._new_row(math.nan)
            self._code.append([operation, temporary[result], *rows])
            done = {item for item in operands if last_read[item] == place and item not in results}
            self._spare += [temporary.pop(item) for item in sorted(done) if item in temporary]
        for old, new in changes.items():
            row = temporary[new.register] if new.register in temporary else self._row(new.register)
            if new != old and row != self._rows[old.register]:
                self._code.append([COPY, self._rows[old.register], row])
        self._spare += sorted(set(temporary.values()) - set(self._rows.values()))

    def _lines(self, results: Sequence[int]) -> list[tuple[int, int, list[int]]]:
        """(operation, result, operands) for all that the results need. Results inside a diagram are < 0."""
        nodes, lines, written = list(self._nodes), list[tuple[int, int, list[int]]](), dict[int, int]()
        for register in sorted(self.needed(results)[0] & self._sources.keys()):
            operation, left, right = self._sources[register]
            if operation == op.MINIMUM:
                lines.append((IF_LESS, register, [right, left, right, left]))
            elif operation == op.MAXIMUM:
                lines.append((IF_LESS, register, [left, right, right, left]))
            elif operation < CHOOSE:
                lines.append((operation, register, [left, right]))
            else:
                pending, below = [left], {left}
                while pending:
                    fresh = {child for child in nodes[pending.pop()][1:] if child >= 0} - below
                    pending += fresh
                    below |= fresh
                for node in sorted(below):
                    written[node] = register if node == left else ~len(lines)
                    (a, b, strict), *children = nodes[node]
                    branches = [written[child] if child >= 0 else ~child for child in children]
                    lines.append((IF_LESS if strict else IF_AT_MOST, written[node], [a, b, *branches]))
        return lines

    def _row(self, register: int) -> int:
        if register not in self._rows:
            self._rows[register] = self._new_row(self.constants[register])
        return self._rows[register]

    def _new_row(self, initial: float) -> int:
        self._initial.append(initial)
        return len(self._initial) - 1

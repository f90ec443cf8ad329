"""The language of equations: the rule language with products, quotients, functions and conditionals.

Everything is computed in double, as written. What a rule's expressions cannot say becomes a `Formula`, and
an expression reads its value as one more input, after the state and the disturbances.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from dpic.policy import expression as ex
from dpic.policy.errors import DpicError
from dpic.policy.names import Meaning, Names
from dpic.policy.parser import Parser
from dpic_verify.closed_loop import tape as op
from dpic_verify.closed_loop.tape import Tape

MAX_PARTS = 100_000
MAX_POWER = 16

SELECT, COPY = -1, -2  # beside the tape's operations

_FUNCTIONS: dict[str, tuple[int, Callable[[float], Any]]] = {
    "sin": (op.SIN, np.sin),
    "cos": (op.COS, np.cos),
    "sqrt": (op.SQRT, np.sqrt),
    "exp": (op.EXP, np.exp),
    "floor": (op.FLOOR, np.floor),
    "float32": (op.FLOAT32, np.float32),
}


@dataclass(frozen=True)
class Formula:
    operation: int
    operands: tuple[ex.Expression, ...]


class EquationParser(Parser):
    """`names.inputs` are the state variables, of which there are `n_states`, and then the disturbances."""

    def __init__(self, names: Names, n_states: int) -> None:
        super().__init__(names, MAX_PARTS)
        self.formulas: list[Formula] = []
        disturbances = len(names.inputs) - n_states
        self._reads = [set[str]()] * n_states + [{"a disturbance"}] * disturbances

    def meaning(self, text: Any, bindings: Any = None) -> Meaning:
        """TOML's numbers need no quotes."""
        if isinstance(text, int | float):
            text = repr(text)
        if not isinstance(text, str):
            raise DpicError("this must be a number, or an expression in quotes")
        return super().meaning(text, bindings)

    def define(self, name: str, text: Any) -> None:
        """Name a constant, a value or a condition."""
        meaning = self.meaning(text)
        if isinstance(meaning, ex.Condition):
            meaning = ex.Compare("<", ex.Number(0), self._formula(COPY, meaning))
        elif not isinstance(self.as_value(meaning), ex.Number | ex.Input | ex.Action):
            meaning = self._formula(COPY, meaning)
        self.names.meanings[name] = [meaning]

    def reads(self, *expressions: ex.Expression) -> set[str]:
        """What expressions depend on, other than the state: "the action", "a disturbance" or both."""
        found = set()
        for node in (node for expression in expressions for node in ex.walk(expression)):
            if isinstance(node, ex.Input | ex.Action):
                found |= self._reads[node.index] if isinstance(node, ex.Input) else {"the action"}
        return found

    def _formula(self, operation: int, *operands: ex.Expression) -> ex.Input:
        self.formulas.append(Formula(operation, operands))
        self._reads.append(self.reads(*operands))
        return ex.Input(len(self._reads) - 1)

    def negate(self, part: Any) -> Any:
        return self._formula(op.NEGATE, part)

    def multiply(self, left: Any, right: Any) -> Any:
        return self._formula(op.MULTIPLY, left, right)

    def divide(self, left: Any, right: Any) -> Any:
        return self._formula(op.DIVIDE, left, right)

    def read_BinOp(self, node: ast.BinOp) -> Meaning:
        if isinstance(node.op, ast.BitXor):
            raise DpicError("write a power with **")
        if not isinstance(node.op, ast.Pow):
            return super().read_BinOp(node)
        base, power = self.as_value(self.read(node.left)), self.read(node.right)
        if isinstance(base, ex.Number) and isinstance(power, ex.Number):
            return super().read_BinOp(ast.BinOp(ast.Constant(base.value), node.op, ast.Constant(power.value)))
        if power not in map(ex.Number, range(1, MAX_POWER + 1)):
            raise DpicError(
                f"a power must be a whole number from 1 to {MAX_POWER}; there are sqrt and exp too"
            )
        return reduce(self.multiply, [self._formula(COPY, base)] * self.integer(power))

    def read_IfExp(self, node: ast.IfExp) -> Meaning:
        # The test goes on the tape first, so that a prover knows its outcome in `sqrt(s) if s > 0 else 0`.
        test = self._formula(COPY, self.as_condition(self.read(node.test)))
        then, otherwise = self.read(node.body), self.read(node.orelse)
        if isinstance(then, ex.Condition):
            return ex.Compare(
                "<", ex.Number(0), self._formula(SELECT, test, then, self.as_condition(otherwise))
            )
        return self._formula(SELECT, test, self.as_value(then), self.as_value(otherwise))

    @cached_property
    def functions(self) -> dict[str, tuple[Sequence[int], Callable[..., Meaning]]]:
        shared = dict(super().functions)
        most, least = shared["max"][1], shared["min"][1]
        shared["clip"] = ([3], lambda value, low, high: least(most(value, low), high))
        return shared | {name: ([1], partial(self._function, *entry)) for name, entry in _FUNCTIONS.items()}

    def _function(self, operation: int, on_constants: Callable[[float], Any], argument: Meaning) -> Meaning:
        if not isinstance(argument, ex.Number):
            return self._formula(operation, self.as_value(argument))
        with np.errstate(all="ignore"):
            return ex.Number(on_constants(argument.value))


def computed(
    tape: Tape, formulas: Sequence[Formula], variables: Sequence[int], decision: Sequence[int]
) -> list[int]:
    """The registers that expressions read as inputs: the variables, and then each formula's value."""
    inputs = list(variables)
    for formula in formulas:
        operands = [written(tape, operand, inputs, decision) for operand in formula.operands]
        if formula.operation == COPY:
            inputs.append(operands[0])
        else:
            inputs.append(
                tape.select(*operands)
                if formula.operation == SELECT
                else tape.apply(formula.operation, *operands)
            )
    return inputs


def written(
    tape: Tape, expression: ex.Expression, inputs: Sequence[int], decision: Sequence[int] = ()
) -> int:
    """The register that holds an expression's value."""
    parts = [written(tape, part, inputs, decision) for part in ex.children(expression)]
    match expression:
        case ex.Number(value):
            return tape.number(value)
        case ex.Input(index):
            return inputs[index]
        case ex.Action(index, table):
            return decision[index] if table is None else _entry(tape, table, decision[index])
        case ex.Sum(weights):
            total = tape.apply(op.MULTIPLY, tape.number(weights[0]), parts[0])
            for weight, part in zip(weights[1:], parts[1:], strict=True):
                term = tape.apply(op.MULTIPLY, tape.number(abs(weight)), part)
                total = tape.apply(op.SUBTRACT if np.signbit(weight) else op.ADD, total, term)
            return total
        case ex.Abs():
            return tape.apply(op.ABSOLUTE, *parts)
        case ex.Min() | ex.Max():
            return tape.fold(op.MINIMUM if isinstance(expression, ex.Min) else op.MAXIMUM, parts)
        case ex.Compare("=="):
            return tape.equal(*parts)
        case ex.Compare(operator):
            return tape.less(parts[0], parts[1], strict=operator == "<")
        case ex.IsNan():
            return tape.is_nan(*parts)
        case ex.Not():
            return tape.negation(*parts)
    return tape.all_of(parts) if isinstance(expression, ex.AllOf) else tape.any_of(parts)


def _entry(tape: Tape, table: Sequence[float], index: int) -> int:
    if list(table) == list(range(len(table))):
        return index
    root = ~tape.number(table[-1])
    for place in reversed(range(len(table) - 1)):
        root = tape.node(index, tape.number(place), False, ~tape.number(table[place]), root)
    return tape.walk(root)


def margin(tape: Tape, condition: ex.Condition, inputs: Sequence[int]) -> int:
    """By how much a condition holds; negative where it fails. It guides searches, and decides nothing."""
    match condition:
        case ex.Compare(operator, left, right):
            gap = tape.apply(op.SUBTRACT, written(tape, right, inputs), written(tape, left, inputs))
            return tape.apply(op.NEGATE, tape.apply(op.ABSOLUTE, gap)) if operator == "==" else gap
        case ex.Not(part):
            return tape.apply(op.NEGATE, margin(tape, part, inputs))
        case ex.AllOf(parts) | ex.AnyOf(parts) if parts:
            operation = op.MINIMUM if isinstance(condition, ex.AllOf) else op.MAXIMUM
            return tape.fold(operation, [margin(tape, part, inputs) for part in parts])
    return tape.select(written(tape, condition, inputs), tape.number(np.inf), tape.number(-np.inf))

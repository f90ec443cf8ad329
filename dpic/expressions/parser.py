"""Text to expressions: the rule language's comparisons, arithmetic and functions.

Another language overrides `multiply`, `divide` and `compare`, extends `functions`, and adds `read_<Node>`
methods. Arithmetic on constants alone is done in double before any of those is called.
"""

from __future__ import annotations

import ast
import math
import operator
import re
from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from typing import Any

from dpic.base.errors import DpicError
from dpic.base.floats import nearest
from dpic.expressions import expression as ex
from dpic.expressions.names import Meaning, is_numeric
from dpic.expressions.syntax import MAX_PARTS, Bindings, Reader, check_forward

_ON_CONSTANTS: dict[type, Callable[[float, float], float]] = {
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: math.pow,
}
_INFINITY = ex.Number(math.inf)
_INEXACT = re.compile(
    r"(a|arc)?(sin|cos|tan)h?2?|exp(2|m1)?|log(2|10|1p)?|pow|power|hypot|cbrt|erfc?|sigmoid"
)
_WHY_INEXACT = "IEEE 754 does not fix how {} rounds, so the proof and the compiled code could disagree"


class Parser(Reader):
    other_powers = f", since {_WHY_INEXACT.format('any other power')}; there is sqrt"

    def condition(self, text: str, bindings: Bindings | None = None) -> ex.Condition:
        return self.as_condition(self.meaning(text, bindings))

    def value(self, text: str, bindings: Bindings | None = None) -> Any:
        return self.as_value(self.meaning(text, bindings))

    def as_value(self, meaning: Meaning) -> Any:
        if isinstance(meaning, ex.Condition | str | tuple):
            kind = "a list" if isinstance(meaning, tuple) else "a condition"
            found = f"the text {meaning[:40]!r}" if isinstance(meaning, str) else kind
            raise DpicError(f"a number is needed here, not {found}")
        if _is_head(meaning) and not is_numeric(head := self.names.heads[meaning.index]):
            raise DpicError(f"{head.name!r} has no numeric values; compare it with ==, != or in")
        return meaning

    def read_BoolOp(self, node: ast.BoolOp) -> Meaning:
        parts = tuple(self.as_condition(self.read(part)) for part in node.values)
        return ex.AllOf(parts) if isinstance(node.op, ast.And) else ex.AnyOf(parts)

    def read_UnaryOp(self, node: ast.UnaryOp) -> Meaning:
        if isinstance(node.op, ast.Invert):
            raise DpicError("write 'not' for '~'")
        part = self.read(node.operand)
        if isinstance(node.op, ast.Not):
            return ex.Not(self.as_condition(part))
        if isinstance(node.op, ast.UAdd):
            return self.as_value(part)
        return ex.Number(-part.value) if isinstance(part, ex.Number) else self.negate(self.as_value(part))

    def read_BinOp(self, node: ast.BinOp) -> Meaning:
        if isinstance(node.op, ast.Add | ast.Sub):
            return self._read_sum(node)
        if isinstance(node.op, ast.BitXor):
            raise DpicError("write a power with **")
        if type(node.op) not in _ON_CONSTANTS:
            raise DpicError("rules do not have this operator; join conditions with 'and' and 'or'")
        left, right = self.as_value(self.read(node.left)), self.as_value(self.read(node.right))
        if isinstance(left, ex.Number) and isinstance(right, ex.Number):
            try:
                return ex.Number(_ON_CONSTANTS[type(node.op)](left.value, right.value))
            except (ArithmeticError, ValueError):
                raise DpicError("this has no value") from None
        if isinstance(node.op, ast.Mult):
            return self.multiply(left, right)
        if isinstance(node.op, ast.Div):
            return self.divide(left, right)
        if isinstance(node.op, ast.Pow):
            return self._power(left, right)
        raise DpicError("only constants take // and %")

    def _power(self, base: Any, exponent: Any) -> Any:
        if not (isinstance(exponent, ex.Number) and exponent.value.is_integer()):
            raise DpicError(f"an exponent must be a constant whole number{self.other_powers}")
        if (times := abs(int(exponent.value))) > ex.MAX_POWER:
            raise DpicError(f"an exponent must be from -{ex.MAX_POWER} to {ex.MAX_POWER}")
        power = ex.Power(base, times) if times > 1 else base if times else ex.Number(1)
        return ex.Ratio(ex.Number(1), power) if exponent.value < 0 else power

    def read_IfExp(self, node: ast.IfExp) -> Meaning:
        test = self.as_condition(self.read(node.test))
        then, otherwise = self.read(node.body), self.read(node.orelse)
        if not isinstance(then, ex.Condition):
            return ex.Conditional(test, self.as_value(then), self.as_value(otherwise))
        self._count(ex.extent(test)[0])
        return ex.AnyOf((ex.AllOf((test, then)), ex.AllOf((ex.Not(test), self.as_condition(otherwise)))))

    def _read_sum(self, node: ast.expr) -> Meaning:
        """A long sum is as deep as it is long, so it is read in a loop."""
        signed = []
        while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
            signed.append((1 if isinstance(node.op, ast.Add) else -1, node.right))
            node = node.left
        return self._total([(sign, self.read(part)) for sign, part in [(1, node), *reversed(signed)]])

    def _total(self, signed: Sequence[tuple[int, Meaning]]) -> Meaning:
        terms = [(sign, self.as_value(part)) for sign, part in signed]
        if all(isinstance(part, ex.Number) for _, part in terms):
            return ex.Number(reduce(operator.add, (sign * part.value for sign, part in terms), -0.0))
        return self.add(terms)

    def add(self, terms: Sequence[tuple[int, Any]]) -> Any:
        """Values, each with its sign of 1 or -1, added from left to right. The first sign is 1."""
        weighted: list[tuple[float, ex.Value]] = []
        for sign, part in terms:
            if isinstance(part, ex.Number):
                weighted.append((1, ex.Number(sign * part.value)))
            elif isinstance(part, ex.Sum) and len(part.parts) == 1:
                weighted.append((sign * part.weights[0], part.parts[0]))
            else:
                weighted.append((sign, part))
        return ex.Sum(*zip(*weighted, strict=True))

    def negate(self, part: Any) -> Any:
        return ex.Sum((-1,), (part,))

    def multiply(self, left: Any, right: Any) -> Any:
        factor, part = (left, right) if isinstance(left, ex.Number) else (right, left)
        is_weight = isinstance(factor, ex.Number) and math.isfinite(factor.value)
        return ex.Sum((factor.value,), (part,)) if is_weight else ex.Product(left, right)

    def divide(self, left: Any, right: Any) -> Any:
        is_plain = isinstance(right, ex.Number) and 0 < abs(right.value) < math.inf
        return ex.Quotient(left, right.value) if is_plain else ex.Ratio(left, right)

    def read_Compare(self, node: ast.Compare) -> Meaning:
        first = node.left
        is_new = isinstance(first, ast.Name) and first.id not in self.bound and first.id not in self.names
        sides = [self._read_beside(self.read(node.comparators[0]) if is_new else None, first)]
        for side in node.comparators:
            sides.append(self._read_beside(sides[-1], side))
        tests = tuple(map(self._test, node.ops, sides, sides[1:]))
        return tests[0] if len(tests) == 1 else ex.AllOf(tests)

    def _read_beside(self, other: Meaning, node: ast.expr) -> Meaning:
        """Beside a head, a label needs no quotes."""
        if _is_head(other) and isinstance(node, ast.List | ast.Tuple | ast.Set):
            return tuple(self._read_beside(other, item) for item in node.elts)
        if _is_head(other) and isinstance(node, ast.Name) and node.id not in self.bound:
            is_label = node.id in self.names.heads[other.index].labels
            if is_label and node.id in self.names:
                raise DpicError(f"{node.id!r} is both a label and a name; put the label in quotes")
            if is_label:
                return node.id
        return self.read(node)

    def _test(self, relation: ast.cmpop, left: Meaning, right: Meaning) -> ex.Condition:
        match relation:
            case ast.Eq() | ast.NotEq():
                test = self._equal(left, right)
            case ast.In() | ast.NotIn():
                copied = len(list(ex.walk(left))) - 1 if isinstance(left, ex.Value) else 0
                self._count(copied * len(self.items(right)))
                test = _as_set(left, [self._equal(left, item) for item in self.items(right)])
            case ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE():
                sides = (left, right) if isinstance(relation, ast.Lt | ast.LtE) else (right, left)
                name = "<" if isinstance(relation, ast.Lt | ast.Gt) else "<="
                return self.compare(name, *map(self.as_value, sides))
            case _:
                raise DpicError("write == for 'is'")
        return ex.Not(test) if isinstance(relation, ast.NotEq | ast.NotIn) else test

    def _equal(self, left: Meaning, right: Meaning) -> ex.Condition:
        for head, other in ((left, right), (right, left)):
            if _is_head(head) and other in (ex.TRUE, ex.FALSE):
                other = ex.Number(other == ex.TRUE)
            if _is_head(head) and isinstance(other, str | ex.Number):
                return ex.Compare("==", head, self.names.choice(head, other))
        return self.compare("==", self.as_value(left), self.as_value(right))

    def compare(self, name: Any, left: Any, right: Any) -> ex.Condition:
        """A constant that is compared directly with an input is rounded to the input's precision."""
        precision = self.names.inputs.precision
        if isinstance(left, ex.Input) and isinstance(right, ex.Number):
            right = ex.Number(nearest(right.value, precision))
        elif isinstance(left, ex.Number) and isinstance(right, ex.Input):
            left = ex.Number(nearest(left.value, precision))
        return ex.Compare(name, left, right)

    def read_Call(self, node: ast.Call) -> Meaning:
        name = self._spelled(node.func)
        if name not in self.functions:
            bare = name.rpartition(".")[2].lower()  # these names are too short for a likeness to mean much
            if bare not in self.functions and _INEXACT.fullmatch(bare):
                raise DpicError(self.lacks(bare))
            hint = (
                f"did you mean {bare!r}?"
                if bare in self.functions
                else f"there are {', '.join(self.functions)}"
            )
            raise DpicError(f"there is no function {name!r}; {hint}")
        counts, function = self.functions[name]
        if node.keywords or len(node.args) not in counts:
            raise DpicError(f"{name} does not take these arguments")
        return function(*map(self.read, node.args))

    def lacks(self, function: str) -> str:
        """Why there is no such function, though every mathematical library has it."""
        return f"{_WHY_INEXACT.format(function)}; compute it outside the policy, as an input"

    @cached_property
    def functions(self) -> dict[str, tuple[Sequence[int], Callable[..., Meaning]]]:
        """For each function, how many arguments it may have, and what it makes of their meanings."""
        one, some = [1], range(1, MAX_PARTS)
        return {
            "abs": (one, self._abs),
            "all": (one, lambda parts: ex.AllOf(tuple(map(self.as_condition, self.items(parts))))),
            "any": (one, lambda parts: ex.AnyOf(tuple(map(self.as_condition, self.items(parts))))),
            "clip": ([3], self._clip),
            "isfinite": (one, lambda part: ex.Compare("<", ex.Abs(self.as_value(part)), _INFINITY)),
            "isnan": (one, lambda part: ex.IsNan(self.as_value(part))),
            "len": (one, lambda parts: ex.Number(len(self.items(parts)))),
            "max": (some, lambda *parts: self._extreme(ex.Max, parts)),
            "min": (some, lambda *parts: self._extreme(ex.Min, parts)),
            "range": ([1, 2, 3], self._range),
            "sqrt": (one, self._sqrt),
            "sum": (one, lambda parts: self._total([(1, part) for part in self.items(parts)])),
        }

    def _abs(self, part: Meaning) -> Meaning:
        return ex.Number(abs(part.value)) if isinstance(part, ex.Number) else ex.Abs(self.as_value(part))

    def _sqrt(self, part: Meaning) -> Meaning:
        root = ex.Sqrt(self.as_value(part))
        return ex.Number(ex.value_of(root, ())) if isinstance(part, ex.Number) else root

    def _clip(self, part: Meaning, low: Meaning, high: Meaning) -> Meaning:
        if isinstance(low, ex.Number) and isinstance(high, ex.Number) and high.value < low.value:
            raise DpicError("write clip(value, low, high); these ends are in the wrong order")
        return self._extreme(ex.Min, [self._extreme(ex.Max, [part, low]), high])

    def _extreme(self, kind: type[ex.Min | ex.Max], arguments: Sequence[Meaning]) -> Meaning:
        parts = tuple(map(self.as_value, self.items(arguments[0]) if len(arguments) == 1 else arguments))
        if not parts:
            raise DpicError("an empty list has no least or greatest value")
        is_constant = all(isinstance(part, ex.Number) for part in parts)
        return ex.Number(ex.value_of(kind(parts), ())) if is_constant else kind(parts)

    def _range(self, *arguments: Meaning) -> Meaning:
        ends = list(map(self.integer, arguments))
        if ends[2:] == [0] or range(*ends)[MAX_PARTS:]:
            raise DpicError(f"a range needs a step other than zero, and at most {MAX_PARTS} values")
        check_forward(range(*ends))
        return tuple(map(ex.Number, range(*ends)))


def _as_set(part: Meaning, tests: Sequence[ex.Condition]) -> ex.Condition:
    """Any of the tests. They are one set if each compares the part, which is no action, with a number."""
    sides = [test.right for test in tests if isinstance(test, ex.Compare) and test.left == part]
    values = tuple(side.value for side in sides if isinstance(side, ex.Number))
    is_set = 0 < len(values) == len(tests) and not any(isinstance(node, ex.Action) for node in ex.walk(part))
    return ex.Among(part, values) if is_set else ex.AnyOf(tuple(tests))


def _is_head(meaning: Meaning) -> bool:
    return isinstance(meaning, ex.Action) and meaning.values is not None

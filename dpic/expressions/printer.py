"""Expressions to text that the parser reads back as the same function.

What the parser itself made comes back as the very same expression.
"""

from __future__ import annotations

import math
import re
from keyword import iskeyword

from dpic.base.floats import Precision, nearest, shortest
from dpic.expressions import expression as ex
from dpic.expressions.names import Names, is_numeric

_LONGEST_PLAIN_SUM = 250  # Python's own parser recurses on the length of `a + b + ...`
_INDICES = re.compile(r"(?<=[\w\]])\[(0|[1-9][0-9]{0,8})(,(0|[1-9][0-9]{0,8}))*\](?=\Z|[.\[])")
_MIRRORED = {"<": ">", "<=": ">="}


class Printer:
    def __init__(self, names: Names, weights: Precision = "float64") -> None:
        """Factors are written for a reader that rounds them to `weights`."""
        self.names, self._weights = names, weights
        self._spellings: dict[ex.Input | ex.Action, str] = {}

    def condition(self, condition: ex.Condition) -> str:
        match condition:
            case ex.Compare("<", ex.Abs(part), ex.Number(math.inf)):
                return f"isfinite({self.value(part)})"
            case ex.Compare(operator, ex.Number() as left, right) if operator in _MIRRORED:
                return self._comparison(right, _MIRRORED[operator], left)
            case ex.Compare(operator, left, right):
                return self._comparison(left, operator, right)
            case ex.Not(ex.Compare("==", left, right)):
                return self._comparison(left, "!=", right)
            case ex.IsNan(value):
                return f"isnan({self.value(value)})"
            case ex.Not(part):
                return f"not {self._grouped(part, ex.Compare)}"
        every = isinstance(condition, ex.AllOf)
        if not condition.parts:
            return str(every)
        if len(condition.parts) == 1:
            return f"{'all' if every else 'any'}([{self.condition(condition.parts[0])}])"
        return (" and " if every else " or ").join(map(self._grouped, condition.parts))

    def _grouped(self, part: ex.Condition, *also: type) -> str:
        is_joined = isinstance(part, ex.AllOf | ex.AnyOf) and len(part.parts) > 1
        return f"({self.condition(part)})" if is_joined or isinstance(part, also) else self.condition(part)

    def _comparison(self, left: ex.Value, operator: str, right: ex.Value) -> str:
        return f"{self._beside(left, right)} {operator} {self._beside(right, left)}"

    def _beside(self, value: ex.Value, other: ex.Value) -> str:
        precision = self.names.inputs.precision
        match value, other:
            case ex.Number(number), ex.Input() if nearest(number, precision) == number:
                return self._number(shortest(number, precision))
            case ex.Input(), ex.Number(number) if nearest(number, precision) != number:
                return f"1 * {self.value(value)}"  # or the parser would round the number
            case ex.Number(number), ex.Action(index, tuple()) if not is_numeric(self.names.heads[index]):
                return repr(self.names.heads[index].labels[int(number)])
        return self.value(value)

    def value(self, value: ex.Value) -> str:
        match value:
            case ex.Number(number):
                return self._number(repr(number))
            case ex.Input() | ex.Action():
                if value not in self._spellings:
                    self._spellings[value] = self._spelling(value)
                return self._spellings[value]
            case ex.Abs(part):
                return f"abs({self.value(part)})"
            case ex.Sum():
                return self._sum(value)
            case ex.Quotient(part, divisor):
                return f"{self._operand(part)} / {self._number(repr(divisor))}"
        parts = ", ".join(map(self.value, value.parts))
        return ("min" if isinstance(value, ex.Min) else "max") + (
            f"({parts})" if len(value.parts) > 1 else f"([{parts}])"
        )

    def _number(self, text: str) -> str:
        if "inf" in text and self.names.meanings["inf"] != [ex.Number(math.inf)]:
            return text.replace("inf", "1e999")
        return text.removesuffix(".0")

    def _spelling(self, value: ex.Input | ex.Action) -> str:
        """The plainest name that the parser takes for this input or action and no other."""
        is_input = isinstance(value, ex.Input)
        array, known = ("x", self.names.inputs.names) if is_input else ("action", self.names.action_names)
        name = known[value.index]
        if self.names.is_unique(name):
            words = _INDICES.sub("", name).split(".")
            if not all(word.isidentifier() and not iskeyword(word) for word in words):
                return f"{array}[{name!r}]"
            if not name.startswith(("x[", "action[")):  # those are read by position
                return name
            if name != f"{array}[{value.index}]":
                return f"{array}[{name!r}]"
        return f"{array}[{value.index}]"

    def _sum(self, value: ex.Sum) -> str:
        alone = len(value.parts) == 1
        first, *rest = (self._product(*pair, alone) for pair in zip(value.weights, value.parts, strict=True))
        if len(rest) >= _LONGEST_PLAIN_SUM:
            return f"sum([{', '.join([first, *rest])}])"
        return first + "".join(f" - {term[1:]}" if term[0] == "-" else f" + {term}" for term in rest)

    def _product(self, weight: float, part: ex.Value, alone: bool) -> str:
        if isinstance(part, ex.Number):
            return self._number(repr(weight * part.value))
        if weight == 1 and isinstance(part, ex.Quotient):
            return self.value(part)
        text = self._operand(part)
        if abs(weight) == 1 and not isinstance(part, ex.Sum) and not (alone and weight == 1):
            return text if weight == 1 else f"-{text}"
        return f"{self._number(shortest(weight, self._weights))} * {text}"

    def _operand(self, value: ex.Value) -> str:
        return f"({self.value(value)})" if isinstance(value, ex.Sum | ex.Quotient) else self.value(value)

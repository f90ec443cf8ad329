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
_ELEMENT = re.compile(r"(\w+)\[(\d+)\]")
_MIRRORED = {"<": ">", "<=": ">="}
_NAN = ex.Sqrt(ex.Conditional(ex.TRUE, ex.Number(-1), ex.Number(-1)))  # the parser refuses `sqrt(-1)`


def _is_constant(value: ex.Expression) -> bool:
    is_opaque = isinstance(value, ex.Input | ex.Action | ex.Feature | ex.Conditional)
    return not is_opaque and all(map(_is_constant, ex.children(value)))


def _folded(value: ex.Value) -> ex.Value:
    """Arithmetic on constants, which a shield has where its rule had the action, as its result.

    The parser would do it by rules of its own, and round the result beside an input.
    """
    if not _is_constant(value):
        return value
    return _NAN if math.isnan(number := ex.value_of(value, ())) else ex.Number(number)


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
            case ex.Among():
                return self._membership(condition, "in")
            case ex.Not(ex.Among() as among):
                return self._membership(among, "not in")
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

    def _membership(self, among: ex.Among, relation: str) -> str:
        numbers = list(map(ex.Number, among.values))
        texts = [self._beside(number, among.part) for number in numbers]
        part = max((self._beside(among.part, number) for number in numbers), key=len)
        if isinstance(among.part, ex.Input) and part != self.value(among.part):  # none will be rounded
            texts = list(map(self.value, numbers))
        return f"{part} {relation} ({', '.join(texts)}{',' * (len(texts) == 1)})"

    def _comparison(self, left: ex.Value, operator: str, right: ex.Value) -> str:
        return f"{self._beside(left, right)} {operator} {self._beside(right, left)}"

    def _beside(self, value: ex.Value, other: ex.Value) -> str:
        precision = self.names.inputs.precision
        match _folded(value), _folded(other):
            case ex.Number(number), ex.Input() if nearest(number, precision) == number:
                return self._number(shortest(number, precision))
            case ex.Input(), ex.Number(number) if nearest(number, precision) != number:
                return f"1 * {self.value(value)}"  # or the parser would round the number
            case ex.Number(number), ex.Action(index, tuple()) if not is_numeric(self.names.heads[index]):
                return repr(self.names.heads[index].labels[int(number)])
        return self._operand(value) if isinstance(value, ex.Conditional) else self.value(value)

    def value(self, value: ex.Value) -> str:
        value = _folded(value)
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
            case ex.Feature(name):
                return self.names.features.get(value, name)
            case ex.Product(left, right) | ex.Ratio(left, right):
                sign = "*" if isinstance(value, ex.Product) else "/"
                return f"{self._operand(left)} {sign} {self._operand(right)}"
            case ex.Power(part, exponent):
                is_bare = not isinstance(part, ex.Power | ex.Number)
                return f"{self._operand(part) if is_bare else f'({self.value(part)})'}**{exponent}"
            case ex.Sqrt(part):
                return f"sqrt({self.value(part)})"
            case ex.Conditional(test, then, otherwise):
                return f"{self._beside(then, value)} if {self.condition(test)} else {self.value(otherwise)}"
        parts = ", ".join(map(self.value, value.parts))
        listed = self.slice(value.parts) or (parts if len(value.parts) > 1 else f"[{parts}]")
        return f"{'min' if isinstance(value, ex.Min) else 'max'}({listed})"

    def slice(self, parts: tuple[ex.Value, ...]) -> str | None:
        """`radar[3:9]`, if the parts are three or more neighbours in an array of inputs."""
        first = len(parts) > 2 and isinstance(parts[0], ex.Input) and _ELEMENT.fullmatch(self.value(parts[0]))
        if not (first and self.names.is_unique(first[1])):
            return None
        array, start, stop = self.names[first[1]], int(first[2]), int(first[2]) + len(parts)
        return (
            f"{first[1]}[{start}:{stop}]" if isinstance(array, tuple) and array[start:stop] == parts else None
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
        pairs = enumerate(zip(value.weights, value.parts, strict=True))
        first, *rest = (self._product(*pair, alone, not place) for place, pair in pairs)
        if len(rest) >= _LONGEST_PLAIN_SUM:
            return f"sum([{', '.join([first, *rest])}])"
        return first + "".join(f" - {term[1:]}" if term[0] == "-" else f" + {term}" for term in rest)

    def _product(self, weight: float, part: ex.Value, alone: bool, is_first: bool) -> str:
        if isinstance(part, ex.Number):
            return self.value(ex.Sum((weight,), (part,)))
        if weight == 1 and isinstance(part, ex.Quotient):
            return self.value(part)
        if abs(weight) == 1 and isinstance(part, ex.Quotient | ex.Product | ex.Ratio) and not is_first:
            return self.value(part) if weight == 1 else f"-{self.value(part)}"
        text = self._operand(part)
        if abs(weight) == 1 and not isinstance(part, ex.Sum) and not (alone and weight == 1):
            return text if weight == 1 else f"-{text}"
        return f"{self._number(shortest(weight, self._weights))} * {text}"

    def _operand(self, value: ex.Value) -> str:
        is_loose = isinstance(value, ex.Sum | ex.Quotient | ex.Product | ex.Ratio | ex.Conditional)
        return f"({self.value(value)})" if is_loose else self.value(value)

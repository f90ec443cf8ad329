"""Sums and conditions as text that computes exactly what the reference evaluator does."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from dpic.base import floats
from dpic.expressions import expression as ex
from dpic.policy.thresholds import upper_edges
from dpic_codegen.writer import Writer

# Parsers limit nesting, and some recurse along a chain of operators. What is larger becomes a function.
_MOST_NESTED = 20
_LONGEST_CHAIN = 100
_FOLDED_IN_TURN = 8

# `x < 0` is stored as `x <= JUST_BELOW_ZERO`. Code must not say so: where a game or a board has set its
# processor to read subnormal numbers as zero, that would hold for an input of 0.
JUST_BELOW_ZERO = {"float": -(2.0**-149), "double": -(2.0**-1074)}

_MIRRORED = {"<": ">", "<=": ">=", "==": "=="}


class _Text(NamedTuple):
    text: str
    nesting: int = 0
    is_chain: bool = False

    @property
    def enclosed(self) -> str:
        return f"({self.text})" if self.is_chain else self.text


def value(w: Writer, expression: ex.Value) -> str:
    """A double."""
    return _value(w, expression).text


def condition(w: Writer, expression: ex.Condition) -> str:
    return _condition(w, expression).text


def input_as_double(w: Writer, index: int | str) -> str:
    return w.syntax("input", w.real, value=w.at("obs", index))


def product(w: Writer, weight: str, part: str, is_narrow: bool = True) -> str:
    """Only a float32 weight times a float32 input is exact; no other product may be fused with a sum.

    `is_narrow` says that the weight is a float32 and the part an input.
    """
    if is_narrow and w.real == "float":
        return f"{weight} * {part}"
    return w.syntax("unfused", prefix=w.prefix, product=f"{weight} * {part}")


def input_bounds(w: Writer, thresholds: Sequence[float]) -> list[float]:
    """What `<=` and `>` compare an input with. Where a float32 arrives as a double, it is not yet rounded."""
    is_wide = w.real == "float" and not w.syntax["typed"]
    return upper_edges(thresholds).tolist() if is_wide else list(thresholds)


def _value(w: Writer, expression: ex.Value) -> _Text:
    match expression:
        case ex.Number(number):
            return _Text(w.number(number), is_chain=number < 0)
        case ex.Input(index):
            return _Text(input_as_double(w, index))
        case ex.Sum(weights, parts):
            terms = [_term(w, weight, part) for weight, part in zip(weights, parts, strict=True)]
            return _chain(w, "double", terms)
        case ex.Quotient(part, divisor):
            # A compiler may multiply where that is exact, as for a power of two, and then fuse the product.
            inner = _value(w, part)
            text = w.syntax(
                "unfused", prefix=w.prefix, product=f"{inner.enclosed} / {w.number(abs(divisor))}"
            )
            return _chain(w, "double", [("-" if divisor < 0 else "+", _Text(text, inner.nesting + 1))])
        case ex.Abs(part):
            return _call(w, "magnitude", [_value(w, part)])
    assert isinstance(expression, ex.Min | ex.Max)
    name, neutral = ("least", math.inf) if isinstance(expression, ex.Min) else ("greatest", -math.inf)
    texts = []
    for start in range(0, len(expression.parts), _FOLDED_IN_TURN):
        # Later groups start from infinity, so none is NaN, and the order in which they meet does not matter.
        group = [ex.Number(neutral)] * bool(start) + list(expression.parts[start : start + _FOLDED_IN_TURN])
        texts.append(reduce(lambda *pair: _call(w, name, pair), (_value(w, part) for part in group)))
    while len(texts) > 1:  # in pairs, to keep the nesting shallow
        pairs = (texts[k : k + 2] for k in range(0, len(texts), 2))
        texts = [_call(w, name, pair) if len(pair) == 2 else pair[0] for pair in pairs]
    return texts[0]


def _term(w: Writer, weight: float, part: ex.Value) -> tuple[str, _Text]:
    """A sign, and what is added or subtracted."""
    if isinstance(part, ex.Number) and weight:
        constant = weight * part.value
        return "-" if constant < 0 else "+", _Text(w.number(abs(constant)))
    inner = _value(w, part)
    text = inner.enclosed
    if abs(weight) != 1:
        is_narrow = isinstance(part, ex.Input) and floats.representable(weight, "float32")
        text = product(w, w.number(abs(weight)), text, is_narrow)
    return "-" if weight < 0 else "+", _Text(text, inner.nesting + 1)


def _chain(w: Writer, kind: str, links: Sequence[tuple[str, _Text]]) -> _Text:
    """Operands joined from left to right, each by the operator that comes with it."""
    (sign, first), *rest = links
    text, nesting = "-" * (sign == "-") + first.enclosed, first.nesting
    for count, (operator, link) in enumerate(rest, 1):
        if count % _LONGEST_CHAIN == 0:
            text = _function_of(w, kind, text).text
        text, nesting = f"{text} {operator} {link.enclosed}", max(nesting, link.nesting)
    return _shallow(w, kind, _Text(text, nesting + 1, is_chain=bool(rest) or kind == "double"))


def _shallow(w: Writer, kind: str, text: _Text) -> _Text:
    return text if text.nesting < _MOST_NESTED else _function_of(w, kind, text.text)


def _function_of(w: Writer, kind: str, text: str) -> _Text:
    return _Text(w.function(f"part_{len(w.definitions)}", kind, [w.obs], [w.returning(text)]) + "(obs)")


def _call(w: Writer, name: str, arguments: Sequence[_Text]) -> _Text:
    """Languages differ in what their own abs, min and max make of NaN, and C's need libm."""
    test, then, otherwise = {
        "magnitude": (f"a > {w.number(0.0)}", "a", "-a"),
        "least": ("b < a", "b", "a"),
        "greatest": ("b > a", "b", "a"),
    }[name]
    parameters = [w.parameter("double", letter) for letter in "ab"[: len(arguments)]]
    function = w.function(
        name, "double", parameters, w.when(test, [w.returning(then)], [w.returning(otherwise)])
    )
    text = f"{function}({', '.join(argument.text for argument in arguments)})"
    return _shallow(w, "double", _Text(text, 1 + max(argument.nesting for argument in arguments)))


def _condition(w: Writer, expression: ex.Condition) -> _Text:
    match expression:
        case ex.Compare(operator, ex.Input(index), ex.Number(number)) if operator != "==":
            return _Text(_input_test(w, index, operator, number))
        case ex.Compare(operator, ex.Number(number), ex.Input(index)) if operator != "==":
            return _Text(_input_test(w, index, _MIRRORED[operator], number))
        case ex.Compare(operator, left, right):
            sides = _compared(w, left, right)
            return _Text(f"{sides[0].text} {operator} {sides[1].text}", max(s.nesting for s in sides))
        case ex.IsNan(part):
            inner = _Text(w.at("obs", part.index)) if isinstance(part, ex.Input) else _value(w, part)
            return _Text(w.syntax("isnan", value=inner.text), inner.nesting + 1)
        case ex.Not(negated):
            inner = _condition(w, negated)
            return _shallow(w, "flag", _Text(w.syntax("not", test=inner.text), inner.nesting + 1))
    every = isinstance(expression, ex.AllOf)
    if not expression.parts:
        return _Text(w.syntax("true" if every else "false"))
    return _chain(
        w, "flag", [(w.syntax("and" if every else "or"), _condition(w, p)) for p in expression.parts]
    )


def _compared(w: Writer, *sides: ex.Value) -> list[_Text]:
    """Two sides as floats where that is exact, so that a board without doubles can run the test."""
    if w.real == "float" and w.syntax["typed"]:
        plain = [
            w.at("obs", side.index) if isinstance(side, ex.Input) else w.number(side.value, "float", "bound")
            for side in sides
            if isinstance(side, ex.Input)
            or (isinstance(side, ex.Number) and floats.representable(side.value, "float32"))
        ]
        if len(plain) == len(sides):
            return [_Text(text) for text in plain]
    return [_value(w, side) for side in sides]


def _input_test(w: Writer, index: int, operator: str, number: float) -> str:
    sign = 1 if operator in ("<=", ">") else -1  # the other two are these, mirrored in zero
    bound = input_bounds(w, [float(floats.floor_to(sign * number, w.policy.inputs.precision))])[0]
    return f"{w.at('obs', index)} {operator} {w.number(sign * bound, w.real, 'bound')}"

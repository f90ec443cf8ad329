"""Sums and conditions as text that computes exactly what the reference evaluator does."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from dpic.base import floats
from dpic.expressions import expression as ex
from dpic.policy.thresholds import upper_edges
from dpic_codegen.writer import Lines, Writer, shortened

# Parsers limit nesting, and some recurse along a chain of operators. What is larger becomes a function.
_MOST_NESTED = 20
_LONGEST_CHAIN = 100
_FOLDED_IN_TURN = 8
_MOST_COMPARED = 4  # larger sets are searched in a table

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
        case ex.Number(0) if math.copysign(1, expression.value) < 0:
            return _call(
                w, "negated", [_Text(w.number(0.0))]
            )  # some compilers hold one zero among their constants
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
        case ex.Product(left, right):
            first, second = _value(w, left), _value(w, right)
            text = product(w, first.enclosed, second.enclosed, is_narrow=False)
            return _shallow(w, "double", _Text(text, 1 + max(first.nesting, second.nesting), is_chain=True))
        case ex.Ratio(left, right):
            return _call(w, "ratio", [_value(w, left), _value(w, right)])
        case ex.Power(part, exponent):
            return _call(w, f"power_{exponent}", [_value(w, part)])
        case ex.Sqrt(part):
            return _call(w, "root", [_value(w, part)])
        case ex.Feature() | ex.Conditional():
            if expression not in w.functions:
                w.functions[expression] = _define(w, expression)
            return _Text(f"{w.functions[expression]}(obs)")
    assert isinstance(expression, ex.Min | ex.Max), "a policy reads no action"
    return _extreme(w, expression)


def _extreme(w: Writer, expression: ex.Min | ex.Max) -> _Text:
    name, neutral = ("least", math.inf) if isinstance(expression, ex.Min) else ("greatest", -math.inf)
    if w.syntax["has_extremes"]:
        parts = [_value(w, part) for part in expression.parts]
        listed = ", ".join(part.text for part in parts) if parts[1:] else f"[{parts[0].text}]"
        text = f"{'min' if name == 'least' else 'max'}({listed})"
        return _shallow(w, "double", _Text(text, 2 + max(part.nesting for part in parts)))
    texts = []
    for start in range(0, len(expression.parts), _FOLDED_IN_TURN):
        # Later groups start from infinity, so none is NaN, and the order in which they meet does not matter.
        group = [ex.Number(neutral)] * bool(start) + list(expression.parts[start : start + _FOLDED_IN_TURN])
        texts.append(reduce(lambda *pair: _call(w, name, pair), (_value(w, part) for part in group)))
    while len(texts) > 1:  # in pairs, to keep the nesting shallow
        pairs = (texts[k : k + 2] for k in range(0, len(texts), 2))
        texts = [_call(w, name, pair) if len(pair) == 2 else pair[0] for pair in pairs]
    return texts[0]


def _define(w: Writer, value: ex.Feature | ex.Conditional) -> str:
    """A function of the inputs. It is called where it is needed, so a path computes only what it tests."""
    if isinstance(value, ex.Conditional):
        return w.function(w.fresh("choice"), "double", [w.obs], w.conditional(value))
    name, part = w.printer.value(value), value.part
    body = w.conditional(part) if isinstance(part, ex.Conditional) else [w.returning(_value(w, part).text)]
    own = f"feature_{name}" if name.isascii() and len(name) < 64 else w.fresh("feature")
    return w.function(own, "double", [w.obs], body, shortened(f"{name} = {w.printer.value(part)}"))


def _term(w: Writer, weight: float, part: ex.Value) -> tuple[str, _Text]:
    """A sign, and what is added or subtracted."""
    if isinstance(part, ex.Number) and weight:
        if constant := weight * part.value:
            return "-" if constant < 0 else "+", _Text(w.number(abs(constant)))
        # Mono's compiler drops a plain `+ 0.0`, which would turn -0.0 into 0.0.
        return "+" if math.copysign(1, constant) < 0 else "-", _value(w, ex.Number(-0.0))
    inner = _value(w, part)
    text = inner.enclosed
    if abs(weight) != 1:
        is_narrow = isinstance(part, ex.Input) and floats.representable(weight, "float32")
        text = product(w, w.number(abs(weight)), text, is_narrow)
    if not weight and math.copysign(1, weight) < 0:
        return "+", _call(w, "negated", [_Text(text, inner.nesting + 1)])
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
    parameters = [w.parameter("double", letter) for letter in "ab"[: len(arguments)]]
    function = w.function(name, "double", parameters, _operation(w, name))
    text = f"{function}({', '.join(argument.text for argument in arguments)})"
    return _shallow(w, "double", _Text(text, 1 + max(argument.nesting for argument in arguments)))


def _operation(w: Writer, name: str) -> Lines:
    """The body of a function of `a`, or of `a` and `b`.

    Languages differ in what their own abs, min and max make of NaN, and C's need libm. Some raise an error
    where IEEE has an infinity or NaN.
    """

    def either(test: str, then: str, otherwise: str) -> Lines:
        return w.when(test, [w.returning(then)], [w.returning(otherwise)])

    zero, raises = w.number(0.0), w.syntax["raises"]
    match name.split("_"):
        case ["magnitude"]:
            return either(f"a > {zero}", "a", f"{zero} - a")
        case ["least" | "greatest"]:
            return either("b < a" if name == "least" else "b > a", "b", "a")
        case ["ratio"] if raises:
            return either(f"b == {zero}", f"a * {w.syntax('signed_infinity', value='b')}", "a / b")
        case ["ratio"]:
            return [w.returning(w.syntax("unfused", prefix=w.prefix, product="a / b"))]
        case ["root"]:
            root = w.syntax("sqrt", prefix=w.prefix, value="a")
            return either(f"a < {zero}", w.syntax("nan"), root) if raises else [w.returning(root)]
        case ["power", exponent]:
            return [w.returning(product(w, " * ".join("a" * (int(exponent) - 1)), "a", is_narrow=False))]
    assert name == "negated"
    return [w.returning("-a")]


def _among(w: Writer, among: ex.Among) -> _Text:
    """A binary search with its steps written out."""
    is_narrow = isinstance(among.part, ex.Input) and w.real == "float" and w.syntax["typed"]
    kind = "float" if is_narrow and floats.representable(among.values, "float32") else "double"
    if among not in w.functions:
        name = w.fresh("set")
        table, left = w.table(f"{name}_values", kind, among.values), len(among.values)
        body = [w.declare("index", "at", 0, "variable")]
        while half := left // 2:
            body += w.when(f"{w.at(table, f'at + {half}')} <= value", [w.assign("at", f"at + {half}")])
            left -= half
        body.append(w.returning(f"{w.at(table, 'at')} == value"))
        w.functions[among] = w.function(f"in_{name}", "flag", [w.parameter(kind, "value")], body)
    value = _compared(w, among.part)[0] if kind == "float" else _value(w, among.part)
    return _Text(f"{w.functions[among]}({value.text})", value.nesting + 1)


def _condition(w: Writer, expression: ex.Condition) -> _Text:
    match expression:
        case ex.Compare(operator, ex.Input(index), ex.Number(number)) if operator != "==":
            return _Text(_input_test(w, index, operator, number))
        case ex.Compare(operator, ex.Number(number), ex.Input(index)) if operator != "==":
            return _Text(_input_test(w, index, _MIRRORED[operator], number))
        case ex.Compare(operator, left, right):
            sides = _compared(w, left, right)
            return _Text(f"{sides[0].text} {operator} {sides[1].text}", max(s.nesting for s in sides))
        case ex.Among(_, values):
            return _among(w, expression) if values[_MOST_COMPARED:] else _condition(w, expression.equalities)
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

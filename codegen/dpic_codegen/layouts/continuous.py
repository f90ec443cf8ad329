"""From a leaf or from scores to continuous actions, past the shield."""

from dpic.base.floats import FLOAT32_MAX
from dpic.base.signature import Output
from dpic.expressions.expression import Number, Sum
from dpic.policy.bodies import ContinuousTree, leaf_codes
from dpic.policy.decision import sorting_swaps
from dpic.policy.shield import Clamp, Limit
from dpic_codegen import expressions
from dpic_codegen.layouts import tables
from dpic_codegen.layouts.outcomes import Outcomes
from dpic_codegen.writer import Lines, Writer, scaled, shortened


def outcomes(w: Writer, body: ContinuousTree) -> Outcomes:
    outputs = w.policy.outputs
    codes, leaves = leaf_codes(body)

    def direct(code: int, last: bool) -> Lines:
        values = []
        for output, constant, formula in zip(outputs, *leaves[code], strict=True):
            text = w.number(constant, "float")
            values.append(_bounded(w, output, expressions.value(w, formula), text) if formula else text)
        return w.give(values, last=last)

    def finish() -> Lines:
        constants = w.table("constants", "float", [constant for row, _ in leaves for constant in row])
        places = [scaled("leaf", len(outputs), k) for k in range(len(outputs))]
        values = [w.at(constants, place) for place in places]
        if body.sums:
            sums = [f or Sum((1,), (Number(c),)) for leaf in leaves for c, f in zip(*leaf, strict=True)]
            total = tables.summer(w, "leaf", sums)
            values = [_bounded(w, o, f"{total}(obs, {places[k]})", values[k]) for k, o in enumerate(outputs)]
        return _clamped(w, values)

    return Outcomes(codes, finish, None if w.policy.clamps else direct)


def from_scores(w: Writer, kind: str) -> Lines:
    """The rest of `act`, once `scores` of a kind are known."""
    lines, values = [], []
    for place in sorting_swaps(w.policy):
        first, second = w.at("scores", place), w.at("scores", place + 1)
        swap = [w.declare(kind, "greater", first), w.assign(first, second), w.assign(second, "greater")]
        lines += w.when(f"{second} < {first}", swap)
    for index, output in enumerate(w.policy.outputs):
        score = w.at("scores", index)
        lines += _clipping(w, score, *(w.number(bound, kind, "bound") for bound in (output.low, output.high)))
        values.append(score if kind == "float" else w.syntax("as_float", value=score))
    return lines + _clamped(w, values)


def _bounded(w: Writer, output: Output, value: str, constant: str) -> str:
    """A formula's value clipped and rounded, or the leaf's constant where it is NaN."""
    if (name := w.private("bounded")) not in w.definitions:
        parameters = [w.parameter("double", name) for name in ("value", "low", "high")]
        body = [
            *w.when(w.syntax("isnan", value="value"), [w.returning("otherwise")]),
            w.declare("double", "within", "value", "variable"),
            *_clipping(w, "within", "low", "high"),
            w.returning(w.syntax("as_float", value="within")),
        ]
        w.function("bounded", "float", [*parameters, w.parameter("float", "otherwise")], body)
    return f"{name}({value}, {w.number(output.low)}, {w.number(output.high)}, {constant})"


def _clipping(w: Writer, place: str, low: str, high: str) -> Lines:
    return _at_most(w, place, ">", high) + _at_most(w, place, "<", low)


def _at_most(w: Writer, place: str, beyond: str, bound: str) -> Lines:
    return w.when(f"{place} {beyond} {bound}", [w.assign(place, bound)])


def _ends(clamp: Clamp) -> list[tuple[float | Limit, bool]]:
    """Each end that bounds anything, and whether it is the upper."""
    lower, upper = (clamp.low, False), (clamp.high, True)
    return [lower] * (clamp.low != -FLOAT32_MAX) + [upper] * (clamp.high != FLOAT32_MAX)


def _narrowing(w: Writer, output: Output, place: str, end: float | Limit, is_upper: bool) -> Lines:
    """Move one end of an output's range in to a clamp's bound."""
    beyond = ">" if is_upper else "<"
    if not isinstance(end, Limit):
        return _at_most(w, place, beyond, w.number(end, "float", "bound"))
    name, sign = "most" if is_upper else "least", "" if is_upper else "-"
    rounded = f"{sign}{_round_down(w)}({sign}{expressions.value(w, end.bound(output, is_upper))})"
    note = shortened(
        f"{output.name} {'<' if is_upper else '>'}{'=' * (not end.strict)} {w.printer.value(end.value)}"
    )
    return [
        w.noted(w.declare("float", f"at_{name}", rounded), note),
        *_at_most(w, place, beyond, f"at_{name}"),
    ]


def _round_down(w: Writer) -> str:
    """Define a function that gives the greatest float32 which is at most a double of that range.

    5/8 of 2**-23 of a float32 is over half and under one and a half of the gap to its neighbours.
    """
    near, zero = w.syntax("as_double", "float", value="rounded"), w.number(0.0)
    body = [
        w.declare("float", "rounded", w.syntax("as_float", value="value")),
        *w.when(f"{near} <= value", [w.returning("rounded")]),
        w.declare("double", "gap", f"{near} * {w.number(0.625 * 2.0**-23)}", "variable"),
        *w.when(f"gap < {zero}", [w.assign("gap", "-gap")]),
        *_at_most(w, "gap", "<", w.number(2.0**-149)),
        w.returning(w.syntax("as_float", value=f"({near} - gap)")),
    ]
    return w.function("round_down", "float", [w.parameter("double", "value")], body)


def _clamped(w: Writer, values: list[str]) -> Lines:
    """Give the values, each moved into the range that the clamps leave it."""
    lines = []
    for index, output in enumerate(w.policy.outputs):
        if not (
            clamps := [clamp for clamp in w.policy.clamps if clamp.output == index and not clamp.is_idle]
        ):
            continue
        value, low, high = (f"{name}_{index}" for name in ("value", "low", "high"))
        starts = {
            value: values[index],
            low: w.number(output.low, "float"),
            high: w.number(output.high, "float"),
        }
        lines += [w.declare("float", name, start, "variable") for name, start in starts.items()]
        for clamp in clamps:
            narrowing = []
            for end, is_upper in _ends(clamp):
                narrowing += _narrowing(w, output, high if is_upper else low, end, is_upper)
            lines += w.when(expressions.condition(w, clamp.when), narrowing, note=clamp.rule)
        lines += w.when(f"{low} <= {high}", _clipping(w, value, low, high))
        values[index] = value
    return lines + w.give(values)

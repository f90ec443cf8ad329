"""The layout that suits any size and shape in any language: a loop over tables."""

from collections.abc import Callable, Sequence

from dpic.base.floats import floor_to, representable
from dpic.expressions.expression import Input, Number, Sum
from dpic.policy.bodies import numbered
from dpic_codegen import expressions, extremes
from dpic_codegen.graph import Split
from dpic_codegen.writer import Writer

_CASES_A_FUNCTION = 16


def walker(w: Writer, splits: Sequence[Split], suffix: str = "") -> str:
    """Define `walk(obs, root)`, which gives a leaf's code."""
    count, syntax = len(splits), w.syntax
    thresholds = [split.threshold for split in splits]
    if any(isinstance(split.term, Sum) and not extremes.extreme_of(split.term) for split in splits):
        terms, sums = numbered(
            s.term if isinstance(s.term, Sum) else Sum((1,), (Input(s.term),)) for s in splits
        )
        total, term = (
            summer(w, f"split{suffix}", sums),
            w.index_at(w.indices(f"terms{suffix}", terms), "node"),
        )
        kind, value = "double", f"{total}(obs, {term})"
    else:
        kind, value = w.real, _input_read(w, splits, suffix)
        thresholds = expressions.input_bounds(w, floor_to(thresholds, w.policy.inputs.precision).tolist())

    def go(side: str) -> list[str]:
        children = [getattr(split, side) for split in splits]
        nodes = [child if child >= 0 else count + ~child for child in children]
        table = w.indices(f"{side}_child{suffix}", nodes, f"Nodes from {count} on are leaves.")
        return [w.assign("node", w.index_at(table, "node"))]

    within = "value <= " + w.at(w.table(f"thresholds{suffix}", kind, thresholds), "node")
    if any(strict := [int(threshold == expressions.JUST_BELOW_ZERO[kind]) for threshold in thresholds]):
        below_zero = w.at(
            w.indices(f"below_zero{suffix}", strict, "The splits that test for less than 0."), "node"
        )
        within = (
            f"({within} {syntax('and')} (value < {w.number(0.0, kind)} {syntax('or')} {below_zero} == 0))"
        )
    nan_left = w.at(w.indices(f"nan_left{suffix}", [int(split.nan_left) for split in splits]), "node")
    test = f"{within} {syntax('or')} ({syntax('isnan', value='value')} {syntax('and')} {nan_left} == 1)"
    step = [w.declare(kind, "value", value), *w.when(test, go("left"), go("right"))]
    body = [
        w.declare("index", "node", "root", "variable"),
        *w.block(syntax("while", test=f"node < {count}"), step),
        w.returning(f"node - {count}"),
    ]
    return w.function(f"walk{suffix}", "index", [w.obs, w.parameter("index", "root")], body)


def _input_read(w: Writer, splits: Sequence[Split], suffix: str) -> str:
    """What `node` compares, where that is an input or an extreme of some. Those count on from the inputs."""
    count, terms = len(w.policy.inputs), [split.term for split in splits]
    sums = {total: k for k, total in enumerate(dict.fromkeys(t for t in terms if isinstance(t, Sum)), count)}
    places = [sums[term] if isinstance(term, Sum) else term for term in terms]
    place = w.index_at(w.indices(f"inputs_read{suffix}", places), "node")
    if not sums:
        return w.at("obs", place)
    features = list(filter(None, map(extremes.extreme_of, sums)))

    def text(k: int) -> str:
        return extremes.call(w, features[k - count])

    others = _by_cases(w, f"extreme{suffix}", w.real, text, range(count, count + len(features)))
    body = w.when(f"k < {count}", [w.returning(w.at("obs", "k"))], [w.returning(f"{others}(obs, k)")])
    return w.function(f"read{suffix}", w.real, [w.obs, w.parameter("index", "k")], body) + f"(obs, {place})"


def summer(w: Writer, name: str, sums: Sequence[Sum]) -> str:
    """Define a function of `obs` and `k` that gives `sums[k]`."""
    if not all(isinstance(part, Input | Number) for term in sums for part in term.parts):
        return written_out(w, name, sums)
    constant, starts, parts, weights = len(w.policy.inputs), [0], [], []
    for term in sums:
        for weight, part in zip(term.weights, term.parts, strict=True):
            parts.append(part.index if isinstance(part, Input) else constant)
            weights.append(weight * part.value if isinstance(part, Number) else weight)
        starts.append(len(parts))

    start = w.indices(f"{name}_starts", starts)
    weight_at = w.at(w.table(f"{name}_weights", "double", weights), "item")
    is_narrow = representable(
        [x for x, part in zip(weights, parts, strict=True) if part != constant], "float32"
    )
    product = expressions.product(w, weight_at, expressions.input_as_double(w, "part"), is_narrow)
    add = [w.assign("total", f"total + {product}")]
    if constant in parts:
        add = w.when(f"part < {constant}", add, [w.assign("total", f"total + {weight_at}")])
    step = [
        w.declare("index", "part", w.index_at(w.indices(f"{name}_parts", parts), "item")),
        *add,
        w.assign("item", "item + 1"),
    ]
    body = [
        w.declare("double", "total", w.number(0.0), "variable"),
        w.declare("index", "item", w.index_at(start, "k"), "variable"),
        *w.block(w.syntax("while", test=f"item < {w.index_at(start, 'k + 1')}"), step),
        w.returning("total"),
    ]
    return w.function(f"{name}_sum", "double", [w.obs, w.parameter("index", "k")], body)


def written_out(w: Writer, name: str, sums: Sequence[Sum]) -> str:
    """As `summer`, for any sums, and with the sign of a zero kept."""
    return _by_cases(w, f"{name}_sum", "double", lambda k: expressions.value(w, sums[k]), range(len(sums)))


def _by_cases(w: Writer, name: str, kind: str, text: Callable[[int], str], places: range) -> str:
    """Define a function of `obs` and `k` that gives `text(k)`."""
    step = -(-len(places) // _CASES_A_FUNCTION)
    body = []
    for start in range(0, len(places), step):
        some = places[start : start + step]
        given = [
            w.returning(_by_cases(w, name, kind, text, some) + "(obs, k)" if some[1:] else text(some[0]))
        ]
        body += w.when(f"k < {some.stop}", given) if some.stop < places.stop else given
    if len(places) == 1:  # a compiler would warn that k is not read
        body = [*w.when(f"k == {places[0]}", body), w.returning(w.number(0.0, kind))]
    return w.function(f"{name}_{places[0]}_{places[-1]}", kind, [w.obs, w.parameter("index", "k")], body)

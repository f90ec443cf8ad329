"""Features that are the least or the greatest of neighbouring inputs.

Such a feature is one of the inputs, so a split compares it as it would an input, and needs no doubles.
"""

from dpic.expressions import expression as ex
from dpic_codegen.writer import Writer


def extreme_of(term: ex.Sum) -> ex.Feature | None:
    """The feature, if the term is just one of that kind."""
    match term:
        case ex.Sum((1,), (ex.Feature(_, ex.Min(parts) | ex.Max(parts)) as feature,)):
            start = parts[0].index if isinstance(parts[0], ex.Input) else 0
            return feature if parts == tuple(map(ex.Input, range(start, start + len(parts)))) else None
    return None


def call(w: Writer, feature: ex.Feature) -> str:
    """Its value, as an item of `obs` would be."""
    assert isinstance(feature.part, ex.Min | ex.Max)
    start, count, is_least = min(feature.inputs), len(feature.inputs), isinstance(feature.part, ex.Min)
    if w.syntax["has_extremes"]:
        return f"{'min' if is_least else 'max'}(obs[{start}:{start + count}])"
    item = w.at("obs", "k + start")
    step = w.when(f"{item} {'<' if is_least else '>'} best", [w.assign("best", item)])
    body = [
        w.declare(w.real, "best", w.at("obs", "start"), "variable"),
        *w.block(w.syntax("for", name="k", stop="count", last="count - 1"), step),
        w.returning("best"),
    ]
    parameters = [w.obs, w.parameter("index", "start"), w.parameter("index", "count")]
    name = w.function("least_of" if is_least else "greatest_of", w.real, parameters, body)
    return f"{name}(obs, {start}, {count})"

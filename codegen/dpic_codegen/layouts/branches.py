"""The layout that reads like the tree: an `if` for each split."""

from collections.abc import Callable, Mapping, Sequence

from dpic.base.floats import floor_to, shortest
from dpic.expressions.expression import Sum
from dpic.policy.tree import condition_of
from dpic.policy.wording import side_condition
from dpic_codegen import expressions, extremes
from dpic_codegen.graph import Graph, Split
from dpic_codegen.writer import Lines, Writer, shortened

MOST_NESTED = 16
_MOST_NOTED = 1024


def unpacking(w: Writer, graphs: Sequence[Graph]) -> Lines:
    """Puts each input in a variable, if that pays in this language. Pass on whether it did as `unpacked`."""
    count, steps = len(w.policy.inputs), sum(graph.mean_depth for graph in graphs)
    if not w.syntax["unpack"] or steps < max(5, count / 2):
        return []
    return [w.syntax("unpack", names=", ".join(f"x{index}" for index in range(count)), array="obs")]


def split_tests(w: Writer, graph: Graph, unpacked: bool = False) -> Callable[[int], str]:
    """Gives, for a split's index, the comparison that selects the first of its `sides`."""
    bounds = expressions.input_bounds(w, [split.threshold for split in graph.splits])

    def test(node: int) -> str:
        term, threshold, nan_left, *_ = graph.splits[node]
        if isinstance(term, Sum) and condition_of(term) and 0 <= threshold < 1:
            return expressions.condition(w, side_condition(term, threshold, not nan_left))
        if isinstance(term, Sum) and (feature := extremes.extreme_of(term)):
            value, kind = extremes.call(w, feature), w.real
            bound = expressions.input_bounds(w, [float(floor_to(threshold, w.policy.inputs.precision))])[0]
        elif isinstance(term, Sum):
            value, kind, bound = expressions.value(w, term), "double", threshold
        else:
            value, kind, bound = f"x{term}" if unpacked else w.at("obs", term), w.real, bounds[node]
        operator, bound = _comparison(nan_left, bound, kind)
        return f"{value} {operator} {w.number(bound, kind, 'bound')}"

    return test


def _comparison(nan_left: bool, bound: float, kind: str) -> tuple[str, float]:
    if bound == expressions.JUST_BELOW_ZERO[kind]:
        return ">=" if nan_left else "<", 0.0
    return ">" if nan_left else "<=", bound


def branches(
    w: Writer,
    graph: Graph,
    leaf: Callable[[int], Lines],
    *,
    returns: bool = True,
    unpacked: bool = False,
    ends: Mapping[int, Lines] = {},
    test: Callable[[int], str] | None = None,
) -> Lines:
    """Statements that run `leaf(code)`, or the lines that `ends` has for a split on the way.

    Where those return, a tall tree nests only its smaller side, which keeps the nesting logarithmic.
    """
    syntax, lines = w.syntax, []
    test = test or split_tests(w, graph, unpacked)
    noted = len(graph.splits) <= _MOST_NOTED
    # A node or a finished line, its margin, and whether a split opens with "if" or with "elif".
    pending: list[tuple[int | str, str, str]] = [(graph.root, "", "if")]
    while pending:
        node, margin, form = pending.pop()
        if isinstance(node, str):
            lines += [margin + node] if node else []
        elif node < 0 or node in ends:
            lines += [margin + line for line in (leaf(~node) if node < 0 else ends[node])]
        else:
            split, inner, text = graph.splits[node], margin + syntax["indent"], test(node)
            (first, second), note = split.sides, _note(w, split) if noted else ""
            if returns and graph.height(node) > MOST_NESTED:
                if graph.size(first) > graph.size(second):
                    first, second = second, first
                    text, note = syntax("not", test=text), note and f"not {note}"
                pending += [(second, margin, "if"), (syntax("end"), margin, "")]
            elif second >= 0 and second not in ends:
                pending.append((second, margin, "elif"))
            else:
                pending += [(syntax("end"), margin, ""), (second, inner, "if"), (syntax("else"), margin, "")]
            pending.append((first, inner, "if"))
            lines.append(margin + w.noted(syntax(form, test=text), note))
    return lines


def _note(w: Writer, split: Split) -> str:
    """The test in the inputs' names and the shortest numbers, unless the code says as much."""
    names, precision = w.policy.inputs.names, w.policy.inputs.precision
    if isinstance(split.term, Sum):
        return shortened(w.printer.condition(side_condition(split.term, split.threshold, not split.nan_left)))
    operator, threshold = _comparison(split.nan_left, split.threshold, w.real)
    if names[split.term] == f"x[{split.term}]" and (w.syntax["typed"] or precision == "float64"):
        return ""
    return f"{names[split.term]} {operator} {shortest(threshold, precision)}"

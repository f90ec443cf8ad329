"""The body of a function that gives a conditional's value. Nested ones are laid out as a tree is."""

from dpic.expressions import expression as ex
from dpic.policy.bodies import numbered
from dpic.policy.conditionals import tree_of
from dpic_codegen import expressions
from dpic_codegen.graph import graph_of
from dpic_codegen.layouts import tables
from dpic_codegen.layouts.branches import branches
from dpic_codegen.writer import Lines, Writer

# A split takes about 20 bytes of flash as a branch, and half of that in tables, whose loop takes 200 more.
_MOST_BRANCHES = {"size": 24, "speed": 32, "readable": 1024}


def body(w: Writer, optimize: str, conditional: ex.Conditional) -> Lines:
    tree, leaves = tree_of(conditional, w.policy.inputs.precision)
    codes, values = numbered(leaves)
    graph = graph_of(tree, codes)
    if len(graph.splits) <= _MOST_BRANCHES[optimize]:
        return branches(w, graph, lambda code: [w.returning(expressions.value(w, values[code]))])
    name = w.fresh("choice")
    leaf = f"{tables.walker(w, graph.splits, f'_{name}')}(obs, 0)"
    numbers = [value.value for value in values if isinstance(value, ex.Number)]
    if len(numbers) == len(values) and ex.Number(-0.0) not in values:
        return [w.returning(w.at(w.table(f"values_{name}", "double", numbers), leaf))]
    sums = [value if isinstance(value, ex.Sum) else ex.Sum((1,), (value,)) for value in values]
    return [w.returning(f"{tables.written_out(w, name, sums)}(obs, {leaf})")]

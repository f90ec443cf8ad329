"""A Policy as the bodies of its entry points, in the layout that suits its shape and the target."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from dpic.policy.bodies import ContinuousTree, DiscreteTree, Ensemble
from dpic.policy.errors import DpicError
from dpic_codegen import blocks, continuous, discrete, ensembles, keys, masks, tables
from dpic_codegen.branches import MOST_NESTED, branches
from dpic_codegen.graph import Graph, graph_of, joined, numbered
from dpic_codegen.writer import REAL, Lines, Writer, scaled

_MOST_PLAIN = 15  # up to here the quickest layout gains too little to give up code that reads like the tree
_TALLEST_INLINE = 3 * MOST_NESTED
_BATCH = 128
_MOST_TREES_AT_ONCE = 4096  # each takes six bytes of stack


@dataclass(frozen=True)
class Program:
    """The statements of `act`, and those that declare and that fill an array `scores`.

    With `finish`, C can walk many rows to their leaves at once, and then run that for each.
    """

    layout: str
    act: Lines
    new_scores: Lines = field(default_factory=list)
    scores: Lines = field(default_factory=list)
    finish: Lines = field(default_factory=list)
    n_splits: int = 0


def lower(w: Writer, optimize: str, with_scores: bool) -> Program:
    body = w.policy.body
    return (
        _ensemble(w, body, optimize) if isinstance(body, Ensemble) else _tree(w, body, optimize, with_scores)
    )


def _layout(w: Writer, graphs: Sequence[Graph], optimize: str, tallest: float) -> str:
    """One of "branches", "table", "packed" and "fast"."""
    sizes, most = [graph.size() for graph in graphs], w.syntax["most_branches"]
    keyed = w.syntax["c_layouts"] and not any(graph.has_sums for graph in graphs)
    if optimize == "size" and sum(sizes):
        return "packed" if keyed else "table"
    if optimize == "speed" and keyed and sum(sizes) > _MOST_PLAIN and len(graphs) <= _MOST_TREES_AT_ONCE:
        return "fast"
    fits = (
        max(sizes) <= most and sum(sizes) <= 8 * most and max(graph.height() for graph in graphs) <= tallest
    )
    return "branches" if fits and sum(sizes) <= 64 + 8 * sum(len(g.splits) for g in graphs) else "table"


def _tree(w: Writer, body: DiscreteTree | ContinuousTree, optimize: str, with_scores: bool) -> Program:
    merits = _merits(w, body) if with_scores else None
    if isinstance(body, DiscreteTree):
        outcomes = discrete.outcomes(w, body, merits and numbered(merits)[0])
    else:
        outcomes = continuous.outcomes(w, body)
    graph = graph_of(body.tree, outcomes.codes)
    layout = _layout(w, [graph], optimize, tallest=float("inf"))
    if layout == "branches" and (direct := outcomes.direct) and not merits:
        return Program(layout, branches(w, graph, lambda code: direct(code, graph.height() <= MOST_NESTED)))

    finding, finish = [w.declare("index", "leaf", _leaf(w, graph, layout))], outcomes.finish()
    program = Program(
        layout, finding + finish, finish=finish * (layout == "fast"), n_splits=len(graph.splits)
    )
    if not merits:
        return program
    scores = finding + _leaf_scores(w, dict(zip(outcomes.codes, merits, strict=True)))
    return replace(program, new_scores=[w.array("double", "scores", len(merits[0]))], scores=scores)


def _leaf(w: Writer, graph: Graph, layout: str) -> str:
    """An expression for the code of the leaf that `obs` reaches."""
    if layout == "branches":
        body = branches(w, graph, lambda code: [w.returning(code)])
        return w.function("find_leaf", "index", [w.obs], body) + "(obs)"
    if layout == "fast":
        keys.define_steps(w, graph.splits, _BATCH)
        return blocks.finder(w, graph) + "(obs)"
    return (keys.packed_walker if layout == "packed" else tables.walker)(w, graph.splits) + "(obs, 0)"


def _merits(w: Writer, body: DiscreteTree | ContinuousTree) -> list[tuple[float, ...]]:
    if isinstance(body, ContinuousTree) or (body.cost is None and body.score is None):
        raise DpicError("this policy's leaves hold no scores or costs, so there are no scores to return")
    return list(map(tuple, w.policy.leaf_merit.tolist()))


def _leaf_scores(w: Writer, merits: dict[int, tuple[float, ...]]) -> Lines:
    table = w.table("leaf_scores", "double", [merit for code in sorted(merits) for merit in merits[code]])
    count = len(merits[0])
    return w.loop("k", count, [w.assign(w.at("scores", "k"), w.at(table, scaled("leaf", count, "k")))])


def _ensemble(w: Writer, ensemble: Ensemble, optimize: str) -> Program:
    graphs = [graph_of(member.tree, range(member.tree.n_leaves)) for member in ensemble.members]
    layout, kind = _layout(w, graphs, optimize, _TALLEST_INLINE), REAL[ensemble.precision]
    if layout == "branches":
        adding = ensembles.by_branches(w, ensemble, graphs)
    elif layout == "fast":
        adding = _all_trees_at_once(w, ensemble, graphs)
    else:
        splits, roots = joined(graphs)
        walk, starts = (
            (keys.packed_walker if layout == "packed" else tables.walker)(w, splits),
            w.indices("roots", roots),
        )
        adding = ensembles.by_lookup(w, ensemble, lambda tree: f"{walk}(obs, {w.index_at(starts, tree)})")

    scoring = [w.do(f"{ensembles.scorer(w, ensemble, adding)}(obs, {w.syntax('lend', name='scores')})")]
    choosing = (discrete if w.policy.heads else continuous).from_scores(w, kind)
    new_scores = [w.array(kind, "scores", len(ensemble.base))]
    return Program(layout, new_scores + scoring + choosing, new_scores, scoring)


def _all_trees_at_once(w: Writer, ensemble: Ensemble, graphs: Sequence[Graph]) -> Lines:
    """C that finds every tree's leaf first, by bit-vector tables or by steps, whichever is less work."""
    count = len(graphs)
    steps = sum(split.left_share + split.right_share for graph in graphs for split in graph.splits)
    if masks.work(graphs) < 15 * steps:
        orders = masks.define_leaves(w, graphs)
        finding = [f"uint8_t leaves[{count}];", f"{w.private('find_leaves')}(obs, leaves);"]
        return finding + ensembles.by_lookup(w, ensemble, lambda tree: f"leaves[{tree}]", orders)
    splits, roots = joined(graphs)
    keys.define_steps(w, splits, count)
    finding = [
        f"uint32_t nodes[{count}];",
        *w.loop("k", count, [f"nodes[k] = {w.indices('roots', roots)}[k];"]),
        f"{w.private('walk_all')}(obs, 0, nodes, {count});",
    ]
    return finding + ensembles.by_lookup(w, ensemble, lambda tree: f"(int)(nodes[{tree}] - {len(splits)})")

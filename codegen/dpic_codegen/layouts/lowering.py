"""A Policy as the bodies of its entry points, in the layout that suits its shape and the target."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from dpic.base.errors import DpicError
from dpic.expressions import expression as ex
from dpic.policy.bodies import ContinuousTree, DiscreteTree, Ensemble, numbered
from dpic_codegen.graph import Graph, graph_of, joined
from dpic_codegen.layouts import (
    blocks,
    conditionals,
    continuous,
    discrete,
    ensembles,
    keys,
    quickscorer,
    tables,
)
from dpic_codegen.layouts.branches import MOST_NESTED, branches, unpacking
from dpic_codegen.writer import BYTES, REAL, Lines, Writer, scaled

_MOST_PLAIN = 15  # up to here the quickest layout gains too little to give up code that reads like the tree
_TALLEST_INLINE = 3 * MOST_NESTED
_WORK_A_BRANCH = 6  # in instructions, with its share of mispredictions
_MOST_TREES_AT_ONCE = 4096  # each takes up to eight bytes of stack
_CACHE_LINE = 64
_WALKERS = {"packed": keys.packed_walker, "table": tables.walker}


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
    has_vectors: bool = False
    prefetches: bool = False


def lower(w: Writer, optimize: str, with_scores: bool) -> Program:
    body, w.conditional = w.policy.body, partial(conditionals.body, w, optimize)
    if isinstance(body, Ensemble):
        return _ensemble(w, body, optimize)
    return _tree(w, body, optimize, with_scores)


def _layout(w: Writer, graphs: Sequence[Graph], optimize: str, tallest: float) -> str:
    """One of "branches", "table", "packed" and "fast"."""
    size = sum(graph.size() for graph in graphs)
    keyed = w.syntax["c_layouts"] and not any(graph.has_sums for graph in graphs)
    if optimize == "size" and size:
        return "packed" if keyed else "table"
    if optimize == "speed" and keyed and size > _MOST_PLAIN and len(graphs) <= _MOST_TREES_AT_ONCE:
        return "fast"
    return "branches" if _fit_branches(w, graphs) and max(g.height() for g in graphs) <= tallest else "table"


def _fit_branches(w: Writer, graphs: Sequence[Graph]) -> bool:
    """Whether compilers cope with so many, given that a shared split is written for each way to it."""
    sizes, most = [graph.size() for graph in graphs], w.syntax["most_branches"]
    if max(sizes) > most or sum(sizes) > 8 * min(most, 8 + sum(len(graph.splits) for graph in graphs)):
        return False
    return not w.syntax["longest_jump"] or _instructions(w, graphs) <= w.syntax["longest_jump"]


def _instructions(w: Writer, graphs: Sequence[Graph]) -> int:
    """A bound on the bytecode of any one tree's branches: 8 instructions a split, and 8 for each operand."""

    def operands(term: int | ex.Sum) -> int:
        return len(list(ex.walk(term, into_features=False))) if isinstance(term, ex.Sum) else 0

    body, count = w.policy.body, len(w.policy.action_names)
    if isinstance(body, Ensemble):
        at_leaf = max(len(member.score[0]) for member in body.members)
    elif isinstance(body, ContinuousTree):
        at_leaf = count * (1 + max(map(operands, body.sums))) if body.sums else (count + 1) // 2
    else:
        at_leaf = (count + 1) // 2 * (count > 1)
    sizes = (graph.totals([1 + at_leaf + operands(split.term) for split in graph.splits]) for graph in graphs)
    return 8 * (1 + at_leaf + max(max(totals, default=0) for totals in sizes))


def _tree(w: Writer, body: DiscreteTree | ContinuousTree, optimize: str, with_scores: bool) -> Program:
    merits = _merits(w, body) if with_scores else None
    if isinstance(body, DiscreteTree):
        outcomes = discrete.outcomes(w, body, numbered(merits)[0] if merits else None)
    else:
        outcomes = continuous.outcomes(w, body)
    graph = graph_of(body.tree, outcomes.codes)
    layout = _layout(w, [graph], optimize, tallest=float("inf"))
    if layout == "branches" and (direct := outcomes.direct) and not merits:
        opening, last = unpacking(w, [graph]), graph.height() <= MOST_NESTED
        act = branches(w, graph, lambda code: direct(code, last), unpacked=bool(opening))
        return Program(layout, opening + act)

    finding, finish = [w.declare("index", "leaf", _leaf(w, graph, layout))], outcomes.finish()
    program = Program(layout, finding + finish)
    if layout == "fast":
        prefetches = _prefetching_pays(w, [graph])
        has_vectors = keys.define_vectors(w, graph, prefetches)
        program = replace(program, finish=finish, has_vectors=has_vectors, prefetches=prefetches)
    if not merits:
        return program
    scores = finding + _leaf_scores(w, dict(zip(outcomes.codes, merits, strict=True)))
    return replace(program, new_scores=[w.array("double", "scores", len(merits[0]))], scores=scores)


def _prefetching_pays(w: Writer, graphs: Sequence[Graph]) -> bool:
    """Whether a row spans several cache lines, and walks read a good part of them in no order."""
    lines = len(w.policy.inputs) * BYTES[w.real] / _CACHE_LINE
    return 1 < lines < 2 * sum(graph.mean_depth for graph in graphs)


def _leaf(w: Writer, graph: Graph, layout: str) -> str:
    """An expression for the code of the leaf that `obs` reaches."""
    if layout == "branches":
        body = branches(w, graph, lambda code: [w.returning(code)])
        return w.function("find_leaf", "index", [w.obs], body) + "(obs)"
    if layout == "fast":
        keys.define_steps(w, graph.splits)
        return blocks.finder(w, graph) + "(obs)"
    return _WALKERS[layout](w, graph.splits) + "(obs, 0)"


def _merits(w: Writer, body: DiscreteTree | ContinuousTree) -> list[tuple[float, ...]]:
    if isinstance(body, ContinuousTree) or (body.cost is None and body.score is None):
        raise DpicError("this policy's leaves hold no scores or costs, so there are no scores to return")
    return list(map(tuple, w.policy.leaf_merit.tolist()))


def _leaf_scores(w: Writer, merits: dict[int, tuple[float, ...]]) -> Lines:
    table = w.table("leaf_scores", "double", [merit for code in sorted(merits) for merit in merits[code]])
    count = len(merits[0])
    return w.loop("k", count, [w.assign(w.at("scores", "k"), w.at(table, scaled("leaf", count, "k")))])


def _ensemble(w: Writer, ensemble: Ensemble, optimize: str) -> Program:
    addends = ensembles.addends_of(ensemble)
    graphs = [addend.graph for addend in addends]
    layout, kind = _layout(w, graphs, optimize, _TALLEST_INLINE), REAL[ensemble.precision]
    if layout == "branches":
        adding = ensembles.by_branches(w, ensemble, addends)
    elif layout == "fast":
        adding = _quickest_adding(w, ensemble, addends)
    else:
        splits, roots = joined(graphs)
        walk, starts = _WALKERS[layout](w, splits), w.indices("roots", roots)
        adding = ensembles.in_a_loop(
            w, ensemble, addends, lambda tree: f"{walk}(obs, {w.index_at(starts, tree)})"
        )

    scoring = [w.do(f"{ensembles.scorer(w, ensemble, adding)}(obs, {w.syntax('lend', name='scores')})")]
    choosing = (discrete if w.policy.heads else continuous).from_scores(w, kind)
    new_scores = [w.array(kind, "scores", len(ensemble.base))]
    return Program(layout, new_scores + scoring + choosing, new_scores, scoring)


def _quickest_adding(w: Writer, ensemble: Ensemble, addends: Sequence[ensembles.Addend]) -> Lines:
    """Bit-vector tables if they are less work than branches, and steps for what is too large for either."""
    graphs = [addend.graph for addend in addends]
    if quickscorer.work(graphs) < _WORK_A_BRANCH * sum(graph.mean_depth for graph in graphs):
        return quickscorer.adding(w, ensemble, addends)
    if _fit_branches(w, graphs):
        # Smaller blocks than one tree's, since many trees share the caches.
        leaves = [blocks.finder(w, graph, f"_{k}", block=4) + "(obs)" for k, graph in enumerate(graphs)]
        starts = range(0, len(w.policy.inputs), _CACHE_LINE // BYTES[w.real])
        fetching = ["#ifdef __GNUC__", *(f"__builtin_prefetch(obs + {start});" for start in starts), "#endif"]
        return fetching * _prefetching_pays(w, graphs) + ensembles.one_by_one(w, ensemble, addends, leaves)
    return _by_steps(w, ensemble, addends)


def _by_steps(w: Writer, ensemble: Ensemble, addends: Sequence[ensembles.Addend]) -> Lines:
    count = len(addends)
    splits, roots = joined([addend.graph for addend in addends])
    keys.define_steps(w, splits)
    rounds = -(-count // 8)
    starts = w.indices("roots", roots + [len(splits)] * (8 * rounds - count))
    walk = f"{w.private('walk_eight')}(obs, 0, leaves + 8 * k);"
    finding = [
        f"uint32_t leaves[{8 * rounds}];",
        *w.loop("k", 8 * rounds, [f"leaves[k] = {starts}[k];"]),
        *w.loop("k", rounds, [walk]),
    ]
    return finding + ensembles.in_a_loop(w, ensemble, addends, lambda tree: f"(int)leaves[{tree}]")

"""An ensemble's scores, summed in its own order and precision."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dpic.policy.bodies import Ensemble, numbered
from dpic_codegen.graph import Graph, graph_of
from dpic_codegen.layouts.branches import branches, unpacking
from dpic_codegen.writer import REAL, Lines, Writer, scaled


class Addend(NamedTuple):
    """A tree that adds `rows[code]` to some columns. A forest's pure leaves have few rows among them."""

    graph: Graph
    rows: NDArray[np.float64]
    columns: slice


def addends_of(ensemble: Ensemble) -> list[Addend]:
    addends = []
    for member in ensemble.members:
        codes, rows = numbered(map(tuple, member.score.tolist()))
        addends.append(Addend(graph_of(member.tree, codes), np.array(rows), member.columns))
    return addends


def scorer(w: Writer, ensemble: Ensemble, adding: Lines) -> str:
    """Define the procedure that fills `scores`, around statements that add every tree."""
    kind = REAL[ensemble.precision]
    body = [
        w.assign(w.at("scores", k), w.number(base, kind)) for k, base in enumerate(ensemble.base.tolist())
    ]
    body += adding
    for column, divisor in enumerate(ensemble.divisor.tolist()):
        if divisor != 1:
            body.append(_update(w, kind, w.at("scores", column), "/", w.number(divisor, kind)))
    return w.function("add_trees", None, _parameters(w, ensemble), body)


def by_branches(w: Writer, ensemble: Ensemble, addends: Sequence[Addend]) -> Lines:
    """Each tree's branches in turn, in procedures of a size that every compiler takes."""
    kind, opening, closing = REAL[ensemble.precision], unpacking(w, [one.graph for one in addends]), []
    places = [w.at("scores", column) for column in range(len(ensemble.base))]
    if opening and kind == "double":  # a float32 is rounded by being stored in its array
        totals = [f"total{column}" for column in range(len(places))]
        opening.append(w.syntax("unpack", names=", ".join(totals), array="scores"))
        places, closing = totals, list(map(w.assign, places, totals))

    parts: list[Lines] = [[]]
    for graph, rows, columns in addends:
        if len(parts[-1]) > w.syntax["most_branches"]:
            parts.append([])
        add = partial(_leaf_adding, w, kind, rows, places[columns])
        parts[-1] += branches(w, graph, add, returns=False, unpacked=bool(opening))
    bodies = [opening + part + closing for part in parts]
    if len(bodies) == 1:
        return bodies[0]
    names = (w.function(f"add_{k}", None, _parameters(w, ensemble), body) for k, body in enumerate(bodies))
    return [w.do(f"{name}(obs, scores)") for name in names]


def _leaf_adding(
    w: Writer, kind: str, scores: NDArray[np.float64], places: Sequence[str], leaf: int
) -> Lines:
    row = list(zip(places, scores[leaf].tolist(), strict=True))
    added = [(place, score) for place, score in row if score] or row[:1]
    return [_update(w, kind, place, "+", w.number(score, kind)) for place, score in added]


def in_a_loop(
    w: Writer, ensemble: Ensemble, addends: Sequence[Addend], leaf_of: Callable[[str], str]
) -> Lines:
    """Add each tree's scores. `leaf_of(tree)` finds the place of its row."""
    scores, starts = _score_table(w, ensemble, addends)
    first, period = w.indices("first_score", starts), _period([addend.columns for addend in addends])
    body = []
    for place, addend in enumerate(addends[:period]):
        tree = scaled("k", period, place)
        body += _adding(w, ensemble, addend, scores, leaf_of(tree), w.index_at(first, tree))
    return [w.declare("index", "row", 0, "variable"), *w.loop("k", len(addends) // period, body)]


def one_by_one(w: Writer, ensemble: Ensemble, addends: Sequence[Addend], leaves: Sequence[str]) -> Lines:
    """Add each tree's scores, given an expression for its leaf's code."""
    scores, starts = _score_table(w, ensemble, addends)
    lines = [w.declare("index", "row", 0, "variable")]
    for addend, leaf, start in zip(addends, leaves, starts, strict=True):
        lines += _adding(w, ensemble, addend, scores, leaf, start)
    return lines


def _score_table(w: Writer, ensemble: Ensemble, addends: Sequence[Addend]) -> tuple[str, list[int]]:
    """The table of all trees' rows of scores, and where each tree's begin."""
    rows = [addend.rows for addend in addends]
    table = w.table("leaf_scores", REAL[ensemble.precision], np.concatenate(rows, axis=None).tolist())
    return table, [0, *accumulate(tree.size for tree in rows[:-1])]


def _adding(w: Writer, ensemble: Ensemble, addend: Addend, table: str, leaf: str, start: int | str) -> Lines:
    kind, width = REAL[ensemble.precision], addend.rows.shape[1]
    added = [
        _update(w, kind, w.at("scores", addend.columns.start + k), "+", w.at(table, scaled("row", 1, k)))
        for k in range(width)
    ]
    return [w.assign("row", scaled(leaf, width, start)), *added]


def _period(items: list[slice]) -> int:
    """The length of the shortest run whose repeats make up the list, such as a boosting round."""
    count = len(items)
    return next(n for n in range(1, count + 1) if count % n == 0 and items[n:] == items[: count - n])


def _update(w: Writer, kind: str, place: str, operator: str, operand: str) -> str:
    return w.do(w.syntax("update", kind, place=place, operator=operator, value=operand))


def _parameters(w: Writer, ensemble: Ensemble) -> list[str]:
    return [w.obs, w.parameter(REAL[ensemble.precision], "scores", "array_parameter", len(ensemble.base))]

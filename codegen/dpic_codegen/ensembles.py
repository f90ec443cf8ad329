"""An ensemble's scores, summed in its own order and precision."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from dpic.policy.bodies import Ensemble, Member
from dpic_codegen.branches import branches, unpacking
from dpic_codegen.graph import Graph
from dpic_codegen.writer import REAL, Lines, Writer, scaled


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


def by_branches(w: Writer, ensemble: Ensemble, graphs: Sequence[Graph]) -> Lines:
    """Each tree's branches in turn, in procedures of a size that every compiler takes."""
    kind, opening, closing = REAL[ensemble.precision], unpacking(w, graphs), []
    places = [w.at("scores", column) for column in range(len(ensemble.base))]
    if opening and kind == "double":  # a float32 is rounded by being stored in its array
        totals = [f"total{column}" for column in range(len(places))]
        opening.append(w.syntax("unpack", names=", ".join(totals), array="scores"))
        places, closing = totals, list(map(w.assign, places, totals))

    parts: list[Lines] = [[]]
    for member, graph in zip(ensemble.members, graphs, strict=True):
        if len(parts[-1]) > w.syntax["most_branches"]:
            parts.append([])
        add = partial(_leaf_adding, w, kind, member.score, places[member.columns])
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
    w: Writer, ensemble: Ensemble, leaf_of: Callable[[str], str], orders: Sequence[list[int]] = ()
) -> Lines:
    """Add each tree's scores. `leaf_of(tree)` finds its leaf, or the leaf's place in the tree's order."""
    members = ensemble.members
    scores, starts = _score_table(w, ensemble, orders)
    first, period = w.indices("first_score", starts), _period([member.columns for member in members])
    body = []
    for place, member in enumerate(members[:period]):
        tree = scaled("k", period, place)
        body += _adding(w, ensemble, member, scores, leaf_of(tree), w.index_at(first, tree))
    return [w.declare("index", "row", 0, "variable"), *w.loop("k", len(members) // period, body)]


def one_by_one(w: Writer, ensemble: Ensemble, leaves: Sequence[str]) -> Lines:
    """Add each tree's scores, given an expression for its leaf."""
    scores, starts = _score_table(w, ensemble, ())
    lines = [w.declare("index", "row", 0, "variable")]
    for member, leaf, start in zip(ensemble.members, leaves, starts, strict=True):
        lines += _adding(w, ensemble, member, scores, leaf, start)
    return lines


def _score_table(w: Writer, ensemble: Ensemble, orders: Sequence[list[int]]) -> tuple[str, list[int]]:
    """The table of all trees' rows of scores, and where each tree's begin."""
    rows = [member.score[orders[k]] if orders else member.score for k, member in enumerate(ensemble.members)]
    table = w.table("leaf_scores", REAL[ensemble.precision], np.concatenate(rows, axis=None).tolist())
    return table, [0, *accumulate(tree.size for tree in rows[:-1])]


def _adding(w: Writer, ensemble: Ensemble, member: Member, table: str, leaf: str, start: int | str) -> Lines:
    kind, width = REAL[ensemble.precision], member.score.shape[1]
    added = [
        _update(w, kind, w.at("scores", member.column + k), "+", w.at(table, scaled("row", 1, k)))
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

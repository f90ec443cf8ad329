"""A library's ties between classes, as a further tree of the ensemble.

A policy takes the greatest score. A library takes the first greatest probability, and two scores can round to
one probability. That changes the answer only on some cells.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
from numpy.typing import NDArray

from dpic.base.floats import above
from dpic.expressions.arrays import Rows
from dpic.importers import cells
from dpic.importers.links import Link, Sigmoids, c_math, rounded_exp
from dpic.importers.model import Model, unsupported
from dpic.policy import batch
from dpic.policy.wording import decimal

# For `cells.search`. Every load of a large classifier spends all of it.
_TIES_BUDGET = 3_000_000

_WIDE = 1e-6  # scores further apart than this differ by more than rounding
_PROBES = 4096
_MOST_SHOWN = 24

_exp = partial(c_math, "exp")


def with_library_ties(model: Model, link: Link) -> Model:
    """A classifier of one target that takes the first class with the greatest probability."""

    def may_tie(least: Rows, most: Rows) -> NDArray[np.bool_]:
        return np.asarray(np.greater(link.contenders(least, most).sum(axis=1), 1))

    found = cells.search(model.scores, model.inputs.precision, may_tie, _TIES_BUDGET)
    distinct, first, kind = np.unique(found.scores, axis=0, return_index=True, return_inverse=True)
    chosen = link.probabilities(distinct, _exp).argmax(axis=1)
    notices = [] if found.complete else [_unsettled(model, link)]
    for row, cell, own in zip(distinct, first.tolist(), chosen.tolist(), strict=True):
        if others := _possible_classes(row, link) - {own}:
            where = _shown(model, found.example(cell, len(model.inputs), model.inputs.precision))
            notices.append(
                f"the last bit of exp decides the class at {where}. The policy gives class number {own}, as "
                f"the library does on this machine; on another the library may give number {min(others)}"
            )
            break
    model = replace(model, notices=(*model.notices, *notices))
    lead = _lead(distinct, chosen, model.scores.divisor)
    if not lead.any():
        return model
    members = (*model.scores.members, found.member(lead[kind.ravel()]))
    return replace(model, scores=replace(model.scores, members=members))


def _lead(scores: Rows, chosen: NDArray[np.intp], divisor: Rows) -> Rows:
    """What to add to each row's sums to put its chosen class just ahead, if it is not."""
    wrong = np.flatnonzero(scores.argmax(axis=1) != chosen)
    best, own = scores[wrong].max(axis=1), scores[wrong, chosen[wrong]]
    margin = 8 * np.spacing(np.maximum(np.maximum(abs(best), abs(own)), 1))
    lead = np.zeros_like(scores)
    lead[wrong, chosen[wrong]] = (best - own + margin) * divisor[chosen[wrong]]
    return lead


def _possible_classes(scores: Rows, link: Link) -> set[int]:
    """The classes that come out as `exp` rounds up or down for the best score, its rivals and the rest."""
    group = link.contenders(scores, scores).astype(int) + (scores == scores.max())
    if 1 not in group:
        return set()
    return {
        int(link.probabilities(scores, partial(rounded_exp, up=np.take(up, group))).argmax())
        for up in product((False, True), repeat=3)
    }


def _unsettled(model: Model, link: Link) -> str:
    """What to say of a search that was cut short. Ties that are wider than rounding refuse the model."""
    if isinstance(link, Sigmoids):
        rows = _probes(model)
        scores = batch.scores(model.scores, rows)
        chosen = link.probabilities(scores, _exp).argmax(axis=1)
        behind = scores.max(axis=1) - scores[np.arange(len(rows)), chosen]
        if behind.max() > _WIDE:
            raise unsupported(
                "a large multiclassova model whose sigmoids give one probability to scores that are "
                f"{behind.max():.3g} apart, as at {_shown(model, rows[behind.argmax()].tolist())},",
                "fit it with objective='multiclass'",
            )
        when = f"within {_WIDE:g}, or both above {20 / link.slope:g}"
    else:
        when = f"within {4 * np.finfo(model.scores.precision).eps:.0e}"
    return (
        f"the model is too large to search for every tie. Where the two best scores are {when}, "
        "the library may round them to one probability and take the first, and the policy the greater"
    )


def _probes(model: Model) -> Rows:
    """Inputs drawn from either side of the trees' thresholds."""
    random, precision = np.random.default_rng(0), model.inputs.precision
    term = np.concatenate([member.tree.term for member in model.scores.members])
    threshold = np.concatenate([member.tree.threshold for member in model.scores.members])
    rows = np.zeros((max(1, min(_PROBES, _TIES_BUDGET // len(model.inputs))), len(model.inputs)), precision)
    for index in np.unique(term):
        own = threshold[term == index]
        rows[:, index] = random.choice(np.concatenate([own, above(own, precision)]), len(rows))
    return rows


def _shown(model: Model, values: list[float]) -> str:
    """An input. A long one leaves out its zeros."""
    pairs = [
        f"{name} = {decimal(value, model.inputs.precision)}"
        for name, value in zip(model.inputs.names, values, strict=True)
        if value != 0 or len(values) <= _MOST_SHOWN
    ]
    return ", ".join(pairs if len(pairs) == len(values) else [*pairs, "every other input 0"])

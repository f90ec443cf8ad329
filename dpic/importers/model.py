"""Another library's model, once it is free of that library's format, and the Policy that it stands for."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dpic.base.errors import DpicError, excerpt
from dpic.base.floats import FLOAT32_MAX, Precision, narrowed
from dpic.base.limits import MAX_INPUTS, check_size
from dpic.base.naming import entry_names
from dpic.base.signature import Head, Inputs, Output, head_columns
from dpic.policy.bodies import Body, ContinuousTree, DiscreteTree, Ensemble, Member
from dpic.policy.policy import Policy

# `1 / (1 + exp(-score))` rounds to exactly one half for every positive score up to these.
SIGMOID_CUT: dict[Precision, float] = {"float32": 1.5 * 2.0**-24, "float64": 1.5 * 2.0**-53}


@dataclass(frozen=True)
class Model:
    """A classifier has the `classes` of each target, and a score for each class. A regressor has none."""

    inputs: Inputs
    scores: Ensemble
    classes: tuple[Sequence[Any], ...] = ()
    notes: dict[str, Any] = field(default_factory=dict)  # for the provenance
    notices: tuple[str, ...] = ()  # for the user: what no option can settle
    left_open: dict[str, str] = field(default_factory=dict)  # options that it lacks, each with any notice


def unsupported(feature: str, remedy: str = "") -> DpicError:
    return DpicError(f"{feature} is not supported{remedy and '; '}{remedy}")


def check_known(found: Iterable[object], known: Collection[object], what: str) -> None:
    """Refuse the first field or setting that dpic has not been written for, since it may change answers."""
    for name in found:
        if name not in known:
            raise unsupported(f"{what} '{excerpt(name, 60)}'", "a newer dpic may read it")


def too_new(library: str, version: Sequence[int], newest: Sequence[int]) -> DpicError:
    found, known = (".".join(map(str, numbers)) for numbers in (version, newest))
    return unsupported(
        f"this model from {library} {found}, which may predict in a new way,",
        f"fit it with {library} {known} or older, or use a newer dpic",
    )


def named_inputs(count: int, names: Sequence[str] | None, precision: Precision) -> Inputs:
    check_size(count, MAX_INPUTS, "inputs")
    if names is None or len(names) == 0:
        return Inputs.numbered(count, precision)
    if len(names) != count:
        raise ValueError(f"it names {len(names)} of {count} inputs")
    return Inputs(tuple(names), precision)


def summed(
    members: Sequence[Member], base: ArrayLike, divisor: int = 1, precision: Precision = "float64"
) -> Ensemble:
    start = np.ravel(np.asarray(base, dtype=np.float64))
    return Ensemble(tuple(members), start, np.full(len(start), float(divisor)), precision)


def against_cut(scores: Ensemble, cut: float) -> Ensemble:
    """Each score as the second of a pair whose first is a constant, so that it wins only above `cut`."""
    members = []
    for member in scores.members:
        spread = np.zeros((len(member.score), 2 * member.score.shape[1] - 1))
        spread[:, ::2] = member.score
        members.append(Member(member.tree, spread, 2 * member.column + 1))
    before = np.arange(len(scores.base))
    base, divisor = np.insert(scores.base, before, cut), np.insert(scores.divisor, before, 1)
    return Ensemble(tuple(members), base, divisor, scores.precision)


def side_by_side(models: Sequence[Model]) -> Model:
    """One model with the targets of several."""
    first = models[0]
    if len({(m.inputs, m.scores.precision, bool(m.classes)) for m in models}) > 1:
        raise unsupported("a mix of different kinds of estimator")
    if any(model.scores.sorts for model in models):
        raise unsupported("a model of several quantiles inside another estimator")
    placed = zip(models, head_columns(len(model.scores.base) for model in models), strict=True)
    members = [replace(m, column=own.start + m.column) for model, own in placed for m in model.scores.members]
    base = np.concatenate([model.scores.base for model in models])
    divisor = np.concatenate([model.scores.divisor for model in models])
    classes = tuple(target for model in models for target in model.classes)
    scores = Ensemble(tuple(members), base, divisor, first.scores.precision)
    notices = tuple(dict.fromkeys(notice for model in models for notice in model.notices))
    return replace(first, scores=scores, classes=classes, notices=notices)


def to_policy(model: Model, regressor: str | None, kind: str) -> Policy:
    """The model as a Policy. `regressor` says what a regressor's outputs are; `kind` names the source."""
    heads = _heads(model, regressor)
    outputs = () if heads else tuple(map(Output, _action_names(len(model.scores.base))))
    provenance = {"imported_from": kind, **model.notes}
    body = _body(model.scores, heads)
    return Policy(inputs=model.inputs, body=body, heads=heads, outputs=outputs, provenance=provenance)


def _heads(model: Model, regressor: str | None) -> tuple[Head, ...]:
    if model.classes:
        names = _action_names(len(model.classes))
        return tuple(Head(name, tuple(values)) for name, values in zip(names, model.classes, strict=True))
    width = len(model.scores.base)
    if width == 1 and regressor == "q":
        raise DpicError("the regressor has one output, and Q-values need an output for each action")
    if model.scores.sorts and regressor == "q":
        raise DpicError("the regressor's outputs are sorted quantiles, and not Q-values")
    if width > 1 and regressor is None:
        raise DpicError(
            f"the regressor has {width} outputs: give --regressor q if they are the Q-values of {width} "
            "actions, or --regressor continuous if they are the actions themselves"
        )
    return (Head.numbered(width),) if regressor == "q" else ()


def _action_names(count: int) -> list[str]:
    return ["action"] if count == 1 else entry_names("action", count)


def _body(scores: Ensemble, heads: tuple[Head, ...]) -> Body:
    """The ensemble, or a single tree if that has only one and its leaves hold the scores themselves."""
    tree, rows = scores.members[0].tree, scores.members[0].score
    alone = len(scores.members) == 1 and rows.shape[1] == len(scores.base)
    if not alone or scores.sorts or scores.base.any() or (scores.divisor != 1).any():
        return scores
    if not heads:
        return ContinuousTree(tree, narrowed(rows.clip(-FLOAT32_MAX, FLOAT32_MAX), "float32").astype(float))
    best = [rows[:, columns].argmax(axis=1) for columns in head_columns(map(len, heads))]
    return DiscreteTree(tree, np.column_stack(best), score=rows)

"""scikit-learn's trees, forests and classic gradient boosting, from the records of their pickles."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpic.importers import routing
from dpic.importers.model import (
    MAX_NODES,
    SIGMOID_CUT,
    Model,
    against_cut,
    check_size,
    named_inputs,
    summed,
    unsupported,
)
from dpic.policy.actions import Inputs
from dpic.policy.bodies import Member
from dpic.policy.floats import Precision, floor_to
from dpic.policy.pickles import Record

State = dict[str, Any]

_NODE_FIELDS = {
    *("left_child", "right_child", "feature", "threshold", "missing_go_to_left"),
    *("impurity", "n_node_samples", "weighted_n_node_samples"),
}


def version(state: State) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", state["_sklearn_version"])[:2]))


def inputs_of(state: State, precision: Precision) -> Inputs:
    count = state["n_features_in_"] if "n_features_in_" in state else state["n_features_"]
    return named_inputs(count, state.get("feature_names_in_"), precision)


def read_tree(state: State) -> Model:
    model = _averaged(state, [state["tree_"]])
    return _with_probabilities(model, keep_best=True) if _holds_counts(state, model) else model


def read_forest(state: State) -> Model:
    model = _averaged(state, [estimator.state["tree_"] for estimator in state["estimators_"]])
    return _with_probabilities(model, keep_best=False) if _holds_counts(state, model) else model


def read_boosting(state: State) -> Model:
    width = state["estimators_"].shape[1]
    trees = _checked([estimator.state["tree_"] for estimator in state["estimators_"].ravel()])
    members = [
        _member(tree, state["learning_rate"] * tree.state["values"], place % width)
        for place, tree in enumerate(trees)
    ]
    scores = summed(members, _initial_scores(state, width))
    if "classes_" not in state:
        return Model(inputs_of(state, "float32"), scores)
    if width == 1:
        by_sign = version(state) >= (1, 4) or state["loss"] == "exponential"  # score >= 0, else p > 1 - p
        scores = against_cut(scores, -math.ulp(0) if by_sign else SIGMOID_CUT["float64"])
    return Model(inputs_of(state, "float32"), scores, (state["classes_"],))


def _averaged(state: State, trees: list[Record]) -> Model:
    """A tree holds a value for each node, target and class, with the classes padded to the most."""
    classes: tuple[Sequence[Any], ...] = ()
    if state.get("classes_") is not None:
        classes = (state["classes_"],) if state["n_outputs_"] == 1 else tuple(state["classes_"])
    sizes = np.array([len(target) for target in classes] or [1] * len(trees[0].state["values"][0]))
    used = np.arange(sizes.max()) < sizes[:, None]
    members = [_member(tree, tree.state["values"][:, used]) for tree in _checked(trees)]
    return Model(inputs_of(state, "float32"), summed(members, np.zeros(sizes.sum()), len(trees)), classes)


def _holds_counts(state: State, model: Model) -> bool:
    return bool(model.classes) and version(state) < (1, 4)


def _with_probabilities(model: Model, keep_best: bool) -> Model:
    """A forest divides its counts. A lone tree takes the greatest, so division must make no new tie."""

    def divided(counts: NDArray[np.float64]) -> NDArray[np.float64]:
        total = counts.sum(axis=1, keepdims=True)
        shares, best = counts / np.where(total == 0, 1, total), counts.argmax(axis=1)
        if keep_best:
            tied = np.flatnonzero(shares.argmax(axis=1) != best)
            shares[tied, best[tied]] = np.nextafter(shares[tied, best[tied]], 2)
        return shares

    starts = np.cumsum([len(target) for target in model.classes])[:-1]
    members = tuple(
        replace(member, score=np.hstack([divided(part) for part in np.split(member.score, starts, axis=1)]))
        for member in model.scores.members
    )
    return replace(model, scores=replace(model.scores, members=members))


def _checked(trees: list[Record]) -> list[Record]:
    check_size(sum(len(tree.state["nodes"]) for tree in trees), MAX_NODES, "nodes")
    return trees


def _member(tree: Record, score: NDArray[np.float64], column: int = 0) -> Member:
    nodes = tree.state["nodes"]
    fields = set(nodes.dtype.names)
    if unknown := fields - _NODE_FIELDS:
        raise unsupported(f"a scikit-learn tree with the node field {min(unknown)!r}")
    return routing.member(
        term=nodes["feature"],
        threshold=floor_to(nodes["threshold"], "float32"),
        nan_left=nodes["missing_go_to_left"] if "missing_go_to_left" in fields else np.zeros(len(nodes)),
        left=nodes["left_child"],
        right=nodes["right_child"],
        weight=nodes["weighted_n_node_samples"],
        score=score,
        column=column,
    )


def _initial_scores(state: State, width: int) -> NDArray[np.float64]:
    """What the `init` estimator gives, through the loss's link, in scikit-learn's own order of operations."""
    init = state["init_"]
    if isinstance(init, str) and init == "zero":
        return np.zeros(width)
    if init.name == "DummyRegressor":
        return np.asarray(init.state["constant_"], dtype=np.float64)
    if init.name != "DummyClassifier" or init.state["strategy"] != "prior":
        raise unsupported(f"gradient boosting with init={init.name}", "fit it with the default init")
    recent = version(state) >= (1, 4)
    margin = float(np.finfo(np.float64 if version(state) >= (1, 8) else np.float32).eps)
    prior = np.clip(init.state["class_prior_"], margin, 1 - margin)
    if width > 1:
        return np.log(prior / np.exp(np.log(prior).mean()) if recent else prior)
    logit = _logit(prior[1]) if recent else np.log(prior[1] / (1 - prior[1]))
    return np.array([0.5 * logit if state["loss"] == "exponential" else logit])


def _logit(p: float) -> float:
    """As SciPy computes it."""
    if 0.3 <= p <= 0.65:
        return math.log1p(2 * (p - 0.5)) - math.log1p(-2 * (p - 0.5))
    return math.log(p / (1 - p))

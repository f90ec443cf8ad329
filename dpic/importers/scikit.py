"""scikit-learn's trees, forests and classic gradient boosting, from the records of their pickles."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpic.base.errors import excerpt
from dpic.base.floats import Precision, floor_to
from dpic.base.limits import MAX_NODES, check_size
from dpic.base.signature import Inputs, head_columns
from dpic.files.pickles import Record
from dpic.importers import routing
from dpic.importers.corrections import with_library_ties
from dpic.importers.links import Softmax
from dpic.importers.model import (
    SIGMOID_CUT,
    Model,
    against_cut,
    check_known,
    named_inputs,
    summed,
    too_new,
    unsupported,
)
from dpic.importers.scikit_categories import (
    Codes,
    category_route,
    hash_is_odd,
    in_bitset,
    input_codes,
    with_text_noted,
)
from dpic.policy.bodies import Member
from dpic.policy.thresholds import upper_edges

State = dict[str, Any]

NEWEST = (1, 10)

_NODE_FIELDS = {
    *("left_child", "right_child", "feature", "threshold", "missing_go_to_left"),
    *("impurity", "n_node_samples", "weighted_n_node_samples", "left_cat_bitset", "split_kind"),
}
_TREE_FIELDS = {"max_depth", "node_count", "nodes", "values"}
_CATEGORY_TESTS = {1: in_bitset, 2: hash_is_odd}  # by `split_kind`, which is 0 for a threshold

# What the trees and forests of the newest version hold.
_ATTRIBUTES = {
    *("_sklearn_version", "criterion", "splitter", "max_depth", "min_samples_split", "min_samples_leaf"),
    *("min_weight_fraction_leaf", "max_features", "max_leaf_nodes", "random_state", "min_impurity_decrease"),
    *("class_weight", "ccp_alpha", "monotonic_cst", "categorical_features", "is_categorical_", "tree_"),
    *("_categorical_encoder", "_preprocessor", "_categorical_counts", "n_features_in_", "feature_names_in_"),
    *("n_outputs_", "classes_", "n_classes_", "max_features_", "estimator", "estimator_", "estimators_"),
    *("n_estimators", "estimator_params", "bootstrap", "oob_score", "n_jobs", "verbose", "warm_start"),
    *("max_samples", "_n_samples", "_n_samples_bootstrap", "_sample_weight", "oob_score_"),
    *("oob_decision_function_", "oob_prediction_"),
}


def version(state: State) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", state["_sklearn_version"])[:2]))


def check_boosting_version(state: State) -> None:
    """Releases have changed how boosting starts its sum and picks a class, and saved the same fields."""
    if version(state) > NEWEST:
        raise too_new("scikit-learn", version(state), NEWEST)


def _check_attributes(state: State) -> None:
    """A tree or forest of a later 1.x is read if it holds nothing new.

    In a known version, any other attribute is the user's own, which `predict` does not read.
    """
    if version(state)[0] > NEWEST[0]:
        raise too_new("scikit-learn", version(state), NEWEST)
    if version(state) > NEWEST:
        check_known(state, _ATTRIBUTES, f"scikit-learn {excerpt(state['_sklearn_version'])}'s attribute")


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
    check_boosting_version(state)
    width = state["estimators_"].shape[1]
    trees = _checked([estimator.state["tree_"] for estimator in state["estimators_"].ravel()])
    members = [
        _member(tree, state["learning_rate"] * tree.state["values"], {}, place % width)
        for place, tree in enumerate(trees)
    ]
    scores = summed(members, _initial_scores(state, width))
    if "classes_" not in state:
        return Model(inputs_of(state, "float32"), scores)
    if width == 1:
        by_sign = version(state) >= (1, 4) or state["loss"] == "exponential"  # score >= 0, else p > 1 - p
        scores = against_cut(scores, -math.ulp(0) if by_sign else SIGMOID_CUT["float64"])
    model = Model(inputs_of(state, "float32"), scores, (state["classes_"],))
    if width > 1 and version(state) < (1, 4):
        return with_library_ties(model, Softmax(by_logarithm=True))
    return model


def _averaged(state: State, trees: list[Record]) -> Model:
    """The mean of trees, which hold a value for each node, target and class, with the classes padded."""
    _check_attributes(state)
    classes: tuple[Sequence[Any], ...] = ()
    if state.get("classes_") is not None:
        classes = (state["classes_"],) if state["n_outputs_"] == 1 else tuple(state["classes_"])
    sizes = np.array([len(target) for target in classes] or [1] * len(trees[0].state["values"][0]))
    used = np.arange(sizes.max()) < sizes[:, None]
    codes = input_codes(state)
    members = [_member(tree, tree.state["values"][:, used], codes) for tree in _checked(trees)]
    inputs = inputs_of(state, "float64" if codes else "float32")
    return with_text_noted(Model(inputs, summed(members, np.zeros(sizes.sum()), len(trees)), classes), state)


def _holds_counts(state: State, model: Model) -> bool:
    return bool(model.classes) and version(state) < (1, 4)


def _with_probabilities(model: Model, keep_best: bool) -> Model:
    """The model with its counts divided by their sums. With `keep_best`, that makes no new tie."""

    def divided(counts: NDArray[np.float64]) -> NDArray[np.float64]:
        total = counts.sum(axis=1, keepdims=True)
        shares, best = counts / np.where(total == 0, 1, total), counts.argmax(axis=1)
        if keep_best:
            tied = np.flatnonzero(shares.argmax(axis=1) != best)
            shares[tied, best[tied]] = np.nextafter(shares[tied, best[tied]], 2)
        return shares

    targets = head_columns(map(len, model.classes))
    members = tuple(
        replace(member, score=np.hstack([divided(member.score[:, own]) for own in targets]))
        for member in model.scores.members
    )
    return replace(model, scores=replace(model.scores, members=members))


def _checked(trees: list[Record]) -> list[Record]:
    check_size(sum(len(tree.state["nodes"]) for tree in trees), MAX_NODES, "nodes")
    return trees


def _member(tree: Record, score: NDArray[np.float64], codes: dict[int, Codes], column: int = 0) -> Member:
    """Categories are looked up in double, before the inputs are rounded to float32 for the thresholds."""
    nodes = tree.state["nodes"]
    fields = nodes.dtype.names
    check_known(tree.state, _TREE_FIELDS, "a scikit-learn tree with the field")
    check_known(fields, _NODE_FIELDS, "a scikit-learn tree with the node field")
    routes = {}
    if "split_kind" in fields:
        special = np.flatnonzero((nodes["left_child"] >= 0) & (nodes["split_kind"] != 0))
        check_known(nodes["split_kind"][special].tolist(), _CATEGORY_TESTS, "scikit-learn's split_kind")
        for index, node in zip(special.tolist(), nodes[special], strict=True):
            test = partial(_CATEGORY_TESTS[int(node["split_kind"])], node["left_cat_bitset"].tolist())
            routes[index] = category_route(
                codes[int(node["feature"])], test, bool(node["missing_go_to_left"])
            )
    threshold = floor_to(nodes["threshold"], "float32")
    return routing.member(
        term=nodes["feature"],
        threshold=upper_edges(threshold) if codes else threshold,
        nan_left=nodes["missing_go_to_left"] if "missing_go_to_left" in fields else np.zeros(len(nodes)),
        left=nodes["left_child"],
        right=nodes["right_child"],
        weight=nodes["weighted_n_node_samples"],
        score=score,
        column=column,
        routes=routes,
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
        return np.asarray(np.log(prior / np.exp(np.log(prior).mean()) if recent else prior))
    logit = _logit(prior[1]) if recent else np.log(prior[1] / (1 - prior[1]))
    return np.array([0.5 * logit if state["loss"] == "exponential" else logit])


def _logit(p: float) -> float:
    """As SciPy computes it."""
    if 0.3 <= p <= 0.65:
        return math.log1p(2 * (p - 0.5)) - math.log1p(-2 * (p - 0.5))
    return math.log(p / (1 - p))

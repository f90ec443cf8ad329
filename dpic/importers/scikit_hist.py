"""scikit-learn's histogram-based gradient boosting, from the record of its pickle."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dpic.base.limits import MAX_NODES, check_size
from dpic.importers import routing
from dpic.importers.corrections import with_library_ties
from dpic.importers.links import Softmax
from dpic.importers.model import SIGMOID_CUT, Model, against_cut, check_known, summed, unsupported
from dpic.importers.scikit import State, check_boosting_version, inputs_of, version
from dpic.importers.scikit_categories import Codes, category_route, in_bitset, input_codes, with_text_noted
from dpic.policy.bodies import Member

_PLAIN_LOSSES = ("squared_error", "absolute_error", "quantile", "least_squares", "least_absolute_deviation")
_TREE_FIELDS = {"nodes", "binned_left_cat_bitsets", "raw_left_cat_bitsets"}
_NODE_FIELDS = {
    *("value", "count", "feature_idx", "num_threshold", "missing_go_to_left", "left", "right", "gain"),
    *("depth", "is_leaf", "bin_threshold", "is_categorical", "bitset_idx"),
}


@dataclass(frozen=True)
class _Encoding:
    """What happens to the inputs before the trees see them."""

    order: list[int]  # the input that each of the trees' features is
    codes: dict[int, Codes]  # for each categorical feature, the code of each known value
    truncates: bool  # whether 2.5 means category 2, or is unknown


def read_hist_boosting(state: State) -> Model:
    check_boosting_version(state)
    is_classifier = "classes_" in state
    if is_classifier and not isinstance(state["loss"], str):
        raise unsupported(f"a classifier with loss={state['loss']!r}")
    if not is_classifier and state["loss"] not in _PLAIN_LOSSES:
        raise unsupported(f"a regressor with loss={state['loss']!r}, whose output is not a sum of trees,")
    inputs = inputs_of(state, "float64")
    encoding = _encoding(state, len(inputs))
    trees = [(column, tree.state) for trees in state["_predictors"] for column, tree in enumerate(trees)]
    check_size(sum(len(tree["nodes"]) for _, tree in trees), MAX_NODES, "nodes")
    scores = summed(
        [_member(tree, column, encoding) for column, tree in trees], state["_baseline_prediction"]
    )
    model = Model(inputs, scores, (state["classes_"],) if is_classifier else ())
    model = model if encoding.truncates else with_text_noted(model, state)
    by_score = version(state) >= (1, 5)  # older versions compare probabilities
    if is_classifier and len(scores.base) == 1:
        return replace(model, scores=against_cut(scores, 0.0 if by_score else SIGMOID_CUT["float64"]))
    if is_classifier and not by_score:
        return with_library_ties(model, Softmax(by_logarithm=version(state) < (1, 1)))
    return model


def _encoding(state: State, count: int) -> _Encoding:
    if state.get("is_categorical_") is None:
        return _Encoding(list(range(count)), {}, truncates=False)
    categorical = np.flatnonzero(state["is_categorical_"]).tolist()
    if state.get("_preprocessor") is None:  # before version 1.4, the values were the codes
        known = state["_bin_mapper"].state["bin_thresholds_"]
        codes = {feature: {value: int(value) for value in known[feature].tolist()} for feature in categorical}
        return _Encoding(list(range(count)), codes, truncates=True)
    codes = dict(enumerate(input_codes(state).values()))
    return _Encoding(categorical + np.flatnonzero(~state["is_categorical_"]).tolist(), codes, truncates=False)


def _member(tree: State, column: int, encoding: _Encoding) -> Member:
    nodes = tree["nodes"]
    check_known(tree, _TREE_FIELDS, "a scikit-learn tree with the field")
    check_known(nodes.dtype.names, _NODE_FIELDS, "a scikit-learn tree with the node field")
    is_split = nodes["is_leaf"] == 0
    routes = {
        index: _route(nodes[index], tree["raw_left_cat_bitsets"], encoding)
        for index in np.flatnonzero(is_split & (nodes["is_categorical"] != 0)).tolist()
    }
    return routing.member(
        term=np.take(encoding.order, nodes["feature_idx"]),
        threshold=nodes["num_threshold"],
        nan_left=nodes["missing_go_to_left"],
        left=np.where(is_split, nodes["left"].astype(np.int64), -1),
        right=nodes["right"],
        weight=nodes["count"],
        score=nodes["value"],
        column=column,
        routes=routes,
    )


def _route(node: np.void, bitsets: np.ndarray, encoding: _Encoding) -> routing.Route:
    codes, words = encoding.codes[int(node["feature_idx"])], bitsets[node["bitset_idx"]].tolist()
    return category_route(
        codes, partial(in_bitset, words), bool(node["missing_go_to_left"]), encoding.truncates
    )

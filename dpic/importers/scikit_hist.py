"""scikit-learn's histogram-based gradient boosting, from the record of its pickle."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dpic.importers import routing
from dpic.importers.model import MAX_NODES, SIGMOID_CUT, Model, against_cut, check_size, summed, unsupported
from dpic.importers.scikit import State, inputs_of, version
from dpic.policy.bodies import Member

_PLAIN_LOSSES = ("squared_error", "absolute_error", "quantile", "least_squares", "least_absolute_deviation")


@dataclass(frozen=True)
class _Encoding:
    """What happens to the inputs before the trees see them."""

    order: list[int]  # the input that each of the trees' features is
    codes: dict[int, dict[float, int]]  # for each categorical feature, the code of each known value
    truncates: bool  # whether 2.5 means category 2, or is unknown


def read_hist_boosting(state: State) -> Model:
    is_classifier = "classes_" in state
    if not is_classifier and state["loss"] not in _PLAIN_LOSSES:
        raise unsupported(f"a regressor with loss={state['loss']!r}, whose output is not a sum of trees,")
    inputs = inputs_of(state, "float64")
    encoding = _encoding(state, len(inputs))
    trees = [(column, tree.state) for trees in state["_predictors"] for column, tree in enumerate(trees)]
    check_size(sum(len(tree["nodes"]) for _, tree in trees), MAX_NODES, "nodes")
    scores = summed(
        [_member(tree, column, encoding) for column, tree in trees], state["_baseline_prediction"]
    )
    if not is_classifier:
        return Model(inputs, scores)
    if len(scores.base) == 1:  # score > 0; in old versions, p > 1 - p
        scores = against_cut(scores, 0.0 if version(state) >= (1, 5) else SIGMOID_CUT["float64"])
    return Model(inputs, scores, (state["classes_"],))


def _encoding(state: State, count: int) -> _Encoding:
    if state.get("is_categorical_") is None:
        return _Encoding(list(range(count)), {}, truncates=False)
    categorical = np.flatnonzero(state["is_categorical_"]).tolist()
    if state.get("_preprocessor") is None:  # before version 1.4, the values were the codes
        known = state["_bin_mapper"].state["bin_thresholds_"]
        codes = {feature: {value: int(value) for value in known[feature].tolist()} for feature in categorical}
        return _Encoding(list(range(count)), codes, truncates=True)
    (_, encoder, _), *_ = state["_preprocessor"].state["transformers_"]
    codes = {}
    for feature, values in enumerate(encoder.state["categories_"]):
        if any(isinstance(value, str) for value in values):
            raise unsupported(
                f"input {categorical[feature]}, whose categories are text,", "fit the model on their codes"
            )
        codes[feature] = {float(v): code for code, v in enumerate(values) if v is not None and v == v}
    return _Encoding(categorical + np.flatnonzero(~state["is_categorical_"]).tolist(), codes, truncates=False)


def _member(tree: State, column: int, encoding: _Encoding) -> Member:
    nodes = tree["nodes"]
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
    unknown_goes_left = bool(node["missing_go_to_left"])

    def goes_left(value: float) -> bool:
        code = codes.get(value // 1 if encoding.truncates else value)
        return unknown_goes_left if code is None else bool(words[code // 32] >> code % 32 & 1)

    marks = [*codes, *(value + 1 for value in codes if encoding.truncates)]
    return routing.Route(goes_left, routing.edges_around(marks, "float64"))

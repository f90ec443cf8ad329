"""LightGBM's text format, which its pickles hold too."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpic.base.errors import DpicError
from dpic.base.floats import nearest
from dpic.base.limits import MAX_SCORES, check_size
from dpic.importers import routing
from dpic.importers.categories import listed_categories
from dpic.importers.corrections import with_library_ties
from dpic.importers.links import Sigmoids, Softmax
from dpic.importers.model import (
    SIGMOID_CUT,
    Model,
    against_cut,
    check_known,
    named_inputs,
    summed,
    unsupported,
)
from dpic.importers.options import Options
from dpic.policy.bodies import Member

Fields = dict[str, str]

_TINY = nearest(1e-35, "float32")  # an input no larger than this in size is read as zero
_BELOW_TINY = math.nextafter(-_TINY, -math.inf)

_CATEGORICAL, _DEFAULT_LEFT, _ZERO_IS_MISSING, _NAN_IS_MISSING = 1, 2, 4, 8  # the bits of `decision_type`

_PLAIN_OBJECTIVES = {"regression", "regression_l1", "huber", "fair", "quantile", "mape", "custom"}

_VERSIONS = {"v2", "v3", "v4"}
_HEADER_FIELDS = {
    *("tree", "version", "num_class", "num_tree_per_iteration", "label_index", "max_feature_idx"),
    *("objective", "average_output", "feature_names", "monotone_constraints", "feature_infos", "tree_sizes"),
}
_TREE_FIELDS = {
    *("Tree", "num_leaves", "num_cat", "split_feature", "split_gain", "threshold", "decision_type"),
    *("left_child", "right_child", "leaf_value", "leaf_weight", "leaf_count", "internal_value"),
    *("internal_weight", "internal_count", "cat_boundaries", "cat_threshold", "is_linear", "shrinkage"),
}
_CLASSIFIER_SETTINGS = {
    "binary": {"sigmoid"},
    "multiclass": {"num_class"},
    "multiclassova": {"num_class", "sigmoid"},
}


def read_estimator(state: dict[str, Any]) -> Model:
    """An `LGBMClassifier` or `LGBMRegressor`."""
    if state["_other_params"].get("pred_early_stop"):
        raise unsupported("LightGBM's pred_early_stop")
    model = _read_pickled(state["_Booster"].state)
    labels = state.get("_classes")
    if (labels is not None) != bool(model.classes):
        objective = state["_objective"] if isinstance(state["_objective"], str) else "of your own"
        raise unsupported(
            f"a LightGBM {'regressor' if model.classes else 'classifier'} with the objective {objective}"
        )
    if labels is not None and len(labels) != len(model.classes[0]):
        raise unsupported(f"a LightGBM model with {len(model.classes[0])} scores and {len(labels)} labels")
    return model if labels is None else replace(model, classes=(labels,))


def read_booster(state: dict[str, Any], options: Options) -> Model:
    return _with_labels(_read_pickled(state), options.classes)


def read_text(text: str, options: Options) -> Model:
    return _with_labels(_read(text), options.classes)


def _with_labels(model: Model, labels: Sequence[Any] | None) -> Model:
    """A booster's model with the user's labels, if any, for the classes that it only numbers."""
    if not model.classes:
        return model
    count = len(model.classes[0])
    if labels is not None and len(labels) != count:
        raise DpicError(f"the model has {count} classes, but --classes gives {len(labels)}")
    notice = (
        f"LightGBM saves no labels, so the classes are taken as 0 to {count - 1}. "
        "Give the estimator's classes_ with --classes A,B,... (in Python, classes=)"
    )
    classes = model.classes if labels is None else (labels,)
    return replace(model, classes=classes, left_open={"classes": notice})


def _read_pickled(state: dict[str, Any]) -> Model:
    """A pickle holds every iteration, but `predict` stops at the best."""
    text = state["_handle"] if "_handle" in state else state["handle"]
    return _read(text, state["best_iteration"])


def _read(text: str, best_iteration: int = 0) -> Model:
    body, end, tail = text.replace("\r\n", "\n").partition("\nend of trees")
    if not end:
        raise ValueError("it ends too soon")
    header, *trees = map(_fields, re.split(r"\n(?=Tree=)", body))
    check_known([header["version"]], _VERSIONS, "LightGBM's format version")
    check_known(header, _HEADER_FIELDS, "LightGBM's field")
    if "\nparser:\n" in tail:
        raise unsupported("LightGBM's parser_config_file, which transforms the inputs,")
    width = check_size(int(header["num_tree_per_iteration"]), MAX_SCORES, "scores")
    if best_iteration > 0:
        trees = trees[: best_iteration * width]
    members = [_member(tree, place % width) for place, tree in enumerate(trees)]
    scores = summed(members, np.zeros(width), len(trees) // width if "average_output" in header else 1)

    names = header["feature_names"].split(" ")
    numbered = names == [f"Column_{index}" for index in range(len(names))]
    inputs = named_inputs(int(header["max_feature_idx"]) + 1, None if numbered else names, "float64")
    categories = json.loads(tail.partition("\npandas_categorical:")[2].strip() or "null")
    model = Model(inputs, scores, notes=listed_categories(categories or []))
    return _with_objective(model, header.get("objective", "custom"))


def _fields(block: str) -> Fields:
    return dict(line.partition("=")[::2] for line in block.split("\n") if line)


def _with_objective(model: Model, objective: str) -> Model:
    name, *settings = objective.split()
    if name in _PLAIN_OBJECTIVES and not settings:
        return model
    values = dict(setting.partition(":")[::2] for setting in settings)
    if set(values) != _CLASSIFIER_SETTINGS.get(name):
        raise unsupported(f"LightGBM's objective {objective!r}")
    slope = float(values.get("sigmoid", 1))
    if not 0 < slope < math.inf:
        raise ValueError(f"its sigmoid is {slope}")
    if name == "binary":
        return replace(model, scores=against_cut(model.scores, _cut(slope)), classes=((0, 1),))
    model = replace(model, classes=(range(len(model.scores.base)),))
    return with_library_ties(model, Softmax() if name == "multiclass" else Sigmoids(slope))


def _cut(slope: float) -> float:
    """The greatest score for which `1 / (1 + exp(-slope * score))` is not above one half."""
    limit = SIGMOID_CUT["float64"]
    near = limit / slope
    candidates = (near + steps * math.ulp(near) / 2 for steps in range(-4, 5))
    return max(score for score in candidates if slope * score <= limit)


def _member(tree: Fields, column: int) -> Member:
    """LightGBM numbers splits and leaves apart. Here the leaves follow the splits."""
    if tree.get("is_linear", "0") != "0":
        raise unsupported("LightGBM's linear_tree", "fit the model with linear_tree=False")
    check_known(tree, _TREE_FIELDS, "LightGBM's tree field")
    value = _numbers(tree, "leaf_value", float)
    feature, kind, left, right = (
        _numbers(tree, key, int) for key in ("split_feature", "decision_type", "left_child", "right_child")
    )
    threshold, count = _numbers(tree, "threshold", float), _numbers(tree, "leaf_count", float)
    check_known(kind.tolist(), range(_ZERO_IS_MISSING | _NAN_IS_MISSING), "LightGBM's decision_type")
    n_splits, n_leaves = len(feature), len(value)
    nan_left = (
        np.where(kind & (_ZERO_IS_MISSING | _NAN_IS_MISSING), kind & _DEFAULT_LEFT, threshold >= 0) != 0
    )
    tiny = (threshold >= -_TINY) & (threshold <= _TINY)
    edge = np.where(tiny, np.where(threshold < 0, _BELOW_TINY, _TINY), threshold)

    routes = {}
    for split in np.flatnonzero(kind & (_CATEGORICAL | _ZERO_IS_MISSING)).tolist():
        if kind[split] & _CATEGORICAL:
            routes[split] = _category_route(tree, int(threshold[split]))
        else:
            routes[split] = _zero_route(float(threshold[split]), bool(nan_left[split]))

    def with_leaves(of_splits: NDArray[Any]) -> NDArray[Any]:
        return np.concatenate([of_splits, np.full(n_leaves, -1)])

    return routing.member(
        term=with_leaves(feature),
        threshold=with_leaves(edge),
        nan_left=with_leaves(nan_left),
        left=with_leaves(np.where(left < 0, n_splits + ~left, left)),
        right=with_leaves(np.where(right < 0, n_splits + ~right, right)),
        weight=np.concatenate([np.zeros(n_splits), count if n_splits else [1]]),
        score=np.concatenate([np.zeros(n_splits), value]),
        column=column,
        routes=routes,
    )


def _numbers(tree: Fields, key: str, kind: type) -> NDArray[Any]:
    return np.array(tree[key].split(), dtype=kind)


def _zero_route(threshold: float, default_left: bool) -> routing.Route:
    def goes_left(value: float) -> bool:
        return value <= threshold if abs(value) > _TINY else default_left

    return routing.Route(goes_left, (_BELOW_TINY, _TINY, threshold))


def _category_route(tree: Fields, number: int) -> routing.Route:
    """A value is cut toward zero, so all between -1 and 1 are category 0. NaN goes right."""
    start, stop = _numbers(tree, "cat_boundaries", int)[number : number + 2]
    words = _numbers(tree, "cat_threshold", int)[start:stop].astype("<u4")
    members = np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little"))
    chosen = set(members.tolist())

    def goes_left(value: float) -> bool:
        return math.isfinite(value) and int(value) in chosen

    return routing.Route(goes_left, [-1.0, *routing.edges_around([members, members + 1], "float64")])

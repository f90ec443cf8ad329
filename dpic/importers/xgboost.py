"""XGBoost's model schema, as JSON or UBJSON, which its pickles hold too. It computes in float32."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dpic.base.floats import below, narrowed, nearest
from dpic.base.limits import MAX_SCORES, check_size
from dpic.files import ubjson
from dpic.importers import routing
from dpic.importers.categories import listed_categories
from dpic.importers.corrections import with_library_ties
from dpic.importers.links import Softmax, c_math
from dpic.importers.model import (
    SIGMOID_CUT,
    Model,
    against_cut,
    check_known,
    named_inputs,
    summed,
    unsupported,
)
from dpic.importers.options import NO_OPTIONS, Options
from dpic.importers.xgboost_schema import check_schema, version
from dpic.policy.bodies import Ensemble, Member

Data = dict[str, Any]

_LEAST_CHANCE = np.float32(1e-6)

_PLAIN_OBJECTIVES = {
    *("reg:squarederror", "reg:linear", "reg:squaredlogerror", "reg:pseudohubererror"),
    *("reg:absoluteerror", "reg:quantileerror", "reg:expectileerror", "binary:logitraw"),
}
_MULTICLASS = ("multi:softprob", "multi:softmax")  # the second compares the scores themselves
# The score above which a classifier says 1. XGBClassifier compares even a raw score with one half.
_CUTS = {
    "binary:logistic": SIGMOID_CUT["float32"],
    "reg:logistic": SIGMOID_CUT["float32"],
    "binary:hinge": 0.0,
    "binary:logitraw": 0.5,
}

_MISSING_NOTICE = (
    "XGBoost does not save which value means missing, so only NaN does. "
    "Give the model's own with --missing VALUE, or confirm with --missing nan (in Python, missing=)"
)
_ITERATIONS_NOTICE = (
    "training stopped early. All {} trees are used, as by Booster.predict, where an estimator uses the first "
    "{}. Choose with --iterations best or --iterations all (in Python, iterations=)"
)


def read_estimator(state: Data) -> Model:
    """An `XGBClassifier` or `XGBRegressor`, or their random forests."""
    settings = {"missing": state["missing"], "classes_": state.get("classes_")}
    settings["_estimator_type"] = "classifier" if "n_classes_" in state else "regressor"
    return _read(_unpacked(state["_Booster"].state), settings, NO_OPTIONS)


def read_booster(state: Data, options: Options) -> Model:
    return _read(_unpacked(state), {}, options)


def read_data(data: Data, options: Options) -> Model:
    """The model in a JSON or UBJSON file. One that an estimator saved is read as that estimator."""
    saved = json.loads(data["learner"]["attributes"].get("scikit_learn", "{}"))
    if "_estimator_type" not in saved and "type" in saved:  # old versions name the class
        saved["_estimator_type"] = "classifier" if saved["type"].endswith("Classifier") else "regressor"
    return _read(data, saved, options)


def _unpacked(booster: Data) -> Data:
    buffer = booster["handle"]
    if not buffer.startswith(b"{"):
        raise unsupported("a pickle of XGBoost's retired binary format", "use save_model('model.json')")
    data = json.loads(buffer) if buffer.startswith(b'{"') else ubjson.parse(buffer, "its booster")
    return dict(data["Model"])


def _read(data: Data, estimator: Data, options: Options) -> Model:
    """`estimator` has any settings of the scikit-learn wrapper, whose `predict` is not the booster's."""
    learner, objective = data["learner"], data["learner"]["objective"]["name"]
    if objective not in (*_PLAIN_OBJECTIVES, *_CUTS, *_MULTICLASS):
        raise unsupported(f"XGBoost's objective {objective!r}")
    check_schema(data)
    booster, shape = learner["gradient_booster"], learner["learner_model_param"]
    forest = booster.get("gbtree", booster)["model"]
    width = check_size(max(int(shape["num_class"]), int(shape.get("num_target", 1))), MAX_SCORES, "scores")
    base = np.broadcast_to(_base_margin(shape["base_score"], objective), width)

    missing = estimator.get("missing", options.missing)
    missing = math.nan if missing is None else nearest(missing, "float32")
    trees = list(zip(forest["trees"], forest["tree_info"], strict=True))
    best = _tree_count(forest, learner["attributes"].get("best_iteration"), width)
    used = best if options.iterations == "best" or (estimator and not options.iterations) else len(trees)
    members = [_member(tree, column, missing) for tree, column in trees[:used]]
    weights = booster.get("weight_drop", forest.get("weight_drop"))
    if weights is not None:
        members = _weighted(members, weights, base, in_place=bool(estimator) and booster["name"] == "dart")

    doubts = {} if "missing" in estimator else {"missing": _MISSING_NOTICE}
    if not estimator:
        doubts["iterations"] = _ITERATIONS_NOTICE.format(len(trees), best) if best < len(trees) else ""
    model = Model(
        named_inputs(int(shape["num_feature"]), learner.get("feature_names"), "float32"),
        summed(members, base, precision="float32"),
        notes=_categories(forest),
        left_open=doubts,
    )
    if objective == "reg:quantileerror" and width > 1 and version(data) >= (3, 4):
        model = replace(model, scores=replace(model.scores, sorts=True))
    return _with_objective(model, objective, estimator)


def _with_objective(model: Model, objective: str, estimator: Data) -> Model:
    scores: Ensemble = model.scores
    width, role = len(scores.base), estimator.get("_estimator_type")
    labels = estimator.get("classes_")
    if objective == "reg:expectileerror" and width > 1:
        raise unsupported("reg:expectileerror with several expectiles, which are not sums of trees,")
    if role != "classifier" and objective in _PLAIN_OBJECTIVES:
        return model
    if role != "regressor" and objective in _MULTICLASS:
        model = replace(model, classes=(range(width) if labels is None else labels,))
        return with_library_ties(model, Softmax()) if objective == "multi:softprob" else model
    if objective in _CUTS and (role == "classifier" or (role is None and objective.startswith("binary:"))):
        classes = ((0, 1) if labels is None else labels,) * width
        return replace(model, scores=against_cut(scores, _CUTS[objective]), classes=classes)
    raise unsupported(f"an XGBoost {role or 'model'} with the objective {objective!r}")


def _float32(values: ArrayLike) -> NDArray[np.floating]:
    return narrowed(np.asarray(values, dtype=np.float64), "float32")


def _base_margin(base_score: str, objective: str) -> NDArray[np.floating]:
    """A logistic model stores a probability, and takes its logit each time that it is loaded."""
    base = _float32([float(number) for number in base_score.strip("[]").split(",")])
    if not objective.endswith(":logistic"):
        return base
    return -c_math("log", 1 / base.clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE) - 1)


def _tree_count(forest: Data, best_iteration: str | None, width: int) -> int:
    if best_iteration is None:
        return len(forest["trees"])
    rounds = int(best_iteration) + 1
    if "iteration_indptr" in forest:
        return int(forest["iteration_indptr"][: rounds + 1][-1])
    return rounds * width * int(forest["gbtree_model_param"].get("num_parallel_tree", 1))


def _weighted(members: list[Member], weights: ArrayLike, base: NDArray[Any], in_place: bool) -> list[Member]:
    """DART scales each tree. Before 3.3, estimators predict `in_place`: they add the base and take it off."""
    scaled = []
    for member, weight in zip(members, _float32(weights)[: len(members)], strict=True):
        score = _float32(member.score)
        if in_place:
            score = (base[member.columns] + score) - base[member.columns]
        scaled.append(replace(member, score=(score * weight).astype(np.float64)))
    return scaled


def _categories(forest: Data) -> Data:
    columns: list[Sequence[Any]] = []
    for column in forest.get("cats", {}).get("enc", ()):
        values = np.asarray(column.get("utf8_bytes", column.get("values")))
        if "offsets" not in column:
            columns.append(values.tolist())
        elif len(values):
            text = values.astype(np.uint8).tobytes()
            columns.append(
                [text[start:end].decode(errors="replace") for start, end in pairwise(column["offsets"])]
            )
    return listed_categories(columns)


def _member(tree: Data, column: int, missing: float) -> Member:
    """A split goes left below its condition. In a leaf, the condition's place holds the score."""
    left, condition = np.asarray(tree["left_children"]), _float32(tree["split_conditions"])
    check_known(np.unique(tree.get("split_type", ())).tolist(), (0, 1), "XGBoost's split_type")
    size = int(tree["tree_param"]["size_leaf_vector"])
    if size <= 1:
        score = condition
    elif "leaf_weights" in tree:  # a leaf's right child is then its row
        score = _float32(tree["leaf_weights"]).reshape(-1, size)[
            np.where(left < 0, tree["right_children"], 0)
        ]
    else:
        score = _float32(tree["base_weights"]).reshape(-1, size)

    places = zip(*(tree.get(f"categories_{key}", ()) for key in ("nodes", "segments", "sizes")), strict=True)
    sets = {int(node): set(map(int, tree["categories"][start : start + n])) for node, start, n in places}
    special = (left >= 0) & ((condition == -math.inf) | (not math.isnan(missing)))
    routes = {
        node: _route(float(condition[node]), sets.get(node), bool(tree["default_left"][node]), missing)
        for node in sorted({*sets, *np.flatnonzero(special).tolist()})
        if left[node] >= 0
    }
    return routing.member(
        term=tree["split_indices"],
        threshold=below(condition, "float32"),
        nan_left=tree["default_left"],
        left=left,
        right=tree["right_children"],
        weight=_float32(tree["sum_hessian"]) if "sum_hessian" in tree else np.ones(len(left)),
        score=score,
        column=column,
        routes=routes,
    )


def _route(condition: float, chosen: set[int] | None, default_left: bool, missing: float) -> routing.Route:
    """The `chosen` categories go right. A value is cut toward zero, but a negative one is no category."""

    def goes_left(value: float) -> bool:
        if math.isnan(value) or value == missing:
            return default_left
        return value < condition if chosen is None else not (0 <= value < 2**24 and int(value) in chosen)

    marks = [condition] if chosen is None else [*chosen, *(category + 1 for category in chosen)]
    marks += [] if math.isnan(missing) else [missing]
    return routing.Route(goes_left, routing.edges_around(_float32(marks), "float32"))

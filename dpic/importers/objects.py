"""From what a file held, or from a live estimator, to the reader for its kind.

A live estimator is pickled and read back as inert records, so that it takes the same path as a file.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable
from typing import Any

import numpy as np

from dpic.base.errors import DpicError, excerpt
from dpic.base.limits import MAX_SCORES, check_size
from dpic.files.pickles import Record, unpickle
from dpic.importers import lightgbm, scikit, scikit_hist, xgboost
from dpic.importers.model import Model, side_by_side, to_policy, unsupported
from dpic.importers.options import NO_OPTIONS, Options
from dpic.policy.policy import Policy

_NOT_FITTED = "has not been fitted; call fit before saving or loading it"
_WHAT_IS_READ = "dpic reads decision trees, random forests, extra trees and gradient boosting"
_NETWORK = "a teacher's network becomes a tree through dpic distill"

# What a reader raises where a field is missing, or is not what the library writes there.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


def from_live(estimator: object, regressor: str | None, options: Options = NO_OPTIONS) -> Policy:
    kind = type(estimator)
    if kind.__name__ == "DpicTree":
        raise DpicError(f"the DpicTree {_NOT_FITTED}")
    _reader(Record(kind.__module__, kind.__name__))
    try:
        data = pickle.dumps(estimator, protocol=4)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise DpicError(f"the {kind.__name__} cannot be read, as it cannot be pickled: {error}") from error
    return from_contents(unpickle(data, f"the {kind.__name__}"), kind.__name__, regressor, options)


def from_contents(contents: Any, name: str, regressor: str | None, options: Options) -> Policy:
    """The policy in a pickle's record, LightGBM's text or XGBoost's JSON. `name` is for messages."""
    try:
        with np.errstate(all="ignore"):
            kind, model = _read(contents, options)
            if needless := options.given.difference(model.left_open):
                raise DpicError(f"--{min(needless)} does not apply, as this {kind} leaves no doubt about it")
            policy = to_policy(model, regressor, kind)
    except DpicError as error:
        raise DpicError(f"{name}: {error}") from error
    except _MALFORMED as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise DpicError(f"{name} is not a valid model: {excerpt(cause)}") from error
    assumed = [text for option, text in model.left_open.items() if text and option not in options.given]
    for notice in (*(text + options.advice for text in assumed), *model.notices):
        options.notify(f"{name}: {notice}")
    return policy


def _read(contents: Any, options: Options) -> tuple[str, Model]:
    if isinstance(contents, Record):
        return f"{_package(contents)} {contents.name}", _from_record(contents, options)
    if isinstance(contents, str):
        return "lightgbm model file", lightgbm.read_text(contents, options)
    if isinstance(contents, dict) and "learner" in contents:
        return "xgboost model file", xgboost.read_data(contents, options)
    if isinstance(contents, dict) and "tree_info" in contents:
        raise unsupported("the JSON of LightGBM's dump_model", "use save_model('model.txt')")
    if isinstance(contents, list) and contents and isinstance(contents[0], dict) and "nodeid" in contents[0]:
        raise unsupported("XGBoost's dump, which lacks the base score,", "use save_model('model.json')")
    found = type(contents).__name__
    raise DpicError(f"it holds a {found}, where a policy or a fitted model must stand alone; {_NETWORK}")


def _from_record(record: Record, options: Options = NO_OPTIONS) -> Model:
    fitted, read = _reader(record)
    if fitted and record.state.get(fitted) is None:
        raise DpicError(f"the {record.name} {_NOT_FITTED}")
    return read(record.state, options) if record.name == "Booster" else read(record.state)


def _package(record: Record) -> str:
    return record.module.partition(".")[0]


def _reader(record: Record) -> tuple[str | None, Callable[..., Model]]:
    """The attribute that only a fitted estimator has, and the function that reads its state."""
    package, family = _package(record), record.name.removesuffix("Classifier").removesuffix("Regressor")
    if (package, family) in _READERS:
        return _READERS[package, family]
    if package == "dpic":
        raise unsupported(f"a pickled {record.name}", "write the policy with its own save('tree.pkl')")
    is_estimator = package in ("sklearn", "lightgbm", "xgboost", "catboost")
    raise unsupported(repr(record), _WHAT_IS_READ if is_estimator else f"{_WHAT_IS_READ}, and {_NETWORK}")


def _read_multi_output(state: dict[str, Any]) -> Model:
    check_size(len(state["estimators_"]), MAX_SCORES, "outputs")
    if any(estimator.name.startswith("MultiOutput") for estimator in state["estimators_"]):
        raise unsupported("one multi-output estimator inside another")
    return side_by_side([_from_record(estimator) for estimator in state["estimators_"]])


def _read_pipeline(state: dict[str, Any]) -> Model:
    *steps, (_, estimator) = state["steps"]
    for _, step in steps:
        if isinstance(step, Record):
            raise unsupported(
                f"a Pipeline with the step {step.name}",
                "fit the model on the raw inputs, as trees need no scaling, "
                "or save pipeline[-1] and transform the inputs yourself",
            )
    return _from_record(estimator)


def _read_search(state: dict[str, Any]) -> Model:
    return _from_record(state["best_estimator_"])


_READERS: dict[tuple[str, str], tuple[str | None, Callable[..., Model]]] = {
    ("sklearn", "DecisionTree"): ("tree_", scikit.read_tree),
    ("sklearn", "ExtraTree"): ("tree_", scikit.read_tree),
    ("sklearn", "RandomForest"): ("estimators_", scikit.read_forest),
    ("sklearn", "ExtraTrees"): ("estimators_", scikit.read_forest),
    ("sklearn", "GradientBoosting"): ("estimators_", scikit.read_boosting),
    ("sklearn", "HistGradientBoosting"): ("_predictors", scikit_hist.read_hist_boosting),
    ("sklearn", "MultiOutput"): ("estimators_", _read_multi_output),
    ("sklearn", "Pipeline"): (None, _read_pipeline),
    ("sklearn", "GridSearchCV"): ("best_estimator_", _read_search),
    ("sklearn", "RandomizedSearchCV"): ("best_estimator_", _read_search),
    ("lightgbm", "LGBM"): ("_Booster", lightgbm.read_estimator),
    ("lightgbm", "Booster"): (None, lightgbm.read_booster),
    ("xgboost", "XGB"): ("_Booster", xgboost.read_estimator),
    ("xgboost", "XGBRF"): ("_Booster", xgboost.read_estimator),
    ("xgboost", "Booster"): (None, xgboost.read_booster),
}

"""A policy as plain data with a format version: `tree.pkl`, `tree.json` and the digest."""

from __future__ import annotations

import hashlib
import json
import math
import os
import pickle
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpic.base import storage
from dpic.base.errors import DpicError
from dpic.expressions import expression as ex
from dpic.policy.bodies import Body, ContinuousTree, DiscreteTree
from dpic.policy.function import Function
from dpic.policy.shield import Limit
from dpic.policy.tree import Tree

FORMAT = "dpic-policy"
VERSION = 3


def check_name(path: storage.PathLike) -> None:
    """Refuse a name that promises another kind of file, such as `policy.c`."""
    if os.path.splitext(path)[1].lower() not in ("", ".pkl", ".pickle", ".json"):
        raise DpicError(
            f"cannot write {path}: a policy is .pkl or .json; dpic compile gives code or rule text"
        )


def save(policy: Function, provenance: Mapping[str, Any], path: storage.PathLike) -> None:
    """Write JSON if the name ends in `.json`, else a pickle of the same data."""
    check_name(path)
    data = {"format": FORMAT, "version": VERSION, "provenance": provenance, **_function_data(policy)}
    if os.fspath(path).lower().endswith(".json"):
        lines = (f" {json.dumps(key)}: {json.dumps(value, default=_listed)}" for key, value in data.items())
        storage.write(path, "{\n" + ",\n".join(lines) + "\n}\n")
    else:  # through JSON, so that both files hold the same data, and equal policies give equal bytes
        storage.write(path, pickle.dumps(json.loads(json.dumps(data, default=_listed)), protocol=4))


def digest(policy: Function) -> str:
    """SHA-256 of all but the provenance."""

    def hashed(values: NDArray[Any]) -> str:
        return hashlib.sha256(values.astype("<f8").tobytes()).hexdigest()

    return hashlib.sha256(json.dumps(_function_data(policy), default=hashed).encode()).hexdigest()


def _number(value: float) -> float | str:
    """JSON has no infinity."""
    return str(value) if math.isinf(value) else value


def _listed(values: NDArray[Any]) -> list[Any]:
    flat = values.ravel().tolist()
    return list(map(_number, flat)) if np.isinf(values).any() else flat


def _function_data(policy: Function) -> dict[str, Any]:
    """Plain data, but with the arrays left as arrays. What a policy lacks of later formats is left out."""
    places = {feature: place for place, feature in enumerate(policy.features)}

    def plain(part: Any) -> Any:
        if isinstance(part, Limit):
            return {"value": plain(part.value), "strict": part.strict}
        return expression_data(part, places) if isinstance(part, ex.Expression) else part

    whole = {"whole": [each and vars(each) for each in policy.inputs.whole]} if policy.inputs.whole else {}
    features = [{"name": feature.name, "value": plain(feature.part)} for feature in places]
    return {
        "inputs": {"names": policy.inputs.names, "precision": policy.inputs.precision, **whole},
        **({"features": features} if features else {}),
        "heads": [{"name": h.name, "values": h.values, "labels": h.labels} for h in policy.heads],
        "outputs": [vars(output) for output in policy.outputs],
        "guards": [{key: plain(part) for key, part in vars(guard).items()} for guard in policy.guards],
        "clamps": [{key: plain(part) for key, part in vars(clamp).items()} for clamp in policy.clamps],
        "body": _body_data(policy.body, plain),
    }


def _body_data(body: Body, plain: Callable[[Any], Any]) -> dict[str, Any]:
    if isinstance(body, DiscreteTree):
        leaves = {"action": body.action, "cost": body.cost, "score": body.score}
        return {"kind": "discrete", "tree": _tree_data(body.tree, plain), **leaves}
    if isinstance(body, ContinuousTree):
        formula = [list(map(plain, row)) for row in body.formula]
        return {
            "kind": "continuous",
            "tree": _tree_data(body.tree, plain),
            "constant": body.constant,
            "formula": formula,
        }
    members = [
        {"tree": _tree_data(m.tree, plain), "score": m.score, "column": m.column} for m in body.members
    ]
    totals = {"base": body.base, "divisor": body.divisor, "precision": body.precision}
    return {"kind": "ensemble", **totals, **({"sorts": True} if body.sorts else {}), "members": members}


def _tree_data(tree: Tree, plain: Callable[[Any], Any]) -> dict[str, Any]:
    arrays = {
        name: getattr(tree, name) for name in ("term", "threshold", "nan_left", "left", "right", "share")
    }
    return {**arrays, "sums": list(map(plain, tree.sums))}


# Version 1 had "min" and "max", with another meaning at NaN. No two functions may share a digest.
_TAGS = {ex.Abs: "abs", ex.Min: "least", ex.Max: "greatest", ex.IsNan: "isnan", ex.Not: "not"}
_TAGS |= {ex.AllOf: "all", ex.AnyOf: "any", ex.Product: "product", ex.Ratio: "ratio", ex.Sqrt: "sqrt"}
_TAGS |= {ex.Conditional: "if"}


def expression_data(expression: ex.Expression, features: Mapping[ex.Feature, int]) -> list[Any]:
    """An expression as nested lists, each of which starts with the name of its operator."""
    if isinstance(expression, ex.Feature):
        return ["feature", features[expression]]
    parts = [expression_data(child, features) for child in ex.children(expression)]
    match expression:
        case ex.Number(value):
            return ["number", _number(value)]
        case ex.Input(index):
            return ["input", index]
        case ex.Sum(weights):
            return ["sum", weights, *parts]
        case ex.Quotient(_, divisor):
            return ["quotient", divisor, *parts]
        case ex.Power(_, exponent):
            return ["power", exponent, *parts]
        case ex.Among(_, values):
            return ["among", list(map(_number, values)), *parts]
        case ex.Compare(operator):
            return [operator, *parts]
    return [_TAGS[type(expression)], *parts]

"""A policy as plain data with a format version: `tree.pkl`, `tree.json` and the digest."""

from __future__ import annotations

import hashlib
import json
import math
import os
import pickle
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpic.base import storage
from dpic.base.errors import DpicError
from dpic.expressions import expression as ex
from dpic.policy.bodies import Body, ContinuousTree, DiscreteTree
from dpic.policy.function import Function
from dpic.policy.tree import Tree

FORMAT = "dpic-policy"
VERSION = 2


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
    """Plain data, but with the arrays left as arrays."""
    return {
        "inputs": {"names": policy.inputs.names, "precision": policy.inputs.precision},
        "heads": [{"name": h.name, "values": h.values, "labels": h.labels} for h in policy.heads],
        "outputs": [vars(output) for output in policy.outputs],
        "guards": [{**vars(guard), "when": expression_data(guard.when)} for guard in policy.guards],
        "clamps": [{**vars(clamp), "when": expression_data(clamp.when)} for clamp in policy.clamps],
        "body": _body_data(policy.body),
    }


def _body_data(body: Body) -> dict[str, Any]:
    if isinstance(body, DiscreteTree):
        leaves = {"action": body.action, "cost": body.cost, "score": body.score}
        return {"kind": "discrete", "tree": _tree_data(body.tree), **leaves}
    if isinstance(body, ContinuousTree):
        formula = [[None if f is None else expression_data(f) for f in row] for row in body.formula]
        return {
            "kind": "continuous",
            "tree": _tree_data(body.tree),
            "constant": body.constant,
            "formula": formula,
        }
    members = [{"tree": _tree_data(m.tree), "score": m.score, "column": m.column} for m in body.members]
    totals = {"base": body.base, "divisor": body.divisor, "precision": body.precision}
    return {"kind": "ensemble", **totals, **({"sorts": True} if body.sorts else {}), "members": members}


def _tree_data(tree: Tree) -> dict[str, Any]:
    arrays = {
        name: getattr(tree, name) for name in ("term", "threshold", "nan_left", "left", "right", "share")
    }
    return {**arrays, "sums": [expression_data(term) for term in tree.sums]}


# Version 1 had "min" and "max", with another meaning at NaN. No two functions may share a digest.
_TAGS = {ex.Abs: "abs", ex.Min: "least", ex.Max: "greatest", ex.IsNan: "isnan", ex.Not: "not"}
_TAGS |= {ex.AllOf: "all", ex.AnyOf: "any"}


def expression_data(expression: ex.Expression) -> list[Any]:
    """An expression as nested lists, each of which starts with the name of its operator."""
    parts = [expression_data(child) for child in ex.children(expression)]
    match expression:
        case ex.Number(value):
            return ["number", _number(value)]
        case ex.Input(index):
            return ["input", index]
        case ex.Sum(weights):
            return ["sum", weights, *parts]
        case ex.Quotient(_, divisor):
            return ["quotient", divisor, *parts]
        case ex.Compare(operator):
            return [operator, *parts]
    return [_TAGS[type(expression)], *parts]

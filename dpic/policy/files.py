"""`tree.pkl` and `tree.json`: a Policy as plain data with a format version."""

from __future__ import annotations

import hashlib
import json
import math
import os
import pickle
from array import array
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpic.policy import expression as ex
from dpic.policy import storage, version_1
from dpic.policy.actions import Head, Inputs, Output
from dpic.policy.bodies import Body, ContinuousTree, DiscreteTree, Ensemble, Member
from dpic.policy.errors import DpicError
from dpic.policy.policy import Policy
from dpic.policy.shield import Clamp, Guard
from dpic.policy.tree import Tree

FORMAT = "dpic-policy"
VERSION = 2
MAX_NESTING = 200


def check_name(path: storage.PathLike) -> None:
    """Refuse a name that promises another kind of file, such as `policy.c`."""
    if os.path.splitext(path)[1].lower() not in ("", ".pkl", ".pickle", ".json"):
        raise DpicError(
            f"cannot write {path}: a policy is .pkl or .json; dpic compile gives code or rule text"
        )


def save(policy: Policy, path: storage.PathLike) -> None:
    """Write JSON if the name ends in `.json`, else a pickle of the same data."""
    check_name(path)
    data = {"format": FORMAT, "version": VERSION, "provenance": policy.provenance, **_function_data(policy)}
    if os.fspath(path).lower().endswith(".json"):
        lines = (f" {json.dumps(key)}: {json.dumps(value, default=_listed)}" for key, value in data.items())
        storage.write(path, "{\n" + ",\n".join(lines) + "\n}\n")
    else:  # through JSON, so that both files hold the same data, and equal policies give equal bytes
        storage.write(path, pickle.dumps(json.loads(json.dumps(data, default=_listed)), protocol=4))


def digest(policy: Policy) -> str:
    """SHA-256 of all but the provenance."""

    def hashed(values: NDArray[Any]) -> str:
        return hashlib.sha256(values.astype("<f8").tobytes()).hexdigest()

    return hashlib.sha256(json.dumps(_function_data(policy), default=hashed).encode()).hexdigest()


def is_policy_data(data: object) -> bool:
    """Whether what a pickle or a JSON file held claims to be a policy."""
    return isinstance(data, dict) and isinstance(data.get("format"), str) and data["format"] == FORMAT


def from_data(data: dict[str, Any], path: storage.PathLike, file_size: int) -> Policy:
    """The policy in what a file of `file_size` bytes held."""
    if type(version := data.get("version")) is int and version > VERSION:
        raise DpicError(
            f"{path} needs a newer dpic: its format version is {version}, and this one reads {VERSION}"
        )
    try:
        _check_extent(data, file_size)
        if data["version"] not in (1, VERSION):
            raise DpicError(f"its format version is {data['version']!r:.40}")

        def when(part: dict[str, Any]) -> dict[str, Any]:
            condition = _read_condition(part["when"])
            return {**part, "when": version_1.migrated(condition) if version == 1 else condition}

        return Policy(
            inputs=Inputs(**data["inputs"]),
            heads=tuple(Head(**head) for head in data["heads"]),
            outputs=tuple(Output(**output) for output in data["outputs"]),
            body=_read_body(data["body"]),
            guards=tuple(Guard(**when(guard)) for guard in data["guards"]),
            clamps=tuple(Clamp(**when(clamp)) for clamp in data["clamps"]),
            provenance=data["provenance"],
        )
    except KeyError as error:
        raise DpicError(f"{path} is not a valid policy: {error} is missing") from error
    except (TypeError, ValueError, OverflowError) as error:
        raise DpicError(f"{path} is not a valid policy: {error}") from error


def _check_extent(data: object, file_size: int) -> None:
    """A pickle can name one list many times, or inside itself, and so stand for far more than its size."""
    room = 1_000_000 + 20 * file_size
    pending: list[tuple[Any, int]] = [(data, 0)]
    while pending:
        item, depth = pending.pop()
        if not isinstance(item, dict | list | str):
            raise DpicError(f"it holds a {type(item).__name__}, which is not plain data")
        room -= len(item) + 1
        if room < 0 or depth > MAX_NESTING:
            raise DpicError(f"its data repeats itself, or is nested more than {MAX_NESTING} deep")
        inner = [*item, *item.values()] if isinstance(item, dict) else item if isinstance(item, list) else ()
        if not _SCALARS.issuperset(map(type, inner)):
            pending.extend((part, depth + 1) for part in inner if type(part) not in _SCALARS)


_SCALARS = {int, float, bool, type(None)}


def _number(value: float) -> float | str:
    """JSON has no infinity."""
    return str(value) if math.isinf(value) else value


def _listed(values: NDArray[Any]) -> list[Any]:
    flat = values.ravel().tolist()
    return list(map(_number, flat)) if np.isinf(values).any() else flat


def _function_data(policy: Policy) -> dict[str, Any]:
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
    return {"kind": "ensemble", **totals, "members": members}


def _read_body(data: dict[str, Any]) -> Body:
    if data["kind"] == "ensemble":
        members = []
        for member in data["members"]:
            tree = _read_tree(member["tree"])
            members.append(
                Member(tree, _rows(_floats(member["score"]), tree), _integers([member["column"]])[0])
            )
        return Ensemble(tuple(members), _floats(data["base"]), _floats(data["divisor"]), data["precision"])
    tree = _read_tree(data["tree"])
    if data["kind"] == "discrete":
        cost, score = (None if data[k] is None else _rows(_floats(data[k]), tree) for k in ("cost", "score"))
        return DiscreteTree(tree, _rows(_integers(data["action"]), tree), cost, score)
    if data["kind"] == "continuous":
        formula = tuple(tuple(None if f is None else _read_sum(f) for f in row) for row in data["formula"])
        return ContinuousTree(tree, _rows(_floats(data["constant"]), tree), formula)
    raise DpicError(f"its body is of the unknown kind {data['kind']!r}")


def _tree_data(tree: Tree) -> dict[str, Any]:
    arrays = {
        name: getattr(tree, name) for name in ("term", "threshold", "nan_left", "left", "right", "share")
    }
    return {**arrays, "sums": [expression_data(term) for term in tree.sums]}


def _read_tree(data: dict[str, Any]) -> Tree:
    term, nan_left, left, right = (_integers(data[name]) for name in ("term", "nan_left", "left", "right"))
    sums = tuple(map(_read_sum, data["sums"]))
    return Tree(term, _floats(data["threshold"]), nan_left != 0, left, right, _floats(data["share"]), sums)


def _integers(values: list[Any]) -> NDArray[np.int64]:
    return np.asarray(array("q", values))  # which, unlike numpy, refuses 1.5


def _floats(values: list[Any]) -> NDArray[np.float64]:
    return np.array(values, dtype=np.float64)


def _rows(flat: NDArray[Any], tree: Tree) -> NDArray[Any]:
    if flat.size % tree.n_leaves:
        raise DpicError(f"{flat.size} numbers do not make a row for each of {tree.n_leaves} leaves")
    return flat.reshape(tree.n_leaves, -1)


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


def _read_sum(data: object) -> ex.Sum:
    match data:
        case ["sum", list(weights), *parts]:
            return ex.Sum(tuple(weights), tuple(map(_read_value, parts)))
    raise DpicError(f"{str(data)[:60]} is not a number, an input or a formula of them")


def _read_value(data: Any) -> ex.Value:
    match data:
        case ["number", value]:
            return ex.Number(value)
        case ["input", index]:
            return ex.Input(index)
        case ["abs", part]:
            return ex.Abs(_read_value(part))
        case ["quotient", divisor, part]:
            return ex.Quotient(_read_value(part), divisor)
        case ["min" | "least" | "max" | "greatest" as tag, *parts] if parts:
            return (ex.Min if tag in ("min", "least") else ex.Max)(tuple(map(_read_value, parts)))
    return _read_sum(data)


def _read_condition(data: object) -> ex.Condition:
    match data:
        case ["<" | "<=" | "==" as operator, left, right]:
            return ex.Compare(operator, _read_value(left), _read_value(right))
        case ["isnan", part]:
            return ex.IsNan(_read_value(part))
        case ["not", part]:
            return ex.Not(_read_condition(part))
        case ["all" | "any" as tag, *parts]:
            return (ex.AllOf if tag == "all" else ex.AnyOf)(tuple(map(_read_condition, parts)))
    raise DpicError(f"{str(data)[:60]} is not a condition")

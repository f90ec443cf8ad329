"""The Policy in the plain data of a `tree.pkl` or `tree.json`, of any released format version."""

from __future__ import annotations

from array import array
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpic.base import storage
from dpic.base.errors import DpicError
from dpic.base.signature import Head, Inputs, Output, Whole
from dpic.expressions import expression as ex
from dpic.expressions import version_1
from dpic.policy.bodies import Body, ContinuousTree, DiscreteTree, Ensemble, Member
from dpic.policy.policy import Policy
from dpic.policy.shield import Clamp, Guard, Limit
from dpic.policy.tree import Tree
from dpic.policy.writing import FORMAT, VERSION

MAX_NESTING = 200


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
        if data["version"] not in range(1, VERSION + 1):
            raise DpicError(f"its format version is {data['version']!r:.40}")

        read, inputs = _Expressions(data.get("features", [])), {**data["inputs"]}
        whole = tuple(None if each is None else Whole(**each) for each in inputs.pop("whole", ()))

        def when(part: dict[str, Any]) -> dict[str, Any]:
            condition = read.condition({**part}["when"])
            ends = {key: end for key, end in part.items() if isinstance(end, dict)}
            limits = {key: Limit(read.value(end["value"]), end["strict"]) for key, end in ends.items()}
            return {**part, **limits, "when": version_1.migrated(condition) if version == 1 else condition}

        return Policy(
            inputs=Inputs(**inputs, whole=whole),
            heads=tuple(Head(**head) for head in data["heads"]),
            outputs=tuple(Output(**output) for output in data["outputs"]),
            body=_read_body(data["body"], read),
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


def _read_body(data: dict[str, Any], read: _Expressions) -> Body:
    if data["kind"] == "ensemble":
        members = []
        for member in data["members"]:
            tree = _read_tree(member["tree"], read)
            rows = _rows(_floats(member["score"]), tree)
            members.append(Member(tree, rows, _integers([member["column"]])[0]))
        base, divisor = _floats(data["base"]), _floats(data["divisor"])
        return Ensemble(tuple(members), base, divisor, data["precision"], data.get("sorts") is True)
    tree = _read_tree(data["tree"], read)
    if data["kind"] == "discrete":
        cost, score = (None if data[k] is None else _rows(_floats(data[k]), tree) for k in ("cost", "score"))
        return DiscreteTree(tree, _rows(_integers(data["action"]), tree), cost, score)
    if data["kind"] == "continuous":
        formula = tuple(tuple(None if f is None else read.sum(f) for f in row) for row in data["formula"])
        return ContinuousTree(tree, _rows(_floats(data["constant"]), tree), formula)
    raise DpicError(f"its body is of the unknown kind {data['kind']!r}")


def _read_tree(data: dict[str, Any], read: _Expressions) -> Tree:
    term, nan_left, left, right = (_integers(data[name]) for name in ("term", "nan_left", "left", "right"))
    sums = tuple(map(read.sum, data["sums"]))
    return Tree(term, _floats(data["threshold"]), nan_left != 0, left, right, _floats(data["share"]), sums)


def _integers(values: list[Any]) -> NDArray[np.int64]:
    return np.asarray(array("q", values))  # which, unlike numpy, refuses 1.5


def _floats(values: list[Any]) -> NDArray[np.float64]:
    return np.array(values, dtype=np.float64)


def _rows(flat: NDArray[Any], tree: Tree) -> NDArray[Any]:
    if flat.size % tree.n_leaves:
        raise DpicError(f"{flat.size} numbers do not make a row for each of {tree.n_leaves} leaves")
    return flat.reshape(tree.n_leaves, -1)


class _Expressions:
    """Reads nested lists, which may name `features` by their places. A feature names only earlier ones."""

    def __init__(self, features: list[dict[str, Any]]) -> None:
        self._features: list[ex.Feature] = []
        for feature in features:
            self._features.append(ex.Feature(feature["name"], self.value(feature["value"])))

    def sum(self, data: object) -> ex.Sum:
        match data:
            case ["sum", list(weights), *parts]:
                return ex.Sum(tuple(weights), tuple(map(self.value, parts)))
        raise DpicError(f"{str(data)[:60]} is not a number, an input or a formula of them")

    def value(self, data: Any) -> ex.Value:
        match data:
            case ["number", value]:
                return ex.Number(value)
            case ["input", index]:
                return ex.Input(index)
            case ["feature", int(place)] if 0 <= place < len(self._features):
                return self._features[place]
            case ["abs" | "sqrt" as tag, part]:
                return (ex.Abs if tag == "abs" else ex.Sqrt)(self.value(part))
            case ["quotient" | "power" as tag, number, part]:
                return (ex.Quotient if tag == "quotient" else ex.Power)(self.value(part), number)
            case ["product" | "ratio" as tag, left, right]:
                return (ex.Product if tag == "product" else ex.Ratio)(self.value(left), self.value(right))
            case ["if", test, then, otherwise]:
                return ex.Conditional(self.condition(test), self.value(then), self.value(otherwise))
            case ["min" | "least" | "max" | "greatest" as tag, *parts] if parts:
                return (ex.Min if tag in ("min", "least") else ex.Max)(tuple(map(self.value, parts)))
        return self.sum(data)

    def condition(self, data: object) -> ex.Condition:
        match data:
            case ["<" | "<=" | "==" as operator, left, right]:
                return ex.Compare(operator, self.value(left), self.value(right))
            case ["among", list(values), part]:
                return ex.Among(self.value(part), tuple(values))
            case ["isnan", part]:
                return ex.IsNan(self.value(part))
            case ["not", part]:
                return ex.Not(self.condition(part))
            case ["all" | "any" as tag, *parts]:
                return (ex.AllOf if tag == "all" else ex.AnyOf)(tuple(map(self.condition, parts)))
        raise DpicError(f"{str(data)[:60]} is not a condition")

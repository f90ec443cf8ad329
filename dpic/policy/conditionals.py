"""Nested conditionals as the tree that they are."""

import numpy as np

from dpic.base.floats import Precision, floor_to
from dpic.expressions import expression as ex
from dpic.policy.tree import Node, Tree, split_on


def tree_of(value: ex.Value, precision: Precision) -> tuple[Tree, list[ex.Value]]:
    """A tree that makes the tests at the top of a value, and the value in each of its leaves."""
    nodes: list[Node] = []
    sums: list[ex.Sum] = []
    values: list[ex.Value] = []

    def add(part: ex.Value) -> int:
        node: Node = (0, 0.0, False, -1, -1)
        if isinstance(part, ex.Conditional):
            yes, no = add(part.then), add(part.otherwise)
            match part.test:
                case ex.Compare("<" | "<=" as relation, ex.Input(index), ex.Number(bound)) if bound > -np.inf:
                    node = (index, _last(bound, relation == "<", precision), False, yes, no)
                case ex.Compare("<" | "<=" as relation, ex.Number(bound), ex.Input(index)) if bound > -np.inf:
                    node = (index, _last(bound, relation == "<=", precision), True, no, yes)
                case test:
                    sums.append(split_on(test))
                    node = (-len(sums), 0.5, False, yes, no)
        nodes.append(node)
        values.append(part)
        return len(nodes) - 1

    root = add(value)
    term, threshold, nan_left, left, right = map(np.array, zip(*nodes, strict=True))
    tree, leaves = Tree.from_nodes(
        term=term,
        threshold=threshold,
        nan_left=nan_left,
        left=left,
        right=right,
        weight=np.ones(len(nodes)),
        sums=sums,
        root=root,
    )
    return tree, [values[node] for node in leaves.tolist()]


def _last(bound: float, is_below: bool, precision: Precision) -> float:
    """The greatest input that is at most a bound, or below it."""
    return float(floor_to(np.nextafter(bound, -np.inf) if is_below else bound, precision))

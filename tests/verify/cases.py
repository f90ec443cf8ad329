"""Small policies written by hand."""

import numpy as np

import dpic
from dpic.base.signature import Head, Inputs, Output
from dpic.expressions.expression import Input
from dpic.expressions.names import Names
from dpic.expressions.parser import Parser
from dpic.policy.bodies import ContinuousTree, DiscreteTree, Ensemble, Member
from dpic.policy.policy import Policy
from dpic.policy.tree import Tree

STEER = Head("steer", (-1, 0, 1), ("left", "ahead", "right"))


def tree_of(shape, inputs):
    """A tree and its leaves, from nested (test, then, else). A test is `term <= limit` or `term > limit`."""
    parser, nodes, sums, pending = Parser(Names(inputs)), [], [], [shape]
    for node in pending:
        if not isinstance(node, tuple):
            nodes.append((0, 0, False, -1, -1))
            continue
        test = parser.condition(node[0])
        nan_left = test.operator == "<"
        term, limit = (test.right, test.left) if nan_left else (test.left, test.right)
        sums += [] if isinstance(term, Input) else [term]
        index = term.index if isinstance(term, Input) else -len(sums)
        nodes.append((index, limit.value, nan_left, len(pending), len(pending) + 1))
        pending += node[:0:-1] if nan_left else node[1:]
    columns = dict(
        zip(("term", "threshold", "nan_left", "left", "right"), zip(*nodes, strict=True), strict=True)
    )
    tree, places = Tree.from_nodes(**columns, weight=np.ones(len(nodes)), sums=sums)
    return tree, [pending[place] for place in places]


def steering(shape, names="abc", precision="float32"):
    """A leaf is a label, or a list of the three actions' costs."""
    inputs = Inputs(tuple(names), precision)
    tree, leaves = tree_of(shape, inputs)
    cost = np.array(
        [leaf if isinstance(leaf, list) else [leaf != x for x in STEER.labels] for leaf in leaves], float
    )
    return Policy(inputs=inputs, heads=[STEER], body=DiscreteTree(tree, cost.argmin(axis=1)[:, None], cost))


def turning(shape, names="abc", precision="float32"):
    """A leaf is a torque, or the text of a sum with 0.25 standing in for NaN."""
    inputs = Inputs(tuple(names), precision)
    tree, leaves = tree_of(shape, inputs)
    formula = [[Parser(Names(inputs)).value(leaf) if isinstance(leaf, str) else None] for leaf in leaves]
    constant = np.float32([[0.25 if isinstance(leaf, str) else leaf] for leaf in leaves])
    return Policy(
        inputs=inputs, outputs=[Output("torque", -2, 2)], body=ContinuousTree(tree, constant, formula)
    )


def voting(members, precision="float64", names="abc"):
    """Each member's leaves are lists of the three actions' scores."""
    inputs = Inputs(tuple(names))
    trees = (tree_of(shape, inputs) for shape in members)
    body = Ensemble(
        [Member(t, np.array(leaves, precision)) for t, leaves in trees], np.zeros(3), np.ones(3), precision
    )
    return Policy(inputs=inputs, heads=[STEER], body=body)


def rules(when, require, *assume):
    return {"assume": list(assume), "rule": [{"when": when, "require": require}]}


def judged(policy, when, require, *assume, **options):
    return dpic.verify(policy, rules(when, require, *assume), **options).results[0]

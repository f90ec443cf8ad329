"""Random rules for random policies, and an exhaustive search to check verdicts against."""

import itertools
import math

import numpy as np

from dpic.base import floats
from dpic.expressions import arrays
from dpic.expressions import expression as ex
from dpic.expressions.names import Names, action_of
from dpic.expressions.printer import Printer
from dpic.policy.boxes import turn_condition
from dpic.spec.rules import bind, read_rules
from tests.strategies import ROUND, SPECIAL, random_condition


def random_demand(rng, policy, entangled=False):
    """A condition on the action. If `entangled`, it may also compare the action with an input."""
    index = rng.integers(len(policy.action_names))
    if policy.heads:
        action = action_of(index, policy.heads[index])
        other = ex.Number(rng.choice(action.values))
        is_ordered = not isinstance(policy.heads[index].values[0], str)
        operator = rng.choice(["<", "<=", "=="]) if is_ordered else "=="
    else:
        action, other, is_ordered = ex.Action(index), ex.Number(rng.choice([*ROUND, 0.2, -0.1, 0.3])), True
        operator = rng.choice(["<", "<="])
    if entangled and is_ordered and rng.random() < 0.25:
        other = ex.Input(rng.integers(len(policy.inputs)))
    test = ex.Compare(str(operator), action, other)
    return ex.Not(test) if rng.random() < 0.5 else test


def random_file(seed, policy, arithmetic=False, entangled=False, n_rules=3):
    """The tables of a rule file. Many a `when` is the policy's own, so that many rules hold."""
    names = Names(policy.inputs, policy.heads, policy.outputs, features=policy.features)
    rng, printer = np.random.default_rng(seed), Printer(names)

    def condition(depth):
        return random_condition(rng, policy.inputs, depth, arithmetic and rng.random() < 0.6)

    def own():
        tree = policy.trees[rng.integers(len(policy.trees))]
        turns = []
        tree.leaf(
            floats.narrowed(rng.normal(size=len(policy.inputs)), policy.inputs.precision).tolist(), turns
        )
        guards = [part.when for part in (*policy.guards, *policy.clamps) if rng.random() < 0.3]
        return ex.AllOf((*(turn_condition(tree, *turn) for turn in turns if rng.random() < 0.9), *guards))

    rules = []
    for _ in range(n_rules):
        when = (condition(2), own(), ex.AllOf((own(), condition(1))))[rng.integers(3)]
        demands = tuple(random_demand(rng, policy, entangled) for _ in range(2))
        require = (demands[0], demands[0], ex.AllOf(demands), ex.AnyOf((demands[0], condition(0))))[
            rng.integers(4)
        ]
        rules.append({"when": printer.condition(when), "require": printer.condition(require)})
    assume = ([], [], [printer.condition(condition(1))], ["all(-3 <= v <= 3 for v in x)"])[rng.integers(4)]
    return {"assume": assume, "rule": rules}


def grid(policies, conditions=(), most=60_000):
    """Every combination of the values beside each input's thresholds, or as many as `most` of them.

    If it is whole and nothing computes with inputs, it meets every case that there is.
    """
    precision = max(policy.inputs.precision for policy in policies)
    marks = [[] for _ in policies[0].inputs.names]
    nodes = [node for condition in conditions for node in ex.walk(condition)]
    for policy in policies:
        nodes += [node for part in (*policy.guards, *policy.clamps) for node in ex.walk(part.when)]
        for tree in policy.trees:
            for term, threshold, *_ in tree.splits:
                nodes.append(
                    ex.Compare("<=", ex.Input(term) if term >= 0 else tree.sums[~term], ex.Number(threshold))
                )
    for node in nodes:
        if isinstance(node, ex.Compare):
            inside = list(ex.walk(node))
            for index in {part.index for part in inside if isinstance(part, ex.Input)}:
                marks[index] += [part.value for part in inside if isinstance(part, ex.Number)]
                marks[index] += (
                    [] if len(inside) == 3 and isinstance(node.right, ex.Number) else SPECIAL + ROUND
                )
    axes = []
    for each in marks:
        values = floats.narrowed([*each, 0.0, math.nan, math.inf, -math.inf], precision)
        axes.append(np.unique([values, floats.above(values, precision), floats.below(values, precision)]))
    if math.prod(map(len, axes)) <= most:
        return floats.narrowed(list(itertools.product(*axes)), precision), True
    rng = np.random.default_rng(0)
    return floats.narrowed(np.column_stack([rng.choice(axis, most) for axis in axes]), precision), False


def survey(policy, tables):
    """The grid and whether it is whole; and for each rule, where it applies and where it is broken."""
    bound = bind(read_rules(tables), policy)
    rows, whole = grid([policy], [bound.assume, *(rule.violation for rule in bound.rules)])
    decisions, assumed = policy.decisions(rows), arrays.holds(bound.assume, rows)
    applies = [assumed & arrays.holds(rule.when, rows, decisions) for rule in bound.rules]
    broken = [assumed & arrays.holds(rule.violation, rows, decisions) for rule in bound.rules]
    return rows, whole, applies, broken


def breaks(policy, tables, number, point):
    bound = bind(read_rules(tables), policy)
    assert floats.representable(np.nan_to_num(point, posinf=0, neginf=0), policy.inputs.precision)
    return ex.holds(bound.assume, point) and ex.holds(
        bound.rules[number].violation, point, policy.decide(point)
    )

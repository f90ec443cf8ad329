"""Expressions and policies written onto a tape, with the meaning of their reference evaluators."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import assert_never, cast

import numpy as np

from dpic.base.deadline import timed
from dpic.expressions import expression as ex
from dpic.expressions import operators as op
from dpic.policy.bodies import ContinuousTree, DiscreteTree, Ensemble
from dpic.policy.decision import Arithmetic, first_best, guarded, outputs
from dpic.policy.policy import Policy
from dpic.policy.tree import Tree
from dpic.tape.program import CHOOSE, JOIN, Tape


def written(tape: Tape, term: op.Term, inputs: Sequence[int], decision: Sequence[int] = ()) -> int:
    """The register that holds an expression's value, given those of its inputs and of the decision."""
    if isinstance(term, ex.Feature):
        return tape.walk(_diagram(tape, term.part, inputs))
    parts = [written(tape, part, inputs, decision) for part in op.children(term)]
    match term:
        case ex.Number(value):
            return tape.number(value)
        case ex.Input(index):
            return inputs[index]
        case ex.Action(index, table):
            return decision[index] if table is None else _entry(tape, table, decision[index])
        case ex.Sum(weights):
            total = tape.apply(op.MULTIPLY, tape.number(weights[0]), parts[0])
            for weight, part in zip(weights[1:], parts[1:], strict=True):
                product = tape.apply(op.MULTIPLY, tape.number(abs(weight)), part)
                total = tape.apply(op.SUBTRACT if np.signbit(weight) else op.ADD, total, product)
            return total
        case ex.Quotient(_, divisor):
            return tape.apply(op.DIVIDE, parts[0], tape.number(divisor))
        case ex.Abs():
            return tape.apply(op.ABSOLUTE, *parts)
        case ex.Min() | ex.Max():
            return tape.fold(op.MINIMUM if isinstance(term, ex.Min) else op.MAXIMUM, parts)
        case op.Apply(operator):
            return tape.apply(operator, *parts)
        case ex.Product() | ex.Ratio():
            return tape.apply(op.MULTIPLY if isinstance(term, ex.Product) else op.DIVIDE, *parts)
        case ex.Power(_, exponent):
            return tape.fold(op.MULTIPLY, parts * exponent)
        case ex.Sqrt():
            return tape.apply(op.SQRT, *parts)
        case ex.Conditional():
            return tape.select(*parts)
        case ex.Among(_, values):
            return _member(tape, parts[0], values)
        case ex.Compare(relation):
            left, right = parts
            return tape.equal(left, right) if relation == "==" else tape.less(left, right, relation == "<")
        case ex.IsNan():
            return tape.is_nan(*parts)
        case ex.Not():
            return tape.negation(*parts)
        case ex.AllOf():
            return tape.all_of(parts)
        case ex.AnyOf():
            return tape.any_of(parts)
    assert_never(term)


def _diagram(tape: Tape, value: ex.Value, inputs: Sequence[int]) -> int:
    """Nested conditionals as one diagram, of which a run visits only one path."""
    match value:
        case ex.Conditional(ex.Compare("<" | "<=" as relation, left, right), then, otherwise):
            sides = written(tape, left, inputs), written(tape, right, inputs)
            children = _diagram(tape, then, inputs), _diagram(tape, otherwise, inputs)
            return tape.node(*sides, relation == "<", *children)
    return ~written(tape, value, inputs)


def _member(tape: Tape, value: int, values: Sequence[float]) -> int:
    """Whether a register holds one of some rising numbers, by binary search."""

    def search(within: Sequence[float]) -> int:
        middle = tape.number(within[(half := len(within) // 2)])
        if half:
            return tape.node(value, middle, True, search(within[:half]), search(within[half:]))
        at_least = tape.node(middle, value, False, ~tape.true, ~tape.false)
        return tape.node(value, middle, False, at_least, ~tape.false)

    return tape.walk(search(values))


def _entry(tape: Tape, table: Sequence[float], index: int) -> int:
    if list(table) == list(range(len(table))):
        return index
    root = ~tape.number(table[-1])
    for place in reversed(range(len(table) - 1)):
        root = tape.node(index, tape.number(place), False, ~tape.number(table[place]), root)
    return tape.walk(root)


def robustness(tape: Tape, condition: ex.Condition, inputs: Sequence[int]) -> int:
    """The margin by which a condition holds, negative where it fails. It only guides searches."""
    match condition:
        case ex.Compare(operator, left, right):
            gap = tape.apply(op.SUBTRACT, written(tape, right, inputs), written(tape, left, inputs))
            return tape.apply(op.NEGATE, tape.apply(op.ABSOLUTE, gap)) if operator == "==" else gap
        case ex.Among():
            return robustness(tape, condition.equalities, inputs)
        case ex.Not(part):
            return tape.apply(op.NEGATE, robustness(tape, part, inputs))
        case ex.AllOf(parts) | ex.AnyOf(parts) if parts:
            operation = op.MINIMUM if isinstance(condition, ex.AllOf) else op.MAXIMUM
            return tape.fold(operation, [robustness(tape, part, inputs) for part in parts])
    return tape.select(written(tape, condition, inputs), tape.number(np.inf), tape.number(-np.inf))


class TapeArithmetic:
    """The operations of `dpic.policy.decision`, on a tape's registers."""

    def __init__(self, tape: Tape, obs: Sequence[int]) -> None:
        self.number, self.select, self.less, self.equal = tape.number, tape.select, tape.less, tape.equal
        self.negation, self.all_of, self.any_of = tape.negation, tape.all_of, tape.any_of
        self.add, self.to_float32 = partial(tape.apply, op.ADD), partial(tape.apply, op.FLOAT32)
        self.minimum, self.maximum = partial(tape.apply, op.MINIMUM), partial(tape.apply, op.MAXIMUM)
        self.negative, self.floor32 = partial(tape.apply, op.NEGATE), partial(tape.apply, op.FLOOR32)
        self.condition = self.value = partial(written, tape, inputs=obs)


def decision(tape: Tape, policy: Policy, obs: Sequence[int]) -> list[int]:
    """An index for each head, or a number for each output. `obs` is already in the inputs' precision."""
    return decided(tape, policy, obs, _leaf_columns(tape, policy, obs))


def decided(tape: Tape, policy: Policy, obs: Sequence[int], columns: Iterable[int]) -> list[int]:
    """`decision`, given what the leaves that are reached hold.

    That is a continuous tree's values, or each member's scores, or a discrete tree's actions and then,
    under a shield, its merits.
    """
    body, ops = policy.body, cast("Arithmetic[int, int]", TapeArithmetic(tape, obs))
    merit = _scores(tape, body, iter(columns)) if isinstance(body, Ensemble) else list(columns)
    if policy.outputs:
        return outputs(ops, policy, merit)
    if isinstance(body, DiscreteTree):
        own, merit = merit[: len(policy.heads)], merit[len(policy.heads) :]
    else:
        own = [first_best(ops, merit[head]) for head in policy.columns]
    return guarded(ops, policy, own, merit) if policy.guards else own


def _leaf_columns(tape: Tape, policy: Policy, obs: Sequence[int]) -> Iterator[int]:
    body = policy.body
    if isinstance(body, ContinuousTree):
        yield from _leaf_values(tape, body, obs)
    elif isinstance(body, DiscreteTree):
        for column in (*body.action.T, *(policy.leaf_merit.T if policy.guards else ())):
            yield _looked_up(tape, body.tree, obs, column)
    else:
        for member in body.members:
            yield from (_looked_up(tape, member.tree, obs, column, JOIN) for column in member.score.T)


def _reached(tape: Tape, tree: Tree, obs: Sequence[int], leaves: Sequence[int], how: int = CHOOSE) -> int:
    """The one of the registers `leaves` that the tree reaches."""
    sums = [written(tape, term, obs) for term in tree.sums]
    child = {~leaf: ~register for leaf, register in enumerate(leaves)}
    for split in reversed(range(tree.n_splits)):
        term, threshold, nan_left, left, right = tree.splits[split]
        value, limit = obs[term] if term >= 0 else sums[~term], tape.number(threshold)
        if nan_left:
            child[split] = tape.node(limit, value, True, child[right], child[left])
        else:
            child[split] = tape.node(value, limit, False, child[left], child[right])
    return tape.walk(child[tree.root], how)


def _looked_up(tape: Tape, tree: Tree, obs: Sequence[int], column: np.ndarray, how: int = CHOOSE) -> int:
    return _reached(tape, tree, obs, list(map(tape.number, timed(column.tolist()))), how)


def _leaf_values(tape: Tape, body: ContinuousTree, obs: Sequence[int]) -> list[int]:
    def leaf_value(constant: float, formula: ex.Value | None) -> int:
        if formula is None:
            return tape.number(constant)
        value = written(tape, formula, obs)
        return tape.select(tape.is_nan(value), tape.number(constant), value)

    columns = zip(body.constant.T.tolist(), zip(*body.formula, strict=True), strict=True)
    return [_reached(tape, body.tree, obs, list(map(leaf_value, *column))) for column in columns]


def _scores(tape: Tape, ensemble: Ensemble, columns: Iterator[int]) -> list[int]:
    # A double holds over twice a float32's digits, so rounding a sum or quotient twice equals rounding once.
    def rounded(operation: int, left: int, right: int) -> int:
        value = tape.apply(operation, left, right)
        return tape.apply(op.FLOAT32, value) if ensemble.precision == "float32" else value

    totals = [tape.number(base) for base in ensemble.base]
    for member in ensemble.members:
        for column in range(member.columns.start, member.columns.stop):
            totals[column] = rounded(op.ADD, totals[column], next(columns))
    return [
        rounded(op.DIVIDE, *pair) for pair in zip(totals, map(tape.number, ensemble.divisor), strict=True)
    ]

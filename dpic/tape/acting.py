"""A policy on one observation at a time, in one call of a kernel.

The tree is data, as in compiled episodes. Its features and its shield are a tape, which trees that have the
same ones share.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from dpic.base.kernels import compiled
from dpic.expressions.expression import Value
from dpic.policy.bodies import ContinuousTree
from dpic.policy.policy import Policy
from dpic.policy.tree import Tree
from dpic.tape.interpreter import run_program
from dpic.tape.lowering import decided, written
from dpic.tape.program import Floats, Integers, Program, Tape
from dpic.tape.trees import Forest, Shape, walk

Results = Callable[[np.ndarray], Floats]
"""From an observation to an array that the next call overwrites."""


def continuous_outputs(policy: Policy, body: ContinuousTree) -> Results:
    """The outputs of the policy with this body."""
    return _runner(policy, Shape(policy, body))


def leaf_and_guards(policy: Policy, tree: Tree) -> Results:
    """The leaf that is reached, and then for each of the policy's guards 1 if it applies, else 0."""
    return _runner(policy, Shape(policy, ContinuousTree(tree, np.arange(tree.n_leaves)[:, None])))


class _Frame:
    """A policy as a key. Those with the same inputs, outputs and shield are equal, whatever their trees."""

    def __init__(self, policy: Policy) -> None:
        self.policy, self._parts = policy, (len(policy.inputs), policy.outputs, policy.shield)

    def __hash__(self) -> int:
        return hash(self._parts[:2])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Frame) and self._parts == other._parts


@lru_cache(maxsize=64)
def _program(frame: _Frame, nested: Sequence[Value]) -> tuple[Program, int]:
    """Its variables are 1, the inputs, the nested values and the leaf's columns.

    Its results are the nested values, which take so many of the first operations, and then the `Results`.
    """
    policy, first = frame.policy, 1 + len(frame.policy.inputs) + len(nested)
    obs, columns = range(1, first - len(nested)), range(first, first + (len(policy.outputs) or 1))
    tape = Tape(columns.stop)
    before = [written(tape, value, obs) for value in nested]
    if policy.outputs:
        after = decided(tape, policy, obs, columns)
    else:
        after = [*columns, *(written(tape, guard.when, obs) for guard in policy.guards)]
    program = tape.program([*before, *after])
    last = program.results[: len(before)].max(initial=0)
    return program, int(np.count_nonzero(program.ops[:, 1] <= last))


def _runner(policy: Policy, shape: Shape) -> Results:
    (program, early), count = _program(_Frame(policy), tuple(shape.nested)), len(policy.inputs)
    values, found = program.constants.copy(), np.empty(len(program.results) - len(shape.nested))
    values[0], obs, precision = 1, values[1 : 1 + count], np.dtype(policy.inputs.precision)
    arguments = (*program._replace(constants=values), *Shape.joined([shape]), found, early, 1 + count)

    def run(row: np.ndarray) -> Floats:
        obs[:] = np.asarray(row, precision)
        _act(*arguments)
        return found

    return run


@compiled(error_model="numpy")
def _act(
    ops: Integers,
    nodes: Integers,
    tests: Integers,
    values: Floats,
    results: Integers,
    bodies: Integers,
    splits: Integers,
    reads: Integers,
    numbers: Floats,
    found: Floats,
    early: int,
    first_nested: int,
) -> None:
    """The fields of a Program and of a Forest come one by one, since numba is slow to take in tuples."""
    nested, lanes = len(results) - len(found), values.reshape(-1, 1)
    run_program(Program(ops[:early], nodes, tests, values, results), values)
    for place in range(nested):
        values[first_nested + place] = values[results[place]]
    forest = Forest(bodies, splits, reads, numbers)
    walk(forest, 1, bodies[0, :1], values[:1], lanes, lanes[first_nested + nested :])
    run_program(Program(ops[early:], nodes, tests, values, results), values)
    for place in range(len(found)):
        found[place] = values[results[nested + place]]

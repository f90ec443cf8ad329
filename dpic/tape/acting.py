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

_HEADING = 11  # entries of `_act`'s code before its tables

Results = Callable[[np.ndarray], Floats]
"""From an observation to an array that the next call overwrites."""


def continuous_outputs(policy: Policy, body: ContinuousTree) -> Results:
    """The outputs of the policy with this body."""
    return _runner(policy, Shape(policy, body))


def leaf_and_guards(policy: Policy, tree: Tree) -> Results:
    """The leaf that is reached, and then for each of the policy's guards 1 if it applies, else 0."""
    return _runner(policy, Shape(policy, ContinuousTree(tree, np.arange(float(tree.n_leaves))[:, None])))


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
    (program, early), forest = _program(_Frame(policy), tuple(shape.nested)), Shape.joined([shape])
    tables = program.ops[:early], program.ops[early:], program.nodes, program.tests, program.results
    parts = [table.ravel() for table in (*tables, forest.bodies, forest.nodes, forest.reads)]
    ends = np.cumsum([_HEADING, *map(len, parts)])
    code = np.concatenate([ends, [len(program.constants), len(shape.nested)], *parts], dtype=np.int64)
    found = np.zeros(len(program.results) - len(shape.nested))
    memory = np.concatenate([[1.0], program.constants[1:], forest.numbers, found])
    obs, found = np.empty(len(policy.inputs), policy.inputs.precision), memory[-len(found) :]

    def run(row: np.ndarray) -> Floats:
        obs[...] = row
        _act(code, memory, obs)
        return found

    return run


@compiled(error_model="numpy")
def _act(code: Integers, memory: Floats, obs: Floats) -> None:
    """Each further argument would cost more than a small tree does, so the tables come in two arrays.

    `code` has the bounds of its eight tables, the number of registers and that of nested values, and then
    the tables. `memory` has the registers, the forest's numbers, and room for the `Results`.
    """
    early, late = code[code[0] : code[1]].reshape(-1, 5), code[code[1] : code[2]].reshape(-1, 5)
    nodes, tests = code[code[2] : code[3]].reshape(-1, 3), code[code[3] : code[4]].reshape(-1, 3)
    results, bodies = code[code[4] : code[5]], code[code[5] : code[6]].reshape(-1, 3)
    splits, reads = code[code[6] : code[7]].reshape(-1, 6), code[code[7] : code[8]]
    values, nested, first = memory[: code[9]], code[10], 1 + len(obs)
    for place in range(len(obs)):
        values[1 + place] = obs[place]
    run_program(Program(early, nodes, tests, values, results), values)
    for place in range(nested):
        values[first + place] = values[results[place]]
    forest, lanes = Forest(bodies, splits, reads, memory[code[9] :]), values.reshape(-1, 1)
    walk(forest, 1, bodies[0, :1], values[:1], lanes, lanes[first + nested :])
    run_program(Program(late, nodes, tests, values, results), values)
    for place in range(nested, len(results)):
        memory[place - len(results)] = values[results[place]]

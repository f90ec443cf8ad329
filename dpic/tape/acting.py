"""A policy on one observation at a time, in one call of a kernel.

The tree is data, as in compiled episodes. Its features are one tape and its shield another, which trees that
have the same ones share.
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

_HEADING = 17  # entries of `_act`'s code before its tables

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


@lru_cache(maxsize=16)
def _decision(frame: _Frame) -> Program:
    """From the inputs and the leaf's columns to the `Results`."""
    policy, obs = frame.policy, range(len(frame.policy.inputs))
    columns = range(obs.stop, obs.stop + (len(policy.outputs) or 1))
    tape = Tape(columns.stop)
    if policy.outputs:
        return tape.program(decided(tape, policy, obs, columns))
    return tape.program([*columns, *(written(tape, guard.when, obs) for guard in policy.guards)])


@lru_cache(maxsize=256)
def _values(count: int, nested: Sequence[Value]) -> Program:
    """From so many inputs to the values that a tree reads beside them."""
    tape = Tape(count)
    return tape.program([written(tape, value, range(count)) for value in nested])


def _runner(policy: Policy, shape: Shape) -> Results:
    count, forest = len(policy.inputs), Shape.joined([shape])
    first, last = _values(count, tuple(shape.nested)), _decision(_Frame(policy))
    tables = [table for each in (first, last) for table in (each.ops, each.nodes, each.tests, each.results)]
    tables += forest.bodies, forest.nodes, forest.reads
    read, found = np.ones(1 + count + len(shape.nested)), np.zeros(len(last.results))
    arrays = first.constants, last.constants, read, forest.numbers, found
    ends = np.cumsum([_HEADING, *(table.size for table in tables)]), np.cumsum([*map(len, arrays)])
    code, memory = np.concatenate([*ends, *map(np.ravel, tables)], dtype=np.int64), np.concatenate(arrays)
    obs, found = np.empty(count, policy.inputs.precision), memory[-len(found) :]

    def run(row: np.ndarray) -> Floats:
        obs[...] = row
        _act(code, memory, obs)
        return found

    return run


@compiled(error_model="numpy")
def _act(code: Integers, memory: Floats, obs: Floats) -> None:
    """Each further argument would cost more than a small tree does, so everything comes in two arrays.

    `code` has the 12 bounds of the tables that follow, and then the ends of the 5 arrays in `memory`.
    Those are each program's registers, what the tree reads, its numbers, and the `Results`.
    """
    first, last = memory[: code[12]], memory[code[12] : code[13]]
    read, numbers, found = memory[code[13] : code[14]], memory[code[14] : code[15]], memory[code[15] :]
    for place in range(len(obs)):
        first[place] = last[place] = read[1 + place] = obs[place]
    _run(code, 0, first, read[1 + len(obs) :])
    bodies, nodes = code[code[8] : code[9]].reshape(-1, 3), code[code[9] : code[10]].reshape(-1, 6)
    forest = Forest(bodies, nodes, code[code[10] : code[11]], numbers)
    walk(forest, 1, bodies[0, :1], read[:1], read.reshape(-1, 1), last[len(obs) :].reshape(-1, 1))
    _run(code, 4, last, found)


@compiled(error_model="numpy")
def _run(code: Integers, table: int, values: Floats, results: Floats) -> None:
    """The program whose four tables begin with this one."""
    ops, nodes, tests, places, end = code[table : table + 5]
    tables = (
        code[ops:nodes].reshape(-1, 5),
        code[nodes:tests].reshape(-1, 3),
        code[tests:places].reshape(-1, 3),
    )
    run_program(Program(tables[0], tables[1], tables[2], values, code[places:end]), values)
    for place in range(end - places):
        results[place] = values[code[places + place]]

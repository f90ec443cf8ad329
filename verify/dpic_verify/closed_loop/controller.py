"""A Policy written onto a tape, with the meaning of `dpic.policy.evaluate`."""

import sys
from collections.abc import Sequence

import numpy as np

from dpic.policy import expression as ex
from dpic.policy.bodies import ContinuousTree, DiscreteTree, Ensemble
from dpic.policy.policy import Policy
from dpic.policy.tree import Tree
from dpic_verify.closed_loop import tape as op
from dpic_verify.closed_loop.equations import written
from dpic_verify.closed_loop.tape import Tape


def decision(tape: Tape, policy: Policy, obs: Sequence[int]) -> list[int]:
    """An index for each head, or a number for each output. `obs` is already in the inputs' precision."""
    body = policy.body
    if isinstance(body, ContinuousTree):
        return _clamped(tape, policy, obs, _leaf_values(tape, body, obs))
    if isinstance(body, DiscreteTree):
        own = [_looked_up(tape, body.tree, obs, column) for column in body.action.T]
        if not policy.guards:
            return own
        merit = [_looked_up(tape, body.tree, obs, column) for column in policy.leaf_merit.T]
        return _guarded(tape, policy, obs, own, merit)
    scores = _scores(tape, body, obs)
    if policy.outputs:
        return _clamped(tape, policy, obs, scores)
    own = [_first_best(tape, scores[columns]) for columns in policy.columns]
    return _guarded(tape, policy, obs, own, scores) if policy.guards else own


def _reached(tape: Tape, tree: Tree, obs: Sequence[int], leaves: Sequence[int], how: int = op.CHOOSE) -> int:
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


def _looked_up(tape: Tape, tree: Tree, obs: Sequence[int], column: np.ndarray, how: int = op.CHOOSE) -> int:
    return _reached(tape, tree, obs, [tape.number(value) for value in column.tolist()], how)


def _leaf_values(tape: Tape, body: ContinuousTree, obs: Sequence[int]) -> list[int]:
    def leaf_value(constant: float, formula: ex.Sum | None) -> int:
        if formula is None:
            return tape.number(constant)
        value = written(tape, formula, obs)
        return tape.select(tape.is_nan(value), tape.number(constant), value)

    columns = zip(body.constant.T.tolist(), zip(*body.formula, strict=True), strict=True)
    return [_reached(tape, body.tree, obs, list(map(leaf_value, *column))) for column in columns]


def _scores(tape: Tape, ensemble: Ensemble, obs: Sequence[int]) -> list[int]:
    # A double holds over twice a float32's digits, so rounding a sum or quotient twice equals rounding once.
    def rounded(operation: int, left: int, right: int) -> int:
        value = tape.apply(operation, left, right)
        return tape.apply(op.FLOAT32, value) if ensemble.precision == "float32" else value

    totals = [tape.number(base) for base in ensemble.base]
    for member in ensemble.members:
        for column, scores in enumerate(member.score.T, member.column):
            totals[column] = rounded(
                op.ADD, totals[column], _looked_up(tape, member.tree, obs, scores, op.JOIN)
            )
    return [
        rounded(op.DIVIDE, *pair) for pair in zip(totals, map(tape.number, ensemble.divisor), strict=True)
    ]


def _first_best(tape: Tape, scores: Sequence[int]) -> int:
    index, best = tape.number(0), scores[0]
    for place, score in enumerate(scores[1:], 1):
        index = tape.select(tape.less(best, score), tape.number(place), index)
        best = tape.apply(op.MAXIMUM, best, score)
    return index


def _guarded(tape: Tape, policy: Policy, obs: Sequence[int], own: list[int], merit: list[int]) -> list[int]:
    forbidding: list[list[int]] = [[] for _ in policy.joint_actions]
    for guard in policy.guards:
        applies = written(tape, guard.when, obs)
        for joint in guard.forbids:
            forbidding[joint].append(applies)

    chosen, best, own_is_forbidden = own, tape.number(-sys.float_info.max), []
    for indices, guards in zip(policy.joint_actions, forbidding, strict=True):
        forbidden, action = tape.any_of(guards), [tape.number(index) for index in indices]
        own_is_forbidden.append(tape.all_of([forbidden, *map(tape.equal, own, action)]))
        total = tape.fold(op.ADD, [merit[c.start + i] for c, i in zip(policy.columns, indices, strict=True)])
        better = tape.all_of([tape.negation(forbidden), tape.less(best, total)])
        chosen = [tape.select(better, *pair) for pair in zip(action, chosen, strict=True)]
        best = tape.select(better, total, best)
    return [tape.select(tape.any_of(own_is_forbidden), *pair) for pair in zip(chosen, own, strict=True)]


def _clamped(tape: Tape, policy: Policy, obs: Sequence[int], values: Sequence[int]) -> list[int]:
    action = []
    for index, (output, value) in enumerate(zip(policy.outputs, values, strict=True)):
        low, high = tape.number(output.low), tape.number(output.high)
        own = tape.apply(op.FLOAT32, tape.clip(value, low, high))
        clamps = [clamp for clamp in policy.clamps if clamp.output == index]
        for clamp in clamps:
            applies = written(tape, clamp.when, obs)
            low = tape.select(applies, tape.apply(op.MAXIMUM, low, tape.number(clamp.low)), low)
            high = tape.select(applies, tape.apply(op.MINIMUM, high, tape.number(clamp.high)), high)
        action.append(tape.select(tape.less(high, low), own, tape.clip(own, low, high)) if clamps else own)
    return action

"""Where two policies on the same inputs take different actions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from dpic.policy import expression as ex
from dpic.policy.bodies import ContinuousTree, Ensemble
from dpic.policy.boxes import Box, Region, regions
from dpic.policy.floats import Precision, floor_to
from dpic.policy.policy import Policy
from dpic.policy.tree import Tree
from dpic_verify.choices import Choices, TooEntangled
from dpic_verify.cubes import meet
from dpic_verify.formulas import NO, YES, Formula, Test, every, lowered, some
from dpic_verify.leaves import turns_of
from dpic_verify.outputs import last_rounding_to
from dpic_verify.provers import box_and_rest, choices_for
from dpic_verify.solver import Solver
from dpic_verify.subject import Clock, Point, Subject, Undecided

AtLeaves = Callable[[int, int], Formula]
"""For a leaf of each policy, where the two differ. An ensemble counts as the one leaf 0."""


def differences(
    first: Policy, second: Policy, assume: ex.Condition, clock: Clock
) -> Iterator[tuple[Point, Box | None]]:
    """An input for each pair of regions where the policies differ, with their box if they differ all over it.

    Raises `Undecided` at the end if some pair could not be settled.
    """
    if _is_renamed(first, second):
        return
    solver = Solver(Subject(first, second), clock)
    assumed = lowered(assume, solver.subject.precision)
    doubtful = []
    for formula, box in _questions(solver, assumed):
        try:
            if point := solver.find_finite(formula, box, thorough=False):
                yield point, box if formula is YES else None
        except Undecided:
            doubtful.append((formula, box))
    for formula, box in doubtful:
        if point := solver.find_finite(formula, box):
            yield point, None


def _is_renamed(first: Policy, second: Policy) -> bool:
    """Whether only names tell the policies apart."""
    values = [[head.values for head in policy.heads] for policy in (first, second)]
    return values[0] == values[1] and first == replace(second, inputs=first.inputs, heads=first.heads)


def _questions(solver: Solver, assumed: Formula) -> Iterator[tuple[Formula, Box]]:
    subject, (within, rest) = solver.subject, box_and_rest(assumed)
    first, second = subject.policies
    try:
        at_leaves = _outputs_differ(subject) if first.outputs else _heads_differ(solver, assumed)
    except TooEntangled:
        yield every([rest, some(_differs(*pair) for pair in _actions(subject))]), within
        return
    for one in _regions(first, within):
        for other in _regions(second, one.box):
            solver.clock.left()
            if (formula := at_leaves(one.leaf, other.leaf)) is not NO:
                turns = (
                    turns_of(region, policy.trees[0], subject.precision)
                    for region, policy in ((one, first), (other, second))
                )
                needed, formula = box_and_rest(every([formula, rest, *turns]))
                if (box := meet(other.box, needed)) is not None:
                    yield formula, box


def _regions(policy: Policy, within: Box) -> Iterator[Region]:
    if isinstance(policy.body, Ensemble):
        return iter([Region(0, within, ())])
    return regions(policy.body.tree, policy.inputs.precision, within)


def _actions(subject: Subject) -> Iterator[tuple[ex.Action, ex.Action]]:
    """Each head or output of both policies. Heads number their values alike."""
    (first, second), offset = subject.policies, subject.first_slot[1]
    for index in range(len(first.outputs)):
        yield ex.Action(index), ex.Action(offset + index)
    for index, heads in enumerate(zip(first.heads, second.heads, strict=True)):
        numbers = {value: float(number) for number, value in enumerate(heads[0].values + heads[1].values)}
        tables = [tuple(numbers[value] for value in head.values) for head in heads]
        yield ex.Action(index, tables[0]), ex.Action(offset + index, tables[1])


def _differs(one: ex.Action, other: ex.Action) -> Formula:
    return Test(ex.Compare("==", one, other), False)


def _heads_differ(solver: Solver, assumed: Formula) -> AtLeaves:
    """They differ where, for some head, the first takes a value and the second does not."""
    choices = [choices_for(solver, assumed, which) for which in (0, 1)]
    takes: dict[int, list[tuple[Formula, dict[int, Formula]]]] = defaultdict(list)
    for one, other in _actions(solver.subject):
        for number in map(ex.Number, one.values or ()):
            avoids = _by_leaf(choices[1], ex.Not(ex.Compare("==", other, number)))
            for leaf, formula in _by_leaf(choices[0], ex.Compare("==", one, number)).items():
                takes[leaf].append((formula, avoids))
    return lambda one, other: some(
        every([taken, avoids[other]]) for taken, avoids in takes[one] if other in avoids
    )


def _by_leaf(choices: Choices, condition: ex.Condition) -> dict[int, Formula]:
    cases = choices.cases(condition)
    return {
        leaf: formula for leaves, formula in cases for leaf in ([0] if leaves is None else leaves.tolist())
    }


def _outputs_differ(subject: Subject) -> AtLeaves:
    """An output that two leaves compute alike, and that is shielded alike, is the same."""

    @cache
    def recipe(which: int, leaf: int, index: int) -> object:
        policy = subject.policies[which]
        if not isinstance(body := policy.body, ContinuousTree):
            return which  # an ensemble is never known to be like another
        clamps = {replace(clamp, rule="") for clamp in policy.clamps if clamp.output == index}
        formula, output = body.formula[leaf][index], policy.outputs[index]
        return body.constant[leaf, index], formula, clamps, (formula or clamps) and (output.low, output.high)

    pairs = list(enumerate(_actions(subject)))
    return lambda one, other: some(
        _differs(*pair) for index, pair in pairs if recipe(0, one, index) != recipe(1, other, index)
    )


def in_precision(policy: Policy, precision: Precision) -> Policy:
    """The policy on inputs of the other precision. Widening is exact only with no sums and no shield."""

    def moved(tree: Tree) -> Tree:
        own = tree.threshold
        new = floor_to(own, precision) if precision == "float32" else [*map(last_rounding_to, own.tolist())]
        return replace(tree, threshold=np.where(tree.term >= 0, new, own))

    body = policy.body
    if isinstance(body, Ensemble):
        body = replace(
            body, members=tuple(replace(member, tree=moved(member.tree)) for member in body.members)
        )
    else:
        body = replace(body, tree=moved(body.tree))
    return replace(policy, inputs=replace(policy.inputs, precision=precision), body=body)


def can_widen(policy: Policy) -> bool:
    has_formulas = isinstance(policy.body, ContinuousTree) and policy.body.sums
    return not (policy.guards or policy.clamps or has_formulas or any(tree.sums for tree in policy.trees))

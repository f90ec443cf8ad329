"""Where two policies on the same inputs take different actions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from dpic.base.floats import Precision, floor_to
from dpic.base.spans import step
from dpic.expressions import expression as ex
from dpic.policy.bodies import Ensemble, with_trees
from dpic.policy.boxes import Box, Region, regions
from dpic.policy.policy import Policy
from dpic.policy.thresholds import upper_edges
from dpic.policy.tree import Tree
from dpic_verify.logic.cubes import box_and_rest, cubes, meet
from dpic_verify.logic.formulas import NO, Formula, Test, every, lowered, negation, some
from dpic_verify.step.choices import Choices, TooComplex
from dpic_verify.step.leaves import turns_of
from dpic_verify.step.outputs import OutputChoices
from dpic_verify.step.provers import choices_for
from dpic_verify.step.solver import Solver
from dpic_verify.subject import AtLeaf, Clock, Point, Subject, Undecided

AtLeaves = Callable[[int, int], Formula]
"""For a leaf of each policy, where the two differ. An ensemble counts as the one leaf 0."""

_STEPS_TO_A_BOX = 300


def differences(
    first: Policy, second: Policy, assume: ex.Condition, clock: Clock
) -> Iterator[tuple[Point, Box | None]]:
    """An input for each pair of regions where the policies differ, with a box where they do, if there is one.

    Raises `Undecided` at the end if some pair could not be settled.
    """
    second = _sharing(first, second)
    if _is_renamed(first, second):
        return
    solver = Solver(Subject(first, second), clock)
    assumed = lowered(assume, solver.subject.precision)
    doubtful = []
    for formula, box in _questions(solver, assumed):
        try:
            if point := solver.find_finite(formula, box, thorough=False):
                yield point, _box_around(point, formula, box, solver.subject)
        except Undecided:
            doubtful.append((formula, box))
    for formula, box in doubtful:
        if point := solver.find_finite(formula, box):
            yield point, None


def _box_around(point: Point, formula: Formula, box: Box, subject: Subject) -> Box | None:
    """It leaves out the whole inputs that may take any of their values."""
    plain = (cube.box for cube in islice(cubes(formula, box), _STEPS_TO_A_BOX) if cube and not cube.tests)
    for each in plain:
        if all(point[index] in span for index, span in each.items()):
            spans = subject.allowed(each) or {}
            return {index: span for index, span in spans.items() if span != subject.whole.get(index)}
    return None


def _sharing(first: Policy, second: Policy) -> Policy:
    """The second policy, with the first's own tree or ensemble where that computes what its own does."""
    one, other = first.body, second.body
    if isinstance(one, Ensemble) and isinstance(other, Ensemble):
        return replace(second, body=one) if _scoring(one) == _scoring(other) else second
    if isinstance(one, Ensemble) or isinstance(other, Ensemble) or _routing(one.tree) != _routing(other.tree):
        return second
    return replace(second, body=replace(other, tree=one.tree))


def _routing(tree: Tree) -> object:
    return tree.splits, tree.sums


def _scoring(body: Ensemble) -> object:
    members = [(_routing(member.tree), member.score.tolist(), member.column) for member in body.members]
    return members, body.base.tolist(), body.divisor.tolist(), body.precision, body.sorts


def _is_renamed(first: Policy, second: Policy) -> bool:
    """Whether only names tell the policies apart."""
    values = [[head.values for head in policy.heads] for policy in (first, second)]
    return values[0] == values[1] and first == replace(second, inputs=first.inputs, heads=first.heads)


def _questions(solver: Solver, assumed: Formula) -> Iterator[tuple[Formula, Box]]:
    subject, (within, rest) = solver.subject, box_and_rest(assumed)
    first, second = subject.policies
    try:
        at_leaves = _outputs_differ(solver, assumed) if first.outputs else _heads_differ(solver, assumed)
    except TooComplex:
        yield every([rest, some(_differs(*pair) for pair in _actions(subject))]), within
        return
    is_one_tree = not isinstance(first.body, Ensemble) and not isinstance(second.body, Ensemble)
    is_one_tree = is_one_tree and first.trees[0] is second.trees[0]
    for one in _regions(first, within):
        for other in [one._replace(turns=())] if is_one_tree else _regions(second, one.box):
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
    """Where two discrete policies differ: for some head, the first takes a value and the second not."""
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


def _outputs_differ(solver: Solver, assumed: Formula) -> AtLeaves:
    sides = [OutputChoices(solver, assumed, which) for which in (0, 1)]
    policies = solver.subject.policies
    bounds = [[(output.low, output.high) for output in each.outputs] for each in policies]
    clamps = [{replace(clamp, rule="") for clamp in each.clamps} for each in policies]
    clamped_differently = {clamp.output for clamp in clamps[0] ^ clamps[1]}

    def differs(index: int, *leaves: int) -> Formula:
        one, other = outputs = [side.at_leaf(leaf, index) for side, leaf in zip(sides, leaves, strict=True)]
        is_alike = policies[0].body is policies[1].body
        if isinstance(one, AtLeaf) and isinstance(other, AtLeaf):
            is_alike = (one.constant, one.formula) == (other.constant, other.formula)
        is_alike = is_alike and bounds[0][index] == bounds[1][index]
        if is_alike and index not in clamped_differently:
            return NO
        constants = {each.constant for each in outputs if isinstance(each, AtLeaf) and not each.formula}
        if (not constants and not is_alike) or any(side.clamps[index].is_computed for side in sides):
            return _differs(one, other)
        # Where they differ, one of them is a known number, and the other is above or below that.
        known = constants.union(*(side.clamps[index].ends for side in sides))
        limits = sorted(known | {step(value, -1, "float32") for value in known})
        return some(
            _just_one(*(side.at_most(leaf, index, limit) for side, leaf in zip(sides, leaves, strict=True)))
            for limit in limits
        )

    return lambda one, other: some(differs(index, one, other) for index in range(len(policies[0].outputs)))


def _just_one(one: Formula, other: Formula) -> Formula:
    return NO if one == other else some([every([one, negation(other)]), every([negation(one), other])])


def in_precision(policy: Policy, precision: Precision) -> Policy:
    """The policy on inputs of the other precision. Widening is exact only with no sums and no shield."""

    def moved(tree: Tree) -> Tree:
        own = tree.threshold
        new = floor_to(own, precision) if precision == "float32" else upper_edges(own)
        return replace(tree, threshold=np.where(tree.term >= 0, new, own))

    body = with_trees(policy.body, moved)
    return replace(policy, inputs=replace(policy.inputs, precision=precision), body=body)


def can_widen(policy: Policy) -> bool:
    """Whether `in_precision` to float64 keeps the policy's function."""
    return not (policy.shield or policy.sums)

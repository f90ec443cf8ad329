"""Turning a condition on a policy's discrete action into formulas on its inputs and scores."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dpic.expressions import expression as ex
from dpic.policy.bodies import DiscreteTree
from dpic.policy.shield import MAX_JOINT_ACTIONS
from dpic_verify.logic.formulas import NO, Formula, Test, actions_read, every, lowered, some
from dpic_verify.logic.residues import by_residue, separated
from dpic_verify.step.guards import Guards
from dpic_verify.step.solver import Solver
from dpic_verify.subject import Score


class Case(NamedTuple):
    """Among the inputs that reach some leaves, or with None among all, where a condition holds."""

    leaves: NDArray[np.int64] | None
    formula: Formula


class TooComplex(Exception):
    """The question has too many cases to list, so the caller must settle it in another way."""


def grouped(keys: Iterable[object]) -> dict[Any, NDArray[np.int64]]:
    """The places at which each key stands."""
    places: dict[object, list[int]] = {}
    for place, key in enumerate(keys):
        places.setdefault(key, []).append(place)
    return {key: np.array(each) for key, each in places.items()}


class Choices:
    """The cases of conditions on one policy of a solver's subject. They are exact wherever `assume` holds."""

    def __init__(self, solver: Solver, assume: Formula, which: int = 0) -> None:
        self.solver, self.assume = solver, assume
        self.policy, self.first_slot = solver.subject.policies[which], solver.subject.first_slot[which]
        self.precision = self.policy.inputs.precision

    def cases(self, condition: ex.Condition) -> Iterator[Case]:
        """Cases with no leaf in common. Other leaves never meet the condition. May raise `TooComplex`."""
        raise NotImplementedError

    def score(self, column: int) -> Score:
        return self.solver.subject.score(self.policy, column)


class _Discrete(Choices):
    def __init__(self, solver: Solver, assume: Formula, which: int = 0) -> None:
        super().__init__(solver, assume, which)
        self._joint_residues = cache(lambda acting: self._residues(acting, self.policy.joint_actions))

    @cached_property
    def guards(self) -> Guards:
        return Guards(self.policy)

    def _residues(
        self, acting: ex.Condition, actions: Sequence[Sequence[int]]
    ) -> list[tuple[Formula, list[int]]]:
        groups = by_residue(acting, actions, self.first_slot)
        return [(lowered(left, self.precision), places) for left, places in groups.items()]

    @cached_property
    def _dead_end(self) -> Formula:
        dead_end = self.guards.dead_end
        return NO if self.solver.excludes(every([self.assume, dead_end])) else dead_end

    def _unguarded(self, shared: Formula, acting: ex.Condition) -> dict[int, Formula]:
        """The residue of each joint action that may meet the condition at an input where it is allowed."""
        guards, kept = self.guards, dict[int, Formula]()
        for left, joints in self._joint_residues(acting):
            met = every([shared, left])
            stopped = guards.forbidden_where(met)
            rest = [joint for joint in joints if joint not in stopped]
            refuted = {
                number
                for number in {guards.class_of[joint] for joint in rest}
                if self.solver.excludes(every([self.assume, met, guards.allowed[number]]))
            }
            kept |= {joint: left for joint in rest if guards.class_of[joint] not in refuted}
        return kept

    def _in_dead_end(self, acting: ex.Condition) -> dict[int, Formula]:
        """For each joint action, where it meets the condition with nothing allowed."""
        if self._dead_end is NO:
            return {}
        stuck = ((every([left, self._dead_end]), joints) for left, joints in self._joint_residues(acting))
        return {joint: formula for formula, joints in stuck for joint in joints}


class TreeChoices(_Discrete):
    def __init__(self, solver: Solver, assume: Formula, which: int = 0) -> None:
        super().__init__(solver, assume, which)
        self._plain_cases = cache(self._unshielded)

    def cases(self, condition: ex.Condition) -> Iterator[Case]:
        on_inputs, acting = separated(condition)
        shared = lowered(on_inputs, self.precision)
        cases = self._shielded(shared, acting) if self.policy.guards else self._plain_cases(acting)
        for leaves, formula in cases:
            yield Case(leaves, every([shared, formula]))

    @cached_property
    def _leaves_by_action(self) -> dict[tuple[int, ...], NDArray[np.int64]]:
        assert isinstance(self.policy.body, DiscreteTree)
        action = self.policy.body.action
        order = np.lexsort(action.T)
        starts = np.flatnonzero(np.diff(action[order], axis=0).any(axis=1)) + 1
        return {tuple(action[leaves[0]].tolist()): leaves for leaves in np.split(order, starts)}

    def _unshielded(self, acting: ex.Condition) -> list[Case]:
        leaves = list(self._leaves_by_action.values())
        residues = self._residues(acting, list(self._leaves_by_action))
        return [Case(np.concatenate([leaves[place] for place in places]), left) for left, places in residues]

    @cached_property
    def _leaves_by_ranking(self) -> dict[tuple[int, ...], NDArray[np.int64]]:
        return grouped(self.guards.by_leaf)

    def _shielded(self, shared: Formula, acting: ex.Condition) -> Iterator[Case]:
        guards, unguarded, stuck = self.guards, self._unguarded(shared, acting), self._in_dead_end(acting)
        if not unguarded and not stuck:
            return
        rankings, leaves = list(self._leaves_by_ranking), list(self._leaves_by_ranking.values())
        kinds = [
            (number, id(unguarded.get(joint)), id(stuck.get(joint)))
            for joint, number in enumerate(guards.class_of)
        ]
        for places in grouped(tuple(map(kinds.__getitem__, ranking)) for ranking in rankings).values():
            ranking = rankings[places[0]]
            taken = guards.first_allowed(
                [(guards.class_of[joint], unguarded.get(joint, NO)) for joint in ranking]
            )
            formula = some([taken, stuck.get(ranking[0], NO)])
            yield Case(np.concatenate([leaves[place] for place in places]), formula)


class EnsembleChoices(_Discrete):
    def cases(self, condition: ex.Condition) -> Iterator[Case]:
        on_inputs, acting = separated(condition)
        shared = lowered(on_inputs, self.precision)
        formula = self._shielded(shared, acting) if self.policy.guards else self._unshielded(acting)
        yield Case(None, every([shared, formula]))

    def _unshielded(self, acting: ex.Condition) -> Formula:
        heads = sorted({action.index - self.first_slot for action in actions_read(acting)})
        ranges = [range(len(head) if index in heads else 1) for index, head in enumerate(self.policy.heads)]
        if math.prod(map(len, ranges)) > MAX_JOINT_ACTIONS:
            raise TooComplex
        actions = list(product(*ranges))
        return some(
            every([left, *(self._wins(head, actions[place][head]) for head in heads)])
            for left, places in self._residues(acting, actions)
            for place in places
        )

    def _shielded(self, shared: Formula, acting: ex.Condition) -> Formula:
        guards, unguarded, stuck = self.guards, self._unguarded(shared, acting), self._in_dead_end(acting)
        taken = (
            every([left, guards.allowed[guards.class_of[joint]], self._is_taken(joint)])
            for joint, left in unguarded.items()
        )
        return some([*taken, *(every([formula, self._is_own(joint)]) for joint, formula in stuck.items())])

    def _is_taken(self, joint: int) -> Formula:
        """Where the shield takes a joint action, if it allows it."""
        self.solver.clock.left()
        beats_allowed = every(
            some([_beats(self._merits, joint, rival), self.guards.forbidden[number]])
            for rival, number in enumerate(self.guards.class_of)
            if rival != joint
        )
        if len(self.policy.heads) == 1:
            return beats_allowed
        # A sum of scores is rounded, so the policy's own action need not be the first of greatest merit.
        return some([self._is_own(joint), every([self._own_is_forbidden, beats_allowed])])

    @cached_property
    def _own_is_forbidden(self) -> Formula:
        classes = enumerate(self.guards.class_of)
        return some(every([self.guards.forbidden[number], self._is_own(joint)]) for joint, number in classes)

    @cached_property
    def _scores(self) -> list[list[ex.Value]]:
        return [list(map(self.score, range(each.start, each.stop))) for each in self.policy.columns]

    @cached_property
    def _merits(self) -> list[ex.Value]:
        """Of each joint action."""
        return [ex.Sum((1,) * len(each), each) if each[1:] else each[0] for each in product(*self._scores)]

    def _is_own(self, joint: int) -> Formula:
        return every(self._wins(*choice) for choice in enumerate(self.policy.joint_actions[joint]))

    def _wins(self, head: int, action: int) -> Formula:
        """Where an action is the first best of its head."""
        scores = self._scores[head]
        return every(_beats(scores, action, rival) for rival in range(len(scores)) if rival != action)


def _beats(merits: Sequence[ex.Value], action: int, rival: int) -> Formula:
    """Where an action wins against a rival: by greater merit, or by equal merit if it comes first."""
    earlier, later = sorted((action, rival))
    return Test(ex.Compare("<", merits[earlier], merits[later]), action > rival)

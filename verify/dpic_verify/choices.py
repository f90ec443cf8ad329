"""Turning a condition on a policy's discrete action into formulas on its inputs and scores."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dpic.policy import expression as ex
from dpic.policy.bodies import DiscreteTree
from dpic.policy.shield import MAX_JOINT_ACTIONS
from dpic_verify.formulas import NO, Formula, Test, actions_read, every, lowered, some
from dpic_verify.guards import Guards
from dpic_verify.residues import by_residue, separated
from dpic_verify.solver import Solver
from dpic_verify.subject import Score, Undecided


class Case(NamedTuple):
    """Among the inputs that reach some leaves, or with None among all, where a condition holds."""

    leaves: NDArray[np.int64] | None
    formula: Formula


class TooEntangled(Exception):
    """The condition and the policy must go to Z3 whole."""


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
        """Cases with no leaf in common. Other leaves never meet the condition. May raise `TooEntangled`."""
        raise NotImplementedError

    def score(self, column: int) -> Score:
        """An ensemble's score, for the branch and bound, which takes only splits on single inputs."""
        if self._has_sums:
            raise TooEntangled
        return Score(self.first_slot + len(self.policy.action_names) + column)

    @cached_property
    def _has_sums(self) -> bool:
        return any(tree.sums for tree in self.policy.trees)


class _Discrete(Choices):
    def __init__(self, solver: Solver, assume: Formula, which: int = 0) -> None:
        super().__init__(solver, assume, which)
        self.guards = Guards(self.policy) if self.policy.guards else None
        self._joint_residues = cache(lambda acting: self._residues(acting, self.policy.joint_actions))

    def _residues(
        self, acting: ex.Condition, actions: Sequence[Sequence[int]]
    ) -> list[tuple[Formula, list[int]]]:
        groups = by_residue(acting, actions, self.first_slot)
        return [(lowered(left, self.precision), places) for left, places in groups.items()]

    @cached_property
    def _dead_end(self) -> Formula:
        assert self.guards
        with suppress(Undecided):
            if self.solver.find(every([self.assume, self.guards.dead_end]), {}, thorough=False) is None:
                return NO
        return self.guards.dead_end

    def _unguarded(self, shared: Formula, acting: ex.Condition) -> dict[int, Formula]:
        """The residue of each joint action that may meet the condition at an input where it is allowed."""
        guards, kept = self.guards, dict[int, Formula]()
        assert guards
        for left, joints in self._joint_residues(acting):
            met = every([shared, left])
            stopped = guards.forbidden_where(met)
            rest = [joint for joint in joints if joint not in stopped]
            refuted = {
                number
                for number in {guards.class_of[joint] for joint in rest}
                if self.solver.refutes(every([self.assume, met, guards.allowed[number]]), {})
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
        for leaves, formula in self._shielded(shared, acting) if self.guards else self._plain_cases(acting):
            yield Case(leaves, every([shared, formula]))

    @cached_property
    def _leaves_by_action(self) -> dict[tuple[int, ...], NDArray[np.int64]]:
        assert isinstance(self.policy.body, DiscreteTree)
        return grouped(zip(*self.policy.body.action.T.tolist(), strict=True))

    def _unshielded(self, acting: ex.Condition) -> list[Case]:
        leaves = list(self._leaves_by_action.values())
        residues = self._residues(acting, list(self._leaves_by_action))
        return [Case(np.concatenate([leaves[place] for place in places]), left) for left, places in residues]

    @cached_property
    def _leaves_by_ranking(self) -> dict[tuple[int, ...], NDArray[np.int64]]:
        assert self.guards
        return grouped(map(self.guards.at, range(self.policy.n_leaves)))

    def _shielded(self, shared: Formula, acting: ex.Condition) -> Iterator[Case]:
        guards, unguarded, stuck = self.guards, self._unguarded(shared, acting), self._in_dead_end(acting)
        assert guards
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
        yield Case(
            None, every([shared, self._shielded(shared, acting) if self.guards else self._unshielded(acting)])
        )

    def _unshielded(self, acting: ex.Condition) -> Formula:
        heads = sorted({action.index - self.first_slot for action in actions_read(acting)})
        ranges = [range(len(head) if index in heads else 1) for index, head in enumerate(self.policy.heads)]
        if math.prod(map(len, ranges)) > MAX_JOINT_ACTIONS:
            raise TooEntangled
        actions = list(product(*ranges))
        return some(
            every([left, *(self._wins(head, actions[place][head]) for head in heads)])
            for left, places in self._residues(acting, actions)
            for place in places
        )

    def _shielded(self, shared: Formula, acting: ex.Condition) -> Formula:
        guards, unguarded, stuck = self.guards, self._unguarded(shared, acting), self._in_dead_end(acting)
        assert guards
        if unguarded and len(self.policy.heads) > 1:  # the second choice turns on rounded sums of scores
            raise TooEntangled
        taken = (
            every([left, guards.allowed[guards.class_of[action]], self._wins(0, action, guards)])
            for action, left in unguarded.items()
        )
        stands = (
            every([formula, *(self._wins(*choice) for choice in enumerate(self.policy.joint_actions[joint]))])
            for joint, formula in stuck.items()
        )
        return some([*taken, *stands])

    def _wins(self, head: int, action: int, guards: Guards | None = None) -> Formula:
        """Where an action is the first best of its head, but for rivals that the guards forbid."""
        first = self.policy.columns[head].start

        def beats(rival: int) -> Formula:
            earlier, later = (self.score(first + index) for index in sorted((action, rival)))
            beaten = Test(ex.Compare("<", earlier, later), action > rival)
            return some([beaten, guards.forbidden[guards.class_of[rival]]]) if guards else beaten

        return every(beats(rival) for rival in range(len(self.policy.heads[head])) if rival != action)

"""The provers and the search for a failing episode take turns on a claim, until one has the answer."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from dpic.base.deadline import check_time
from dpic.policy.policy import Policy
from dpic.spec.claims import Claim
from dpic.spec.systems import System
from dpic_verify.closed_loop.flow.following import Goal
from dpic_verify.closed_loop.flow.plants import plant_of
from dpic_verify.closed_loop.flow.proving import Prover

if TYPE_CHECKING:
    from dpic_verify.closed_loop.flow.refuting import Refuter, Violation

_STEPS_WITHOUT_LIMIT = 1000
_SUSPECTS = 8
_REFUTING_COST = 3.0  # each search for a failing episode gets a third of a prover's work
_LASTING_COST = 16.0  # and each for a proof of more than is claimed gets far less
_LASTING_DELAY = 0.5


@dataclass
class _Entry:
    turns: Iterator[Violation | None]
    work: Callable[[], float]
    cost: float = 1.0
    spent: float = 0.0


class Search:
    """It ends with a `proof` or a `violation`. Turns go by work, so the answer is the same on every run.

    A proof is the `direct` prover, or else one into a box and one from that box back into it.
    """

    def __init__(self, policy: Policy, system: System, claim: Claim, most_work: float = math.inf) -> None:
        self._most_work = most_work
        self.plant = plant_of(policy, system, claim)
        last = claim.first + _STEPS_WITHOUT_LIMIT if claim.within is None else claim.within
        self.direct = Prover(self.plant, Goal(0, last), system.start, most_work)
        self.proof: tuple[Prover, ...] = ()
        self.violation: Violation | None = None
        self.refuter: Refuter | None = None
        self.work = 0.0
        self._entries = [self._proving(self.direct)]

    @property
    def is_decided(self) -> bool:
        return bool(self.proof or self.violation)

    def _proving(self, *provers: Prover) -> _Entry:
        def turns() -> Iterator[None]:
            for prover in reversed(provers):
                yield from prover.waves()
                if not prover.is_proved:
                    return
            self.proof = provers

        cost = 1.0 if provers[0].plant.claim == self.plant.claim else _LASTING_COST
        return _Entry(turns(), lambda: sum(prover.work for prover in provers), cost)

    def add_simulation(self) -> None:
        """Start all that needs simulation. An easy proof does without, and so never loads it."""
        from dpic_verify.closed_loop.flow import refuting, sampling

        plant = self.plant
        policy, system, claim = plant.policy, plant.system, plant.claim
        whole = plant_of(policy, system, claim, whole=True)
        self.refuter = refuter = refuting.Refuter(whole, sampling.Sampler(policy, system, claim))
        self._entries.insert(0, _Entry(refuter.rounds(), lambda: refuter.work, _REFUTING_COST))
        if whole.programs.n_pushes:
            self._entries.append(_Entry(refuter.climbs(), lambda: refuter.work, _REFUTING_COST))
        if claim.always and claim.within != claim.first:
            delay = 0.0 if claim.within is None else _LASTING_DELAY
            self._entries.append(_Entry(self._add_homes(delay), lambda: 0.0, spent=delay))

    def _add_homes(self, delay: float) -> Iterator[None]:
        """One turn, which starts the proofs that the claim holds for ever. That implies any `within`."""
        from dpic_verify.closed_loop.flow import invariants

        claim, system = self.plant.claim, self.plant.system
        lasting = replace(self.plant, claim=replace(claim, within=None))
        for home in invariants.homes(lasting):
            first = max(claim.first, 1)  # from here on, all steps are alike
            goals = (Goal(step, first + invariants.STEPS, home) for step in (0, first))
            boxes = system.start, np.where(np.isfinite(home), home, 0.0)
            self._entries.append(
                self._proving(
                    *(Prover(lasting, *pair, self._most_work) for pair in zip(goals, boxes, strict=True))
                )
            )
            self._entries[-1].spent = delay
        yield

    def turns(self, work: float) -> Iterator[None]:
        """Go on until the claim is decided, nothing more can be done, or so much work is done in all."""
        while self._entries and not self.is_decided and self.work < work:
            check_time()
            if self.refuter and (open_ := self.direct.open):
                self.refuter.suspects = [
                    piece.box for piece, _ in list(open_)[:: -(-len(open_) // _SUSPECTS)]
                ]
            entry = min(self._entries, key=lambda entry: entry.spent)
            before = entry.work()
            try:
                self.violation = next(entry.turns)
            except StopIteration:
                self._entries.remove(entry)
            self.work += entry.work() - before
            entry.spent += (entry.work() - before) * entry.cost
            yield

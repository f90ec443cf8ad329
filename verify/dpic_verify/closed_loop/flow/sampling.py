"""Simulated episodes of a system with `flow`. They guide the searches, and no verdict rests on them."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

import numpy as np

from dpic.policy.policy import Policy
from dpic.policy.text import reader
from dpic.spec.claims import Claim, read_claims
from dpic.spec.rules import read_rules
from dpic.spec.systems import System
from dpic.tape.episodes import Played, Simulator
from dpic.tape.interpreter import evaluate
from dpic.tape.program import Floats, Tape
from dpic_verify.closed_loop.engines.falsification import nearby_trials, random_trials
from dpic_verify.closed_loop.engines.findings import Trials

if TYPE_CHECKING:
    from dpic_verify.closed_loop.loops import Loop

_FOR_EVER = (200, 50, 1000, 50, 200, 5000)  # the rounds' steps after `from`, where a claim has no limit
_STEPS_A_ROUND = 50_000
_SECONDS_A_CALL, _SECONDS_A_STEP = 1e-3, 1e-6


class Sampler:
    """`work` counts what it has played, in seconds of a usual machine."""

    def __init__(self, policy: Policy, system: System, claim: Claim | None = None) -> None:
        """With a claim, an episode stops once that is decided."""
        self.system, self.n_states, self.work = system, len(system.states), 0.0
        self._simulator = Simulator(system, policy, [claim] if claim else [], until_decided=bool(claim))

    @staticmethod
    def horizon(claim: Claim, number: int) -> int:
        """The steps of the episodes in a round with this number."""
        return claim.first + _FOR_EVER[number % len(_FOR_EVER)] if claim.within is None else claim.within

    @staticmethod
    def affordable(horizon: int, most: int) -> int:
        return min(max(_STEPS_A_ROUND // (horizon + 1), 4), most)

    def random(self, box: Floats, count: int, rng: np.random.Generator, cornered: float = 0.25) -> Trials:
        return random_trials(cast("Loop", self), box, count, rng, cornered)

    def nearby(self, centres: Trials, count: int, rng: np.random.Generator) -> Trials:
        return nearby_trials(cast("Loop", self), centres, count, rng, -8)

    def play(self, trials: Trials, steps: int, record: bool = False) -> Played:
        played = self._simulator.play_from(trials.starts, trials.disturbances, max(steps, 1), record=record)
        self.work += _SECONDS_A_CALL + _SECONDS_A_STEP * float(played.lengths.sum())
        return played

    def recorded(self, steps: int, most: int, starts: Floats | None = None) -> Played:
        """The same few episodes on every call: from the given starts, or else from the system's."""
        count = self.affordable(steps, most) if starts is None else len(starts)
        trials = self.random(self.system.start, count, np.random.default_rng(0))
        return self.play(
            trials if starts is None else Trials(starts, trials.disturbances), steps, record=True
        )


def tracks(played: Played) -> Floats:
    """Each recorded episode's states, and NaN after its end."""
    reached = np.arange(played.states.shape[1]) <= played.lengths[:, None]
    return np.where(reached[..., None], played.states, np.nan)


def load_simulation() -> None:
    """Compile the kernels that simulation needs, or read them from the cache."""
    policy = reader.read("inputs: x\noutput u: from 0 to 1\nu = 0\n", "a policy")
    rules = read_rules({"system": {"start": {"x": 0}, "step": {"x": "u"}}}, needs_goal=False)
    Sampler(policy, read_claims(rules, policy).system).recorded(1, 1)
    evaluate(Tape(1).program([0]), np.zeros((0, 1)))

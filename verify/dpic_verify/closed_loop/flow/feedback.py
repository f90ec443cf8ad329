"""The verifier's side of counterexample-guided learning, for a system with `flow`."""

from __future__ import annotations

import numpy as np

from dpic.policy.policy import Policy
from dpic.spec.claims import Claim, Claims
from dpic.tape.episodes import Played
from dpic.tape.program import Floats
from dpic_verify.closed_loop.engines.findings import Trials
from dpic_verify.closed_loop.flow.plants import plant_of
from dpic_verify.closed_loop.flow.refuting import Refuter, Violation
from dpic_verify.closed_loop.flow.sampling import Sampler
from dpic_verify.closed_loop.flow.searching import Search

_ROUNDS, _EPISODES = 3, 48
_ELITE = 4
_QUICK_WORK = 0.03
_STEPS_SHOWN = 100


class FlowFeedback:
    """Each method does what the one of its name does in `Feedback`, for one claim or for all."""

    def __init__(self, claims: Claims) -> None:
        self._system, self._claims = claims.system, claims.claims
        self._failures: list[tuple[Claim, Violation]] = []

    def shortfall(self, policy: Policy) -> float:
        return float(np.mean([self._shortfall(policy, claim) for claim in self._claims]))

    def _shortfall(self, policy: Policy, claim: Claim) -> float:
        """From 1 / (k + 1) to 1 / k if round k breaks the claim. The last has the known failures."""
        sampler, rng = Sampler(policy, self._system, claim), np.random.default_rng(0)
        horizon = sampler.horizon(claim, 0)
        count = sampler.affordable(horizon, _EPISODES)
        trials = sampler.random(self._system.start, count, rng, cornered=0.5)
        for number in range(1, _ROUNDS + 1):
            if (played := sampler.play(trials, horizon)).broken.any():
                return (1 + _severity(played) / number) / (number + 1)
            trials = sampler.nearby(trials.take(np.argsort(played.margins[:, 0])[:_ELITE]), count, rng)
        for violation in (violation for known, violation in self._failures if known.name == claim.name):
            episode, steps = violation.episode, claim.horizon(2 * violation.enclosure.step + 2)
            if episode.schedule.shape[1] == 1:
                trial = Trials(episode.start[None], episode.schedule[None, :, 0])
                breaks = bool(sampler.play(trial, steps).broken.any())
            else:
                refuter = Refuter(plant_of(policy, self._system, claim), sampler)
                breaks = bool(refuter.confirmed(episode, steps))
            if breaks:
                return 1 / (_ROUNDS + 2)
        return 0.0

    def margin_shortfall(self, policy: Policy) -> float:
        """0 if a very short search proves each claim. Else the less, the further its sets get."""
        searches = (
            self._searched(policy, claim, _QUICK_WORK, claim.within is None) for claim in self._claims
        )
        return max(0.0 if search.proof else 1 - 0.9 * search.direct.progress() for search in searches)

    def examine(self, policy: Policy, work: float) -> tuple[bool, list[Floats]]:
        """Whether all claims are proved, and the starts that fail or resist proof."""
        proved, starts = True, []
        for claim in self._claims:
            search = self._searched(policy, claim, work, True)
            proved &= bool(search.proof)
            if search.violation:
                self._failures.append((claim, search.violation))
                track = search.violation.enclosure.track[: search.violation.enclosure.step + 1, :2].mean(
                    axis=1
                )
                starts += [track[0], *track[-1::-_STEPS_SHOWN][1:4]]
            elif not search.proof and (worst := search.direct.worst()):
                starts.append(worst[0].box.mean(axis=0))
        return proved, starts

    def _searched(self, policy: Policy, claim: Claim, work: float, simulates: bool) -> Search:
        search = Search(policy, self._system, claim, work)
        if simulates:
            search.add_simulation()
        for _ in search.turns(work):
            pass
        return search

    def observations(self, policy: Policy, starts: Floats) -> Floats:
        played = Sampler(policy, self._system).recorded(_STEPS_SHOWN, len(starts), starts)
        return played.observations[played.taken]


def _severity(played: Played) -> float:
    """From 0 to 1: more for each episode that fails, and more for failing by far."""
    depth = np.arctan(-played.margins[:, 0].clip(max=0)) / np.pi
    return float(np.mean(played.broken[:, 0] * (0.5 + depth)))

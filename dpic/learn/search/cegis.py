"""Learning until claims about whole episodes are proved.

The method is counterexample-guided inductive synthesis (Solar-Lezama and others, 2006): search, try a proof,
and give the starts that fail to the next search.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from dpic.learn.fit.goals import Body
from dpic.learn.search.budget import BudgetedEvaluator
from dpic.learn.search.racing import race
from dpic.learn.search.tuning import tune
from dpic.policy.policy import Policy
from dpic.rollout.episodes import Episodes
from dpic.rollout.evaluator import Evaluator, Job
from dpic.rollout.workers import Workers

Search = Callable[[float, Body | None, np.ndarray | None], tuple[Body, bool]]
"""From steps, a tree to build on and further observations to learn from, to what `run_stages` gives."""


class Verifier(Protocol):
    """A source of proofs and of failing starts."""

    def shortfall(self, policy: Policy) -> float:
        """Quick and repeatable: 0 if no start that is known to be hard breaks a claim, else up to 1."""

    def margin_shortfall(self, policy: Policy) -> float:
        """Quick and repeatable: 0 if the loop is stable by a margin that makes a proof easy, else up to 1."""

    def examine(self, policy: Policy, work: float) -> Any:
        """Try a proof. Gives `proved` and the failing `starts`, which `shortfall` tries from then on."""

    def observations(self, policy: Policy, starts: np.ndarray) -> np.ndarray:
        """What the policy sees on its way from those starts."""


@dataclass(frozen=True)
class PenalisedEvaluator:
    """An evaluator whose returns are lower, by about `weight` times the fault, for a tree that has one."""

    inner: Evaluator
    fault: Callable[[Policy], float]
    weight: float
    workers: Workers

    @property
    def template(self) -> Policy:
        return self.inner.template

    def shortened(self, share: float) -> "PenalisedEvaluator":
        return replace(self, inner=self.inner.shortened(share))

    def play(self, jobs: Sequence[Job], states: int = 0) -> list[Episodes]:
        faults = self.workers.map(partial(_fault, self.fault, self.template), [tree for tree, _ in jobs])
        return [
            replace(played, returns=played.returns - self.weight * (0.2 + fault)) if fault else played
            for played, fault in zip(self.inner.play(jobs, states), faults, strict=True)
        ]


def search_until_proved(
    search: Search, verifier: Verifier, evaluator: BudgetedEvaluator, returns: np.ndarray, workers: Workers
) -> tuple[Body, bool | None, bool]:
    """A tree, whether it is good enough (None if not tested), and whether it is proved.

    `returns` are some of a good policy's: breaking a claim must outweigh any difference among them.
    """
    settings, weight = evaluator.settings, float(abs(returns.mean()) + np.ptp(returns)) or 1.0
    penalised = PenalisedEvaluator(evaluator.inner, verifier.shortfall, weight, workers)

    def examine(tree: Body, work: float) -> Any:
        evaluator.announce("proving the claims")
        return verifier.examine(replace(penalised.template, body=tree), work)

    unproved: list[Body] = []
    start, observations = evaluator.plan.start, None
    while len(unproved) < settings.proof_attempts and (
        not unproved or evaluator.left > evaluator.plan.steps / 20
    ):
        evaluator.inner = penalised
        tree, enough = search(evaluator.left / 2, start, observations)
        policy = replace(penalised.template, body=tree)
        if verifier.margin_shortfall(policy) and not examine(tree, settings.quick_proof_work).proved:
            stable = _stabilise(tree, replace(penalised, fault=verifier.margin_shortfall), evaluator)
            if stable is not tree and examine(stable, 3 * settings.proof_work).proved:
                return stable, None, True
        examined = examine(tree, settings.proof_work * (1 + len(unproved)))
        if examined.proved:
            return tree, enough, True
        unproved.append(tree)
        observations = evaluator.rng.permutation(verifier.observations(policy, examined.starts))
        # A tree that fails from some start can be mended. One that only resists proof is best replaced.
        start = tree if verifier.shortfall(policy) else None
    tree = race(unproved, evaluator.left / 2, evaluator)
    proved = examine(tree, settings.last_proof_work).proved
    return tree, None if proved else False, proved


def _stabilise(tree: Body, penalised: PenalisedEvaluator, evaluator: BudgetedEvaluator) -> Body:
    """Tune until the fault is gone, two stages change nothing, or a quarter of the steps left remain."""
    evaluator.announce("making room for a proof")
    usual, evaluator.inner = evaluator.inner, penalised
    reserve, idle = evaluator.left / 4, 0
    while idle < 2 and _fault(penalised.fault, penalised.template, tree):
        steps = evaluator.settings.stabilising_episodes * evaluator.episode_steps
        if evaluator.left - steps < reserve:
            break
        before, tree = tree, tune(tree, steps, evaluator)
        idle += tree is before
    evaluator.inner = usual
    return tree


def _fault(fault: Callable[[Policy], float], template: Policy, tree: Body) -> float:
    return fault(replace(template, body=tree))

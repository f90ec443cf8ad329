"""The exact probability that an episode fails, in a finite environment that publishes its transitions.

This is bounded reachability in a Markov chain: the distribution over states is carried forward step by step,
up to the time limit, and the share that fails is taken out and added up.
"""

import sys
from dataclasses import dataclass

import numpy as np

from dpic.policy.policy import Policy
from dpic.rollout.task import Task
from dpic.rollout.watcher import Watcher
from dpic.spec.failures import Failure
from dpic_verify.risk.chains import Chain, NotExact, chain_of, checked_episodes, is_unlikely

_MOST_WORK = 1e9  # transitions times steps: a few seconds
_WORK_A_STEP = 2000


@dataclass(frozen=True)
class Exact:
    """A `probability`, which rounding may have moved by the share `error` of it. Else `why_sampled` says why.

    Both are None where the environment has no `P`. So many `steps` of real episodes agreed with the table.
    """

    probability: float | None = None
    error: float = 0.0
    steps: int = 0
    why_sampled: str | None = None

    def beside(self, failures: int, episodes: int) -> "Exact":
        """The same, unless this count of real failures contradicts it."""
        if self.probability is None or not is_unlikely(failures, episodes, self.probability):
            return self
        found = f"{failures:,} of {episodes:,} real episodes failed"
        return Exact(why_sampled=f"P gives a probability of {self.probability:.3g}, but {found}")


def exact_failure(task: Task, policy: Policy | None) -> Exact:
    """The probability of `task.fails` under a policy. None stands for a teacher."""
    if task.fails is None or not hasattr(task.env.unwrapped, "P"):
        return Exact()
    try:
        if policy is None:
            raise NotExact("a teacher may act at random, or on what went before")
        if task.fails.keys:
            raise NotExact("the condition reads info, which is not in P")
        chain = chain_of(task, policy)
        probability, error = _probability(chain, task, task.fails)
        played = checked_episodes(chain, task, policy)
    except NotExact as reason:
        return Exact(why_sampled=str(reason))
    return Exact(probability, error, played.steps).beside(int(played.failed.sum()), len(played.failed))


def _probability(chain: Chain, task: Task, failure: Failure) -> tuple[float, float]:
    """The probability, and a bound on its relative error, which is small since nothing is subtracted."""
    place = {state: index for index, state in enumerate(chain.outcomes)}
    edges = [(state, *pair) for state, outcomes in chain.outcomes.items() for pair in outcomes.items()]
    if (len(edges) + _WORK_A_STEP) * chain.horizon > _MOST_WORK:
        raise NotExact(f"{len(edges):,} transitions over {chain.horizon:,} steps would take too long")
    watcher = Watcher(task, failure)
    for truncated in (False, True):
        for state, outcome, _ in edges:
            watcher.take(chain.actions[state], *outcome, truncated, {})
    fails, fails_at_limit = watcher.finish()[0].reshape(2, -1)
    source = np.array([place[state] for state, _, _ in edges])
    chance = np.array([chance for _, _, chance in edges])
    target = np.array([place.get(outcome.state, 0) for _, outcome, _ in edges])
    goes_on = ~fails & ~np.array([outcome.terminated for _, outcome, _ in edges])

    mass, probability = np.array([chain.starts.get(state, 0.0) for state in place]), 0.0
    for _ in range(chain.horizon - 1):
        flow = mass[source] * chance
        probability += flow[fails].sum()
        mass = np.bincount(target, flow * goes_on, len(place))
        if not mass.any():
            break
    probability += (mass[source] * chance)[fails_at_limit].sum()
    return min(float(probability), 1.0), (chain.horizon + 1) * (len(edges) + 2) * sys.float_info.epsilon

"""The Markov chain that a policy makes of an environment with Gymnasium's table of transitions, `P`.

The table is only a description: `step` is what counts. So whatever could stand between the two is refused,
and real episodes are held against the table.
"""

import math
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import wrappers

from dpic.policy.policy import Policy
from dpic.rollout import spaces
from dpic.rollout.actor import actor
from dpic.rollout.episodes import Episodes, play
from dpic.rollout.making import made
from dpic.rollout.task import Task
from dpic.rollout.wrappers import layers_of

MOST_STATES = 200_000

_NEUTRAL_WRAPPERS = (
    wrappers.TimeLimit,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
)
_STEPS_IN_GYMNASIUM, _STEPS_ELSEWHERE = 5000, 100_000  # to check; Gymnasium's steps are known to read P
_BY_CHANCE = 1e-9  # a count that is less likely than this contradicts the table


class NotExact(Exception):
    """Why the table may not be the truth about the episodes."""


class Outcome(NamedTuple):
    state: int
    reward: float
    terminated: bool


@dataclass(frozen=True)
class Chain:
    """The states that the policy can reach, each with its action and the probability of each outcome.

    An episode is truncated at step `horizon`.
    """

    starts: dict[int, float]
    actions: dict[int, Any]
    outcomes: dict[int, dict[Outcome, float]]
    horizon: int


def chain_of(task: Task, policy: Policy) -> Chain:
    """The chain of a task whose environment has a `P`."""
    fitted = task.fitted_to(policy)
    _check_plain(fitted)
    layers = layers_of(task.env)
    limits = [layer._max_episode_steps for layer in layers if isinstance(layer, wrappers.TimeLimit)]
    act, horizon = fitted.adapted(actor(policy)), min([task.max_episode_steps, *limits])
    chain = _read(task, task.env, act, horizon)
    if not task.borrowed:
        with closing(made(task.name, task.make)) as other:
            if _read(task, other, act, horizon) != chain:
                raise NotExact("P differs each time that the environment is made")
    return chain


def _check_plain(task: Task) -> None:
    *outer, bare = layers = layers_of(task.env)
    if task.vary:
        raise NotExact("'vary' gives each episode another P")
    if task.mask_source:
        raise NotExact("the policy reads action masks, which are not in P")
    for layer in outer:
        if type(layer) not in _NEUTRAL_WRAPPERS:
            raise NotExact(f"the wrapper {type(layer).__name__} may change what P says")
    for method in ("step", "reset"):
        owners = [kind for kind in type(bare).__mro__ if method in vars(kind) and kind is not gymnasium.Env]
        if len(owners) > 1 or any(method in vars(layer) for layer in layers):
            raise NotExact(f"{type(bare).__name__} overrides {method}, which may then depart from P")
    if getattr(bare, "fickle_passenger", False):
        raise NotExact("the fickle passenger's change of mind is not in P")
    for space in (task.observation_space, task.action_space):
        if not isinstance(space, gymnasium.spaces.Discrete):
            raise NotExact("P is read only where the observation and the action are Discrete")
    if not hasattr(bare, "initial_state_distrib"):
        raise NotExact("the environment has no initial_state_distrib")


def _read(task: Task, env: gymnasium.Env, act: Callable[[np.ndarray], Any], horizon: int) -> Chain:
    bare: Any = env.unwrapped
    space: Any = task.observation_space
    write = spaces.action_writer(task.action_space)
    try:
        first = enumerate(np.asarray(bare.initial_state_distrib, float).tolist(), int(space.start))
        chain = Chain(_distribution(list(first), "initial_state_distrib"), {}, {}, horizon)
        pending = list(chain.starts)
        while pending:
            if (state := pending.pop()) in chain.actions:
                continue
            if len(chain.actions) == MOST_STATES:
                raise NotExact(f"the policy reaches more than {MOST_STATES:,} states")
            action = chain.actions[state] = write(act(np.array([state])))
            listed = [
                (Outcome(int(to), float(reward), bool(ends)), float(chance))
                for chance, to, reward, ends in bare.P[state][action]
            ]
            chain.outcomes[state] = _distribution(listed, f"P[{state}][{action}]")
            pending += (outcome.state for outcome in chain.outcomes[state] if not outcome.terminated)
    except (TypeError, ValueError, LookupError):
        raise NotExact("P[state][action] is not a list of (probability, state, reward, terminated)") from None
    return chain


def _distribution(listed: list[tuple[Any, float]], name: str) -> dict[Any, float]:
    """What can happen, each thing once."""
    if not (all(chance >= 0 for _, chance in listed) and abs(math.fsum(c for _, c in listed) - 1) <= 1e-12):
        raise NotExact(f"the probabilities in {name} do not add up to 1")
    merged: dict[Any, float] = {}
    for thing, chance in listed:
        if chance:
            merged[thing] = merged.get(thing, 0.0) + chance
    return merged


def checked_episodes(chain: Chain, task: Task, policy: Policy) -> Episodes:
    """Real episodes, whose every start and step must be in the chain, and about as often as it says."""
    is_known = type(task.env.unwrapped).step.__module__.startswith("gymnasium.envs.toy_text.")
    wanted = _STEPS_IN_GYMNASIUM if is_known else _STEPS_ELSEWHERE
    decide, states, steps = actor(policy), list[int](), list[tuple[Outcome, bool]]()

    def act(row: np.ndarray) -> Any:
        states.append(int(row[0]))
        return decide(row)

    def note(_: Any, state: Any, reward: float, terminated: bool, truncated: bool, __: Any) -> None:
        steps.append((Outcome(int(state), reward, bool(terminated)), bool(truncated)))

    played = play(
        task.fitted_to(policy), act, count(), enough=lambda *_: len(steps) >= wanted, after_step=note
    )
    firsts = played.lengths.cumsum() - played.lengths
    _check_counts(Counter(states[first] for first in firsts), chain.starts, "the starts")
    counts: dict[int, Counter[Outcome]] = {}
    for state, (outcome, _) in zip(states, steps, strict=True):
        counts.setdefault(state, Counter())[outcome] += 1
    for state, seen in counts.items():
        _check_counts(seen, chain.outcomes.get(state, {}), f"the steps from state {state}")
    numbers = np.arange(len(steps)) - firsts.repeat(played.lengths) + 1
    if not np.array_equal([truncated for _, truncated in steps], numbers == chain.horizon):
        raise NotExact("the environment truncates episodes by itself, which is not in P")
    return played


def _check_counts(seen: Counter[Any], chances: dict[Any, float], what: str) -> None:
    total = seen.total()
    if seen.keys() - chances.keys() or any(is_unlikely(seen[k], total, p) for k, p in chances.items()):
        raise NotExact(f"in real episodes, {what} do not follow the published probabilities")


def is_unlikely(successes: int, trials: int, chance: float) -> bool:
    """Whether a binomial count lies too far out in either tail, by Chernoff's bound."""
    divergence = 0.0
    for seen, expected in ((successes, trials * chance), (trials - successes, trials * (1 - chance))):
        if seen:
            divergence += seen * math.log(seen / expected) if expected > 0 else math.inf
    return divergence > -math.log(_BY_CHANCE)

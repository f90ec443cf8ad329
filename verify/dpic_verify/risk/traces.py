"""One episode with all that happened in it: from a seed, a start, or the counterexample to a claim."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from dpic.base.errors import DpicError
from dpic.policy.policy import Policy
from dpic.rollout.actor import actor
from dpic.rollout.episodes import play
from dpic.rollout.players import compiled
from dpic.rollout.task import Task
from dpic.rollout.watcher import Watcher
from dpic.spec.failures import spelled

if TYPE_CHECKING:
    from dpic.spec.claims import Claim, Claims
    from dpic.spec.systems import System
    from dpic.tape.episodes import Played


@dataclass(frozen=True, kw_only=True)
class Trace:
    """`inputs` has a row for each step, as the policy took it. `rewards` are NaN where there is none.

    `failed_at` is the first step, counted from 0, after which the episode had failed. A system's `states`
    have one more row, for its end. `others` has further values of each step, by name.
    """

    inputs: NDArray[np.floating]
    rewards: NDArray[np.float64]
    failed_at: int | None = None
    system: "System | None" = None
    states: NDArray[np.float64] = field(default_factory=lambda: np.zeros((0, 0)))
    others: Sequence[Mapping[str, Any]] = ()


def of_seeds(task: Task, policy: Policy, seeds: Sequence[int]) -> Iterator[Trace]:
    if not task.system:
        yield from (stepped(task, policy, seed) for seed in seeds)
        return
    simulator = compiled(task, policy).simulator
    for seed in seeds:
        played = simulator.check(simulator.play([seed], task.max_episode_steps, record=True))
        yield _recorded(played, simulator.system, policy, _watched_step(task, played))


def stepped(task: Task, policy: Policy, seed: int, look: Callable[[], object] = lambda: None) -> Trace:
    """A Gymnasium episode. `look` is called before each step, and after the last."""
    act, task = actor(policy), task.fitted_to(policy)
    rows, rewards, infos = [], [], []
    watcher = task.fails and Watcher(task, task.fails)

    def noting(row: np.ndarray) -> Any:
        look()
        rows.append(np.array(row))
        return act(row)

    def after_step(
        action: Any, seen: Any, reward: float, terminated: bool, truncated: bool, info: Any
    ) -> None:
        rewards.append(reward)
        infos.append({spelled((key,)): value for key, value in info.items() if np.isscalar(value)})
        if watcher:
            watcher.take(action, seen, reward, terminated, truncated, info)

    play(replace(task, fails=None), noting, [seed], after_step=after_step)
    look()
    holds = watcher.finish()[0] if watcher else np.zeros(0, np.bool_)
    failed_at = len(rewards) - len(holds) + int(holds.argmax()) if holds.any() else None
    return Trace(
        inputs=policy.observations(rows, 2), rewards=np.array(rewards), failed_at=failed_at, others=infos
    )


def of_start(
    task: Task, policy: Policy, start: Mapping[str, float], disturbances: Mapping[str, Sequence[float]]
) -> Trace:
    """A system's episode from a given start, under disturbances that repeat."""
    simulator = compiled(task, policy).simulator
    starts, pushes = _arrays(simulator.system, start, disturbances)
    played = simulator.check(simulator.play_from(starts, pushes[None], task.max_episode_steps, record=True))
    return _recorded(played, simulator.system, policy, _watched_step(task, played))


def of_claim(claims: "Claims", claim: "Claim", found: Mapping[str, Any], is_own: bool) -> Trace:
    """A claim's counterexample, played again. `is_own` if it was found for this policy and this system."""
    from dpic.tape.episodes import Simulator

    system, policy, parts = claims.system, claims.policy, found.get("parts", 1)
    start = dict(zip(found["state_names"], found["start"], strict=True))
    (starts, pushes), steps = _arrays(system, start, found["disturbances"]), max(len(found["actions"]), 1)
    simulator, held = Simulator(system, policy, [claim]), pushes[::parts]
    if np.array_equal(held.repeat(parts, axis=0)[: len(pushes)], pushes):
        played = simulator.check(simulator.play_from(starts, held[None], steps, record=True))
        return _recorded(
            played, system, policy, max(int(played.broken_at[0, 0]) - 1, 0) if played.broken[0, 0] else None
        )
    # Simulation holds a disturbance for a period, so the states are the prover's, and there are no rewards.
    if not is_own:
        raise DpicError(
            "its disturbances change within a period, so it plays only for its own policy and file"
        )
    states = np.array(found["trajectory"], np.float64)
    played = simulator.play_from(states[:steps], held[:, None], 1, record=True)
    return Trace(
        inputs=policy.observations(played.observations[:, 0], 2),
        rewards=np.full(steps, np.nan),
        failed_at=steps - 1,
        system=system,
        states=states,
        others=_named(system, states[:steps], held),
    )


def _arrays(
    system: "System", start: Mapping[str, float], disturbances: Mapping[str, Sequence[float]]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """One row of starts, and a row of disturbances for each step, of which there is at least one."""
    if set(start) != set(system.states) or set(disturbances) != set(system.disturbances):
        raise DpicError("its variables and disturbances are not those of this system")
    pushes = np.array([disturbances[name] for name in system.disturbances], np.float64).T
    calm = np.clip(0.0, *system.bounds)[None]
    return np.array([[start[name] for name in system.states]], np.float64), pushes if pushes.size else calm


def _watched_step(task: Task, played: "Played") -> int | None:
    return int(played.failed_at[0]) - 1 if task.fails and played.failed[0] else None


def _recorded(played: "Played", system: "System", policy: Policy, failed_at: int | None) -> Trace:
    steps = int(played.lengths[0])
    return Trace(
        inputs=policy.observations(played.observations[0, :steps], 2),
        rewards=played.rewards[0, :steps],
        failed_at=failed_at,
        system=system,
        states=played.states[0, : steps + 1],
        others=_named(system, played.states[0, :steps], played.disturbances[0, :steps]),
    )


def _named(system: "System", states: np.ndarray, disturbances: np.ndarray) -> list[dict[str, float]]:
    names = [f"state.{name}" for name in system.states] + [
        f"disturbance.{name}" for name in system.disturbances
    ]
    return [dict(zip(names, row, strict=True)) for row in np.hstack([states, disturbances]).tolist()]

"""Episodes in a real environment, with as little as can be between one step and the next."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, fields
from functools import reduce
from itertools import accumulate
from operator import add
from typing import Any

import numpy as np

from dpic.base.errors import DpicError
from dpic.rollout import spaces
from dpic.rollout.stopping import describe
from dpic.rollout.task import Task
from dpic.rollout.watcher import Watcher

_HORIZON = 16  # steps, for `mean_rewards_ahead`

Act = Callable[[np.ndarray], Any]
"""From one flat observation to the action's value, or a tuple of values, as `Policy.act` gives."""

AfterStep = Callable[[Any, Any, float, bool, bool, dict[str, Any]], object]
"""Takes the action in the environment's order, and then what `step` gave. A cut episode is truncated."""


@dataclass(frozen=True)
class Episodes:
    """A return and a length for each episode; if recorded, also a row for each step, in order."""

    returns: np.ndarray
    lengths: np.ndarray
    observations: np.ndarray
    teacher_observations: np.ndarray  # empty unless the teacher sees something else than the tree
    failed: np.ndarray  # whether each episode met `Task.fails`, or without one reached a system's `fails`
    # These need a `Task.fails`: how near each episode came to it, which is at most 0 where it failed, and
    # the keys of `info` and the texts in it that the steps had, for `failures.check_keys`.
    margins: np.ndarray = field(default_factory=lambda: np.empty(0))
    found: np.ndarray = field(default_factory=lambda: np.empty(0, str))
    rewards_ahead: np.ndarray = field(default_factory=lambda: np.empty(0))  # for each recorded step

    @property
    def steps(self) -> int:
        return int(self.lengths.sum())

    @classmethod
    def joined(cls, parts: Sequence["Episodes"]) -> "Episodes":
        columns = [[getattr(part, each.name) for part in parts] for each in fields(cls)]
        return cls(*(np.concatenate([a for a in column if len(a)] or column) for column in columns))


def play(
    task: Task,
    act: Act,
    seeds: Iterable[int],
    *,
    record: bool = False,
    enough: Callable[[list[float], list[int]], bool] | None = None,
    bonus: float = 0.0,
    after_step: AfterStep | None = None,
) -> Episodes:
    """An episode a seed, or fewer once `enough(returns, lengths)` says so. Returns start at `bonus`.

    In a task that is fitted to a policy, `act` and the recorded observations have that policy's order.
    `after_step` is called with what each step gave.
    """
    act = task.adapted(act)
    returns: list[float] = []
    lengths: list[int] = []
    rows: list[np.ndarray] = []
    teacher_rows: list[np.ndarray] = []
    failures: list[bool] = []
    margins: list[float] = []
    ahead: list[float] = []
    watcher = task.fails and Watcher(task, task.fails)
    listeners = [listener for listener in (watcher and watcher.take, after_step) if listener]
    episode = _episode_player(task, act, (rows, teacher_rows) if record else None, listeners)
    for seed in seeds:
        rewards, terminated, failed = episode(seed)
        returns.append(total(rewards, bonus))
        if not math.isfinite(returns[-1]):
            raise DpicError(f"{task.name} gave the return {returns[-1]} for the seed {seed}")
        lengths.append(len(rewards))
        if record:
            ahead += mean_rewards_ahead(rewards, terminated)
        if watcher:
            holds, margin = watcher.finish()
            failed = bool(holds.any())
            margins.append(margin)
        failures.append(failed)
        if enough and enough(returns, lengths):
            break
    seen = np.array(rows)[:, task.input_places] if rows and task.input_places else np.array(rows)
    outcome = (
        np.array(failures, bool),
        np.array(margins),
        np.array(sorted(watcher.found if watcher else ()), str),
        np.array(ahead),
    )
    return Episodes(np.array(returns), np.array(lengths, np.int64), seen, np.array(teacher_rows), *outcome)


def total(numbers: Iterable[float], start: float = 0.0) -> float:
    """Added from left to right. The built-in `sum` rounds in another way from Python 3.12 on."""
    return reduce(add, numbers, start)


def mean_rewards_ahead(rewards: list[float], terminated: bool) -> list[float]:
    """For each step, the discounted mean of the rewards from it on.

    An episode that was only cut short is taken to go on at its mean reward.
    """
    beyond = 0.0 if terminated or not rewards else total(rewards) / len(rewards)
    backwards = accumulate(
        reversed(rewards), lambda later, reward: later + (reward - later) / _HORIZON, initial=beyond
    )
    return list(backwards)[:0:-1]


def _episode_player(
    task: Task,
    act: Act,
    records: tuple[list[np.ndarray], list[np.ndarray]] | None,
    listeners: list[AfterStep],
) -> Callable[[int], tuple[list[float], bool, bool]]:
    """From a seed to the rewards, and whether it terminated and failed. `records` gets both views' rows."""
    mask_source, allows_nan = task.mask_source, task.allows_nan or bool(task.system)
    read, write = spaces.row_reader(task.observation_space), spaces.action_writer(task.action_space)

    def episode(seed: int) -> tuple[list[float], bool, bool]:
        rewards: list[float] = []
        culprit, env = task.name, task.env_for(seed)
        step = env.step
        try:
            observation, info = env.reset(seed=seed)
            for left in reversed(range(task.max_episode_steps)):
                row = read(observation) if allows_nan else _without_nan(read(observation))
                if mask_source:
                    row = np.concatenate((row, np.hstack(mask_source(env, info))))
                if records:
                    records[0].append(row.astype(np.float32))  # a copy: an environment may reuse its array
                    if task.teacher_shape:
                        records[1].append(_without_nan(np.ravel(task.teacher_observation())).copy())
                culprit = "the policy"
                action = write(chosen := act(row))
                culprit = task.name
                observation, reward, terminated, truncated, info = step(action)
                rewards.append(float(reward))
                culprit = "the condition"
                for listener in listeners:
                    listener(chosen, observation, rewards[-1], terminated, truncated or not left, info)
                culprit = task.name
                if terminated or truncated:
                    break
        except KeyboardInterrupt:
            raise
        except (Exception, SystemExit) as error:  # the user's code, which may raise anything
            if task.system and isinstance(error, DpicError):
                raise
            where = f"after {len(rewards)} steps with the seed {seed}"
            raise DpicError(f"{culprit} failed {where}: {describe(error)}") from error
        return rewards, bool(terminated), bool(task.system and info["failed"])

    return episode


def _without_nan(row: np.ndarray) -> np.ndarray:
    place = row.argmax()  # it stops at a NaN, and takes a fraction of the time of `isnan(row).any()`
    if math.isnan(row.item(place)):
        raise DpicError(f"entry {place} of its observation is NaN")
    return row


def visit(task: Task, act: Act, steps: int, seeds: Iterable[int]) -> Episodes:
    """Whole recorded episodes, until they hold at least `steps` rows."""
    return play(task, act, seeds, record=True, enough=lambda _, lengths: sum(lengths) >= steps)

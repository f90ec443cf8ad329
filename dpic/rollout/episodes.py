"""Episodes in a real environment, with as little as can be between one step and the next."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from itertools import accumulate
from typing import Any

import numpy as np

from dpic.policy.errors import DpicError
from dpic.rollout import spaces
from dpic.rollout.task import Task

_OUTLOOK_STEPS = 16

Act = Callable[[np.ndarray], Any]
"""From one flat observation to the action's value, or a tuple of values, as `Policy.act` gives."""


@dataclass(frozen=True)
class Episodes:
    """A return and a length for each episode; if recorded, also a row for each step, in order."""

    returns: np.ndarray
    lengths: np.ndarray
    observations: np.ndarray
    teacher_observations: np.ndarray  # empty unless the teacher sees something else than the tree
    outlooks: np.ndarray  # the mean reward over the next steps, the nearest counting most

    @property
    def steps(self) -> int:
        return int(self.lengths.sum())

    @classmethod
    def joined(cls, parts: Sequence["Episodes"]) -> "Episodes":
        columns = [[getattr(part, field.name) for part in parts] for field in fields(cls)]
        return cls(*(np.concatenate([a for a in column if len(a)] or column) for column in columns))


def play(
    task: Task,
    act: Act,
    seeds: Iterable[int],
    *,
    record: bool = False,
    enough: Callable[[list[float], list[int]], bool] | None = None,
    bonus: float = 0.0,
) -> Episodes:
    """An episode a seed, or fewer once `enough(returns, lengths)` says so. Returns start at `bonus`."""
    env, mask_source = task.env, task.mask_source
    read, write = spaces.row_reader(task.observation_space), spaces.action_writer(task.action_space)
    bare: Any = env.unwrapped
    step = env.step
    returns: list[float] = []
    lengths: list[int] = []
    rows, teacher_rows, outlooks = [], [], []
    for seed in seeds:
        observation, info = env.reset(seed=seed)
        rewards, terminated = [], False
        for _ in range(task.max_episode_steps):
            row = read(observation)
            if mask_source:
                row = np.concatenate((row, np.hstack(mask_source(env, info))))
            if record:
                rows.append(row.astype(np.float32))  # a copy: an environment may reuse its array
                if task.teacher_shape:
                    teacher_rows.append(np.ravel(bare.teacher_observation()).copy())
            observation, reward, terminated, truncated, info = step(write(act(row)))
            rewards.append(float(reward))
            if terminated or truncated:
                break
        total = sum(rewards, bonus)
        if not math.isfinite(total):
            raise DpicError(f"{task.name} gave the return {total} for the seed {seed}")
        returns.append(total)
        lengths.append(len(rewards))
        outlooks += _outlooks(rewards, terminated) if record else []
        if enough and enough(returns, lengths):
            break
    recorded = map(np.array, (rows, teacher_rows, outlooks))
    return Episodes(np.array(returns), np.array(lengths, np.int64), *recorded)


def _outlooks(rewards: list[float], terminated: bool) -> list[float]:
    """An episode that was only cut short is taken to go on at its mean reward."""
    beyond = 0.0 if terminated else sum(rewards) / len(rewards)
    backwards = accumulate(
        reversed(rewards), lambda later, reward: later + (reward - later) / _OUTLOOK_STEPS, initial=beyond
    )
    return list(backwards)[:0:-1]


def visit(task: Task, act: Act, steps: int, seeds: Iterable[int]) -> Episodes:
    """Whole recorded episodes, until they hold at least `steps` rows."""
    return play(task, act, seeds, record=True, enough=lambda _, lengths: sum(lengths) >= steps)

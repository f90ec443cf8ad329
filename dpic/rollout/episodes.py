"""Episodes in a real environment, with as little as can be between one step and the next."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from dpic.policy.errors import DpicError
from dpic.rollout import spaces
from dpic.rollout.task import Task

Act = Callable[[np.ndarray], Any]
"""From one flat observation to the action's value, or a tuple of values, as `Policy.act` gives."""


@dataclass(frozen=True)
class Episodes:
    """A return and a length for each episode; if recorded, also a row for each step, in order."""

    returns: np.ndarray
    lengths: np.ndarray
    observations: np.ndarray
    teacher_observations: np.ndarray  # empty unless the teacher sees something else than the tree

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
    rows, teacher_rows = [], []
    for seed in seeds:
        observation, info = env.reset(seed=seed)
        total, length, terminated, truncated = bonus, 0, False, False
        while not (terminated or truncated) and length < task.max_episode_steps:
            row = read(observation)
            if mask_source:
                row = np.concatenate((row, np.hstack(mask_source(env, info))))
            if record:
                rows.append(row.astype(np.float32))  # a copy: an environment may reuse its array
                if task.teacher_shape:
                    teacher_rows.append(np.ravel(bare.teacher_observation()).copy())
            observation, reward, terminated, truncated, info = step(write(act(row)))
            total += float(reward)
            length += 1
        if not math.isfinite(total):
            raise DpicError(f"{task.name} gave the return {total} for the seed {seed}")
        returns.append(total)
        lengths.append(length)
        if enough and enough(returns, lengths):
            break
    return Episodes(np.array(returns), np.array(lengths, np.int64), np.array(rows), np.array(teacher_rows))


def visit(task: Task, act: Act, steps: int, seeds: Iterable[int]) -> Episodes:
    """Whole recorded episodes, until they hold at least `steps` rows."""
    return play(task, act, seeds, record=True, enough=lambda _, lengths: sum(lengths) >= steps)

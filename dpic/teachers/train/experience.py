"""Transitions for Q-learning, from episodes that run side by side so that one prediction serves them all.

Exploration is temporally extended ε-greedy (Dabney, Ostrovski and Barreto, 2020).
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import gymnasium
import numpy as np

from dpic.base.errors import DpicError
from dpic.rollout import spaces
from dpic.rollout.task import Task

MAX_REPEATS = 16


@dataclass
class Episode:
    """It has one more observation than actions. If it was only cut short, the last one still has a value."""

    observations: list[np.ndarray]
    actions: list[np.ndarray] = field(default_factory=list)  # an index for each head
    rewards: list[float] = field(default_factory=list)
    terminated: bool = False


@dataclass(frozen=True)
class Transitions:
    """Episodes end to end. Step i goes from `states[start[i]]` to the row after it."""

    states: np.ndarray
    start: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    is_last: np.ndarray
    is_terminal: np.ndarray

    @classmethod
    def of(cls, episodes: Sequence[Episode]) -> "Transitions":
        lengths = [len(episode.rewards) for episode in episodes]
        steps = np.arange(sum(lengths))
        is_last = np.isin(steps, np.cumsum(lengths) - 1)
        return cls(
            states=np.concatenate([episode.observations for episode in episodes]),
            start=steps + np.repeat(np.arange(len(episodes)), lengths),
            actions=np.concatenate([episode.actions for episode in episodes]),
            rewards=np.concatenate([episode.rewards for episode in episodes]),
            is_last=is_last,
            is_terminal=is_last & np.repeat([episode.terminated for episode in episodes], lengths),
        )


def play_together(
    task: Task,
    envs: Sequence[gymnasium.Env],
    act: Callable[[np.ndarray], np.ndarray],
    exploration: Sequence[float],
    seeds: Iterator[int],
    random: np.random.Generator,
) -> list[Episode]:
    """An episode for each entry of `exploration`: the chance, at each step, of starting a random move.

    A random move is held for a few steps, a heavy-tailed number of them. Single ones mostly cancel out.
    """
    if len(exploration) > len(envs):
        batches = (exploration[at : at + len(envs)] for at in range(0, len(exploration), len(envs)))
        return [each for rates in batches for each in play_together(task, envs, act, rates, seeds, random)]
    read, write = spaces.row_reader(task.observation_space), spaces.action_writer(task.action_space)
    sizes, first = [len(head) for head in task.heads], np.array([head.values[0] for head in task.heads])
    episodes = [
        Episode([np.array(read(env.reset(seed=next(seeds))[0]), float)]) for env in envs[: len(exploration)]
    ]
    repeats = [0] * len(episodes)
    running = list(range(len(episodes)))
    while running:
        greedy = act(np.array([episodes[lane].observations[-1] for lane in running]))
        for lane, action in zip(running.copy(), greedy, strict=True):
            episode = episodes[lane]
            if repeats[lane]:
                action, repeats[lane] = episode.actions[-1], repeats[lane] - 1
            elif random.random() < exploration[lane]:
                action, repeats[lane] = random.integers(sizes), min(random.zipf(2), MAX_REPEATS) - 1
            values = (first + action).tolist()
            seen, reward, terminated, truncated, _ = envs[lane].step(
                write(values if len(values) > 1 else values[0])
            )
            if not math.isfinite(reward):
                raise DpicError(f"{task.name} gave the reward {reward}")
            episode.observations.append(np.array(read(seen), float))
            episode.actions.append(action)
            episode.rewards.append(float(reward))
            episode.terminated = bool(terminated)
            if terminated or truncated or len(episode.rewards) == task.max_episode_steps:
                running.remove(lane)
    return episodes

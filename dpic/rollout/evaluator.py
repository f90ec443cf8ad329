"""The batch evaluator: many trees and their seeds in, each episode's return out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol

import numpy as np

from dpic.policy.bodies import ContinuousTree, DiscreteTree
from dpic.policy.policy import Policy
from dpic.rollout.actor import actor
from dpic.rollout.episodes import Act, Episodes, play
from dpic.rollout.task import Task
from dpic.rollout.workers import Workers

Job = tuple[DiscreteTree | ContinuousTree, Sequence[int]]
"""A tree, and the seed of each episode that it is to play."""

_PIECES_A_WORKER = 4


class Evaluator(Protocol):
    """Plays trees in one environment. A call may have a high fixed cost, so ask for whole batches."""

    @property
    def template(self) -> Policy:
        """Each tree plays as the body of this policy, and so under its shield."""

    def play(self, jobs: Sequence[Job], states: int = 0) -> list[Episodes]:
        """Each job's episodes, with up to `states` recorded states from each episode.

        An episode depends only on its tree and its seed, whatever else is in the batch.
        """

    def shortened(self, share: float) -> "Evaluator":
        """The same, with episodes cut off after this share of their greatest length."""


@dataclass(frozen=True)
class GymnasiumEvaluator:
    """Steps a Gymnasium environment: in this process, in local workers or on a Dask cluster."""

    task: Task
    template: Policy
    workers: Workers = field(default_factory=Workers)

    def play(self, jobs: Sequence[Job], states: int = 0) -> list[Episodes]:
        # A batch of few trees is cut by seeds too, so that every worker has a part of it.
        wanted = 1 if self.workers.count == 1 else _PIECES_A_WORKER * self.workers.count
        cut = [_pieces(job, math.ceil(wanted / len(jobs))) for job in jobs]
        work = partial(_play, self.task, self.template, states)
        played = iter(self.workers.map(work, [piece for pieces in cut for piece in pieces]))
        return [Episodes.joined([next(played) for _ in pieces]) for pieces in cut]

    def shortened(self, share: float) -> "GymnasiumEvaluator":
        steps = math.ceil(share * self.task.max_episode_steps)
        return replace(self, task=replace(self.task, max_episode_steps=steps))


def task_actor(task: Task, policy: Policy) -> Act:
    """How a policy that was made for the task acts in it. A system takes indices for the actions' values."""
    return task.fitted_to(policy).adapted(actor(policy)) if task.system else actor(policy)


def _pieces(job: Job, most: int) -> list[Job]:
    tree, seeds = job
    size = math.ceil(len(seeds) / most)
    return [(tree, seeds[start : start + size]) for start in range(0, len(seeds), size)]


def _play(task: Task, template: Policy, states: int, job: Job) -> Episodes:
    tree, seeds = job
    task = task.fitted_to(template) if task.system else task
    played = play(task, actor(template, tree), seeds, record=states > 0)
    return subsampled(played, seeds, states) if states else played


def subsampled(played: Episodes, seeds: Sequence[int], states: int) -> Episodes:
    """Keep up to `states` states of each episode, so that episodes that get stuck do not swamp the rest."""
    starts = played.lengths.cumsum() - played.lengths
    picks = [
        start + np.random.default_rng(seed).permutation(length)[:states]
        for seed, start, length in zip(seeds, starts, played.lengths, strict=True)
    ]
    rows, seen = np.sort(np.concatenate(picks)), played.teacher_observations
    seen = seen[rows] if len(seen) else seen
    ahead = played.rewards_ahead[rows]
    return replace(
        played, observations=played.observations[rows], teacher_observations=seen, rewards_ahead=ahead
    )

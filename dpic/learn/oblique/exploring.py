"""Episodes of a tree with noise on each split and output, which is what a policy gradient learns from.

The noise is given to the policy as further inputs. So it comes before the shield, and what is played is
the tree itself wherever the noise is zero.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dpic.learn.features.adapters import ColumnEvaluator
from dpic.learn.features.columns import Columns
from dpic.learn.oblique.model import Model
from dpic.learn.search.budget import BudgetedEvaluator
from dpic.policy.policy import Policy
from dpic.rollout.actor import actor
from dpic.rollout.episodes import Episodes, play
from dpic.rollout.evaluator import Evaluator, GymnasiumEvaluator
from dpic.rollout.joint import combined, parts_of
from dpic.rollout.task import Task

_CHUNK = 128  # steps of noise that are drawn at once


@dataclass(frozen=True, eq=False)
class Trajectory:
    """A row, noise and reward for each step. Noise is logistic for splits, and then normal for outputs."""

    rows: np.ndarray
    noise: np.ndarray
    rewards: np.ndarray
    terminated: bool


def stepped_parts(evaluator: Evaluator) -> list[GymnasiumEvaluator]:
    """One for each risk, or the evaluator itself. None unless all step an environment."""
    parts = parts_of(evaluator.inner if isinstance(evaluator, ColumnEvaluator) else evaluator)
    stepped = [part for part in parts if isinstance(part, GymnasiumEvaluator) and not part.task.system]
    return stepped if len(stepped) == len(parts) else []


def explore(
    model: Model, scales: np.ndarray, rows: np.ndarray, episodes: int, evaluator: BudgetedEvaluator
) -> list[Trajectory]:
    """`scales` are those of each weight row's noise. The penalty for a failure is in the last reward."""
    inner, penalty, seeds = evaluator.inner, evaluator.penalty, evaluator.search_seeds(episodes)
    columns = inner.columns if isinstance(inner, ColumnEvaluator) else Columns(inner.template)
    policy, parts = noisy_policy(model, scales, rows, columns), stepped_parts(inner)
    played, trajectories = [], []
    for risk, part in enumerate(parts):
        hands = [hand.tolist() for hand in np.array_split(seeds, min(2 * part.workers.count, len(seeds)))]
        work = partial(_play, part.task, policy, model.n_splits, model.n_outputs)
        results = [each for hand in part.workers.map(work, hands) for each in hand]
        played.append(Episodes.joined([episode for episode, *_ in results]))
        for episode, noise, rewards, terminated in results:
            if penalty and episode.failed[0]:
                rewards[-1] -= len(parts) * penalty.scale * penalty.multipliers[risk]
            seen = model.units.rows(columns.rows(episode.observations))
            trajectories.append(Trajectory(seen, noise, rewards, terminated))
    penalty.applied(evaluator.charge([combined(played)]), [seeds])  # which keeps the seeds that failed
    return trajectories


def noisy_policy(model: Model, scales: np.ndarray, rows: np.ndarray, columns: Columns) -> Policy:
    """After the environment's inputs, it has one for the noise of each split and each output."""
    units, inputs = model.units, columns.raw.inputs
    splits, count = model.n_splits, model.n_splits + model.n_outputs
    places = units.inputs + count * (units.inputs >= len(inputs))  # features come last
    units = replace(
        units,
        inputs=np.append(len(inputs) + np.arange(count), places),
        centre=np.append(np.zeros(count), units.centre),
        spread=np.append(np.ones(count), units.spread),
    )
    own = np.append(np.arange(splits), np.tile(np.arange(splits, count), splits + 1))
    noisy = replace(
        model, units=units, weights=np.hstack([np.eye(count)[own] * scales[:, None], model.weights])
    )
    names = (*inputs.names, *(f"noise {index}" for index in range(count)))
    wider = replace(columns, raw=replace(columns.raw, inputs=replace(inputs, names=names)))
    return replace(wider.raw, body=wider.body(noisy.body(np.pad(rows, ((0, 0), (count, 0))))))


def _play(
    task: Task, policy: Policy, splits: int, outputs: int, seeds: Sequence[int]
) -> list[tuple[Episodes, np.ndarray, np.ndarray, bool]]:
    act, row = actor(policy), np.empty(len(policy.inputs), np.float32)
    observed, own_noise = np.split(row, [len(row) - splits - outputs])

    def episode(seed: int) -> tuple[Episodes, np.ndarray, np.ndarray, bool]:
        rng, noise, steps = np.random.default_rng([seed, 2]), list[np.ndarray](), list[Any]()

        def noisy(obs: np.ndarray) -> Any:
            if len(steps) == len(noise):
                noise.extend(
                    np.hstack([rng.logistic(size=(_CHUNK, splits)), rng.normal(size=(_CHUNK, outputs))])
                )
            observed[:], own_noise[:] = obs, noise[len(steps)]
            return act(row)

        played = play(task, noisy, [seed], record=True, after_step=lambda *step: steps.append(step[2:4]))
        rewards, ends = np.array(steps, np.float64).T
        return played, np.array(noise[: len(steps)], np.float32), rewards, bool(ends[-1])

    return list(map(episode, seeds))

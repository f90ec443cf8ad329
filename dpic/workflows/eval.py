"""`dpic eval`: a policy's or a teacher's return, and how closely the one follows the other."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from dpic.base.progress import Progress, quiet
from dpic.expressions.expression import FALSE
from dpic.learn.teaching import Expert
from dpic.policy.policy import Policy
from dpic.rollout.actor import actor
from dpic.rollout.episodes import Act, Episodes, play, visit
from dpic.rollout.seeds import evaluation_seeds
from dpic.rollout.statistics import interval, mmd
from dpic.rollout.task import MASK, EnvSource, Task, open_task
from dpic.rollout.workers import Workers, check_count, open_workers
from dpic.teachers.loading import is_teacher_file, shortfall
from dpic.teachers.options import TeacherOptions
from dpic.teachers.sb3.live_models import is_live_model
from dpic.teachers.teacher import Teacher
from dpic.workflows.sources import load

if TYPE_CHECKING:
    from dpic.spec.environments import Environment

_RECORDED_NUMBERS = 20_000_000
_BATCHES = 20
_COMPILED_BATCH = 4000  # episodes, which fill the lanes of many cores


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """Intervals are 95% intervals of the mean. The fields from `teacher_return` on need a teacher.

    `failures` and `failing_seeds` are the episodes that reach `fails`, in a system that has one.
    """

    environment: str
    episodes: int
    mean_return: float
    interval: tuple[float, float] | None
    std_return: float
    min_return: float
    max_return: float
    mean_length: float
    returns: tuple[float, ...]
    failures: int | None = None
    failing_seeds: tuple[int, ...] | None = None
    teacher_return: float | None = None
    teacher_interval: tuple[float, float] | None = None
    agreement: float | None = None  # the share of the policy's own steps with the teacher's discrete action
    action_error: float | None = None  # the root mean square difference from the teacher's continuous action
    mmd: float | None = None


def eval(
    policy: object,
    env: EnvSource,
    *,
    episodes: int = 100,
    seed: int = 0,
    teacher: object = None,
    env_kwargs: Mapping[str, Any] | None = None,
    max_episode_steps: int | None = None,
    action_masks: bool | None = None,
    teacher_options: TeacherOptions | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    notify: Callable[[str], object] = warnings.warn,
    progress: Progress = quiet,
) -> Evaluation:
    """Play a policy, or a teacher, on the seeds from `seed` on. No training uses those."""
    seeds = evaluation_seeds(episodes, seed)
    tree = None if _is_teacher(policy) else load(policy)
    if action_masks is None and tree is not None and f"{MASK}[0]" in tree.inputs.names:
        action_masks = True
    with closing(open_task(env, env_kwargs, max_episode_steps=max_episode_steps, masks=action_masks)) as task:
        fitted = task if tree is None else task.fitted_to(tree)
        task = replace(fitted, input_places=None, action_places=None, action_indices=None)  # for teachers
        expert = None if teacher is None else Expert.for_task(teacher, task, teacher_options)
        player = tree or Expert.for_task(policy, task, None if expert else teacher_options)
        act = fitted.adapted(actor(player)) if isinstance(player, Policy) else player.act
        played = [_recorded(task, act, seeds)] if expert else []
        rest = seeds[sum(len(part.returns) for part in played) :]
        if isinstance(player, Policy) and task.system and scheduler is None:
            played += _compiled(task, task.system, player, rest, workers, progress)
        elif isinstance(player, Policy):
            with open_workers(task, workers or (None if scheduler else 1), scheduler, notify) as pool:
                played += _in_batches(partial(_play_policy, fitted, player), rest, pool, progress)
        else:
            played += _in_batches(player.play, rest, Workers(), progress)
        whole = Episodes.joined(played)
        report_doubts(whole, task, player if isinstance(player, Expert) else None, notify)
        result = summary(whole, task, seeds)
        if expert is None:
            return result
        chosen = _actions(player, fitted, played[0])
        return _beside_teacher(result, played[0], chosen, expert, seeds, notify, progress)


def summary(played: Episodes, task: Task, seeds: range) -> Evaluation:
    returns, can_fail = played.returns, task.system and task.system.system.fails != FALSE
    failing = tuple((seeds.start + np.flatnonzero(played.failed)).tolist())
    return Evaluation(
        environment=task.name,
        episodes=len(returns),
        mean_return=float(returns.mean()),
        interval=interval(returns),
        std_return=float(returns.std()),
        min_return=float(returns.min()),
        max_return=float(returns.max()),
        mean_length=float(played.lengths.mean()),
        returns=tuple(returns.tolist()),
        failures=len(failing) if can_fail else None,
        failing_seeds=failing if can_fail else None,
    )


def report_doubts(
    played: Episodes, task: Task, expert: Expert | None, notify: Callable[[str], object]
) -> None:
    """Say if episodes were cut at a limit that nobody chose, or a teacher did worse than in training."""
    if not task.states_limit and (cut := np.count_nonzero(played.lengths == task.max_episode_steps)):
        notify(
            f"{task.name} states no time limit, and {cut} episodes were cut at {task.max_episode_steps} "
            "steps; set another limit with --max-episode-steps"
        )
    if expert and (doubt := shortfall(expert.teacher, max(interval(played.returns) or played.returns))):
        notify(doubt)


def _is_teacher(source: object) -> bool:
    if isinstance(source, str | os.PathLike):
        return is_teacher_file(os.fspath(source))
    return isinstance(source, Teacher | dict) or callable(source) or is_live_model(source)


def _recorded(task: Task, act: Act, seeds: Sequence[int]) -> Episodes:
    """As many of the episodes as fit in a bounded memory, with their states."""
    return visit(
        task,
        act,
        _RECORDED_NUMBERS // (len(task.input_names) + int(np.prod(task.teacher_shape or 0)) + 50),
        seeds,
    )


def _play_policy(task: Task, policy: Policy, seeds: Sequence[int]) -> Episodes:
    return play(task, actor(policy), seeds)


def _compiled(
    task: Task, system: "Environment", policy: Policy, seeds: range, threads: int | None, progress: Progress
) -> list[Episodes]:
    from dpic.rollout.compiled import CompiledEvaluator

    evaluator = CompiledEvaluator(task, policy, system, task.max_episode_steps)
    evaluator.simulator.threads = check_count(threads) or evaluator.simulator.threads
    return _in_batches(evaluator.play_template, seeds, Workers(), progress, _COMPILED_BATCH)


def _in_batches(
    work: Callable[[Sequence[int]], Episodes], seeds: range, pool: Workers, progress: Progress, least: int = 1
) -> list[Episodes]:
    size = max(len(seeds) // (_BATCHES * pool.count), least)
    chunks = [seeds[start : start + size] for start in range(0, len(seeds), size)]
    played = []
    for start in range(0, len(chunks), pool.count):
        progress("playing episodes", start / len(chunks))
        played += pool.map(work, chunks[start : start + pool.count])
    return played


def _actions(player: Policy | Expert, fitted: Task, played: Episodes) -> np.ndarray:
    """A row of actions for each recorded step. Both are in the environment's order."""
    if isinstance(player, Expert):
        return player.actions(played)
    actions = player.predict(played.observations[:, fitted.input_places or slice(None)])
    if fitted.action_indices:
        actions = np.array([fitted.action_indices[value] for value in actions.tolist()])
    return actions.reshape(played.steps, -1)[:, fitted.action_places or slice(None)]


def _beside_teacher(
    result: Evaluation,
    own: Episodes,
    chosen: np.ndarray,
    expert: Expert,
    seeds: range,
    notify: Callable[[str], object],
    progress: Progress,
) -> Evaluation:
    shown = _recorded(expert.task, expert.act, seeds)
    taught = Episodes.joined(
        [shown, *_in_batches(expert.play, seeds[len(shown.returns) :], Workers(), progress)]
    )
    report_doubts(taught, expert.task, expert, notify)
    difference = chosen.reshape(own.steps, -1).astype(np.float64) - expert.actions(own)
    return replace(
        result,
        teacher_return=float(taught.returns.mean()),
        teacher_interval=interval(taught.returns),
        agreement=float(np.mean(~difference.any(axis=1))) if expert.heads else None,
        action_error=None if expert.heads else float(np.sqrt(np.mean(difference**2))),
        mmd=mmd(own.observations, shown.observations),
    )

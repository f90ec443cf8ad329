"""`dpic eval`: a policy's or a teacher's return and failures, and how it compares with another."""

import os
import warnings
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from dpic.base.progress import Progress, quiet
from dpic.learn.teaching import Expert
from dpic.policy.policy import Policy
from dpic.rollout.actor import actor
from dpic.rollout.episodes import Episodes, visit
from dpic.rollout.failures import judging
from dpic.rollout.players import Player, open_pool, player_of
from dpic.rollout.seeds import evaluation_seeds
from dpic.rollout.statistics import interval, mmd
from dpic.rollout.task import EnvSource, Task, masks_for, open_task
from dpic.rollout.workers import Workers
from dpic.teachers.loading import is_teacher_file, shortfall
from dpic.teachers.options import TeacherOptions
from dpic.teachers.sb3.live_models import is_live_model
from dpic.teachers.teacher import Teacher
from dpic.workflows.evaluations import Evaluation, difference, evaluations
from dpic.workflows.sources import load
from dpic_verify.risk.exact import exact_failure

_RECORDED_NUMBERS = 20_000_000


def eval(
    policy: object,
    env: EnvSource,
    *,
    episodes: int = 100,
    seed: int = 0,
    fails: str | None = None,
    against: object = None,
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
    """Play a policy or a teacher for so many `episodes`, from `seed` on. No training uses those seeds.

    An episode fails if the condition `fails` holds after any step. By default it fails if it reaches a
    system's `fails`, or ends without the `is_success` that its environment reports. `against` is another
    policy or teacher to play on the same seeds. So is `teacher`, whose actions and states are compared too.

    `env` is made with `env_kwargs`, and its episodes are cut at `max_episode_steps`. If `action_masks` is
    true, masks are also taken from `info`, and if it is false none are used. `teacher_options` say how to
    read a teacher. A policy plays on so many `workers`, or on the Dask cluster at `scheduler`. `notify` is
    told of doubts, and `progress` of each stage and the share that is done.
    """
    seeds = evaluation_seeds(episodes, seed)
    options = noting(teacher_options, notify)
    sources = [each if _is_teacher(each) else load(each) for each in (policy, against) if each is not None]
    trees = [source for source in sources if isinstance(source, Policy)]
    with (
        closing(
            open_task(
                env, env_kwargs, max_episode_steps=max_episode_steps, masks=masks_for(trees, action_masks)
            )
        ) as task,
        open_pool(task, workers if trees else None, scheduler if trees else None, notify) as pool,
    ):
        for tree in trees:
            task.check_ranges(tree, notify)
        task = judging(task, fails, trees[0] if trees else None)
        view = task  # the teachers': with the masks that the policy has, in the environment's order
        if isinstance(sources[0], Policy):
            view = replace(
                task.fitted_to(sources[0]), input_places=None, action_places=None, action_indices=None
            )
        expert = None if teacher is None else Expert.for_task(teacher, view, options)
        own_options = noting(None, notify) if expert else options
        players = [
            each if isinstance(each, Policy) else Expert.for_task(each, view, own_options) for each in sources
        ]
        players += [expert] if expert else []
        rows = _RECORDED_NUMBERS // (len(view.input_names) + int(np.prod(view.teacher_shape or 0)) + 50)
        played = [
            played_by(
                each,
                task,
                seeds,
                rows * (bool(expert) and each in (players[0], expert)),
                pool,
                workers,
                notify,
                progress,
            )
            for each in players
        ]
        sampled = zip(evaluations(played, task, seeds, notify), players, strict=True)
        result, *others = (_with_probability(figures, task, player) for figures, player in sampled)
        if others:
            result = replace(result, difference=difference(result, others[0]))
        if against is not None:
            result = replace(result, against=others[0])
        if expert:
            chosen = _actions(players[0], task, played[0])
            result = _beside_teacher(result, others[-1], played[0], played[-1], chosen, expert)
        return result


def noting(options: TeacherOptions | None, notify: Callable[[str], object]) -> TeacherOptions:
    """The options, with a command's `notify` unless they have one of their own."""
    options = options or TeacherOptions()
    return replace(options, notify=notify) if options.notify is warnings.warn else options


def played_by(
    player: Policy | Expert,
    task: Task,
    seeds: range,
    rows: int,
    pool: Workers,
    threads: int | None,
    notify: Callable[[str], object],
    progress: Progress,
) -> Episodes:
    """Each seed's episode, played once. The first are recorded, until they hold so many `rows`."""
    if isinstance(player, Policy):
        fitted = task.fitted_to(player)
        recording = replace(fitted, input_places=None, action_places=None, action_indices=None)
        act, rest = fitted.adapted(actor(player)), player_of(task, player, pool, threads)
    else:
        recording, act, rest = player.task, player.act, Player(player.play, Workers())
    first = [visit(recording, act, rows, seeds)] if rows else []
    played = Episodes.joined([*first, *rest.play(seeds[len(first[0].returns) if first else 0 :], progress)])
    report_doubts(played, task, player if isinstance(player, Expert) else None, notify)
    return played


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


def _with_probability(result: Evaluation, task: Task, player: Policy | Expert) -> Evaluation:
    if result.failures is None:
        return result
    exact = exact_failure(task, player if isinstance(player, Policy) else None)
    exact = exact.beside(result.failures, result.episodes)
    return replace(result, failure_probability=exact.probability, why_sampled=exact.why_sampled)


def _is_teacher(source: object) -> bool:
    if isinstance(source, str | os.PathLike):
        return is_teacher_file(os.fspath(source))
    return isinstance(source, Teacher | dict | np.ndarray) or callable(source) or is_live_model(source)


def _actions(player: Policy | Expert, task: Task, played: Episodes) -> np.ndarray:
    """A row of actions for each recorded step. Both are in the environment's order."""
    if isinstance(player, Expert):
        return player.actions(played)
    fitted = task.fitted_to(player)
    actions = player.predict(played.observations[:, fitted.input_places or slice(None)])
    if fitted.action_indices:
        actions = np.array([fitted.action_indices[value] for value in actions.tolist()])
    return actions.reshape(len(played.observations), -1)[:, fitted.action_places or slice(None)]


def _beside_teacher(
    result: Evaluation, taught: Evaluation, own: Episodes, shown: Episodes, chosen: np.ndarray, expert: Expert
) -> Evaluation:
    error = chosen.reshape(len(own.observations), -1).astype(np.float64) - expert.actions(own)
    return replace(
        result,
        teacher_return=taught.mean_return,
        teacher_interval=taught.interval,
        teacher_failures=taught.failures,
        agreement=float(np.mean(~error.any(axis=1))) if expert.heads else None,
        action_error=None if expert.heads else float(np.sqrt(np.mean(error**2))),
        mmd=mmd(own.observations, shown.observations),
    )

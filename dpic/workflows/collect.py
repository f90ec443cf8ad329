"""`dpic collect`: the states that a teacher visits, with what it makes of them."""

import os
import warnings
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from dpic.base import storage
from dpic.base.errors import DpicError
from dpic.base.progress import Progress, quiet
from dpic.learn import domains
from dpic.learn.teaching import Expert
from dpic.logs.arrays import write_arrays
from dpic.logs.log import Log, check_size
from dpic.rollout.episodes import Episodes, visit
from dpic.rollout.seeds import training_seeds
from dpic.rollout.task import EnvSource, open_task
from dpic.teachers.options import TeacherOptions
from dpic.workflows.eval import noting, report_doubts

_BATCH_STEPS = 2000


@dataclass(frozen=True)
class Collection:
    """What was written, and the teacher's return in it."""

    output: str
    environment: str
    rows: int
    episodes: int
    mean_return: float


def collect(
    teacher: object,
    env: EnvSource,
    output: storage.PathLike = "data.npz",
    *,
    steps: int = 100_000,
    seed: int = 0,
    env_kwargs: Mapping[str, Any] | None = None,
    max_episode_steps: int | None = None,
    action_masks: bool | None = None,
    teacher_options: TeacherOptions | None = None,
    notify: Callable[[str], object] = warnings.warn,
    progress: Progress = quiet,
) -> Collection:
    """Play whole episodes until they hold `steps` rows, and write them as a log that `distill` reads."""
    if Path(output).suffix.lower() != ".npz":
        raise DpicError(f"the output's name must end in .npz, but is {output}")
    if steps < 1:
        raise DpicError(f"the number of steps must be at least 1, not {steps}")
    storage.check_output(output, teacher)
    with closing(open_task(env, env_kwargs, max_episode_steps=max_episode_steps, masks=action_masks)) as task:
        check_size(output, 4 * steps * len(task.input_names))
        expert = Expert.for_task(teacher, task, noting(teacher_options, notify))
        played = _play(expert, steps, seed, progress)
        report_doubts(played, task, expert, notify)
        episode = np.repeat(np.arange(len(played.lengths), dtype=np.int32), played.lengths)
        write_arrays(output, _advised(played, expert), expert.teacher.kind, episode=episode)
    return Collection(
        os.fspath(output), task.name, played.steps, len(played.lengths), float(played.returns.mean())
    )


def _play(expert: Expert, steps: int, seed: int, progress: Progress) -> Episodes:
    seeds, parts, done = training_seeds(seed), [], 0
    while done < steps:
        progress("playing episodes", done / steps)
        parts.append(visit(expert.task, expert.act, min(_BATCH_STEPS, steps - done), seeds))
        done += parts[-1].steps
    return Episodes.joined(parts)


def _advised(played: Episodes, expert: Expert) -> Log:
    task, teacher = expert.task, expert.teacher
    actions = expert.actions(played)

    def scored(obs: np.ndarray) -> Log:
        scores = expert.scores(replace(played, observations=obs)).astype(np.float32)
        return Log(obs=obs, input_names=task.input_names, scores=scores)

    return Log(
        obs=played.observations,
        input_names=task.input_names,
        whole=task.whole,
        heads=task.policy_heads,
        outputs=task.outputs,
        scores=expert.scores(played).astype(np.float32) if teacher.has_scores else None,
        actions=actions - [head.values[0] for head in task.heads] if task.heads else actions,
        curvature=expert.curvature(played, actions) if task.outputs else None,
        domain=domains.asked(task.whole, scored) if task.heads and not expert.sees_more else None,
        origin={
            "teacher": os.path.basename(teacher.name),
            "teacher_digest": teacher.digest,
            "environment": task.name,
        },
    )

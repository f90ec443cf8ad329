"""`dpic distill` without an environment: from a log, or from its observations and a teacher."""

import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import dropwhile
from typing import Any

from dpic.learn import offline
from dpic.learn.logs.log import Log
from dpic.learn.logs.options import LogOptions
from dpic.learn.logs.reading import read_log
from dpic.policy.errors import DpicError
from dpic.policy.naming import ActionNames
from dpic.policy.policy import Policy
from dpic.policy.progress import Progress, quiet
from dpic.policy.storage import PathLike
from dpic.rollout.statistics import state_summary
from dpic.rollout.task import MASK
from dpic.teachers.loading import load_teacher
from dpic.teachers.options import TeacherOptions

_SUMMARY_ROWS = 20_000


def distill_data(
    path: PathLike,
    *,
    max_leaves: int,
    teacher: Any = None,
    teacher_options: TeacherOptions | None = None,
    log_options: LogOptions | None = None,
    splits: str = "axis",
    linear_leaves: bool = True,
    method: str | None = None,
    seed: int = 0,
    input_names: Sequence[str] | None = None,
    action_names: ActionNames | None = None,
    notify: Callable[[str], object] = warnings.warn,
    progress: Progress = quiet,
) -> Policy:
    """The tree of least cost on the log. Its provenance has the cost and agreement on held-out rows."""
    progress("reading the log", 0.0)
    log = read_log(path, log_options, labelled=teacher is None)
    if teacher is not None:
        log = _taught(log, teacher, teacher_options, progress)
    log = log.named(input_names, action_names)
    if log.reading:
        notify(f"read {len(log.obs):,} rows; {log.reading}")
    if log.heads and log.scores is None:
        notify("there are only actions to learn from, so dpic is cloning them: every mistake costs the same")
    settings = offline.Settings(max_leaves, splits, "linear" if linear_leaves else "constant", method, seed)
    policy = offline.learn(log, settings, progress)
    states = state_summary(log.obs[:: len(log.obs) // _SUMMARY_ROWS + 1])
    return replace(
        policy, provenance={**log.origin, "log": os.path.basename(path), **policy.provenance, **states}
    )


def _taught(log: Log, source: Any, options: TeacherOptions | None, progress: Progress) -> Log:
    """Masks that were added to the observation, at its end, may not be among the teacher's inputs."""
    own = len(list(dropwhile(lambda name: name.startswith(f"{MASK}["), reversed(log.input_names))))
    try:
        teacher = load_teacher(source, options, n_inputs=own)
    except DpicError:
        if own == len(log.input_names):
            raise
        teacher = load_teacher(source, options, n_inputs=len(log.input_names))
    origin = {"teacher": os.path.basename(teacher.name), "teacher_digest": teacher.digest}
    return replace(offline.labelled(log, teacher, progress), origin=log.origin | origin)

"""`dpic distill` without an environment: from a log, or from its observations and a teacher."""

import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from dpic.learn import offline
from dpic.learn.logs.log import Log
from dpic.learn.logs.options import LogOptions
from dpic.learn.logs.reading import read_log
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
    if log.reading:
        notify(f"read {len(log.obs):,} rows; {log.reading}")
    if teacher is not None:
        log = _taught(log, teacher, teacher_options, progress)
    log = log.named(input_names, action_names)
    if log.heads and log.scores is None:
        notify("there are only actions to learn from, so dpic is cloning them: every mistake costs the same")
    settings = offline.Settings(max_leaves, splits, linear_leaves, method, seed)
    policy, chosen = offline.learn(log, settings, progress)
    shape = {"leaf_model": "linear" if linear_leaves else "constant"} if log.outputs else {}
    record = {
        **log.origin,
        "log": os.path.basename(path),
        "settings": {"method": method or "default", "max_leaves": max_leaves, "splits": splits, "seed": seed}
        | shape
        | chosen,
        **policy.provenance,
        **state_summary(log.obs[:: len(log.obs) // _SUMMARY_ROWS + 1]),
    }
    return replace(policy, provenance=record)


def _taught(log: Log, source: Any, options: TeacherOptions | None, progress: Progress) -> Log:
    """Masks that were added to the observation, at its end, are not the teacher's inputs."""
    own = sum(not name.startswith(f"{MASK}[") for name in log.input_names)
    teacher = load_teacher(source, options, n_inputs=own)
    origin = {"teacher": os.path.basename(teacher.name), "teacher_digest": teacher.digest}
    return replace(offline.labelled(log, teacher, progress), origin=log.origin | origin)

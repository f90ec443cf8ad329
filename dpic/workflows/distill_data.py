"""`dpic distill` without an environment: from a log, or from its observations and a teacher."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import dropwhile
from typing import Any

from dpic.learn import offline
from dpic.learn.logs import logged
from dpic.learn.logs.columns import MASK, listed
from dpic.learn.logs.log import Log
from dpic.learn.logs.masks import with_masks
from dpic.learn.logs.options import LogOptions
from dpic.learn.logs.reading import read_log
from dpic.policy.errors import DpicError
from dpic.policy.naming import ActionNames
from dpic.policy.policy import Policy
from dpic.policy.progress import Progress, quiet
from dpic.policy.rules import RuleFile
from dpic.policy.storage import PathLike
from dpic.rollout.statistics import state_summary
from dpic.teachers.loading import load_teacher
from dpic.teachers.options import TeacherOptions
from dpic.teachers.teacher import Teacher
from dpic.teachers.wiring import InputMisfit, actions_in_words
from dpic.workflows.distill_online import shielded

_SUMMARY_ROWS = 20_000
_USUAL_AGREEMENT = 0.95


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
    file: RuleFile | None = None,
    notify: Callable[[str], object] = warnings.warn,
    progress: Progress = quiet,
) -> Policy:
    """The tree of least cost on the log. Its provenance has the cost and agreement on held-out rows."""
    if file is not None and file.claims:
        notify("a log has no episodes, so the claims play no part in learning; dpic verify decides them")
    progress("reading the log", 0.0)
    log = read_log(path, log_options, labelled=teacher is None)
    if teacher is not None:
        log = _taught(log, teacher, teacher_options, progress)
    log = log.named(input_names, action_names)
    for remark in _remarks(log, teacher is not None):
        notify(remark)
    settings = offline.Settings(max_leaves, splits, "linear" if linear_leaves else "constant", method, seed)
    policy = offline.learn(log, settings, partial(shielded, file=file), progress)
    states = state_summary(log.obs[:: len(log.obs) // _SUMMARY_ROWS + 1])
    return replace(
        policy, provenance={**log.origin, "log": os.path.basename(path), **policy.provenance, **states}
    )


def _taught(log: Log, source: Any, options: TeacherOptions | None, progress: Progress) -> Log:
    try:
        teacher = _fitting_teacher(log, source, options)
    except InputMisfit as error:
        remedy = "choose them with --input-columns or --ignore-columns"
        raise InputMisfit(f"{error}; they are {listed(log.input_names)}; {remedy}") from error
    origin = {"teacher": os.path.basename(teacher.name), "teacher_digest": teacher.digest}
    log = with_masks(replace(offline.labelled(log, teacher, progress), origin=log.origin | origin))
    are_text = log.logged and all(column.dtype.kind == "U" for column in log.logged)
    usual = logged.usual_actions(log) if are_text else None
    return logged.with_logged_values(log, usual) if usual else log


def _fitting_teacher(log: Log, source: Any, options: TeacherOptions | None) -> Teacher:
    """Masks that were added to the observation, at its end, may not be among the teacher's inputs."""
    own = len(list(dropwhile(MASK.fullmatch, reversed(log.input_names))))
    if 0 < own < len(log.input_names):
        with suppress(DpicError):
            return load_teacher(source, options, n_inputs=own)
    return load_teacher(source, options, n_inputs=len(log.input_names))


def _remarks(log: Log, is_taught: bool) -> Iterator[str]:
    """How the log was read, so that a column in the wrong role does not go unseen."""
    actions = actions_in_words(tuple(map(len, log.heads)), len(log.outputs))
    if log.reading:
        yield f"read {len(log.obs):,} rows for {actions}; {log.reading}"
    if log.heads and log.scores is None:
        yield "there are only actions to learn from, so dpic is cloning them: every mistake costs the same"
    if not (is_taught and log.logged):
        return
    if len(log.logged) != len(log.heads or log.outputs):
        yield (
            f"the teacher has {actions}, which the log's columns of actions do not fit; "
            "check --teacher-outputs and --teacher-heads"
        )
    elif (share := logged.agreement(log)) < _USUAL_AGREEMENT:
        yield (
            f"the teacher takes the logged action in only {share:.0%} of the rows; unless another policy or "
            "a sampling one made the log, check the inputs' order and units, and --vecnormalize"
        )

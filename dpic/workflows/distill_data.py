"""`dpic distill` without an environment: from a log, or from its observations and a teacher."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import dropwhile
from typing import Any

import numpy as np

from dpic.base.errors import DpicError
from dpic.base.matching import check_renaming
from dpic.base.naming import ActionNames
from dpic.base.progress import Progress, quiet
from dpic.base.signature import Head, Inputs
from dpic.base.storage import PathLike
from dpic.learn import domains, offline
from dpic.learn.template import template_policy
from dpic.logs import logged
from dpic.logs.columns import MASK, listed
from dpic.logs.log import Log
from dpic.logs.masks import with_masks
from dpic.logs.options import LogOptions
from dpic.logs.reading import read_log
from dpic.policy.policy import Policy
from dpic.rollout.statistics import state_summary
from dpic.spec.claims import read_claims
from dpic.spec.rules import RuleFile
from dpic.teachers.gaussians import UnknownGroups, groups_shown
from dpic.teachers.loading import load_teacher
from dpic.teachers.names import Columns
from dpic.teachers.options import TeacherOptions
from dpic.teachers.teacher import Teacher
from dpic.teachers.wiring import InputMisfit, actions_in_words
from dpic.workflows.distill_online import shielded_columns
from dpic.workflows.distill_risks import risk_record, risk_tasks
from dpic.workflows.risks import Sampling
from dpic_verify.subject import DEFAULT_SECONDS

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
    max_terms: int | None = None,
    method: str | None = None,
    seed: int = 0,
    features: Sequence[str] = (),
    input_names: Sequence[str] | None = None,
    action_names: ActionNames | None = None,
    file: RuleFile | None = None,
    notify: Callable[[str], object] = warnings.warn,
    progress: Progress = quiet,
) -> Policy:
    """The tree of least cost on the log. Its provenance has the cost and agreement on held-out rows."""
    if file is not None and file.risks and file.system is None:
        raise DpicError(
            f"a log has no episodes to test the [[risk]] of {file.path} in; give --env, or add a [system]"
        )
    progress("reading the log", 0.0)
    log = read_log(path, log_options, labelled=teacher is None)
    columns = _columns(log, path, input_names)
    if teacher is not None:
        log = _taught(log, columns, teacher, teacher_options or TeacherOptions(), progress)
    log = log.named(input_names, action_names)
    inputs = domains.confirmed(Inputs(log.input_names, whole=log.whole), log.obs, "the log", notify)
    log = replace(log, whole=inputs.whole)
    log = replace(log, origin=log.origin | {"source_names": list(columns.own_names or columns.names)})
    for remark in _remarks(log, teacher is not None):
        notify(remark)
    settings = offline.Settings(
        max_leaves, splits, "linear" if linear_leaves else "constant", method, seed, max_terms
    )
    if file is not None and file.claims:  # a mistake in them shows before the work
        read_claims(file, replace(template_policy(log), provenance=log.origin))
        notify("a log has no episodes, so the claims play no part in learning, and are decided afterwards")
    if file is not None and file.risks:
        template = replace(template_policy(log), provenance=log.origin)
        with Sampling().opened(template, file, notify) as (task, _):
            risk_tasks(task, template, file, notify)
        notify("a log has no episodes, so the risks play no part in learning, and are tested afterwards")
    policy = offline.learn(log, settings, shielded_columns(template_policy(log), features, file), progress)
    states = state_summary(log.obs[:: len(log.obs) // _SUMMARY_ROWS + 1])
    record = {**log.origin, "log": os.path.basename(path), **policy.provenance, **states}
    if file is not None and file.claims:
        record["claims_proved"] = _claims_proved(replace(policy, provenance=record), file, progress)
    if file is not None and file.risks:
        tested, record["risks_held"] = replace(policy, provenance=record), False
        with suppress(KeyboardInterrupt):
            record |= risk_record(tested, file, Sampling(), DEFAULT_SECONDS, notify, progress)
    return replace(policy, provenance=record)


def _claims_proved(policy: Policy, file: RuleFile, progress: Progress) -> bool:
    from dpic_verify.closed_loop.deciding import decide_claims

    with suppress(KeyboardInterrupt):  # the tree is worth more than its verdict
        results = decide_claims(read_claims(file, policy), DEFAULT_SECONDS, progress)
        return all(result.verdict == "proved" for result in results)
    return False


def _columns(log: Log, path: PathLike, input_names: Sequence[str] | None) -> Columns:
    names = log.named(input_names, None).input_names
    check_renaming(log.input_names, names, os.fspath(path))
    own = () if names == log.input_names else log.input_names
    return Columns(names, os.path.basename(path), own, is_log=True)


def _taught(log: Log, columns: Columns, source: Any, options: TeacherOptions, progress: Progress) -> Log:
    try:
        teacher = _teacher_of_actions(log, partial(_fitting_teacher, columns, source), options)
    except InputMisfit as error:
        remedy = "choose them with --input-columns or --ignore-columns"
        raise InputMisfit(f"{error}; they are {listed(log.input_names)}; {remedy}") from error
    origin = {"teacher": os.path.basename(teacher.name), "teacher_digest": teacher.digest}
    log = replace(offline.labelled(log, teacher, progress), origin=log.origin | origin)
    if not any(log.whole) and any(teacher.whole):
        log = replace(log, whole=(*teacher.whole, *[None] * (len(log.input_names) - len(teacher.whole))))
    domain = domains.asked(log.whole, lambda obs: offline.labelled(replace(log, obs=obs), teacher, quiet))
    log = replace(log, domain=domain)
    if teacher.own_heads:
        log = replace(log, heads=tuple(map(_by_value, log.heads, teacher.own_heads)))
    log = with_masks(log)
    are_text = log.logged and all(column.dtype.kind == "U" for column in log.logged)
    usual = logged.usual_actions(log) if are_text else None
    return logged.with_logged_values(log, usual) if usual else log


def _by_value(logged: Head, own: Head) -> Head:
    """The teacher's actions. The log's names are kept where it has the same values."""
    if logged.values == own.values and logged.labels != tuple(map(str, own.values)):
        return logged
    return own if own.name != "action" else replace(own, name=logged.name)


def _teacher_of_actions(
    log: Log, load: Callable[[TeacherOptions], Teacher], options: TeacherOptions
) -> Teacher:
    """The logged actions may settle, or put in doubt, what the teacher's outputs are."""
    try:
        teacher = load(options)
        if options.outputs and not options.heads and len(teacher.low) == 2 * len(log.logged) > 0:
            raise UnknownGroups(teacher.name, len(teacher.low))
    except UnknownGroups as error:
        teacher = load(replace(options, heads=(error.width,)))
        if len(log.logged) == error.width:
            return teacher
        if not log.logged or any(column.dtype.kind == "U" for column in log.logged):
            raise
        rows = slice(None, None, len(log.obs) // _SUMMARY_ROWS + 1)
        outputs = teacher.act(log.obs[rows, : teacher.n_inputs])
        if (groups := groups_shown(outputs, np.column_stack(log.logged)[rows])) is None:
            raise
        return load(replace(options, heads=groups))
    numbers = [column[:_SUMMARY_ROWS] for column in log.logged if column.dtype.kind == "f"]
    is_continuous = any((column % 1).any() and len(set(column)) > sum(teacher.heads) for column in numbers)
    is_network = bool(teacher.digest)  # a function gives Q-values unless its author says otherwise
    if is_continuous and is_network and teacher.kind == "q" and not (options.outputs or teacher.own_heads):
        raise DpicError(
            f"the log's actions are continuous, but the outputs of {teacher.name} were read as Q-values; "
            "say what they are with --teacher-outputs, or leave the log's out with --ignore-columns"
        )
    return teacher


def _fitting_teacher(columns: Columns, source: Any, options: TeacherOptions) -> Teacher:
    """Masks that were added to the observation, at its end, may not be among the teacher's inputs."""
    own = len(list(dropwhile(MASK.fullmatch, reversed(columns.own_names or columns.names))))
    if 0 < own < len(columns.names):
        with suppress(DpicError):
            return load_teacher(source, options, n_inputs=own, columns=columns.first(own))
    return load_teacher(source, options, n_inputs=len(columns.names), columns=columns)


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

"""`dpic distill`: from a teacher and an environment, or from a log, to a small tree."""

import math
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from time import monotonic
from typing import Any

from dpic.base import storage
from dpic.base.errors import DpicError
from dpic.base.naming import ActionNames
from dpic.base.progress import Progress, quiet
from dpic.expressions.expression import FALSE
from dpic.learn import paper
from dpic.learn.search.settings import Plan
from dpic.learn.teaching import Expert
from dpic.learn.timing import seconds_in
from dpic.logs.options import LogOptions
from dpic.logs.reading import is_log
from dpic.policy import writing
from dpic.policy.policy import Policy
from dpic.rollout.task import EnvSource, open_task
from dpic.spec.environments import Environment
from dpic.spec.rules import RuleFile, RuleSource, read_rules
from dpic.teachers.options import TeacherOptions
from dpic.workflows.distill_data import distill_data
from dpic.workflows.distill_online import distill_online
from dpic.workflows.sources import load

DEFAULT_LEAVES = 16
DEFAULT_LEAVES_FOR_A_TARGET = 64
MAX_LEAVES = 4096


def distill(
    teacher: object = None,
    env: EnvSource | None = None,
    *,
    max_leaves: int | None = None,
    splits: str = "auto",
    leaf_model: str = "linear",
    max_terms: int | None = None,
    features: Sequence[str] = (),
    method: str | None = None,
    steps: int | None = None,
    time: float | str | None = None,
    resume: Policy | storage.PathLike | None = None,
    target_return: float | None = None,
    sweep: bool = False,
    rules: RuleSource | None = None,
    data: storage.PathLike | None = None,
    seed: int = 0,
    output: storage.PathLike | None = None,
    input_names: Sequence[str] | None = None,
    action_names: ActionNames | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    max_episode_steps: int | None = None,
    action_masks: bool | None = None,
    teacher_options: TeacherOptions | None = None,
    log_options: LogOptions | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    notify: Callable[[str], object] = warnings.warn,
    progress: Progress = quiet,
) -> Policy:
    """The tree of greatest return that a budget of environment steps finds. Its provenance has the figures.

    With `target_return`, the smallest that reaches it. Without an environment, `teacher` is a log, or
    labels the observations in the log `data`. Without a teacher, the tree is learnt from the rewards of `env`
    and the margins of the claims in `rules`. It learns under the shield of that file's rules, and seeks
    only among trees that keep its risks, which are then tested on fresh seeds.

    A tree has at most `max_leaves`: 16, or 64 for a target. `splits` are "axis", "linear" or "auto", which
    is linear where that does better. A sum reads at most `max_terms` inputs. `leaf_model` is "linear" or
    "constant", for continuous actions. `method` is one of the paper's in place
    of the default. `steps` is the budget, by default set by the environment's speed. `sweep` learns at 2, 4,
    8... leaves and records each return. The same `seed` gives the same tree. `input_names` and `action_names`
    replace the source's own. `action_masks` says whether to take masks from the environment.
    `teacher_options` and `log_options` say what those files do not. Episodes that are not compiled run on
    `workers` processes, or on the Dask cluster at `scheduler`. `notify` gets notices, `progress` the stages.

    `features`, such as "ttc = gap / closing", are values that the tree may use beside the inputs. Each may
    name those before it. The learner adds the minima and maxima over ranges of array inputs that pay.

    `time` limits the whole call, in seconds or as "10m", and takes the place of the default `steps`.
    `resume` is a tree to go on from. Its shield stays, and so does the tree unless a better is found.

    Ctrl-C gives the best tree so far. A failure, such as an exception in the environment, raises
    `DistillError` with that tree as its `policy`. Either way, and on SIGTERM, it is written to `output`.
    """
    began, seconds = monotonic(), None if time is None else seconds_in(time)
    start = resume if resume is None or isinstance(resume, Policy) else load(resume, notify=notify)
    if start:
        max_leaves = _resumed_leaves(start, max_leaves, sweep or target_return is not None or bool(method))
    if max_leaves is None:
        max_leaves = DEFAULT_LEAVES if target_return is None else DEFAULT_LEAVES_FOR_A_TARGET
    _check_settings(max_leaves, splits, leaf_model, method, steps, target_return, sweep, seed)
    if max_terms is not None and max_terms < 1:
        raise DpicError(f"a sum has at least 1 term, not {max_terms}")
    chooses_splits, splits = splits == "auto", splits.replace("auto", "axis")
    if isinstance(features, str) or not all(isinstance(text, str) for text in features):
        raise DpicError("features must be a list of texts, such as ['ttc = gap / closing']")
    if teacher is None and (env is None or method is not None):
        raise DpicError(
            f"--method {method} imitates a teacher; give one, or drop it"
            if env is not None
            else "there is nothing to learn from; give a teacher, a log or an environment (--env)"
        )
    teacher_options = teacher_options or TeacherOptions()
    if teacher_options.notify is warnings.warn:
        teacher_options = replace(teacher_options, notify=notify)
    if output is not None:
        storage.check_output(output, teacher, data, rules, env)
        writing.check_name(output)
    file = None if rules is None else read_rules(rules, checks_risks=True)
    log = _log_in(teacher, env) if data is None else data
    if log is not None:
        if sweep or any(given is not None for given in (env, steps, target_return, time, resume)):
            raise DpicError(
                "a log is learnt without episodes; drop --env, --steps, --time, --resume, "
                "--target-return and --sweep"
            )
        policy = distill_data(
            log,
            teacher=None if data is None else teacher,
            teacher_options=teacher_options,
            log_options=log_options,
            max_leaves=max_leaves,
            splits=splits,
            max_terms=max_terms,
            linear_leaves=leaf_model == "linear",
            method=method,
            seed=seed,
            features=features,
            input_names=input_names,
            action_names=action_names,
            file=file,
            notify=notify,
            progress=progress,
        )
    elif env is None:
        raise DpicError("a teacher needs an environment (--env ID), or a log of observations (--data LOG)")
    else:
        with closing(
            open_task(env, env_kwargs, max_episode_steps=max_episode_steps, masks=action_masks)
        ) as task:
            renamed = task.renamed(input_names, action_names)
            if task.system and file is None:
                file = _own_claims(task.system, teacher is not None, notify)
            own_names = task.input_names if input_names else ()
            expert = (
                None if teacher is None else Expert.for_task(teacher, renamed, teacher_options, own_names)
            )
            linear_leaves = leaf_model == "linear" and not task.heads
            plan = Plan(max_leaves, steps or 0, splits, linear_leaves, seed, method, target_return)
            plan = replace(plan, max_terms=max_terms, chooses_splits=chooses_splits and not method)

            def learn(file: RuleFile | None, start: Policy | None) -> Policy:
                return distill_online(
                    expert.task if expert else renamed,
                    expert,
                    plan,
                    sweep,
                    file,
                    workers,
                    scheduler,
                    notify,
                    progress,
                    output=output,
                    source_names=task.input_names,
                    seconds=seconds,
                    began=began,
                    start=start,
                    features=features,
                )

            if file and file.claims and not method:
                from dpic.workflows.distill_claims import distill_for_claims

                may_repeat = not (seconds or sweep) and target_return is None
                policy = distill_for_claims(learn, file, start, may_repeat, notify, progress)
            else:
                policy = learn(file, start)
    if output is not None and (log is not None or (file and file.claims)):
        policy.save(output)
    kept = {feature.name for feature in policy.features}
    if unused := [name for text in features if (name := text.partition("=")[0].strip()) not in kept]:
        them = "them" if unused[1:] else "it"
        notify(f"the tree has no use for {', '.join(unused)}, so the policy does not have {them}")
    return policy


def _resumed_leaves(start: Policy, max_leaves: int | None, starts_afresh: bool) -> int:
    """The most leaves: by default as in the run that gave the tree."""
    if starts_afresh:
        raise DpicError("--sweep, --target-return and --method start afresh; drop them, or --resume")
    own, settings = start.trees[0].n_leaves, start.provenance.get("settings")
    if max_leaves is None:
        earlier = settings.get("max_leaves") if isinstance(settings, dict) else None
        return max(earlier if isinstance(earlier, int) else DEFAULT_LEAVES, own)
    if max_leaves < own:
        raise DpicError(f"the tree to resume has {own} leaves; raise --max-leaves, or give it as the teacher")
    return max_leaves


def _log_in(teacher: object, env: EnvSource | None) -> storage.PathLike | None:
    """The first argument, if it is a log. Beside an environment, `.txt` is rule text and `.npy` a Q-table."""
    if not isinstance(teacher, str | os.PathLike) or not is_log(teacher):
        return None
    return None if env is not None and os.fspath(teacher).lower().endswith((".txt", ".npy")) else teacher


def _own_claims(system: Environment, is_taught: bool, notify: Callable[[str], object]) -> RuleFile | None:
    """A system's file as the rule file, where none is given and only its goals tell good trees from bad."""
    file, equations = system.file, system.system
    if not is_taught and equations.reward is None and equations.ends == equations.fails == FALSE:
        if not (file.claims or file.risks):
            raise DpicError(f"{file.path} has nothing to learn from; add a reward, fails or a [[claim]]")
        return file
    if file.claims:
        notify(
            f"the claims of {file.path} play no part in learning; add --rules {file.path} to have them proved"
        )
    if file.risks:
        notify(
            f"the risks of {file.path} play no part in learning; add --rules {file.path} to have them kept"
        )
    return None


def _check_settings(
    max_leaves: int,
    splits: str,
    leaf_model: str,
    method: str | None,
    steps: int | None,
    target: float | None,
    sweep: bool,
    seed: int,
) -> None:
    if not 1 <= max_leaves <= MAX_LEAVES:
        raise DpicError(f"a tree has from 1 to {MAX_LEAVES} leaves, not {max_leaves}")
    if splits not in ("auto", "axis", "linear"):
        raise DpicError(f"splits are 'auto', 'axis' or 'linear', not {splits!r}")
    if leaf_model not in ("constant", "linear"):
        raise DpicError(f"the leaf model is 'constant' or 'linear', not {leaf_model!r}")
    if method is not None and method not in paper.METHODS:
        raise DpicError(f"there is no method {method!r}; the paper's are {', '.join(paper.METHODS)}")
    if method is not None and (splits == "linear" or target is not None):
        raise DpicError(f"--method {method} is as in the paper, without --splits linear or --target-return")
    if steps is not None and steps < 1:
        raise DpicError(f"the budget must be at least 1 step, not {steps}")
    if target is not None and not math.isfinite(target):
        raise DpicError(f"the target return must be a finite number, not {target}")
    if target is not None and sweep:
        raise DpicError("--target-return tries several sizes by itself; drop --sweep")
    if seed < 0:
        raise DpicError(f"the seed must not be negative, but is {seed}")

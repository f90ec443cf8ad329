"""`dpic report`: one HTML file that shows a policy to a team."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from dpic.explanation.charts import return_in
from dpic.explanation.report import Findings, page
from dpic.policy import storage
from dpic.policy.errors import DpicError
from dpic.policy.policy import Policy
from dpic.policy.progress import Progress, quiet
from dpic.policy.rules import RuleSource, read_rules
from dpic.workflows.compile import compile
from dpic.workflows.sources import load

if TYPE_CHECKING:
    from dpic.rollout.task import EnvSource
    from dpic.teachers.options import TeacherOptions

_OWN, _TEACHERS = ("mean_return", "interval"), ("teacher_return", "teacher_interval")


def report(
    policy: object,
    *others: object,
    output: storage.PathLike | None = None,
    rules: RuleSource | None = None,
    env: EnvSource | None = None,
    teacher: object = None,
    episodes: int = 100,
    seed: int = 0,
    env_kwargs: Mapping[str, Any] | None = None,
    max_episode_steps: int | None = None,
    action_masks: bool | None = None,
    teacher_options: TeacherOptions | None = None,
    notify: Callable[[str], object] = warnings.warn,
    progress: Progress = quiet,
) -> str:
    """The page, which is also written to `output`. `others` are policies whose returns stand beside it.

    Returns are measured in `env`; without one, they are those recorded in distilling.
    """
    if output is not None:
        storage.check_output(output, policy, *others, rules, teacher)
    if teacher is not None and env is None:
        raise DpicError("a teacher's return is measured in an environment; give --env too")
    sources = policy, *others
    policies = [load(source) for source in sources]
    file = None if rules is None else read_rules(rules)

    figures = [each.provenance for each in policies]
    if env is not None:
        from dpic.workflows.eval import eval

        settings: dict[str, Any] = {"episodes": episodes, "seed": seed, "env_kwargs": env_kwargs}
        settings |= {"max_episode_steps": max_episode_steps, "action_masks": action_masks}
        settings |= {"teacher_options": teacher_options, "notify": notify, "progress": progress}
        teachers = teacher, *[None] * len(others)
        figures = [vars(eval(p, env, teacher=t, **settings)) for p, t in zip(policies, teachers, strict=True)]
    names = list(map(_name, sources, policies))
    findings = _returns(policies, names, figures, recorded=env is None)
    if file is not None:
        from dpic.workflows.verify import verify

        findings = replace(findings, verdicts=verify(policies[0], file).results, assumed=file.assume)

    html = page(policies[0], names[0], compile(policies[0], "javascript"), findings)
    if output is not None:
        storage.write(output, html)
    return html


def _name(source: object, policy: Policy) -> str:
    if isinstance(source, str | os.PathLike):
        return os.fsencode(os.path.basename(source)).decode(errors="replace")
    return f"Policy of {policy.n_leaves} leaves"


def _returns(
    policies: Sequence[Policy], names: Sequence[str], figures: Sequence[Mapping[str, Any]], recorded: bool
) -> Findings:
    trees = []
    for policy, name, own in zip(policies, names, figures, strict=True):
        found = return_in(own, name, policy.n_leaves, _OWN)
        if policies[1:] and not (found and own.get("environment") == figures[0].get("environment")):
            raise DpicError(f"{name} has no recorded return to compare with the others'; give --env")
        trees += found
    sizes, sweep = trees, policies[0].provenance.get("sizes")
    if not policies[1:] and isinstance(sweep, list) and all(isinstance(size, dict) for size in sweep):
        is_comparable = figures[0].get("environment") == policies[0].provenance.get("environment")
        sizes = [
            r for size in sweep if is_comparable for r in return_in(size, "", size.get("leaves", 0), _OWN)
        ]
    how = f"over {figures[0].get('episodes')} episodes of {figures[0].get('environment')}"
    returns = trees + return_in(figures[0], "teacher", None, _TEACHERS)
    return Findings(returns, sizes, f"{how}, as recorded in distilling" if recorded else how)

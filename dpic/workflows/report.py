"""`dpic report`: one HTML file that shows a policy to a team."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from dpic.base import storage
from dpic.base.errors import DpicError
from dpic.base.progress import Progress, quiet
from dpic.explanation.charts import compared, swept
from dpic.explanation.report import Findings, page
from dpic.policy.policy import Policy
from dpic.spec.rules import RuleSource, read_rules
from dpic.workflows.compile import compile
from dpic.workflows.sources import load

if TYPE_CHECKING:
    from dpic.rollout.task import EnvSource
    from dpic.teachers.options import TeacherOptions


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

    Returns are measured in `env`; without one, they are those recorded in distilling. Risks are tested
    there too.
    """
    if output is not None:
        storage.check_output(output, policy, *others, rules, teacher)
    if teacher is not None and env is None:
        raise DpicError("a teacher's return is measured in an environment; give --env too")
    sources = policy, *others
    policies = [load(source) for source in sources]
    file = None if rules is None else read_rules(rules, checks_risks=True)

    figures = [each.provenance for each in policies]
    if env is not None:
        from dpic.workflows.eval import eval

        settings: dict[str, Any] = {"episodes": episodes, "seed": seed, "env_kwargs": env_kwargs}
        settings |= {"max_episode_steps": max_episode_steps, "action_masks": action_masks}
        settings |= {"teacher_options": teacher_options, "notify": notify, "progress": progress}
        teachers = teacher, *[None] * len(others)
        figures = [vars(eval(p, env, teacher=t, **settings)) for p, t in zip(policies, teachers, strict=True)]
    names = list(map(_name, sources, policies))
    leaves = [each.n_leaves for each in policies]
    returns = compared(zip(names, leaves, figures, strict=True), figures[0], recorded=env is None)
    alike = all(each.get("environment") == figures[0].get("environment") for each in figures)
    if others and not (alike and len(returns.trees) == len(policies)):
        raise DpicError("the policies have no recorded returns in one environment to compare; give --env")
    sizes = returns if others else swept(policies[0].provenance)

    verdicts: Sequence[Any] = ()
    if file is not None:
        from dpic.workflows.verify import verify

        sampling: dict[str, Any] = {"env": env, "seed": seed, "env_kwargs": env_kwargs} if file.risks else {}
        sampling |= (
            {"max_episode_steps": max_episode_steps, "action_masks": action_masks} if file.risks else {}
        )
        verdicts = verify(policies[0], file, **sampling, notify=notify, progress=progress).results

    html = page(policies[0], names[0], compile(policies[0], "javascript"), Findings(returns, sizes, verdicts))
    if output is not None:
        storage.write(output, html)
    return html


def _name(source: object, policy: Policy) -> str:
    if isinstance(source, str | os.PathLike):
        return os.fsencode(os.path.basename(source)).decode(errors="replace")
    return f"Policy of {policy.n_leaves} leaves"

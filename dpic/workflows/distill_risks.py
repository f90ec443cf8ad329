"""The part of `dpic distill` that is about risks: the episodes to learn in, and the verdicts afterwards."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from dpic.base.progress import Progress
from dpic.learn.synthesis.structure import blank
from dpic.policy.policy import Policy
from dpic.rollout.evaluator import GymnasiumEvaluator
from dpic.rollout.failures import unseen_keys
from dpic.rollout.seeds import FIRST_TRAINING_SEED
from dpic.rollout.task import Task
from dpic.spec.risks import read_risks
from dpic.spec.rules import RuleFile, place
from dpic.workflows.risks import Sampling, check_risks

_FIRST_SEEDS = range(FIRST_TRAINING_SEED, FIRST_TRAINING_SEED + 3)
_KEYS = ("name", "verdict", "failures", "episodes", "failure_probability", "at_most", "confidence")


def risk_tasks(task: Task, template: Policy, file: RuleFile, notify: Callable[[str], object]) -> list[Task]:
    """A task for each risk. A few episodes show a mistake in its keys or its ranges before the long work."""
    from dpic_verify.risk.deciding import task_of

    tasks = []
    for risk in read_risks(file):
        tasks.append(own := task_of(risk, task, template, file))
        if not task.system:
            with place(risk.where):
                [played] = GymnasiumEvaluator(own, template).play([(blank(template), _FIRST_SEEDS)])
            for key in unseen_keys(own, played.found.tolist()):
                notify(f"{risk.where}: the first episodes had no {key}; if it is misspelt, stop now")
    return tasks


def risk_record(
    policy: Policy,
    file: RuleFile,
    sampling: Sampling,
    seconds: float,
    notify: Callable[[str], object],
    progress: Progress,
) -> dict[str, Any]:
    """For the provenance: what `dpic verify` says of each risk, on seeds that learning never uses."""
    results = check_risks(policy, file, replace(sampling, search=0), seconds, notify, progress)
    return {
        "risks": [{key: getattr(result, key) for key in _KEYS} for result in results],
        "risks_held": all(result.verdict == "held" for result in results),
    }

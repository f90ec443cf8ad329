"""The part of `dpic verify` that plays episodes: a verdict on each risk of a file."""

from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from dpic.base.errors import DpicError
from dpic.base.progress import Progress
from dpic.policy.policy import Policy
from dpic.spec.rules import RuleFile
from dpic_verify.results import Result

if TYPE_CHECKING:
    from dpic.rollout.task import EnvSource


@dataclass(frozen=True)
class Sampling:
    """The keywords of `verify` that say where and how episodes are played. None is each one's default."""

    env: "EnvSource | None" = None
    episodes: int | None = None
    seed: int | None = None
    search: int | None = None
    env_kwargs: Mapping[str, Any] | None = None
    max_episode_steps: int | None = None
    action_masks: bool | None = None
    workers: int | None = None
    scheduler: str | None = None


def environment_of(file: RuleFile, env: "EnvSource | None") -> "EnvSource":
    """Where a file's risks are played."""
    if env is None and file.system is None:
        raise DpicError(f"{file.path} has a [[risk]] and no [system]; name an environment with --env")
    return file if env is None else env


def check_risks(
    policy: Policy,
    file: RuleFile,
    sampling: Sampling,
    seconds: float,
    notify: Callable[[str], object],
    progress: Progress,
) -> list[Result]:
    """A mistake in any of the risks shows before the first is played."""
    if not file.risks:
        for name in (name for name, value in vars(sampling).items() if value is not None):
            raise DpicError(f"--{name.replace('_', '-')} is for risks, and {file.path} has no [[risk]]")
        return []
    from dpic.rollout.players import open_pool, player_of
    from dpic.rollout.seeds import FIRST_TRAINING_SEED, evaluation_seeds
    from dpic.rollout.task import masks_for, open_task
    from dpic.spec.risks import read_risks
    from dpic_verify.risk.deciding import decide_risk, task_of

    risks, first = read_risks(file), sampling.seed or 0
    most = max(FIRST_TRAINING_SEED - first, 1) if sampling.episodes is None else sampling.episodes
    seeds, env = evaluation_seeds(most, first), environment_of(file, sampling.env)
    masks = masks_for([policy], sampling.action_masks)
    with closing(
        open_task(env, sampling.env_kwargs, max_episode_steps=sampling.max_episode_steps, masks=masks)
    ) as task:
        task.fitted_to(policy)
        tasks, results = [task_of(risk, task, policy, file) for risk in risks], list[Result]()
        with open_pool(task, sampling.workers, sampling.scheduler, notify) as pool:
            for risk, own in zip(risks, tasks, strict=True):
                with closing(own):
                    player = player_of(own, policy, pool, sampling.workers)
                    results.append(decide_risk(risk, own, player, seeds, seconds, progress))
    return results

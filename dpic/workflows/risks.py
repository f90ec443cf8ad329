"""The part of `dpic verify` that plays episodes: a verdict on each risk of a file."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from dpic.base.errors import DpicError
from dpic.base.progress import Progress
from dpic.policy.policy import Policy
from dpic.spec.rules import RuleFile
from dpic_verify.results import Result

if TYPE_CHECKING:
    from dpic.rollout.task import EnvSource, Task
    from dpic.rollout.workers import Workers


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

    @contextmanager
    def opened(
        self, policy: Policy, file: RuleFile, notify: Callable[[str], object]
    ) -> "Iterator[tuple[Task, Workers]]":
        """The environment, or else the file's system, and the workers that play in it."""
        from dpic.rollout.players import open_pool
        from dpic.rollout.task import masks_for, open_task

        if self.env is None and file.system is None:
            raise DpicError(f"{file.path} has a [[risk]] and no [system]; name an environment with --env")
        env, masks = file if self.env is None else self.env, masks_for([policy], self.action_masks)
        with closing(
            open_task(env, self.env_kwargs, max_episode_steps=self.max_episode_steps, masks=masks)
        ) as task:
            task.check_ranges(policy, notify)
            with open_pool(task, self.workers, self.scheduler, notify) as pool:
                yield task, pool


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
    from dpic.rollout.seeds import FIRST_TRAINING_SEED, evaluation_seeds
    from dpic.spec.risks import read_risks
    from dpic_verify.risk.checking import check_risk
    from dpic_verify.risk.deciding import task_of

    if (sampling.search or 0) < 0:
        raise DpicError(f"--search must not be negative, but is {sampling.search}")
    risks, first = read_risks(file), sampling.seed or 0
    most = max(FIRST_TRAINING_SEED - first, 1) if sampling.episodes is None else sampling.episodes
    seeds, results = evaluation_seeds(most, first), list[Result]()
    with sampling.opened(policy, file, notify) as (task, pool):
        how = seeds, sampling.search, pool, sampling.workers, seconds, progress
        for risk, own in [(risk, task_of(risk, task, policy, file)) for risk in risks]:
            with closing(own):
                results.append(check_risk(risk, own, policy, *how))
    return results

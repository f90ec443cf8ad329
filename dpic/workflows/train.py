"""`dpic train`: a teacher from nothing but an environment."""

import itertools
import math
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dpic.base import storage
from dpic.base.errors import DpicError
from dpic.base.progress import Progress, quiet
from dpic.learn.teaching import Expert
from dpic.policy import writing
from dpic.rollout.seeds import evaluation_seeds, training_seeds
from dpic.rollout.statistics import interval
from dpic.rollout.task import EnvSource, Task, open_task
from dpic.teachers.train.training import train_network
from dpic.teachers.weights import own_format as weights

ALGORITHMS = ("dqn", "ppo", "gbt")
SUFFIXES = (".zip", ".safetensors")  # of a network; gbt gives a policy


@dataclass(frozen=True, kw_only=True)
class Training:
    """`steps` is how long the saved teacher had trained. Its return is on seeds that training never used."""

    environment: str
    algo: str
    output: Path
    steps: int
    episodes: int
    mean_return: float
    interval: tuple[float, float] | None


def train(
    env: EnvSource,
    algo: str = "ppo",
    *,
    output: storage.PathLike,
    steps: int | None = None,
    target_return: float | None = None,
    episodes: int = 20,
    settings: Mapping[str, Any] | None = None,
    checkpoints: storage.PathLike | None = None,
    resume: storage.PathLike | None = None,
    seed: int = 0,
    env_kwargs: Mapping[str, Any] | None = None,
    max_episode_steps: int | None = None,
    progress: Progress = quiet,
) -> Training:
    """Train a teacher by "dqn", "ppo" or "gbt", and write it to `output`.

    A network is scored on `episodes` episodes twenty times in its run, and `output` always holds the best so
    far. The folder `checkpoints` gets all twenty, and `resume` starts from the weights of one.
    """
    output = Path(output)
    _check(algo, output, steps, target_return)
    storage.check_output(output, resume)
    if algo == "gbt" and (settings or checkpoints or resume):
        raise DpicError("settings, checkpoints and resume are for dqn and ppo, not gbt")
    unseen = evaluation_seeds(episodes)
    with closing(open_task(env, env_kwargs, max_episode_steps=max_episode_steps, masks=False)) as task:
        if task.borrowed:
            raise DpicError("training makes several environments, so give an id or a function that makes one")
        if algo == "gbt":
            from dpic.teachers.train.fitted_q import fitted_q

            result = fitted_q(task, steps=steps, target_return=target_return, seed=seed, progress=progress)
            assert result.policy is not None  # only other regressors than the default may give none
            result.policy.save(output)
            trained = result.steps
        else:
            selection = list(itertools.islice(training_seeds(seed + 1), episodes))
            keeper = _Keeper(task, output, _folder(checkpoints), selection, target_return)
            train_network(
                task,
                algo,
                keeper.consider,
                steps=steps,
                seed=seed,
                settings=settings,
                resume=resume,
                progress=lambda stage, done: progress(stage + keeper.news, done),
            )
            trained = keeper.steps
        returns = Expert.for_task(output, task).play(unseen).returns
    return Training(
        environment=task.name,
        algo=algo,
        output=output,
        steps=trained,
        episodes=episodes,
        mean_return=float(returns.mean()),
        interval=interval(returns),
    )


def _check(algo: str, output: Path, steps: int | None, target: float | None) -> None:
    if algo not in ALGORITHMS:
        raise DpicError(f"the algorithm is {algo!r}, not one of {', '.join(ALGORITHMS)}")
    if algo == "gbt":
        writing.check_name(output)
    elif output.suffix.lower() not in SUFFIXES:
        raise DpicError(f"a {algo} teacher is saved as {' or '.join(SUFFIXES)}, so not as {output}")
    if steps is not None and steps < 1:
        raise DpicError(f"the number of steps must be at least 1, but is {steps}")
    if target is not None and not math.isfinite(target):
        raise DpicError(f"the target return must be a finite number, not {target}")


def _folder(path: storage.PathLike | None) -> Path | None:
    """A new or empty folder, since an earlier run's checkpoints would be overwritten."""
    if path is None:
        return None
    try:
        Path(path).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DpicError(f"cannot make the folder {path}: {error.strerror}") from error
    if any(Path(path).glob("steps-*.zip")):
        raise DpicError(f"{path} holds the checkpoints of an earlier run; name another folder")
    return Path(path)


@dataclass
class _Keeper:
    """Scores each checkpoint and saves the best. Of equals it keeps the latest, which has trained most."""

    task: Task
    output: Path
    folder: Path | None
    seeds: list[int]
    target_return: float | None
    best: float = -math.inf
    steps: int = 0
    news: str = ""

    def consider(self, model: Any) -> bool:
        """Whether training should go on."""
        expert = Expert.for_task(model, self.task)
        mean = float(expert.play(self.seeds).returns.mean())
        if self.folder is not None:
            _save_checkpoint(model, self.folder / f"steps-{model.num_timesteps:09d}.zip")
        if mean >= self.best:
            self.best, self.steps = mean, model.num_timesteps
            if self.output.suffix.lower() == ".zip":
                _save_checkpoint(model, self.output)
            else:
                weights.save(replace(expert.teacher, recorded_return=mean), self.output)
        self.news = f": return {mean:.5g}, best {self.best:.5g}"
        return self.target_return is None or mean < self.target_return


def _save_checkpoint(model: Any, path: Path) -> None:
    with storage.replacing(path) as file:
        model.save(file)

"""What each stage and constant of the search adds.

Eight tasks and five seeds each; every tree is scored on episodes whose seeds no training uses. A figure is
the change in return against the defaults, in per cent of the task's usual return, with its 95% interval.
A stage is left out on its own. The constants are screened together: each task and seed has four runs, in two
mirrored pairs, that each change a random half of them, and least squares parts their effects.
"""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from scipy import stats

from benchmarks.distilling import Case, result_of
from benchmarks.harness import table
from dpic.learn.search.settings import Settings
from dpic.learn.search.stages import Stage
from dpic.learn.search.tuning import poll

TASKS = {  # each with its usual return
    Case("CartPole-v1", "dqn", 3, "axis", 2_000_000): 500,
    Case("MountainCar-v0", "dqn", 4, "axis", 2_000_000): 100,
    Case("Acrobot-v1", "ppo", 8, "axis", 1_000_000): 80,
    Case("Acrobot-v1", "ppo", 4, "linear", 300_000): 80,
    Case("Pendulum-v1", "sac", 4, "axis", 500_000): 150,
    Case("LunarLander-v3", "ppo", 12, "axis", 2_000_000): 200,
    Case("LunarLander-v3", "ppo", 4, "linear", 1_000_000): 250,
    Case("LunarLanderContinuous-v3", "ppo", 2, "axis", 500_000): 280,
}
BLOCKS = [(case, seed) for seed, case in product(range(5), TASKS)]


def no_imitation(stages: list[Stage]) -> list[Stage]:
    return [stage for stage in stages if stage.name != "imitating the teacher"]


def no_tuning(stages: list[Stage]) -> list[Stage]:
    mutate = next(stage.fallback for stage in reversed(stages) if stage.fallback)
    return [replace(stage, run=mutate, fallback=None) if stage.optional else stage for stage in stages]


def no_mutation(stages: list[Stage]) -> list[Stage]:
    return [stage if stage.fallback is poll else replace(stage, fallback=None) for stage in stages]


def no_polling(stages: list[Stage]) -> list[Stage]:
    return [replace(stage, fallback=None) if stage.fallback is poll else stage for stage in stages]


STAGES: dict[str, Callable[[list[Stage]], list[Stage]]] = {
    "Rounds of imitation, after one fit to the teacher's states": no_imitation,
    "Tuning": no_tuning,
    "Mutation": no_mutation,
    "Polling": no_polling,
}
MUTATIONS = ("shift", "relabel", "resplit", "insert", "remove", "rotate")
# These runs do not meet the limits of memory and time, targets, claims, advice or the paper's methods.
UNUSED = ("most_cells", "target_", "proof", "stabilising", "paper", "viper", "mutation_odds")
UNUSED += (
    "resume_",
    "overtime_",
    "repeat_",
    "far_",
    "full_",
    "trial_rows",
    "telling",
    "few_",
    "rising",
    "longer",
)
HALVED = [name for name in vars(Settings()) if not any(part in name for part in UNUSED)]
FACTORS = [*(f"`{name}` halved" for name in HALVED), *(f"No {name} mutation" for name in MUTATIONS)]


def measure() -> str:
    stages = ((name, *_without(change)) for name, change in STAGES.items())
    tasks = (f"{case.env}, {case.leaves} {case.splits}" for case in TASKS)
    return "\n\n".join((table(("Left out", *tasks, "All"), stages), table(("Change", "Effect"), _effects())))


def _score(case: Case, seed: int, **changes: Any) -> float:
    result = result_of(case, seed, **changes)
    return 100 * result["return"] / TASKS[case] if result else np.nan


def _without(change: Callable[[list[Stage]], list[Stage]]) -> Iterator[str]:
    gaps = np.reshape([_score(*block, stages=change) - _score(*block) for block in BLOCKS], (-1, len(TASKS)))
    for column in (*gaps.T, gaps.ravel()):
        column = column[np.isfinite(column)]
        yield _cell(column.mean(), stats.sem(column), len(column) - 1) if len(column) > 1 else "not run"


def _effects() -> list[tuple[str, str]]:
    """Only the difference within a mirrored pair is used, and a task counts less the more those vary."""
    signs, gaps = [], []
    for (case, seed), pair in product(BLOCKS, range(2)):
        rng = np.random.default_rng([zlib.crc32(repr(case).encode()), seed, pair])
        changed = rng.random(len(FACTORS)) < 0.5
        signs.append(2.0 * changed - 1)
        gaps.append(_score(case, seed, **_settings(changed)) - _score(case, seed, **_settings(~changed)))
    done = np.isfinite(gaps)
    if (freedom := done.sum() - len(FACTORS)) < 2:
        return []
    by_task = np.reshape(gaps, (-1, len(TASKS), 2))
    noise = np.sqrt(np.nanmean(by_task**2, axis=(0, 2), keepdims=True)).clip(min=1)
    weights = np.broadcast_to(1 / noise, by_task.shape).ravel()
    design, target = (np.array(signs) * weights[:, None])[done], (gaps * weights)[done]
    effects, [squares], *_ = np.linalg.lstsq(design, target)
    errors = np.sqrt(squares / freedom * np.linalg.inv(design.T @ design).diagonal())
    return [(name, _cell(*each, freedom)) for name, *each in zip(FACTORS, effects, errors, strict=True)]


def _settings(changed: np.ndarray) -> dict[str, Any]:
    def halved(value: Any) -> Any:
        return tuple(map(halved, value)) if isinstance(value, tuple) else type(value)(value / 2)

    usual = Settings()
    settings = {name: halved(getattr(usual, name)) for name, on in zip(HALVED, changed, strict=False) if on}
    odds = np.where(changed[len(HALVED) :], 1e-9, usual.mutation_odds)
    return settings | {"mutation_odds": tuple(odds.tolist())}


def _cell(mean: float, error: float, freedom: int) -> str:
    return f"{mean:+.1f} ± {stats.t.ppf(0.975, freedom) * error:.1f}"

"""Fitted Q-iteration (Ernst, Geurts and Wehenkel, 2005), on the targets of Watkins's Q(λ).

Q(s, a) is fitted in two parts: a value V(s), then each action's advantage over it. Separate models of Q
would each spend their splits on V, and the action would be decided by the differences in their errors.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.multioutput import MultiOutputRegressor
from threadpoolctl import threadpool_limits

from dpic.base.errors import DpicError, import_extra
from dpic.base.progress import Progress, quiet
from dpic.base.signature import Inputs
from dpic.importers.objects import from_live
from dpic.policy.policy import Policy
from dpic.rollout.seeds import training_seeds
from dpic.rollout.task import EnvSource, Task, open_task
from dpic.teachers.teacher import Teacher
from dpic.teachers.train.experience import Episode, Transitions, play_together

STEPS = 100_000
TRACE_DECAY = 0.9
FITS_PER_ROUND = 4
EXPLORATION = 0.2
FIRST_EPISODES, EXPLORING_EPISODES, GREEDY_EPISODES = 10, 4, 3
TRIAL_EPISODES = 24  # a policy has reached the target if their mean is above it by 3 standard errors
FINALISTS = 3
GROWTH = 0.15  # a round adds this share to the data, so that all refits cost a multiple of the last
LANES = 12
MIN_ROWS = 10

_BOOSTING = {"extra_trees": True, "max_bin": 63, "force_col_wise": True, "num_threads": 1, "verbose": -1}
_VALUE_TREES = {"num_iterations": 30, "num_leaves": 31, "learning_rate": 0.2, "min_data_in_leaf": 10}
_ADVANTAGE_TREES = {"num_iterations": 30, "num_leaves": 8, "learning_rate": 0.1, "min_data_in_leaf": 20}

Fit = Callable[[np.ndarray, np.ndarray], Any]
"""From rows and their targets to a new model that has `predict`."""


@dataclass(frozen=True)
class FittedQ:
    """`episodes` and `steps` count all use of the environment, trials of the greedy policy included."""

    teacher: Teacher
    policy: Policy | None  # None unless the regressor is made of trees that dpic reads
    mean_return: float  # in the trial that chose it
    reached_target: bool
    episodes: int
    steps: int


@dataclass(frozen=True)
class _Advantages:
    """A model for each action of each head."""

    models: tuple[Any, ...]

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return np.column_stack([model.predict(rows) for model in self.models])


@dataclass
class _Player:
    """Plays episodes, and keeps them all."""

    task: Task
    envs: list[Any]
    seeds: Iterator[int]
    random: np.random.Generator
    episodes: list[Episode]

    @property
    def steps(self) -> int:
        return sum(len(episode.rewards) for episode in self.episodes)

    def returns(self, teacher: Teacher, exploration: Sequence[float]) -> list[float]:
        played = play_together(self.task, self.envs, teacher.act, exploration, self.seeds, self.random)
        self.episodes += played
        return [sum(episode.rewards) for episode in played]


def fitted_q(
    env: EnvSource,
    *,
    seed: int = 0,
    steps: int | None = None,
    target_return: float | None = None,
    regressor: Any = None,
    gamma: float = 0.99,
    progress: Progress = quiet,
) -> FittedQ:
    """Learn until the greedy policy reaches `target_return`, or for about `steps` environment steps.

    The target defaults to the environment's `reward_threshold`, and the regressor to LightGBM. `gamma` is
    the discount.
    """
    task = open_task(env, masks=False)
    if task.masks and task.mask_source:
        task = replace(task, input_names=task.input_names[: task.masks.start], masks=None, mask_source=None)
    if not task.heads:
        raise DpicError(f"Q-learning needs discrete actions, but {task.name} takes {task.action_space}")
    if not 0 <= gamma < 1 or (steps is not None and steps < 1):
        raise DpicError("gamma must be from 0 up to but not 1, and steps at least 1")
    if target_return is None and task.env.spec:
        target_return = task.env.spec.reward_threshold
    target = np.inf if target_return is None else target_return
    seeds, random = training_seeds(seed), np.random.default_rng(seed)
    fits = _boosters(random) if regressor is None else (_cloning(regressor, random),) * 2
    with ExitStack() as stack:
        stack.enter_context(threadpool_limits(1))  # on tables this small, threads only wait for each other
        envs = (
            [task.env] if task.borrowed else [stack.enter_context(closing(task.make())) for _ in range(LANES)]
        )
        player = _Player(task, envs, seeds, random, [])
        teacher, returns = _learn(player, *fits, gamma, target, steps or STEPS, progress)
    mean = float(np.mean(returns))
    teacher = replace(teacher, recorded_return=mean, gamma=gamma)
    policy = _as_policy(teacher, task, {"environment": task.name, "seed": seed, "steps": player.steps})
    teacher = replace(teacher, digest=policy.digest if policy else "")
    return FittedQ(teacher, policy, mean, mean >= target, len(player.episodes), player.steps)


def _learn(
    player: _Player,
    fit_value: Fit,
    fit_advantage: Fit,
    gamma: float,
    target: float,
    steps: int,
    progress: Progress,
) -> tuple[Teacher, list[float]]:
    """The best greedy policy, and its returns in a trial."""
    heads = tuple(map(len, player.task.heads))
    blank = Teacher("q", lambda rows: np.zeros((len(rows), sum(heads))), len(player.task.input_names), heads)
    teacher, value = replace(blank, name="the Q-model"), None
    tried: list[tuple[float, int, Teacher]] = []  # the round breaks ties, in favour of later ones
    player.returns(teacher, [1.0] * FIRST_EPISODES)
    while not tried or player.steps < steps:
        data = Transitions.of(player.episodes)
        values = np.zeros(len(data.states)) if value is None else value.predict(data.states)
        for _ in range(FITS_PER_ROUND):
            targets = _targets(data, values, teacher, gamma)
            value = fit_value(data.states[data.start], targets)
            values = value.predict(data.states)
            advantages = _fit_advantages(data, targets - values[data.start], heads, fit_advantage)
            teacher = replace(teacher, forward=advantages)
        returns = _trial(player, teacher, target)
        if len(returns) >= TRIAL_EPISODES and _lower_bound(returns) >= target:
            return teacher, returns
        tried.append((float(np.mean(returns)), len(tried), teacher))
        while player.steps < min(steps, (1 + GROWTH) * len(data.rewards)):
            player.returns(teacher, [EXPLORATION] * EXPLORING_EPISODES)
        progress(f"Q-learning, return {np.mean(returns):.6g}", min(player.steps / steps, 1.0))
    finals = [(each, player.returns(each, [0.0] * TRIAL_EPISODES)) for *_, each in sorted(tried)[-FINALISTS:]]
    return max(finals, key=lambda final: np.mean(final[1]))


def _trial(player: _Player, teacher: Teacher, target: float) -> list[float]:
    """Greedy returns: a few, beside the round's exploring episodes, and more while they meet the target."""
    returns = player.returns(teacher, [0.0] * GREEDY_EPISODES + [EXPLORATION] * EXPLORING_EPISODES)
    del returns[GREEDY_EPISODES:]
    while len(returns) < TRIAL_EPISODES and np.mean(returns) >= target:
        returns += player.returns(teacher, [0.0] * min(len(returns), TRIAL_EPISODES - len(returns)))
    return returns


def _lower_bound(returns: list[float]) -> float:
    return float(np.mean(returns) - 3 * np.std(returns, ddof=1) / np.sqrt(len(returns)))


def _targets(data: Transitions, values: np.ndarray, teacher: Teacher, gamma: float) -> np.ndarray:
    """Watkins's Q(λ): a step's target draws on the steps after it for as long as they were greedy."""
    advantages = teacher.scores(data.states)
    greedy = teacher.best(advantages)
    starts = np.cumsum([0, *teacher.heads[:-1]])
    best_next = (values + np.take_along_axis(advantages, starts + greedy, axis=1).sum(axis=1))[data.start + 1]
    next_is_greedy = np.roll((data.actions == greedy[data.start]).all(axis=1), -1) & ~data.is_last
    trace = TRACE_DECAY * next_is_greedy
    targets = (data.rewards + gamma * (1 - trace) * best_next * ~data.is_terminal).tolist()
    for step in np.flatnonzero(next_is_greedy)[::-1].tolist():
        targets[step] += gamma * TRACE_DECAY * targets[step + 1]
    return np.array(targets)


def _fit_advantages(
    data: Transitions, residuals: np.ndarray, heads: tuple[int, ...], fit: Fit
) -> _Advantages:
    """An action that has hardly been tried is taken to be an average one."""
    rows, models = data.states[data.start], []
    for head, size in enumerate(heads):
        for action in range(size):
            taken = data.actions[:, head] == action
            enough = taken.sum() >= MIN_ROWS
            models.append(fit(rows[taken], residuals[taken]) if enough else fit(rows, np.zeros(len(rows))))
    return _Advantages(tuple(models))


def _boosters(random: np.random.Generator) -> tuple[Fit, Fit]:
    lightgbm = import_extra("lightgbm", "boost")

    def fitting(trees: dict[str, Any]) -> Fit:
        def fit(rows: np.ndarray, targets: np.ndarray) -> Any:
            settings = _BOOSTING | trees | {"seed": int(random.integers(1 << 31))}
            return lightgbm.train(settings, lightgbm.Dataset(rows, targets))

        return fit

    return fitting(_VALUE_TREES), fitting(_ADVANTAGE_TREES)


def _cloning(regressor: Any, random: np.random.Generator) -> Fit:
    if isinstance(regressor, type) or not (hasattr(regressor, "fit") and hasattr(regressor, "predict")):
        raise DpicError("the regressor must be an object with fit and predict, such as ExtraTreesRegressor()")

    def fit(rows: np.ndarray, targets: np.ndarray) -> Any:
        model = clone(regressor, safe=False)
        if getattr(model, "random_state", 0) is None:
            model.random_state = int(random.integers(1 << 31))
        model.fit(rows, targets)
        return model

    return fit


def _as_policy(teacher: Teacher, task: Task, facts: dict[str, Any]) -> Policy | None:
    assert isinstance(teacher.forward, _Advantages)
    together = MultiOutputRegressor(None)
    together.estimators_ = list(teacher.forward.models)
    try:
        policy = from_live(together, "q")
    except DpicError:
        return None
    provenance = {"method": "fitted Q-iteration", "mean_return": teacher.recorded_return, **facts}
    inputs = Inputs(task.input_names, policy.inputs.precision)
    return replace(policy, inputs=inputs, heads=task.heads, provenance=provenance)

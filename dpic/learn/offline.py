"""A tree from a log alone, judged on rows that it has not seen."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from dpic.base.errors import DpicError
from dpic.base.naming import entry_names
from dpic.base.progress import Progress
from dpic.base.signature import Head, Output
from dpic.learn import paper
from dpic.learn.features.columns import Columns
from dpic.learn.features.ranges import with_paying_ranges
from dpic.learn.fit import costs, fitting
from dpic.learn.fit.goals import Body, Costs, Goal, Targets
from dpic.learn.search.dataset import Dataset
from dpic.logs.log import Log
from dpic.policy.policy import Policy
from dpic.teachers.teacher import Teacher

_FEWEST_BLOCKS, _MOST_BLOCKS, _BLOCK_ROWS, _ONE_IN = 20, 200, 1000, 10
_LEAST_ROWS_TO_HOLD_OUT = 50
_TEACHER_ROWS = 16_384


@dataclass(frozen=True)
class Settings:
    max_leaves: int
    splits: str = "axis"
    leaf_model: str = "linear"
    method: str | None = None
    seed: int = 0
    max_terms: int | None = None


def labelled(log: Log, teacher: Teacher, progress: Progress) -> Log:
    """The log's observations with a teacher's advice. Names of actions that fit the teacher are kept."""
    ask = teacher.scores if teacher.has_scores else teacher.act
    low, high = np.array(teacher.low, np.float32), np.array(teacher.high, np.float32)
    answers, curvatures = [], []
    for start in range(0, len(log.obs), _TEACHER_ROWS):
        progress("asking the teacher", start / len(log.obs))
        rows = log.obs[start : start + _TEACHER_ROWS, : teacher.n_inputs]
        answers.append(ask(rows) if teacher.heads else ask(rows).clip(low, high))
        if not teacher.heads:
            curvatures.append(costs.teacher_curvature(teacher, rows, answers[-1], low, high))
    count = len(teacher.heads or teacher.low)
    names = entry_names("action", count) if count > 1 else ["action"]
    fits = (tuple(map(len, log.heads)), len(log.outputs)) == (teacher.heads, len(teacher.low))
    return replace(
        log,
        heads=log.heads if fits else tuple(map(Head.numbered, teacher.heads, names)),
        outputs=log.outputs if fits else tuple(map(Output, names, low, high)),
        scores=np.concatenate(answers) if teacher.has_scores else None,
        actions=None if teacher.has_scores else np.concatenate(answers),
        curvature=np.concatenate(curvatures) if curvatures else None,
    )


def learn(log: Log, settings: Settings, columns: Columns, progress: Progress) -> Policy:
    """The tree, with its settings and its held-out figures as its provenance."""
    goal = _goal(log, settings)
    training, held_out = _parted(goal.all_rows(), settings.seed)
    chosen: dict[str, Any] = {}
    if settings.method is None:
        columns = with_paying_ranges(columns, log.obs, goal, settings.max_leaves, training)
        data, rows = Dataset(columns.rows(log.obs), goal), training
        if domain := log.domain:
            every = Dataset(columns.rows(domain.obs), _goal(replace(domain, weight=None), settings))
            data = data.beside(every)
            rows = np.append(training, np.arange(len(log.obs), len(data.obs)))
        body = fitting.fit(
            data.obs,
            data.goal,
            settings.max_leaves,
            splits=settings.splits,
            rows=rows,
            whole=log.whole,
            progress=progress,
        )
    else:
        body, chosen = _by_the_paper(
            replace(log, obs=columns.rows(log.obs)), goal, training, settings, progress
        )
    policy = replace(columns.raw, body=columns.body(body))
    shown = asdict(settings) | {"method": settings.method or "default"} | chosen
    if settings.max_terms is None:
        del shown["max_terms"]
    if log.heads:
        del shown["leaf_model"]
    record = {"settings": shown, "rows": len(training)}
    if len(held_out):
        record["held_out"] = _figures(policy, log.obs[held_out], goal.take(held_out))
    return replace(policy, provenance=record)


def _by_the_paper(
    log: Log, goal: Goal, rows: np.ndarray, settings: Settings, progress: Progress
) -> tuple[Body, dict[str, Any]]:
    """With no return to measure, α is chosen by cost."""
    assert settings.method is not None
    if settings.method == "viper":
        raise DpicError("--method viper needs an environment; viper-m does not")
    if not isinstance(goal, Costs) or goal.weight is not None:
        raise DpicError(f"--method {settings.method} takes discrete actions, and no sample weights")
    obs, regrets = log.obs[rows], goal.take(rows)
    return paper.paper_tree(
        settings.method,
        settings.max_leaves,
        sample=lambda _: (obs, _scores(log)[rows]),
        score=lambda tree: -fitting.mean_cost(tree, obs, regrets),
        heads=goal.heads,
        seed=settings.seed,
        progress=progress,
    )


def _scores(log: Log) -> np.ndarray:
    sizes = tuple(map(len, log.heads))
    scores = -costs.cloning_costs(np.asarray(log.actions), sizes) if log.scores is None else log.scores
    return costs.masked(scores, log.obs[:, log.masks] > 0, sizes) if log.masks else scores


def _goal(log: Log, settings: Settings) -> Goal:
    if log.heads:
        sizes = tuple(map(len, log.heads))
        return Costs(costs.advantage_costs(_scores(log), sizes), sizes, log.weight, settings.max_terms)
    assert log.actions is not None
    low, high = np.array([(output.low, output.high) for output in log.outputs]).T
    # With nothing else to go by, each output's error counts in units of its own spread.
    spread = log.actions.var(axis=0, dtype=np.float64)
    curvature = 1 / np.where(spread > 1e-30, spread, 1) if log.curvature is None else log.curvature
    return Targets(
        log.actions, low, high, curvature, settings.leaf_model == "linear", log.weight, settings.max_terms
    )


def _parted(rows: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows to learn from and rows to hold out, in long runs, since a step is much like the one before it."""
    if len(rows) < _LEAST_ROWS_TO_HOLD_OUT:
        return rows, rows[:0]
    blocks = min(max(len(rows) // _BLOCK_ROWS, _FEWEST_BLOCKS), _MOST_BLOCKS)
    lengths = np.diff(np.arange(blocks + 1) * len(rows) // blocks)
    held = np.repeat(np.random.default_rng(seed).permutation(blocks) < blocks // _ONE_IN, lengths)
    return rows[~held], rows[held]


def _figures(policy: Policy, obs: np.ndarray, goal: Goal) -> dict[str, Any]:
    """Of the policy as it ships, shield included. Any action of least cost agrees with the teacher."""
    decisions = policy.decisions(obs)
    if isinstance(goal, Costs):
        columns = decisions + [head.start for head in policy.columns]
        lost = np.take_along_axis(goal.table, columns, axis=1).sum(axis=1, dtype=np.float64)
        closeness = {"agreement": float(np.average(lost == 0, weights=goal.weight))}
    else:
        squared = (decisions.astype(np.float64) - goal.actions) ** 2
        lost = (squared * goal.curvature).sum(axis=1)
        closeness = {"action_error": float(np.average(squared.mean(axis=1), weights=goal.weight) ** 0.5)}
    return {"cost": float(np.average(lost, weights=goal.weight)), **closeness, "rows": len(obs)}

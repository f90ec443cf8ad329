"""The methods of "Neural-to-Tree Policy Distillation with Policy Improvement Criterion", as written there."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dpic.base.errors import DpicError, suggestion
from dpic.base.progress import Progress, quiet
from dpic.learn.fit import fitting
from dpic.learn.fit.costs import advantage_costs, cheapest, cloning_costs, head_columns
from dpic.learn.fit.goals import Body, Costs, Targets

METHODS = ("bc", "fq", "viper", "viper-m", "dpic", "dpic-m", "dpic-r", "dpic-rm")
ALPHAS = (0.02, 0.04, 0.08, 0.1, 0.15)

_RESAMPLED = ("viper", "viper-m", "dpic-m", "dpic-rm")
_REGULARISED = ("dpic-r", "dpic-rm")


def calls(method: str, rounds: int = 10) -> tuple[int, int]:
    """How often `paper_tree` asks for samples, and how often for a score."""
    if method not in METHODS:
        raise DpicError(f"there is no method {method!r}{suggestion(method, METHODS)}")
    if method == "viper":
        return rounds, rounds
    return 1, len(ALPHAS) if method in _REGULARISED else 0


def paper_tree(
    method: str,
    max_leaves: int,
    *,
    sample: Callable[[Body | None], tuple[np.ndarray, np.ndarray]],
    score: Callable[[Body], float],
    heads: tuple[int, ...],
    rounds: int = 10,
    seed: int = 0,
    progress: Progress = quiet,
) -> tuple[Body, dict[str, Any]]:
    """A method's tree, and the settings that it chose.

    `sample(tree)` gives states that the tree visits (for None, the teacher), with the teacher's scores.
    `score(tree)` is its mean return, by which VIPER chooses a round, and others their α.
    """
    batches, _ = calls(method, rounds)
    random = np.random.default_rng(seed)
    visited: list[tuple[np.ndarray, np.ndarray]] = []
    candidates: list[tuple[Body, dict[str, Any]]] = []
    for batch in range(batches):
        progress(f"{method}: round {batch + 1} of {batches}", batch / batches)
        visited.append(sample(candidates[-1][0] if candidates else None))
        obs, scores = visited[0] if batch == 0 else map(np.concatenate, zip(*visited, strict=True))
        regrets = Costs(advantage_costs(scores, heads), heads)
        weight = _resampled(regrets, random) if method in _RESAMPLED else None
        for alpha in ALPHAS if method in _REGULARISED else (0.0,):
            grown = _grow(method, obs, scores, regrets, weight, alpha, max_leaves)
            settings = {"alpha": alpha} if alpha else {"round": batch + 1} if method == "viper" else {}
            # Tidying keeps every action, and gives all methods' leaves costs in the same units.
            candidates.append((fitting.tidy(grown, obs, regrets), settings))
    return candidates[0] if len(candidates) == 1 else max(candidates, key=lambda pair: score(pair[0]))


def _resampled(regrets: Costs, random: np.random.Generator) -> np.ndarray | None:
    """How often VIPER draws each sample: in proportion to what its worst action costs."""
    stakes = sum(regrets.table[:, columns].max(axis=1) for columns in head_columns(regrets.heads))
    stakes = np.asarray(stakes, np.float64)
    return random.multinomial(len(stakes), stakes / stakes.sum()) if stakes.any() else None


def _grow(
    method: str,
    obs: np.ndarray,
    scores: np.ndarray,
    regrets: Costs,
    weight: np.ndarray | None,
    alpha: float,
    max_leaves: int,
) -> Body:
    heads = regrets.heads
    if method == "fq":
        values = np.empty_like(regrets.table)  # the scores, with finite ones for masked actions
        for columns in head_columns(heads):
            values[:, columns] = scores[:, columns].max(axis=1, keepdims=True) - regrets.table[:, columns]
        unbounded = np.full(sum(heads), np.inf)
        regression = fitting.grow(obs, Targets(values, -unbounded, unbounded), max_leaves)
        return fitting.label(regression.tree, obs, regrets)  # least mean regret is greatest mean Q
    if method.startswith("dpic"):
        costs = advantage_costs(scores, heads, soft=True, alpha=alpha)
        return fitting.grow(obs, Costs(costs, heads, weight), max_leaves, criterion="cost_entropy")
    mistakes = cloning_costs(cheapest(regrets.table, heads), heads)
    return fitting.grow(obs, Costs(mistakes, heads, weight), max_leaves, criterion="entropy")

"""What each action costs, given what a teacher says."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from dpic.base.errors import DpicError
from dpic.base.floats import FLOAT32_MAX
from dpic.teachers.teacher import Teacher

MASKED_GAP = 1e30
"""An action that scores this far below the best counts as masked: networks mask with the least float too."""


def head_columns(heads: Sequence[int]) -> Iterator[slice]:
    """The columns of each head in a table that holds the heads side by side."""
    start = 0
    for size in heads:
        yield slice(start, start + size)
        start += size


def cheapest(costs: np.ndarray, heads: Sequence[int]) -> np.ndarray:
    """The first action of least cost, for each row and head."""
    return np.column_stack([costs[:, columns].argmin(axis=1) for columns in head_columns(heads)])


def advantage_costs(
    scores: np.ndarray, heads: Sequence[int] | None = None, *, soft: bool = False, alpha: float = 0.0
) -> np.ndarray:
    """Minus the advantage of each action, plus `alpha` for each action but the teacher's own.

    `scores` are Q-values or logits, with minus infinity for a masked action. The state's value is their
    maximum, or with `soft` their log-sum-exp (the paper's equation 19).
    """
    scores = np.asarray(scores)
    costs = np.empty(scores.shape, np.float32)
    for columns in head_columns(heads or scores.shape[1:]):
        head, gaps = scores[:, columns], costs[:, columns]
        own = head.argmax(axis=1)[:, None]
        best = np.take_along_axis(head, own, axis=1)
        _check_best(best[:, 0])
        with np.errstate(over="ignore"):
            np.subtract(best, head, out=gaps, dtype=np.result_type(head, np.float32))
        offset = np.log(np.exp(-gaps).sum(axis=1, keepdims=True)) if soft else 0.0
        _price_masked(gaps)
        gaps += offset + alpha
        np.put_along_axis(gaps, own, offset, axis=1)
    return costs


def _check_best(best: np.ndarray) -> None:
    if not np.isfinite(best).all():
        row = int(np.isfinite(best).argmin())
        fault = "masks every action" if best[row] < 0 else f"has the score {best[row]}"
        raise DpicError(f"the teacher's output for sample {row} {fault}")


def _price_masked(gaps: np.ndarray) -> None:
    """Make a masked action worse than the worst allowed one, which a shield could put in its place."""
    ruled_out = gaps >= MASKED_GAP
    if ruled_out.any():
        gaps[ruled_out] = 0
        worst = gaps.max(axis=1, keepdims=True)
        np.copyto(gaps, worst + (worst.mean(dtype=np.float64) or 1.0), where=ruled_out)


def masked(scores: np.ndarray, allowed: np.ndarray, heads: Sequence[int]) -> np.ndarray:
    """Minus infinity for actions that are not allowed. Where a head allows none, all stand."""
    scores = scores.copy()
    for columns in head_columns(heads):
        scores[:, columns][~allowed[:, columns] & allowed[:, columns].any(axis=1, keepdims=True)] = -np.inf
    return scores


def cloning_costs(chosen: np.ndarray, heads: Sequence[int]) -> np.ndarray:
    """Nothing for the chosen action of each head, and 1 for every other."""
    chosen = np.asarray(chosen).reshape(len(chosen), len(heads))
    costs = np.ones((len(chosen), sum(heads)), np.float32)
    for head, columns in enumerate(head_columns(heads)):
        np.put_along_axis(costs[:, columns], chosen[:, [head]], 0, axis=1)
    return costs


def mean_gap(costs: np.ndarray, heads: Sequence[int]) -> float:
    """What the second-best action costs more than the best, on average: the natural unit for `alpha`."""
    ranked = [np.sort(costs[:, columns], axis=1)[:, :2] for columns in head_columns(heads)]
    return float(np.mean([(pair[:, -1] - pair[:, 0]).mean(dtype=np.float64) for pair in ranked]))


def teacher_curvature(
    teacher: Teacher, obs: np.ndarray, actions: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """What a squared error in each continuous action costs: by the critic, else by the teacher's noise."""
    if teacher.critic is not None:
        return critic_curvature(teacher.values, obs, actions, low, high)
    return np.broadcast_to(np.array(teacher.std or 1.0, np.float32) ** -2, actions.shape)


def critic_curvature(
    q: Callable[[np.ndarray, np.ndarray], np.ndarray],
    obs: np.ndarray,
    actions: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
) -> np.ndarray:
    """For each sample and output, the c for which c × error² is the value that the critic expects to lose.

    It is fitted at steps as wide as a small tree's errors: a ReLU critic has no second derivative to use.
    """
    span = high.astype(np.float64) - low
    span = np.where(span < FLOAT32_MAX, span, 4 * actions.std(axis=0) + 1e-6)
    value = q(obs, actions)
    curvature = np.empty(actions.shape)
    for output in range(actions.shape[1]):
        lost, squared = np.zeros(len(obs)), np.zeros(len(obs))
        for step in (-span[output] / 4, span[output] / 4):
            moved = actions.copy()
            moved[:, output] = np.clip(actions[:, output] + step, low[output], high[output])
            lost += value - q(obs, moved)
            squared += (moved[:, output] - actions[:, output]) ** 2
        curvature[:, output] = np.maximum(lost, 0) / np.maximum(squared, np.finfo(np.float32).tiny)
    # A critic is flat, or wrong, in places; no sample may count for nothing because of that.
    return (curvature + (0.25 * curvature.mean() or 1.0)).astype(np.float32)

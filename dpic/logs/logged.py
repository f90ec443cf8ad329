"""Comparing a log's actions with its scores or a teacher's, to check that it was read as it was meant."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dpic.base.signature import Head, head_columns
from dpic.logs.log import Log

_EVIDENCE = 20  # rows, before the action usually logged beside a best score means anything
_MOST_ROWS = 100_000
_RELATED = 1 / 3  # of the errors of always guessing the commonest action, the part that must be explained
_CLOSE = 0.05  # of a continuous action's range


def usual_actions(log: Log) -> list[dict[int, Any]] | None:
    """For each head, the action usually logged where each choice is best; None if they are unrelated."""
    if len(log.logged) != len(log.heads):
        return None
    found = [_usual(*each) for each in zip(_choices(log), _sampled(log.logged), log.heads, strict=True)]
    related = [usual for usual in found if usual is not None]
    return related if len(related) == len(found) else None


def with_logged_values(log: Log, usual: Sequence[dict[int, Any]]) -> Log:
    """The heads take the values, or if they are text the labels, that are usually logged."""
    return replace(log, heads=tuple(map(_valued, log.heads, usual)))


def agreement(log: Log) -> float:
    """The share of rows whose logged action is the one that the log's scores or actions now choose."""
    columns = _sampled(log.logged)
    if log.heads:
        same = list(map(_same_choice, _choices(log), columns, log.heads))
    else:
        same = list(map(_same_number, _sampled(list(np.asarray(log.actions).T)), columns))
    return float(np.all(same, axis=0).mean())


def _sampled(columns: Sequence[np.ndarray]) -> list[np.ndarray]:
    return [column[:: len(column) // _MOST_ROWS + 1] for column in columns]


def _choices(log: Log) -> list[np.ndarray]:
    """For each head, the index of the best action that the masks allow."""
    if log.scores is None:
        return _sampled(list(np.asarray(log.actions).T))
    scores, obs = _sampled([log.scores, log.obs])
    if log.masks:
        scores = np.where(obs[:, log.masks] > 0, scores, -np.inf)
    return [scores[:, columns].argmax(axis=1) for columns in head_columns(map(len, log.heads))]


def _counts(best: np.ndarray, logged: np.ndarray, head: Head) -> tuple[np.ndarray, np.ndarray]:
    """The distinct logged actions, and how often each stands beside each of the head's choices."""
    values, chosen = np.unique(logged, return_inverse=True)
    if len(values) > len(head):
        return values, np.zeros((0, 1))
    counts = np.bincount(best * len(values) + chosen, minlength=len(head) * len(values))
    return values, counts.reshape(len(head), -1)


def _usual(best: np.ndarray, logged: np.ndarray, head: Head) -> dict[int, Any] | None:
    values, counts = _counts(best, logged, head)
    common = np.flatnonzero(counts.sum(axis=1) >= _EVIDENCE)
    usual = dict(zip(common.tolist(), values[counts[common].argmax(axis=1)].tolist(), strict=True))
    rows, hits, guessed = counts[common].sum(), counts[common].max(axis=1).sum(), counts[common].sum(0).max()
    related = len(set(usual.values())) == len(usual) and hits - guessed >= _RELATED * (rows - guessed)
    return usual if related and len(counts) else None


def _valued(head: Head, usual: dict[int, Any]) -> Head:
    if not usual:
        return head
    labels = () if head.labels == tuple(map(str, head.values)) else head.labels
    logged, complete = tuple(usual.values()), len(usual) == len(head)
    if isinstance(logged[0], str):
        return Head(head.name, head.values, logged) if complete and not labels else head
    numbers = np.array(head.values)
    shifts = np.subtract(logged, numbers[list(usual)])
    if (shifts == shifts[0]).all():  # as where a language counts from 1
        return Head(head.name, tuple(numbers + shifts[0]), labels)
    return Head(head.name, logged, labels) if complete else head


def _same_choice(best: np.ndarray, logged: np.ndarray, head: Head) -> np.ndarray:
    """Whether each row logs its best action. One in the log's own terms means its commonest choice."""
    values, counts = _counts(best, logged, head)
    if set(values.tolist()) <= set(head.values):
        return np.asarray(np.array(head.values)[best] == logged)
    return values[counts.argmax(axis=1)][best] == logged if len(counts) else best < 0


def _same_number(own: np.ndarray, logged: np.ndarray) -> np.ndarray:
    if logged.dtype.kind == "U":
        return np.zeros(len(own), bool)
    return np.asarray(np.abs(own - logged) <= _CLOSE * np.ptp(logged.astype(np.float64)))

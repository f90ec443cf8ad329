"""What each of many edits is worth, from episodes that try several at once.

Where returns are noisy, an episode that tests one edit is mostly wasted. Here each tree carries a few, and a
Bayesian regression of the return on the edits shares every episode among them. Thompson sampling chooses the
edits, so those that do harm soon stop being tried.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from dpic.learn.online.arena import Arena
from dpic.learn.online.edits import Edit, Survey

_TREES_A_SEED = 8
_SEEDS_A_BATCH = 4
_WANTED_TREES = 100
_EFFECT = 0.3  # the prior's spread, in standard deviations of an episode's noise


def ranked(arena: Arena, survey: Survey, edits: Sequence[Edit], steps: float, at_once: int) -> list[Edit]:
    """The edits, best first. They should come likeliest first, which is the order while evidence is thin."""
    prior = np.linspace(0, -_EFFECT, len(edits))
    gram, pull, squares, trees = np.zeros((len(edits), len(edits))), np.zeros(len(edits)), 0.0, 0
    mean, spread = prior, np.full(len(edits), _EFFECT)
    end = arena.spent + steps
    while arena.affordable(end - arena.spent, least=0) >= _TREES_A_SEED * _SEEDS_A_BATCH / 2:
        carried, returns = _batch(arena, survey, edits, mean, spread, at_once, steps / _WANTED_TREES)
        gram, pull = gram + carried.T @ carried, pull + carried.T @ returns
        squares, trees = squares + returns @ returns, trees + len(returns)
        if squares:
            covariance = np.linalg.inv(gram + np.eye(len(edits)) / _EFFECT**2)
            mean = covariance @ (pull / np.sqrt(squares / trees) + prior / _EFFECT**2)
            spread = np.sqrt(covariance.diagonal())
    return [edits[index] for index in np.argsort(-mean, kind="stable")]


def compatible(edits: Iterable[Edit], most: int) -> tuple[Edit, list[int]]:
    """The first few edits that can be made together, as one, and their places."""
    whole: Edit = {}
    places: list[int] = []
    for place, edit in enumerate(edits):
        if len(places) < most and all(whole.get(node, new) is new for node, new in edit.items()):
            whole |= edit
            places.append(place)
    return whole, places


def _batch(
    arena: Arena,
    survey: Survey,
    edits: Sequence[Edit],
    mean: np.ndarray,
    spread: np.ndarray,
    at_once: int,
    steps: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Which edits each tree carried and its return, both less the mean of the trees on the same seeds."""
    carried = np.zeros((_SEEDS_A_BATCH, _TREES_A_SEED, len(edits)))
    jobs = []
    for group in carried:
        seeds = arena.sample_seeds(steps)
        for row in group:
            order = np.argsort(-arena.rng.normal(mean, 1.5 * spread))
            most = int(arena.rng.integers(at_once // 2, at_once)) + 1
            edit, places = compatible((edits[index] for index in order), most)
            row[order[places]] = 1
            jobs.append((survey.edited(edit), seeds))
    returns = np.reshape([part.returns.mean() for part in arena.play_each(jobs)], carried.shape[:2])
    carried -= carried.mean(axis=1, keepdims=True)
    return carried.reshape(-1, len(edits)), (returns - returns.mean(axis=1, keepdims=True)).ravel()
